//! Starting a run: from a locked box to an init whose walls are up.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::process::{Pid, Signal, WaitOptions};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::calls;
use super::session::{LiveView, Session, lock};
use super::terminal::{Relay, UserTerminal};
use crate::error::{Context, Error, Result};
use crate::init::{self, Launch, Order, Report, ToInit};
use crate::isolation::{Abi, Plan, Staging};
use crate::limits::Enforcement;
use crate::overlay::{RunRecord, StagedBox};
use crate::policy::{Access, FileGrant, Origin, Policy};
use crate::sys::signal::Mask;
use crate::text::command_line;
use crate::trace::Trace;
use crate::{audit, changes, net, sys};

/// The signals that the supervisor passes on, or acts on.
pub const HANDLED: [Signal; 10] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::TSTP,
    Signal::CONT,
    Signal::WINCH,
];

/// A run's init. Dropping it ends the run.
pub struct Init {
    pid: Pid,
    pub channel: ToInit,
    pub has_reported_end: bool,
}

pub struct Started {
    pub init: Init,
    pub relay: Option<Relay>,
    pub witness: changes::Witness,
    /// The signal mask that safebox was started with.
    pub signal_mask: Mask,
}

pub fn start(
    session: &Arc<Session>,
    staged: &mut StagedBox,
    network: net::Setup,
    limits: &Enforcement,
    run_id: &str,
    trace: &Trace,
) -> Result<Started> {
    let policy = &session.policy;
    let live = staged.live_runs()?;
    enter_user_namespace(&live)?;
    let mount_lock = staged.mount_lock(!live.is_empty())?;
    let plan = plan(policy, &network, Some(staged), session.abi);
    let (staging, exposures) = Staging::prepare(&plan, staged, &live)?;
    let witness = changes::before_run(staged, run_id, &policy.command)?;
    let mut claim = staged.claim(RunRecord::new(run_id.into(), command_line(&policy.command)))?;
    trace.step("box");

    let terminal = UserTerminal::find();
    let signal_mask = Mask::of(&HANDLED).block();
    let launch = Launch {
        policy,
        env: environment(policy, &network),
        plan: &plan,
        staging,
        workshop: &staged.runs_dir(),
        mount_lock,
        network: &network,
        limits,
        pty: terminal.as_ref().map(|(_, settings)| settings.clone()),
        paused_calls: calls::to_pause(policy),
        signal_mask,
        trace,
    };
    let (pid, channel) = launch.spawn()?;
    let init = Init {
        pid,
        channel,
        has_reported_end: false,
    };

    let mut handed = init.next_step()?.into_iter();
    let (Some(user_namespace), Some(net_namespace), Some(namespace)) =
        (handed.next(), handed.next(), handed.next())
    else {
        return Err(too_many_files());
    };
    let must_wait = network.must_wait();
    let attachment = net::Attachment {
        sockets: handed.collect(),
        net_namespace,
        user_namespace,
    };
    *lock(&session.network) = Some(network.start(attachment, session.clone())?);

    let mut overlays = init.next_step()?;
    if overlays.len() != exposures.len() + usize::from(terminal.is_some()) {
        return Err(too_many_files());
    }
    let relay =
        terminal.and_then(|(user, settings)| Some(Relay::new(user, &settings, overlays.pop()?)));
    claim.record.mount_namespace = Some(namespace.as_raw_fd());
    claim.record.mounts = exposures
        .iter()
        .zip(&overlays)
        .map(|(exposure, mount)| exposure.mounted_at(mount))
        .collect();
    claim.publish(staged)?;
    *lock(&session.view) = Some(LiveView {
        claim,
        namespace,
        overlays,
    });
    if must_wait {
        init.order(&Order::Start);
    }
    let walls = [
        "namespaces".into(),
        format!("Landlock ABI {}", session.abi.0),
        "seccomp".into(),
    ];
    session.audit.record(audit::Event::Enforced {
        walls: walls.into_iter().chain(limits.walls()).collect(),
    });
    Ok(Started {
        init,
        relay,
        witness,
        signal_mask,
    })
}

pub fn plan(policy: &Policy, network: &net::Setup, staged: Option<&StagedBox>, abi: Abi) -> Plan {
    let generated = network.files().into_iter();
    let mut grants = policy.files.clone();
    grants.extend(generated.map(|(path, contents)| {
        FileGrant::new(path, Access::File { contents }, Origin::BuiltIn("network"))
    }));
    let roots = staged.map_or_else(|| vec![policy.project.clone()], roots_of);
    Plan::of_view(&policy.home, &grants, &roots, abi)
}

pub fn roots_of(staged: &StagedBox) -> Vec<PathBuf> {
    let mut roots: Vec<_> = staged
        .roots()
        .iter()
        .map(|root| root.host.clone())
        .collect();
    roots.sort();
    roots
}

fn environment(policy: &Policy, network: &net::Setup) -> Vec<(OsString, OsString)> {
    let mut env = policy.env.clone();
    for (name, value) in network.env() {
        env.retain(|(set, _)| *set != name);
        env.extend(value.map(|value| (name, value)));
    }
    env
}

/// The supervisor's namespace is the parent of the run's, which lets it add to the run later.
/// Runs that share a box share it too, so that each can reach the others' overlays.
fn enter_user_namespace(live: &[RunRecord]) -> Result<()> {
    let Some(run) = live.first() else {
        return sys::gain_owner_access().map_err(|error| init::no_namespaces(&error));
    };
    let join = || -> std::io::Result<()> {
        let theirs = File::open(run.proc_path("ns/user"))?;
        if theirs.metadata()?.ino() != std::fs::metadata("/proc/self/ns/user")?.ino() {
            move_into_link_name_space(theirs.as_fd(), Some(LinkNameSpaceType::User))?;
        }
        Ok(())
    };
    join().context("cannot join the live run").map_err(|error| {
        Error::live(error.message).hint("let it finish, or use another box with `--box NAME`")
    })
}

fn too_many_files() -> Error {
    Error::new("cannot take over the run's descriptors")
        .hint("raise the limit on open files (`ulimit -n`)")
}

impl Init {
    /// An init that has gone is noticed by the next receive.
    pub fn order(&self, order: &Order) {
        let _ = self.channel.send(order);
    }

    fn next_step(&self) -> Result<Vec<OwnedFd>> {
        match self.channel.receive() {
            Some((Report::Failed(error), _)) => Err(error),
            Some((_, descriptors)) => Ok(descriptors),
            None => Err(Error::new("the run's init died while it set up")),
        }
    }
}

impl Drop for Init {
    /// After a reported end, init is alone, and nobody need wait for the kernel to clean up.
    fn drop(&mut self) {
        if !self.has_reported_end {
            let _ = rustix::process::kill_process(self.pid, Signal::KILL);
            let _ = rustix::process::waitpid(Some(self.pid), WaitOptions::empty());
        }
    }
}
