//! The run's DNS server. A name that is not granted is never looked up outside.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket, UnixDatagram};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::host_names::HostNames;
use super::names::MAX_PINS;
use super::{Gateway, accept};
use crate::common::error::OrLog;
use crate::net::lock;
use crate::net::report::Refusal;
use crate::wire::access::Verdict;
use crate::wire::address::{Scope, is_internal};
use crate::wire::dns::{self, Failure, Query};
use crate::wire::rules::{Host, LOCALHOST, Name, Target};

const MAX_PACKET: usize = 4096;
const MAX_WAITING_QUERIES: usize = 256;
const MAX_TCP_CLIENTS: usize = 64;
const QUERY_TIMEOUT: Duration = Duration::from_secs(10);

type Answer = Result<Vec<IpAddr>, Failure>;

impl Gateway {
    pub(super) fn answer_queries(
        self: &Arc<Self>,
        udp: std::net::UdpSocket,
        tcp: std::net::TcpListener,
    ) -> io::Result<()> {
        udp.set_nonblocking(true)?;
        tcp.set_nonblocking(true)?;
        tokio::spawn(self.clone().answer_udp(UdpSocket::from_std(udp)?));
        tokio::spawn(self.clone().answer_tcp(TcpListener::from_std(tcp)?));
        Ok(())
    }

    async fn answer_udp(self: Arc<Self>, socket: UdpSocket) {
        let socket = Arc::new(socket);
        let waiting = Arc::new(Semaphore::new(MAX_WAITING_QUERIES));
        let mut packet = vec![0; MAX_PACKET];
        loop {
            let Ok((length, client)) = socket.recv_from(&mut packet).await else {
                continue;
            };
            let Some(query) = Query::parse(&packet[..length]) else {
                continue;
            };
            if self.needs_lookup(&query)
                && let Ok(permit) = waiting.clone().try_acquire_owned()
            {
                let (gateway, socket) = (self.clone(), socket.clone());
                tokio::spawn(async move {
                    let reply = query.fit_datagram(gateway.reply(&query).await);
                    let _ = socket.send_to(&reply, client).await;
                    drop(permit);
                });
            } else {
                let reply = query.reply(self.answer_at_once(&query));
                let _ = socket.send_to(&reply, client).await;
            }
        }
    }

    async fn answer_tcp(self: Arc<Self>, listener: TcpListener) {
        let clients = Arc::new(Semaphore::new(MAX_TCP_CLIENTS));
        loop {
            let stream = accept(&listener).await;
            if let Ok(permit) = clients.clone().try_acquire_owned() {
                let gateway = self.clone();
                tokio::spawn(async move {
                    gateway.answer_stream(stream).await;
                    drop(permit);
                });
            }
        }
    }

    pub(super) async fn answer_stream(&self, mut stream: TcpStream) {
        while let Ok(Ok(())) = timeout(QUERY_TIMEOUT, self.exchange(&mut stream)).await {}
    }

    /// For one client, whose socket stands in for UDP.
    pub(super) async fn answer_on(&self, socket: UnixDatagram) {
        let mut packet = vec![0; MAX_PACKET];
        while let Ok(length @ 1..) = socket.recv(&mut packet).await {
            if let Some(query) = Query::parse(&packet[..length]) {
                let _ = socket
                    .send(&query.fit_datagram(self.answer(&query).await))
                    .await;
            }
        }
    }

    async fn answer(&self, query: &Query) -> Vec<u8> {
        match self.needs_lookup(query) {
            true => self.reply(query).await,
            false => query.reply(self.answer_at_once(query)),
        }
    }

    /// Whether the run's resolver has only tried one of the host's search domains on a name that
    /// stands by itself. Every other name gets an address, so it would look no further.
    fn is_a_guess(&self, name: &Name) -> bool {
        let is_listed = |name: &Name| !lock(&self.access).listed_ports(name).is_empty();
        let short = self
            .namespace
            .is_none()
            .then(|| HostNames::get().before_search(name));
        (short.flatten())
            .is_some_and(|it| !is_listed(name) && (it.as_str().contains('.') || is_listed(&it)))
    }

    async fn exchange(&self, stream: &mut TcpStream) -> io::Result<()> {
        let query = Query::parse(&read_message(stream).await?);
        let query = query.ok_or(io::ErrorKind::InvalidData)?;
        write_message(stream, &self.answer(&query).await).await
    }

    fn needs_lookup(&self, query: &Query) -> bool {
        let access = lock(&self.access);
        query.name.as_ref().is_some_and(|name| {
            let is_open = access.knows(name) && !access.restricts(name);
            let kind_needs_lookup = match query.kind {
                dns::A => self.firewall.is_some() && !self.proxies.may_carry(name),
                dns::AAAA => false,
                _ => access.everything_public,
            };
            is_open && kind_needs_lookup && !name.is_within("localhost")
        })
    }

