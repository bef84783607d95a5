//! Changing an upper as an overlay would, had a run made the change through it.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, RenameFlags, XattrFlags};
use rustix::io::Errno;

use super::access::{editing, with_rights};
use crate::changes::copy::{Place, create_node};
use crate::changes::upper::{OPAQUE, is_opaque, mark_as_merged};
use crate::common::tree::{FileKind, Node, Tree, is_top, open_directory, parents, split};
use crate::overlay::remove_tree;

const DRAFT: &str = "collecting";

/// Paths are relative to the root.
pub struct UpperWriter<'a> {
    upper: &'a Tree,
    host: &'a Tree,
    /// Where an entry is made, so that it appears whole.
    drafts: (&'a Path, File),
    last_parent: Option<(PathBuf, OwnedFd)>,
}

impl<'a> UpperWriter<'a> {
    pub fn new(upper: &'a Tree, host: &'a Tree, records_dir: &'a Path) -> io::Result<Self> {
        remove_tree(&records_dir.join(DRAFT))?;
        Ok(Self {
            upper,
            host,
            drafts: (records_dir, File::open(records_dir)?),
            last_parent: None,
        })
    }

    /// Puts at `path` what `make` makes.
    pub fn put(
        &mut self,
        path: &Path,
        make: impl FnOnce(Place) -> io::Result<()>,
    ) -> io::Result<Node> {
        let ((parent, name), drafts) = (split(path), self.drafts.1.try_clone()?);
        let (leftover, parent) = (self.drafts.0.join(DRAFT), self.parent(parent)?);
        let rename = |flags| rustix::fs::renameat_with(&drafts, DRAFT, parent, name, flags);
        let install = || match rename(RenameFlags::empty()) {
            Err(Errno::ISDIR | Errno::NOTDIR | Errno::NOTEMPTY) => {
                // A directory changes parents only if it can be written to.
                if let Some(old) = open_directory(parent, name)? {
                    rustix::fs::fchmod(old, Mode::RWXU)?;
                }
                rename(RenameFlags::EXCHANGE)?;
                remove_tree(&leftover)
            }
            other => Ok(other?),
        };
        (make((drafts.as_fd(), DRAFT.as_ref())).and_then(|()| editing(parent, install)))
            .inspect_err(|_| drop(remove_tree(&leftover)))?;
        Node::at(parent, name)?.ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    pub fn delete(&mut self, path: &Path) -> io::Result<()> {
        let needs_whiteout = self.shows_host(split(path).0)? && self.host.node(path)?.is_some();
        if needs_whiteout || self.upper.node(path)?.is_some() {
            self.put(path, |to| create_node(to.0, to.1, FileKind::Special, 0))?;
        }
        match self.upper.parent(path)?.filter(|_| !needs_whiteout) {
            Some((parent, name)) if Node::at(&parent, name)?.is_some() => editing(&parent, || {
                Ok(rustix::fs::unlinkat(&parent, name, AtFlags::empty())?)
            }),
            _ => Ok(()),
        }
    }

    pub fn put_directory(&mut self, path: &Path, mode: u32) -> io::Result<Node> {
        let directory = self.directory(path)?;
        rustix::fs::fchmod(&directory, Mode::from_raw_mode(mode))?;
        Node::of(directory)
    }

    fn shows_host(&self, directory: &Path) -> io::Result<bool> {
        for above in [directory].into_iter().chain(parents(directory)) {
            if self.upper.directory(above)?.is_some_and(is_opaque) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn parent(&mut self, path: &Path) -> io::Result<&OwnedFd> {
        let known = self.last_parent.take().filter(|(last, _)| last == path);
        let parent = known.map_or_else(|| self.directory(path).map(|it| (path.into(), it)), Ok)?;
        Ok(&self.last_parent.insert(parent).1)
    }

    /// Copies the directory up, or makes it, with those above it.
    fn directory(&mut self, path: &Path) -> io::Result<OwnedFd> {
        if let Some(directory) = self.upper.directory(path)? {
            return Ok(directory);
        } else if is_top(path) {
            return Err(io::ErrorKind::NotFound.into());
        }
        let (replaced, host) = (self.upper.node(path)?, self.host.node(path)?);
        let is_copied_up = replaced.is_none() && self.shows_host(split(path).0)?;
        let model = host.filter(|host| is_copied_up && host.is_directory());
        self.put(path, |(drafts, name): (_, &OsStr)| {
            create_node(drafts, name, FileKind::Directory, 0o700)?;
            let made = open_directory(drafts, name)?.ok_or(io::ErrorKind::NotFound)?;
            match model {
                Some(_) => mark_as_merged(&made),
                None if replaced.or(host).is_none() => Ok(()),
                None => Ok(rustix::fs::fsetxattr(
                    made,
                    OPAQUE,
                    b"y",
                    XattrFlags::empty(),
                )?),
            }
        })?;
        let made = self.upper.directory(path)?.ok_or(io::ErrorKind::NotFound)?;
        rustix::fs::fchmod(&made, Mode::from(model.map_or(0o755, |it| it.mode | 0o500)))?;
        Ok(made)
    }
}

/// Marks a file as made from one of the host's.
pub fn mark_as_copied_up(file: &File) -> io::Result<()> {
    with_rights(file, Mode::WUSR, || mark_as_merged(file))
}
