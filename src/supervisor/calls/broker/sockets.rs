//! A run's sockets. The broker makes each and keeps a copy until it is bound or connected, so it
//! can do either to the very socket, with no `pidfd_getfd`, which containers refuse.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use rustix::fs::OFlags;
use rustix::io::{Errno, Result};
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with, sockopt};

use super::datagrams::{Resolvers, inode_of, internet_address, read_address};
use super::scope::{Broker, Reply, errno_of};
use super::unix;
use crate::common::sync::lock;
use crate::supervisor::calls::caller::Caller;
use crate::supervisor::calls::messages::Notice;
use crate::sys;

/// The broker cannot tell when one is closed unused, so it forgets the oldest.
const MOST_REMEMBERED: usize = 400;
/// As in `/proc/net/tcp`.
const CLOSED: u8 = 7;

struct Socket {
    inode: u64,
    family: i32,
    /// Gone once the gateway has connected it, so that the run's `close` is the last.
    file: Arc<Mutex<Option<OwnedFd>>>,
}

#[derive(Default)]
pub struct Sockets {
    /// The newest first.
    unused: VecDeque<Socket>,
    pub resolvers: Resolvers,
}

impl Sockets {
    pub fn make(&mut self, broker: &Broker, caller: &Caller<'_>) -> Result<Reply> {
        let [family, flags, protocol, ..] = caller.call.arguments.map(|it| it as i32);
        let kind = flags & !(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC);
        match (family, kind, protocol) {
            (libc::AF_INET, libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => {
                return self.resolvers.make(broker, caller, flags);
            }
            (libc::AF_INET, libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP)
            | (libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_SEQPACKET, _)
            | (libc::AF_NETLINK, _, libc::NETLINK_ROUTE) => {}
            (libc::AF_INET, libc::SOCK_STREAM, _) | (libc::AF_NETLINK, ..) => {
                return Err(Errno::PROTONOSUPPORT);
            }
            (libc::AF_INET | libc::AF_UNIX, ..) => return Err(Errno::ACCESS),
            // Programs take this for a machine with IPv6 switched off.
            _ => return Err(Errno::AFNOSUPPORT),
        }
        let own_flags = SocketFlags::from_bits_retain((flags & libc::SOCK_NONBLOCK) as u32)
            | SocketFlags::CLOEXEC;
        let (domain, kind) = (
            AddressFamily::from_raw(family as u16),
            SocketType::from_raw(kind as u32),
        );
        let file = socket_with(domain, kind, own_flags, None)?;
        if family == libc::AF_INET {
            // `listen` alone would bind it to every address. Nothing in a run can undo this.
            sys::net::bind_to_loopback(&file).map_err(|it| errno_of(&it))?;
        }
        self.unused.retain(|it| lock(&it.file).is_some());
        self.unused.truncate(MOST_REMEMBERED - 1);
        self.unused.push_front(Socket {
            inode: rustix::fs::fstat(&file)?.st_ino,
            family,
            file: Arc::new(Some(duplicate(&file)?).into()),
        });
        Ok(Reply::Descriptor(
            file,
            None,
            flags & libc::SOCK_CLOEXEC != 0,
        ))
    }

    pub fn bind(&mut self, broker: &Broker, caller: &Caller<'_>) -> Result<Reply> {
        let [_, address, length, ..] = caller.call.arguments;
        let (inode, address) = (inode_of(caller)?, read_address(caller, address, length)?);
        if self.resolvers.has(inode) {
            return (internet_address(&address)?.port() == 0)
                .then_some(())
                .ok_or(Errno::ACCESS)
                .and(Reply::DONE);
        }
        let (family, file) = self.find(inode).ok_or(Errno::INVAL)?;
        match (family, &address.1[..]) {
            (libc::AF_INET, _) => {
                let address = internet_address(&address)?;
                broker
                    .scope
                    .network
                    .bind(&file, address)
                    .map_err(|it| errno_of(&it))?;
                // A client may choose its address first.
                if address.port() == 0 {
                    return Reply::DONE;
                }
            }
            _ if family != address.0 => return Err(Errno::INVAL),
            (libc::AF_UNIX, name) => unix::bind(&broker.scope, caller, &file, name)?,
            (_, &[_, _, _, _, _, _, a, b, c, d, ..]) => {
                rustix::net::bind(
                    &file,
                    &SocketAddrNetlink::new(0, u32::from_ne_bytes([a, b, c, d])),
                )?;
            }
            _ => return Err(Errno::INVAL),
        }
        self.forget(inode);
        Reply::DONE
    }

    pub fn listen(
        &mut self,
        broker: &Broker,
        caller: &Caller<'_>,
        notice: &mut Option<Notice>,
    ) -> Result<Reply> {
        let (inode, network) = (inode_of(caller)?, &broker.scope.network);
        if let Some((libc::AF_INET, file)) = self.find(inode) {
            if network.port_of(inode).is_none() {
                let any = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0);
                network.bind(&file, any).map_err(|it| errno_of(&it))?;
            }
            self.forget(inode);
        }
        let port = network
            .port_of(inode)
            .filter(|_| broker.scope.tells_of_listening);
        *notice = port.map(|port| Notice::Listening {
            process: caller.name(),
            port,
        });
        Reply::CONTINUE
    }

