//! What a run may reach, as one plain value.

mod host;
mod http;
#[cfg(test)]
mod tests;

use std::fmt::{self, Display};
use std::str::FromStr;

pub use host::{Host, HostRule, Hosts, LOCALHOST, Name, Target};
pub use http::{HttpRule, RequestPath};

use crate::common::error::Error;
use crate::common::text;

/// The default is the run's own loopback and nothing else.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    pub allow: Vec<HostRule>,
    /// Wins over every grant.
    pub deny: Vec<HostRule>,
    /// Every public address, on every port.
    pub allow_net: bool,
    pub backend: Option<Backend>,
    /// Ports on the host's loopback.
    pub local: Vec<Port>,
    pub publish: Vec<Publish>,
    /// Each grants its host too.
    pub secrets: Vec<Secret>,
    /// Each grants its host too. A host that has such rules takes no other request.
    pub http: Vec<HttpRule>,
    /// What an agent tries as it starts, and does as well without. That costs no question.
    pub needless: Vec<HostRule>,
    /// Files of certificate authorities that the user's tools are set to trust.
    pub authorities: Vec<std::path::PathBuf>,
}

impl Rules {
    /// Whether that port of the host's loopback is granted.
    pub fn opens_local(&self, port: u16) -> bool {
        let grants = |rule: &HostRule| rule.is_loopback() && rule.granted_ports().contains(&port);
        self.local.contains(&Port(port)) || self.allow.iter().any(grants)
    }

    /// The hosts whose requests the gateway reads.
    pub fn inspected_hosts(&self) -> impl Iterator<Item = &HostRule> {
        let of_secrets = self.secrets.iter().map(|secret| &secret.host);
        of_secrets.chain(self.http.iter().map(|rule| &rule.host))
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumMessage,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum Backend {
    /// safebox's own gateway: TCP only, and needs no other program
    Builtin,
    /// Full NAT through pasta
    Pasta,
    /// Full NAT through slirp4netns
    Slirp4netns,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Port(pub u16);

impl FromStr for Port {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        (parse_port(text).map(Self)).map_err(|reason| invalid("port", text, reason))
    }
}

impl Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// `[HOSTPORT:]PORT`: a port of the run, served on the host's loopback.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Publish {
    pub host_port: u16,
    pub port: u16,
}

impl FromStr for Publish {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (host_port, port) = text.split_once(':').unwrap_or((text, text));
        match (parse_port(host_port), parse_port(port)) {
            (Ok(host_port), Ok(port)) => Ok(Self { host_port, port }),
            _ => Err(invalid(
                "port",
                text,
                "expected PORT or HOSTPORT:PORT, each from 1 to 65535",
            )),
        }
    }
}

impl Display for Publish {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host_port != self.port {
            write!(f, "{}:", self.host_port)?;
        }
        self.port.fmt(f)
    }
}

/// `NAME@HOST`: a variable whose real value goes to that host alone.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Secret {
    pub variable: String,
    pub host: HostRule,
}

impl FromStr for Secret {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
        // The text is not repeated: it may be the key itself, given in place of its name.
        let (variable, host) = (text.split_once('@'))
            .filter(|(name, _)| name.bytes().all(is_legal))
            .filter(|(name, _)| name.starts_with(|first: char| !first.is_ascii_digit()))
            .ok_or_else(|| {
                Error::usage("a secret is NAME@HOST, where NAME is an environment variable's name")
            })?;
        let host = parse_web_host(host).map_err(|reason| invalid("host", host, reason))?;
        let variable = variable.to_owned();
        Ok(Self { variable, host })
    }
}

impl Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.variable, self.host)
    }
}

/// A host whose requests are to be read.
fn parse_web_host(text: &str) -> Result<HostRule, &'static str> {
    let rule = HostRule::parse(text)?;
    match &rule.hosts {
        Hosts::Range(range) if range.prefix_len() != range.max_prefix_len() => {
            Err("expected a name or one address, not a range")
        }
        _ => Ok(rule),
    }
}

fn parse_port(text: &str) -> Result<u16, &'static str> {
    (text.parse().ok())
        .filter(|&port| port != 0 && !text.starts_with('+'))
        .ok_or("a port is a number from 1 to 65535")
}

fn invalid(what: &str, given: &str, reason: &str) -> Error {
    // What stands before an '@' may be a password.
    let shown = match given.rsplit_once('@') {
        Some((user, rest)) if user.replace("://", "").contains(':') => format!("...@{rest}"),
        _ => given.to_owned(),
    };
    Error::usage(format!("invalid {what} {}: {reason}", text::quote(shown)))
}
