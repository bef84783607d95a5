//! Imports go one way. docs/architecture.md draws the layers, and this reads them from there.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::{self, Visit};

type Name = Vec<String>;

/// The paths in one file, but for those in its tests.
#[derive(Default)]
struct Paths {
    used: Vec<Name>,
    /// Those among them that `use` brings into the module's scope, where others can find them too.
    imported: Vec<Name>,
}

impl Paths {
    fn add(&mut self, mut prefix: Name, tree: &syn::UseTree) {
        match tree {
            syn::UseTree::Path(path) => {
                prefix.push(path.ident.to_string());
                self.add(prefix, &path.tree);
            }
            syn::UseTree::Group(group) => group
                .items
                .iter()
                .for_each(|it| self.add(prefix.clone(), it)),
            syn::UseTree::Glob(_) => self.used.push(prefix),
            syn::UseTree::Name(syn::UseName { ident })
            | syn::UseTree::Rename(syn::UseRename { ident, .. }) => {
                prefix.extend((ident != "self").then(|| ident.to_string()));
                self.used.push(prefix.clone());
                self.imported.push(prefix);
            }
        }
    }
}

impl Visit<'_> for Paths {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add(Vec::new(), &item.tree);
    }

    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}

    fn visit_vis_restricted(&mut self, _: &syn::VisRestricted) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.used.push(
                path.segments
                    .iter()
                    .map(|it| it.ident.to_string())
                    .collect(),
            );
        }
        visit::visit_path(self, path);
    }
}

struct Crate(BTreeMap<Name, Paths>);

impl Crate {
    fn read() -> Self {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        let mut modules = BTreeMap::new();
        for file in walkdir::WalkDir::new(&source)
            .into_iter()
            .map(Result::unwrap)
        {
            let relative = file.path().strip_prefix(&source).unwrap().to_str().unwrap();
            let Some(module) = relative.strip_suffix(".rs") else {
                continue;
            };
            let module: Name = module
                .split('/')
                .filter(|it| *it != "mod")
                .map(String::from)
                .collect();
            if !module
                .iter()
                .any(|it| ["lib", "main", "fuzz", "tests"].contains(&&**it))
            {
                let mut paths = Paths::default();
                paths.visit_file(
                    &syn::parse_file(&std::fs::read_to_string(file.path()).unwrap()).unwrap(),
                );
                modules.insert(module, paths);
            }
        }
        Self(modules)
    }

    /// The module that defines what `path` names in `module`, if it is one of this crate's.
    fn definer(&self, module: &[String], path: &[String]) -> Option<Name> {
        let (first, rest) = path.split_first()?;
        let child = [module, std::slice::from_ref(first)].concat();
        let next = match &**first {
            "crate" => Vec::new(),
            "self" => module.to_vec(),
            "super" => module.split_last()?.1.to_vec(),
            _ if self.0.contains_key(&child) => child,
            _ => {
                let mut imported = self.0.get(module)?.imported.iter();
                let origin = imported
                    .find(|it| it.len() > 1 && it.last() == Some(first) && it[0] != *first)?;
                return self.definer(module, &[origin, rest].concat());
            }
        };
        self.definer(&next, rest).or(Some(next))
    }

    fn imports(&self) -> impl Iterator<Item = (&Name, Name)> {
        self.0.iter().flat_map(move |(module, paths)| {
            let definers = paths
                .used
                .iter()
                .filter_map(|path| self.definer(module, path));
            definers.map(move |definer| (module, definer))
        })
    }
}

#[test]
fn the_architecture_page_draws_the_true_imports() {
    let page = include_str!("../../docs/architecture.md");
    let section = page
        .split("\n## ")
        .find(|it| it.starts_with("Layers"))
        .unwrap();
    let rows = section.lines().filter(|row| row.starts_with("| `"));
    let rows: Vec<Vec<_>> = rows
        .map(|row| {
            row.split('|')
                .map(|it| it.trim_matches([' ', '`']))
                .collect()
        })
        .collect();
    let rank = |layer: &str| {
        rows.iter()
            .position(|row| row[1] == layer)
            .unwrap_or_else(|| panic!("the page lacks {layer}"))
    };
    let (mut uses, mut faults) = (vec![BTreeSet::new(); rows.len()], BTreeSet::new());
    for (module, definer) in Crate::read().imports().filter(|(_, it)| !it.is_empty()) {
        let (from, to) = (rank(&module[0]), rank(&definer[0]));
        if to > from {
            faults.insert(format!(
                "{} imports {}",
                module.join("/"),
                definer.join("/")
            ));
        } else if to < from && to > rank("common") {
            uses[from].insert(rows[to][1]);
        }
    }
    for (row, uses) in rows.iter().zip(uses) {
        let uses = Vec::from_iter(uses).join(", ");
        if row[3] != "any" && row[3] != uses {
            faults.insert(format!("the row of {} should say: {uses}", row[1]));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// A module may use what its parents define. Siblings, with all beneath them, form no circle.
#[test]
fn no_folder_has_a_circle() {
    let mut edges = BTreeMap::<_, BTreeSet<_>>::new();
    for (module, definer) in Crate::read().imports() {
        if let Some(fork @ 1..) = module.iter().zip(&definer).position(|(a, b)| a != b) {
            let ends = [module, &definer].map(|it| it[..=fork].join("/"));
            let import = format!("{} -> {}", module.join("/"), definer.join("/"));
            edges.entry(ends).or_default().insert(import);
        }
    }
    assert!(edges.len() > 100);
    let closes_a_circle = |[from, to]: &[String; 2]| {
        let (mut pending, mut seen) = (vec![to], BTreeSet::new());
        while let Some(module) = pending.pop() {
            let onward = edges
                .keys()
                .filter(|edge| edge[0] == *module)
                .map(|edge| &edge[1]);
            pending.extend(onward.filter(|next| seen.insert(*next)));
        }
        seen.contains(from)
    };
    let circles = edges.iter().filter(|(edge, _)| closes_a_circle(edge));
    let mut by_folder = BTreeMap::<_, Vec<_>>::new();
    for ([from, _], imports) in circles {
        by_folder
            .entry(from.rsplit_once('/').unwrap().0)
            .or_default()
            .extend(imports);
    }
    assert!(by_folder.is_empty(), "circles: {by_folder:#?}");
}

#[test]
fn only_cli_knows_the_command_line_and_the_screen() {
    let crates = ["clap", "clap_complete", "crossterm", "indicatif", "ratatui"];
    for (module, paths) in Crate::read()
        .0
        .iter()
        .filter(|(module, _)| module[0] != "cli")
    {
        let foreign = paths.used.iter().find(|path| crates.contains(&&*path[0]));
        assert_eq!(foreign, None, "in {module:?}");
    }
}
