//! What the gate does to a granted file on a caller's behalf.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::time::SystemTime;

use fuser::TimeOrNow;
use rustix::fs::{Mode, OFlags};

use super::passage::{Handle, kind_of};
use crate::sys::link_to;

/// The flags of a caller's `open` that bear on the real file.
pub const PASSED_ON: OFlags = OFlags::RWMODE
    .union(OFlags::APPEND)
    .union(OFlags::TRUNC)
    .union(OFlags::EXCL);

pub(super) fn list(directory: &File) -> io::Result<Handle> {
    let entries = fs::read_dir(link_to(directory))?.flatten();
    Ok(Handle::Directory(
        entries
            .filter_map(|entry| Some((entry.file_name(), kind_of(entry.file_type().ok()?)?)))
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
