//! The state that a rewind leads to.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::changes::database;
use crate::changes::steps::log::{Entry, Log};
use crate::changes::sync::Mount;
use crate::common::tree::Time;
use crate::git::layout::inert_class;

/// For each path that has changed since a step, what the box had of its own there then.
pub struct Target {
    pub entries: BTreeMap<PathBuf, Option<Entry>>,
    /// Those of them that are ignored directories.
    pub ignored: BTreeSet<PathBuf>,
    pub time: Time,
    /// Only what is at or beneath these counts.
    pub within: Vec<PathBuf>,
}

impl Target {
    pub(super) fn of(log: &Log, end: usize, paths: &[OsString]) -> Self {
        let (earlier, later) = log.steps.split_at(end);
        let mut target = Self {
            entries: BTreeMap::new(),
            ignored: BTreeSet::new(),
            time: earlier.last().map_or(Time::MIN, |step| step.time),
            within: paths
                .iter()
                .flat_map(|path| whole_of(path.as_ref()))
                .collect(),
        };
        target.within.extend(paths.is_empty().then(|| "/".into()));
        for delta in later.iter().flat_map(|step| &step.deltas) {
            if target.covers(&delta.path) {
                target.entries.insert(delta.path.clone(), None);
                target
                    .ignored
                    .extend(delta.is_ignored.then(|| delta.path.clone()));
            }
        }
        // Newest first, and no further back than it takes. Most paths of a large box are not asked.
        let mut open: std::collections::HashSet<_> = target
            .entries
            .keys()
            .map(|path| path.clone().into_os_string())
            .collect();
        for delta in earlier.iter().rev().flat_map(|step| &step.deltas) {
            if open.is_empty() {
                break;
            } else if open.remove(delta.path.as_os_str()) && delta.after.is_changed() {
                target
                    .entries
                    .insert(delta.path.clone(), Some(delta.after.clone()));
                target
                    .ignored
                    .extend(delta.is_ignored.then(|| delta.path.clone()));
            }
        }
        target
    }

    /// A run has no say in the roots that only other runs were given.
    pub(super) fn confine_to(&mut self, mounts: &[Mount]) {
        let tops = mounts.iter().map(|mount| mount.host.clone());
        let is_mounted = |path: &PathBuf| mounts.iter().any(|it| path.starts_with(&it.host));
        let named = self.within.iter().filter(|path| is_mounted(path)).cloned();
        self.within = tops.filter(|top| self.covers(top)).chain(named).collect();
        self.entries.retain(|path, _| is_mounted(path));
        self.ignored.retain(is_mounted);
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.within.iter().any(|top| path.starts_with(top))
    }
}

/// A database goes back with its logs, and a repository's state all together.
fn whole_of(path: &Path) -> Vec<PathBuf> {
    match path.ancestors().find(|above| above.ends_with(".git")) {
        Some(git_dir) if inert_class(path).is_some() => vec![git_dir.to_owned()],
        _ => database::files_of(database::main_of(path))
            .map(|file| file.to_path_buf())
            .collect(),
    }
}
