//! How overlayfs records deletions and copies in a layer: whiteouts, and `user.overlay.*` attributes.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{FileType, Mode, XattrFlags, fgetxattr, fsetxattr};
use rustix::io::Errno;

const OPAQUE: &str = "user.overlay.opaque";
const ORIGIN: &str = "user.overlay.origin";

/// Whether an overlay would take an attribute of this name for its own.
pub fn is_overlay_attribute(name: &[u8]) -> bool {
    name.starts_with(b"user.overlay.")
}

/// A whiteout hides what the layers below have at its path.
pub fn create_whiteout(parent: impl AsFd, path: &Path) -> Result<(), Errno> {
    rustix::fs::mknodat(parent, path, FileType::CharacterDevice, Mode::empty(), 0)
}

/// An opaque directory hides what the layers below have in it.
pub fn is_opaque(directory: impl AsFd) -> bool {
    let mut value = [0];
    fgetxattr(directory, OPAQUE, &mut value[..]) == Ok(1) && value == *b"y"
}

pub fn set_opaque(directory: impl AsFd) -> io::Result<()> {
    Ok(fsetxattr(directory, OPAQUE, b"y", XattrFlags::empty())?)
}

pub fn clear_opaque(directory: impl AsFd) -> io::Result<()> {
    Ok(rustix::fs::fremovexattr(directory, OPAQUE)?)
}

/// Whether this file or directory began as a copy of a lower one.
pub fn has_origin(file: impl AsFd) -> bool {
    fgetxattr(file, ORIGIN, &mut [0u8; 0]).is_ok()
}

/// The same by name, with no symlink followed.
pub fn has_origin_at(path: &Path) -> bool {
    rustix::fs::lgetxattr(path, ORIGIN, &mut [0u8; 0]).is_ok()
}

/// Without this mark the kernel lists a directory's whiteouts once the lower directory is gone.
pub fn set_origin(file: impl AsFd) -> io::Result<()> {
    match fsetxattr(file, ORIGIN, b"", XattrFlags::CREATE) {
        Err(Errno::EXIST) => Ok(()),
        other => Ok(other?),
    }
}
