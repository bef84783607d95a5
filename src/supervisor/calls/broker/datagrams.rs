//! A run's UDP sockets. A real one could send to any address, which lies in memory. So each is one
//! end of a socket pair, with the gateway's resolver at the other, and is made to look like UDP here.
//!
//! Nothing in this file is a wall.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::fs::{AtFlags, OFlags};
use rustix::io::{Errno, Result};
use rustix::net::RecvFlags;
use rustix::net::sockopt::{Timeout, socket_timeout};

use super::scope::{Broker, Reply, errno_of};
use crate::common::wait::ready_by;
use crate::isolation::broker_filter::RESOLVER_DESCRIPTORS;
use crate::supervisor::calls::caller::Caller;
use crate::sys::seccomp::Verdict;

/// The broker cannot tell when one is closed, so it forgets the oldest.
const MOST_REMEMBERED: usize = 256;
const DNS: u16 = 53;
const LONGEST_ANSWER: usize = 4096;

struct Resolver {
    inode: u64,
    end: Arc<OwnedFd>,
    /// Where the run thinks that it is sending to.
    peer: SocketAddrV4,
}

#[derive(Default)]
pub struct Resolvers(VecDeque<Resolver>);

impl Resolvers {
    pub fn make(&mut self, broker: &Broker, caller: &Caller<'_>, flags: i32) -> Result<Reply> {
        let end = broker
            .scope
            .network
            .resolver()
            .map_err(|it| errno_of(&it))?;
        rustix::io::ioctl_fionbio(&end, flags & libc::SOCK_NONBLOCK != 0)?;
        let is_free = |&number: &u32| {
            let link = caller.link_to(number.into());
            rustix::fs::statat(caller.proc, link, AtFlags::SYMLINK_NOFOLLOW).is_err()
        };
        // The kernel takes the lowest number that is free. Where that is one of these, it might
        // give the one that was found free to another thread meanwhile.
        let is_crowded =
            (RESOLVER_DESCRIPTORS.start - 16..RESOLVER_DESCRIPTORS.start).any(|it| !is_free(&it));
        let number = RESOLVER_DESCRIPTORS
            .rev()
            .find(is_free)
            .filter(|_| !is_crowded);
        self.0.truncate(MOST_REMEMBERED - 1);
        self.0.push_front(Resolver {
            inode: rustix::fs::fstat(&end)?.st_ino,
            end: Arc::new(end.try_clone().map_err(|it| errno_of(&it))?),
            peer: SocketAddrV4::new(Ipv4Addr::LOCALHOST, DNS),
        });
        Ok(Reply::Descriptor(
            end,
            number,
            flags & libc::SOCK_CLOEXEC != 0,
        ))
    }

    pub fn has(&self, inode: u64) -> bool {
        self.0.iter().any(|it| it.inode == inode)
    }

    /// The C library also connects to each address of a name, to see which can be reached.
    pub fn connect(&mut self, inode: u64, peer: SocketAddrV4) -> Result<Reply> {
        if peer.port() != DNS && !peer.ip().is_loopback() && !peer.ip().is_unspecified() {
            return Err(Errno::NETUNREACH);
        }
        self.0
            .iter_mut()
            .filter(|it| it.inode == inode)
            .for_each(|it| it.peer = peer);
        Reply::DONE
    }

    /// For a call on a descriptor that may be one of them.
    pub fn answer(&mut self, broker: &Arc<Broker>, caller: &Caller<'_>) -> Result<Reply> {
        let [_, second, third, fourth, fifth, sixth] = caller.call.arguments;
        let inode = inode_of(caller).ok();
        let Some(resolver) = self.0.iter_mut().find(|it| Some(it.inode) == inode) else {
            return match caller.call.number {
                libc::SYS_setsockopt
                    if [second, third].map(|it| it as i32)
                        == [libc::SOL_SOCKET, libc::SO_REUSEPORT] =>
                {
                    Reply::DONE
                }
                _ => Reply::CONTINUE,
            };
        };
        let own = SocketAddrV4::new(Ipv4Addr::LOCALHOST, (resolver.inode as u16) | 0x8000);
        match caller.call.number {
            libc::SYS_getsockname => write_address(caller, second, third, own).and(Reply::DONE),
            libc::SYS_getpeername => {
                write_address(caller, second, third, resolver.peer).and(Reply::DONE)
            }
            libc::SYS_setsockopt if second as i32 != libc::SOL_SOCKET => Reply::DONE,
            libc::SYS_setsockopt if third as i32 == libc::SO_REUSEPORT => Reply::DONE,
            libc::SYS_setsockopt => Reply::CONTINUE,
            libc::SYS_sendto => {
                if fifth != 0 {
                    resolver.peer = internet_address(&read_address(caller, fifth, sixth)?)?;
                }
                match resolver.peer.port() {
                    DNS => Reply::CONTINUE,
                    _ => Err(Errno::NETUNREACH),
                }
            }
            number => {
                let flags = if number == libc::SYS_recvmsg {
                    third
                } else {
                    fourth
                };
                let flags = RecvFlags::from_bits_retain(flags as u32);
                let (end, peer) = (resolver.end.clone(), resolver.peer);
                let waits = !flags.contains(RecvFlags::DONTWAIT)
                    && !rustix::fs::fcntl_getfl(&end)?.contains(OFlags::NONBLOCK);
                match receive(caller, &end, peer, flags) {
                    Err(Errno::AGAIN) if waits => {
                        broker.in_background(caller.call, move |caller| {
                            await_answer(caller, &end)?;
                            receive(caller, &end, peer, flags)
                        })
                    }
                    other => other,
                }
            }
        }
    }
}

