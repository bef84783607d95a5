//! Letting a run save, by a rename, a file that was granted by itself.
//!
//! Such a file is a mount point, which the kernel refuses to replace. So the new contents are copied into it.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{
    Access, AtFlags, FileType, Mode, OFlags, StatxAttributes, StatxFlags, accessat, openat, statx,
    unlinkat,
};
use rustix::io::Errno;

use crate::common::dir::Dir;
use crate::sys::seccomp::Verdict;

/// The gate's file system, in which opening a file would ask the user.
const FUSE: rustix::fs::FsWord = 0x6573_5546;

/// A name in a directory of the run's view.
type Place<'a> = (&'a OwnedFd, &'a CStr);

/// `None` leaves the call to the kernel. The mount's flags decide, as they would for a write.
pub fn overwrite(from: Place, to: Place, proc: &OwnedFd) -> Option<Verdict> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let target = openat(to.0, to.1, flags, Mode::empty()).ok()?;
    let lookup = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    let stat = statx(&target, "", lookup, StatxFlags::TYPE).ok()?;
    let is_ordinary = |file| rustix::fs::fstatfs(file).is_ok_and(|it| it.f_type != FUSE);
    let is_granted_file = stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
        && FileType::from_raw_mode(stat.stx_mode.into()).is_file()
        && is_ordinary(&target);
    if !is_granted_file || !is_ordinary(from.0) {
        return None;
    }
    // This also keeps the thread from reading, for the run, what only it may read in /proc.
    accessat(from.0, ".", Access::WRITE_OK, AtFlags::EACCESS).ok()?;
    let mut source = Dir::beneath(from.0)
        .on_one_mount()
        .regular_file(from.1)
        .ok()?;
    let mut copy = || {
        let link = format!("thread-self/fd/{}", target.as_raw_fd());
        let mut target = File::from(openat(
            proc,
            link,
            OFlags::WRONLY | OFlags::CLOEXEC,
            Mode::empty(),
        )?);
        io::copy(&mut source, &mut target)?;
        let length = target.stream_position()?;
        target.set_len(length)?;
        io::Result::Ok(unlinkat(from.0, from.1, AtFlags::empty())?)
    };
    Some(match copy() {
        Ok(()) => Verdict::Done,
        Err(error) => Verdict::Fail(Errno::from_io_error(&error).unwrap_or(Errno::IO)),
    })
}
