//! One end of a live copy: what it has at a path, and changing that while someone else writes there.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags, renameat, renameat_with, unlinkat};
use rustix::io::Errno;

use crate::cli::editor::view::BoxView;
use crate::common::dir::Dir;
use crate::common::tree::{FileKind, Node, TICK, Tree, is_top, now, split};
use crate::sys::Lease;

pub const DRAFT: &str = ".safebox-draft";

/// Versions are told apart by their contents. `stat` would not do: an overlay gives an untouched
/// file a new inode number whenever it is refreshed, and two writes can share a timestamp.
#[derive(Clone, PartialEq, Eq)]
pub enum Version {
    Directory,
    Link(PathBuf),
    File { mode: u32, digest: blake3::Hash },
}

impl Version {
    pub fn is_file_or_link(&self) -> bool {
        *self != Self::Directory
    }

    fn of_file(file: &File) -> io::Result<Self> {
        let node = Node::of(file)?;
        if node.kind != FileKind::File {
            return Err(in_use());
        }
        let digest = blake3::Hasher::new().update_reader(file)?.finalize();
        let mode = node.mode;
        Ok(Self::File { mode, digest })
    }
}

/// Whatever finds that a path is being written, or is no longer as it was seen, fails with `WouldBlock`.
pub struct End<'a> {
    /// `None` at the copy's end.
    view: Option<&'a BoxView>,
    copy: Arc<Tree>,
    /// Spares reading a file again. It has none that could change unseen within a tick of the clock.
    stat_cache: HashMap<PathBuf, (Node, Version)>,
}

impl<'a> End<'a> {
    pub fn of_box(view: &'a BoxView, copy: Arc<Tree>) -> Self {
        let view = Some(view);
        Self {
            view,
            ..Self::of_copy(copy)
        }
    }

    pub fn of_copy(copy: Arc<Tree>) -> Self {
        Self {
            view: None,
            copy,
            stat_cache: HashMap::new(),
        }
    }

    pub fn has(&self, path: &Path) -> io::Result<bool> {
        Ok(self.node(path)?.is_some())
    }

    pub fn names(&self, path: &Path) -> io::Result<Vec<OsString>> {
        match self.view {
            None => self.copy.names(path),
            Some(view) if is_top(path) || view.node(path)?.is_some_and(|it| it.is_directory()) => {
                Ok(view.list(path)?.into_iter().map(|(name, _)| name).collect())
            }
            Some(_) => Ok(Vec::new()),
        }
    }

    pub fn version(&mut self, path: &Path) -> io::Result<Option<Version>> {
        let settled = now() - TICK;
        let Some(node) = self.node(path)? else {
            self.stat_cache.remove(path);
            return Ok(None);
        };
        let version = match (self.stat_cache.get(path), node.kind) {
            (_, FileKind::Directory) => return Ok(Some(Version::Directory)),
            (Some((then, version)), _) if *then == node => return Ok(Some(version.clone())),
            (_, FileKind::Symlink) => Version::Link(self.link_target(path)?),
            _ => Version::of_file(&self.file(path)?)?,
        };
        if node.predates(settled) {
            (self.stat_cache).insert(path.to_owned(), (node, version.clone()));
        }
        Ok(Some(version))
    }

    /// Puts what `from` has in the place of `old`. Returns what that was, by the time it was read.
    pub fn receive(
        &mut self,
        from: &Self,
        path: &Path,
        new: &Version,
        old: Option<&Version>,
    ) -> io::Result<Version> {
        self.make_directory(split(path).0)?;
        let (parent, name) = self.parent(path)?;
        if old.is_some() {
            require_no_writer(&parent, name)?;
        }
        let _ = unlinkat(&parent, DRAFT, AtFlags::empty());
        let received = match new {
            Version::Link(target) => (rustix::fs::symlinkat(target, &parent, DRAFT))
                .map(|()| new.clone())
                .map_err(io::Error::from),
            _ => write_draft(from.file(path)?, &parent),
        };
        let placed = received.and_then(|received| {
            match old {
                Some(old) => self.exchange(&parent, name, [old, &received])?,
                None => rename_to_free_name(&parent, DRAFT.as_ref(), name)?,
            }
            Ok(received)
        });
        let _ = unlinkat(&parent, DRAFT, AtFlags::empty());
        if let (Some(view), Ok(_)) = (self.view, &placed) {
            view.clear(path);
        }
        placed
    }

    /// What was replaced is checked afterwards, since a save could follow any earlier check.
    fn exchange(
        &self,
        parent: &OwnedFd,
        name: &OsStr,
        [old, new]: [&Version; 2],
    ) -> io::Result<()> {
        let draft = OsStr::new(DRAFT);
        // In this order, the last that a watcher hears of the name is that a file has arrived.
        let exchange = || renameat_with(parent, name, parent, draft, RenameFlags::EXCHANGE);
        match exchange() {
            // NFS cannot exchange.
            Err(Errno::INVAL) => {
                self.require(parent, name, old)?;
                return Ok(renameat(parent, draft, parent, name)?);
            }
            Err(Errno::NOENT) => return Err(in_use()),
            other => other?,
        }
        let Err(error) = self.require(parent, draft, old) else {
            return Ok(());
        };
        if exchange().is_err() || self.require(parent, draft, new).is_err() {
            keep_draft(parent, name)?;
        }
        Err(error)
    }

