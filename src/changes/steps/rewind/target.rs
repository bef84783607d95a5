//! The state that a rewind leads to.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::changes::steps::log::{Cause, Entry, Log};
use crate::changes::sync::Mount;
use crate::common::tree::Time;

/// For each path that has changed since a step, what the box had of its own there then.
pub struct Target {
    pub entries: BTreeMap<PathBuf, Option<Entry>>,
    /// Those of them that are ignored directories.
    pub ignored: BTreeSet<PathBuf>,
    /// The ignored directories in which runs had written then, and that have since been discarded.
    pub lost: BTreeSet<PathBuf>,
    pub time: Time,
    /// Only what is at or beneath these counts.
    pub within: BTreeSet<PathBuf>,
}

impl Target {
    pub(super) fn of(log: &Log, end: usize, within: BTreeSet<PathBuf>) -> Self {
        let (earlier, later) = log.steps.split_at(end);
        let mut target = Self {
            entries: BTreeMap::new(),
            ignored: BTreeSet::new(),
            time: earlier.last().map_or(Time::MIN, |step| step.time),
            lost: BTreeSet::new(),
            within,
        };
        let mut discarded = BTreeSet::new();
        for step in later {
            let is_revert = (step.label.as_ref()).is_some_and(|it| it.cause == Cause::Revert);
            for delta in &step.deltas {
                if !target.covers(&delta.path) {
                    continue;
                } else if delta.discards_writes() || (is_revert && delta.is_directory()) {
                    discarded.insert(&delta.path);
                }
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
            } else if !open.remove(delta.path.as_os_str()) {
                continue;
            }
            if delta.marks_writes() && discarded.contains(&delta.path) {
                target.lost.insert(delta.path.clone());
            }
            if delta.after.is_changed() {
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
        self.lost.retain(is_mounted);
    }

    pub fn covers(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.within.contains(above))
    }
}
