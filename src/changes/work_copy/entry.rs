//! One name in a work copy, for `replace` to change under a live run.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::changes::access::handle;
use crate::changes::copy::{Place, timestamps};
use crate::changes::limits::MERGED_SIZE;
use crate::changes::overwrite::overwrite_open;
use crate::changes::replace::LiveEntry;
use crate::changes::side::Side;
use crate::common::error::OrLog;
use crate::common::tree::{Node, Time};
use crate::sys::{Lease, link_to};

pub struct CopyEntry<'a> {
    pub parent: &'a OwnedFd,
    pub name: &'a OsStr,
    /// Where it is in the file system.
    pub path: &'a Path,
    /// What the index says is there.
    pub expected: Option<Node>,
    pub is_git_data: bool,
    pub records_dir: &'a Path,
}

impl CopyEntry<'_> {
    /// `None` if the file's mode or its file system allows no lease.
    fn lease_for(&self, access: OFlags) -> io::Result<Option<Lease>> {
        let take = || {
            let found = handle(self.parent, self.name, OFlags::empty())?;
            let found = found.filter(|it| Node::of(it).ok() == self.expected);
            let flags = access | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let link = link_to(found.as_ref().ok_or(Errno::AGAIN)?);
            Lease::exclusive(File::from(rustix::fs::open(link, flags, Mode::empty())?))
        };
        let lease = match take() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Err(error),
            other => other.or_log("a file of the work copy is replaced without a lease"),
        };
        self.require_unchanged().map(|()| lease)
    }
}

impl LiveEntry for CopyEntry<'_> {
    fn place(&self) -> Place<'_> {
        (self.parent.as_fd(), self.name)
    }

    fn is_git_data(&self) -> bool {
        self.is_git_data
    }

    fn require_unchanged(&self) -> io::Result<()> {
        match Node::at(self.parent, self.name)? == self.expected {
            true => Ok(()),
            false => Err(Errno::AGAIN.into()),
        }
    }

    fn is_renamed_to(&self, name: &OsStr) -> io::Result<bool> {
        let moved = Node::at(self.parent, name)?.zip(self.expected);
        Ok(moved.is_some_and(|(moved, expected)| moved.is_moved(&expected)))
    }

    fn lease(&self) -> io::Result<Option<Lease>> {
        self.lease_for(OFlags::RDONLY)
    }

    fn write_in_place(&self, new: &Side, mtime: Time) -> io::Result<Option<Node>> {
        let bytes = new.snapshot(MERGED_SIZE).ok_or(Errno::AGAIN)?;
        let Some(lease) = self.lease_for(OFlags::RDWR)? else {
            return Ok(None);
        };
        let file = lease.file();
        if rustix::fs::fstat(file)?.st_nlink > 1 {
            return Ok(None);
        }
        overwrite_open(self.records_dir, self.path, file, &bytes)?;
        rustix::fs::fchmod(file, Mode::from_raw_mode(new.mode))?;
        rustix::fs::futimens(file, &timestamps(mtime))?;
        Node::of(file).map(Some)
    }
}
