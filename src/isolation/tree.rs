//! Finding and making places in a view. A run or an earlier one may have put symlinks anywhere
//! in it, so none is followed.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, OFlags, StatxFlags};
use rustix::io::Errno;
use rustix::mount::{MoveMountFlags, move_mount};

use crate::common::dir::Dir;

/// A name in a directory.
pub struct Place<'a> {
    pub parent: OwnedFd,
    pub name: &'a OsStr,
    parent_path: &'a Path,
}

impl<'a> Place<'a> {
    /// The place of `path` beneath `root`, whose missing parents are made.
    pub fn make(root: &OwnedFd, path: &'a Path) -> io::Result<Self> {
        let (Some(parent_path), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(Errno::INVAL.into());
        };
        let parent = match Dir::beneath(root).open(&relative(parent_path), OFlags::PATH) {
            Err(Errno::NOENT) => {
                let above = Place::make(root, parent_path)?;
                above.create(FileType::Directory)?;
                Dir::beneath(&above.parent).open(above.name, OFlags::PATH)
            }
            other => other,
        }?;
        Ok(Self {
            parent,
            name,
            parent_path,
        })
    }

    /// The place of `path`, if it is in the same directory.
    pub fn sibling(self, path: &'a Path) -> Option<Self> {
        let name = path
            .file_name()
            .filter(|_| path.parent() == Some(self.parent_path))?;
        Some(Self { name, ..self })
    }

    /// Makes an empty directory or file here, unless there is something already.
    pub fn create(&self, kind: FileType) -> io::Result<()> {
        let Self { parent, name, .. } = self;
        // Looking first takes no lock, which a process that waits for an answer may hold.
        match rustix::fs::statat(parent, *name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) if kind.is_dir() => rustix::fs::mkdirat(parent, *name, 0o755.into()),
            Err(Errno::NOENT) => {
                rustix::fs::mknodat(parent, *name, FileType::RegularFile, 0o600.into(), 0)
            }
            other => other.map(drop),
        }?;
        Ok(())
    }

    pub fn attach(&self, mount: &OwnedFd) -> io::Result<()> {
        self.create(kind_of(mount)?)?;
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
        Ok(move_mount(mount, "", &self.parent, self.name, flags)?)
    }
}

/// The kernel knows it, and need not ask the gate.
pub fn kind_of(file: impl AsFd) -> io::Result<FileType> {
    let how = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    let stat = rustix::fs::statx(file, "", how, StatxFlags::TYPE)?;
    Ok(FileType::from_raw_mode(stat.stx_mode.into()))
}

/// `path` as seen from the root of a view, even if it is absolute.
pub fn relative(path: &Path) -> PathBuf {
    Path::new(".").join(path.strip_prefix("/").unwrap_or(path))
}
