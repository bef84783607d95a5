//! Editing one layer of a box while it is not mounted, with its base index kept up to date.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::base::base_index::{BaseIndex, Layer};
use super::copy::{Place, copy_entry, create_whiteout};
use super::side::Side;
use super::upper::{Draft, Seen, Upper, UpperWriter};
use crate::common::error::{Context, OrAbsent, OrLog, Result};
use crate::common::text::show;
use crate::common::tree::{Node, Time, Tree, parents, split};
use crate::overlay::{StagedBox, remove_tree};

/// Each operation leaves a run's view of every other path as it was, even if it is cut short.
pub struct Editor<'a> {
    staged: &'a StagedBox,
    pub base_index: BaseIndex<'a>,
    pub host: Arc<Tree>,
    pub upper: Upper,
    writer: UpperWriter,
    /// The directories that `open_up` has dealt with.
    merged: HashSet<PathBuf>,
}

impl<'a> Editor<'a> {
    pub fn open(staged: &'a StagedBox, layer: &'a Layer) -> Result<Self> {
        let (host, upper) = (
            Tree::open_or_empty(&layer.root.host)?,
            Upper::open(&layer.root)?,
        );
        let scratch = staged.records_dir().join("scratch");
        let writer = UpperWriter::new(&upper, &host, scratch.clone())
            .with_context(|| format!("cannot remove {}", show(scratch)))?;
        Ok(Self {
            staged,
            base_index: BaseIndex::load(layer)?,
            host,
            upper,
            writer,
            merged: HashSet::new(),
        })
    }

    pub fn finish(self) -> Result<()> {
        let dropped = self.writer.leftovers();
        if self.base_index.save().is_ok() {
            return dropped.map_or(Ok(()), |it| self.staged.throw_away(it));
        }
        // A full store has room for the base index only once what was dropped is really gone.
        (dropped.map_or(Ok(()), remove_tree))
            .and_then(|()| self.staged.await_unmount())
            .or_log("no room was freed");
        self.base_index.save()
    }

    /// Drops all that the box has at and beneath each of `paths`, so that the host shows there.
    pub fn release(&mut self, paths: &[Arc<Path>]) -> Result<()> {
        let recorded =
            |base_index: &BaseIndex, path| base_index.within(path).cloned().collect::<Vec<_>>();
        // With this mark, an entry that is gone from the upper would read as deleted.
        let mut was_marked = false;
        for path in paths {
            for path in recorded(&self.base_index, path) {
                if let Some(record) = self.base_index.records.get_mut(&path) {
                    was_marked |= std::mem::take(&mut record.committed_live);
                }
            }
        }
        if was_marked {
            self.base_index.save()?;
        }
        for path in paths {
            self.uncover(path).with_context(|| self.cannot(path))?;
            for path in recorded(&self.base_index, path) {
                self.base_index.records.remove(&path);
            }
        }
        Ok(())
    }

    /// Drops the directories above `path` that were only there to hold it.
    pub fn release_empty_parents(&mut self, path: &Path) -> Result<()> {
        for parent in parents(path) {
            let is_spare = || -> io::Result<bool> {
                let (Some(own), host) = (self.upper.node(parent)?, self.host.node(parent)?) else {
                    return Ok(false);
                };
                Ok(own.is_directory()
                    && host.is_none_or(|host| host.is_directory() && host.mode == own.mode)
                    && self.base_index.within(parent).nth(1).is_none()
                    && self.upper.names(parent)?.is_empty())
            };
            if !is_spare().with_context(|| self.cannot(parent))? {
                break;
            }
            self.release(&[parent.into()])?;
        }
        Ok(())
    }

    /// The file that the box has in place of one of the directories above `path`.
    pub fn file_above<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        parents(path).find(|parent| {
            let own = Seen::of(self.upper.node(parent).or_absent(parent).flatten(), false).own();
            own.is_some_and(|node| !node.is_directory())
        })
    }

    /// Makes a run see nothing at `path`, whatever the host has or gets there.
    pub fn delete(&mut self, path: &Path) -> Result<()> {
        match self
            .upper
            .look_up(path)
            .with_context(|| self.cannot(path))?
        {
            Seen::Nothing => Ok(()),
            _ => self.put(path, |to| create_whiteout(to.0, to.1)),
        }
    }

    pub fn put_copy(&mut self, path: &Path, from: Place, node: &Node) -> Result<()> {
        self.put(path, |to| copy_entry(from, to, node))
    }

    /// The first half of `put_copy`, which several threads may do at once.
    pub fn draft_copy(&self, path: &Path, from: Place, node: &Node) -> Result<Draft> {
        (self.writer.draft(|to| copy_entry(from, to, node))).with_context(|| self.cannot(path))
    }

    pub fn put_draft(&mut self, path: &Path, draft: Draft) -> Result<()> {
        (self.open_up(split(path).0))
            .and_then(|()| self.writer.put_draft(path, draft).map(drop))
            .with_context(|| self.cannot(path))
    }

    pub fn put_side(&mut self, path: &Path, side: &Side, mtime: Time) -> Result<()> {
        self.put(path, |to| side.create_at(to, mtime))
    }

    /// Makes a run see a directory of this mode at `path`, keeping the one that may be there.
    pub fn put_directory(&mut self, path: &Path, mode: u32) -> Result<()> {
        (self.open_up(path))
            .and_then(|()| self.writer.put_directory(path, mode).map(drop))
            .with_context(|| self.cannot(path))
    }

    fn put(&mut self, path: &Path, make: impl FnOnce(Place) -> io::Result<()>) -> Result<()> {
        let draft = self.writer.draft(make).with_context(|| self.cannot(path))?;
        self.put_draft(path, draft)
    }

    fn uncover(&mut self, path: &Path) -> io::Result<()> {
        let is_covered =
            self.upper.node(path)?.is_some() || self.base_index.within(path).next().is_some();
        if is_covered && self.host.node(path)?.is_some() && self.file_above(path).is_none() {
            self.open_up(split(path).0)?;
        }
        self.writer.remove(path)
    }

    /// Makes `path` and its parents directories of the upper that hide only what has a record.
    fn open_up(&mut self, path: &Path) -> io::Result<()> {
        if self.merged.contains(path) {
            return Ok(());
        }
        let mut walked = PathBuf::new();
        for name in path {
            walked.push(name);
            if !self.merged.contains(&walked) {
                let recorded = self.base_index.within(&walked).map(|child| split(child));
                let children = recorded.filter(|(parent, _)| *parent == walked);
                (self.writer).merge_directory(&walked, children.map(|(_, name)| name))?;
                self.merged.insert(walked.clone());
            }
        }
        Ok(())
    }

    fn cannot(&self, path: &Path) -> String {
        format!("{} in the box", self.host.cannot("update", path))
    }
}
