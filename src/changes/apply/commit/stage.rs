//! Copies new contents into a transaction's slots, checking that they are what was planned.

use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;

use super::choose::{Choice, Choices, Reason};
use crate::changes::apply::journal::Transaction;
use crate::changes::apply::journal::step::{reserve, slot_name};
use crate::changes::base::version::{Digest, Version};
use crate::changes::change::{Change, Kind, Role};
use crate::changes::copy::{
    copy_and_hash, copy_attributes, create_file, create_node, timestamps, write_file,
};
use crate::changes::parallel;
use crate::changes::plan::ChangePlan;
use crate::changes::plan::scan_upper::UpperScan;
use crate::changes::side::Side;
use crate::common::dir::Dir;
use crate::common::error::{Context, OrLog, Result};
use crate::common::report::Reporter;
use crate::common::tree::{FileKind, Node};
use crate::git::is_sound_loose_object;
use crate::git::layout::{is_index, loose_object_id};

/// A change's new contents are in the slot of its index; the box's, if dropped, in this one.
pub fn dropped_slot(plan: &ChangePlan, index: usize) -> usize {
    plan.changes.len() + index
}

pub fn first_free_slot(plan: &ChangePlan) -> usize {
    2 * plan.changes.len()
}

/// Returns what is in each change's slot. A change that a run has overtaken is withdrawn.
pub fn stage_all(
    plan: &ChangePlan,
    choices: &mut Choices,
    transaction: &Transaction,
    reporter: &dyn Reporter,
) -> Result<Vec<Option<Box<Version>>>> {
    let work: Vec<_> = choices.chosen.iter().collect();
    let progress = reporter.progress("copying", Some(work.len() as u64));
    let results = parallel::map(&work, &*progress, |&(&index, choice)| {
        let change = &plan.changes[index];
        let slots = transaction.slots(plan.root_of(change), &change.path);
        stage_change(plan, index, choice, slots)
            .map(|staged| (index, staged))
            .with_context(|| plan.scan_of(change).host.cannot("commit", &change.path))
    });
    let results =
        results.map_err(|error| error.hint("the host is as it was, and nothing is lost"))?;
    let mut versions: Vec<_> = plan.changes.iter().map(|_| None).collect();
    let (mut overtaken, mut damaged) = (Vec::new(), Vec::new());
    for (index, staged) in results {
        match staged {
            Staged::Overtaken => overtaken.push(index),
            Staged::Damaged => damaged.push(index),
            Staged::Ready(version) => versions[index] = version,
        }
    }
    choices.withdraw(plan, &overtaken, Reason::BoxChanged);
    choices.withdraw(plan, &damaged, Reason::Damaged);
    Ok(versions)
}

enum Staged {
    Ready(Option<Box<Version>>),
    Overtaken,
    Damaged,
}

fn stage_change(
    plan: &ChangePlan,
    index: usize,
    choice: &Choice,
    slots: BorrowedFd,
) -> io::Result<Staged> {
    let change = &plan.changes[index];
    let scan = plan.scan_of(change);
    let (new, dropped) = match choice {
        Choice::Apply => (
            change
                .new
                .as_ref()
                .filter(|new| !change.is_mere_chmod() && !new.is_directory()),
            None,
        ),
        Choice::Part(side) => (Some(side), None),
        Choice::Markers(side) => (Some(side), change.new.as_ref()),
        Choice::KeepHost => (None, change.new.as_ref()),
    };
    // The box's own file is checked as it is copied.
    let is_copied = !change.merged && new.is_some_and(|new| new.stored_file().is_some());
    for path in change.paths().skip(usize::from(is_copied)) {
        if !is_as_planned(scan, path)? {
            return Ok(Staged::Overtaken);
        }
    }
    if let Some(dropped) = dropped
        && stage(dropped, slots, dropped_slot(plan, index), None)?.is_none()
    {
        return Ok(Staged::Overtaken);
    }
    Ok(
        match new
            .map(|new| stage(new, slots, index, Some(change)))
            .transpose()?
        {
            Some(None) => Staged::Overtaken,
            Some(_) if is_damaged_object(change, slots, index)? => Staged::Damaged,
            version => Staged::Ready(version.flatten().map(Box::new)),
        },
    )
}

