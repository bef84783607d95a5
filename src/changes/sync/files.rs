//! Bringing one version of one path into a box. Its base advances only once the box has it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::databases::is_part_of_own_database;
use super::hint::Hint;
use super::summary::Report;
use super::trees::{Incoming, Trees};
use super::writer::{BoxWriter, Refusal, Slot};
use crate::changes::base::base_index::{Base, HostEdit};
use crate::changes::base::snapshot::{Entry, Listing};
use crate::changes::base::stale_write::judge;
use crate::changes::change::Conflict;
use crate::changes::merge::is_text;
use crate::changes::side::Side;
use crate::changes::three_way::{Resolution, three_way};
use crate::changes::upper::{Seen, was_copied_up};
use crate::common::text::show;
use crate::common::tree::{FileKind, TICK, Time, free_space, now, parents};

/// A watcher inside hears only of what is written through the overlay, which takes room in the
/// box. So only this many files of one sync are, and none larger than this.
const ANNOUNCED_FILES: usize = 2000;
const ANNOUNCED_SIZE: u64 = 1 << 20;
const ROOM_FOR_THE_RUN: u64 = 16 << 20;

/// Who wins a conflict of a sync.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::EnumMessage,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum Winner {
    /// The box gets the host's version, and its own is dropped
    Host,
    /// The box keeps its version, and the next commit replaces the host's
    Box,
}

pub struct FileSync<'a> {
    pub trees: &'a mut Trees,
    pub writer: &'a mut dyn BoxWriter,
    pub winner: Option<Winner>,
    pub report: Report,
    /// The paths at which the run saw the host as this sync began, if any are to be kept out.
    pub exposed: HashSet<PathBuf>,
    announced: usize,
}

impl<'a> FileSync<'a> {
    pub fn new(
        trees: &'a mut Trees,
        writer: &'a mut dyn BoxWriter,
        winner: Option<Winner>,
    ) -> Self {
        Self {
            trees,
            writer,
            winner,
            report: Report::default(),
            exposed: HashSet::new(),
            announced: 0,
        }
    }

    /// Runs one step for `path`, and reports it if it was refused.
    pub fn attempt(&mut self, path: &Path, step: impl FnOnce(&mut Self) -> Result<(), Refusal>) {
        let (report, path) = (step(self), path.to_owned());
        let Err(refusal) = report else { return };
        log::debug!("{} is not synced: {refusal:?}", show(&path));
        match refusal {
            Refusal::InUse => self.report.in_use.push(path),
            Refusal::NotEmpty => self.report.conflicts.push((path, Conflict::Type)),
            Refusal::Failed(error) => self.report.failed.push((path, error.to_string())),
        }
    }

    pub fn bring(&mut self, path: &Path, hint: Hint, incoming: &Incoming) -> Result<(), Refusal> {
        let (seen, base) = (self.trees.seen(path)?, self.trees.base(path));
        let is_exposed = seen == Seen::Host && !self.trees.has_vanished(path);
        match base {
            _ if is_part_of_own_database(self.trees, path) => Ok(()),
            _ if !incoming.is_hosts
                && (is_exposed || self.is_hosts_alone(path, seen, incoming)) =>
            {
                self.keep_out(path, seen, incoming)
            }
            // A scan will come, or git ignores the place.
            None => Ok(()),
            Some(base) if is_exposed => self.follow(path, hint, base, incoming),
            Some(base) => self.merge(path, hint, (seen, base), incoming),
        }
    }

    /// Whether only keeping out other paths has put something in the upper at `path`: a directory
    /// above it that covers the host's, or one that holds whiteouts.
    fn is_hosts_alone(&self, path: &Path, seen: Seen, incoming: &Incoming) -> bool {
        let Some((root, within)) = self.trees.locate(path) else {
            return false;
        };
        match seen {
            Seen::Own(own) => {
                own.is_directory() && incoming.side.is_none() && was_copied_up(&root.upper, within)
            }
            _ => self.exposed.contains(path) && matches!(root.upper.node(within), Ok(None)),
        }
    }

