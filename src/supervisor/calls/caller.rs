//! Looking into the process that made a paused call. It can change what is seen here before the
//! call goes on, so no wall may rest on it.

use std::ffi::OsString;
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, Statx, StatxFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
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
        self.open_with(base, path, OFlags::empty())
    }

    pub fn open_with(&self, base: u64, path: &Path, how: OFlags) -> Option<OwnedFd> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let find =
            |base: BorrowedFd<'_>| Dir::following_symlinks(&base).open(path, flags | how).ok();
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

    /// The type and attributes of `path`, in one call. It may follow a link in `/proc`, so the
    /// answer can only say whether to look closer.
    pub fn glance_at(&self, base: u64, path: &Path) -> rustix::io::Result<Statx> {
        let path = Path::new(&self.link_to(base)).join(path);
        let how = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT | AtFlags::STATX_DONT_SYNC;
        rustix::fs::statx(self.proc, path, how, StatxFlags::TYPE)
    }

    /// Where `file` is in the view.
    pub fn path_of(&self, file: &OwnedFd) -> Option<PathBuf> {
        let link = Self::own_link(file);
        let path = rustix::fs::readlinkat(self.proc, link, Vec::new()).ok()?;
        Some(OsString::from_vec(path.into_bytes()).into())
    }

    /// Names one of this thread's descriptors, from the host's `/proc`.
    pub fn own_link(file: &OwnedFd) -> String {
        format!("thread-self/fd/{}", file.as_raw_fd())
    }

    pub fn read(&self, address: u64, buffer: &mut [u8]) -> rustix::io::Result<()> {
        let length = read_memory(self.call.thread, address, buffer).ok();
        (length == Some(buffer.len()))
            .then_some(())
            .ok_or(Errno::FAULT)
    }

    /// The memory is opened before the caller is seen to wait, so it cannot be another process's.
    pub fn write(&self, address: u64, bytes: &[u8]) -> rustix::io::Result<()> {
        let path = format!("{}/mem", self.call.thread.as_raw_pid());
        let memory = rustix::fs::openat(
            self.proc,
            path,
            OFlags::WRONLY | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        let written = self
            .is_waiting()
            .then(|| rustix::io::pwrite(memory, bytes, address));
        (written == Some(Ok(bytes.len())))
            .then_some(())
            .ok_or(Errno::FAULT)
    }

    /// A copy of one of the caller's descriptors.
    pub fn descriptor(&self, number: u64) -> Option<OwnedFd> {
        let process = Pid::from_raw(self.last_number(self.call.thread, "Tgid:")? as i32)?;
        let process = pidfd_open(process, PidfdFlags::empty()).ok()?;
        pidfd_getfd(process, number as i32, PidfdGetfdFlags::empty()).ok()
    }

    /// What a process is called in its own PID namespace.
    pub fn id_inside(&self, process: Pid) -> Option<u32> {
        self.last_number(process, "NSpid:")
    }

    fn last_number(&self, process: Pid, field: &str) -> Option<u32> {
        let (path, mut status) = (format!("{}/status", process.as_raw_pid()), Vec::new());
        let file = rustix::fs::openat(self.proc, path, OFlags::CLOEXEC, Mode::empty()).ok()?;
        std::fs::File::from(file).read_to_end(&mut status).ok()?;
        let status = String::from_utf8_lossy(&status);
        let numbers = status.lines().find_map(|line| line.strip_prefix(field))?;
        numbers.split_whitespace().last()?.parse().ok()
    }

    pub fn name(&self) -> String {
        crate::questions::name_of(self.proc, self.call.thread.as_raw_pid() as u32)
    }

    pub fn link_to(&self, descriptor: u64) -> String {
        let thread = self.call.thread.as_raw_pid();
        match descriptor as i32 {
            libc::AT_FDCWD => format!("{thread}/cwd"),
            number => format!("{thread}/fd/{number}"),
        }
    }
}
