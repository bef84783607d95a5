//! Making and ending processes.

use std::io;
use std::os::fd::RawFd;

/// Runs `work` in a process that outlives this one and holds none of its descriptors.
pub fn detach(work: impl FnOnce()) -> io::Result<()> {
    // SAFETY: the child has one thread. glibc's fork leaves the allocator usable there, and
    // `work` takes no other lock. It leaves by `_exit`, so no closed descriptor is dropped.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => {
            close_range(0, RawFd::MAX);
            let _ = rustix::process::setsid();
            work();
            exit_now(0)
        }
        _ => Ok(()),
    }
}

/// Ends a child without running destructors or flushing its parent's buffers.
pub fn exit_now(status: u8) -> ! {
    // SAFETY: `_exit` touches no memory of this process.
    unsafe { libc::_exit(status.into()) }
}

fn close_range(first: RawFd, last: RawFd) -> bool {
    // SAFETY: callers are children that never return to the owners of these descriptors.
    unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) == 0 }
}