fn await_answer(caller: &Caller<'_>, end: &OwnedFd) -> Result<()> {
    let (timeout, start) = (socket_timeout(end, Timeout::Recv)?, Instant::now());
    let next_look = || Some(Instant::now() + Duration::from_millis(100));
    while ready_by(end, PollFlags::IN, next_look()).is_empty() {
        if !caller.is_waiting() || timeout.is_some_and(|it| start.elapsed() > it) {
            return Err(Errno::AGAIN);
        }
    }
    Ok(())
}

fn receive(
    caller: &Caller<'_>,
    end: &OwnedFd,
    peer: SocketAddrV4,
    flags: RecvFlags,
) -> Result<Reply> {
    let mut answer = [0; LONGEST_ANSWER];
    let (length, _) = rustix::net::recv(
        end,
        &mut answer[..],
        (flags & RecvFlags::PEEK) | RecvFlags::DONTWAIT,
    )?;
    let [_, second, third, _, fifth, sixth] = caller.call.arguments;
    let (buffer, room) = if caller.call.number == libc::SYS_recvmsg {
        // `struct msghdr`: the address and its length, the buffers and their number, the control
        // data and their length, and the flags. Resolvers pass one buffer.
        let [address, _, buffers] = words(caller, second)?;
        write_address(caller, address, second.wrapping_add(8), peer)?;
        caller.write(second.wrapping_add(40), &[0; 12])?;
        words(caller, buffers).map(<(u64, u64)>::from)?
    } else {
        write_address(caller, fifth, sixth, peer)?;
        (second, third)
    };
    let length = length.min(room as usize);
    caller.write(buffer, &answer[..length])?;
    Ok(Reply::Now(Verdict::Return(length as i64)))
}

fn words<const N: usize>(caller: &Caller<'_>, address: u64) -> Result<[u64; N]> {
    let mut bytes = [[0; 8]; N];
    caller.read(address, bytes.as_flattened_mut())?;
    Ok(bytes.map(u64::from_ne_bytes))
}

/// Of the socket that the call's first argument names.
pub fn inode_of(caller: &Caller<'_>) -> Result<u64> {
    let link = caller.link_to(caller.call.arguments[0]);
    let stat = rustix::fs::statat(caller.proc, link, AtFlags::empty()).map_err(|_| Errno::BADF)?;
    match rustix::fs::FileType::from_raw_mode(stat.st_mode).is_socket() {
        true => Ok(stat.st_ino),
        false => Err(Errno::NOTSOCK),
    }
}

/// The family, and the rest of the address.
pub fn read_address(caller: &Caller<'_>, address: u64, length: u64) -> Result<(i32, Vec<u8>)> {
    let length = length as u32 as usize;
    if !(2..=size_of::<libc::sockaddr_storage>()).contains(&length) {
        return Err(Errno::INVAL);
    }
    let mut bytes = vec![0; length];
    caller.read(address, &mut bytes)?;
    let rest = bytes.split_off(2);
    Ok((u16::from_ne_bytes([bytes[0], bytes[1]]).into(), rest))
}

pub fn internet_address((family, rest): &(i32, Vec<u8>)) -> Result<SocketAddrV4> {
    match (*family, &rest[..]) {
        (libc::AF_INET, &[high, low, a, b, c, d, ..]) => Ok(SocketAddrV4::new(
            [a, b, c, d].into(),
            u16::from_be_bytes([high, low]),
        )),
        (libc::AF_INET, _) => Err(Errno::INVAL),
        _ => Err(Errno::AFNOSUPPORT),
    }
}

fn write_address(
    caller: &Caller<'_>,
    place: u64,
    length: u64,
    address: SocketAddrV4,
) -> Result<()> {
    if place == 0 {
        return Ok(());
    }
    let family = (libc::AF_INET as u16).to_ne_bytes();
    let bytes = [
        &family[..],
        &address.port().to_be_bytes(),
        &address.ip().octets(),
        &[0; 8],
    ]
    .concat();
    let mut room = [0; 4];
    caller.read(length, &mut room)?;
    caller.write(
        place,
        &bytes[..bytes.len().min(u32::from_ne_bytes(room) as usize)],
    )?;
    caller.write(length, &(bytes.len() as u32).to_ne_bytes())
}
