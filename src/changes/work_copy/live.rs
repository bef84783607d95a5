//! Changing a work copy while runs are in it. Each change first collects what they did there.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::collect::{Collected, Collector, Reach};
use super::compare::{Update, updates};
use super::entry::CopyEntry;
use super::index::{Entry, Index, Source};
use super::sides::Sides;
use crate::changes::access::{editing, handle};
use crate::changes::replace::replace;
use crate::changes::side::Side;
use crate::common::tree::{FileKind, Node, TICK, Time, now, split};
use crate::git::layout::{in_git_dir, is_bulk};
use crate::overlay::CopyPlace;

/// One part of the copy. `WouldBlock` means that a run is using the path, or has just changed it.
pub struct LivePart<'a> {
    pub place: &'a CopyPlace,
    pub sides: &'a Sides,
    pub index: &'a mut Index,
}

impl LivePart<'_> {
    pub fn collect(&mut self, path: &Path, reach: Reach) -> io::Result<()> {
        let mut collected = Collected::default();
        if let Some(mut collector) = Collector::new(self.sides, self.index, &mut collected)? {
            collector.collect(path, reach)?;
        }
        collected.failure.map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Makes the copy show what an overlay would at `path`, wherever no run has changed it.
    pub fn update(&mut self, path: &Path, is_deep: bool) -> io::Result<()> {
        let lacks = |above: &&Path| {
            above.starts_with(&self.sides.part.path)
                && !self.index.get(above).is_some_and(|it| it.is_directory())
        };
        let top = path.ancestors().skip(1).take_while(lacks).last();
        let mut needed = updates(self.sides, self.index, top.unwrap_or(path), is_deep)?;
        // When git packs its objects, the run must have the pack before it loses the rest.
        needed.sort_by_key(|update| update.source.is_none());
        let mut outcome = Ok(());
        for Update { path, source } in needed {
            outcome = outcome.and(self.show(&path, source));
        }
        outcome
    }

    /// What the copy got from this directory of the host's, which no longer has it.
    pub fn deleted_by_host(&self, directory: &Path) -> io::Result<Vec<PathBuf>> {
        let names = self.sides.host.names(self.sides.within(directory))?;
        let deleted = self.index.listing(directory).iter().filter(|(name, it)| {
            matches!(it.source, Source::Host(_)) && names.binary_search(name).is_err()
        });
        Ok(deleted.map(|(name, _)| directory.join(name)).collect())
    }

    /// Changes the copy and the box, as a write through an overlay would.
    pub fn write(&mut self, path: &Path, new: Option<&Side>, mtime: Time) -> io::Result<()> {
        let new = new.map(|new| self.sides.relocated(path, new));
        if new.is_some() {
            self.make_parent(path)?;
        }
        let own = self.index.get(path).and_then(|it| it.own);
        let has_it = match (own, &new) {
            (Some(own), Some(new)) => self.has(path, own, new),
            (own, new) => own.is_none() && new.is_none(),
        };
        if !has_it {
            self.replace(path, new.as_ref(), mtime)?;
        }
        self.collect(path, Reach::Forced)?;
        // No write of a run's gives the file the time that it has just been given.
        if let Some(entry) = self
            .index
            .get(path)
            .filter(|it| !has_it && it.own.is_some_and(|own| own.mtime == mtime))
        {
            let is_settled = true;
            self.index.set(
                path,
                Some(Entry {
                    is_settled,
                    ..entry
                }),
            );
        }
        Ok(())
    }

    /// Sees to it that no collection reads the file until it changes, and says whether that worked.
    pub fn settle(&mut self, path: &Path) -> io::Result<bool> {
        let is_settled = |index: &Index| index.get(path).is_some_and(|it| it.is_settled);
        let own = self.index.get(path).and_then(|it| it.own);
        if let Some(own) = own.filter(|_| !is_settled(self.index)) {
            let left = (own.ctime + TICK - now()).clamp(0, TICK);
            std::thread::sleep(Duration::from_nanos(left as u64));
            self.collect(path, Reach::Path)?;
        }
        Ok(is_settled(self.index))
    }

    pub fn version(&self, path: &Path) -> Option<Node> {
        self.index.get(path)?.own
    }

    /// A handle to the copy's file.
    pub fn open(&self, path: &Path) -> io::Result<Option<OwnedFd>> {
        let (parent, name) = split(path);
        let parent = self.sides.own_directory(parent)?;
        parent.map_or(Ok(None), |parent| handle(parent, name, OFlags::empty()))
    }

    /// Whether the copy still has its source at `path`, and that is `side`.
    fn has(&self, path: &Path, own: Node, side: &Side) -> bool {
        let source = self
            .index
            .get(path)
            .map(|it| self.sides.side(path, it.source));
        own.kind == FileKind::File
            && source.is_some_and(|it| it.is_ok_and(|source| source.is_same_as(side)))
    }

    fn make_parent(&mut self, path: &Path) -> io::Result<()> {
        let parent = split(path).0;
        match self.index.get(parent).and_then(|it| it.own) {
            Some(own) if own.is_directory() => Ok(()),
            Some(_) => Err(Errno::NOTEMPTY.into()),
            None if !parent.starts_with(&self.sides.part.path) => Err(Errno::NOENT.into()),
            None => {
                let host = self.sides.host.node(self.sides.within(parent))?;
                let mode = host.filter(Node::is_directory).map_or(0o755, |it| it.mode);
                self.write(
                    parent,
                    Some(&Side::of_bytes(FileKind::Directory, mode, [])),
                    0,
                )
            }
        }
    }

    fn show(&mut self, path: &Path, source: Option<Source>) -> io::Result<()> {
        if !source.is_some_and(|it| it.node().is_directory()) {
            let names: Vec<_> = self.index.listing(path).keys().cloned().collect();
            (names.iter()).try_for_each(|name| self.show(&path.join(name), None))?;
        }
        let side = source.map(|it| self.sides.side(path, it)).transpose()?;
        let side = side.map(|side| self.sides.relocated(path, &side));
        let own = self.replace(path, side.as_ref(), source.map_or(0, |it| it.node().mtime))?;
        let entry = source.map(|source| Entry {
            own,
            source,
            is_settled: true,
        });
        self.index.set(path, entry);
        Ok(())
    }

    fn replace(&self, path: &Path, new: Option<&Side>, mtime: Time) -> io::Result<Option<Node>> {
        let (parent, name) = split(path);
        let is_object = || path.ancestors().any(is_bulk);
        let entry = CopyEntry {
            parent: &self.sides.own_directory(parent)?.ok_or(Errno::AGAIN)?,
            name,
            path: &self.place.inside(path),
            expected: self.index.get(path).and_then(|it| it.own),
            is_git_data: in_git_dir(&self.sides.host.path, self.sides.within(path)) && !is_object(),
            records_dir: &self.sides.records_dir,
        };
        editing(entry.parent, || replace(&entry, entry.expected, new, mtime))
    }
}