    /// The box has nothing of its own here, so the run sees the host's version already.
    fn follow(
        &mut self,
        path: &Path,
        hint: Hint,
        base: Base,
        incoming: &Incoming,
    ) -> Result<(), Refusal> {
        let is_news = !base.is_alike(&incoming.base);
        let has_missed = hint.has_missed(&base, incoming);
        if has_missed {
            self.note_missed_version(path);
        }
        self.advance(path, &base, incoming, true);
        if is_news {
            self.report.brought.push(path.to_owned());
        }
        if !self.writer.is_live() || !(is_news || hint.is_retry || has_missed) {
            return Ok(());
        }
        let Some((root, within)) = self.trees.locate(path) else {
            return Ok(());
        };
        let slot = Slot {
            root: &root,
            path: within,
            seen: Seen::Host,
        };
        self.announced += 1;
        let has_room = self.announced <= ANNOUNCED_FILES
            && (root.upper.top()).is_ok_and(|top| free_space(top) > ROOM_FOR_THE_RUN);
        let told = match &incoming.side {
            _ if root.is_git_data(within) => Ok(()),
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

    /// Gives the box its own copy of what it sees, before the host changes that.
    pub fn cover(&mut self, path: &Path) -> Result<(), Refusal> {
        let base = self
            .trees
            .base(path)
            .and_then(|base| self.trees.recall(base));
        let (Some(base), Some((root, within)), Seen::Host) =
            (base, self.trees.locate(path), self.trees.seen(path)?)
        else {
            return Ok(());
        };
        match (&base.side, self.trees.host_node(path)?) {
            (None, None) => self.writer.cover_absence(Slot {
                root: &root,
                path: within,
                seen: Seen::Host,
            }),
            (side, _) => self.write(path, Seen::Host, side.as_ref(), Some(&base)),
        }
    }

    /// Covers the host's version with the one that the run is to go on seeing.
    fn keep_out(&mut self, path: &Path, seen: Seen, incoming: &Incoming) -> Result<(), Refusal> {
        let host = self
            .trees
            .host_node(path)?
            .filter(|_| seen != Seen::Nothing);
        let is_shown = match (host, &incoming.side) {
            (None, None) => !matches!(seen, Seen::Own(_)),
            (Some(host), Some(side)) if host.kind == side.kind && host.mode == side.mode => {
                let hosts = || self.trees.record_host(path);
                host.is_directory()
                    || (host.size == side.size && hosts()?.base.is_alike(&incoming.base))
            }
            _ => false,
        };
        let covered = self.withdraw(path, incoming, |sync| match is_shown {
            true => Ok(()),
            false => sync.write(path, seen, incoming.side.as_ref(), Some(incoming)),
        });
        match covered {
            // What the box has put in the host's new directory keeps that in sight.
            Err(Refusal::NotEmpty) if incoming.side.is_none() => Ok(()),
            other => other,
        }
    }

    fn merge(
        &mut self,
        path: &Path,
        hint: Hint,
        (seen, base): (Seen, Base),
        incoming: &Incoming,
    ) -> Result<(), Refusal> {
        let last = self
            .trees
            .snapshot
            .entry(path)
            .and_then(|it| it.edits.last());
        if hint.has_missed(&base, incoming)
            && last.map_or(!self.trees.has_record(path), |it| it.was_exposed)
            && !hint
                .missed_since
                .is_some_and(|since| self.was_covered(path, seen, since))
        {
            self.note_missed_version(path);
        }
        let entry = self.trees.snapshot.entry(path).filter(|it| it.is_synced);
        let is_unread = entry.is_some_and(|it| it.edits.iter().any(|edit| !edit.is_read));
        if is_surely_unchanged(&base, incoming) && !is_unread && self.winner.is_none() {
            self.advance(path, &base, incoming, false);
            return Ok(());
        }
        let Some((root, within)) = self.trees.locate(path) else {
            return Ok(());
        };
        let slot = Slot {
            root: &root,
            path: within,
            seen,
        };
        if self.writer.is_in_use(slot) {
            return Err(Refusal::InUse);
        }
        let own = self.trees.own_side(path, seen)?;
        let contents = &self.trees.contents;
        let source = match entry.filter(|_| !root.is_git_data(within)) {
            Some(entry) => judge(path, entry, own.as_ref(), contents).base,
            None => base.clone(),
        };
        let (ours, theirs) = (own.as_ref(), incoming.side.as_ref());
        let new = match three_way(&source, |it| it.contents(contents), ours, theirs) {
            Resolution::Keep => None,
            Resolution::Take | Resolution::TakeMode => Some((theirs.cloned(), Some(incoming))),
            Resolution::Merged(merged) => Some((Some(merged), None)),
            Resolution::Conflict(conflict) => return self.settle(path, seen, conflict, incoming),
        };
        let is_written = new.is_some();
        let write = |sync: &mut Self| match &new {
            Some((new, dated)) => sync.write(path, seen, new.as_ref(), *dated),
            None => Ok(()),
        };
        let written = match incoming.is_hosts {
            true => write(self).map(|()| self.advance(path, &base, incoming, false)),
            false => self.withdraw(path, incoming, write),
        };
        match written {
            // What the box has put in a directory keeps it, and its base.
            Err(Refusal::NotEmpty) if theirs.is_none() => return Ok(()),
            other => other?,
        }
        self.trees.snapshot.save().map_err(Refusal::Failed)?;
        if let (Some((Some(merged), None)), Seen::Own(before)) = (&new, seen)
            && let now @ Seen::Own(after) = self.trees.seen(path)?
            && Side::are_same(self.trees.own_side(path, now)?.as_ref(), Some(merged))
        {
            self.report.rewritten.push((path.to_owned(), before, after));
        }
        match own {
            _ if is_written => self.report.brought.push(path.to_owned()),
            Some(own) if own.kind == FileKind::File && !root.is_git_data(within) => {
                self.writer.watch(slot)?
            }
            _ => {}
        }
        Ok(())
    }

    fn settle(
        &mut self,
        path: &Path,
        seen: Seen,
        conflict: Conflict,
        incoming: &Incoming,
    ) -> Result<(), Refusal> {
        let Some(winner) = self.winner else {
            // A run that wrote meanwhile may have made it look like one.
            if self.trees.seen(path)? != seen {
                return Err(Refusal::InUse);
            }
            log::debug!("{} is not synced: {conflict:?}", show(path));
            (self.report.conflicts).push((path.to_owned(), conflict.mirrored()));
            return Ok(());
        };
        let mut edits = Vec::new();
        if winner == Winner::Host {
            self.write(path, seen, incoming.side.as_ref(), Some(incoming))?;
            self.report.brought.push(path.to_owned());
            // A live run may yet write back the version that lost.
            let before = self.trees.base(path).filter(|_| self.writer.is_live());
            edits.extend(before.map(|before| HostEdit {
                before,
                after: incoming.base.clone(),
                is_read: false,
                was_exposed: false,
            }));
        }
        self.trees.snapshot.set(path, None);
        (self.trees.snapshot).advance(path, incoming.base.clone(), edits);
        Ok(())
    }

    /// Dates the file as the version that it copies, or else now.
    pub fn write(
        &mut self,
        path: &Path,
        seen: Seen,
        new: Option<&Side>,
        copied: Option<&Incoming>,
    ) -> Result<(), Refusal> {
        let Some((root, within)) = self.trees.locate(path) else {
            return Ok(());
        };
        // A directory that the box needs only to hold what it keeps out is no change of the box's.
        let is_kept_out = new.is_some() && copied.is_some_and(|it| !it.is_hosts);
        for parent in parents(within).filter(|_| is_kept_out) {
            if root.host.node(parent)?.is_none() && root.upper.node(parent)?.is_none() {
                let directory = Side::of_bytes(FileKind::Directory, 0o755, []);
                let parent = root.host.path.join(parent);
                let base = self.trees.record_made(&parent, Some(directory)).base;
                self.trees.snapshot.advance(&parent, base, Vec::new());
            }
        }
        let slot = Slot {
            root: &root,
            path: within,
            seen,
        };
        self.writer
            .write(slot, new, copied.map_or_else(now, mtime_of))
    }

    /// Moves a base to a version that is older than the host's. An older base loses nothing, so
    /// here it is recorded first.
    pub fn withdraw(
        &mut self,
        path: &Path,
        incoming: &Incoming,
        write: impl FnOnce(&mut Self) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        if (self.trees.base(path)).is_some_and(|base| base.is_alike(&incoming.base)) {
            return write(self);
        }
        let before = self.trees.snapshot.entry(path).cloned();
        (self.trees.snapshot).advance(path, incoming.base.clone(), Vec::new());
        self.trees.snapshot.save().map_err(Refusal::Failed)?;
        write(self).inspect_err(|_| self.trees.snapshot.set(path, before))
    }

    pub fn advance(&mut self, path: &Path, base: &Base, incoming: &Incoming, was_exposed: bool) {
        let node = |base: &Base| base.version().map(|version| version.node);
        let is_directory = |base| node(base).is_some_and(|node| node.is_directory());
        let is_news = !base.is_alike(&incoming.base);
        // With the host's new `stat` data, the next scan need not read the file.
        if !is_news && (is_directory(base) || node(base) == node(&incoming.base)) {
            return;
        }
        let edit = (is_news && self.writer.is_live()).then(|| HostEdit {
            before: base.clone(),
            after: incoming.base.clone(),
            is_read: false,
            was_exposed,
        });
        let snapshot = &mut self.trees.snapshot;
        snapshot.advance(path, incoming.base.clone(), edit.into_iter().collect());
        let is_new_directory = is_directory(&incoming.base) && base.is_absent();
        if is_new_directory && snapshot.listing(path).is_none() {
            snapshot.set_listing(path, Listing::Complete);
        }
    }

    /// Whether the box had its own file all the while, so that the run saw none of the host's.
    fn was_covered(&self, path: &Path, seen: Seen, since: Time) -> bool {
        let (Seen::Own(own), Some((root, within))) = (seen, self.trees.locate(path)) else {
            return false;
        };
        root.upper.birth(within).unwrap_or(own.ctime) < since.saturating_sub(TICK)
    }

    fn note_missed_version(&mut self, path: &Path) {
        if self.writer.is_live() {
            self.trees.note_passing_version(path, Base::Unknown);
        }
    }

    /// Whether `own` can have been made from `candidate`, which then takes the place of `base`.
    pub fn builds_on(&self, path: &Path, own: Option<&Side>, base: Base, candidate: &Base) -> bool {
        let edit = HostEdit {
            before: base,
            after: candidate.clone(),
            is_read: true,
            was_exposed: false,
        };
        let entry = Entry {
            edits: vec![edit],
            ..Entry::new(candidate.clone())
        };
        (judge(path, &entry, own, &self.trees.contents).base).is_alike(candidate)
    }
}

/// A file that is too large to hash can be edited with its mtime kept, which only the ctime tells.
fn is_surely_unchanged(base: &Base, incoming: &Incoming) -> bool {
    let is_touched = (base.version().zip(incoming.base.version())).is_some_and(|(then, now)| {
        let is_unhashed = then.digest.is_none() || now.digest.is_none();
        then.node.kind == FileKind::File && is_unhashed && then.node != now.node
    });
    base.is_alike(&incoming.base) && !(incoming.is_hosts && is_touched)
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

fn mtime_of(incoming: &Incoming) -> Time {
    incoming.base.version().map_or_else(now, |it| it.node.mtime)
}