    pub fn connect(
        &mut self,
        broker: &Arc<Broker>,
        caller: &Caller<'_>,
        notice: &mut Option<Notice>,
    ) -> Result<Reply> {
        let [_, address, length, ..] = caller.call.arguments;
        let (inode, address) = (inode_of(caller)?, read_address(caller, address, length)?);
        if self.resolvers.has(inode) {
            return match address.0 {
                libc::AF_UNSPEC => Reply::DONE,
                _ => self.resolvers.connect(inode, internet_address(&address)?),
            };
        }
        let Some((family, file)) = self.find(inode) else {
            return match broker.scope.network.port_of(inode) {
                Some(_) => Err(Errno::ADDRNOTAVAIL),
                None if address.0 == libc::AF_NETLINK => Reply::DONE,
                None => Err(Errno::ISCONN),
            };
        };
        let slot = self
            .unused
            .iter()
            .find(|it| it.inode == inode)
            .map(|it| it.file.clone());
        let let_go = move || slot.iter().for_each(|it| drop(lock(it).take()));
        let (call, waits) = (
            caller.call,
            !rustix::fs::fcntl_getfl(&file)?.contains(OFlags::NONBLOCK),
        );
        match family {
            libc::AF_INET => {
                let server = internet_address(&address)?;
                // A second call asks how the first has fared.
                sockopt::socket_error(&file)??;
                if sys::net::tcp_state(&file).map_err(|it| errno_of(&it))? != CLOSED {
                    return Err(if rustix::net::getpeername(&file).is_ok() {
                        Errno::ISCONN
                    } else {
                        Errno::ALREADY
                    });
                }
                let is_local = server.ip().is_loopback() || server.ip().is_unspecified();
                *notice =
                    (is_local && broker.scope.explains).then(|| Notice::Loopback(server.port()));
                let replier = broker.clone();
                let reply =
                    move |outcome: Result<()>| replier.reply(&call, outcome.and(Reply::DONE));
                (broker.scope.network).connect(file, server, Box::new(reply), Box::new(let_go));
                Ok(Reply::Later)
            }
            _ if family != address.0 => Err(Errno::INVAL),
            libc::AF_UNIX => {
                let (server, handle) = unix::server(&broker.scope, caller, &address.1, notice)?;
                let connect = move |_: &Caller<'_>| {
                    rustix::net::connect(file, &server)?;
                    drop(handle);
                    let_go();
                    Reply::DONE
                };
                if waits {
                    broker.in_background(call, connect)
                } else {
                    connect(caller)
                }
            }
            // A netlink socket speaks to the kernel as it is.
            _ => Reply::DONE,
        }
    }

    fn find(&self, inode: u64) -> Option<(i32, OwnedFd)> {
        let socket = self.unused.iter().find(|it| it.inode == inode)?;
        let file = duplicate(lock(&socket.file).as_ref()?).ok()?;
        Some((socket.family, file))
    }

    fn forget(&mut self, inode: u64) {
        self.unused.retain(|it| it.inode != inode);
    }
}

fn duplicate(file: &OwnedFd) -> Result<OwnedFd> {
    rustix::io::fcntl_dupfd_cloexec(file, 3)
}
