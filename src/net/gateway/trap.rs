//! Catches the first packet of a run's connections, and later completes or refuses each one.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_IND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_LDX};
use libc::{BPF_MSH, BPF_RET, sock_filter};
use rustix::net::{SendFlags, SocketType, sockopt};
use tokio::io::Interest;
use tokio::net::{TcpSocket, TcpStream, UdpSocket};

use crate::net::namespace::{Namespace, family_of};
use crate::sys;
use crate::wire::address::RUN;
use crate::wire::tcp::{FLAGS_OFFSET, HANDSHAKE_FLAGS, SYN, Syn};

/// Room for the longest IP header and a TCP header.
const HEADERS_LENGTH: usize = 80;
/// Holds a burst of connections, as far as the kernel allows; those that overflow try again.
const BACKLOG_BYTES: usize = 4 << 20;

pub struct Trap {
    /// A raw socket: tokio needs to know only that it takes packets.
    socket: UdpSocket,
    receive: fn(&UdpSocket) -> io::Result<Option<Syn>>,
}

impl Trap {
    pub fn ipv4(socket: OwnedFd) -> io::Result<Self> {
        let load_flags = [
            instruction(BPF_LDX | BPF_B | BPF_MSH, 0),
            instruction(BPF_LD | BPF_B | BPF_IND, FLAGS_OFFSET),
        ];
        Self::new(socket, &load_flags, |socket| {
            let mut packet = [0; HEADERS_LENGTH];
            let length = rustix::io::read(socket, &mut packet)?;
            Ok(Syn::from_ipv4_packet(&packet[..length]))
        })
    }

    pub fn ipv6(socket: OwnedFd) -> io::Result<Self> {
        let load_flags = [instruction(BPF_LD | BPF_B | BPF_ABS, FLAGS_OFFSET)];
        Self::new(socket, &load_flags, |socket| {
            let mut segment = [0; HEADERS_LENGTH];
            let (length, ends) = sys::net::receive_ipv6(socket, &mut segment)?;
            Ok(Syn::from_segment(ends.map(IpAddr::V6), &segment[..length]))
        })
    }

    fn new(
        socket: OwnedFd,
        load_flags: &[sock_filter],
        receive: fn(&UdpSocket) -> io::Result<Option<Syn>>,
    ) -> io::Result<Self> {
        let keep_only_syn = [
            instruction(BPF_ALU | BPF_AND, HANDSHAKE_FLAGS.into()),
            sock_filter {
                jf: 1,
                ..instruction(BPF_JMP | BPF_JEQ, SYN.into())
            },
            instruction(BPF_RET, HEADERS_LENGTH as u32),
            instruction(BPF_RET, 0),
        ];
        sys::net::attach_filter(&socket, &[load_flags, &keep_only_syn].concat())?;
        sockopt::set_socket_recv_buffer_size(&socket, BACKLOG_BYTES)?;
        let socket = UdpSocket::from_std(socket.into())?;
        Ok(Self { socket, receive })
    }

    /// The next attempt to connect to an address outside the run.
    pub async fn next(&self) -> Syn {
        loop {
            let receive = || (self.receive)(&self.socket);
            match self.socket.async_io(Interest::READABLE, receive).await {
                Ok(Some(syn)) if !is_local(syn.server.ip()) => return syn,
                _ => tokio::task::coop::consume_budget().await,
            }
        }
    }
}

fn is_local(address: IpAddr) -> bool {
    address.is_loopback() || address == RUN
}

fn instruction(code: u32, k: u32) -> sock_filter {
    let (code, jt, jf) = (code as u16, 0, 0);
    sock_filter { code, jt, jf, k }
}

/// Completes the connection by connecting back from the address that the client asked for. To
/// TCP this is a simultaneous open. Fails if the client has given up.
pub async fn accept(namespace: &Namespace, syn: Syn) -> io::Result<TcpStream> {
    let socket = socket_as_server(namespace, syn, SocketType::STREAM).await?;
    // The run may have a server of its own on this port. Without repair mode, that is in the way.
    let is_repairing = sys::net::set_tcp_repair(&socket, true).is_ok();
    if !is_repairing {
        sockopt::set_socket_reuseaddr(&socket, true)?;
    }
    rustix::net::bind(&socket, &syn.server)?;
    if is_repairing {
        sys::net::set_tcp_repair(&socket, false)?;
        sockopt::set_socket_reuseaddr(&socket, true)?;
    }
    let socket = TcpSocket::from_std_stream(socket.into());
    socket.connect(syn.client).await
}

/// The client sees "connection refused".
pub async fn refuse(namespace: &Namespace, syn: Syn) -> io::Result<()> {
    let socket = socket_as_server(namespace, syn, SocketType::RAW).await?;
    let [server, client] = [syn.server, syn.client].map(|end| SocketAddr::new(end.ip(), 0));
    rustix::net::bind(&socket, &server)?;
    rustix::net::sendto(&socket, &syn.reset(), SendFlags::empty(), &client)?;
    Ok(())
}

async fn socket_as_server(ns: &Namespace, syn: Syn, kind: SocketType) -> io::Result<OwnedFd> {
    let socket = ns.socket(family_of(syn.server), kind).await?;
    sys::net::set_transparent(&socket, syn.server.is_ipv6())?;
    Ok(socket)
}
