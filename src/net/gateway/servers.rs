//! The TCP servers of a run that shares the host's network.
//!
//! A port that the run chooses is bound on a loopback address of the run's own, so that it clashes
//! with no other run's and passes for no server of the host's.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::sync::Mutex;

use crate::net::lock;

const MOST_REMEMBERED: usize = 16_384;
const LISTENING: &str = "0A";

pub struct Servers {
    address: Ipv4Addr,
    /// Each socket that the run has bound, by its inode. The newest is first.
    bound: Mutex<VecDeque<(u64, SocketAddrV4)>>,
}

impl Default for Servers {
    /// No other process has this one's id, which takes 22 bits.
    fn default() -> Self {
        Self {
            address: Ipv4Addr::from_bits(0x7f40_0000 | std::process::id() & 0x3f_ffff),
            bound: Mutex::default(),
        }
    }
}

impl Servers {
    pub fn bind(&self, socket: &OwnedFd, wanted: SocketAddrV4) -> io::Result<()> {
        let address = match (wanted.ip(), wanted.port()) {
            (ip, _) if !ip.is_loopback() && !ip.is_unspecified() => {
                return Err(rustix::io::Errno::ADDRNOTAVAIL.into());
            }
            // Its server will say where it is, and its certificate may name this address.
            (_, 0) => Ipv4Addr::LOCALHOST,
            _ => self.address,
        };
        rustix::net::bind(socket, &SocketAddrV4::new(address, wanted.port()))?;
        let address = SocketAddrV4::try_from(rustix::net::getsockname(socket)?)?;
        let mut bound = lock(&self.bound);
        bound.truncate(MOST_REMEMBERED - 1);
        bound.push_front((rustix::fs::fstat(socket)?.st_ino, address));
        Ok(())
    }

    pub fn port_of(&self, inode: u64) -> Option<u16> {
        let bound = lock(&self.bound);
        let found = bound.iter().find(|(known, _)| *known == inode);
        found.map(|(_, address)| address.port())
    }

    /// Where one of the run's sockets listens on `port` just now. Once it has closed, a server of
    /// the host's may have that port.
    pub fn listening_on(&self, port: u16) -> Option<SocketAddr> {
        let bound = lock(&self.bound);
        let ours: Vec<_> = bound
            .iter()
            .filter(|(_, it)| it.port() == port)
            .copied()
            .collect();
        drop(bound);
        ours.first()?;
        // The kernel lists the listeners first, and no more lines than are read.
        let table = BufReader::with_capacity(128, File::open("/proc/self/net/tcp").ok()?);
        for line in table.lines().map_while(Result::ok).skip(1) {
            let fields: Vec<_> = line.split_whitespace().collect();
            let inode = fields
                .get(9)
                .filter(|_| fields[3] == LISTENING)?
                .parse::<u64>();
            if let Some((_, address)) = ours.iter().find(|(known, _)| Ok(*known) == inode) {
                return Some((*address).into());
            }
        }
        None
    }
}
