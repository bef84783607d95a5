//! What a step records of one path: the box's version, with its contents stored, and its base.

use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use super::Walk;
use crate::changes::base::base_index::Base;
use crate::changes::base::stale_write::judge;
use crate::changes::base::version::Version;
use crate::changes::limits::HASHED_SIZE;
use crate::changes::side::Side;
use crate::changes::steps::log::Entry;
use crate::changes::upper::Seen;
use crate::common::error::OrAbsent;
use crate::common::tree::{FileKind, Node};
use crate::git::layout::{Class, inert_class};

/// Deleting a large tree must not mean reading it. The host still has the rest.
const DELETED_FILES_STORED: usize = 2000;

impl Walk<'_> {
    pub(super) fn entry(&self, path: &Path, seen: Seen, last: Option<&Entry>) -> io::Result<Entry> {
        let trees = self.trees;
        let is_object = inert_class(path) == Some(Class::Object);
        let own = match seen {
            Seen::Host if !trees.has_vanished(path) => {
                let base = self.base(path, None, true)?;
                // After a commit the host's files are not read again. What arrived is the box's.
                let is_unread = base.version().is_some_and(|it| it.digest.is_none());
                let committed =
                    last.filter(|it| self.is_commit && is_unread && !it.base.is_alike(&base));
                return Ok(Entry::unchanged(
                    committed.map_or(base, |it| it.own.clone()),
                ));
            }
            Seen::Own(_)
                if is_object
                    && last.is_none()
                    && let Some(host) = trees.host_node(path)? =>
            {
                return Ok(Entry::unchanged(Version::new(host, None).into()));
            }
            Seen::Own(node) => self.capture(path, node, last)?.into(),
            _ => Base::Absent,
        };
        let is_deleted = own.is_absent() && last.is_none();
        let deleted = self.counts.deleted.fetch_add(is_deleted.into(), Relaxed);
        let stores = !is_object && (!own.is_absent() || deleted < DELETED_FILES_STORED);
        let base = match trees
            .snapshot
            .entry(path)
            .filter(|it| !it.edits.is_empty() && inert_class(path).is_none())
        {
            // The run may have written back what it read before the host's edits.
            Some(entry) => {
                judge(
                    path,
                    entry,
                    trees.own_side(path, seen)?.as_ref(),
                    &trees.contents,
                )
                .base
            }
            None => self.base(path, last, stores)?,
        };
        Ok(Entry { own, base })
    }

    fn capture(&self, path: &Path, node: Node, last: Option<&Entry>) -> io::Result<Version> {
        let trees = self.trees;
        if let Some(same) = last
            .and_then(|last| last.own.version())
            .filter(|last| last.node == node)
            && !self.dirty.paths.contains_key(path)
        {
            return Ok(same.clone());
        }
        if !matches!(node.kind, FileKind::File | FileKind::Symlink) || node.size > HASHED_SIZE {
            return Ok(Version::new(node, None));
        }
        let side = trees
            .own_side(path, Seen::Own(node))
            .or_absent(path)
            .flatten();
        let bytes = side
            .as_ref()
            .and_then(|side: &Side| side.snapshot(HASHED_SIZE));
        let (version, is_stored) = Version::store(
            node,
            &bytes.ok_or(io::ErrorKind::WouldBlock)?,
            path,
            &trees.contents,
        );
        self.counts.stored.fetch_add(node.size, Relaxed);
        match is_stored {
            true => Ok(version),
            false => Err(io::Error::other(
                "the space for file versions, or its disk, is full",
            )),
        }
    }

    /// Where no scan has recorded one, the host's file is the base if it is older than the run.
    fn base(&self, path: &Path, last: Option<&Entry>, stores: bool) -> io::Result<Base> {
        let trees = self.trees;
        let base = match (trees.base(path), last) {
            (Some(base), Some(last)) if is_same(&base, &last.base) => return Ok(last.base.clone()),
            (Some(base), _) => base,
            (None, Some(last)) => return Ok(last.base.clone()),
            (None, None) => match trees.host_node(path)? {
                None => Base::Absent,
                Some(host)
                    if host.is_directory()
                        || trees.runs.settled
                        || host.predates(trees.runs.since) =>
                {
                    Version::new(host, None).into()
                }
                Some(_) => Base::Unknown,
            },
        };
        let lacks_contents = |version: &&Version| {
            !version.node.is_directory() && !version.is_stored(&trees.contents)
        };
        match base
            .version()
            .filter(|_| stores && !self.is_commit)
            .filter(lacks_contents)
        {
            Some(version) if trees.host_node(path)? == Some(version.node) => {
                Ok(trees.record_host(path)?.base)
            }
            _ => Ok(base),
        }
    }
}

/// Unlike `is_alike`, it holds for two bases that are unknown, and tells packed refs apart.
pub(super) fn is_same(a: &Base, b: &Base) -> bool {
    match (a, b) {
        (Base::Unknown, Base::Unknown) => true,
        (Base::Doubtful(a), Base::Doubtful(b)) => a.digest == b.digest,
        (Base::PackedRef(a), Base::PackedRef(b)) => a == b,
        (Base::PackedRef(_), _) | (_, Base::PackedRef(_)) => false,
        _ => a.is_alike(b),
    }
}
