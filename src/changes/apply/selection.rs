//! Which changes to commit, and what the user decided about the held ones.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use crate::changes::change::Change;
use crate::changes::plan::ChangePlan;
use crate::common::dirs::resolve_existing;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::EnumMessage, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum Take {
    /// The box's version replaces the host's
    Box,
    /// The host's version stays, and the box's is dropped
    Host,
    /// Both go into the host's file, between conflict markers
    Markers,
}

/// The default is everything that is not held. Paths are absolute; numbers index `ChangePlan::changes`.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Only changes within these, if there are any.
    pub paths: Vec<PathBuf>,
    /// Only these changes, which the user chose with this very plan in view.
    pub only: Option<BTreeSet<usize>>,
    /// Contents to commit in place of a file's `new` side. The rest stays pending.
    pub partial: BTreeMap<usize, Vec<u8>>,
    /// Within these, what the host would run is committed too.
    pub accept: Vec<PathBuf>,
    /// How to settle conflicts that `take_each` does not name.
    pub take: Option<Take>,
    pub take_each: BTreeMap<usize, Take>,
    /// Leave ignored files in the box.
    pub no_ignored: bool,
    /// Replace files that a process of the host has open for writing.
    pub even_if_open: bool,
    /// All of `ChangePlan::history` or none of it, to be dropped instead of applied.
    pub history: BTreeSet<usize>,
}

impl Selection {
    /// Whether the change was asked for. It may still be held.
    pub fn includes(&self, index: usize, change: &Change) -> bool {
        let is_named = self.paths.is_empty()
            || (self.paths.iter().chain(&self.accept)).any(|path| change.is_within(path));
        is_named && !self.leaves_out(index, change)
    }

    /// Whether the user ruled the change out, and did not merely name other paths.
    pub fn leaves_out(&self, index: usize, change: &Change) -> bool {
        self.only
            .as_ref()
            .is_some_and(|only| !only.contains(&index))
            || (self.no_ignored && change.ignored.is_some())
            || self.history.contains(&index)
    }

    pub fn accepts(&self, change: &Change) -> bool {
        self.accept.iter().any(|path| change.is_within(path))
    }

    pub fn take_for(&self, index: usize) -> Option<Take> {
        self.take_each.get(&index).copied().or(self.take)
    }

    /// Whether a side has been chosen for some repository's refs.
    pub fn settles_git(&self, plan: &ChangePlan) -> bool {
        let mut taken = self.take_each.keys().map(|&index| &plan.changes[index]);
        self.take.is_some() || taken.any(|change| change.repository.is_some())
    }
}

/// The absolute path that an argument names. It need not exist on the host, and a symlink within
/// `project` stands for itself, since the box may have something else there.
pub fn locate(project: &Path, cwd: &Path, argument: &Path) -> PathBuf {
    let mut path = PathBuf::new();
    for component in cwd.join(argument).components() {
        if !path.starts_with(project) {
            path = resolve_existing(&path);
        }
        match component {
            Component::ParentDir => drop(path.pop()),
            other => path.push(other),
        }
    }
    if !path.starts_with(project) && resolve_existing(&path) == project {
        return project.to_owned();
    }
    path
}
