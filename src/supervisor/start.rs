//! Starting a run: from a locked box to an init whose walls are up.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rustix::process::{getegid, geteuid};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::follow;
use super::room::Room;
use super::session::{LiveView, NetworkLink, Session};
use super::siblings::Shared;
use super::steps;
use super::terminal::{Relay, UserTerminal};
use super::{calls, features};
use crate::common::dirs::Dirs;
use crate::common::error::{Context, Error, Result};
use crate::common::report::Reporter;
use crate::common::sync::lock;
use crate::common::trace::Trace;
use crate::gate::{self, Gate};
use crate::init::{self, EarlyInit, Init, Order, PtySettings, Ready, Report, Spec, ViewSpec};
use crate::isolation::{Abi, MountPlan, Staging};
use crate::limits::Enforcement;
use crate::overlay::{Kept, RunRecord, StagedBox};
use crate::policy::{Access, FileGrant, OWN_PROGRAMS, Origin, Policy, Questions};
use crate::sys::signal::{FORWARDED, Mask, Signals};
use crate::system::{self, SystemLayer};
use crate::{audit, control, net, sys};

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
    /// These two until the run first calls each.
    pub sudo: Option<OwnedFd>,
    pub engine: Option<OwnedFd>,
    pub shared: Option<Arc<Shared>>,
    /// For a run with no namespaces, until its first paused call.
    pub broker: Option<calls::Scope>,
}

/// What the supervisor listens to, whichever walls the run has.
pub struct Attention {
    signal_mask: Mask,
    signals: Signals,
    control: UnixListener,
    room: Room,
}

impl Attention {
    /// `signal_mask` is the one from before `FORWARDED` were blocked.
    pub fn new(signal_mask: Mask, staged: &StagedBox, run_id: &str) -> Result<Self> {
        Ok(Self {
            signal_mask,
            signals: Signals::new(&Mask::of(&FORWARDED)).context("cannot watch for signals")?,
            control: control::listen(&staged.socket_of(run_id))
                .context("cannot make the run's socket")?,
            room: Room::of(staged)?,
        })
    }
}

impl Started {
    /// Records which walls are up.
    pub fn new(
        session: &Session,
        (init, ready): (Init, Ready),
        terminal: Option<(UserTerminal, PtySettings)>,
        limits: &Enforcement,
        attention: Attention,
    ) -> Result<Self> {
        let walls = features::walls(&session.policy, session.abi);
        let network = lock(&session.network);
        session.audit.record(audit::Event::Enforced {
            network: network.as_ref().map(|it| it.backend().to_string()),
            walls: walls.into_iter().chain(limits.walls()).collect(),
        });
        Ok(Self {
            init,
            relay: (terminal.zip(ready.pty_master))
                .map(|((user, settings), pty)| Relay::new(user, &settings, pty)),
            room: attention.room,
            control: attention.control,
            signals: attention.signals,
            signal_mask: attention.signal_mask,
            activity_fd: (network.as_ref().map(net::Network::activity_fd)).transpose()?,
            sudo: ready.sudo,
            engine: ready.engine,
            shared: None,
            broker: None,
        })
    }
}

pub fn start(
    session: &Arc<Session>,
    staged: &mut StagedBox,
    early_init: EarlyInit,
    network: net::Setup,
    limits: &Enforcement,
    terminal: Option<(UserTerminal, PtySettings)>,
    trace: &Trace,
) -> Result<Started> {
    let (policy, run_id) = (&session.policy, &*session.run_id);
    let live = staged.live_runs()?;
    let is_usual = live.is_empty() && !policy.features.containers && !limits.were_asked_for();
    let adopted = is_usual.then_some(early_init).and_then(EarlyInit::adopt);
    let init = match adopted {
        Some(init) => init,
        None => enter_user_namespace(&live, session).and_then(|()| Init::spawn())?,
    };
    let mount_lock = staged.mount_lock(!live.is_empty())?;
    let plan = plan(
        policy,
        &network,
        Some(staged),
        &staged.inner_socket_of(run_id),
        session.abi,
        &session.dirs,
        &*session.reporter,
    )?;
    let (mut staging, exposures) = Staging::prepare(&plan, staged, &live)?;
    staging.mirror_where(|directory| session.owners.need_mirror(directory));
    let beginning = follow::begin(session, staged, run_id, &exposures)?;
    let mut claim = staged.claim(RunRecord::new(run_id.into(), session.title.clone()))?;
    steps::listen(session, staged, run_id)?;
    trace.step("box");

    let signal_mask = Mask::of(&FORWARDED).block();
    let needs_serving = network.must_wait() || policy.questions != Questions::Off;
    let gate = Arc::new(Gate::new(session.clone(), &plan, policy.as_root));
    let ids = (geteuid().as_raw(), getegid().as_raw());
    let env = environment(policy, &network);
    let plan = init.prepare(Spec {
        command: policy.command.clone(),
        env: env.clone(),
        streams: Some(streams()?),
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
        features: policy.features,
        limits: limits.confinement()?,
        timeout: policy.limits.timeout,
        traces: trace.is_on(),
    })?;

    // Init is building the view meanwhile.
    beginning.record(staged)?;
    claim.record.add_init(init.pid);
    if !needs_serving {
        claim.publish(staged)?;
        init.order(&Order::Start);
    }
    let attention = Attention::new(signal_mask, staged, run_id)?;
    let (namespace, net_namespace, mut ready) =
        follow_set_up(session, &init, network, &gate, trace)?;
    (ready.sudo.iter().chain(&ready.engine))
        .try_for_each(system::sibling::listen)
        .context("cannot make a socket")?;
    let mut view = LiveView {
        claim,
        namespace: Some(namespace.clone()),
        overlays: Vec::new(),
    };
    view.add(
        exposures,
        std::mem::take(&mut ready.overlays),
        &namespace,
        None,
    );
    view.claim.publish(staged)?;
    *lock(&session.view) = Some(view);
    if needs_serving {
        init.order(&Order::Start);
    }
    let mut started = Started::new(session, (init, ready), terminal, limits, attention)?;
    started.shared = Some(Arc::new(Shared {
        plan,
        network: net_namespace,
        limits: limits.confinement()?,
        environment: env,
    }));
    Ok(started)
}

