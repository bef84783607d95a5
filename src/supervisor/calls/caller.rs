//! Looking into the process that made a paused call. It can change what is seen here before the
//! call goes on, so no wall may rest on it.

use std::ffi::OsString;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags};
use rustix::thread::CapabilitySet;

use crate::common::dir::Dir;
use crate::sys::process::read_memory;
use crate::sys::seccomp::{Call, Listener};

/// The one capability that the thread works with.
pub const READING_MEMORY: CapabilitySet = CapabilitySet::SYS_PTRACE;

const PAGE: usize = 4096;

pub struct Caller<'a> {
    pub call: Call,
    pub listener: &'a Listener,
    /// The host's `/proc`, whose process ids are the ones that calls carry.
    pub proc: &'a OwnedFd,
}

impl Caller<'_> {
    pub fn is_waiting(&self) -> bool {
        self.listener.is_waiting(&self.call)
    }

    /// A C string, cut off after a page or two, which is longer than any path.
    pub fn string_at(&self, address: u64) -> Option<OsString> {
        let mut bytes = Vec::new();
        while bytes.len() < PAGE {
            // Never across the end of a page, since the next may not exist.
            let start = address.checked_add(bytes.len() as u64)?;
            let chunk = &mut [0; PAGE][start as usize % PAGE..];
            read_memory(self.call.thread, start, chunk).ok()?;
            let end = memchr::memchr(0, chunk);
            bytes.extend(&chunk[..end.unwrap_or(chunk.len())]);
            if end.is_some() {
                break;
            }
        }
        Some(OsString::from_vec(bytes))
    }

    /// The first of a null-terminated array of C strings.
    pub fn strings_at(&self, array: u64, most: usize) -> Vec<OsString> {
        let string = |index: usize| {
            let mut address = [0; 8];
            read_memory(
                self.call.thread,
                array.checked_add(8 * index as u64)?,
                &mut address,
            )
            .ok()?;
            self.string_at(u64::from_ne_bytes(address))
        };
        (0..most).map_while(string).collect()
    }

    /// A handle to `path` as the caller would find it from its descriptor `base`.
    pub fn open(&self, base: u64, path: &Path) -> Option<OwnedFd> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let find = |base: BorrowedFd<'_>| Dir::following_symlinks(&base).open(path, flags).ok();
        if path.is_absolute() {
            return find(CWD);
        }
        let base = rustix::fs::openat(self.proc, self.link_to(base), flags, Mode::empty()).ok()?;
        if path == Path::new("") {
            Some(base)
        } else {
            find(base.as_fd())
        }
    }

    /// Where `file` is in the view.
    pub fn path_of(&self, file: &OwnedFd) -> Option<PathBuf> {
        let link = format!("thread-self/fd/{}", file.as_raw_fd());
        let path = rustix::fs::readlinkat(self.proc, link, Vec::new()).ok()?;
        Some(OsString::from_vec(path.into_bytes()).into())
    }

    pub fn name(&self) -> String {
        crate::questions::name_of(self.proc, self.call.thread.as_raw_pid() as u32)
    }

    fn link_to(&self, descriptor: u64) -> String {
        let thread = self.call.thread.as_raw_pid();
        match descriptor as i32 {
            libc::AT_FDCWD => format!("{thread}/cwd"),
            number => format!("{thread}/fd/{number}"),
        }
    }
}
