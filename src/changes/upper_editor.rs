//! Editing an overlay's upper directory while it is not mounted.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::AsFd;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::fs::{AtFlags, RenameFlags, XattrFlags};

use super::base::base_index::{BaseIndex, Layer};
use super::copy::{Place, copy_entry, create_node};
use super::upper::{OPAQUE, Seen, is_opaque, look_up, mark_as_merged};
use crate::changes::side::Side;
use crate::common::error::{Context, Error, Result};
use crate::common::text::show;
use crate::common::tree::{FileKind, Node, Time, Tree, open_directory, parents, split};
use crate::overlay::{StagedBox, remove_tree};

/// Edits one layer of an idle box. Each operation leaves a run's view of every other path as it
/// was, even if it is cut short.
pub struct Editor<'a> {
    staged: &'a StagedBox,
    pub base_index: BaseIndex<'a>,
    pub host: Arc<Tree>,
    upper: Arc<Tree>,
    /// Holds what is being built and what has been removed, under numbers.
    scratch: (PathBuf, OwnedFd),
    names_used: AtomicUsize,
    exposed: BTreeSet<PathBuf>,
    /// The directory of the upper in which something was last put.
    last_parent: Option<(PathBuf, OwnedFd)>,
}

/// Made in the scratch directory, and not yet in its place.
pub struct Draft(OsString);

impl<'a> Editor<'a> {
    pub fn open(staged: &'a StagedBox, layer: &'a Layer) -> Result<Self> {
        let path = staged.records_dir().join("scratch");
        let scratch = remove_tree(&path)
            .and_then(|()| std::fs::create_dir(&path))
            .and_then(|()| std::fs::File::open(&path))
            .with_context(|| format!("cannot create {}", show(&path)))?;
        Ok(Self {
            staged,
            base_index: BaseIndex::load(layer)?,
            host: Tree::open_or_empty(&layer.root.host)?,
            upper: Tree::open(&layer.root.upper)?,
            scratch: (path, scratch.into()),
            names_used: AtomicUsize::new(0),
            exposed: BTreeSet::new(),
            last_parent: None,
        })
    }

