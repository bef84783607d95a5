//! Copying files and trees. Holes stay holes, and nothing is read but files and directories.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{
    AtFlags, CWD, FileType, Mode, OFlags, SeekFrom, Timespec, Timestamps, XattrFlags,
};
use rustix::io::Errno;

use super::limits::{HASHED_SIZE, MAX_DEPTH, too_deep};
use crate::common::report::Progress;
use crate::common::tree::{FileKind, Node, SECOND, Time, names_in, open_directory};
use crate::overlay::marks;

pub const CHUNK: usize = 128 << 10;
const SMALL: usize = 16 << 10;

/// Where data next occurs at or after `offset`, or `size` if only a hole is left.
pub fn next_data(file: &File, offset: u64, size: u64) -> io::Result<u64> {
    match rustix::fs::seek(file, SeekFrom::Data(offset)) {
        Err(Errno::NXIO) => Ok(size),
        other => Ok(other?.min(size)),
    }
}

/// Whether hashing this file takes time in proportion to the room that it takes, and not long.
pub fn is_cheap_to_hash(mut file: &File, size: u64) -> io::Result<bool> {
    if size <= CHUNK as u64 || size > HASHED_SIZE {
        return Ok(size <= HASHED_SIZE);
    }
    let first_hole = rustix::fs::seek(file, SeekFrom::Hole(0))?;
    file.rewind()?;
    Ok(first_hole >= size)
}

/// Copies up to `size` bytes into an empty file, and hashes them on the way if that is cheap.
pub fn copy_and_hash(from: &File, mut to: &File, size: u64) -> io::Result<Option<blake3::Hash>> {
    if !is_cheap_to_hash(from, size)? {
        return copy_data(from, to, size).map(|()| None);
    }
    let mut hasher = blake3::Hasher::new();
    let mut buffer = vec![0; CHUNK.min(size as usize)];
    let mut source = from.take(size);
    loop {
        match source.read(&mut buffer)? {
            0 => return Ok(Some(hasher.finalize())),
            length => {
                hasher.update(&buffer[..length]);
                to.write_all(&buffer[..length])?;
            }
        }
    }
}

/// `io::copy` has the kernel move the bytes, by `copy_file_range` where it can.
pub fn copy_data(mut from: &File, mut to: &File, size: u64) -> io::Result<()> {
    // Looking for holes would take more calls than copying does.
    if size <= SMALL as u64 {
        let bytes = &mut [0; SMALL][..size as usize];
        if from.read_exact_at(bytes, 0).is_ok() {
            return to.write_all_at(bytes, 0);
        }
    }
    let mut offset = next_data(from, 0, size)?;
    while offset < size {
        let end = match rustix::fs::seek(from, SeekFrom::Hole(offset)) {
            Err(Errno::NXIO) => break,
            other => other?.min(size),
        };
        from.seek(io::SeekFrom::Start(offset))?;
        to.seek(io::SeekFrom::Start(offset))?;
        io::copy(&mut from.take(end - offset), &mut to)?;
        offset = next_data(from, end, size)?;
    }
    to.set_len(size)
}

pub fn create_file(directory: impl AsFd, name: &OsStr, mode: u32) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = rustix::fs::openat(directory, name, flags, Mode::RUSR | Mode::WUSR)?;
    rustix::fs::fchmod(&file, Mode::from_raw_mode(mode))?;
    Ok(file.into())
}

pub fn write_file(directory: impl AsFd, name: &OsStr, mode: u32, bytes: &[u8]) -> io::Result<File> {
    let file = create_file(directory, name, mode)?;
    file.write_all_at(bytes, 0)?;
    Ok(file)
}

/// Makes a directory, a FIFO or, for anything special, a whiteout.
pub fn create_node(parent: impl AsFd, name: &OsStr, kind: FileKind, mode: u32) -> io::Result<()> {
    match kind {
        FileKind::Directory => rustix::fs::mkdirat(&parent, name, Mode::RWXU)?,
        FileKind::Fifo => rustix::fs::mknodat(&parent, name, FileType::Fifo, Mode::RUSR, 0)?,
        _ => return create_whiteout(parent, name),
    }
    // A live run can put a symlink in its place, which a chmod by name would follow.
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let made = rustix::fs::openat(&parent, name, flags, Mode::empty())?;
    Ok(rustix::fs::fchmod(made, Mode::from_raw_mode(mode))?)
}

