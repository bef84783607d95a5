//! A `BoxView` as a FUSE file system.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use fuser::{
    BsdFileFlags, FileAttr, FileHandle, FileType, Filesystem, INodeNo, OpenFlags, Owner,
    RenameFlags, ReplyAttr, ReplyCreate, ReplyData, ReplyEmpty, ReplyEntry, ReplyOpen, Request,
    TimeOrNow,
};
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::view::{BoxView, Source};
use crate::common::sync::lock;
use crate::common::tree::FileKind;
use crate::gate::files::{PASSED_ON, attributes_of, change, permissions};
use crate::gate::handles::{ANY_INODE, Handle, Handles, serve_handles};
use crate::gate::nodes::Nodes;
use crate::gate::replies::{UNCACHED, respond, send_created, send_done, send_entry, send_handle};

pub struct Served {
    view: Arc<BoxView>,
    mount_point: PathBuf,
    nodes: Mutex<Nodes>,
    handles: Handles<(File, Source)>,
}

impl Served {
    pub fn new(view: Arc<BoxView>, mount_point: &Path) -> Self {
        Self {
            view,
            mount_point: mount_point.to_owned(),
            nodes: Nodes::new().into(),
            handles: Handles::new(),
        }
    }

    fn path(&self, node: INodeNo) -> io::Result<PathBuf> {
        let path = lock(&self.nodes).path(node.0).ok_or(Errno::STALE)?;
        Ok(path.iter().skip(1).collect())
    }

    fn child(&self, parent: INodeNo, name: &OsStr) -> io::Result<PathBuf> {
        Ok(self.path(parent)?.join(name))
    }

    /// Counts as a lookup.
    fn entry(&self, path: &Path) -> io::Result<FileAttr> {
        let found = self.attributes(INodeNo(0), path)?;
        let ino = INodeNo(lock(&self.nodes).look_up(&rooted(path)));
        Ok(FileAttr { ino, ..found })
    }

    fn attributes(&self, node: INodeNo, path: &Path) -> io::Result<FileAttr> {
        describe(node, &self.view.open(path, OFlags::PATH)?.0.into())
    }

    fn handles(&self) -> &Handles<(File, Source)> {
        &self.handles
    }

    fn read_at(
        &self,
        node: INodeNo,
        handle: FileHandle,
        buffer: &mut [u8],
        at: u64,
    ) -> io::Result<usize> {
        let (file, source) = &*self.handles.file(handle)?;
        let length = file.read_at(buffer, at)?;
        // An open file of the overlay shows what a run has written to it since.
        match *source == Source::Box && self.view.source(&self.path(node)?) == Source::Host {
            true => Err(Errno::STALE.into()),
            false => Ok(length),
        }
    }

    fn write_at(&self, handle: FileHandle, data: &[u8], at: u64) -> io::Result<()> {
        self.handles.file(handle)?.0.write_all_at(data, at)
    }

    fn make(
        &self,
        path: io::Result<PathBuf>,
        reply: ReplyEntry,
        make: impl FnOnce(std::os::fd::OwnedFd, &OsStr) -> rustix::io::Result<()>,
    ) {
        let entry = path.and_then(|path| {
            let (parent, name) = self.view.parent_to_write(&path)?;
            make(parent, name)?;
            self.entry(&path)
        });
        send_entry(reply, entry);
    }

    fn remove(&self, path: io::Result<PathBuf>, flags: AtFlags, reply: ReplyEmpty) {
        let removed = path.and_then(|path| {
            let (parent, name) = self.view.parent_to_write(&path)?;
            rustix::fs::unlinkat(parent, name, flags)?;
            lock(&self.nodes).unlink(&rooted(&path));
            Ok(())
        });
        send_done(reply, removed);
    }
}

fn rooted(path: &Path) -> PathBuf {
    Path::new("/").join(path)
}

fn describe(ino: INodeNo, file: &File) -> io::Result<FileAttr> {
    attributes_of(ino, &file.metadata()?)
}