    fn answer_at_once(&self, query: &Query) -> Answer {
        let name = query.name.as_ref().ok_or(Failure::NoSuchName)?;
        if name.is_within("localhost") {
            return Ok(LOCALHOST.to_vec());
        } else if name.is_within("invalid")
            || self.is_a_guess(name)
            || name.is_within("arpa") && query.kind == dns::PTR
        {
            return Err(Failure::NoSuchName);
        } else if query.kind != dns::A {
            return Ok(Vec::new());
        }
        let is_essential = lock(&self.access).spells_out(name);
        let stand_in = lock(&self.names).stand_in(name, is_essential);
        stand_in.map(|address| vec![address.into()]).ok_or_else(|| {
            let reason = format!("the run has looked up {MAX_PINS} names, which is the limit");
            self.event_log.refuse(Refusal::new("new names", reason));
            Failure::Server
        })
    }

    async fn reply(&self, query: &Query) -> Vec<u8> {
        match &query.name {
            Some(name) if query.kind == dns::A => {
                let real = self.pin_real_addresses(name).await;
                query.reply(real.map_or_else(|| self.answer_at_once(query), Ok))
            }
            _ => match timeout(QUERY_TIMEOUT, ask_host_resolver(query)).await {
                Ok(Ok(reply)) => reply,
                _ => query.reply(Err(Failure::Server)),
            },
        }
    }

    /// Opens the firewall for a name. With None, the name gets a stand-in, and the gateway
    /// carries its connections or explains why not.
    async fn pin_real_addresses(&self, name: &Name) -> Option<Vec<IpAddr>> {
        let resolved = self.addresses_of(&Host::Name(name.clone())).await.ok()?;
        let mut addresses: Vec<Ipv4Addr> = (resolved.iter())
            .filter_map(|address| match address {
                IpAddr::V4(address) if !is_internal(address) => Some(*address),
                _ => None,
            })
            .take(dns::MAX_ADDRESSES)
            .collect();
        let mut pins = Vec::new();
        addresses.retain(|&address| {
            let access = lock(&self.access);
            let scope = Scope::of(address.into());
            let ports = access.listed_ports(name);
            let is_granted = |&port: &u16| {
                let host = Host::Name(name.clone());
                access.judge_resolved(&Target { host, port }, address.into()) == Verdict::Granted
            };
            if access.is_open_anyway(address.into()) {
                return true;
            }
            let is_usable =
                scope != Scope::Loopback && !ports.is_empty() && ports.iter().all(is_granted);
            pins.extend((ports.iter().filter(|_| is_usable)).map(|&port| (address, port)));
            is_usable
        });
        self.firewall
            .as_ref()?
            .pin(pins)
            .await
            .or_log("the gateway carries this name's connections")?;
        for &address in &addresses {
            lock(&self.names).remember_real(address, name);
        }
        (!addresses.is_empty()).then(|| addresses.into_iter().map(IpAddr::V4).collect())
    }

    /// A program that only looks a name up, or goes on with UDP, was refused too.
    pub(super) fn list_unused_names(&self) {
        let unused: Vec<Name> = lock(&self.names).unused().cloned().collect();
        for name in unused {
            let access = lock(&self.access);
            let refusal = if access.restricts(&name) && !access.knows(&name) {
                Refusal::new(name.as_str(), "looked up, and denied by a rule")
            } else if !access.knows(&name) {
                Refusal::new(name.as_str(), "looked up, and not granted")
                    .allowed_by(format!("--allow-host {}", name.as_str()))
            } else {
                continue;
            };
            self.event_log.refuse(refusal);
        }
    }
}

/// Passes on a question that is not about addresses, such as SRV, MX or TXT.
async fn ask_host_resolver(query: &Query) -> io::Result<Vec<u8>> {
    let configuration = std::fs::read_to_string("/etc/resolv.conf")?;
    let server: IpAddr = (configuration.lines())
        .find_map(|line| line.strip_prefix("nameserver")?.trim().parse().ok())
        .unwrap_or(LOCALHOST[0]);
    let any = match server {
        IpAddr::V4(_) => IpAddr::from([0; 4]),
        IpAddr::V6(_) => IpAddr::from([0u16; 8]),
    };
    let server = SocketAddr::new(server, 53);
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(&query.for_upstream()).await?;
    let mut reply = Vec::with_capacity(MAX_PACKET);
    socket.recv_buf(&mut reply).await?;
    if !dns::is_truncated(&reply) {
        return Ok(reply);
    }
    let mut stream = TcpStream::connect(server).await?;
    write_message(&mut stream, &query.for_upstream()).await?;
    read_message(&mut stream).await
}

async fn read_message(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

async fn write_message(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let length = (message.len() as u16).to_be_bytes();
    stream.write_all(&[&length, message].concat()).await
}
