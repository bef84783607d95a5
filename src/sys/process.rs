//! Making processes and threads.

use std::ffi::{CString, OsStr, c_char, c_int, c_void};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::thread::JoinHandleExt;
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, getegid, geteuid};
use rustix::thread::{CapabilitySet, UnshareFlags};

use super::checked;
use super::id_maps::IdMaps;
use super::signal::Mask;

/// Runs `work` in a forked child, which exits with what it returns. It fails while this process
/// has another thread, whose locks the child would find held for ever.
pub fn fork(work: impl FnOnce() -> u8) -> io::Result<Pid> {
    await_single_thread()?;
    // SAFETY: this is the only thread, so the copy is consistent. The child never returns.
    let pid = checked(unsafe { libc::fork() })?;
    Ok(Pid::from_raw(pid as i32).unwrap_or_else(|| {
        // Unwinding would carry the child into its parent's code.
        let status = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        // SAFETY: `_exit` touches no memory, and flushes none of the parent's buffers.
        unsafe { libc::_exit(status.map_or(libc::EXIT_FAILURE, c_int::from)) }
    }))
}

/// A thread that has been joined is still counted until the kernel has finished with it.
pub fn await_single_thread() -> io::Result<()> {
    const EXIT_TIMEOUT: Duration = Duration::from_secs(10);
    let start = Instant::now();
    // The directory has a link for each thread, and two of its own.
    while rustix::fs::stat("/proc/self/task")?.st_nlink > 3 {
        if start.elapsed() > EXIT_TIMEOUT {
            return Err(io::Error::other("another thread is running"));
        }
        std::thread::sleep(Duration::from_micros(50));
    }
    Ok(())
}

