//! Takes the last commit off the host and puts it back in the box, as a transaction of its own.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use rustix::fs::AtFlags;

use super::history::{History, last_was_on_disk, summary_of};
use super::journal::step::{Action, Step, reserve};
use super::journal::{Header, Journal, Transaction, discard_if_unused, recover_box, return_undone};
use crate::changes::base::base_index::Base;
use crate::changes::base::version::Version;
use crate::changes::change::Role;
use crate::changes::copy::copy_entry;
use crate::changes::format;
use crate::changes::side::Side;
use crate::common::dirs::Dirs;
use crate::common::error::{Context, Error, Result};
use crate::common::report::Reporter;
use crate::common::text::{count, show};
use crate::common::tree::Node;
use crate::overlay::{BoxName, StagedBox, StoreKind};

const NAMED_EDITS: usize = 10;

pub struct Undone {
    pub changes: usize,
    /// What was edited after the commit, and so stays as it is.
    pub kept: Vec<PathBuf>,
    /// Whether anything came off the host.
    pub has_returned_some: bool,
}

/// Refuses if anything was edited since, unless `keeps_edits`.
pub fn undo(
    dirs: &Dirs,
    reporter: &dyn Reporter,
    project: &Path,
    name: &BoxName,
    keeps_edits: bool,
) -> Result<Undone> {
    let store = last_was_on_disk(dirs, project, name).then_some(StoreKind::Disk);
    let mut staged = StagedBox::open_or_create(dirs, project, name, store, reporter)?;
    let undone = undo_in(dirs, reporter, &mut staged, keeps_edits);
    discard_if_unused(staged).and(undone)
}

pub fn nothing_to_undo() -> Error {
    Error::new("there is no commit to undo")
        .hint("a commit can be undone for 30 days, or until `safebox gc`")
}

fn undo_in(
    dirs: &Dirs,
    reporter: &dyn Reporter,
    staged: &mut StagedBox,
    keeps_edits: bool,
) -> Result<Undone> {
    staged.require_idle("undo")?;
    recover_box(dirs, staged, reporter)?;
    let history = History::lock(dirs, staged)?;
    let (id, record) = history.last_commit().ok_or_else(nothing_to_undo)?;
    let header: Header = format::read(&record.join("header"))?.ok_or_else(nothing_to_undo)?;
    let commit: Journal = format::read(&record.join("journal"))?.ok_or_else(nothing_to_undo)?;
    let applied: Vec<bool> = format::read(&record.join("outcome"))?.ok_or_else(nothing_to_undo)?;
    let taken = commit.steps.iter().zip(applied).rev();
    let taken: Vec<_> = taken
        .filter_map(|(step, taken)| (taken && step.can_be_undone()).then_some(step))
        .collect();

    let roots = header.roots.iter().enumerate();
    let roots =
        roots.map(|(index, root)| (&*root.path, taken.iter().any(|step| step.root == index)));
    let transaction =
        Transaction::begin(dirs, staged, history, &roots.collect::<Vec<_>>(), Some(id))?;
    let (reversible, edited) = sort_out(&transaction, &taken)?;
    if !edited.is_empty() && !keeps_edits {
        return Err(refusal(staged, &edited));
    }
    let kept = File::open(record.join("slots"))
        .with_context(|| format!("cannot read {}", show(&record)))?;
    let steps = reversible.into_iter().map(|(step, now)| {
        let failure = || {
            format!(
                "cannot restore {}",
                show(header.roots[step.root].path.join(&step.path))
            )
        };
        reverse(step, now, kept.as_fd(), transaction.slots(step.root)).with_context(failure)
    });
    let journal = Journal {
        steps: steps.collect::<Result<_>>()?,
        is_all_or_nothing: !keeps_edits,
    };
    drop(commit);
    let changes = summary_of(&record).map_or(0, |summary| summary.changes);
    let applied = transaction.carry_out(&journal, reporter)?;
    return_undone(staged, &transaction, &journal, &applied)?;
    transaction.close(&journal, &applied)?;
    let mut steps = journal.steps.iter().zip(&applied);
    Ok(Undone {
        changes,
        has_returned_some: steps.any(|(step, &taken)| taken && !step.is_incidental()),
        kept: edited,
    })
}

