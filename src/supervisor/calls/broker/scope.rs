//! What the broker may do for a run, and how it finds what a call names.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::Pid;

use crate::common::dir::Dir;
use crate::net::Brokered;
use crate::supervisor::calls::caller::Caller;
use crate::sys::seccomp::{Call, Listener, Verdict};

/// Each takes a thread.
const MOST_WAITING_CALLS: usize = 512;
/// How programs name their own descriptors as paths.
const OWN_DESCRIPTORS: [&str; 3] = ["/proc/self/fd", "/proc/thread-self/fd", "/dev/fd"];

#[derive(Clone)]
pub struct Scope {
    pub init: Pid,
    /// Where the run may change a file's metadata, and make a socket.
    pub writable: Vec<PathBuf>,
    /// Sockets that it may connect to, and directories of them.
    pub sockets: Vec<PathBuf>,
    /// Stands for `/dev/shm`. The run has no right to it of its own.
    pub shared_memory: PathBuf,
    /// Begins the name of each of its abstract sockets.
    pub abstract_prefix: Vec<u8>,
    pub network: Brokered,
    /// Whether to tell of servers that it starts, and of the host's that it looks for.
    pub tells_of_listening: bool,
    pub explains: bool,
}

pub enum Reply {
    Now(Verdict),
    /// The call returns a new descriptor: under that number if there is one, and perhaps with
    /// close-on-exec.
    Descriptor(OwnedFd, Option<u32>, bool),
    /// Somebody else will answer.
    Later,
}

impl Reply {
    pub const DONE: Result<Self> = Ok(Self::Now(Verdict::Done));
    /// Only where no wall rests on what the broker has seen, or that was all in registers.
    pub const CONTINUE: Result<Self> = Ok(Self::Now(Verdict::Continue));
}

pub struct Broker {
    pub listener: Arc<Listener>,
    pub scope: Scope,
    proc: OwnedFd,
    waiting: AtomicUsize,
}

impl Broker {
    pub fn new(listener: Arc<Listener>, scope: Scope) -> io::Result<Self> {
        Ok(Self {
            listener,
            scope,
            proc: rustix::fs::open("/proc", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?,
            waiting: AtomicUsize::new(0),
        })
    }

    pub fn caller(&self, call: Call) -> Caller<'_> {
        Caller {
            call,
            listener: &self.listener,
            proc: &self.proc,
        }
    }

    pub fn reply(&self, call: &Call, reply: Result<Reply>) {
        let verdict = match reply {
            Ok(Reply::Later) => return,
            Ok(Reply::Now(verdict)) => verdict,
            Ok(Reply::Descriptor(file, number, closes_on_exec)) => {
                let give = |number| {
                    (self.listener).answer_with(call.id, file.as_fd(), number, closes_on_exec)
                };
                // The number may be past the caller's limit.
                match give(number).or_else(|errno| number.map_or(Err(errno), |_| give(None))) {
                    Ok(()) => return,
                    Err(errno) => Verdict::Fail(errno),
                }
            }
            Err(errno) => Verdict::Fail(errno),
        };
        self.listener.answer(call.id, verdict);
    }

    /// For a call that may block.
    pub fn in_background(
        self: &Arc<Self>,
        call: Call,
        work: impl FnOnce(&Caller<'_>) -> Result<Reply> + Send + 'static,
    ) -> Result<Reply> {
        let broker = self.clone();
        let answer = move || {
            broker.reply(&call, work(&broker.caller(call)));
            broker.waiting.fetch_sub(1, Relaxed);
        };
        let has_room = self.waiting.fetch_add(1, Relaxed) < MOST_WAITING_CALLS;
        if has_room && std::thread::Builder::new().spawn(answer).is_ok() {
            return Ok(Reply::Later);
        }
        self.waiting.fetch_sub(1, Relaxed);
        Err(Errno::NOBUFS)
    }
}

/// A handle to the caller's descriptor `number`, or to its working directory.
pub fn descriptor(caller: &Caller<'_>, number: u64) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let opened = rustix::fs::openat(caller.proc, caller.link_to(number), flags, Mode::empty());
    // Only while the caller waits is its process id sure to be its own.
    (opened.ok().filter(|_| caller.is_waiting())).ok_or(Errno::BADF)
}

/// A handle to `path` as the caller would find it from its descriptor `base`.
pub fn resolve(caller: &Caller<'_>, base: u64, path: &Path, follows: bool) -> Result<OwnedFd> {
    let flags = if follows {
        OFlags::PATH
    } else {
        OFlags::PATH | OFlags::NOFOLLOW
    };
    let own = OWN_DESCRIPTORS.iter().find_map(|own| {
        let mut rest = path.strip_prefix(own).ok()?.iter();
        Some((rest.next()?.to_str()?.parse().ok()?, rest.as_path()))
    });
    match own.unwrap_or((base, path)) {
        (_, path) if path.is_absolute() => Dir::following_symlinks(&CWD).open(path, flags),
        (base, path) if path.as_os_str().is_empty() && own.is_some() => descriptor(caller, base),
        (base, path) => Dir::following_symlinks(&descriptor(caller, base)?).open(path, flags),
    }
}

/// Whether `file` is one of `places`, or lies beneath one. Landlock keeps a run from linking or
/// moving anything there from elsewhere.
pub fn is_within(caller: &Caller<'_>, file: &OwnedFd, places: &[PathBuf]) -> bool {
    (caller.path_of(file)).is_some_and(|path| places.iter().any(|place| path.starts_with(place)))
}

pub fn errno_of(error: &io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::IO)
}