pub fn is_damaged_object(change: &Change, slots: BorrowedFd, slot: usize) -> io::Result<bool> {
    let Some(id) = loose_object_id(&change.path).filter(|_| change.role == Role::GitObject) else {
        return Ok(false);
    };
    let file = Dir::beneath(&slots).regular_file(&slot_name(slot))?;
    Ok(!is_sound_loose_object(file, &id))
}

fn is_as_planned(scan: &UpperScan, path: &Path) -> io::Result<bool> {
    let Some(item) = scan.item(path) else {
        return Ok(true);
    };
    let now = scan.upper.look_up(path)?.own();
    Ok(match (item.boxed, now) {
        (Some(then), Some(now)) if then.is_directory() => {
            now.is_directory() && now.mode == then.mode
        }
        (then, now) => then == now,
    })
}

/// Fills one slot. `None` if the source is no longer what it was.
pub fn stage(
    side: &Side,
    slots: BorrowedFd,
    slot: usize,
    change: Option<&Change>,
) -> io::Result<Option<Version>> {
    let name = reserve(slots, slot)?;
    let (file, mut digest) = match (side.kind, side.stored_file()) {
        (_, Some(stored)) => {
            let source = match stored.tree.file(&stored.path) {
                Err(_) if stored.tree.node(&stored.path)? != Some(stored.node) => return Ok(None),
                other => other?.0,
            };
            let file = create_file(slots, &name, side.mode)?;
            let hash = copy_and_hash(&source, &file, side.size)?;
            if Node::of(&source)? != stored.node {
                return Ok(None);
            }
            if change.is_none_or(keeps_mtime) {
                rustix::fs::futimens(&file, &timestamps(stored.node.mtime))?;
            }
            (Some(file), hash.map(|hash| Digest::Bytes(hash.into())))
        }
        (FileKind::File | FileKind::Symlink, None) => {
            let bytes = side.read(u64::MAX)?.unwrap_or_default();
            let file = match side.link_target() {
                Some(target) => rustix::fs::symlinkat(target, slots, &name).map(|()| None)?,
                None => Some(write_file(slots, &name, side.mode, &bytes)?),
            };
            (file, Some(Digest::of_bytes(&bytes)))
        }
        (kind, None) => (
            create_node(slots, &name, kind, side.mode).map(|()| None)?,
            None,
        ),
    };
    if let (Some(file), Some(change)) = (&file, change) {
        keep_host_attributes(change, file)?;
        if change.role == Role::GitState && is_index(&change.absolute()) {
            digest = Digest::of(side, &change.absolute());
        }
    }
    let node = match &file {
        Some(file) => Node::of(file)?,
        None => Node::at(slots, &name)?.ok_or(io::ErrorKind::NotFound)?,
    };
    Ok(Some(Version::new(node, digest)))
}

/// A source file that replaces another is dated now, as by git: the host may have built from the
/// old one since the run wrote it, and would take its products for fresh.
fn keeps_mtime(change: &Change) -> bool {
    change.kind != Kind::Modified || change.ignored.is_some() || change.repository.is_some()
}

/// A run's attributes never cross, and the host's own stay, as they would under an edit in place.
fn keep_host_attributes(change: &Change, file: &std::fs::File) -> io::Result<()> {
    let old = change.old.as_ref().and_then(Side::stored_file);
    let Some((old, node)) = old.and_then(|old| {
        old.tree
            .file(&old.path)
            .or_log("the host's attributes of a file are not kept")
    }) else {
        return Ok(());
    };
    // An access list carries the mode within it.
    let has_same_mode = change.new.as_ref().is_some_and(|new| new.mode == node.mode);
    copy_attributes(old, file, |name| {
        name.starts_with(b"user.") || (has_same_mode && name == b"system.posix_acl_access")
    })
}