/// The steps whose result the host still has, each with its node, and the paths of the others.
type Sorted<'a> = (Vec<(&'a Step, Option<Node>)>, Vec<PathBuf>);

fn sort_out<'a>(transaction: &Transaction, taken: &[&'a Step]) -> Result<Sorted<'a>> {
    let (mut reversible, mut edited) = (Vec::new(), Vec::new());
    let mut git_has_moved = false;
    for &step in taken {
        let host = transaction.host(step.root)?;
        let now = host
            .node(&step.path)
            .with_context(|| host.cannot("read", &step.path))?;
        let is_as_left = match (&step.action, now) {
            (Action::Keep(_), _) => true,
            (Action::Chmod { old, mode }, now) => {
                now.is_some_and(|now| (now.kind, now.mode) == (old.kind, *mode))
            }
            (
                Action::Swap {
                    new: Some(left), ..
                },
                Some(now),
            ) => match left.digest {
                _ if left.node.is_directory() => now.is_directory(),
                Some(_) => {
                    Side::stored(host, &step.path, now).is_ok_and(|side| left.matches(&side))
                }
                None => left.node.is_moved(&now),
            },
            (Action::Swap { new, .. }, now) => new.is_none() && now.is_none(),
        };
        if is_as_left {
            reversible.push((step, now));
        } else if !step.is_incidental() {
            git_has_moved |= step.role == Role::GitState;
            edited.push(host.path.join(&step.path));
        }
    }
    reversible.retain(|(step, _)| !(git_has_moved && step.role == Role::GitState));
    edited.sort();
    Ok((reversible, edited))
}

fn refusal(staged: &StagedBox, edited: &[PathBuf]) -> Error {
    let mut message = format!(
        "cannot undo: {} changed after the commit",
        count(edited.len(), "path")
    );
    for path in edited.iter().take(NAMED_EDITS) {
        message += &format!(
            "\n  {}",
            show(path.strip_prefix(staged.project()).unwrap_or(path))
        );
    }
    let flag = staged.name().flag();
    Error::new(message).hint(format!(
        "`safebox undo{flag} --keep-edits` leaves those as they are and undoes the rest"
    ))
}

fn reverse(
    step: &Step,
    now: Option<Node>,
    kept: BorrowedFd,
    slots: BorrowedFd,
) -> io::Result<Step> {
    reserve(slots, step.slot)?;
    if let Some(slot) = step.dropped_slot() {
        fetch(slot, kept, slots)?;
    }
    let action = match (&step.action, now) {
        (Action::Swap { old, .. }, _) => {
            let restored = old.map(|_| fetch(step.slot, kept, slots)).transpose()?;
            let new = restored.map(|node| Box::new(Version::new(node, None)));
            Action::Swap { old: now, new }
        }
        (Action::Chmod { old, .. }, Some(now)) => Action::Chmod {
            old: now,
            mode: old.mode,
        },
        _ => Action::Keep(now),
    };
    // What a later run that touched the path has as its base.
    let left = match &step.action {
        Action::Swap { new, .. } => Some(new.clone().map_or(Base::Absent, Base::Known)),
        _ => step.base.clone(),
    };
    Ok(Step {
        path: step.path.clone(),
        action,
        base: left,
        contested: step.contested.clone(),
        ..*step
    })
}

/// A link brings back the very inode that the commit replaced.
fn fetch(slot: usize, kept: BorrowedFd, slots: BorrowedFd) -> io::Result<Node> {
    let name = reserve(slots, slot)?;
    let node =
        |directory| Node::at(directory, &name)?.ok_or(io::Error::from(io::ErrorKind::NotFound));
    if rustix::fs::linkat(kept, &name, slots, &name, AtFlags::empty()).is_err() {
        copy_entry((kept, &name), (slots, &name), &node(kept)?)?;
    }
    node(slots)
}
