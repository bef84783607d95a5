//! Starting a run: from a locked box to an init whose walls are up.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rustix::process::{Signal, getegid, geteuid};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::calls;
use super::follow;
use super::room::Room;
use super::session::{LiveView, NetworkLink, Session};
use super::terminal::{Relay, UserTerminal};
use crate::common::dirs::Dirs;
use crate::common::error::{Context, Error, Result};
use crate::common::report::Reporter;
use crate::common::sync::lock;
use crate::common::text::command_line;
use crate::common::trace::Trace;
use crate::gate::{self, Gate};
use crate::init::{self, Init, Order, PtySettings, Ready, Report, Spec, ViewSpec};
use crate::isolation::{Abi, MountPlan, Staging};
use crate::limits::Enforcement;
use crate::overlay::{RunRecord, StagedBox};
use crate::policy::{Access, FileGrant, Origin, Policy, Questions};
use crate::sys::signal::{Mask, Signals};
use crate::{audit, control, net, sys};

/// The signals that the supervisor passes on, or acts on.
const HANDLED: [Signal; 10] = [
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

pub struct Started {
    pub init: Init,
    pub relay: Option<Relay>,
    pub room: Room,
    pub control: UnixListener,
    pub signals: Signals,
    /// The signal mask that safebox was started with.
    pub signal_mask: Mask,
    /// Readable once the run first uses the network.
    pub activity_fd: Option<OwnedFd>,
}

pub fn start(
    session: &Arc<Session>,
    staged: &mut StagedBox,
    network: net::Setup,
    limits: &Enforcement,
    terminal: Option<(UserTerminal, PtySettings)>,
    run_id: &str,
    trace: &Trace,
) -> Result<Started> {
    let policy = &session.policy;
    let live = staged.live_runs()?;
    enter_user_namespace(&live)?;
    let init = Init::spawn()?;
    let mount_lock = staged.mount_lock(!live.is_empty())?;
    let plan = plan(
        policy,
        &network,
        Some(staged),
        session.abi,
        &session.dirs,
        &*session.reporter,
    );
    let (staging, exposures) = Staging::prepare(&plan, staged, &live)?;
    let beginning = follow::begin(session, staged, run_id, &exposures)?;
    let claim = staged.claim(RunRecord::new(run_id.into(), command_line(&policy.command)))?;
    trace.step("box");

    let signal_mask = Mask::of(&HANDLED).block();
    let needs_serving = network.must_wait() || plan.has_gate();
    let gate = Arc::new(Gate::new(session.clone(), &plan, policy.as_root));
    let ids = (geteuid().as_raw(), getegid().as_raw());
    let stdin = std::io::stdin().as_fd().try_clone_to_owned();
    init.prepare(Spec {
        command: policy.command.clone(),
        env: environment(policy, &network),
        stdin: Some(stdin.context("cannot hand over standard input")?),
        pty: terminal.as_ref().map(|&(_, settings)| settings),
        inner_ids: if policy.as_root { (0, 0) } else { ids },
        outer_ids: ids,
        view: ViewSpec {
            plan,
            staging,
            scratch_mount_point: session.runs_dir.clone(),
            cwd: policy.cwd.clone(),
            project: policy.project.clone(),
            home: policy.home.clone(),
        },
        mount_lock,
        paused_calls: calls::to_pause(policy),
        limits: limits.confinement()?,
        timeout: policy.limits.timeout,
        traces: trace.is_on(),
    })?;

    // Init is building the view meanwhile.
    beginning.record(staged)?;
    if !needs_serving {
        init.order(&Order::Start);
    }
    let signals = Signals::new(&Mask::of(&HANDLED)).context("cannot watch for signals")?;
    let control =
        control::listen(&staged.socket_of(run_id)).context("cannot make the run's socket")?;
    let room = Room::of(staged)?;
    let (namespace, ready) = follow_set_up(session, &init, network, &gate, trace)?;
    let relay = (terminal.zip(ready.pty_master))
        .map(|((user, settings), pty)| Relay::new(user, &settings, pty));
    let mut view = LiveView {
        claim,
        namespace: namespace.clone(),
        overlays: Vec::new(),
    };
    view.add(exposures, ready.overlays, &namespace);
    view.claim.publish(staged)?;
    *lock(&session.view) = Some(view);
    if needs_serving {
        init.order(&Order::Start);
    }
    let walls = [
        "namespaces".into(),
        format!("Landlock ABI {}", session.abi.0),
        "seccomp".into(),
    ];
    let backend = lock(&session.network).as_ref().map(net::Network::backend);
    session.audit.record(audit::Event::Enforced {
        network: backend.map(|backend| backend.to_string()),
        walls: walls.into_iter().chain(limits.walls()).collect(),
    });
    let activity_fd = lock(&session.network)
        .as_ref()
        .map(net::Network::activity_fd);
    Ok(Started {
        init,
        relay,
        room,
        control,
        signals,
        signal_mask,
        activity_fd: activity_fd.transpose()?,
    })
}

/// Does the host's part of each step. Returns the run's mount namespace too.
fn follow_set_up(
    session: &Arc<Session>,
    init: &Init,
    network: net::Setup,
    gate: &Arc<Gate>,
    trace: &Trace,
) -> Result<(Arc<OwnedFd>, Ready)> {
    let (mut network, mut mount_namespace) = (Some(network), None);
    loop {
        let report = init.receive()?;
        match report.ok_or_else(|| Error::new("the run's init died while it set up"))? {
            Report::Step(name) => trace.step(&name),
            Report::Entered(namespaces) if let Some(network) = network.take() => {
                mount_namespace = Some(Arc::new(namespaces.mount));
                let attachment = net::Attachment {
                    sockets: namespaces.sockets,
                    net_namespace: namespaces.net,
                    user_namespace: namespaces.user,
                    writable: writable_directories(&session.policy),
                };
                *lock(&session.network) =
                    Some(network.start(attachment, Arc::new(NetworkLink(session.clone())))?);
            }
            Report::Gate(device) => {
                let gate = gate.clone();
                session.in_background(|session| match gate::serve(gate, device.into()) {
                    Err(error) if lock(&session.view).is_some() => {
                        session.gate_has_failed.store(true, Ordering::Relaxed);
                        Err(gate::is_off(&error))
                    }
                    _ => Ok(()),
                });
            }
            Report::Missing(warning) => {
                session.gate_has_failed.store(true, Ordering::Relaxed);
                say_gate_is_off(&warning, &session.policy, &session.dirs, &*session.reporter)
            }
            Report::Ready(ready) if let Some(namespace) = mount_namespace.take() => {
                gate.view_is_built();
                return Ok((namespace, ready));
            }
            Report::Failed(error) => return Err(error),
            other => return Err(other.out_of_turn()),
        }
    }
}

fn writable_directories(policy: &Policy) -> Vec<PathBuf> {
    let writable = |grant: &FileGrant| match &grant.access {
        Access::Staged => Some(grant.inside.clone()),
        Access::Write { host } => Some(host.clone()),
        _ => None,
    };
    policy.files.iter().filter_map(writable).collect()
}

pub fn plan(
    policy: &Policy,
    network: &net::Setup,
    staged: Option<&StagedBox>,
    abi: Abi,
    dirs: &Dirs,
    reporter: &dyn Reporter,
) -> MountPlan {
    let generated = network.files().into_iter();
    let mut grants = policy.files.clone();
    grants.extend(generated.map(|(path, contents)| {
        FileGrant::new(path, Access::File { contents }, Origin::BuiltIn("network"))
    }));
    let roots = staged.map_or_else(|| vec![policy.project.clone()], roots_of);
    let mut plan = MountPlan::of_view(&policy.home, &grants, &roots, abi);
    match (policy.questions != Questions::Off).then(gate::probe) {
        Some(Ok(())) => gate::add_to(&mut plan, policy),
        Some(Err(error)) => say_gate_is_off(&gate::is_off(&error), policy, dirs, reporter),
        None => {}
    }
    plan
}

/// Asking is the default on a terminal, so once is enough. But an explanation with no files in
/// it would mislead every time.
fn say_gate_is_off(warning: &Error, policy: &Policy, dirs: &Dirs, reporter: &dyn Reporter) {
    log::debug!("{warning}");
    if policy.questions == Questions::Explain
        || (!reporter.is_silent() && dirs.is_first_time("no-gate"))
    {
        reporter.warn_of(warning);
    }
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
        return sys::enter_user_namespace().map_err(init::no_namespaces);
    };
    let join = || -> std::io::Result<()> {
        let theirs = File::open(run.proc_path("ns/user"))?;
        Ok(move_into_link_name_space(
            theirs.as_fd(),
            Some(LinkNameSpaceType::User),
        )?)
    };
    join().context("cannot join the live run").map_err(|error| {
        Error::live(error.message).hint("let it finish, or use another box with `--box NAME`")
    })
}
