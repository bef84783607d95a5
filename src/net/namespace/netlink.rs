//! The few rtnetlink requests that a run's namespace needs.

use std::io;
use std::net::Ipv4Addr;

use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

const HEADER_LENGTH: usize = 16;
const CREATE: i32 = libc::NLM_F_CREATE | libc::NLM_F_EXCL;
const IPV4: u8 = libc::AF_INET as u8;

// From linux/fib_rules.h and linux/rtnetlink.h.
const FRA_PRIORITY: u16 = 6;
const FRA_FWMARK: u16 = 10;
const FRA_IP_PROTO: u16 = 22;
const FR_ACT_TO_TBL: u8 = 1;
const FR_ACT_UNREACHABLE: u8 = 7;
const FIB_RULE_INVERT: u32 = 2;
const RTNH_F_ONLINK: u32 = 4;

/// Requests that are sent together and carried out in order.
#[derive(Default)]
pub struct Requests(Vec<u8>);

impl Requests {
    pub fn link_up(self, interface: u32, mtu: Option<u32>) -> Self {
        let up = libc::IFF_UP as u32;
        let link = [0, interface, up, up].map(u32::to_ne_bytes);
        let mtu = mtu.map(|mtu| attribute(libc::IFLA_MTU, &mtu.to_ne_bytes()));
        let body = [link.as_flattened(), &mtu.unwrap_or_default()];
        self.push(libc::RTM_NEWLINK, 0, &body)
    }

    pub fn remove_link(self, interface: u32) -> Self {
        let link = [0, interface, 0, 0].map(u32::to_ne_bytes);
        self.push(libc::RTM_DELLINK, 0, &[link.as_flattened()])
    }

    pub fn address(self, interface: u32, address: Ipv4Addr) -> Self {
        let body: [&[u8]; _] = [
            &[IPV4, 32, 0, libc::RT_SCOPE_UNIVERSE],
            &interface.to_ne_bytes(),
            &attribute(libc::IFA_LOCAL, &address.octets()),
        ];
        self.push(libc::RTM_NEWADDR, CREATE, &body)
    }

    pub fn default_route(
        self,
        table: u8,
        interface: u32,
        source: Ipv4Addr,
        router: Option<Ipv4Addr>,
    ) -> Self {
        let (scope, flags) = match router {
            Some(_) => (libc::RT_SCOPE_UNIVERSE, RTNH_F_ONLINK),
            None => (libc::RT_SCOPE_LINK, 0),
        };
        let router = router.map(|router| attribute(libc::RTA_GATEWAY, &router.octets()));
        let body: [&[u8]; _] = [
            &[IPV4, 0, 0, 0],
            &[table, libc::RTPROT_BOOT, scope, libc::RTN_UNICAST],
            &flags.to_ne_bytes(),
            &attribute(libc::RTA_OIF, &interface.to_ne_bytes()),
            &attribute(libc::RTA_PREFSRC, &source.octets()),
            &router.unwrap_or_default(),
        ];
        self.push(libc::RTM_NEWROUTE, CREATE, &body)
    }

    /// A rule that looks in `table`: for packets with this mark, or for all.
    pub fn use_table(self, priority: u32, mark: Option<u32>, table: u8) -> Self {
        let mark = mark.map(|mark| attribute(FRA_FWMARK, &mark.to_ne_bytes()));
        let body: [&[u8]; _] = [
            &[IPV4, 0, 0, 0, table, 0, 0, FR_ACT_TO_TBL, 0, 0, 0, 0],
            &attribute(FRA_PRIORITY, &priority.to_ne_bytes()),
            &mark.unwrap_or_default(),
        ];
        self.push(libc::RTM_NEWRULE, CREATE, &body)
    }

    /// A rule that leaves everything but TCP without a route.
    pub fn only_tcp(self, priority: u32, family: AddressFamily) -> Self {
        let body: [&[u8]; _] = [
            &[family.as_raw() as u8, 0, 0, 0, 0, 0, 0, FR_ACT_UNREACHABLE],
            &FIB_RULE_INVERT.to_ne_bytes(),
            &attribute(FRA_PRIORITY, &priority.to_ne_bytes()),
            &attribute(FRA_IP_PROTO, &[libc::IPPROTO_TCP as u8]),
        ];
        self.push(libc::RTM_NEWRULE, CREATE, &body)
    }

    /// Applies them to the calling thread's namespace, and returns the first failure.
    pub fn send(self) -> io::Result<()> {
        let (family, flags) = (AddressFamily::NETLINK, SocketFlags::CLOEXEC);
        let socket = rustix::net::socket_with(family, SocketType::RAW, flags, None)?;
        rustix::net::send(&socket, &self.0, SendFlags::empty())?;
        // The kernel works within `send`, and replies only to requests that fail.
        let mut reply = [0; HEADER_LENGTH + 4];
        match rustix::net::recv(&socket, &mut reply, RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN) => Ok(()),
            Err(error) => Err(error.into()),
            Ok(_) => {
                let [.., a, b, c, d] = reply;
                let negated = i32::from_ne_bytes([a, b, c, d]);
                Err(io::Error::from_raw_os_error(-negated))
            }
        }
    }

    fn push(mut self, kind: u16, flags: i32, body: &[&[u8]]) -> Self {
        let body = body.concat();
        (self.0).extend(((HEADER_LENGTH + body.len()) as u32).to_ne_bytes());
        (self.0).extend(kind.to_ne_bytes());
        (self.0).extend(((libc::NLM_F_REQUEST | flags) as u16).to_ne_bytes());
        let sequence_and_port = [0; 8];
        (self.0).extend(sequence_and_port);
        (self.0).extend(body);
        self
    }
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let header = [4 + value.len() as u16, kind].map(u16::to_ne_bytes);
    let mut bytes = [header.as_flattened(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}
