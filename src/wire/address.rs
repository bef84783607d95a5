//! Which addresses are public, and which ones the run's namespace uses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::Ipv4Net;

/// Set aside for benchmarks (RFC 2544), so no real host has an address here.
pub const INTERNAL: Ipv4Net = range([198, 18, 0, 0], 15);
/// Where the addresses that stand for names come from. Tools that guard against request forgery
/// refuse every reserved range, so this is part of a public one that serves no public host.
pub const STAND_INS: Ipv4Net = range([28, 146, 0, 0], 16);
/// The link to a NAT helper.
pub const LINK: Ipv4Net = range([198, 18, 0, 0], 24);
pub const ROUTER: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 2);
/// The source of a run's connections.
pub const RUN: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 100);

/// Connecting to 0.0.0.0 reaches the loopback too.
pub const LOOPBACK: [Ipv4Net; 2] = [range([127, 0, 0, 0], 8), range([0, 0, 0, 0], 8)];
/// Where clouds serve their machines' credentials.
pub const LINK_LOCAL: Ipv4Net = range([169, 254, 0, 0], 16);
pub const PRIVATE: [Ipv4Net; 6] = [
    range([10, 0, 0, 0], 8),
    range([100, 64, 0, 0], 10),
    range([172, 16, 0, 0], 12),
    range([192, 0, 0, 0], 24),
    range([192, 168, 0, 0], 16),
    range([224, 0, 0, 0], 3),
];

/// Whether an address means something else inside a run than outside.
pub fn is_internal(address: &Ipv4Addr) -> bool {
    INTERNAL.contains(address) || STAND_INS.contains(address)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Public,
    Private,
    LinkLocal,
    Loopback,
}

impl Scope {
    pub fn of(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self::of_ipv4(address),
            IpAddr::V6(address) => Self::of_ipv6(address),
        }
    }

    fn of_ipv4(address: Ipv4Addr) -> Self {
        let is_in = |ranges: &[Ipv4Net]| ranges.iter().any(|range| range.contains(&address));
        if is_in(&LOOPBACK) {
            Self::Loopback
        } else if is_in(&[LINK_LOCAL]) {
            Self::LinkLocal
        } else if is_in(&PRIVATE) {
            Self::Private
        } else {
            Self::Public
        }
    }

    fn of_ipv6(address: Ipv6Addr) -> Self {
        let embedded = |high: u16, low: u16| {
            Self::of_ipv4(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)))
        };
        match address.segments() {
            [0, 0, 0, 0, 0, 0, 0, 0 | 1] => Self::Loopback,
            // IPv4 in disguise: mapped, NAT64 and 6to4.
            [0, 0, 0, 0, 0, 0xffff, high, low]
            | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
            | [0x2002, high, low, ..] => embedded(high, low),
            [0x2000..0x4000, ..] => Self::Public,
            [0xfe80..0xfec0, ..] => Self::LinkLocal,
            _ => Self::Private,
        }
    }

    /// Why an address needs a grant of its own.
    pub fn why_inner(self) -> &'static str {
        match self {
            Self::Public => "this machine's own address",
            Self::Private => "a private address",
            Self::LinkLocal => "a link-local address",
            Self::Loopback => "the host's loopback",
        }
    }
}

/// The machine's own public addresses, at which its services answer as they do on its loopback.
/// Those of the documentation ranges are left out, since test servers stand there.
pub fn own_public() -> Vec<IpAddr> {
    let read = |table| std::fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default();
    let (mut own, mut leaf) = (Vec::<IpAddr>::new(), None::<Ipv4Addr>);
    for line in read("fib_trie").lines().map(str::trim) {
        match line.strip_prefix("|-- ") {
            Some(address) => leaf = address.parse().ok(),
            None if line == "/32 host LOCAL" => own.extend(leaf.map(IpAddr::V4)),
            None => {}
        }
    }
    for line in read("if_inet6").lines() {
        let bits = line
            .get(..32)
            .and_then(|hex| u128::from_str_radix(hex, 16).ok());
        own.extend(bits.map(|bits| IpAddr::V6(bits.into())));
    }
    own.retain(|&address| {
        let is_documentation = match address {
            IpAddr::V4(address) => address.is_documentation(),
            IpAddr::V6(address) => matches!(address.segments(), [0x2001, 0xdb8, ..]),
        };
        Scope::of(address) == Scope::Public && !is_documentation
    });
    own.sort_unstable();
    own.dedup();
    own
}

const fn range([a, b, c, d]: [u8; 4], length: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_inner_address_is_known_in_any_form() {
        for (addresses, scope) in [
            ("0.0.0.0 127.9.9.9 :: ::1 ::ffff:127.0.0.1", Scope::Loopback),
            ("169.254.7.7 fe80::1 64:ff9b::a9fe:707", Scope::LinkLocal),
            ("100.64.0.1 224.0.0.1 fd00::1 2002:a00:1::", Scope::Private),
            ("203.0.113.1 172.32.0.1 2001:db8::1", Scope::Public),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(Scope::of(address.parse().unwrap()), scope, "{address}");
            }
        }
    }
}
