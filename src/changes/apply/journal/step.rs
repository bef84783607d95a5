//! One change to the host. Each is a single rename between a host path and a numbered slot, so
//! nothing is destroyed, and the slot alone tells whether the step was taken.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags, renameat, renameat_with};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::changes::base::base_index::{Base, PackedBase};
use crate::changes::base::version::Version;
use crate::changes::change::Role;
use crate::changes::copy::Place;
use crate::changes::format;
use crate::changes::parallel;
use crate::common::tree::{Node, entries_in, if_present, open_directory};

#[derive(Serialize, Deserialize)]
pub struct Step {
    /// Counts in the transaction's roots.
    pub root: usize,
    #[serde(with = "format::path")]
    pub path: Arc<Path>,
    pub role: Role,
    pub action: Action,
    pub slot: usize,
    /// The path's base in the box once this step is taken.
    pub base: Option<Base>,
    /// If it settles a conflict, the base that makes it one again after an undo.
    pub contested: Option<Box<PackedBase>>,
    /// The box's version, when that is not what the host gets.
    pub dropped: Option<Dropped>,
}

#[derive(Serialize, Deserialize)]
pub enum Action {
    /// The slot holds `new` before, and `old` after.
    Swap {
        old: Option<Node>,
        new: Option<Box<Version>>,
    },
    Chmod {
        old: Node,
        mode: u32,
    },
    /// The host keeps what it has.
    Keep(Option<Node>),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Dropped {
    Deletion,
    Slot(usize),
    /// The box had no say in this path; it was in the way of another.
    Nothing,
}

/// Slots are spread over directories, since one large one is slow and lets in one thread at a time.
const SLOTS_PER_RACK: usize = parallel::BATCH;

pub fn slot_name(slot: usize) -> OsString {
    format!("{}/{slot}", slot / SLOTS_PER_RACK).into()
}

/// Makes the directory that a slot is in, and returns the slot's name.
pub fn reserve(slots: BorrowedFd, slot: usize) -> io::Result<OsString> {
    match rustix::fs::mkdirat(slots, (slot / SLOTS_PER_RACK).to_string(), Mode::RWXU) {
        Ok(()) | Err(Errno::EXIST) => Ok(slot_name(slot)),
        Err(error) => Err(error.into()),
    }
}

impl Step {
    /// What the host has before this step.
    pub fn old(&self) -> Option<Node> {
        match self.action {
            Action::Swap { old, .. } | Action::Keep(old) => old,
            Action::Chmod { old, .. } => Some(old),
        }
    }

    /// What it has afterwards.
    pub fn result(&self) -> Option<Node> {
        match &self.action {
            Action::Swap { new, .. } => new.as_ref().map(|new| new.node),
            &Action::Chmod { old, mode } => Some(Node { mode, ..old }),
            &Action::Keep(host) => host,
        }
    }

    pub fn is_swap(&self) -> bool {
        matches!(self.action, Action::Swap { .. })
    }

    /// What is in the slot before this step.
    pub fn incoming(&self) -> Option<Node> {
        self.result().filter(|_| self.is_swap())
    }

    pub fn dropped_slot(&self) -> Option<usize> {
        match self.dropped {
            Some(Dropped::Slot(slot)) => Some(slot),
            _ => None,
        }
    }

    pub fn can_be_undone(&self) -> bool {
        self.role != Role::GitObject
            && (!matches!(self.action, Action::Keep(_)) || self.dropped.is_some())
    }

    /// Whether it adds a ref that only keeps commits reachable, and so comes with the objects.
    pub fn shelters_commits(&self) -> bool {
        self.role == Role::GitObject && self.path.iter().any(|name| name == "refs")
    }

    pub fn involves_directory(&self) -> bool {
        [self.old(), self.result()]
            .iter()
            .flatten()
            .any(Node::is_directory)
    }

    /// Whether it only makes or removes a directory, which is no loss if it cannot be done.
    pub fn is_incidental(&self) -> bool {
        let is_one_sided = matches!(
            self.action,
            Action::Swap { old: None, .. } | Action::Swap { new: None, .. }
        );
        is_one_sided && self.involves_directory()
    }

    pub fn was_taken(&self, slots: BorrowedFd, host: Option<Place>) -> io::Result<bool> {
        let slot = slot_name(self.slot);
        match &self.action {
            Action::Swap { new, .. } => {
                mend((slots, &slot), host)?;
                let found = Node::at(slots, &slot)?.map(|found| found.inode);
                Ok(found != new.as_ref().map(|new| new.node.inode))
            }
            Action::Chmod { mode, .. } => Ok(node_at(host)?.is_some_and(|now| now.mode == *mode)),
            Action::Keep(_) => Ok(false),
        }
    }

    /// Takes the step, unless the host no longer has what it expects.
    pub fn take(&self, slots: BorrowedFd, host: Option<Place>) -> io::Result<bool> {
        match (&self.action, host) {
            (Action::Keep(_), _) => Ok(true),
            // A ref may be about to name this object.
            (_, None) if self.role == Role::GitObject => Err(io::ErrorKind::NotFound.into()),
            (_, None) => Ok(false),
            (Action::Chmod { old, mode }, Some(host)) => chmod(host, old, *mode),
            (Action::Swap { old, new }, Some(host)) => {
                let is_swapped = swap((slots, &slot_name(self.slot)), host, *old, new.is_some())?;
                Ok(is_swapped || self.role == Role::GitObject)
            }
        }
    }

