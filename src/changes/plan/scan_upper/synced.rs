//! The bases that syncs have given a box's paths since its runs began.

use std::path::Path;

use super::UpperScan;
use crate::changes::base::base_index::{Base, HostEdit};
use crate::changes::base::snapshot::Snapshot;
use crate::changes::base::version::{BaseContents, Digest};
use crate::changes::base::{stale_ref, stale_write};
use crate::changes::side::Side;
use crate::common::path_order;
use crate::common::text::show;
use crate::common::tree::{FileKind, Node, TICK};
use crate::git::layout::{in_git_dir, is_index};

impl UpperScan {
    /// What runs last saw in a HEAD file of git's, or have written there. `None` if that is unknown.
    pub fn head_as_seen(&self, path: &Path) -> Option<Side> {
        match self.item(path) {
            Some(item) => self.box_side(item),
            None => self.heads.get(path).cloned(),
        }
    }

    /// The digest of the index that the box last got from the host, if that is known.
    pub fn base_of_index(&self, path: &Path) -> Option<Digest> {
        match self.item(path) {
            Some(item) => item.base().version()?.digest,
            None => self.indexes.get(path).copied(),
        }
    }

    pub(super) fn apply_syncs(&mut self, snapshot: &Snapshot, contents: &BaseContents) {
        for (absolute, entry) in snapshot.within(&self.host.path) {
            let path = absolute.strip_prefix(&self.host.path).unwrap_or(absolute);
            if path.ends_with("HEAD") && in_git_dir(&self.host.path, path) {
                let side = entry.base.version().and_then(|it| it.side(contents));
                self.heads.extend(side.map(|side| (path.to_owned(), side)));
            } else if is_index(absolute) {
                let digest = entry.base.version().and_then(|it| it.digest);
                self.indexes.extend(digest.map(|it| (path.to_owned(), it)));
            }
            let place = (entry.is_synced || entry.replaces_host_lines)
                .then(|| path_order::position(&self.items, |it| it.path(), path));
            let Some(Some(place)) = place else { continue };
            let own = self.box_side(&self.items[place]);
            let item = &mut self.items[place];
            item.replaces_host_lines = entry.replaces_host_lines;
            if !entry.is_synced {
                continue;
            }
            item.synced = Some(Box::new(if in_git_dir(&self.host.path, path) {
                stale_ref::judge(
                    path,
                    entry,
                    own.as_ref(),
                    [&self.upper, &self.host],
                    contents,
                )
            } else {
                let verdict = stale_write::judge(absolute, entry, own.as_ref(), contents);
                item.replaces_host_lines = verdict.replaces_host_lines;
                verdict.base
            }));
        }
    }
}

/// A killed run missed the host's last changes. If those may have come and gone, as they
/// do under git, the run may have read a version that nobody recorded, unless the box had its own
/// file there before they began.
pub(super) fn note_missed_edits(snapshot: &mut Snapshot, scan: &UpperScan) {
    let has_changed =
        |path: &Path| Node::at(rustix::fs::CWD, path).ok() != Some(snapshot.node(path));
    let git_was_at_work = (snapshot.entries()).any(|(path, _)| is_index(path) && has_changed(path));
    for item in &scan.items {
        let path = scan.host.path.join(item.path());
        let Some(base) = snapshot.entry(&path).map(|entry| entry.base.clone()) else {
            continue;
        };
        let is_rewritten = |host: Node| {
            host.kind == FileKind::File
                && base
                    .version()
                    .is_some_and(|it| it.node.mtime != host.mtime && it.node.inode != 0)
                && (git_was_at_work || base.matches(scan.host_side(item).as_ref()))
        };
        let was_covered = || {
            let followed = snapshot
                .followed_until(&path)
                .filter(|_| item.boxed.is_some());
            (snapshot.edits(&path).last()).is_some_and(|edit| !edit.was_exposed)
                || (scan.upper.birth(item.path()).zip(followed))
                    .is_some_and(|(birth, followed)| birth < followed.saturating_sub(TICK))
        };
        if item.host.is_some_and(is_rewritten)
            && !in_git_dir(&scan.host.path, item.path())
            && !was_covered()
        {
            log::debug!(
                "{} changed on the host, and the killed run may have seen any version",
                show(&path)
            );
            snapshot.advance(
                &path,
                base.clone(),
                vec![HostEdit::unread(Base::Unknown, base)],
            );
        }
    }
}
