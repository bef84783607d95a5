//! The gate's FUSE operations.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use fuser::{
    AccessFlags, BsdFileFlags, FileHandle, FileType, Filesystem, INodeNo, OpenFlags, Owner,
    RenameFlags, ReplyAttr, ReplyCreate, ReplyData, ReplyEmpty, ReplyEntry, ReplyOpen, Request,
    TimeOrNow,
};
use rustix::fs::{AtFlags, Mode, OFlags};

use super::files::{PASSED_ON, change, list, permissions};
use super::handles::{Handle, Handles, serve_handles};
use super::passage::{Gate, Pass};
use super::replies::{UNCACHED, respond, send_created, send_done, send_entry, send_handle};
use crate::common::sync::lock;
use crate::questions::FileAccess;

/// Among the flags of an open that `execve` makes.
const FOR_EXECUTION: i32 = 0x20;

pub struct Served(pub Arc<Gate>);

impl Filesystem for Served {
    serve_handles!();

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        send_entry(
            reply,
            self.0
                .child(parent, name)
                .and_then(|path| self.0.entry(&path)),
        );
    }

    fn forget(&self, _: &Request, node: INodeNo, lookups: u64) {
        lock(&self.0.nodes).forget(node.0, lookups);
    }

    fn getattr(&self, _: &Request, node: INodeNo, handle: Option<FileHandle>, reply: ReplyAttr) {
        let of_open_file =
            handle.and_then(|handle| self.handles().file(handle).ok()?.metadata().ok());
        let attributes = match of_open_file {
            Some(metadata) => self.0.describe(node, &metadata),
            None => self
                .0
                .path(node)
                .and_then(|path| self.0.attributes(node, &path)),
        };
        respond!(reply, attributes, |attributes| reply
            .attr(UNCACHED, &attributes));
    }

    fn readlink(&self, _: &Request, node: INodeNo, reply: ReplyData) {
        let link = self.0.path(node).and_then(|path| self.0.locate(&path));
        let target =
            link.and_then(|link| Ok(rustix::fs::readlinkat(link, "", Vec::new())?.into_bytes()));
        respond!(reply, target, |target: Vec<u8>| reply.data(&target));
    }

    /// `chdir` comes here. A process that started from inside the gate could never be led to a
    /// mount above it, so it asks before it enters.
    fn access(&self, request: &Request, node: INodeNo, mask: AccessFlags, reply: ReplyEmpty) {
        let attributes = self
            .0
            .path(node)
            .and_then(|path| self.0.attributes(node, &path));
        match attributes {
            Ok(it) if it.kind == FileType::Directory && mask == AccessFlags::X_OK => {
                self.0.pass(
                    request.pid(),
                    self.0.path(node),
                    FileAccess::Enter,
                    |_, passed| {
                        send_done(
                            reply,
                            passed.and_then(|(pass, _)| pass.or_walk_again().map(drop)),
                        );
                    },
                );
            }
            Ok(it) if mask.contains(AccessFlags::X_OK) && it.perm & 0o111 == 0 => {
                reply.error(fuser::Errno::EACCES)
            }
            other => send_done(reply, other.map(drop)),
        }
    }

    fn open(&self, request: &Request, node: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let wanted = OFlags::from_bits_retain(flags.0 as u32) & PASSED_ON;
        let access = match wanted & OFlags::RWMODE {
            OFlags::RDONLY if flags.0 & FOR_EXECUTION != 0 => FileAccess::Execute,
            OFlags::RDONLY => FileAccess::Read,
            _ => FileAccess::Write,
        };
        self.0.pass(
            request.pid(),
            self.0.path(node),
            access,
            move |gate, passed| {
                let file = passed.and_then(|(pass, path)| match pass {
                    Pass::Once(file) => Ok(file),
                    pass if access.writes() => {
                        pass.mount()?
                            .open(&path, wanted | OFlags::NONBLOCK, Mode::empty())
                    }
                    pass => pass
                        .or_walk_again()?
                        .open(&path, OFlags::NONBLOCK, Mode::empty()),
                });
                send_handle(
                    reply,
                    file.and_then(|file| gate.keep(Handle::File(file.into()))),
                );
            },
        );
    }

    fn opendir(&self, request: &Request, node: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        self.0.pass(
            request.pid(),
            self.0.path(node),
            FileAccess::List,
            |gate, passed| {
                let directory = passed.and_then(|(pass, path)| {
                    pass.or_walk_again()?
                        .open(&path, OFlags::DIRECTORY, Mode::empty())
                });
                send_handle(
                    reply,
                    directory.and_then(|directory| gate.keep(list(&directory)?)),
                );
            },
        );
    }

    fn create(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        flags: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        let flags =
            OFlags::from_bits_retain(flags as u32) & PASSED_ON | OFlags::CREATE | OFlags::NONBLOCK;
        self.0.pass(
            request.pid(),
            self.0.child(parent, name),
            FileAccess::Create,
            move |gate, passed| {
                let created = passed.and_then(|(pass, path)| {
                    let file = pass.mount()?.open(&path, flags, permissions(mode))?;
                    Ok((gate.entry(&path)?, gate.keep(Handle::File(file.into()))?))
                });
                send_created(reply, created);
            },
        );
    }

    fn mkdir(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        self.make(
            request,
            self.0.child(parent, name),
            reply,
            move |parent, name| rustix::fs::mkdirat(parent, name, permissions(mode)),
        );
    }

    fn symlink(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let target = target.to_owned();
        self.make(
            request,
            self.0.child(parent, name),
            reply,
            |parent, name| rustix::fs::symlinkat(target, parent, name),
        );
    }

    fn unlink(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.remove(request, self.0.child(parent, name), AtFlags::empty(), reply);
    }

    fn rmdir(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.remove(
            request,
            self.0.child(parent, name),
            AtFlags::REMOVEDIR,
            reply,
        );
    }

    fn rename(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let flags = rustix::fs::RenameFlags::from_bits_retain(flags.bits());
        if !rustix::fs::RenameFlags::NOREPLACE.contains(flags) {
            return reply.error(fuser::Errno::EINVAL);
        }
        let (pid, to) = (request.pid(), self.0.child(new_parent, new_name));
        self.0.pass(
            pid,
            self.0.child(parent, name),
            FileAccess::Rename,
            move |gate, source| {
                let (source, from) = match source {
                    Ok(passed) => passed,
                    Err(error) => return reply.error(error.into()),
                };
                gate.pass(pid, to, FileAccess::Create, move |gate, target| {
                    let renamed = target.and_then(|(target, to)| {
                        let ((old_parent, old), (new_parent, new)) = (
                            source.mount()?.parent_of(&from)?,
                            target.mount()?.parent_of(&to)?,
                        );
                        rustix::fs::renameat_with(old_parent, old, new_parent, new, flags)?;
                        lock(&gate.nodes).rename(&from, &to);
                        Ok(())
                    });
                    send_done(reply, renamed);
                });
            },
        );
    }

    fn setattr(
        &self,
        request: &Request,
        node: INodeNo,
        mode: Option<u32>,
        _: Option<u32>,
        _: Option<u32>,
        size: Option<u64>,
        _: Option<TimeOrNow>,
        modified: Option<TimeOrNow>,
        _: Option<SystemTime>,
        _: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _: bool,
        reply: ReplyAttr,
    ) {
        let kind = self
            .0
            .path(node)
            .and_then(|path| self.0.attributes(node, &path))
            .map(|it| it.kind);
        let access = match kind {
            Ok(FileType::Directory) => FileAccess::Alter,
            Ok(FileType::RegularFile) => FileAccess::Write,
            // A symlink has nothing to change that a commit would carry.
            _ => return self.getattr(request, node, None, reply),
        };
        self.0.pass(
            request.pid(),
            self.0.path(node),
            access,
            move |gate, passed| {
                let changed = passed.and_then(|(pass, path)| {
                    let flags = if size.is_some() {
                        OFlags::WRONLY
                    } else {
                        OFlags::RDONLY
                    };
                    let file =
                        pass.mount()?
                            .open(&path, flags | OFlags::NONBLOCK, Mode::empty())?;
                    change(&file, mode, size, modified)?;
                    gate.describe(node, &file.metadata()?)
                });
                respond!(reply, changed, |attributes| reply
                    .attr(UNCACHED, &attributes));
            },
        );
    }
}

