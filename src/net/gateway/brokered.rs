//! The gateway of a run that shares the host's network. The broker hands it the run's own socket
//! at each `connect`, where a namespace would hand it a packet.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::sync::Arc;

use rustix::event::PollFlags;
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::net::{AddressFamily, Shutdown, SocketFlags, SocketType, sockopt};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixDatagram};

use super::host_names::HostNames;
use super::questions::Permission;
use super::{Gateway, Upstream};
use crate::common::wait::ready_by;
use crate::net::lock;
use crate::sys;
use crate::wire::rules::{Host, Target};

const DNS: u16 = 53;

/// Answers the run's call.
type Reply = Box<dyn FnOnce(Result<(), Errno>) + Send>;
type Connected = Box<dyn FnOnce() + Send>;

#[derive(Clone)]
pub struct Brokered(pub(in crate::net) Arc<Gateway>);

impl Brokered {
    /// A socket on which each message is a DNS query, and gets its answer.
    pub fn resolver(&self) -> io::Result<OwnedFd> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let (theirs, ours) =
            rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
        let gateway = self.0.clone();
        self.0.spawn(async move {
            if let Ok(socket) = UnixDatagram::from_std(ours.into()) {
                gateway.answer_on(socket).await;
            }
        });
        Ok(theirs)
    }

    pub fn bind(&self, socket: &OwnedFd, address: SocketAddrV4) -> io::Result<()> {
        self.0.servers.bind(socket, address)
    }

    pub fn port_of(&self, inode: u64) -> Option<u16> {
        self.0.servers.port_of(inode)
    }

    pub fn connect(
        &self,
        socket: OwnedFd,
        server: SocketAddrV4,
        reply: Reply,
        connected: Connected,
    ) {
        let gateway = self.0.clone();
        self.0.spawn(async move {
            let waits =
                rustix::fs::fcntl_getfl(&socket).is_ok_and(|it| !it.contains(OFlags::NONBLOCK));
            let client = Client {
                socket,
                waits,
                reply: Some(reply),
                connected,
            };
            gateway.connect_client(client, server.into()).await;
        });
    }
}

struct Client {
    socket: OwnedFd,
    /// Whether its call returns only once it is connected.
    waits: bool,
    reply: Option<Reply>,
    connected: Connected,
}

impl Client {
    /// Sends the first packet, and returns from where.
    fn begin(&self, to: SocketAddr) -> Result<SocketAddr, Errno> {
        rustix::io::ioctl_fionbio(&self.socket, true)?;
        let begun = rustix::net::connect(&self.socket, &to);
        rustix::io::ioctl_fionbio(&self.socket, !self.waits)?;
        match begun {
            Ok(()) | Err(Errno::INPROGRESS) => {
                SocketAddr::try_from(rustix::net::getsockname(&self.socket)?)
            }
            Err(errno) => Err(errno),
        }
    }

    fn stop_waiting(&mut self) {
        if let Some(reply) = self.reply.take_if(|_| !self.waits) {
            reply(Err(Errno::INPROGRESS));
        }
    }

    /// For once the handshake is under way.
    async fn finish(mut self) {
        self.stop_waiting();
        // On the loopback it has mostly ended already.
        if rustix::net::getpeername(&self.socket).is_err()
            && let Ok(socket) = self.socket.try_clone()
        {
            let _ =
                tokio::task::spawn_blocking(move || ready_by(socket, PollFlags::OUT, None)).await;
        }
        if rustix::net::getpeername(&self.socket).is_err() {
            return self.refuse();
        }
        (self.connected)();
        drop(self.socket);
        self.reply.into_iter().for_each(|reply| reply(Ok(())));
    }

    /// A client that has been told to wait finds its attempt reset.
    fn refuse(self) {
        if self.reply.is_some() {
            let _ = rustix::net::connect_unspec(&self.socket);
            let _ = sockopt::socket_error(&self.socket);
        } else {
            let _ = rustix::net::shutdown(&self.socket, Shutdown::Both);
        }
        self.reply
            .into_iter()
            .for_each(|reply| reply(Err(Errno::CONNREFUSED)));
    }
}

/// A port that takes no packet, so that a client's attempt hangs until it has been judged.
struct Hold(TcpListener, SocketAddr);

impl Hold {
    fn new() -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        sys::net::ignore_ordinary_packets(&socket)?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        socket.set_reuseport(true)?;
        let address = socket.local_addr()?;
        Ok(Self(socket.listen(1)?, address))
    }

    /// Connects back to the client from this port. To TCP this is a simultaneous open.
    async fn accept(self, client: SocketAddr) -> io::Result<TcpStream> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseport(true)?;
        socket.bind(self.1)?;
        let stream = socket.connect(client).await;
        drop(self.0);
        stream
    }
}

enum Peer {
    Resolver,
    Host(Target, Upstream, Permission),
}

impl Gateway {
    async fn connect_client(self: Arc<Self>, mut client: Client, server: SocketAddr) {
        let is_local = server.ip().is_loopback() || server.ip().is_unspecified();
        if let Some(own) = is_local
            .then(|| self.servers.listening_on(server.port()))
            .flatten()
        {
            return match client.begin(own) {
                Ok(_) => client.finish().await,
                Err(_) => client.refuse(),
            };
        }
        let held = self.take_slot().zip(Hold::new().ok());
        let Some((from, (_slot, hold))) =
            held.and_then(|it| Some((client.begin(it.1.1).ok()?, it)))
        else {
            return client.refuse();
        };
        // A refusal that needs no wait can be the call's own result.
        let mut peer = pin!(self.peer(server, is_local, from));
        let peer = tokio::select! {
            biased;
            peer = &mut peer => peer,
            () = async {}, if !is_local => {
                client.stop_waiting();
                peer.await
            }
        };
        let (Some(peer), sending) = (peer, self.outbound.begin()) else {
            return client.refuse();
        };
        let is_waiting = sys::net::tcp_state(&client.socket).is_ok_and(|state| state == SYN_SENT);
        let inner = match is_waiting {
            true => hold.accept(from).await.ok(),
            false => None,
        };
        let Some(inner) = inner else {
            if let Peer::Host(target, _, Permission::Once) = &peer {
                self.questions.keep_unspent(target);
            }
            return client.refuse();
        };
        client.finish().await;
        match peer {
            Peer::Host(target, upstream, _) => self.carry(inner, upstream, target, sending).await,
            Peer::Resolver => {
                drop(sending);
                self.answer_stream(inner).await;
            }
        }
    }

    async fn peer(
        self: &Arc<Self>,
        server: SocketAddr,
        is_local: bool,
        client: SocketAddr,
    ) -> Option<Peer> {
        let (names, port) = (HostNames::get(), server.port());
        if port == DNS && names.is_resolver(server.ip()) {
            return Some(Peer::Resolver);
        }
        let mut listed = names.of(server.ip()).map(|name| Target {
            host: Host::Name(name.clone()),
            port,
        });
        let has_rule = |target: &Target| {
            let access = lock(&self.access);
            access.grants.iter().any(|rule| rule.grants(target)) || access.denies(target)
        };
        let target = match listed.find(has_rule) {
            Some(named) => named,
            None if is_local => {
                let target = self.ports.leading_to_host(server)?;
                let upstream = self.dial_local(&target, client).await?;
                return Some(Peer::Host(target, upstream, Permission::Granted));
            }
            None => self.target_of(server)?,
        };
        let (upstream, permission) = self.dial_if_permitted(&target, client).await?;
        Some(Peer::Host(target, upstream, permission))
    }
}

/// As in `/proc/net/tcp`.
const SYN_SENT: u8 = 2;