    /// The reverse, for a step that was taken.
    pub fn retract(&self, slots: BorrowedFd, host: Place) -> io::Result<bool> {
        match &self.action {
            Action::Keep(_) => Ok(true),
            Action::Chmod { old, mode } => chmod(
                host,
                &Node {
                    mode: *mode,
                    ..*old
                },
                old.mode,
            ),
            Action::Swap { old, .. } => swap(
                (slots, &slot_name(self.slot)),
                host,
                self.result(),
                old.is_some(),
            ),
        }
    }
}

fn node_at(place: Option<Place>) -> io::Result<Option<Node>> {
    place.map_or(Ok(None), |(directory, name)| Node::at(directory, name))
}

/// A directory's times and size are no measure of it.
pub fn is_as_expected(expected: Option<Node>, found: Option<Node>) -> bool {
    match (expected, found) {
        (Some(expected), Some(found)) if expected.is_directory() => found.is_directory(),
        (Some(expected), Some(found)) => expected.is_moved(&found),
        (expected, found) => expected.is_none() && found.is_none(),
    }
}

/// Whether `place` has `old`, and taking that away would take nothing else along.
fn may_go((directory, name): Place, old: Node) -> io::Result<bool> {
    if !old.is_directory() {
        return Ok(is_as_expected(Some(old), Node::at(directory, name)?));
    }
    let found = open_directory(directory, name)?;
    found.map_or(Ok(false), |found| Ok(entries_in(found, 0)?.is_some()))
}

fn swap(slot: Place, host: Place, old: Option<Node>, has_new: bool) -> io::Result<bool> {
    let Some(old) = old else {
        return move_to_vacant(slot, host);
    };
    if !may_go(host, old)? {
        return Ok(false);
    }
    let moved = if has_new {
        exchange(slot, host).map(|()| true)
    } else {
        move_to_vacant(host, slot)
    };
    match moved {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        // A mount point stays, emptied, as does a directory that only another user can move.
        Err(error)
            if old.is_directory()
                && !has_new
                && matches!(
                    Errno::from_io_error(&error),
                    Some(Errno::BUSY | Errno::XDEV | Errno::ACCESS)
                ) =>
        {
            return Ok(false);
        }
        other => other?,
    };
    // An editor may have saved between the check and the rename; then its file goes back.
    if may_go(slot, old)? {
        return Ok(true);
    }
    if has_new {
        exchange(slot, host).map(|()| false)
    } else {
        move_to_vacant(slot, host).map(|is_back| !is_back)
    }
}

/// Renames, unless something is at `to`.
pub fn move_to_vacant(from: Place, to: Place) -> io::Result<bool> {
    match renameat_with(from.0, from.1, to.0, to.1, RenameFlags::NOREPLACE) {
        Ok(()) => Ok(true),
        Err(Errno::EXIST) => Ok(false),
        // NFS and many FUSE file systems know no flags.
        Err(Errno::INVAL) if Node::at(to.0, to.1)?.is_some() => Ok(false),
        Err(Errno::INVAL) => Ok(renameat(from.0, from.1, to.0, to.1).map(|()| true)?),
        Err(error) => Err(error.into()),
    }
}

fn exchange(slot: Place, host: Place) -> io::Result<()> {
    match renameat_with(slot.0, slot.1, host.0, host.1, RenameFlags::EXCHANGE) {
        Err(Errno::INVAL) => {}
        other => return Ok(other?),
    }
    // With a link, the host's name is never vacant; a directory can only be moved aside.
    let aside = aside_name(slot.1);
    let is_file = Node::at(slot.0, slot.1)?.is_some_and(|new| !new.is_directory());
    if !is_file || rustix::fs::linkat(host.0, host.1, slot.0, &aside, AtFlags::empty()).is_err() {
        renameat(host.0, host.1, slot.0, &aside)?;
    }
    renameat(slot.0, slot.1, host.0, host.1)?;
    Ok(renameat(slot.0, &aside, slot.0, slot.1)?)
}

fn aside_name(slot: &OsStr) -> OsString {
    Path::new(slot).with_added_extension("aside").into()
}

/// Completes or retracts an exchange in three parts that was cut short.
fn mend(slot: Place, host: Option<Place>) -> io::Result<()> {
    let aside = aside_name(slot.1);
    if Node::at(slot.0, &aside)?.is_none() || move_to_vacant((slot.0, &aside), slot)? {
        return Ok(());
    }
    if !host.map_or(Ok(false), |host| move_to_vacant((slot.0, &aside), host))? {
        let _ = rustix::fs::unlinkat(slot.0, &aside, AtFlags::empty());
    }
    Ok(())
}

fn chmod((directory, name): Place, old: &Node, mode: u32) -> io::Result<bool> {
    let flags = OFlags::NOFOLLOW | OFlags::PATH | OFlags::CLOEXEC;
    let Some(file) = if_present(rustix::fs::openat(directory, name, flags, Mode::empty()))? else {
        return Ok(false);
    };
    let found = Node::of(file.as_fd())?;
    // The mode would change under the file's other names too.
    let is_shared = !found.is_directory() && rustix::fs::fstat(&file)?.st_nlink > 1;
    if (found.kind, found.mode) != (old.kind, old.mode) || is_shared {
        return Ok(false);
    }
    // The one way to change a mode that neither follows a symlink nor opens a FIFO.
    let path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file));
    Ok(rustix::fs::chmod(path, Mode::from_raw_mode(mode)).map(|()| true)?)
}
