//! safebox's own program in a view, where it is `sudo` and starts what must not be started directly.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crate::common::error::OrLog;
use crate::common::helper;
use crate::policy::{Access, DOCKER_SOCKET, FileGrant, OWN_PROGRAMS, Origin, Policy};

const PROGRAM: &str = "/.safebox/safebox";
/// The real one could only fail, since nothing in a run gains by being setuid.
pub(super) const SYSTEMS_SUDO: &str = "/usr/bin/sudo";

/// What the view needs for `policy`'s features.
pub fn grants(policy: &Policy) -> Vec<FileGrant> {
    let features = policy.features;
    let is_needed = features.sudo || features.nested || features.containers || policy.steps;
    let own = is_needed.then(std::env::current_exe);
    // It may have been replaced since it started.
    let Some(own) = own
        .and_then(|own| own.or_log("safebox is not in the view"))
        .filter(|own| own.is_file())
    else {
        return Vec::new();
    };
    let grant = |inside: &Path, access| FileGrant::new(inside, access, Origin::BuiltIn("safebox"));
    let program = |inside: &str| grant(inside.as_ref(), Access::Read { host: own.clone() });
    let link = |inside: &Path, target: &str| {
        grant(
            inside,
            Access::Symlink {
                target: target.into(),
            },
        )
    };
    let mut grants = vec![program(PROGRAM)];
    if policy.steps {
        grants.push(link(&Path::new(OWN_PROGRAMS).join("safebox"), PROGRAM));
    }
    if features.sudo {
        grants.push(link(&Path::new(OWN_PROGRAMS).join("sudo"), PROGRAM));
        let is_hidden = || {
            policy
                .files
                .iter()
                .any(|grant| grant.hides(SYSTEMS_SUDO.as_ref()))
        };
        if Path::new(SYSTEMS_SUDO).symlink_metadata().is_ok() && !is_hidden() {
            grants.push(program(SYSTEMS_SUDO));
        }
    }
    if features.containers {
        grants.extend(
            Path::new(DOCKER_SOCKET)
                .parent()
                .map(|it| grant(it, Access::Directory)),
        );
        let usual = ["/run/docker.sock", "/var/run/docker.sock"];
        grants.extend(usual.map(|path| link(path.as_ref(), DOCKER_SOCKET)));
    }
    grants
}

/// Starts `program` by way of the view's read-only copy of safebox. It is for a process without
/// Landlock that is still safebox: its `/proc/self/exe` is the host's file, and a script could name
/// that as its interpreter to get hold of it.
pub fn command(program: &OsStr) -> Command {
    let mut command = helper(helper::EXEC);
    command.arg(program);
    command
}

/// One of safebox's helpers, from that copy.
pub(super) fn helper(name: &str) -> Command {
    let mut command = Command::new(PROGRAM);
    command.arg0(name);
    command
}
