//! Installing a seccomp filter, and answering the calls that it pauses.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

pub use libc::sock_filter as Instruction;
use rustix::io::Errno;
use rustix::process::Pid;

use super::checked;

pub fn install(program: &[Instruction]) -> io::Result<()> {
    set_filter(program, 0).map(drop)
}

/// Installs a filter that pauses some calls, and returns where they can be answered.
pub fn install_with_listener(program: &[Instruction]) -> io::Result<OwnedFd> {
    let listen = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    // From Linux 5.19, a call that is being looked at is not interrupted by harmless signals.
    let fd = match set_filter(
        program,
        listen | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV,
    ) {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => set_filter(program, listen),
        other => other,
    }?;
    // SAFETY: with this flag the result is a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

fn set_filter(program: &[Instruction], flags: libc::c_ulong) -> io::Result<i64> {
    let header = libc::sock_fprog {
        len: program.len().try_into().map_err(io::Error::other)?,
        filter: program.as_ptr().cast_mut(),
    };
    // SAFETY: the kernel copies `len` instructions during the call, and writes to none.
    checked(unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &header,
        )
    })
}

pub struct Listener(OwnedFd);

/// A paused system call. Its arguments may point into memory that the caller can still change.
#[derive(Clone, Copy)]
pub struct Call {
    pub id: u64,
    pub thread: Pid,
    pub number: i64,
    pub arguments: [u64; 6],
}

#[derive(Clone, Copy)]
pub enum Verdict {
    Continue,
    /// Return 0 without running the call.
    Done,
    /// Return this without running it.
    Return(i64),
    Fail(Errno),
}

impl Listener {
    pub fn new(fd: OwnedFd) -> Self {
        const SET_FLAGS: libc::Ioctl = 0x4008_2104;
        const SYNC_WAKE_UP: u64 = 1;
        // SAFETY: the argument is a number, not an address. Kernels before 6.6 refuse it, and
        // only switch between the caller and the listener more slowly.
        unsafe { libc::ioctl(fd.as_raw_fd(), SET_FLAGS, SYNC_WAKE_UP) };
        Self(fd)
    }

    /// Takes the call that `poll` announced. `None` if its caller has left meanwhile.
    pub fn receive(&self) -> Option<Call> {
        // SAFETY: the structure holds only integers, and the kernel demands that it be zeroed.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request takes a `seccomp_notif`.
        unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) }?;
        Some(Call {
            id: call.id,
            thread: Pid::from_raw(call.pid as i32)?,
            number: call.data.nr.into(),
            arguments: call.data.args,
        })
    }

    /// Whether the caller still waits, so that what was read by its process id was its own.
    pub fn is_waiting(&self, call: &Call) -> bool {
        // SAFETY: this request takes a `u64`.
        unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { call.id }) }.is_some()
    }

    pub fn answer(&self, call_id: u64, verdict: Verdict) {
        let (error, flags) = match verdict {
            Verdict::Continue => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Verdict::Done | Verdict::Return(_) => (0, 0),
            Verdict::Fail(errno) => (-errno.raw_os_error(), 0),
        };
        let mut response = libc::seccomp_notif_resp {
            id: call_id,
            val: if let Verdict::Return(value) = verdict {
                value
            } else {
                0
            },
            error,
            flags,
        };
        // SAFETY: this request takes a `seccomp_notif_resp`.
        unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) };
    }

    /// Has the call return a copy of `file`: under `number`, or else under the lowest that is free.
    pub fn answer_with(
        &self,
        call_id: u64,
        file: BorrowedFd<'_>,
        number: Option<u32>,
        closes_on_exec: bool,
    ) -> Result<(), Errno> {
        let place = number.map_or(0, |_| libc::SECCOMP_ADDFD_FLAG_SETFD);
        let addition = libc::seccomp_notif_addfd {
            id: call_id,
            flags: (libc::SECCOMP_ADDFD_FLAG_SEND | place) as u32,
            srcfd: file.as_raw_fd() as u32,
            newfd: number.unwrap_or(0),
            newfd_flags: if closes_on_exec {
                libc::O_CLOEXEC as u32
            } else {
                0
            },
        };
        let request = libc::SECCOMP_IOCTL_NOTIF_ADDFD;
        // SAFETY: this request reads a `seccomp_notif_addfd`, and changes only the caller's table.
        let added = checked(unsafe { libc::ioctl(self.0.as_raw_fd(), request, &addition) });
        (added.map(drop)).map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))
    }

    /// # Safety
    /// `T` is the type that `request` takes.
    unsafe fn control<T>(&self, request: libc::Ioctl, argument: &mut T) -> Option<()> {
        // SAFETY: as the caller promises.
        (unsafe { libc::ioctl(self.0.as_raw_fd(), request, argument) } == 0).then_some(())
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
