//! Opening paths that a run may have planted symlinks in. The only caller of `openat2`.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};
use rustix::path::Arg;

/// A directory, with the limits on paths that start from it. A symlink on the way fails with
/// ELOOP and a way out with EXDEV, so that neither can be mistaken for a missing file.
#[derive(Clone, Copy)]
pub struct Dir<'a> {
    fd: BorrowedFd<'a>,
    limits: ResolveFlags,
}

impl<'a> Dir<'a> {
    /// For absolute paths that were resolved before, so that any symlink in one is new.
    pub const HOST: Dir<'static> = Dir {
        fd: CWD,
        limits: ResolveFlags::NO_SYMLINKS,
    };

    /// No symlink is followed, and no path leaves the directory.
    pub fn beneath(directory: &'a impl AsFd) -> Self {
        Self::around(directory).and(ResolveFlags::BENEATH)
    }

    /// No symlink is followed, but `..` is.
    pub fn around(directory: &'a impl AsFd) -> Self {
        let fd = directory.as_fd();
        Self { fd, ..Dir::HOST }
    }

    /// As a process of the run would resolve a path, but for the links in `/proc`.
    pub fn following_symlinks(directory: &'a impl AsFd) -> Self {
        let (fd, limits) = (directory.as_fd(), ResolveFlags::NO_MAGICLINKS);
        Self { fd, limits }
    }

    pub fn on_one_mount(self) -> Self {
        self.and(ResolveFlags::NO_XDEV)
    }

    fn and(self, limit: ResolveFlags) -> Self {
        let limits = self.limits | limit;
        Self { limits, ..self }
    }

    pub fn open(self, path: impl Arg + Copy, flags: OFlags) -> Result<OwnedFd> {
        self.open_with_mode(path, flags, Mode::empty())
    }

    /// For a path with no `..`, where EAGAIN means that a run holds a lease on the file.
    #[expect(clippy::disallowed_methods)]
    pub fn open_unless_leased(self, path: impl Arg, flags: OFlags) -> Result<OwnedFd> {
        let flags = flags | OFlags::CLOEXEC | OFlags::NONBLOCK;
        rustix::fs::openat2(self.fd, path, flags, Mode::empty(), self.limits)
    }

    #[expect(clippy::disallowed_methods)]
    pub fn open_with_mode(
        self,
        path: impl Arg + Copy,
        flags: OFlags,
        mode: Mode,
    ) -> Result<OwnedFd> {
        loop {
            match rustix::fs::openat2(self.fd, path, flags | OFlags::CLOEXEC, mode, self.limits) {
                // The kernel gives up when a rename races with `..`.
                Err(Errno::AGAIN | Errno::INTR) => {}
                other => return other,
            }
        }
    }

    /// Opens a regular file. Whatever else has taken its place neither blocks nor is read.
    pub fn regular_file(self, path: impl Arg + Copy) -> io::Result<File> {
        let file = File::from(self.open(path, OFlags::NONBLOCK | OFlags::NOCTTY)?);
        match file.metadata()?.is_file() {
            true => Ok(file),
            false => Err(io::Error::other("it is not a regular file")),
        }
    }
}
