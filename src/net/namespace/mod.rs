//! The run's network namespace: its routes, and the supervisor's sockets in it.
//!
//! The default route leads to `lo`, but its addresses are not local. The kernel therefore delivers
//! a connection's first packet to a raw socket, and neither accepts nor resets it. The gateway
//! answers in its own time, on any address and port, with no netfilter and no listener.

mod netlink;

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;

use netlink::Requests;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, ipproto};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::sync::oneshot;

use crate::common::channel::{As, Fd};
use crate::sys;
use crate::wire::address::{ROUTER, RUN};

pub const RESOLVER: Ipv4Addr = Ipv4Addr::LOCALHOST;
/// The firewall puts it on packets that the gateway is to see.
pub const GATEWAY_MARK: u32 = 1;
const LOOPBACK_INTERFACE: u32 = 1;
const NAT_TABLE: u8 = 100;

/// Routing rules, in the order in which they are tried.
enum Priority {
    Marked = 1,
    Nat,
    OnlyTcp,
}

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Sockets {
    #[serde(with = "As::<Fd>")]
    pub dns_udp: UdpSocket,
    #[serde(with = "As::<Fd>")]
    pub dns_tcp: TcpListener,
    /// Raw: receives the first packet of each IPv4 connection.
    #[serde(with = "As::<Fd>")]
    pub trap: OwnedFd,
}

/// Sets up the calling thread's namespace, which is new.
pub fn configure() -> io::Result<Sockets> {
    let routes = Requests::default()
        .link_up(LOOPBACK_INTERFACE, None)
        .address(LOOPBACK_INTERFACE, RUN)
        .default_route(libc::RT_TABLE_MAIN, LOOPBACK_INTERFACE, RUN, None);
    send_with_only_tcp(routes, AddressFamily::INET)?;
    Ok(Sockets {
        dns_udp: UdpSocket::bind((RESOLVER, 53))?,
        dns_tcp: TcpListener::bind((RESOLVER, 53))?,
        trap: tcp_socket(AddressFamily::INET, SocketType::RAW)?,
    })
}

/// Does the same for IPv6, and returns its trap.
pub fn configure_ipv6() -> io::Result<OwnedFd> {
    let trap = tcp_socket(AddressFamily::INET6, SocketType::RAW)?;
    sys::net::report_ipv6_destinations(&trap)?;
    sys::net::add_ipv6_anycast_route(&trap, LOOPBACK_INTERFACE)?;
    send_with_only_tcp(Requests::default(), AddressFamily::INET6)?;
    Ok(trap)
}

/// The rule makes UDP fail at once. On a kernel without rules, it just goes unanswered.
fn send_with_only_tcp(requests: Requests, family: AddressFamily) -> io::Result<()> {
    match requests.only_tcp(Priority::OnlyTcp as u32, family).send() {
        Err(error) => match Errno::from_io_error(&error) {
            Some(Errno::OPNOTSUPP | Errno::AFNOSUPPORT) => Ok(()),
            _ => Err(error),
        },
        sent => sent,
    }
}

/// Routes to a NAT helper's interface whatever the firewall does not mark for the gateway.
pub fn route_through(interface: &str, mtu: u32) -> io::Result<()> {
    let any_socket = tcp_socket(AddressFamily::INET, SocketType::STREAM)?;
    let interface = rustix::net::netdevice::name_to_index(any_socket, interface)?;
    let mark = Some(GATEWAY_MARK);
    Requests::default()
        .link_up(interface, Some(mtu))
        .default_route(NAT_TABLE, interface, RUN, Some(ROUTER))
        .use_table(Priority::Marked as u32, mark, libc::RT_TABLE_MAIN)
        .use_table(Priority::Nat as u32, None, NAT_TABLE)
        .send()
}

pub fn remove_link(interface: &str) -> io::Result<()> {
    let any_socket = tcp_socket(AddressFamily::INET, SocketType::STREAM)?;
    let interface = rustix::net::netdevice::name_to_index(any_socket, interface)?;
    Requests::default().remove_link(interface).send()
}

/// How much the calling thread's namespace has sent over TCP without an acknowledgement.
pub fn unsent_bytes() -> io::Result<u64> {
    let sockets = std::fs::read_to_string("/proc/thread-self/net/tcp")?;
    let unsent = |socket: &str| {
        let (send_queue, _) = socket.split_whitespace().nth(4)?.split_once(':')?;
        u64::from_str_radix(send_queue, 16).ok()
    };
    Ok(sockets.lines().filter_map(unsent).sum())
}

fn tcp_socket(family: AddressFamily, kind: SocketType) -> io::Result<OwnedFd> {
    let (flags, tcp) = (SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, ipproto::TCP);
    Ok(rustix::net::socket_with(family, kind, flags, Some(tcp))?)
}

pub fn family_of(address: SocketAddr) -> AddressFamily {
    match address {
        SocketAddr::V4(_) => AddressFamily::INET,
        SocketAddr::V6(_) => AddressFamily::INET6,
    }
}

type Order = (
    AddressFamily,
    SocketType,
    oneshot::Sender<io::Result<OwnedFd>>,
);

/// The supervisor's way into the namespace. A thread that enters cannot come back.
pub struct Namespace {
    handle: Arc<OwnedFd>,
    socket_maker: OnceLock<mpsc::Sender<Order>>,
}

impl Namespace {
    pub fn new(handle: OwnedFd) -> Self {
        Self {
            handle: Arc::new(handle),
            socket_maker: OnceLock::new(),
        }
    }

    pub fn handle(&self) -> io::Result<OwnedFd> {
        self.handle.try_clone()
    }

    /// Does `work` on a thread of its own in the namespace, and waits for it.
    pub fn visit<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        thread::scope(|scope| {
            let visit = || join(&self.handle).and_then(|()| work());
            let visitor = thread::Builder::new().spawn_scoped(scope, visit)?;
            visitor.join().unwrap_or_else(|_| Err(thread_ended()))
        })
    }

    /// A TCP socket in the namespace.
    pub async fn socket(&self, family: AddressFamily, kind: SocketType) -> io::Result<OwnedFd> {
        let (reply, socket) = oneshot::channel();
        let _ = self.socket_maker()?.send((family, kind, reply));
        socket.await.map_err(|_| thread_ended())?
    }

    fn socket_maker(&self) -> io::Result<&mpsc::Sender<Order>> {
        if let Some(maker) = self.socket_maker.get() {
            return Ok(maker);
        }
        let (maker, orders) = mpsc::channel::<Order>();
        let handle = self.handle.clone();
        thread::Builder::new().spawn(move || {
            if join(&handle).is_ok() {
                for (family, kind, reply) in orders {
                    let _ = reply.send(tcp_socket(family, kind));
                }
            }
        })?;
        Ok(self.socket_maker.get_or_init(|| maker))
    }
}

fn join(namespace: &OwnedFd) -> io::Result<()> {
    let kind = Some(LinkNameSpaceType::Network);
    Ok(move_into_link_name_space(namespace.as_fd(), kind)?)
}

fn thread_ended() -> io::Error {
    io::Error::other("cannot enter the run's network namespace")
}
