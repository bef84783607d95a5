//! A sibling of the run: processes that need something that the run must not have, and that end
//! with it. They have the run's view, network and limits, and namespaces of their own for the rest.
//!
//! ```text
//! supervisor        user namespace A
//! ├─ init           B within A: the run
//! └─ safebox-sibling    PID 1, still in A; it maps the ids below, and then only reaps
//!    └─ the server      a user namespace of its own within A, in which the mounts are locked
//! ```

use std::ffi::{OsString, c_long};
use std::fs;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use rustix::process::{
    DumpableBehavior, Pid, Signal, WaitOptions, getegid, geteuid, set_dumpable_behavior, wait,
};
use rustix::thread::{CapabilitySet, LinkNameSpaceType, UnshareFlags, move_into_link_name_space};
use serde::{Deserialize, Serialize};

use super::{engine, subordinate, sudo};
use crate::common::channel::{As, Channel, Fd, RawPath};
use crate::common::error::{Context, Error, Result};
use crate::common::{exit, helper};
use crate::isolation::seccomp::{self, Nesting};
use crate::isolation::{self, privileges};
use crate::limits::Confinement;
use crate::policy::DOCKER_SOCKET;
use crate::sys;
use crate::sys::signal::{Mask, use_default_action};

#[derive(Serialize, Deserialize)]
pub struct Spec {
    pub role: Role,
    /// At which the run calls.
    #[serde(with = "As::<Fd>")]
    pub socket: OwnedFd,
    #[serde(with = "As::<Fd>")]
    pub mounts: OwnedFd,
    #[serde(with = "As::<Fd>")]
    pub network: OwnedFd,
    /// A directory that it may cover.
    #[serde(with = "As::<RawPath>")]
    pub scratch_mount_point: PathBuf,
    pub limits: Confinement,
}

#[derive(Serialize, Deserialize)]
pub enum Role {
    Sudo {
        paused_calls: Vec<c_long>,
        has_engine: bool,
    },
    Engine {
        podman: OsString,
        environment: Vec<(OsString, OsString)>,
    },
}

#[derive(Serialize, Deserialize)]
enum Report {
    /// The walls are up. With the seccomp listener, if calls are paused.
    Ready(#[serde(with = "As::<Option<Fd>>")] Option<OwnedFd>),
    Failed(Error),
}

type ToSupervisor = Channel<Report, Spec>;

/// Dropping it ends every process of the sibling, and waits for that.
pub struct Sibling(Pid);

/// Says why a sibling ended.
pub struct ExitReport(Channel<Spec, Report>);

impl Sibling {
    pub fn init(&self) -> Pid {
        self.0
    }

    /// The sibling dies with the calling thread. Also returns its seccomp listener.
    pub fn start(spec: &Spec) -> Result<(Self, Option<OwnedFd>, ExitReport)> {
        let namespaces = UnshareFlags::NEWPID | UnshareFlags::NEWNS;
        let (process, channel) = (helper::start_with_channel(helper::SIBLING, namespaces))
            .context("cannot start a helper process for the run")?;
        let sibling = Self(process);
        match channel.send(spec).and_then(|()| channel.receive()) {
            Ok(Some(Report::Ready(listener))) => Ok((sibling, listener, ExitReport(channel))),
            Ok(Some(Report::Failed(error))) => Err(error),
            _ => Err(Error::new("a helper process of the run died during set-up")),
        }
    }
}

impl Drop for Sibling {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(self.0, Signal::KILL);
        let wait = || rustix::process::waitpid(Some(self.0), WaitOptions::empty());
        let _ = rustix::io::retry_on_intr(wait);
    }
}

impl ExitReport {
    /// Waits for the end. It is an error unless the sibling was ended.
    pub fn wait(self) -> Result<()> {
        match self.0.receive() {
            Ok(Some(Report::Failed(error))) => Err(error),
            _ => Ok(()),
        }
    }
}

/// Makes a socket take the run's calls, which wait until its sibling has started.
pub fn listen(socket: &OwnedFd) -> io::Result<()> {
    Ok(rustix::net::listen(socket, libc::SOMAXCONN)?)
}

pub fn main() -> io::Result<()> {
    // A supervisor that died before this is noticed at the first report, which then fails.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    let supervisor: ToSupervisor = helper::channel()?;
    let spec = supervisor.receive()?.ok_or(io::ErrorKind::UnexpectedEof)?;
    let ended = outlive_server(spec, &supervisor).unwrap_or_else(|error| error);
    supervisor.send(&Report::Failed(ended))
}

