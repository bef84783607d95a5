//! Signals as data: blocked, and read from a descriptor.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::process::{Pid, Signal};

use super::checked;

/// A set of blocked signals.
#[derive(Clone, Copy)]
pub struct Mask(libc::sigset_t);

/// What a process that stands in for a command passes on to it, or acts on.
pub const FORWARDED: [Signal; 10] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::TSTP,
    Signal::CONT,
    Signal::WINCH,
];

impl Mask {
    pub fn of(signals: &[Signal]) -> Self {
        let mut set = MaybeUninit::uninit();
        // SAFETY: `sigemptyset` initialises the whole set before anything reads it.
        unsafe {
            libc::sigemptyset(set.as_mut_ptr());
            for signal in signals {
                libc::sigaddset(set.as_mut_ptr(), signal.as_raw());
            }
            Self(set.assume_init())
        }
    }

    pub fn all() -> Self {
        let mut all = Self::of(&[]);
        // SAFETY: it writes only within the set.
        unsafe { libc::sigfillset(&mut all.0) };
        all
    }

    /// Blocks these too in this thread, and returns what was blocked before.
    pub fn block(&self) -> Self {
        self.apply(libc::SIG_BLOCK)
    }

    pub fn unblock(&self) -> Self {
        self.apply(libc::SIG_UNBLOCK)
    }

    /// Blocks exactly these.
    pub fn restore(&self) {
        self.apply(libc::SIG_SETMASK);
    }

    fn apply(&self, how: libc::c_int) -> Self {
        let mut before = Self::of(&[]);
        // SAFETY: both sets are initialised, and a mask has no bearing on memory.
        unsafe { libc::pthread_sigmask(how, &self.0, &mut before.0) };
        before
    }
}

/// Where blocked signals arrive.
pub struct Signals(OwnedFd);

pub struct Received {
    pub signal: Signal,
    /// Sent by the terminal, which addresses a whole process group.
    pub from_kernel: bool,
    pub sender: Option<Pid>,
}

impl Signals {
    pub fn new(blocked: &Mask) -> io::Result<Self> {
        let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
        // SAFETY: the set is initialised.
        let fd = checked(unsafe { libc::signalfd(-1, &blocked.0, flags) })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd as i32) }))
    }

    /// The next pending signal, without waiting.
    pub fn take(&self) -> Option<Received> {
        let mut record = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut record).ok()?;
        let (fields, _) = record.as_chunks::<4>();
        let [number, _errno, code, sender] =
            [0, 1, 2, 3].map(|index| i32::from_ne_bytes(fields[index]));
        Some(Received {
            signal: Signal::from_named_raw(number)?,
            from_kernel: code == libc::SI_KERNEL,
            sender: Pid::from_raw(sender.max(0)),
        })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Undoes an inherited "ignore", or the handler that Rust's runtime installed.
pub fn use_default_action(signal: Signal) {
    // SAFETY: the default action runs no code in this process.
    unsafe { libc::signal(signal.as_raw(), libc::SIG_DFL) };
}

/// Ends this process as the signal would by default. Returns if that does not end it.
pub fn die_of(signal: Signal) {
    use_default_action(signal);
    Mask::of(&[signal]).unblock();
    let _ = rustix::process::kill_process(rustix::process::getpid(), signal);
}
