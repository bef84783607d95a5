//! Changing an upper directly, with no overlay in between. An entry is made in a scratch directory
//! and then renamed into place, so that it appears whole.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use rustix::fs::{AtFlags, Mode, RenameFlags, fchmod, renameat_with, unlinkat};
use rustix::io::Errno;

use super::read::{Seen, Upper};
use crate::changes::access::editing;
use crate::changes::copy::{Place, create_node, create_whiteout};
use crate::common::error::OrLog;
use crate::common::tree::{FileKind, Node, Tree, is_top, open_directory, split};
use crate::overlay::marks::{clear_opaque, is_opaque, set_opaque, set_origin};
use crate::overlay::remove_tree;

/// Paths are relative to the root.
pub struct UpperWriter {
    upper: Upper,
    host: Arc<Tree>,
    /// Holds drafts and removed directories, under numbers.
    scratch_path: PathBuf,
    /// Made when first needed, since the store may be full.
    scratch: OnceLock<File>,
    names_used: AtomicUsize,
    /// The directory in which something was last put.
    last_parent: Option<(PathBuf, OwnedFd)>,
}

/// Made in the scratch directory, and not yet in its place.
pub struct Draft(OsString);

impl UpperWriter {
    /// Clears away what a killed writer left at `scratch_path`, which is on the upper's file system.
    pub fn new(upper: &Upper, host: &Arc<Tree>, scratch_path: PathBuf) -> io::Result<Self> {
        remove_tree(&scratch_path)?;
        Ok(Self {
            upper: upper.clone(),
            host: host.clone(),
            scratch_path,
            scratch: OnceLock::new(),
            names_used: AtomicUsize::new(0),
            last_parent: None,
        })
    }

    /// The scratch directory, if it holds removed trees for the caller to delete in its own time.
    pub fn leftovers(&self) -> Option<&Path> {
        let is_empty = fs::read_dir(&self.scratch_path).map_or(true, |mut it| it.next().is_none());
        (!is_empty).then_some(&self.scratch_path)
    }

    /// Puts at `path` what `make` makes, and deletes at once a directory that was there.
    pub fn put(
        &mut self,
        path: &Path,
        make: impl FnOnce(Place) -> io::Result<()>,
    ) -> io::Result<Node> {
        let draft = self.draft(make)?;
        let leftover = self.scratch_path.join(&draft.0);
        if self.put_draft(path, draft)? {
            remove_tree(&leftover)?;
        }
        let (parent, name) = split(path);
        Node::at(self.parent(parent)?.1, name)?.ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    /// The first half of `put`, which several threads may do at once.
    pub fn draft(&self, make: impl FnOnce(Place) -> io::Result<()>) -> io::Result<Draft> {
        let name = self.fresh_name();
        make((self.scratch()?.as_fd(), &name)).inspect_err(|_| {
            // Half of a large file may be what fills the store.
            remove_tree(&self.scratch_path.join(&name)).or_log("cannot remove a draft");
        })?;
        Ok(Draft(name))
    }

    /// Missing parents are made as an overlay would make them. Says whether what was there has
    /// moved to the scratch directory.
    pub fn put_draft(&mut self, path: &Path, Draft(draft): Draft) -> io::Result<bool> {
        let (parent, name) = split(path);
        let (scratch, parent) = self.parent(parent)?;
        let rename = |flags| renameat_with(scratch, &draft, parent, name, flags);
        editing(parent, || match rename(RenameFlags::empty()) {
            Err(Errno::ISDIR | Errno::NOTDIR | Errno::NOTEMPTY) => {
                let exchange = || Ok(rename(RenameFlags::EXCHANGE).map(|()| true)?);
                // A directory changes parents only if it can be written to.
                open_directory(parent, name)?.map_or_else(exchange, |old| editing(old, exchange))
            }
            other => Ok(other.map(|()| false)?),
        })
    }

    /// Makes a run see nothing at `path`, with a whiteout only where the host would show.
    pub fn delete(&mut self, path: &Path) -> io::Result<()> {
        let needs_whiteout = !self.upper.hides_host_above(path)? && self.host.node(path)?.is_some();
        if needs_whiteout || self.upper.node(path)?.is_some() {
            self.put(path, |to| create_whiteout(to.0, to.1))?;
        }
        if !needs_whiteout {
            self.upper.remove_whiteout(path)?;
        }
        Ok(())
    }

    /// Takes whatever the upper has at `path` out of it.
    pub fn remove(&mut self, path: &Path) -> io::Result<()> {
        self.last_parent = None;
        let Some((parent, name)) = self.upper.parent(path)? else {
            return Ok(());
        };
        // Unlinking a file frees its room at once; a directory may be huge, so it is moved away.
        Ok(match unlinkat(&parent, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => {
                rustix::fs::renameat(parent, name, self.scratch()?, self.fresh_name())
            }
            Err(Errno::NOENT) => Ok(()),
            other => other,
        }?)
    }

    /// Makes a run see a directory of this mode at `path`, keeping the one that may be there.
    pub fn put_directory(&mut self, path: &Path, mode: u32) -> io::Result<Node> {
        let directory = self.directory(path)?;
        fchmod(&directory, Mode::from_raw_mode(mode))?;
        Node::of(directory)
    }

    /// Makes `path` a directory through which the host's shows. If the upper hid all of the host's
    /// entries there, it goes on hiding `names`.
    pub fn merge_directory<'a>(
        &mut self,
        path: &Path,
        names: impl Iterator<Item = &'a OsStr>,
    ) -> io::Result<()> {
        let hide_each = |directory: &OwnedFd| {
            set_origin(directory)?;
            for name in names {
                if let Some(child) = open_directory(directory, name)? {
                    set_opaque(child)?;
                } else if Node::at(directory, name)?.is_none() {
                    create_whiteout(directory, name)?;
                }
            }
            Ok(())
        };
        match self.upper.directory(path)? {
            Some(own) if is_opaque(&own) => hide_each(&own).and_then(|()| clear_opaque(own)),
            Some(_) => Ok(()),
            None => {
                let host = self.host.node(path)?.filter(Node::is_directory);
                let mode = host.map_or(0o755, |host| host.mode);
                match self.upper.node(path)? {
                    Some(_) => self.create_directory(path, mode, hide_each),
                    None => self.create_directory(path, mode, |made| set_origin(made)),
                }
            }
        }
    }