/// Does the host's part of each step. Returns the run's mount and network namespaces too.
fn follow_set_up(
    session: &Arc<Session>,
    init: &Init,
    network: net::Setup,
    gate: &Arc<Gate>,
    trace: &Trace,
) -> Result<(Arc<OwnedFd>, OwnedFd, Ready)> {
    let (mut network, mut mount_namespace) = (Some(network), None);
    loop {
        let report = init.receive()?;
        match report.ok_or_else(|| Error::new("the run's init process died during set-up"))? {
            Report::Step(name) => trace.step(&name),
            Report::Entered(namespaces) if let Some(network) = network.take() => {
                let net = namespaces
                    .net
                    .try_clone()
                    .context("cannot open a namespace")?;
                mount_namespace = Some((Arc::new(namespaces.mount), net));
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
            Report::Mirror(mut mirror) => {
                mirror.scope.withheld = session.policy.withheld_paths();
                mirror.serve().context("cannot start a process")?;
            }
            Report::Missing(warning) => {
                session.gate_has_failed.store(true, Ordering::Relaxed);
                say_gate_is_off(&warning, &session.policy, &session.dirs, &*session.reporter)
            }
            Report::Ready(ready) if let Some((namespace, net)) = mount_namespace.take() => {
                gate.view_is_built();
                return Ok((namespace, net, ready));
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

/// The policy's, and those of safebox's own files.
pub fn grants(policy: &Policy, network: &net::Setup, inner_socket: &Path) -> Vec<FileGrant> {
    let generated = network.files().into_iter();
    let mut grants = policy.files.clone();
    grants.extend(generated.map(|(path, contents)| {
        FileGrant::new(path, Access::File { contents }, Origin::BuiltIn("network"))
    }));
    grants.extend(policy.steps.then(|| steps::inside::grant(inner_socket)));
    grants.extend(system::program::grants(policy));
    grants
}

pub fn plan(
    policy: &Policy,
    network: &net::Setup,
    staged: Option<&StagedBox>,
    inner_socket: &Path,
    abi: Abi,
    dirs: &Dirs,
    reporter: &dyn Reporter,
) -> Result<MountPlan> {
    let grants = grants(policy, network, inner_socket);
    let roots = staged.map_or_else(|| vec![policy.project.clone()], roots_of);
    let mut plan = MountPlan::of_view(
        &policy.home,
        &grants,
        &roots,
        features::abi_of_view(policy, abi),
    );
    if policy.features.sudo {
        let layer = SystemLayer::of(&Kept::of(dirs, &policy.project), staged);
        layer.add_to(&mut plan, policy)?;
        let flag = staged
            .map(|staged| staged.name().flag())
            .unwrap_or_default();
        layer
            .check_host(&flag)
            .inspect(|warning| reporter.warn_of(warning));
    }
    match (policy.questions != Questions::Off).then(gate::probe) {
        Some(Ok(())) => gate::add_to(&mut plan, policy),
        Some(Err(error)) => say_gate_is_off(&gate::is_off(&error), policy, dirs, reporter),
        None => {}
    }
    Ok(plan)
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

pub fn streams() -> Result<[OwnedFd; 3]> {
    let [stdin, stdout, stderr] = sys::standard_streams().map(|stream| {
        (stream.try_clone_to_owned())
            .context("cannot pass standard input, output or error to the run")
    });
    Ok([stdin?, stdout?, stderr?])
}

pub fn environment(policy: &Policy, network: &net::Setup) -> Vec<(OsString, OsString)> {
    let mut env = policy.env.clone();
    for (name, value) in network.env() {
        env.retain(|(set, _)| *set != name);
        env.extend(value.map(|value| (name, value)));
    }
    if let Some((_, path)) =
        (env.iter_mut()).find(|(name, _)| name == "PATH" && policy.steps && !policy.features.sudo)
    {
        path.push(format!(":{OWN_PROGRAMS}"));
    }
    env
}

/// The supervisor's namespace is the parent of the run's, which lets it add to the run later.
/// Runs that share a box share it too, so that each can reach the others' overlays.
fn enter_user_namespace(live: &[RunRecord], session: &Session) -> Result<()> {
    let (policy, reporter) = (&session.policy, &*session.reporter);
    let Some(run) = live.first() else {
        if features::enter_with_subordinate_ids(policy, reporter) {
            return Ok(());
        }
        return sys::enter_user_namespace().map_err(init::no_namespaces);
    };
    let join = || -> std::io::Result<()> {
        let theirs = File::open(run.proc_path("ns/user"))?;
        Ok(move_into_link_name_space(
            theirs.as_fd(),
            Some(LinkNameSpaceType::User),
        )?)
    };
    join()
        .context("cannot join the live run")
        .map_err(|error| {
            Error::live(error.message).hint("let it finish, or use another box with `--box NAME`")
        })?;
    features::check_joined(policy, reporter);
    Ok(())
}