impl Filesystem for Served {
    serve_handles!();

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        send_entry(
            reply,
            self.child(parent, name).and_then(|path| self.entry(&path)),
        );
    }

    fn forget(&self, _: &Request, node: INodeNo, lookups: u64) {
        lock(&self.nodes).forget(node.0, lookups);
    }

    fn getattr(&self, _: &Request, node: INodeNo, handle: Option<FileHandle>, reply: ReplyAttr) {
        let of_open_file =
            handle.and_then(|handle| describe(node, &self.handles.file(handle).ok()?.0).ok());
        let found = of_open_file.map_or_else(|| self.attributes(node, &self.path(node)?), Ok);
        respond!(reply, found, |found| reply.attr(UNCACHED, &found));
    }

    fn readlink(&self, _: &Request, node: INodeNo, reply: ReplyData) {
        let target = self
            .path(node)
            .and_then(|path| self.view.link_target(&path, &self.mount_point));
        respond!(reply, target, |target: PathBuf| reply
            .data(target.as_os_str().as_bytes()));
    }

    fn open(&self, _: &Request, node: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let flags = OFlags::from_bits_retain(flags.0 as u32) & PASSED_ON;
        let opened = self.path(node).and_then(|path| match flags {
            OFlags::RDONLY => self.view.open(&path, flags),
            _ => Ok((
                self.view.open_to_write(&path, flags, Mode::empty())?,
                Source::Box,
            )),
        });
        send_handle(
            reply,
            opened.map(|(file, source)| {
                self.handles
                    .keep(Handle::File(Arc::new((file.into(), source))))
            }),
        );
    }

    fn opendir(&self, _: &Request, node: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        let listed = self
            .path(node)
            .and_then(|path| self.view.list(&path))
            .map(|entries| {
                let entries = entries.into_iter().map(|(name, node)| match node.kind {
                    FileKind::Directory => (name, FileType::Directory),
                    FileKind::Symlink => (name, FileType::Symlink),
                    _ => (name, FileType::RegularFile),
                });
                let dots = [".", ".."].map(|name| (name.into(), FileType::Directory));
                let entries = dots
                    .into_iter()
                    .chain(entries)
                    .map(|(name, kind)| (name, kind, ANY_INODE));
                self.handles.keep(Handle::Directory(entries.collect()))
            });
        send_handle(reply, listed);
    }

    fn create(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        flags: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        let flags = OFlags::from_bits_retain(flags as u32) & PASSED_ON | OFlags::CREATE;
        let created = self.child(parent, name).and_then(|path| {
            let file = self.view.open_to_write(&path, flags, permissions(mode))?;
            self.view.clear(&path);
            Ok((
                self.entry(&path)?,
                self.handles
                    .keep(Handle::File(Arc::new((file.into(), Source::Box)))),
            ))
        });
        send_created(reply, created);
    }

    fn mkdir(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        self.make(self.child(parent, name), reply, |parent, name| {
            rustix::fs::mkdirat(parent, name, permissions(mode))
        });
    }

    fn symlink(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let target = target
            .strip_prefix(&self.mount_point)
            .map_or(target.to_owned(), |rest| self.view.project.join(rest));
        self.make(self.child(parent, name), reply, |parent, name| {
            rustix::fs::symlinkat(target, parent, name)
        });
    }

    fn unlink(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.remove(self.child(parent, name), AtFlags::empty(), reply);
    }

    fn rmdir(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.remove(self.child(parent, name), AtFlags::REMOVEDIR, reply);
    }

    fn rename(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let rename = || {
            let flags = rustix::fs::RenameFlags::from_bits_retain(flags.bits());
            if !rustix::fs::RenameFlags::NOREPLACE.contains(flags) {
                return Err(Errno::INVAL.into());
            }
            let (from, to) = (self.child(parent, name)?, self.child(new_parent, new_name)?);
            let (old, new) = (
                self.view.parent_to_write(&from)?,
                self.view.parent_to_write(&to)?,
            );
            rustix::fs::renameat_with(old.0, old.1, new.0, new.1, flags)?;
            lock(&self.nodes).rename(&rooted(&from), &rooted(&to));
            self.view.clear(&to);
            Ok(())
        };
        send_done(reply, rename());
    }

    fn setattr(
        &self,
        _: &Request,
        node: INodeNo,
        mode: Option<u32>,
        _: Option<u32>,
        _: Option<u32>,
        size: Option<u64>,
        _: Option<TimeOrNow>,
        modified: Option<TimeOrNow>,
        _: Option<SystemTime>,
        handle: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _: bool,
        reply: ReplyAttr,
    ) {
        let apply = |file: &File, source| match source {
            Source::Box => change(file, mode, size, modified).and_then(|()| describe(node, file)),
            Source::Host => Err(Errno::ROFS.into()),
        };
        let changed = match handle.filter(|_| size.is_some()) {
            Some(handle) => self
                .handles
                .file(handle)
                .and_then(|open| apply(&open.0, open.1)),
            None => self
                .path(node)
                .and_then(|path| match self.attributes(node, &path)? {
                    link if link.kind == FileType::Symlink => Ok(link),
                    _ => {
                        let flags = if size.is_some() {
                            OFlags::WRONLY
                        } else {
                            OFlags::RDONLY
                        };
                        apply(
                            &self.view.open_to_write(&path, flags, Mode::empty())?.into(),
                            Source::Box,
                        )
                    }
                }),
        };
        respond!(reply, changed, |found| reply.attr(UNCACHED, &found));
    }
}