/// A container's own overlay can hold no whiteout, so there it is a socket. No overlay can be
/// mounted on such a store, and to safebox any special file is a deletion.
pub fn create_whiteout(parent: impl AsFd, name: &OsStr) -> io::Result<()> {
    Ok(match marks::create_whiteout(&parent, name.as_ref()) {
        Err(Errno::PERM) => rustix::fs::mknodat(&parent, name, FileType::Socket, Mode::empty(), 0),
        other => other,
    }?)
}

pub fn timestamps(mtime: Time) -> Timestamps {
    let moment = Timespec {
        tv_sec: mtime.div_euclid(SECOND),
        tv_nsec: mtime.rem_euclid(SECOND),
    };
    Timestamps {
        last_access: moment,
        last_modification: moment,
    }
}

/// Copies the extended attributes that `wanted` picks. A file system may have none at all.
pub fn copy_attributes(
    from: impl AsFd,
    to: impl AsFd,
    wanted: impl Fn(&[u8]) -> bool,
) -> io::Result<()> {
    let mut names = [0; 4096];
    let length = rustix::fs::flistxattr(&from, &mut names[..]).unwrap_or(0);
    let names = names[..length].split(|&byte| byte == 0);
    for name in names.filter(|name| !name.is_empty() && wanted(name)) {
        let mut value = vec![0; 64 << 10];
        let length = rustix::fs::fgetxattr(&from, name, &mut value[..])?;
        match rustix::fs::fsetxattr(&to, name, &value[..length], XattrFlags::empty()) {
            Err(Errno::OPNOTSUPP | Errno::PERM | Errno::ACCESS | Errno::INVAL) => {}
            other => other?,
        }
    }
    Ok(())
}

/// A name in an open directory.
pub type Place<'a> = (BorrowedFd<'a>, &'a OsStr);

/// Copies one entry with its mode, mtime and `user.*` attributes; a directory comes out empty.
pub fn copy_entry(from: Place, to: Place, node: &Node) -> io::Result<()> {
    let is_users = |name: &[u8]| name.starts_with(b"user.");
    match node.kind {
        FileKind::File => {
            let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let source = File::from(rustix::fs::openat(from.0, from.1, flags, Mode::empty())?);
            let copy = create_file(to.0, to.1, node.mode)?;
            copy_data(&source, &copy, node.size)?;
            copy_attributes(&source, &copy, is_users)?;
        }
        FileKind::Symlink => {
            let target = rustix::fs::readlinkat(from.0, from.1, Vec::new())?;
            rustix::fs::symlinkat(target, to.0, to.1)?;
        }
        kind => create_node(to.0, to.1, kind, node.mode)?,
    }
    if let Some((source, copy)) = open_both(from, to, node)? {
        copy_attributes(source, copy, is_users)?;
    }
    set_mtime(to, node.mtime)
}

pub fn set_mtime((directory, name): Place, mtime: Time) -> io::Result<()> {
    let (times, flags) = (timestamps(mtime), AtFlags::SYMLINK_NOFOLLOW);
    Ok(rustix::fs::utimensat(directory, name, &times, flags)?)
}

fn open_both(from: Place, to: Place, node: &Node) -> io::Result<Option<(OwnedFd, OwnedFd)>> {
    if !node.is_directory() {
        return Ok(None);
    }
    Ok(open_directory(from.0, from.1)?.zip(open_directory(to.0, to.1)?))
}

/// Copies a box's tree to a path that does not exist yet, whiteouts and opaque marks included.
/// What a live run removes meanwhile is left out.
pub fn copy_tree(from: &Path, to: &Path, progress: &dyn Progress) -> io::Result<()> {
    copy_beneath((CWD, from.as_os_str()), (CWD, to.as_os_str()), 0, progress)
}

fn copy_beneath(from: Place, to: Place, depth: usize, progress: &dyn Progress) -> io::Result<()> {
    // The box's own directories come on top of a run's.
    if depth > MAX_DEPTH + 8 {
        return Err(too_deep());
    }
    let Some(node) = Node::at(from.0, from.1)? else {
        return Ok(());
    };
    // A read-only directory gets its mode once it is filled.
    let mode = node.mode | if node.is_directory() { 0o700 } else { 0 };
    match copy_entry(from, to, &Node { mode, ..node }) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && depth > 0 => return Ok(()),
        other => other?,
    }
    progress.advance(1);
    let Some((source, copy)) = open_both(from, to, &node)? else {
        return Ok(());
    };
    for name in names_in(&source)? {
        copy_beneath(
            (source.as_fd(), &name),
            (copy.as_fd(), &name),
            depth + 1,
            progress,
        )?;
    }
    if mode != node.mode {
        rustix::fs::fchmod(&copy, Mode::from_raw_mode(node.mode))?;
    }
    set_mtime(to, node.mtime)
}
