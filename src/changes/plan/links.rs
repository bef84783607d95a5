//! Marks the changes that the host would run because of where a symlink or a setting leads.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::hazards::{Hazards, matches};
use super::outline::Outline;
use crate::changes::change::Change;
use crate::changes::limits::MAX_DEPTH;
use crate::changes::side::Side;
use crate::common::tree::{FileKind, names_in, split};
use crate::git::{WorkTree, config_values, read_host_file};

/// The kernel's own limit.
const MAX_LINKS: usize = 40;
const MAX_STEPS: usize = 2 * MAX_DEPTH;
const MAX_INCLUDES: usize = 50;
const MAX_CONFIG: u64 = 256 << 10;

/// The symlinks of the host, as they would be once everything is committed.
pub struct Links {
    changed: HashMap<PathBuf, Option<PathBuf>>,
}

impl Links {
    pub fn after<'a>(changes: impl Iterator<Item = &'a Change>) -> Self {
        let changed = changes
            .filter(|change| involves_link(change))
            .map(|change| {
                (
                    change.absolute(),
                    change.new.as_ref().and_then(Side::link_target),
                )
            });
        Self {
            changed: changed.collect(),
        }
    }

    pub fn on_host() -> Self {
        let changed = HashMap::new();
        Self { changed }
    }

    /// The symlinks that resolving an absolute path passes, and last where it ends. A way that is
    /// too long to follow, or goes in circles, ends nowhere: at the empty path.
    pub fn trail(&self, path: &Path) -> Vec<PathBuf> {
        let (mut trail, mut current) = (Vec::new(), PathBuf::new());
        let mut rest: Vec<_> = path.iter().rev().map(OsStr::to_owned).collect();
        for _ in 0..MAX_STEPS {
            match rest.pop() {
                None => return [trail, vec![current]].concat(),
                Some(name) if name == ".." => drop(current.pop()),
                Some(name) if name == "." => {}
                Some(name) => current.push(name),
            }
            let known = self.changed.get(&current).cloned();
            if let Some(target) = known.unwrap_or_else(|| fs::read_link(&current).ok()) {
                if trail.len() == MAX_LINKS {
                    break;
                }
                trail.push(current.clone());
                current.pop();
                rest.extend(target.iter().rev().map(OsStr::to_owned));
            }
        }
        [trail, vec![PathBuf::new()]].concat()
    }
}

fn involves_link(change: &Change) -> bool {
    (change.old.iter().chain(&change.new)).any(|side| side.kind == FileKind::Symlink)
}

pub fn mark(outlines: &mut [Outline], hazards: &Hazards) {
    let after = Links::after(outlines.iter().flat_map(|outline| &outline.changes));
    let mut places = Places {
        views: [&Links::on_host(), &after],
        found: BTreeMap::new(),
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
        for change in &mut outline.changes {
            let in_ignored_directory =
                (change.ignored).is_some_and(|depth| depth < change.path.iter().count());
            if change
                .new
                .as_ref()
                .is_some_and(|new| new.kind == FileKind::Symlink)
                && !in_ignored_directory
                && !after
                    .trail(&change.absolute())
                    .last()
                    .is_some_and(|end| is_staged(end))
            {
                change
                    .runs_on_host
                    .get_or_insert("a symlink that leaves the project");
            }
        }
    }
}

/// Absolute paths whose contents the host would run, whatever they are named.
struct Places<'a> {
    views: [&'a Links; 2],
    found: BTreeMap<PathBuf, &'static str>,
}

impl Places<'_> {
    fn find(&mut self, outline: &Outline, hazards: &Hazards) {
        let root = &outline.scan.host.path;
        let directories = outline.scan.items.iter();
        let directories =
            directories.filter(|item| item.host.is_some_and(|host| host.is_directory()));
        let nested = directories.filter_map(|item| WorkTree::at(&root.join(item.path())));
        for work_tree in WorkTree::enclosing(root).into_iter().chain(nested) {
            self.add_hooks(&work_tree.common_dir.join("hooks"));
            for file in work_tree.config_files() {
                let text = read_host_file(&file, MAX_CONFIG);
                self.add_configured(&file, &text.unwrap_or_default(), &work_tree.top);
            }
        }
        self.add_linked_names(root, hazards);
        for change in &outline.changes {
            let (Some(what), Some(new)) = (change.runs_on_host, &change.new) else {
                continue;
            };
            let path = change.absolute();
            if new.kind == FileKind::Symlink {
                self.add(&path, what);
            } else if path.ends_with(".git/config") {
                let text = new.snapshot(MAX_CONFIG).unwrap_or_default();
                self.add_configured(&path, &text, split(split(&path).0).0);
            }
        }
    }

    fn add(&mut self, path: &Path, what: &'static str) {
        let views = if self.views[1].changed.is_empty() {
            1
        } else {
            2
        };
        for place in self.views[..views].iter().flat_map(|view| view.trail(path)) {
            self.found.entry(place).or_insert(what);
        }
    }

    fn add_hooks(&mut self, directory: &Path) {
        self.add(directory, "a git hook");
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                self.add(&entry.path(), "a git hook");
            }
        }
    }

    /// Adds what a configuration file includes, and the hooks that any of them names.
    fn add_configured(&mut self, file: &Path, text: &[u8], top: &Path) {
        let mut pending = vec![(file.to_owned(), text.to_vec())];
        for _ in 0..MAX_INCLUDES {
            let Some((file, text)) = pending.pop() else {
                break;
            };
            if !text.is_empty() {
                self.add(&file, "git configuration");
            }
            for value in config_values(&text, "core.hookspath")
                .iter()
                .take(MAX_INCLUDES)
            {
                self.add_hooks(&expand(top, value));
            }
            for value in config_values(&text, "include.path")
                .iter()
                .take(MAX_INCLUDES)
            {
                let included = expand(split(&file).0, value);
                self.add(&included, "git configuration");
                let text = read_host_file(&included, MAX_CONFIG);
                pending.extend(text.map(|text| (included, text)));
            }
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

fn expand(base: &Path, value: &[u8]) -> PathBuf {
    match value.strip_prefix(b"~/") {
        Some(rest) => std::env::home_dir()
            .unwrap_or_default()
            .join(OsStr::from_bytes(rest)),
        // Git then looks in the root of the file system.
        None if value.is_empty() => "/dev/null".into(),
        None => base.join(OsStr::from_bytes(value)),
    }
}
