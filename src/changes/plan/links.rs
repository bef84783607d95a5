//! Marks the changes that the host would run because of where a symlink or a setting leads.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::hazards::{Hazards, matches};
use super::outline::Outline;
use super::symlinks::Links;
use super::units::virtualenv::is_interpreter;
use super::verdicts::HeldBefore;
use crate::common::dirs;
use crate::common::tree::{FileKind, names_in, split};
use crate::git::effective_config::{MAX_CONFIG, Scope, Sources};
use crate::git::{Config, WorkTree, read_host_file};

/// Of the paths that one configuration names. A run can write one.
const MAX_NAMED: usize = 20_000;

pub fn mark(outlines: &mut [Outline], hazards: &Hazards, held_before: &HeldBefore) {
    let after = Links::after(outlines.iter().flat_map(|outline| &outline.changes));
    let mut places = Places {
        views: [&Links::on_host(), &after],
        found: BTreeMap::new(),
        scripts: BTreeSet::new(),
    };
    for outline in outlines
        .iter()
        .filter(|outline| !outline.changes.is_empty())
    {
        places.find(outline, hazards);
    }
    let roots: Vec<_> = outlines
        .iter()
        .map(|outline| outline.scan.host.path.clone())
        .collect();
    let is_staged = |path: &Path| roots.iter().any(|root| path.starts_with(root));
    let found: Vec<_> = (places.found.iter())
        .filter(|(place, _)| is_staged(place))
        .collect();
    for outline in outlines {
        let root = outline.scan.host.path.clone();
        for (place, what) in &found {
            let range = place.strip_prefix(&root).map(|place| outline.within(place));
            for change in &mut outline.changes[range.unwrap_or_default()] {
                if change.repository.is_none() {
                    change.runs_on_host.get_or_insert(what);
                }
            }
        }
        for script in places
            .scripts
            .iter()
            .filter_map(|it| it.strip_prefix(&root).ok())
        {
            let range = outline.within(script);
            if let Some(change) = outline.changes[range].first_mut()
                && *change.path == *script
                && change.repository.is_none()
                && !change.is_directory()
            {
                change
                    .runs_on_host
                    .get_or_insert("a script that git's configuration runs");
            }
        }
        let virtualenvs = outline.virtualenvs();
        for change in &mut outline.changes {
            let is_link = (change.new.as_ref()).is_some_and(|new| new.kind == FileKind::Symlink);
            let is_output = change.is_in_ignored_directory();
            if !is_link || (is_output && !held_before.includes(change)) {
                continue;
            }
            let end = after.trail(&change.absolute()).pop().unwrap_or_default();
            if !is_staged(&end) && !is_interpreter(&virtualenvs, &change.path, &end) {
                change
                    .runs_on_host
                    .get_or_insert("a symlink that leaves the project");
            }
        }
    }
}

/// Absolute paths whose contents the host would run, whatever their names.
struct Places<'a> {
    views: [&'a Links; 2],
    found: BTreeMap<PathBuf, &'static str>,
    /// The same, if they are files.
    scripts: BTreeSet<PathBuf>,
}

impl Places<'_> {
    fn find(&mut self, outline: &Outline, hazards: &Hazards) {
        let root = &outline.scan.host.path;
        let directories = outline.scan.items.iter();
        let directories =
            directories.filter(|item| item.host.is_some_and(|host| host.is_directory()));
        let nested = directories.filter_map(|item| WorkTree::at(&root.join(item.path())));
        let mut work_trees: Vec<_> = WorkTree::enclosing(root)
            .into_iter()
            .chain(nested)
            .collect();
        let mut arriving = HashMap::new();
        self.add_linked_names(root, hazards);
        for change in &outline.changes {
            let (Some(what), Some(new)) = (change.runs_on_host, &change.new) else {
                continue;
            };
            let path = change.absolute();
            if new.kind == FileKind::Symlink {
                self.add(&path, what);
            } else if path.ends_with(".git/config") && change.old.is_none() {
                let git_dir = split(&path).0.to_owned();
                work_trees.push(WorkTree {
                    top: split(&git_dir).0.to_owned(),
                    common_dir: git_dir.clone(),
                    git_dir,
                });
            } else if path.ends_with(".git") {
                // A new work tree of a repository has its settings.
                let top = split(&path).0.to_owned();
                let shared = WorkTree::enclosing(&top);
                work_trees.extend(shared.map(|shared| WorkTree { top, ..shared }));
            }
            arriving.insert(path, new);
        }
        let on_host = |path: &Path| read_host_file(path, MAX_CONFIG);
        let accepted = |path: &Path| match arriving.get(path) {
            Some(new) => new.snapshot(MAX_CONFIG),
            None => on_host(path),
        };
        for work_tree in &work_trees {
            self.add_hooks(&work_tree.common_dir.join("hooks"));
            self.add_configured(work_tree, &on_host);
            if !arriving.is_empty() {
                self.add_configured(work_tree, &accepted);
            }
        }
    }

    fn trails(&self, path: &Path) -> Vec<PathBuf> {
        let views = if self.views[1].changed.is_empty() {
            1
        } else {
            2
        };
        self.views[..views]
            .iter()
            .flat_map(|view| view.trail(path))
            .collect()
    }

    fn add(&mut self, path: &Path, what: &'static str) {
        for place in self.trails(path) {
            self.found.entry(place).or_insert(what);
        }
    }

    fn add_hooks(&mut self, directory: &Path) {
        self.add(directory, "a git hook");
        for entry in dirs::entries(directory) {
            if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                self.add(&entry.path(), "a git hook");
            }
        }
    }

    /// Adds every file of a work tree's configuration, and the hooks and scripts that they name.
    fn add_configured(&mut self, work_tree: &WorkTree, file: &dyn Fn(&Path) -> Option<Vec<u8>>) {
        let config = Config::read(&Sources {
            work_tree,
            scope: Scope::Possible,
            variable: &|name| std::env::var_os(name),
            file,
        });
        let top = &work_tree.top;
        for file in &config.files {
            self.add(file, "git configuration");
        }
        for directory in config.hook_directories(top).iter().take(MAX_NAMED) {
            self.add_hooks(directory);
        }
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        let search_path =
            std::env::split_paths(&search_path).filter(|it| top.join(it).starts_with(top));
        let words = config.command_words(top, &search_path.collect::<Vec<_>>());
        for word in words.iter().take(MAX_NAMED) {
            self.scripts.extend(self.trails(word));
        }
    }

    /// Adds what the held names at the top of a root lead to, where they are symlinks.
    fn add_linked_names(&mut self, root: &Path, hazards: &Hazards) {
        let list = |directory: &Path| {
            fs::File::open(directory)
                .and_then(names_in)
                .unwrap_or_default()
        };
        let top = list(root);
        for (pattern, what) in hazards
            .held_names()
            .filter(|(pattern, _)| *pattern != ".git")
        {
            let (first, second) = pattern.split_once('/').unwrap_or((pattern, ""));
            for name in top
                .iter()
                .filter(|name| matches(first.as_bytes(), name.as_bytes()))
            {
                let path = root.join(name);
                if second.is_empty() || (second.contains('*') && path.is_symlink()) {
                    self.add(&path, what);
                } else if !second.contains('*') {
                    self.add(&path.join(second), what);
                } else if path.is_dir() {
                    let inner = list(&path).into_iter();
                    for name in inner.filter(|name| matches(second.as_bytes(), name.as_bytes())) {
                        self.add(&path.join(name), what);
                    }
                }
            }
        }
    }
}
