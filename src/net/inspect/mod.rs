//! Reads the requests to hosts that have a secret or method and path rules, ending TLS for them.

mod authority;
mod credentials;
mod exchange;
mod mask;
mod server;
mod verifier;
mod watched;

use std::collections::BTreeMap;
use std::ffi::OsString;

use authority::{Authority, Sealed};
use credentials::Key;
pub use exchange::serve;
use tokio::net::TcpStream;

use crate::common::error::Result;
use crate::wire::rules::{HostRule, HttpRule, Rules, Secret, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Http,
    Https,
}

/// What is settled before the run is cloned. It holds no real value, and no key.
pub struct Inspection {
    pub authority: Sealed,
    stand_ins: BTreeMap<String, String>,
}

impl Inspection {
    pub fn prepare(rules: &Rules) -> Result<Option<Self>> {
        if rules.inspected_hosts().next().is_none() {
            return Ok(None);
        }
        let mut stand_ins = BTreeMap::new();
        for Secret { variable, .. } in &rules.secrets {
            credentials::check_variable(variable)?;
            stand_ins.insert(variable.clone(), credentials::stand_in()?);
        }
        Ok(Some(Self {
            authority: Sealed::generate()?,
            stand_ins,
        }))
    }

    pub fn variables(&self) -> impl Iterator<Item = (OsString, OsString)> {
        (self.stand_ins.iter()).map(|(variable, stand_in)| (variable.into(), stand_in.into()))
    }

    /// Reads the real values. The run's init, a copy of this process, must exist by now.
    pub fn arm(self, rules: &Rules) -> Result<Inspector> {
        let mut keys = Vec::new();
        for (variable, stand_in) in &self.stand_ins {
            for secret in rules.secrets.iter().filter(|it| it.variable == *variable) {
                keys.push(Key::read(secret, stand_in)?);
            }
        }
        Ok(Inspector {
            authority: self.authority.open()?,
            hosts: rules.inspected_hosts().cloned().collect(),
            keys,
            rules: rules.http.clone(),
        })
    }
}

pub struct Inspector {
    authority: Authority,
    hosts: Vec<HostRule>,
    keys: Vec<Key>,
    rules: Vec<HttpRule>,
}

impl Inspector {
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
