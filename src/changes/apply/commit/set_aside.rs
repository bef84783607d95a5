//! Steps that leave the host alone, and move what the box has into the undo record.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::stage::stage;
use crate::changes::apply::journal::step::{Action, Dropped, Step};
use crate::changes::apply::journal::{Journal, Transaction};
use crate::changes::apply::revert::revert_paths;
use crate::changes::base::base_index::{Base, PackedBase};
use crate::changes::base::version::{BaseContents, Version};
use crate::changes::change::{Change, Role};
use crate::changes::plan::ChangePlan;
use crate::changes::plan::scan_upper::{Item, UpperScan};
use crate::changes::steps::note_set_aside;
use crate::common::error::{Context, Error, Result};
use crate::common::text::show;
use crate::git::layout::{Class, OPERATION, classify};
use crate::overlay::StagedBox;

/// An item, and the place in `ChangePlan::roots` of its root.
pub type Placed<'a> = (usize, &'a Item);

/// An undo brings the item back with the base that it has now, whatever the host has done since.
pub fn set_aside(
    staged: &StagedBox,
    plan: &ChangePlan,
    (root, item): Placed,
    transaction: &Transaction,
    slot: usize,
    base_contents: &BaseContents,
) -> Result<Step> {
    let (scan, path) = (&plan.roots[root].scan, item.path());
    let (dropped, base) = match item.boxed {
        None => (Dropped::Deletion, Base::Absent),
        Some(node) => {
            let changed = || Error::new(format!("the box's {} changed just now", show(&**path)));
            let own = scan.box_side(item).ok_or_else(changed)?;
            let kept = stage(&own, transaction.slots(root, path), slot, None);
            let kept = kept.with_context(|| scan.host.cannot("keep", path))?;
            let digest = kept.ok_or_else(changed)?.digest;
            let version = match crate::git::layout::in_git_dir(&scan.host.path, path) {
                true if !own.is_directory() => {
                    Version::capture(node, &own, &scan.host.path.join(path), base_contents)
                }
                _ => Version::new(node, digest),
            };
            (Dropped::Slot(slot), version.into())
        }
    };
    Ok(Step {
        root,
        path: path.clone(),
        role: Role::File,
        action: Action::Keep(item.host),
        slot,
        // With its own version for a base, a box that follows gets the host's back by itself. One
        // that does not would keep it out, and so is to be released.
        base: staged.follows().then_some(base),
        contested: Some(PackedBase::of(item.base(), base_contents).into()),
        dropped: Some(dropped),
    })
}

/// The files that the box has in a git directory, of the classes that are `wanted`.
pub fn git_files<'a>(
    scan: &'a UpperScan,
    git_dir: &'a Path,
    wanted: impl Fn(&Path, Class) -> bool + 'a,
) -> impl Iterator<Item = &'a Item> {
    scan.within(git_dir).iter().filter(move |item| {
        let name = item.path().strip_prefix(git_dir).unwrap_or(item.path());
        let is_file = item
            .boxed
            .or(item.host)
            .is_none_or(|node| !node.is_directory());
        is_file && wanted(name, classify(name))
    })
}

impl ChangePlan {
    /// Only what this plan has seen of an idle box is ever dropped.
    pub fn can_drop_from(&self, staged: &StagedBox) -> bool {
        self.is_current(staged)
    }

    /// The changes that `--no-git` drops.
    pub fn history(&self) -> BTreeSet<usize> {
        let dropped: HashSet<_> = history_of(self)
            .into_iter()
            .map(|(root, item)| (root, item.path()))
            .collect();
        let is_dropped = |change: &Change| {
            change.repository.is_some() || dropped.contains(&(self.root_of(change), &change.path))
        };
        (0..self.changes.len())
            .filter(|&index| is_dropped(&self.changes[index]))
            .collect()
    }
}

/// All that `--no-git` drops: each repository's data, and the whole of one that the run made. The
/// hooks and configuration of the host's repositories stay pending, since they are no commits.
pub fn history_of(plan: &ChangePlan) -> Vec<Placed<'_>> {
    let mut found = Vec::new();
    for (root, git_dir) in &plan.git_dirs {
        let scan = &plan.roots[*root].scan;
        let own = |item| (*root, item);
        if scan.item(git_dir).is_some_and(|item| item.host.is_none()) {
            found.extend(scan.within(git_dir).iter().map(own));
            continue;
        }
        let is_history = |_: &Path, class| match class {
            Class::Active(_) => class == OPERATION,
            _ => class != Class::Local,
        };
        found.extend(git_files(scan, git_dir, is_history).map(own));
    }
    found.sort_by_key(|(root, item)| (*root, item.path()));
    found.dedup_by_key(|(root, item)| (*root, item.path()));
    found
}

/// Tells the box's steps what never reached the host, so that a rewind brings it back.
pub fn note_in_steps(staged: &StagedBox, plan: &ChangePlan, journal: &Journal, applied: &[bool]) {
    let steps = journal.steps.iter().zip(applied);
    let dropped = steps.filter(|(step, is_applied)| **is_applied && step.dropped.is_some());
    let paths = dropped.map(|(step, _)| plan.roots[step.root].scan.host.path.join(&step.path));
    note_set_aside(staged, paths);
}

/// Takes items out of the box. Git's files need that in any box, since they count only together.
pub fn release(staged: &StagedBox, plan: &ChangePlan, items: &[Placed]) -> Result<()> {
    let absolute = |(root, item): &Placed| plan.roots[*root].scan.host.path.join(item.path());
    let paths: Vec<PathBuf> = items.iter().map(absolute).collect();
    if paths.is_empty() {
        return Ok(());
    }
    revert_paths(staged, &paths)
}
