//! The host's own HTTP proxy. The gateway speaks to it; the run never learns of it.

use std::ffi::OsString;
use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::HeaderValue;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::wire::address::Scope;
use crate::wire::rules::{Host, HostRule, Hosts, Name, Target};

const VARIABLES: [&str; 8] = [
    "http_proxy",
    "HTTP_PROXY",
    "https_proxy",
    "HTTPS_PROXY",
    "all_proxy",
    "ALL_PROXY",
    "no_proxy",
    "NO_PROXY",
];
const MAX_REPLY: usize = 16 * 1024;

/// The proxy variables that are set on the host.
pub fn variables() -> impl Iterator<Item = OsString> {
    let set = (VARIABLES.into_iter()).filter(|name| std::env::var_os(name).is_some());
    set.map(OsString::from)
}

/// A proxy, or why it cannot be used.
type Setting = Result<Proxy, String>;

pub struct Proxies {
    http: Option<Setting>,
    https: Option<Setting>,
    exceptions: Vec<HostRule>,
}

impl Proxies {
    pub fn from_environment() -> Self {
        let read = |name: &str| {
            let names = [name.to_ascii_lowercase(), name.to_owned()].into_iter();
            (names.filter_map(|name| std::env::var(name).ok())).find(|value| !value.is_empty())
        };
        let exceptions = read("NO_PROXY").unwrap_or_default();
        let exceptions = || exceptions.split([',', ' ']);
        let is_off = exceptions().any(|entry| entry == "*");
        let setting = |name: &str| {
            let proxy = Proxy::parse(read(name).filter(|_| !is_off)?.trim());
            Some(proxy.map_err(|problem| format!("cannot use the host's {name}: {problem}")))
        };
        Self {
            http: setting("HTTP_PROXY"),
            https: setting("HTTPS_PROXY").or_else(|| setting("ALL_PROXY")),
            exceptions: exceptions().flat_map(parse_exception).collect(),
        }
    }

    pub fn is_in_use(&self) -> bool {
        self.http.is_some() || self.https.is_some()
    }

    /// None for a direct connection.
    pub fn route(&self, target: &Target) -> Option<&Setting> {
        let is_nearby = match &target.host {
            Host::Name(name) => name.is_within("localhost"),
            Host::Address(address) => Scope::of(*address) != Scope::Public,
        };
        if is_nearby || self.exceptions.iter().any(|rule| rule.covers(target)) {
            return None;
        }
        (self.http.as_ref().filter(|_| target.port == 80)).or(self.https.as_ref())
    }

    pub fn may_carry(&self, name: &Name) -> bool {
        [80, 443].into_iter().any(|port| {
            let host = Host::Name(name.clone());
            self.route(&Target { host, port }).is_some()
        })
    }
}

/// As in curl, a name in NO_PROXY stands for its subdomains too.
fn parse_exception(entry: &str) -> Vec<HostRule> {
    let Ok(rule) = entry.trim_start_matches(['*', '.']).parse::<HostRule>() else {
        return Vec::new();
    };
    match rule.hosts.clone() {
        Hosts::Name(name) => {
            let (hosts, port) = (Hosts::Beneath(name), rule.port);
            vec![rule, HostRule { hosts, port }]
        }
        _ => vec![rule],
    }
}

pub struct Proxy {
    pub address: Target,
    pub authorization: Option<HeaderValue>,
}

pub enum Tunnel {
    Open,
    Declined(u16),
}

impl Proxy {
    fn parse(url: &str) -> Result<Self, &'static str> {
        let rest = match url.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => rest,
            Some(_) => return Err("only http:// proxies are supported"),
            None => url,
        };
        let (login, address) = match rest.rsplit_once('@') {
            Some((login, address)) => (Some(login), address),
            None => (None, rest),
        };
        let (host, port) = Host::parse(address.split('/').next().unwrap_or_default())?;
        let authorization = login.and_then(|login| {
            let mut pair: Vec<u8> = percent_decode_str(login).collect();
            if !login.contains(':') {
                pair.push(b':');
            }
            format!("Basic {}", BASE64_STANDARD.encode(pair))
                .parse()
                .ok()
        });
        let port = port.unwrap_or(80);
        Ok(Self {
            address: Target { host, port },
            authorization,
        })
    }

    pub async fn tunnel(&self, stream: &mut TcpStream, target: &Target) -> io::Result<Tunnel> {
        let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n").into_bytes();
        if let Some(value) = &self.authorization {
            request.extend([b"Proxy-Authorization: ", value.as_bytes(), b"\r\n"].concat());
        }
        request.extend(b"\r\n");
        stream.write_all(&request).await?;
        // A byte at a time, since the server's greeting may follow at once.
        let mut reply = Vec::new();
        while !reply.ends_with(b"\n\r\n") && !reply.ends_with(b"\n\n") && reply.len() < MAX_REPLY {
            reply.push(stream.read_u8().await?);
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut response = httparse::Response::new(&mut headers);
        match (response.parse(&reply), response.code) {
            (Ok(httparse::Status::Complete(_)), Some(200..300)) => Ok(Tunnel::Open),
            (Ok(httparse::Status::Complete(_)), Some(status)) => Ok(Tunnel::Declined(status)),
            _ => Err(io::Error::other("its reply is not HTTP")),
        }
    }
}
