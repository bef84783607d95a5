//! Hosts as people type them, and as connections name them.

use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use ipnet::IpNet;

use super::{invalid, parse_port};
use crate::common::error::Error;
use crate::common::text;

const DEFAULT_PORTS: [u16; 2] = [80, 443];
pub const LOCALHOST: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];

/// A host name in lower-case ASCII, with no trailing dot, that cannot be read as an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Name(String);

impl Name {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let mut name = match text.is_ascii() {
            true => text.to_ascii_lowercase(),
            false => idna::domain_to_ascii(text).map_err(|_| "not a valid international name")?,
        };
        if name.ends_with('.') {
            name.pop();
        }
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        let last = name.rsplit('.').next().unwrap_or_default();
        if name.contains('*') {
            Err("a wildcard goes in front, as in *.example.com; --allow-net grants every host")
        } else if !name.bytes().all(is_legal) {
            Err("a name holds only letters, digits, '-', '_' and '.'")
        } else if name.split('.').any(str::is_empty) || name.starts_with('-') {
            Err("expected a name such as example.com, or *.example.com for its subdomains")
        } else if name.len() > 253 || name.split('.').any(|label| label.len() > 63) {
            Err("a name has at most 253 characters, and 63 between dots")
        } else if last.bytes().all(|byte| byte.is_ascii_digit()) || last.starts_with("0x") {
            Err("write an address as four decimal numbers up to 255, with no leading zeros")
        } else {
            Ok(Self(name))
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_beneath(&self, parent: &str) -> bool {
        (self.0.strip_suffix(parent)).is_some_and(|front| front.ends_with('.'))
    }

    pub fn is_within(&self, domain: &str) -> bool {
        self.0 == domain || self.is_beneath(domain)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Host {
    Name(Name),
    Address(IpAddr),
}

impl Host {
    /// The host of `HOST[:PORT]`, and its port.
    pub fn parse(authority: &str) -> Result<(Self, Option<u16>), &'static str> {
        let (host, port) = split_port(authority)?;
        let host = match host.parse::<IpAddr>() {
            Ok(address) => Self::Address(address.to_canonical()),
            Err(_) => Self::Name(Name::parse(host)?),
        };
        Ok((host, port))
    }
}

impl Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name.as_str()),
            Self::Address(IpAddr::V4(address)) => address.fmt(f),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

/// Where one connection is going.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Target {
    pub host: Host,
    pub port: u16,
}

impl Target {
    /// The same port, at an address.
    pub fn at(&self, address: IpAddr) -> Self {
        SocketAddr::new(address, self.port).into()
    }

    /// The flag that allows it.
    pub fn flag(&self) -> String {
        match self.host {
            Host::Address(address) if LOCALHOST.contains(&address) => {
                format!("--allow-local {}", self.port)
            }
            _ => format!("--allow-host {}", text::quote(self.rule().to_string())),
        }
    }

    /// The rule that a person would write to allow it.
    pub fn rule(&self) -> HostRule {
        let (hosts, is_loopback) = match &self.host {
            Host::Name(name) => (Hosts::Name(name.clone()), false),
            Host::Address(address) => (Hosts::Range((*address).into()), address.is_loopback()),
        };
        let needs_port = is_loopback || !DEFAULT_PORTS.contains(&self.port);
        let port = needs_port.then_some(self.port);
        HostRule { hosts, port }
    }
}

impl From<SocketAddr> for Target {
    fn from(address: SocketAddr) -> Self {
        Self {
            host: Host::Address(address.ip().to_canonical()),
            port: address.port(),
        }
    }
}

impl Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Hosts {
    Name(Name),
    /// `*.name`: at any depth, but not the name itself.
    Beneath(Name),
    Range(IpNet),
}

/// `HOST[:PORT]`. With no port, a grant is for ports 80 and 443 and a denial is for all.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostRule {
    pub hosts: Hosts,
    pub port: Option<u16>,
}

impl HostRule {
    pub fn localhost(port: u16) -> Self {
        Self {
            hosts: Hosts::Name(Name("localhost".to_owned())),
            port: Some(port),
        }
    }

    pub fn names(&self, host: &Host) -> bool {
        match (&self.hosts, host) {
            (Hosts::Name(ours), Host::Name(name)) => ours == name,
            (Hosts::Beneath(parent), Host::Name(name)) => name.is_beneath(parent.as_str()),
            (Hosts::Range(range), Host::Address(address)) => range.contains(address),
            (Hosts::Name(ours), Host::Address(address)) => {
                ours.is_within("localhost") && LOCALHOST.contains(address)
            }
            _ => false,
        }
    }

    pub fn granted_ports(&self) -> &[u16] {
        match &self.port {
            Some(port) => std::slice::from_ref(port),
            None => &DEFAULT_PORTS,
        }
    }

