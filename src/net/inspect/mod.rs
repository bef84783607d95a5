//! Reads the requests to hosts that have a secret or method and path rules, ending TLS for them.

mod authority;
mod credentials;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod mask;
mod verifier;
pub mod vet;

use std::ffi::OsString;

pub use authority::Authority;
use credentials::Key;
use tokio::net::TcpStream;

use crate::common::error::Result;
use crate::wire::rules::{HostRule, HttpRule, Rules, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Http,
    Https,
}

pub struct Inspector {
    pub authority: Authority,
    hosts: Vec<HostRule>,
    keys: Vec<Key>,
    rules: Vec<HttpRule>,
}

impl Inspector {
    /// `None` if no host is to be inspected.
    pub fn prepare(rules: &Rules) -> Result<Option<Self>> {
        if rules.inspected_hosts().next().is_none() {
            return Ok(None);
        }
        let mut keys: Vec<Key> = Vec::new();
        for secret in &rules.secrets {
            let stand_in = match keys.iter().find(|key| key.variable == secret.variable) {
                Some(same) => same.stand_in.clone(),
                None => credentials::stand_in()?,
            };
            keys.push(Key::read(secret, stand_in)?);
        }
        Ok(Some(Self {
            authority: Authority::generate()?,
            hosts: rules.inspected_hosts().cloned().collect(),
            keys,
            rules: rules.http.clone(),
        }))
    }

    pub fn variables(&self) -> impl Iterator<Item = (OsString, OsString)> {
        (self.keys.iter()).map(|key| ((&key.variable).into(), (&key.stand_in).into()))
    }

    pub fn covers(&self, target: &Target) -> bool {
        self.hosts.iter().any(|host| host.covers(target))
    }

    /// How to read a connection, or None to pass it through. The ports that the host's own rules
    /// grant carry only HTTP; one that was granted apart from them may carry ssh, say.
    pub async fn scheme_of(
        &self,
        target: &Target,
        inner: &TcpStream,
        outer: &TcpStream,
    ) -> Option<Scheme> {
        if !self.covers(target) {
            return None;
        }
        let is_web_port = self.hosts.iter().any(|host| host.grants(target));
        let (mut opening, mut greeting) = ([0; 4], [0]);
        let length = tokio::select! {
            length = inner.peek(&mut opening) => length.unwrap_or(0),
            _ = outer.peek(&mut greeting), if !is_web_port => return None,
        };
        match &opening[..length] {
            [0x16, ..] => Some(Scheme::Https),
            _ if is_web_port => Some(Scheme::Http),
            b"SSH-" => None,
            [b'A'..=b'Z', ..] => Some(Scheme::Http),
            _ => None,
        }
    }
}
