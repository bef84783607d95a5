//! Deleting a tree that a run made: any depth, any modes, no symlink followed.

use std::ffi::{CStr, CString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RawDir, chmodat, openat, unlinkat};
use rustix::io::Errno;

const DIRECTORY: OFlags = OFlags::DIRECTORY
    .union(OFlags::NOFOLLOW)
    .union(OFlags::CLOEXEC);

/// Removes `path` and all beneath it; a missing path is no error. Nothing may be moving the
/// tree's directories meanwhile, since the walk climbs by `..` to hold one descriptor at any depth.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let top = CString::new(path.as_os_str().as_bytes())?;
    match unlinkat(CWD, &top, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => return Ok(()),
        Err(Errno::ISDIR) => {}
        Err(error) => return Err(error.into()),
    }
    let mut current = enter(CWD, &top)?;
    let mut pending = vec![remove_files(&current)?];
    while let Some(siblings) = pending.last() {
        if let Some(name) = siblings.last() {
            current = enter(&current, name)?;
            pending.push(remove_files(&current)?);
            continue;
        }
        pending.pop();
        if let Some(emptied) = pending.last_mut().and_then(Vec::pop) {
            current = openat(&current, c"..", DIRECTORY, Mode::empty())?;
            unlinkat(&current, &emptied, AtFlags::REMOVEDIR)?;
        }
    }
    Ok(unlinkat(CWD, &top, AtFlags::REMOVEDIR)?)
}

/// Opens what has just been seen to be a directory, whatever its mode.
fn enter(parent: impl std::os::fd::AsFd, name: &CStr) -> io::Result<OwnedFd> {
    chmodat(&parent, name, Mode::RWXU, AtFlags::empty())?;
    Ok(openat(&parent, name, DIRECTORY, Mode::empty())?)
}

/// Unlinks all but the directories, and returns their names.
fn remove_files(directory: &OwnedFd) -> io::Result<Vec<CString>> {
    let mut directories = Vec::new();
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut entries = RawDir::new(directory, &mut buffer);
    while let Some(entry) = entries.next() {
        let entry = entry?;
        let name = entry.file_name();
        if name == c"." || name == c".." {
            continue;
        }
        let unlinked = match entry.file_type() {
            FileType::Directory => Err(Errno::ISDIR),
            _ => unlinkat(directory, name, AtFlags::empty()),
        };
        match unlinked {
            Ok(()) | Err(Errno::NOENT) => {}
            Err(Errno::ISDIR) if unlinkat(directory, name, AtFlags::REMOVEDIR).is_ok() => {}
            Err(Errno::ISDIR) => directories.push(name.to_owned()),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(directories)
}
