//! Working on the user's own files whatever their modes, where no user namespace overrides those.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{Mode, OFlags};

use crate::common::tree::if_present;
use crate::sys::link_to;

/// Calls `work`, and if the mode of `file` refuses it, again while its owner has `rights`.
pub fn with_rights<T>(
    file: impl AsFd,
    rights: Mode,
    mut work: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    let refusal = match work() {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => error,
        other => return other,
    };
    let mode = Mode::from_raw_mode(rustix::fs::fstat(&file)?.st_mode);
    if mode.contains(rights) {
        return Err(refusal);
    }
    rustix::fs::chmod(link_to(&file), mode | rights)?;
    let result = work();
    rustix::fs::chmod(link_to(&file), mode)?;
    result
}

/// The same for a change to the entries of a directory.
pub fn editing<T>(directory: impl AsFd, work: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    with_rights(directory, Mode::RWXU, work)
}

/// A handle that needs no right to the file itself. `None` if `flags` rule out what is there.
pub fn handle(parent: impl AsFd, name: &OsStr, flags: OFlags) -> io::Result<Option<OwnedFd>> {
    let flags = flags | OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let open = || if_present(rustix::fs::openat(&parent, name, flags, Mode::empty()));
    with_rights(&parent, Mode::XUSR, open)
}

/// Opens a directory to read, whatever its mode.
pub fn open_any_directory(parent: impl AsFd, name: &OsStr) -> io::Result<Option<OwnedFd>> {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let nofollow = flags | OFlags::NOFOLLOW;
    match if_present(rustix::fs::openat(&parent, name, nofollow, Mode::empty())) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
        other => return other,
    }
    let reopen = |handle: OwnedFd| {
        let open = || Ok(rustix::fs::open(link_to(&handle), flags, Mode::empty())?);
        with_rights(&handle, Mode::RUSR, open)
    };
    handle(parent, name, flags)?.map(reopen).transpose()
}
