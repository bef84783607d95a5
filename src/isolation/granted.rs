//! Reaching a path through the mount that granted it, which allows no more than the grant does.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::common::dir::Dir;
use crate::sys::link_to;

#[derive(Clone)]
pub struct Granted {
    pub inside: PathBuf,
    pub mount: Arc<OwnedFd>,
    pub writable: bool,
}

impl Granted {
    /// Follows no symlink: the kernel has resolved those in the run's view already.
    pub fn open(&self, path: &Path, flags: OFlags, mode: Mode) -> io::Result<File> {
        let within = path.strip_prefix(&self.inside).map_err(|_| Errno::XDEV)?;
        let flags = flags | OFlags::CLOEXEC;
        let opened = if within == Path::new("") {
            // The mount may be of one file, which has no `.`.
            rustix::fs::open(link_to(&*self.mount), flags, mode)
        } else {
            Dir::beneath(&self.mount).open_with_mode(within, flags | OFlags::NOFOLLOW, mode)
        };
        Ok(opened?.into())
    }

    pub fn parent_of<'a>(&self, path: &'a Path) -> io::Result<(File, &'a OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        Ok((
            self.open(parent, OFlags::PATH | OFlags::DIRECTORY, Mode::empty())?,
            name,
        ))
    }
}
