//! Socket calls that have no safe wrapper, and the start of network helpers.

use std::io;
use std::net::Ipv6Addr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::c_int;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

/// Lets a socket send from an address that is not local.
pub fn set_transparent(socket: impl AsFd, is_ipv6: bool) -> io::Result<()> {
    let (level, name) = match is_ipv6 {
        true => (libc::SOL_IPV6, libc::IPV6_TRANSPARENT),
        false => (libc::SOL_IP, libc::IP_TRANSPARENT),
    };
    set_number(socket.as_fd(), level, name, 1)
}

/// In repair mode, `bind` takes a port whoever else holds it.
pub fn set_tcp_repair(socket: impl AsFd, on: bool) -> io::Result<()> {
    let mode = c_int::from(on);
    set_number(socket.as_fd(), libc::SOL_TCP, libc::TCP_REPAIR, mode)
}

/// Keeps a socket to the loopback interface. Undoing that takes CAP_NET_RAW.
pub fn bind_to_loopback(socket: impl AsFd) -> io::Result<()> {
    const LOOPBACK_INTERFACE: c_int = 1;
    let name = libc::SO_BINDTOIFINDEX;
    set_number(socket.as_fd(), libc::SOL_SOCKET, name, LOOPBACK_INTERFACE)
}

/// Makes a socket ignore every packet but those sent with the highest time to live.
pub fn ignore_ordinary_packets(socket: impl AsFd) -> io::Result<()> {
    set_number(socket.as_fd(), libc::SOL_IP, libc::IP_MINTTL, 255)
}

/// As `/proc/net/tcp` numbers the states.
pub fn tcp_state(socket: impl AsFd) -> io::Result<u8> {
    let (mut state, mut length) = (0u8, 1);
    let (socket, value) = (socket.as_fd().as_raw_fd(), (&raw mut state).cast());
    // SAFETY: the kernel writes at most `length` bytes of a `tcp_info`, whose first is the state.
    check(unsafe { libc::getsockopt(socket, libc::SOL_TCP, libc::TCP_INFO, value, &mut length) })?;
    Ok(state)
}

pub fn attach_filter(socket: impl AsFd, program: &[libc::sock_filter]) -> io::Result<()> {
    let program = libc::sock_fprog {
        len: program.len().try_into().map_err(io::Error::other)?,
        filter: program.as_ptr().cast_mut(),
    };
    let name = libc::SO_ATTACH_FILTER;
    // SAFETY: `program` points to the borrowed instructions, with their true number.
    unsafe { set_option(socket.as_fd(), libc::SOL_SOCKET, name, &program) }
}

/// Prepares a socket for `receive_ipv6`.
pub fn report_ipv6_destinations(socket: impl AsFd) -> io::Result<()> {
    set_number(socket.as_fd(), libc::SOL_IPV6, libc::IPV6_RECVPKTINFO, 1)
}

fn set_number(socket: BorrowedFd, level: c_int, name: c_int, value: c_int) -> io::Result<()> {
    // SAFETY: an integer is too short to be taken for a pointer.
    unsafe { set_option(socket, level, name, &value) }
}

/// # Safety
/// Any pointer that the option finds in `value` must be valid for the kernel to follow.
unsafe fn set_option<T>(
    socket: BorrowedFd,
    level: c_int,
    name: c_int,
    value: &T,
) -> io::Result<()> {
    let (pointer, length) = (std::ptr::from_ref(value).cast(), size_of::<T>() as u32);
    // SAFETY: the kernel reads `length` bytes of `value`, and the caller vouches for the rest.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, pointer, length) })
}

/// Receives one packet's payload; returns its length, its source and its destination.
pub fn receive_ipv6(socket: impl AsFd, buffer: &mut [u8]) -> io::Result<(usize, [Ipv6Addr; 2])> {
    #[repr(C)]
    struct Control {
        header: libc::cmsghdr,
        info: libc::in6_pktinfo,
    }
    // SAFETY: these C structures hold only integers and raw pointers, for which zero is valid.
    let (mut source, mut control, mut message): (libc::sockaddr_in6, Control, libc::msghdr) =
        unsafe { std::mem::zeroed() };
    let mut payload = libc::iovec {
        iov_base: buffer.as_mut_ptr().cast(),
        iov_len: buffer.len(),
    };
    message.msg_name = (&raw mut source).cast();
    message.msg_namelen = size_of_val(&source) as _;
    message.msg_iov = &raw mut payload;
    message.msg_iovlen = 1;
    message.msg_control = (&raw mut control).cast();
    message.msg_controllen = size_of_val(&control) as _;
    // SAFETY: each pointer in `message` is to a live local or to `buffer`, with its true length.
    let length = unsafe { libc::recvmsg(socket.as_fd().as_raw_fd(), &mut message, 0) };
    let length = usize::try_from(length).map_err(|_| io::Error::last_os_error())?;
    if control.header.cmsg_type != libc::IPV6_PKTINFO {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let ends = [source.sin6_addr.s6_addr, control.info.ipi6_addr.s6_addr];
    Ok((length, ends.map(Ipv6Addr::from)))
}

/// Adds a default IPv6 route that delivers to an interface without making addresses local.
/// Netlink cannot set this route's flag, and the kernel turns a route without it into a refusal.
pub fn add_ipv6_anycast_route(socket: impl AsFd, interface: u32) -> io::Result<()> {
    const RTF_ANYCAST: u32 = 0x0010_0000;
    /// `struct in6_rtmsg`, whose fields libc keeps private.
    #[repr(C)]
    #[derive(Default)]
    struct Route {
        addresses: [[u32; 4]; 3],
        kind: u32,
        prefix_lengths: [u16; 2],
        metric: u32,
        info: libc::c_ulong,
        flags: u32,
        interface: u32,
    }
    const _: () = assert!(size_of::<Route>() == size_of::<libc::in6_rtmsg>());
    let route = Route {
        kind: libc::RTN_ANYCAST.into(),
        flags: u32::from(libc::RTF_UP) | RTF_ANYCAST,
        interface,
        ..Route::default()
    };
    // SAFETY: on an IPv6 socket this request reads one `in6_rtmsg`, which holds no pointer.
    check(unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::SIOCADDRT as _, &route) })
}

/// Has the program killed when the calling thread ends, and lets it inherit `descriptor`.
pub fn tie_to_this_thread(command: &mut Command, descriptor: OwnedFd) {
    let parent = getpid();
    let prepare = move || {
        fcntl_setfd(&descriptor, FdFlags::empty())?;
        set_parent_process_death_signal(Some(Signal::KILL))?;
        match getppid() == Some(parent) {
            true => Ok(()),
            false => Err(io::ErrorKind::BrokenPipe.into()),
        }
    };
    // SAFETY: between fork and exec the closure makes three system calls; it neither allocates
    // nor takes a lock.
    unsafe { command.pre_exec(prepare) };
}

fn check(status: c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The process at the other end of a unix socket, if this PID namespace has it.
pub fn peer_process(socket: impl AsFd) -> Option<rustix::process::Pid> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let mut length = size_of_val(&peer) as libc::socklen_t;
    let (socket, value) = (socket.as_fd().as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: the kernel writes at most `length` bytes to `peer`, for which any bits are valid.
    let read = unsafe {
        libc::getsockopt(
            socket,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            value,
            &mut length,
        )
    };
    rustix::process::Pid::from_raw(peer.pid).filter(|_| read == 0)
}