    pub fn grants(&self, target: &Target) -> bool {
        self.names(&target.host) && self.granted_ports().contains(&target.port)
    }

    /// Matches as a denial does: no port means every port.
    pub fn covers(&self, target: &Target) -> bool {
        self.names(&target.host) && self.port.is_none_or(|port| port == target.port)
    }

    /// Whether it names the host's own loopback, and nothing else.
    pub fn is_loopback(&self) -> bool {
        match &self.hosts {
            Hosts::Name(name) => name.is_within("localhost"),
            Hosts::Beneath(_) => false,
            Hosts::Range(range) => range.network().is_loopback() && range.broadcast().is_loopback(),
        }
    }

    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (scheme, authority) = match text.split_once("://") {
            Some((scheme, rest)) => (Some(scheme), rest.split(['/', '?', '#']).next()),
            None => (None, text.strip_suffix('/')),
        };
        let authority = authority.unwrap_or(text);
        if authority.contains('@') {
            return Err("leave out the user name and the '@'");
        } else if authority.contains(',') {
            return Err("give each host on its own");
        }
        let (host, port) = split_port(authority)?;
        let port = match (port, scheme) {
            (None, Some(scheme)) => port_of_scheme(scheme)?,
            _ => port,
        };
        let hosts = if let Some(parent) = host.strip_prefix("*.") {
            Hosts::Beneath(Name::parse(parent)?)
        } else if let Ok(address) = host.parse::<IpAddr>() {
            if address.to_canonical().is_unspecified() {
                return Err("--allow-net grants every host, and --allow-local a local port");
            }
            Hosts::Range(address.to_canonical().into())
        } else if let Some((address, length)) = host.split_once('/') {
            Hosts::Range(parse_range(address, length)?)
        } else {
            Hosts::Name(Name::parse(host)?)
        };
        Ok(Self { hosts, port })
    }
}

fn parse_range(address: &str, length: &str) -> Result<IpNet, &'static str> {
    let address: IpAddr = (address.parse())
        .map_err(|_| "a grant is for a whole host: leave out the path, or use --allow-http")?;
    let range = (length.parse().ok())
        .and_then(|length| IpNet::new(address, length).ok())
        .ok_or("expected a range such as 10.0.0.0/8")?;
    if address != address.to_canonical() {
        Err("write an IPv4 range in IPv4 form")
    } else if range != range.trunc() {
        Err("this could be one address or a range: leave out the length, or zero the host bits")
    } else {
        Ok(range)
    }
}

fn port_of_scheme(scheme: &str) -> Result<Option<u16>, &'static str> {
    match scheme.to_ascii_lowercase().trim_start_matches("git+") {
        "http" | "https" | "ws" | "wss" => Ok(None),
        "ssh" | "sftp" => Ok(Some(22)),
        "mysql" => Ok(Some(3306)),
        "postgres" | "postgresql" => Ok(Some(5432)),
        "redis" | "rediss" => Ok(Some(6379)),
        "git" => Ok(Some(9418)),
        _ => Err("the port of this kind of URL is not known: write HOST:PORT"),
    }
}

fn split_port(authority: &str) -> Result<(&str, Option<u16>), &'static str> {
    let is_ipv6 = |text: &str| {
        let address = text.split('/').next().unwrap_or_default();
        address.parse::<Ipv6Addr>().is_ok()
    };
    let (host, port) = if let Some(bracketed) = authority.strip_prefix('[') {
        match bracketed.split_once(']') {
            Some((host, "")) if is_ipv6(host) => (host, None),
            Some((host, rest)) if is_ipv6(host) && rest.starts_with(':') => (host, rest.get(1..)),
            _ => return Err("expected an IPv6 address such as [2001:db8::1]:443"),
        }
    } else if is_ipv6(authority) {
        (authority, None)
    } else {
        match authority.split_once(':') {
            Some((host, port)) => (host, Some(port)),
            None => (authority, None),
        }
    };
    Ok((host, port.map(parse_port).transpose()?))
}

impl FromStr for HostRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text.trim()).map_err(|reason| invalid("host", text, reason))
    }
}

impl Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::Name(name) => f.write_str(name.as_str()),
            Hosts::Beneath(name) => write!(f, "*.{}", name.as_str()),
            // Without its length, the unspecified address would be refused when read again.
            Hosts::Range(range)
                if range.prefix_len() == range.max_prefix_len()
                    && !range.addr().is_unspecified() =>
            {
                Host::Address(range.addr()).fmt(f)
            }
            Hosts::Range(IpNet::V4(range)) => range.fmt(f),
            Hosts::Range(IpNet::V6(range)) => write!(f, "[{range}]"),
        }?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}
