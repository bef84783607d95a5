//! The nftables rules that keep a NAT helper to what was granted.
//!
//! TCP that they do not let through is marked, which routes it to the gateway: that asks about it,
//! or refuses and lists it, just as without a helper. Anything else is rejected.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use ipnet::{IpNet, Ipv4Net};
use rustix::thread::{CapabilitySet, configure_capability_in_ambient_set};

use super::programs::Program;
use crate::common::error::{Context, Result};
use crate::common::text;
use crate::net::lock;
use crate::net::namespace::{GATEWAY_MARK, Namespace};
use crate::wire::access::{Access, lies_within};
use crate::wire::address::{INTERNAL, LINK_LOCAL, LOOPBACK, PRIVATE, STAND_INS, Scope};
use crate::wire::rules::{HostRule, Hosts};

const MAX_PINS: usize = 16_384;
const HAS_PORTS: &str = "meta l4proto { tcp, udp }";
const IS_PING: &str = "icmp type echo-request";

type Pin = (Ipv4Addr, u16);

pub struct Firewall {
    nft: Arc<Nft>,
    pinned: Mutex<HashSet<Pin>>,
    /// Addresses that wait to be allowed. One `nft` runs at a time, and adds them all.
    wanted: Mutex<HashSet<Pin>>,
    turn: tokio::sync::Mutex<()>,
}

impl Firewall {
    pub fn raise(program: Program, access: &Access, namespace: &Namespace) -> Result<Self> {
        let raise = || {
            let namespace = Namespace::new(namespace.handle()?);
            let nft = Nft { program, namespace };
            nft.run(&ruleset(access)).map(|()| nft)
        };
        Ok(Self {
            nft: Arc::new(raise().context("cannot set up the run's firewall")?),
            pinned: Mutex::default(),
            wanted: Mutex::default(),
            turn: tokio::sync::Mutex::default(),
        })
    }

    /// Opens these addresses and ports for the rest of the run.
    pub async fn pin(&self, pins: Vec<Pin>) -> io::Result<()> {
        let is_done = || pins.iter().all(|pin| lock(&self.pinned).contains(pin));
        if is_done() {
            return Ok(());
        } else if lock(&self.pinned).len() + lock(&self.wanted).len() + pins.len() > MAX_PINS {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        lock(&self.wanted).extend(&pins);
        let _turn = self.turn.lock().await;
        if is_done() {
            return Ok(());
        }
        let mut batch = std::mem::take(&mut *lock(&self.wanted));
        batch.extend(&pins);
        let script: String = (batch.iter())
            .map(|(address, port)| {
                format!(
                    "add element inet safebox pinned {{ {address} . {port} }}
                     add element inet safebox pinned_hosts {{ {address} }}\n"
                )
            })
            .collect();
        let nft = self.nft.clone();
        tokio::task::spawn_blocking(move || nft.run(&script)).await??;
        lock(&self.pinned).extend(batch);
        Ok(())
    }
}

fn ruleset(access: &Access) -> String {
    let mut rules = Vec::new();
    for (range, rule) in ipv4_ranges(&access.denials) {
        let port = rule.port.map(|port| format!("{HAS_PORTS} th dport {port}"));
        let port = port.unwrap_or_default();
        rules.push(format!("ip daddr {range} {port} goto refuse"));
    }
    for (range, rule) in ipv4_ranges(&access.grants) {
        let mut addresses = format!("ip daddr {range}");
        if !lies_within(&range.into(), Scope::LinkLocal) {
            addresses += &format!(" ip daddr != {LINK_LOCAL}");
        }
        let ports = set(rule.granted_ports());
        rules.push(format!("{addresses} {HAS_PORTS} th dport {ports} accept"));
        rules.push(format!("{addresses} {IS_PING} accept"));
    }
    if access.everything_public {
        let own = access.own_addresses.iter().filter(|it| it.is_ipv4());
        rules.extend(own.map(|address| format!("ip daddr {address} goto refuse")));
        let closed = set(&[&PRIVATE[..], &[LINK_LOCAL]].concat());
        rules.push(format!("ip daddr != {closed} accept"));
    }
    let never = set(&[&LOOPBACK[..], &[INTERNAL, STAND_INS]].concat());
    let rules = rules.join("\n");
    format!(
        "table inet safebox {{
            set pinned {{ type ipv4_addr . inet_service; }}
            set pinned_hosts {{ type ipv4_addr; }}
            chain refuse {{
                meta l4proto tcp meta mark set {GATEWAY_MARK} accept
                reject
            }}
            chain output {{
                type route hook output priority mangle; policy drop;
                oif lo accept
                ip daddr {never} goto refuse
                {rules}
                {HAS_PORTS} ip daddr . th dport @pinned accept
                {IS_PING} ip daddr @pinned_hosts accept
                goto refuse
            }}
            # A socket that is bound to the helper's interface is not rerouted by its mark.
            chain postrouting {{
                type filter hook postrouting priority filter; policy accept;
                oif != lo meta mark {GATEWAY_MARK} drop
            }}
        }}\n"
    )
}

fn ipv4_ranges(rules: &[HostRule]) -> impl Iterator<Item = (Ipv4Net, &HostRule)> {
    rules.iter().filter_map(|rule| match rule.hosts {
        Hosts::Range(IpNet::V4(range)) => Some((range, rule)),
        _ => None,
    })
}

fn set(items: &[impl Display]) -> String {
    let items: Vec<String> = items.iter().map(ToString::to_string).collect();
    format!("{{ {} }}", items.join(", "))
}

struct Nft {
    program: Program,
    namespace: Namespace,
}

impl Nft {
    fn run(&self, script: &str) -> io::Result<()> {
        self.namespace.visit(|| {
            pass_on_net_admin()?;
            let mut command = self.program.command();
            command.args(["--file", "-"]).stdin(Stdio::piped());
            let mut child = (command.stdout(Stdio::null()).stderr(Stdio::piped())).spawn()?;
            // If nft exits early, its error message is more useful than EPIPE.
            let _ = (child.stdin.take()).map(|mut stdin| stdin.write_all(script.as_bytes()));
            let output = child.wait_with_output()?;
            match output.stderr.split(|&byte| byte == b'\n').next() {
                _ if output.status.success() => Ok(()),
                Some(line @ [_, ..]) => Err(format!("nft: {}", text::escape(line))),
                _ => Err(format!("nft failed ({})", output.status)),
            }
            .map_err(io::Error::other)
        })
    }
}

/// Lets this thread's children keep the one capability that nft needs.
fn pass_on_net_admin() -> io::Result<()> {
    let mut capabilities = rustix::thread::capabilities(None)?;
    capabilities.inheritable |= CapabilitySet::NET_ADMIN;
    rustix::thread::set_capabilities(None, capabilities)?;
    Ok(configure_capability_in_ambient_set(
        CapabilitySet::NET_ADMIN,
        true,
    )?)
}
