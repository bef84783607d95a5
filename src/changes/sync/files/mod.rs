//! Bringing one version of one path into a box. Its base advances only once the box has it.

mod follow;
mod merge;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::hint::Hint;
use super::summary::Report;
use super::trees::{Incoming, Trees};
use super::writer::{BoxWriter, Refusal};
use crate::changes::base::base_index::{Base, HostEdit};
use crate::changes::base::snapshot::Listing;
use crate::changes::change::Conflict;
use crate::changes::side::Side;
use crate::changes::upper::Seen;
use crate::common::text::show;
use crate::common::tree::{FileKind, Time, now, parents};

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
        let brought = match base {
            _ if !incoming.is_hosts
                && (is_exposed || self.is_hosts_alone(path, seen, incoming)) =>
            {
                self.keep_out(path, seen, incoming)
            }
            // A scan will come, or git ignores the place.
            None => Ok(()),
            Some(base) if is_exposed => self.follow(path, hint, base, incoming),
            Some(base) => self.merge(path, hint, (seen, base), incoming),
        };
        if self.writer.is_live() {
            self.trees.note_birth(path);
        }
        brought
    }

    /// Whether only keeping out other paths has put something in the upper at `path`: a directory
    /// above it that covers the host's, or one that holds whiteouts.
    fn is_hosts_alone(&self, path: &Path, seen: Seen, incoming: &Incoming) -> bool {
        let Some((root, within)) = self.trees.locate(path) else {
            return false;
        };
        match seen {
            Seen::Own(own) => {
                own.is_directory() && incoming.side.is_none() && root.upper.was_copied_up(within)
            }
            _ => self.exposed.contains(path) && matches!(root.upper.node(within), Ok(None)),
        }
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
            (None, None) => self.writer.cover_absence(root.slot(within, Seen::Host)),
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
        // The run is back at the base by safebox's doing, which undoes no edit of the host's.
        let outdated = self
            .trees
            .snapshot
            .entry(path)
            .filter(|it| it.is_outdated());
        if let Some(mut entry) = outdated.filter(|_| covered.is_ok()).cloned() {
            entry.edits.retain(|edit| !edit.is_unrecorded());
            self.trees.snapshot.set(path, Some(entry));
        }
        match covered {
            // What the box has put in the host's new directory keeps that in sight.
            Err(Refusal::NotEmpty) if incoming.side.is_none() => Ok(()),
            other => other,
        }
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
        let slot = root.slot(within, seen);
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
        let is_changed = !base.is_alike(&incoming.base);
        // With the host's new `stat` data, the next scan need not read the file.
        if !is_changed && (is_directory(base) || node(base) == node(&incoming.base)) {
            return;
        }
        let edit = (is_changed && self.writer.is_live()).then(|| HostEdit {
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

    /// While a sync waits for git in the box, the run sees versions that may be gone by its end.
    pub fn note_postponed(&mut self, path: &Path, hint: Hint) {
        if (hint.missed_since).is_some_and(|since| !self.trees.was_covered(path, since)) {
            self.note_missed_version(path);
        }
        if let (Ok(Seen::Host), Some(base)) = (self.trees.seen(path), self.trees.base(path))
            && let Ok(Incoming { base: shown, .. }) = self.trees.record_host(path)
        {
            let last = self.trees.snapshot.edits(path).last();
            if !shown.is_alike(&base) && last.is_none_or(|edit| !edit.before.is_alike(&shown)) {
                let edit = HostEdit::unread(shown, base.clone());
                self.trees.snapshot.advance(path, base, vec![edit]);
            }
        }
    }

    fn note_missed_version(&mut self, path: &Path) {
        if self.writer.is_live() {
            log::debug!(
                "the run may have seen a version of {} that is gone",
                show(path)
            );
            self.trees.note_transient_version(path, Base::Unknown);
        }
    }
}

fn mtime_of(incoming: &Incoming) -> Time {
    incoming.base.version().map_or_else(now, |it| it.node.mtime)
}
