//! Full NAT through pasta or slirp4netns, behind a firewall that the run cannot alter.

mod firewall;
mod helper;
mod programs;

use std::os::fd::OwnedFd;
use std::sync::Arc;

pub use firewall::Firewall;
pub use helper::Helper;
pub use programs::Programs;

use super::namespace::{self, Namespace};
use super::report::Supervisor;
use crate::common::error::{Context, OrLog, Result};
use crate::wire::access::Access;
use crate::wire::rules::Backend;

const INTERFACE: &str = "tap0";
const MTU: u32 = 65520;

pub struct Nat {
    pub helper: Helper,
    pub firewall: Firewall,
}

/// Whether the machine has all that a back end needs, so that its failure would be a surprise.
pub fn is_available(backend: Backend, programs: &Programs) -> bool {
    let found = helper::find(backend, programs).and_then(|_| programs.find("nft", "nftables"));
    found.or_log(format_args!("not using {backend}")).is_some() && helper::can_open_tun()
}

/// Nothing is routed to the helper until the firewall stands.
pub fn start(
    backend: Backend,
    programs: &Programs,
    access: &Access,
    namespace: &Namespace,
    user_namespace: &OwnedFd,
    supervisor: Arc<dyn Supervisor>,
) -> Result<Nat> {
    let nft = programs.find("nft", "nftables")?;
    let starting = helper::spawn(backend, programs, namespace, user_namespace)?;
    let firewall = Firewall::raise(nft, access, namespace)?;
    let helper = starting.wait_until_ready(supervisor)?;
    let route = || {
        allow_ping();
        namespace::route_through(INTERFACE, MTU)
    };
    (namespace.visit(route)).with_context(|| format!("cannot route the run through {backend}"))?;
    Ok(Nat { helper, firewall })
}

/// `ping` needs no capability once its user's group is in this range.
fn allow_ping() {
    let group = rustix::process::getegid().as_raw();
    let range = format!("{group} {group}");
    std::fs::write("/proc/sys/net/ipv4/ping_group_range", range).or_log("ping will not work");
}