    pub fn finish(self) -> Result<()> {
        let scratch = &self.scratch.0;
        if self.base_index.save().is_err() {
            // A full store has room for the base index only once what was dropped is really gone.
            let _ = remove_tree(scratch);
            return self.base_index.save();
        }
        std::fs::remove_dir(scratch).or_else(|_| self.staged.throw_away(scratch))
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
            let node = self.upper.node(parent).ok().flatten();
            node.is_some_and(|node| !matches!(node.kind, FileKind::Directory | FileKind::Special))
        })
    }

    /// Makes a run see nothing at `path`.
    pub fn delete(&mut self, path: &Path) -> Result<()> {
        match look_up(&self.upper, path).with_context(|| self.cannot(path))? {
            Seen::Nothing => Ok(()),
            _ => self.put(path, |to| create_node(to.0, to.1, FileKind::Special, 0)),
        }
    }

    pub fn put_copy(&mut self, path: &Path, from: Place, node: &Node) -> Result<()> {
        self.put(path, |to| copy_entry(from, to, node))
    }

    /// The first half of `put_copy`, which several threads may do at once.
    pub fn draft_copy(&self, path: &Path, from: Place, node: &Node) -> Result<Draft> {
        self.draft(path, |to| copy_entry(from, to, node))
    }

    pub fn put_draft(&mut self, path: &Path, Draft(draft): Draft) -> Result<()> {
        let (parent, name) = split(path);
        let directory = match self.last_parent.take().filter(|(last, _)| last == parent) {
            Some((_, directory)) => Ok(directory),
            None => self.open_up(parent),
        };
        let directory = directory.with_context(|| self.cannot(path))?;
        (self.install(&draft, &directory, name)).with_context(|| self.cannot(path))?;
        self.last_parent = Some((parent.to_owned(), directory));
        Ok(())
    }

    pub fn put_side(&mut self, path: &Path, side: &Side, mtime: Time) -> Result<()> {
        self.put(path, |to| side.create_at(to, mtime))
    }

    /// Makes a run see a directory of this mode at `path`, keeping the one that may be there.
    pub fn put_directory(&mut self, path: &Path, mode: u32) -> Result<()> {
        let mode = rustix::fs::Mode::from_raw_mode(mode);
        self.open_up(path)
            .and_then(|directory| Ok(rustix::fs::fchmod(directory, mode)?))
            .with_context(|| self.cannot(path))
    }

    fn put(&mut self, path: &Path, make: impl FnOnce(Place) -> io::Result<()>) -> Result<()> {
        let draft = self.draft(path, make)?;
        self.put_draft(path, draft)
    }

    fn draft(&self, path: &Path, make: impl FnOnce(Place) -> io::Result<()>) -> Result<Draft> {
        let name = self.fresh_name();
        make((self.scratch.1.as_fd(), &name)).with_context(|| self.cannot(path))?;
        Ok(Draft(name))
    }

    fn uncover(&mut self, path: &Path) -> io::Result<()> {
        self.last_parent = None;
        let (parent, name) = split(path);
        let is_covered =
            self.upper.node(path)?.is_some() || self.base_index.within(path).next().is_some();
        if is_covered && self.host.node(path)?.is_some() && self.file_above(path).is_none() {
            self.open_up(parent)?;
        }
        let Some(parent) = self.upper.directory(parent)? else {
            return Ok(());
        };
        // Unlinking a file frees its room at once; a directory may be huge, so it is moved away.
        match rustix::fs::unlinkat(&parent, name, AtFlags::empty()) {
            Err(rustix::io::Errno::ISDIR) => {
                let grave = self.fresh_name();
                Ok(rustix::fs::renameat(parent, name, &self.scratch.1, grave)?)
            }
            Ok(()) | Err(rustix::io::Errno::NOENT) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Makes `path` and its parents directories of the upper that cover only what has a record.
    fn open_up(&mut self, path: &Path) -> io::Result<OwnedFd> {
        let mut current = self.upper.top()?;
        let mut walked = PathBuf::new();
        for name in path {
            walked.push(name);
            if !self.exposed.contains(&walked) {
                self.expose(&current, &walked)?;
                self.exposed.insert(walked.clone());
            }
            current = open_directory(&current, name)?.ok_or(io::ErrorKind::NotADirectory)?;
        }
        Ok(current)
    }

    fn expose(&mut self, parent: &OwnedFd, path: &Path) -> io::Result<()> {
        let name = split(path).1;
        if let Some(directory) = open_directory(parent, name)? {
            if is_opaque(&directory) {
                self.cover_children(&directory, path)?;
                rustix::fs::fremovexattr(&directory, OPAQUE)?;
            }
            return Ok(());
        }
        let host = self.host.node(path)?.filter(Node::is_directory);
        let mode = host.map_or(0o755, |host| host.mode);
        let draft = self.fresh_name();
        create_node(&self.scratch.1, &draft, FileKind::Directory, mode)?;
        let directory = open_directory(&self.scratch.1, &draft)?.ok_or(io::ErrorKind::NotFound)?;
        mark_as_merged(&directory)?;
        if Node::at(parent, name)?.is_some() {
            self.cover_children(&directory, path)?;
        }
        self.install(&draft, parent, name)
    }

    /// Covers one by one the recorded children of a directory that covered them all at once.
    fn cover_children(&self, directory: &OwnedFd, path: &Path) -> io::Result<()> {
        mark_as_merged(directory)?;
        let children = self.base_index.within(path).map(|child| split(child));
        for (_, name) in children.filter(|(parent, _)| *parent == path) {
            if let Some(child) = open_directory(directory, name)? {
                rustix::fs::fsetxattr(child, OPAQUE, b"y", XattrFlags::empty())?;
            } else if Node::at(directory, name)?.is_none() {
                create_node(directory, name, FileKind::Special, 0)?;
            }
        }
        Ok(())
    }

    fn install(&self, draft: &OsStr, parent: &OwnedFd, name: &OsStr) -> io::Result<()> {
        let flags = match Node::at(parent, name)? {
            Some(_) => RenameFlags::EXCHANGE,
            None => RenameFlags::empty(),
        };
        Ok(rustix::fs::renameat_with(
            &self.scratch.1,
            draft,
            parent,
            name,
            flags,
        )?)
    }

    fn fresh_name(&self) -> OsString {
        self.names_used.fetch_add(1, Relaxed).to_string().into()
    }

    fn cannot(&self, path: &Path) -> Error {
        Error::new(format!("{} in the box", self.host.cannot("update", path)))
    }
}