    pub fn remove(&mut self, path: &Path, old: &Version) -> io::Result<()> {
        let (parent, name) = self.parent(path)?;
        if *old == Version::Directory {
            return Ok(unlinkat(parent, name, AtFlags::REMOVEDIR)?);
        }
        require_no_writer(&parent, name)?;
        renameat(&parent, name, &parent, DRAFT)?;
        if let Err(error) = self.require(&parent, DRAFT.as_ref(), old) {
            keep_draft(&parent, name)?;
            return Err(error);
        }
        self.stat_cache.remove(path);
        Ok(unlinkat(parent, DRAFT, AtFlags::empty())?)
    }

    /// Within one directory.
    pub fn rename(&self, path: &Path, to: &Path) -> io::Result<()> {
        let (parent, name) = self.parent(path)?;
        rename_to_free_name(&parent, name, split(to).1)
    }

    pub fn make_directory(&self, path: &Path) -> io::Result<()> {
        if is_top(path) || self.has(path)? {
            return Ok(());
        }
        self.make_directory(split(path).0)?;
        let (parent, name) = self.parent(path)?;
        Ok(rustix::fs::mkdirat(parent, name, Mode::from(0o777))?)
    }

    fn require(&self, parent: &OwnedFd, name: &OsStr, expected: &Version) -> io::Result<()> {
        require_no_writer(parent, name)?;
        let found = match rustix::fs::readlinkat(parent, name, Vec::new()) {
            Ok(target) => {
                let target = OsString::from_vec(target.into_bytes()).into();
                Version::Link(match self.view {
                    Some(view) => view.shown_target(target, &self.copy.path),
                    None => target,
                })
            }
            Err(_) => Version::of_file(&Dir::beneath(parent).regular_file(name)?)?,
        };
        (found == *expected).then_some(()).ok_or_else(in_use)
    }

    fn node(&self, path: &Path) -> io::Result<Option<Node>> {
        let node = match self.view {
            Some(view) => view.node(path)?,
            None => self.copy.node(path)?,
        };
        Ok(node.filter(|node| !matches!(node.kind, FileKind::Fifo | FileKind::Special)))
    }

    fn file(&self, path: &Path) -> io::Result<File> {
        let file = match self.view {
            Some(view) => view.open(path, OFlags::RDONLY).map(|it| it.0.into()),
            None => self.copy.file(path).map(|it| it.0),
        };
        file.map_err(in_use_if_gone)
    }

    fn link_target(&self, path: &Path) -> io::Result<PathBuf> {
        let target = match self.view {
            Some(view) => view.link_target(path, &self.copy.path),
            None => self.copy.link_target(path),
        };
        target.map_err(in_use_if_gone)
    }

    fn parent<'p>(&self, path: &'p Path) -> io::Result<(OwnedFd, &'p OsStr)> {
        match self.view {
            Some(view) => view.parent_to_write(path),
            None => self.copy.parent(path)?.ok_or_else(in_use),
        }
    }
}

fn in_use() -> io::Error {
    io::ErrorKind::WouldBlock.into()
}

fn in_use_if_gone(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::NotFound => in_use(),
        _ => error,
    }
}

fn write_draft(mut source: File, parent: &OwnedFd) -> io::Result<Version> {
    let flags = OFlags::CREATE | OFlags::EXCL | OFlags::RDWR;
    let mut draft = File::from(Dir::beneath(parent).open_with_mode(DRAFT, flags, Mode::RUSR)?);
    io::copy(&mut source, &mut draft)?;
    rustix::fs::fchmod(&draft, Mode::from(Node::of(&source)?.mode))?;
    draft.set_modified(source.metadata()?.modified()?)?;
    draft.rewind()?;
    Version::of_file(&draft)
}

/// Its later writes would go to a file that is gone. Where there are no leases, nothing can tell.
fn require_no_writer(parent: &OwnedFd, name: &OsStr) -> io::Result<()> {
    let file = Dir::beneath(parent).open_unless_leased(name, OFlags::NOFOLLOW | OFlags::NOCTTY);
    match file.map(|file| Lease::finds_writer(file.into())) {
        Ok(Some(true)) | Err(Errno::AGAIN) => Err(in_use()),
        _ => Ok(()),
    }
}

/// For a file that was written to just as it was being taken away. It gets the first free name.
fn keep_draft(parent: &OwnedFd, name: &OsStr) -> io::Result<()> {
    let mut name = PathBuf::from(name);
    loop {
        match rename_to_free_name(parent, DRAFT.as_ref(), name.as_ref()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => name.add_extension("kept"),
            other => return other,
        };
    }
}

fn rename_to_free_name(parent: &OwnedFd, from: &OsStr, to: &OsStr) -> io::Result<()> {
    match renameat_with(parent, from, parent, to, RenameFlags::NOREPLACE) {
        // NFS takes no flags.
        Err(Errno::INVAL) if Node::at(parent, to)?.is_none() => {
            Ok(renameat(parent, from, parent, to)?)
        }
        Err(Errno::EXIST | Errno::INVAL) => Err(in_use()),
        other => Ok(other?),
    }
}