    /// Copies the directory up, or makes it, with those above it.
    fn directory(&mut self, path: &Path) -> io::Result<OwnedFd> {
        if let Some(directory) = self.upper.directory(path)? {
            return Ok(directory);
        } else if is_top(path) {
            return Err(io::ErrorKind::NotFound.into());
        }
        let (replaced, host) = (self.upper.node(path)?, self.host.node(path)?);
        let shows_host = self.upper.look_up(path)? == Seen::Host;
        match host.filter(|host| shows_host && host.is_directory()) {
            Some(host) => self.create_directory(path, host.mode | 0o500, |made| set_origin(made)),
            None if replaced.or(host).is_none() => self.create_directory(path, 0o755, |_| Ok(())),
            None => self.create_directory(path, 0o755, |made| set_opaque(made)),
        }?;
        (self.upper.directory(path)?).ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn create_directory(
        &mut self,
        path: &Path,
        mode: u32,
        prepare: impl FnOnce(&OwnedFd) -> io::Result<()>,
    ) -> io::Result<()> {
        let draft =
            self.draft(|(scratch, name)| create_node(scratch, name, FileKind::Directory, 0o700))?;
        let made = open_directory(self.scratch()?, &draft.0)?.ok_or(io::ErrorKind::NotFound)?;
        prepare(&made)?;
        fchmod(&made, Mode::from_raw_mode(mode))?;
        editing(&made, || self.put_draft(path, Draft(draft.0.clone()))).map(drop)
    }

    /// The scratch directory, and the upper's directory at `path`.
    fn parent(&mut self, path: &Path) -> io::Result<(&File, &OwnedFd)> {
        let known = self.last_parent.take().filter(|(last, _)| last == path);
        let parent = known.map_or_else(|| self.directory(path).map(|it| (path.into(), it)), Ok)?;
        let scratch = self.scratch.get().ok_or(io::ErrorKind::NotFound)?;
        Ok((scratch, &self.last_parent.insert(parent).1))
    }

    fn scratch(&self) -> io::Result<&File> {
        if let Some(scratch) = self.scratch.get() {
            return Ok(scratch);
        }
        fs::create_dir_all(&self.scratch_path)?;
        let opened = File::open(&self.scratch_path)?;
        Ok(self.scratch.get_or_init(|| opened))
    }

    fn fresh_name(&self) -> OsString {
        self.names_used.fetch_add(1, Relaxed).to_string().into()
    }
}

impl Drop for UpperWriter {
    fn drop(&mut self) {
        if self.scratch.get().is_some() {
            remove_tree(&self.scratch_path).or_log("cannot remove a scratch directory");
        }
    }
}

/// Changes of one system call, which need no draft. A mounted overlay must then be refreshed.
impl Upper {
    /// Adds a whiteout, unless the upper has something at `path`. Its directory must exist.
    pub fn add_whiteout(&self, path: &Path) -> io::Result<()> {
        let (parent, name) = self.parent(path)?.ok_or(Errno::NOENT)?;
        set_origin(&parent)?;
        match create_whiteout(parent, name) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            other => other,
        }
    }

    /// Says whether there was one.
    pub fn remove_whiteout(&self, path: &Path) -> io::Result<bool> {
        match self.parent(path)? {
            Some((parent, name))
                if Node::at(&parent, name)?.is_some_and(|it| it.kind == FileKind::Special) =>
            {
                editing(&parent, || Ok(unlinkat(&parent, name, AtFlags::empty())?)).map(|()| true)
            }
            _ => Ok(false),
        }
    }
}
