//! Full NAT through pasta or slirp4netns, behind a firewall that the run cannot alter.

mod firewall;
mod helper;

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

pub use firewall::Firewall;
pub use helper::Helper;

use super::access::Access;
use super::namespace::{self, Namespace};
use super::report::Supervisor;
use super::rules::Backend;
use crate::error::{Context, Error, Result};

const INTERFACE: &str = "tap0";
const MTU: u32 = 65520;

pub struct Nat {
    pub helper: Helper,
    pub firewall: Firewall,
}

/// Nothing is routed to the helper until the firewall stands.
pub fn start(
    backend: Backend,
    access: &Access,
    namespace: &Namespace,
    user_namespace: &OwnedFd,
    supervisor: Arc<dyn Supervisor>,
) -> Result<Nat> {
    let nft = find_program("nft", "nftables")?;
    let starting = helper::spawn(backend, namespace, user_namespace)?;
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
    let _ = std::fs::write("/proc/sys/net/ipv4/ping_group_range", range);
}

fn find_program(name: &str, package: &str) -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    // A relative entry would find a program in the project.
    let directories = std::env::split_paths(&path).filter(|directory| directory.is_absolute());
    (directories.chain(["/usr/sbin", "/sbin"].map(PathBuf::from)))
        .map(|directory| directory.join(name))
        .find(|program| rustix::fs::access(program, rustix::fs::Access::EXEC_OK).is_ok())
        .ok_or_else(|| {
            Error::new(format!(
                "this network back end needs {name}, which is not installed"
            ))
            .hint(format!("install the {package} package"))
        })
}

/// A command that sees none of the user's variables, and none of the terminal's signals.
fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().current_dir("/");
    command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    command
}
