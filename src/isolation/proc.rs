//! A run's `/proc`.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};
use rustix::mount::MountAttrFlags;

use super::scratch::{self, PLAIN, ScratchMounts};
use super::tree::Place;
use crate::sys::mount::set_read_only;

pub fn mount() -> io::Result<OwnedFd> {
    scratch::new_mount("proc", &[], PLAIN | MountAttrFlags::MOUNT_ATTR_NOEXEC)
}

/// Started by real root, a run owns the kernel's files in `/proc`, and needs no capability to
/// read them, write them or change their modes for the whole machine. So each becomes read-only,
/// and those that only root may read become empty.
pub fn protect_from_owner(proc: &OwnedFd, scratch: &ScratchMounts) -> io::Result<()> {
    let stat = |name: &Path| rustix::fs::statat(proc, name, AtFlags::SYMLINK_NOFOLLOW);
    if stat(Path::new("version"))?.st_uid != rustix::process::geteuid().as_raw() {
        return Ok(());
    }
    let listing = rustix::fs::openat(
        proc,
        ".",
        OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
    )?;
    for entry in Dir::new(listing)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy();
        if entry.file_type() == FileType::Symlink || name.starts_with(|c| !char::is_alphabetic(c)) {
            continue;
        }
        let name = Path::new(&*name);
        let is_public = Mode::from_raw_mode(stat(name)?.st_mode).contains(Mode::ROTH);
        let cover = if is_public || entry.file_type().is_dir() {
            scratch::clone_part(proc, name)?
        } else {
            scratch.file(b"")?
        };
        set_read_only(&cover, true)?;
        Place::make(proc, name)?.attach(&cover)?;
    }
    Ok(())
}
