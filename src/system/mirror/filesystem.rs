//! A mirror's FUSE operations. None of them writes.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use fuser::{
    FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation, INodeNo, InitFlags,
    KernelConfig, OpenFlags, ReplyAttr, ReplyData, ReplyEmpty, ReplyEntry, ReplyOpen, ReplyStatfs,
    Request,
};
use rustix::fs::{Statx, StatxTimestamp};
use rustix::io::Errno;

use super::inodes::{Cache, Inodes};
use super::source::{Source, kind_of};
use crate::common::sync::lock;
use crate::gate::handles::{Handle, Handles, serve_handles};
use crate::gate::replies::{respond, send_handle};

/// How long the kernel keeps names and attributes. Contents are checked at each `open`.
const CACHED_FOR: Duration = Duration::from_secs(1);
/// A file that changed this lately may be changing still, within one tick of its clock too.
const UNSETTLED_FOR: Duration = Duration::from_secs(2);

pub struct Mirror {
    source: Source,
    /// The user and group, as the mount's namespace numbers them.
    owner: (u32, u32),
    inodes: Mutex<Inodes>,
    handles: Handles<File>,
}

impl Mirror {
    pub fn new(source: Source, owner: (u32, u32)) -> Self {
        Self {
            source,
            owner,
            inodes: Mutex::new(Inodes::new()),
            handles: Handles::new(),
        }
    }

    fn path(&self, node: INodeNo) -> io::Result<PathBuf> {
        lock(&self.inodes).path(node.0)
    }

    /// The attributes, and how long they hold.
    fn describe(&self, node: INodeNo, status: &Statx) -> (FileAttr, Duration) {
        let changed = time_of(status.stx_ctime);
        let is_settled = changed.elapsed().is_ok_and(|age| age > UNSETTLED_FOR);
        lock(&self.inodes).describe(node.0, is_settled.then_some(status));
        let attributes = FileAttr {
            ino: node,
            size: status.stx_size,
            blocks: status.stx_blocks,
            atime: time_of(status.stx_atime),
            mtime: time_of(status.stx_mtime),
            ctime: changed,
            crtime: changed,
            kind: fuse_kind(status),
            perm: status.stx_mode & 0o7777,
            nlink: status.stx_nlink,
            uid: self.owner.0,
            gid: self.owner.1,
            rdev: rustix::fs::makedev(status.stx_rdev_major, status.stx_rdev_minor) as u32,
            blksize: status.stx_blksize,
            flags: 0,
        };
        let holds_for = if is_settled {
            CACHED_FOR
        } else {
            Duration::ZERO
        };
        (attributes, holds_for)
    }

    fn handles(&self) -> &Handles<File> {
        &self.handles
    }

    fn open_file(&self, node: INodeNo) -> io::Result<(FileHandle, FopenFlags)> {
        let (file, status) = self.source.file(&self.path(node)?)?;
        let flags = match lock(&self.inodes).open(node.0, &status) {
            Cache::Current => FopenFlags::FOPEN_KEEP_CACHE,
            Cache::OldContents => FopenFlags::empty(),
            // The kernel then looks the path up afresh, and tries once more.
            Cache::OldAttributes => return Err(Errno::STALE.into()),
        };
        Ok((self.handles.keep(Handle::File(file.into())), flags))
    }

    /// The kernel takes a short read for the end of the file.
    fn read_at(
        &self,
        _: INodeNo,
        handle: FileHandle,
        buffer: &mut [u8],
        at: u64,
    ) -> io::Result<usize> {
        let (file, mut filled) = (self.handles.file(handle)?, 0);
        while filled < buffer.len()
            && let length @ 1.. = file.read_at(&mut buffer[filled..], at + filled as u64)?
        {
            filled += length;
        }
        Ok(filled)
    }

    fn list(&self, node: INodeNo) -> io::Result<FileHandle> {
        let path = self.path(node)?;
        let itself = self.source.status(&path)?;
        let mut entries = vec![(".".into(), itself), ("..".into(), itself)];
        entries.extend(self.source.entries(&path)?);
        let entry = |(name, status)| (name, fuse_kind(&status), INodeNo(status.stx_ino));
        Ok(self
            .handles
            .keep(Handle::Directory(entries.into_iter().map(entry).collect())))
    }
}

impl Filesystem for Mirror {
    serve_handles!(read_only);

    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        // Every kernel that can run safebox has it.
        let _ = config.add_capabilities(InitFlags::FUSE_AUTO_INVAL_DATA);
        Ok(())
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let found = self.path(parent).and_then(|parent| {
            let path = parent.join(name);
            let status = self.source.status(&path)?;
            let node = INodeNo(lock(&self.inodes).look_up(&path, &status));
            Ok(self.describe(node, &status))
        });
        respond!(reply, found, |(attributes, holds_for)| reply.entry(
            &holds_for,
            &attributes,
            Generation(0)
        ));
    }

    fn forget(&self, _: &Request, node: INodeNo, lookups: u64) {
        lock(&self.inodes).forget(node.0, lookups);
    }

    fn getattr(&self, _: &Request, node: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let status = self.path(node).and_then(|path| self.source.status(&path));
        let described = status.map(|status| self.describe(node, &status));
        respond!(reply, described, |(attributes, holds_for)| reply
            .attr(&holds_for, &attributes));
    }

    fn readlink(&self, _: &Request, node: INodeNo, reply: ReplyData) {
        let target = (self.path(node)).and_then(|path| self.source.link_target(&path));
        respond!(reply, target, |target: Vec<u8>| reply.data(&target));
    }

    fn open(&self, _: &Request, node: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        respond!(reply, self.open_file(node), |(handle, flags)| reply
            .opened(handle, flags));
    }

    fn opendir(&self, _: &Request, node: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        send_handle(reply, self.list(node));
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        respond!(reply, self.source.space(), |it: rustix::fs::StatVfs| {
            let (blocks, files) = (it.f_blocks, it.f_files);
            let [block, name] = [it.f_frsize, it.f_namemax].map(|size| size as u32);
            reply.statfs(blocks, 0, 0, files, 0, block, name, block)
        });
    }
}

fn time_of(time: StatxTimestamp) -> SystemTime {
    let seconds = Duration::from_secs(time.tv_sec.unsigned_abs());
    let whole = match time.tv_sec < 0 {
        true => SystemTime::UNIX_EPOCH.checked_sub(seconds),
        false => SystemTime::UNIX_EPOCH.checked_add(seconds),
    };
    (whole.and_then(|whole| whole.checked_add(Duration::from_nanos(time.tv_nsec.into()))))
        .unwrap_or(SystemTime::UNIX_EPOCH)
}

fn fuse_kind(status: &Statx) -> FileType {
    use rustix::fs::FileType as Kind;
    match kind_of(status) {
        Kind::Directory => FileType::Directory,
        Kind::Symlink => FileType::Symlink,
        Kind::Fifo => FileType::NamedPipe,
        Kind::Socket => FileType::Socket,
        Kind::CharacterDevice => FileType::CharDevice,
        Kind::BlockDevice => FileType::BlockDevice,
        Kind::RegularFile | Kind::Unknown => FileType::RegularFile,
    }
}
