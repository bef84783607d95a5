//! A state directory that runs write to, perhaps at this moment. No symlink in it is followed.

use std::ffi::{OsStr, OsString};
use std::fs::{self};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, mkdirat, openat, statat, unlinkat};
use rustix::io::Errno;

use crate::common::atomic::Draft;
use crate::common::dir::Dir;
use crate::common::error::OrAbsent;
use crate::common::tree::read_up_to;
use crate::overlay::remove_tree;
use crate::sys::link_to;

const DIRECTORY: OFlags = OFlags::DIRECTORY
    .union(OFlags::NOFOLLOW)
    .union(OFlags::CLOEXEC);

pub struct Private {
    root: OwnedFd,
    /// Whether no run is using it, which is when a tree can be removed safely.
    pub is_idle: bool,
}

impl Private {
    pub fn open(path: &Path, is_idle: bool) -> io::Result<Self> {
        fs::create_dir_all(path)?;
        fs::set_permissions(path, fs::Permissions::from_mode(0o700))?;
        Ok(Self {
            root: rustix::fs::open(path, DIRECTORY, Mode::empty())?,
            is_idle,
        })
    }

    /// `None` for anything but a regular file of up to `most_bytes`.
    pub fn read(&self, path: &Path, most_bytes: u64) -> Option<Vec<u8>> {
        let file = Dir::beneath(&self.root)
            .regular_file(path)
            .or_absent(path)?;
        read_up_to(&file, file.metadata().ok()?.len(), most_bytes).or_absent(path)?
    }

    /// Replaces whatever is there, in one step.
    pub fn write(&self, path: &Path, bytes: &[u8], is_executable: bool) -> io::Result<()> {
        // A rename over a file makes ext4 write the new one out, which takes milliseconds.
        if self.is_idle && self.has_as_written(path, bytes, is_executable) {
            return Ok(());
        }
        let (parent, name) = self.parent_of(path, true)?;
        self.remove_at(&parent, Draft::path_for(name.as_ref()).as_os_str())?;
        let draft = Draft::with(&Path::new(&link_to(&parent)).join(name), bytes)?;
        if is_executable {
            draft
                .file()
                .set_permissions(fs::Permissions::from_mode(0o700))?;
        }
        if kind_at(&parent, name) == Some(FileType::Directory) {
            self.remove_at(&parent, name)?;
        }
        draft.publish()
    }

    /// Leaves a directory alone while a run is live.
    pub fn remove(&self, path: &Path) -> io::Result<()> {
        // A symlink in place of a parent would lead the agent to a planted file.
        let is_there = |parent: &Path| {
            self.parent_of(parent, false)
                .is_ok_and(|(above, name)| kind_at(&above, name).is_some())
        };
        if path.ancestors().skip(1).any(is_there) || path.iter().count() == 1 {
            let (parent, name) = self.parent_of(path, true)?;
            self.remove_at(&parent, name)?;
        }
        Ok(())
    }

    pub fn make_mount_point(&self, path: &Path, is_directory: bool) -> io::Result<()> {
        let (parent, name) = self.parent_of(path, true)?;
        match kind_at(&parent, name) {
            _ if is_directory => enter(&parent, name, true).map(drop),
            Some(FileType::RegularFile) => Ok(()),
            _ => self.write(path, b"", false),
        }
    }

    /// Replaces whatever is there.
    pub fn link(&self, path: &Path, target: &Path) -> io::Result<()> {
        let (parent, name) = self.parent_of(path, true)?;
        let found = rustix::fs::readlinkat(&parent, name, Vec::new());
        if found.is_ok_and(|found| found.as_bytes() == target.as_os_str().as_bytes()) {
            return Ok(());
        }
        self.remove_at(&parent, name)?;
        Ok(rustix::fs::symlinkat(target, &parent, name)?)
    }

    /// A symlink on the way is removed, since it would lead the agent to planted files.
    pub fn names_in(&self, directory: &Path) -> io::Result<Vec<OsString>> {
        let opened = match self.directory(directory, false) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            Err(_) => self.directory(directory, true)?,
            Ok(opened) => opened,
        };
        let mut names = Vec::new();
        for entry in rustix::fs::Dir::new(opened)? {
            names.push(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned());
        }
        names.retain(|name| name != "." && name != "..");
        Ok(names)
    }

    /// Whether the file is just what `write` would leave, with no other name.
    fn has_as_written(&self, path: &Path, bytes: &[u8], is_executable: bool) -> bool {
        let (size, mode) = (
            bytes.len() as u64,
            if is_executable { 0o700 } else { 0o600 },
        );
        Dir::beneath(&self.root)
            .regular_file(path)
            .is_ok_and(|file| {
                let stat = file.metadata();
                stat.is_ok_and(|it| (it.len(), it.mode() & 0o7777, it.nlink()) == (size, mode, 1))
                    && read_up_to(&file, size, size)
                        .is_ok_and(|found| found.as_deref() == Some(bytes))
            })
    }

    fn parent_of<'p>(&self, path: &'p Path, make: bool) -> io::Result<(OwnedFd, &'p OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        Ok((self.directory(parent, make)?, name))
    }

    fn directory(&self, path: &Path, make: bool) -> io::Result<OwnedFd> {
        let root = openat(&self.root, ".", DIRECTORY, Mode::empty())?;
        path.iter()
            .try_fold(root, |parent, name| enter(&parent, name, make))
    }

    fn remove_at(&self, parent: &OwnedFd, name: &OsStr) -> io::Result<()> {
        match unlinkat(parent, name, AtFlags::empty()) {
            Err(Errno::ISDIR) if self.is_idle => {
                remove_tree(&Path::new(&link_to(parent)).join(name))
            }
            Ok(()) | Err(Errno::NOENT | Errno::ISDIR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

/// With `make`, anything but a directory gives way to one.
fn enter(parent: &OwnedFd, name: &OsStr, make: bool) -> io::Result<OwnedFd> {
    if make && kind_at(parent, name) != Some(FileType::Directory) {
        let _ = unlinkat(parent, name, AtFlags::empty());
        mkdirat(parent, name, Mode::RWXU)?;
    }
    Ok(openat(parent, name, DIRECTORY, Mode::empty())?)
}

fn kind_at(parent: &OwnedFd, name: &OsStr) -> Option<FileType> {
    let stat = statat(parent, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
    Some(FileType::from_raw_mode(stat.st_mode))
}
