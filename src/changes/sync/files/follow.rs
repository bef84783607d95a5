//! A path at which the box has nothing of its own: advancing its base, and telling watchers.

use std::path::Path;

use super::{FileSync, mtime_of};
use crate::changes::base::base_index::Base;
use crate::changes::merge::is_text;
use crate::changes::side::Side;
use crate::changes::sync::hint::Hint;
use crate::changes::sync::trees::Incoming;
use crate::changes::sync::writer::Refusal;
use crate::changes::upper::Seen;
use crate::common::tree::{FileKind, free_space};

/// A watcher inside hears only of what is written through the overlay, which takes room in the
/// box. So only this many files of one sync are, and none larger than this.
const ANNOUNCED_FILES: usize = 2000;
const ANNOUNCED_SIZE: u64 = 1 << 20;
const ROOM_FOR_THE_RUN: u64 = 16 << 20;

impl FileSync<'_> {
    /// The box has nothing of its own here, so the run is to see the host's version.
    pub(super) fn follow(
        &mut self,
        path: &Path,
        hint: Hint,
        base: Base,
        incoming: &Incoming,
    ) -> Result<(), Refusal> {
        let located = self.trees.locate(path);
        let slot = (located.as_ref()).map(|(root, within)| root.slot(within, Seen::Host));
        let is_announced = slot.map_or(Ok(false), |slot| self.writer.show_host(slot))?;
        let is_changed = !base.is_alike(&incoming.base);
        let has_missed = hint.missed_since.is_some();
        if has_missed {
            self.note_missed_version(path);
        }
        self.advance(path, &base, incoming, true);
        if is_changed {
            self.report.brought.push(path.to_owned());
        }
        if !self.writer.is_live() || !(is_changed || hint.is_retry || has_missed) {
            return Ok(());
        }
        let Some(slot) = slot else {
            return Ok(());
        };
        let (root, within) = (slot.root, slot.path);
        self.announced += 1;
        let has_room = self.announced <= ANNOUNCED_FILES
            && (root.upper.top()).is_ok_and(|top| free_space(top) > ROOM_FOR_THE_RUN);
        let told = match &incoming.side {
            _ if root.is_git_data(within) => Ok(()),
            _ if is_announced => self.writer.watch(slot),
            // An editor's draft is about to be renamed. Were it copied up first, the overlay would
            // take the copy for the file under its new name too.
            Some(side) if hint.is_fresh && base.is_absent() && side.kind == FileKind::File => {
                self.report.unsettled.push(path.to_owned());
                self.writer.watch(slot)
            }
            Some(side) if has_room && is_worth_announcing(path, side) => {
                // After a kill, a copy with an older base would pass for the box's change.
                self.trees.snapshot.save().map_err(Refusal::Failed)?;
                self.writer.write(slot, Some(side), mtime_of(incoming))
            }
            Some(side) if side.kind == FileKind::File => self.writer.watch(slot),
            _ if has_room => {
                self.writer.announce(slot);
                Ok(())
            }
            _ => Ok(()),
        };
        // The run has the file whether or not its watchers hear of it.
        told.or_else(|it| {
            matches!(it, Refusal::InUse)
                .then_some(it)
                .map_or(Ok(()), Err)
        })
    }
}

/// Sources and images are watched. Other binary files are mostly a program's own, and change often.
fn is_worth_announcing(path: &Path, side: &Side) -> bool {
    const IMAGES: [&str; 7] = ["png", "jpg", "jpeg", "gif", "webp", "avif", "ico"];
    let is_image = || {
        path.extension()
            .is_some_and(|it| IMAGES.iter().any(|kind| it == *kind))
    };
    let bytes = side.snapshot(ANNOUNCED_SIZE);
    side.kind == FileKind::File && bytes.is_some_and(|bytes| is_text(&bytes) || is_image())
}