/// Returns why the server ended.
fn outlive_server(spec: Spec, supervisor: &ToSupervisor) -> Result<Error> {
    Mask::of(&[]).restore();
    use_default_action(Signal::CHILD);
    move_into_link_name_space(spec.network.as_fd(), Some(LinkNameSpaceType::Network))
        .context("cannot enter the run's network")?;
    isolation::enter_with_own_proc(&spec.mounts, &spec.scratch_mount_point)?;
    let is_engine = matches!(spec.role, Role::Engine { .. });
    let (mut ours, mut theirs) =
        std::os::unix::net::UnixStream::pair().context("cannot make a socket")?;
    let user = (geteuid().as_raw(), getegid().as_raw());
    let server = sys::process::fork(move || {
        let served = (enter_namespaces(&spec, &mut theirs)).and_then(|()| {
            drop(theirs);
            serve(spec, user, supervisor)
        });
        let _ = served.map_err(|error| supervisor.send(&Report::Failed(error)));
        exit::FAILED
    });
    let server = server.context("cannot start a process")?;
    let mut admit = || {
        ours.read_exact(&mut [0])?;
        map_ids(server, user, is_engine)?;
        // No process of the sibling may take this one's channel, or its hold on unlocked mounts.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        privileges::drop_all()?;
        ours.write_all(&[0])
    };
    admit().context("cannot make a user namespace")?;
    while !matches!(wait(WaitOptions::empty()), Ok(Some((child, _))) if child == server) {}
    Ok(match is_engine {
        true => engine::why_it_ended(),
        false => Error::new(
            "the helper process behind `sudo` has ended, so `sudo` no longer works in this run",
        ),
    })
}

fn map_ids(server: Pid, (uid, gid): (u32, u32), with_subordinates: bool) -> io::Result<()> {
    let file = |name| format!("/proc/{}/{name}", server.as_raw_pid());
    if !with_subordinates {
        fs::write(file("setgroups"), "deny")?;
    }
    for (name, id) in [("uid_map", uid), ("gid_map", gid)] {
        let map = match with_subordinates {
            true => subordinate::map_from_root(&format!("/proc/self/{name}"), id)?,
            false => format!("0 {id} 1"),
        };
        fs::write(file(name), map)?;
    }
    Ok(())
}

fn enter_namespaces(spec: &Spec, parent: &mut (impl Read + Write)) -> Result<()> {
    spec.limits.apply()?;
    let mut enter = || {
        // These belong to A, so that the server has no power over them.
        sys::process::enter_new(UnshareFlags::NEWCGROUP | UnshareFlags::NEWUTS)?;
        sys::process::enter_new(
            UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWIPC,
        )?;
        parent.write_all(&[0])?;
        parent.read_exact(&mut [0])?;
        io::Result::Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
    };
    enter().context("cannot make a user namespace")
}

/// Raises the walls, and returns only on failure.
fn serve(spec: Spec, user: (u32, u32), supervisor: &ToSupervisor) -> Result<()> {
    let Spec {
        role,
        socket,
        mounts,
        network,
        limits,
        ..
    } = spec;
    drop((mounts, network, limits));
    let ready = |listener| {
        (supervisor.send(&Report::Ready(listener))).context("cannot reach the supervisor")
    };
    let unfiltered = "cannot install the seccomp filter";
    rustix::thread::set_no_new_privs(true).context(unfiltered)?;
    match role {
        Role::Sudo {
            paused_calls,
            has_engine,
        } => {
            // Install scripts write to read-only files. It applies only to files that the user owns.
            privileges::drop_all_but(CapabilitySet::DAC_OVERRIDE)
                .context("cannot drop capabilities")?;
            isolation::confine_to_view(has_engine.then_some(DOCKER_SOCKET.as_ref()))?;
            let filter = seccomp::filter(&paused_calls, Nesting::Refused);
            let listener = sys::seccomp::install_with_listener(&filter)
                .context("`sudo` needs the seccomp listener")
                .map_err(|error| {
                    error.hint("`safebox doctor` says which program may be holding it")
                })?;
            ready(Some(listener))?;
            sudo::server::serve(&socket, user).context("cannot serve `sudo`")
        }
        Role::Engine {
            podman,
            environment,
        } => {
            let filter = seccomp::filter(&[], Nesting::WithoutCgroups);
            sys::seccomp::install(&filter).context(unfiltered)?;
            ready(None)?;
            Err(Error::caused(
                "cannot start Podman",
                engine::execute(socket, &podman, &environment, user),
            ))
        }
    }
}
