//! A path at which the box has a version of its own: merging the host's into it.

use std::path::Path;

use super::{FileSync, Winner};
use crate::changes::base::base_index::{Base, HostEdit};
use crate::changes::base::snapshot::Entry;
use crate::changes::base::stale_write::judge;
use crate::changes::change::Conflict;
use crate::changes::side::Side;
use crate::changes::sync::hint::Hint;
use crate::changes::sync::trees::Incoming;
use crate::changes::sync::writer::Refusal;
use crate::changes::three_way::{Resolution, three_way};
use crate::changes::upper::Seen;
use crate::common::text::show;
use crate::common::tree::FileKind;

impl FileSync<'_> {
    pub(super) fn merge(
        &mut self,
        path: &Path,
        hint: Hint,
        (seen, base): (Seen, Base),
        incoming: &Incoming,
    ) -> Result<(), Refusal> {
        if (hint.missed_since).is_some_and(|since| !self.trees.was_covered(path, since)) {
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
        let slot = root.slot(within, seen);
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
            Resolution::Conflict(conflict) => {
                return self.resolve_conflict(path, seen, conflict, incoming);
            }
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

    pub fn resolve_conflict(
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