/// Starts this program afresh, with `title` for its `argv[0]`, in a session of its own and in new
/// `namespaces`. It gets no memory, no descriptor but `streams`, and no variable but the loader's.
/// In new namespaces it keeps its capabilities, which in a new user namespace are all.
pub fn reexec(
    title: &str,
    arguments: &[&OsStr],
    streams: [BorrowedFd<'_>; 3],
    namespaces: UnshareFlags,
) -> io::Result<Pid> {
    let exec = Exec::new(title, arguments, streams, namespaces)?;
    let (pid, outcome) = exec.start(&mut stack(), 0)?;
    outcome.map(|()| pid).inspect_err(|_| reap(pid))
}

/// The same from within a new user namespace that maps the user alone. This process stays outside
/// that namespace, and gets a handle on it.
pub fn reexec_in_user_namespace(
    title: &str,
    streams: [BorrowedFd<'_>; 3],
    namespaces: UnshareFlags,
) -> io::Result<(Pid, OwnedFd)> {
    let (exec, mut inner_stack) = (Exec::new(title, &[], streams, namespaces)?, stack());
    let ids = (geteuid(), getegid());
    let (maps, mut started) = (IdMaps::new(ids, ids), None);
    let mut go_between = || {
        maps.write()?;
        let handle = rustix::fs::open(c"/proc/self/ns/user", OFlags::CLOEXEC, Mode::empty())?;
        started = Some((exec.start(&mut inner_stack, libc::CLONE_PARENT)?, handle));
        Ok(())
    };
    let flags = libc::CLONE_NEWUSER | libc::CLONE_FILES;
    // SAFETY: it only makes system calls, and the descriptor that it opens is this process's.
    let (middle, outcome) = unsafe { vfork(&mut stack(), flags, &mut go_between) }?;
    reap(middle);
    let ((pid, outcome), handle) = outcome.and_then(|()| Ok(started.ok_or(Errno::CHILD)?))?;
    outcome.map(|()| (pid, handle)).inspect_err(|_| reap(pid))
}

/// Has a child make a user namespace and map the user into it.
pub(super) fn try_user_namespace() -> io::Result<()> {
    let ids = (geteuid(), getegid());
    let maps = IdMaps::new(ids, ids);
    // SAFETY: it only makes system calls.
    let (child, outcome) =
        unsafe { vfork(&mut stack(), libc::CLONE_NEWUSER, &mut || maps.write()) }?;
    reap(child);
    outcome
}

fn reap(child: Pid) {
    let _ = rustix::process::waitpid(Some(child), WaitOptions::empty());
}

fn stack() -> Vec<u128> {
    Vec::with_capacity(4 << 10)
}

/// Runs `work` in a child that shares this memory, until it returns or executes a program. It
/// starts with every signal blocked, since no handler of this process's may run in it.
///
/// # Safety
/// `work` takes no lock, and so allocates nothing.
unsafe fn vfork(
    stack: &mut Vec<u128>,
    flags: c_int,
    work: &mut dyn FnMut() -> io::Result<()>,
) -> io::Result<(Pid, io::Result<()>)> {
    type Shared<'a> = (&'a mut dyn FnMut() -> io::Result<()>, io::Result<()>);
    extern "C" fn start(shared: *mut c_void) -> c_int {
        // SAFETY: only `vfork` names this function. It passes this type, and is suspended.
        let (work, outcome) = unsafe { &mut *shared.cast::<Shared>() };
        *outcome = work();
        libc::EXIT_FAILURE
    }
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let flags = flags | libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    let (mask, mut shared): (_, Shared) = (Mask::all().block(), (work, Ok(())));
    // SAFETY: the stack is aligned and the child's alone, and CLONE_VFORK suspends this thread
    // until the child has finished with it and with `shared`.
    let pid = checked(unsafe { libc::clone(start, top.cast(), flags, (&raw mut shared).cast()) });
    mask.restore();
    Ok((Pid::from_raw(pid? as i32).ok_or(Errno::CHILD)?, shared.1))
}

/// What the child of `reexec` needs, made beforehand since it cannot allocate.
struct Exec<'a> {
    /// These two point into `_strings`.
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    _strings: (Vec<CString>, Option<CString>),
    streams: [BorrowedFd<'a>; 3],
    namespaces: UnshareFlags,
    mask: Mask,
}

impl<'a> Exec<'a> {
    fn new(
        title: &str,
        arguments: &[&OsStr],
        streams: [BorrowedFd<'a>; 3],
        namespaces: UnshareFlags,
    ) -> io::Result<Self> {
        let words = [title.as_ref()]
            .into_iter()
            .chain(arguments.iter().copied());
        let words: Vec<_> =
            (words.map(|it: &OsStr| CString::new(it.as_bytes()))).collect::<Result<_, _>>()?;
        let libraries = std::env::var_os("LD_LIBRARY_PATH")
            .map(|path| CString::new([b"LD_LIBRARY_PATH=", path.as_bytes()].concat()))
            .transpose()?;
        let pointers = |strings: &[CString]| {
            let pointers = strings.iter().map(|string| string.as_ptr());
            pointers.chain([std::ptr::null()]).collect()
        };
        Ok(Self {
            arguments: pointers(&words),
            environment: pointers(libraries.as_slice()),
            _strings: (words, libraries),
            streams,
            namespaces: namespaces - UnshareFlags::FILES - UnshareFlags::FS,
            mask: Mask::of(&[]).block(),
        })
    }

    /// Returns the child, and why it has ended if it could not execute the program.
    fn start(&self, stack: &mut Vec<u128>, flags: c_int) -> io::Result<(Pid, io::Result<()>)> {
        let flags = (flags | self.namespaces.bits() as c_int) & !libc::CLONE_FILES;
        // SAFETY: `run` takes no lock, and the child has its own descriptor table.
        unsafe { vfork(stack, flags, &mut || self.run()) }
    }

    /// # Safety
    /// The caller has a descriptor table of its own, and runs no owner of a descriptor afterwards.
    unsafe fn run(&self) -> io::Result<()> {
        rustix::process::setsid()?;
        if !self.namespaces.is_empty() {
            keep_capabilities_across_exec()?;
        }
        // SAFETY: as the caller promises, and the pointers are to this value's own C strings.
        unsafe {
            for (number, stream) in (0..).zip(self.streams) {
                checked(libc::dup2(stream.as_raw_fd(), number))?;
            }
            close_range(3, RawFd::MAX)?;
            self.mask.restore();
            let program = c"/proc/self/exe".as_ptr();
            checked(libc::execve(
                program,
                self.arguments.as_ptr(),
                self.environment.as_ptr(),
            ))
            .map(drop)
        }
    }
}

/// Only uid 0 keeps its capabilities otherwise.
fn keep_capabilities_across_exec() -> rustix::io::Result<()> {
    let mut sets = rustix::thread::capabilities(None)?;
    sets.inheritable = sets.permitted;
    rustix::thread::set_capabilities(None, sets)?;
    let each = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    each.filter(|&one| sets.permitted.contains(one))
        .try_for_each(|one| rustix::thread::configure_capability_in_ambient_set(one, true))
}

/// # Safety
/// Nothing that uses this descriptor table may own or borrow a descriptor in the range.
unsafe fn close_range(first: RawFd, last: RawFd) -> io::Result<()> {
    // SAFETY: as the caller promises.
    checked(unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) }).map(drop)
}