impl Served {
    fn handles(&self) -> &Handles<File> {
        &self.0.handles
    }

    fn read_at(
        &self,
        _: INodeNo,
        handle: FileHandle,
        buffer: &mut [u8],
        at: u64,
    ) -> io::Result<usize> {
        self.handles().file(handle)?.read_at(buffer, at)
    }

    fn write_at(&self, handle: FileHandle, data: &[u8], at: u64) -> io::Result<()> {
        self.handles().file(handle)?.write_all_at(data, at)
    }

    fn make(
        &self,
        request: &Request,
        path: io::Result<PathBuf>,
        reply: ReplyEntry,
        make: impl FnOnce(File, &OsStr) -> rustix::io::Result<()> + Send + 'static,
    ) {
        self.0
            .pass(request.pid(), path, FileAccess::Create, |gate, passed| {
                let entry = passed.and_then(|(pass, path)| {
                    let (parent, name) = pass.mount()?.parent_of(&path)?;
                    make(parent, name)?;
                    gate.entry(&path)
                });
                send_entry(reply, entry);
            });
    }

    fn remove(
        &self,
        request: &Request,
        path: io::Result<PathBuf>,
        flags: AtFlags,
        reply: ReplyEmpty,
    ) {
        self.0.pass(
            request.pid(),
            path,
            FileAccess::Delete,
            move |gate, passed| {
                let removed = passed.and_then(|(pass, path)| {
                    let (parent, name) = pass.mount()?.parent_of(&path)?;
                    rustix::fs::unlinkat(parent, name, flags)?;
                    lock(&gate.nodes).unlink(&path);
                    Ok(())
                });
                send_done(reply, removed);
            },
        );
    }
}
