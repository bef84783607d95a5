//! Writing into a box whose live runs work in a copy. What a run has done at a path is taken into
//! the box first, and a write that it has overtaken is refused.

use std::os::fd::AsFd;
use std::sync::MutexGuard;

use rustix::io::Errno;

use super::git_processes::runs_git_in;
use super::live_writer::{absolute, require_unchanged};
use super::mount::Watcher;
use super::writer::{BoxWriter, Refusal, Slot};
use crate::changes::side::Side;
use crate::changes::work_copy::{LivePart, Reach, WorkCopy};
use crate::common::error::OrLog;
use crate::common::tree::{FileKind, Node, Time};
use crate::sys::{Lease, link_to};

pub(super) struct CopyWriter<'a> {
    pub copy: MutexGuard<'a, WorkCopy>,
    pub watch: Watcher<'a>,
}

impl CopyWriter<'_> {
    fn part(&mut self, slot: Slot) -> Result<LivePart<'_>, Refusal> {
        let path = absolute(slot);
        let mut part = self.copy.part_holding(&path).ok_or(Errno::XDEV)?;
        part.collect(&path, Reach::Path)?;
        require_unchanged(slot)?;
        Ok(part)
    }

    fn is_open(&mut self, slot: Slot) -> Result<bool, Refusal> {
        let Some(file) = self.part(slot)?.open(&absolute(slot))? else {
            return Ok(false);
        };
        Ok(Node::of(&file)?.kind == FileKind::File
            && Lease::exclusive(std::fs::File::open(link_to(&file))?)
                .is_err_and(|it| it.kind() == std::io::ErrorKind::WouldBlock))
    }

    /// A read of safebox's own must not pass for the run's, and safebox has yet to read a file that
    /// the run has changed.
    fn watch_unless_changed(&mut self, slot: Slot) -> Result<bool, Refusal> {
        let path = absolute(slot);
        if let Some(mut part) = self.copy.part_holding(&path)
            && part.settle(&path)?
            && let Some(file) = part.open(&path)?
            && let node = Node::of(&file)?
            && node.kind == FileKind::File
        {
            if part.version(&path) != Some(node) {
                return Ok(false);
            }
            (self.watch)(&path, file.as_fd());
        }
        Ok(true)
    }
}

impl BoxWriter for CopyWriter<'_> {
    fn write(&mut self, slot: Slot, new: Option<&Side>, mtime: Time) -> Result<(), Refusal> {
        self.part(slot)?.write(&absolute(slot), new, mtime)?;
        self.watch_unless_changed(slot).map(drop)
    }

    fn is_live(&self) -> bool {
        true
    }

    fn is_in_use(&mut self, slot: Slot) -> bool {
        !slot.root.is_git_data(slot.path)
            && matches!(self.is_open(slot), Ok(true) | Err(Refusal::InUse))
    }

    fn may_hold_lock(&mut self, slot: Slot) -> bool {
        self.is_open(slot).unwrap_or(true) || runs_git_in(&self.copy.place.tree).unwrap_or(true)
    }

    fn show_host(&mut self, slot: Slot) -> Result<bool, Refusal> {
        let path = absolute(slot);
        if self.copy.part_holding(&path).is_some() {
            let mut part = self.part(slot)?;
            let before = part.version(&path);
            part.update(&path, false)?;
            if part.version(&path) != before {
                self.watch_unless_changed(slot)?;
            }
        }
        Ok(true)
    }

    fn watch(&mut self, slot: Slot) -> Result<(), Refusal> {
        (self.watch_unless_changed(slot)?.then_some(())).ok_or(Refusal::InUse)
    }
}

impl Drop for CopyWriter<'_> {
    fn drop(&mut self) {
        self.copy.save().or_log("the copy's index lags");
    }
}