/// Starts a thread with a descriptor table of its own, which holds the standard three and
/// `socket`. A thread that waits on the gate cannot be killed, and must not keep the gate's device
/// open when the rest of the process is.
///
/// `work` is no closure, so it can capture no descriptor of the process's and return none: they
/// travel over `socket`. No static of this crate holds one.
pub fn spawn_with_own_descriptors(
    socket: OwnedFd,
    work: fn(OwnedFd),
) -> io::Result<JoinHandle<()>> {
    let (number, (report, reported)) = (socket.as_raw_fd(), mpsc::sync_channel(1));
    let thread = std::thread::Builder::new().spawn(move || {
        // SAFETY: this thread holds no descriptor yet. The parent keeps `socket` open until the
        // report, so the new table has a copy under the same number, which nothing else owns.
        let own = unsafe {
            (rustix::thread::unshare_unsafe(UnshareFlags::FILES).map_err(io::Error::from))
                .and_then(|()| {
                    if number > 3 {
                        close_range(3, number - 1)
                    } else {
                        Ok(())
                    }
                })
                .and_then(|()| close_range(number + 1, RawFd::MAX))
                .map(|()| std::os::fd::FromRawFd::from_raw_fd(number))
        };
        match own {
            Ok(socket) => report.send(Ok(())).map_or((), |()| work(socket)),
            Err(error) => drop(report.send(Err(error))),
        }
    })?;
    reported.recv().map_err(io::Error::other)??;
    Ok(thread)
}

/// Starts a thread that runs on any core but the caller's, until it resets its affinity. Left to
/// itself, the kernel often queues a new thread behind its maker for longer than a start takes.
pub fn spawn_on_other_core<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    let (placed, is_placed) = mpsc::sync_channel::<()>(0);
    let thread = std::thread::Builder::new().spawn(move || {
        let _ = is_placed.recv();
        work()
    })?;
    // SAFETY: all zeroes is an empty set, the calls get its true size, and the thread's handle is
    // alive. If they fail, as with one core, the thread stays where it is.
    unsafe {
        let mut cores: libc::cpu_set_t = std::mem::zeroed();
        let (size, own) = (size_of_val(&cores), rustix::thread::sched_getcpu());
        if libc::sched_getaffinity(0, size, &mut cores) == 0 && own < 8 * size {
            libc::CPU_CLR(own, &mut cores);
            libc::pthread_setaffinity_np(thread.as_pthread_t() as _, size, &cores);
        }
    }
    drop(placed);
    Ok(thread)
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

/// The soft and the hard limit of another process.
pub fn limit_of(process: Pid, resource: u32) -> rustix::io::Result<(u64, u64)> {
    let mut limit = libc::rlimit64 {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: the kernel sets no limit, and writes one `rlimit64` to a live local.
    let read = unsafe {
        libc::prlimit64(
            process.as_raw_pid(),
            resource as _,
            std::ptr::null(),
            &mut limit,
        )
    };
    checked(read).map_err(|_| Errno::SRCH)?;
    Ok((limit.rlim_cur, limit.rlim_max))
}

/// Has the program inherit `file` where systemd would put a socket.
pub fn pass_as_descriptor_3(command: &mut std::process::Command, file: OwnedFd) {
    use std::os::unix::process::CommandExt;
    // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock. It runs
    // just before `exec`, so whatever owned descriptor 3 is not used again unless that fails, and
    // then finds an open descriptor still.
    unsafe {
        command.pre_exec(move || {
            checked(libc::dup2(file.as_raw_fd(), 3))?;
            checked(libc::fcntl(3, libc::F_SETFD, 0)).map(drop)
        })
    };
}
