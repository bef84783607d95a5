//! A run's network: a namespace with no way out but the supervisor.

mod report;
mod rules;

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

pub use report::{Answer, Event, Question, Refusal, Supervisor};
pub use rules::{Backend, Host, HostRule, HttpRule, Port, Publish, Rules, Secret, Target};
use rustix::net::{AddressFamily, SendFlags, SocketType};

use crate::error::{Context, Error, Result};

pub struct Attachment {
    /// What `Setup::enter` returned, in the same order.
    pub sockets: Vec<OwnedFd>,
    pub net_namespace: OwnedFd,
    pub user_namespace: OwnedFd,
}

pub struct Setup {}

impl Setup {
    pub fn prepare(_rules: &Rules, _questions: bool) -> Result<Self> {
        Ok(Self {})
    }

    pub fn files(&self) -> Vec<(PathBuf, Vec<u8>)> {
        Vec::new()
    }

    pub fn env(&self) -> Vec<(OsString, Option<OsString>)> {
        Vec::new()
    }

    pub fn enter(&self) -> Result<Vec<OwnedFd>> {
        let flags = u32::from(libc::RTM_NEWLINK) | (libc::NLM_F_REQUEST as u32) << 16;
        let link_up = [32, flags, 0, 0, 0, 1, 1, 1].map(u32::to_ne_bytes);
        rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, None)
            .and_then(|socket| {
                rustix::net::send(socket, link_up.as_flattened(), SendFlags::empty())
            })
            .context("cannot bring up the run's loopback")?;
        Ok(Vec::new())
    }

    pub fn must_wait(&self) -> bool {
        false
    }

    pub fn start(self, _run: Attachment, _supervisor: Arc<dyn Supervisor>) -> Result<Network> {
        Ok(Network {})
    }
}

pub struct Network {}

impl Network {
    pub fn allow(&self, rule: HostRule) -> Result<()> {
        Err(Error::new(format!("cannot reach {rule}: no gateway")))
    }

    pub fn publish(&self, publish: Publish) -> Result<()> {
        Err(Error::new(format!("cannot publish {publish}: no gateway")))
    }

    pub fn finish(self) -> Vec<Refusal> {
        Vec::new()
    }
}
