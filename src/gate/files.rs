//! What the gate does to a granted file on a caller's behalf.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fuser::{FileAttr, FileType, INodeNo, TimeOrNow};
use rustix::fs::{Mode, OFlags};

use super::handles::{ANY_INODE, Handle};
use crate::sys::link_to;

/// The flags of a caller's `open` that bear on the real file.
pub const PASSED_ON: OFlags = OFlags::RWMODE
    .union(OFlags::APPEND)
    .union(OFlags::TRUNC)
    .union(OFlags::EXCL);

pub(super) fn list(directory: &File) -> io::Result<Handle<File>> {
    let entries = fs::read_dir(link_to(directory))?.flatten();
    Ok(Handle::Directory(
        entries
            .filter_map(|entry| {
                Some((
                    entry.file_name(),
                    kind_of(entry.file_type().ok()?)?,
                    ANY_INODE,
                ))
            })
            .collect(),
    ))
}

pub fn change(
    file: &File,
    mode: Option<u32>,
    size: Option<u64>,
    modified: Option<TimeOrNow>,
) -> io::Result<()> {
    size.map_or(Ok(()), |size| file.set_len(size))?;
    mode.map_or(Ok(()), |mode| {
        file.set_permissions(fs::Permissions::from_mode(permissions(mode).bits()))
    })?;
    modified.map_or(Ok(()), |time| match time {
        TimeOrNow::SpecificTime(time) => file.set_modified(time),
        TimeOrNow::Now => file.set_modified(SystemTime::now()),
    })
}

pub fn permissions(mode: u32) -> Mode {
    Mode::from_raw_mode(mode & 0o1777)
}

/// Devices, sockets and named pipes are not shown.
pub fn kind_of(kind: std::fs::FileType) -> Option<FileType> {
    FileType::from_std(kind).filter(|kind| {
        matches!(
            kind,
            FileType::Directory | FileType::RegularFile | FileType::Symlink
        )
    })
}

pub fn attributes_of(ino: INodeNo, metadata: &fs::Metadata) -> io::Result<FileAttr> {
    let kind = kind_of(metadata.file_type()).ok_or(rustix::io::Errno::NOENT)?;
    let changed = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
    Ok(FileAttr {
        size: metadata.len(),
        blocks: metadata.blocks(),
        atime: metadata.accessed()?,
        mtime: metadata.modified()?,
        ctime: UNIX_EPOCH.checked_add(changed).unwrap_or(UNIX_EPOCH),
        perm: (metadata.mode() & 0o1777) as u16,
        uid: metadata.uid(),
        gid: metadata.gid(),
        ..blank_attributes(ino, kind)
    })
}

pub(super) fn blank_attributes(ino: INodeNo, kind: FileType) -> FileAttr {
    FileAttr {
        ino,
        kind,
        uid: 0,
        gid: 0,
        size: 0,
        blocks: 0,
        atime: UNIX_EPOCH,
        mtime: UNIX_EPOCH,
        ctime: UNIX_EPOCH,
        crtime: UNIX_EPOCH,
        perm: 0o700,
        nlink: 1,
        rdev: 0,
        blksize: 4096,
        flags: 0,
    }
}
