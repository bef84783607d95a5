//! Making and ending processes.

use std::ffi::{c_char, c_int, c_void};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use rustix::process::Pid;
use rustix::thread::UnshareFlags;

use super::checked;

/// Runs `work` in a process that outlives this one and holds none of its descriptors.
pub fn detach(work: impl FnOnce()) -> io::Result<()> {
    let child = spawn(|| {
        close_range(0, RawFd::MAX);
        work();
        0
    })?;
    // Out of the terminal's foreground before this process can exit and have it hung up.
    Ok(rustix::process::setpgid(Some(child), Some(child))?)
}

/// Runs `work` in a child, which exits with what it returns. `work` must take no lock that
/// another thread may hold, but for the allocator's.
pub fn spawn(work: impl FnOnce() -> u8) -> io::Result<Pid> {
    // SAFETY: glibc's fork leaves the allocator usable in the child, which never returns.
    let pid = checked(unsafe { libc::fork() })?;
    Ok(become_child_or_return(pid, work))
}

/// The same in new namespaces. No other thread may be running: the allocator's locks are copied
/// as they are.
pub fn spawn_in(namespaces: UnshareFlags, work: impl FnOnce() -> u8) -> io::Result<Pid> {
    let flags = libc::c_ulong::from(namespaces.bits() | libc::SIGCHLD as u32);
    // SAFETY: without CLONE_VM or a new stack this is a fork, and the child never returns.
    let pid =
        checked(unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) })?;
    Ok(become_child_or_return(pid, work))
}

/// Runs `work`, which is to end in `exec`, in a child that borrows this process's memory. Returns
/// once it has executed or exited. The caller has one thread and no signal handler, and must not
/// rely afterwards on anything that `work` held at its `exec`, such as the environment.
pub fn spawn_in_this_memory<Work: FnOnce() -> u8>(work: Work) -> io::Result<Pid> {
    extern "C" fn run<Work: FnOnce() -> u8>(work: *mut c_void) -> c_int {
        // SAFETY: it points to the `Option` below, whose owner is suspended.
        let work = unsafe { &mut *work.cast::<Option<Work>>() };
        work.take().map_or(125, |work| work().into())
    }

    let mut work = Some(work);
    let mut stack = Vec::<u128>::with_capacity(16 * 1024);
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the stack is aligned and the child's alone. CLONE_VFORK suspends the only thread
    // for as long as the child uses this memory, so the two never run in it at once.
    let pid =
        checked(unsafe { libc::clone(run::<Work>, top.cast(), flags, (&raw mut work).cast()) })?;
    Pid::from_raw(pid as i32).ok_or(io::ErrorKind::Other.into())
}

fn become_child_or_return(pid: i64, work: impl FnOnce() -> u8) -> Pid {
    Pid::from_raw(pid as i32).unwrap_or_else(|| {
        // Unwinding would carry the child into its parent's code.
        let status = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or(125);
        // SAFETY: `_exit` touches no memory, and flushes none of the parent's buffers.
        unsafe { libc::_exit(status.into()) }
    })
}

/// Closes every descriptor but the standard three and `kept`. Only for a child of `spawn`, which
/// never returns to the owners of the others, and must not use them itself afterwards.
pub fn close_all_but(kept: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut kept: Vec<RawFd> = kept.iter().map(AsRawFd::as_raw_fd).collect();
    kept.sort_unstable();
    let mut first = 3;
    for next in kept.into_iter().chain([RawFd::MAX]) {
        if next > first && !close_range(first, next - 1) {
            return Err(io::Error::last_os_error());
        }
        first = first.max(next.saturating_add(1));
    }
    Ok(())
}

fn close_range(first: RawFd, last: RawFd) -> bool {
    // SAFETY: callers are children that never return to the owners of these descriptors.
    unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) == 0 }
}

/// Erases what `/proc/PID/environ` and `cmdline` show of this process, leaving `title`.
/// Only for a child of `spawn`: it has one thread.
pub fn erase_environment_and_arguments(title: &str) {
    unsafe extern "C" {
        static environ: *const *mut c_char;
        static program_invocation_name: *mut c_char;
    }
    let length: usize = std::env::args_os().map(|word| word.len() + 1).sum();
    // SAFETY: the kernel laid the arguments end to end in writable memory, `length` bytes from
    // the first, and `environ` lists writable C strings up to a null pointer. Rust hands out
    // copies of both, so no reference to them exists, and there is no other thread.
    unsafe {
        let arguments = std::slice::from_raw_parts_mut(program_invocation_name.cast(), length);
        arguments.fill(0u8);
        let shown = title.len().min(length.saturating_sub(1));
        arguments[..shown].copy_from_slice(&title.as_bytes()[..shown]);
        let mut entry = environ;
        while !entry.is_null() && !(*entry).is_null() {
            (*entry).write_bytes(0, libc::strlen(*entry));
            entry = entry.add(1);
        }
    }
}

/// Gives the calling thread a root, a working directory and, if asked, namespaces of its own.
pub fn separate_thread(namespaces: UnshareFlags) -> io::Result<()> {
    enter_new(namespaces | UnshareFlags::FS)
}

/// Moves the calling thread into new namespaces.
pub fn enter_new(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table can invalidate what Rust code holds.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces - UnshareFlags::FILES) }?)
}

/// Gives the calling thread a descriptor table of its own, with only the standard three and `kept`.
/// A thread that waits on the gate cannot be killed, and must not keep the gate's device open when
/// the rest of the process is. From here it must use no other descriptor of the process's, and hand
/// none that it opens to another thread.
pub fn keep_in_this_thread(kept: &[BorrowedFd<'_>]) -> io::Result<()> {
    // SAFETY: each kept number names the same file in both tables, and the caller confines itself
    // to those and to its own.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FILES) }?;
    close_all_but(kept)
}

/// Copies from another process. Stops short where its memory ends.
pub fn read_memory(pid: Pid, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec {
        iov_base: buffer.as_mut_ptr().cast(),
        iov_len: buffer.len(),
    };
    let remote = libc::iovec {
        iov_base: address as *mut _,
        iov_len: buffer.len(),
    };
    // SAFETY: the kernel writes only within `buffer`; `address` is never read in this process.
    let copied = unsafe { libc::process_vm_readv(pid.as_raw_pid(), &local, 1, &remote, 1, 0) };
    checked(copied as i64).map(|copied| copied as usize)
}
