//! Starting a run with no namespaces: from a locked box to a work copy and an init beside it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::live_copy::LiveCopy;
use super::session::{LiveView, NetworkLink, Session};
use super::start::{self, Attention, Started};
use super::steps::inside::{SOCKET, SOCKET_VARIABLE};
use super::terminal::UserTerminal;
use super::{calls, follow, steps};
use crate::agent_state::Private;
use crate::changes::work_copy::WorkCopy;
use crate::common::dirs::{self, Dirs};
use crate::common::error::{Context, Error, Result};
use crate::common::machine::sysctl;
use crate::common::sync::lock;
use crate::common::text::{quote, show};
use crate::common::trace::Trace;
use crate::init::{CopySpec, Init, Order, PtySettings, Report};
use crate::isolation::{Abi, Layout, MountPlan, Placement, Rights, Staging, needs_namespaces};
use crate::limits::Enforcement;
use crate::net;
use crate::overlay::{
    BoxName, CopyPlace, Kept, RunRecord, StagedBox, create_ours, remove_tree, run_dir,
};
use crate::policy::{Access, FileGrant, Origin, Policy, Questions, Setting};
use crate::sys::signal::{FORWARDED, Mask};
use crate::wire::rules::Backend;

/// Refuses what needs namespaces, and a kernel that cannot give every wall.
pub fn check(policy: &Policy, abi: Abi) -> Result<()> {
    let backend = policy.network.backend.filter(|it| *it != Backend::Builtin);
    let asked = [
        policy.features.nested.then(|| "--nested".into()),
        policy.features.containers.then(|| "--containers".into()),
        policy.as_root.then(|| "--root".into()),
        backend.map(|it| format!("--net-backend {it}")),
    ];
    if let Some(flag) = asked.into_iter().flatten().next() {
        return Err(needs_namespaces(flag));
    } else if !abi.allows_moves() {
        return Err(Error::new(
            "`--isolation landlock` needs Landlock ABI 2, and this kernel has 1",
        )
        .hint("use Linux 5.19 or later"));
    } else if sysctl("kernel.yama.ptrace_scope").is_some_and(|scope| scope > 1) {
        return Err(Error::new("`--isolation landlock` must read its run's system calls, which kernel.yama.ptrace_scope forbids")
            .hint("use `--isolation namespaces`; `safebox doctor` says whether that works here"));
    }
    Ok(())
}

pub fn probe(policy: &Policy, network: &net::Setup, dirs: &Dirs, name: &BoxName) -> Result<Layout> {
    let abi = Abi::probe()?;
    check(policy, abi)?;
    let grants = start::grants(policy, network, "(the run's own socket)".as_ref());
    let staging = staging(policy, std::slice::from_ref(&policy.project));
    let (place, kept) = (
        CopyPlace::of(dirs, &policy.project, name),
        Kept::of(dirs, &policy.project),
    );
    Layout::of(
        policy,
        &grants,
        (&staging, abi),
        (&place, &run_dir(dirs, "ID"), &kept),
    )
}

pub fn start(
    session: &Arc<Session>,
    staged: &mut StagedBox,
    network: net::Setup,
    limits: &Enforcement,
    terminal: Option<(UserTerminal, PtySettings)>,
    trace: &Trace,
) -> Result<Started> {
    let (policy, run_id) = (&session.policy, &*session.run_id);
    let (init, is_first) = (Init::spawn_subreaper()?, !staged.is_live());
    let (place, run_dir) = (
        CopyPlace::of(&session.dirs, &policy.project, staged.name()),
        run_dir(&session.dirs, run_id),
    );
    let grants = start::grants(policy, &network, &staged.inner_socket_of(run_id));
    let staging = staging(policy, &start::roots_of(staged));
    let layout = Layout::of(
        policy,
        &grants,
        (&staging, session.abi),
        (&place, &run_dir, &staged.kept().for_box(staged.name())),
    )?;
    let (_, exposures) = Staging::prepare(&staging, staged, &[])?;
    place.create()?;
    let mut work = WorkCopy::at(place.clone());
    if is_first {
        // The mounts of a run that has just ended may still be in use.
        drop(staged.mount_lock(false)?);
        place.await_last_process()?;
        if place.is_busy() {
            work.reload(staged).and_then(|()| work.collect_all())?;
        }
    } else {
        work.reload(staged)
            .and_then(|()| require_sharing(&work, &layout))?;
    }
    follow::begin(session, staged, run_id, &exposures)?.record(staged)?;
    trace.step("box");
    if is_first {
        work.fill(staged, &layout.parts, &*session.reporter)?;
    }
    trace.step("copy");
    let mut record = RunRecord::new(run_id.into(), session.title.clone());
    record.is_in_copy = true;
    record.add_init(init.pid);
    let claim = staged.claim(record)?;
    steps::listen(session, staged, run_id)?;

    let attention = Attention::new(Mask::of(&FORWARDED).block(), staged, run_id)?;
    let spec = CopySpec {
        command: (policy.command.iter())
            .map(|word| layout.relocate_argument(word))
            .collect(),
        env: environment(policy, &network, &layout, &place),
        streams: Some(start::streams()?),
        pty: terminal.as_ref().map(|&(_, settings)| settings),
        cwd: place.inside(&policy.cwd),
        rules: layout.rules.clone(),
        abi: session.abi.0,
        has_devices: (policy.files.iter()).any(|it| matches!(it.access, Access::Device { .. })),
        paused_calls: calls::to_pause_for_programs(policy),
        limits: limits.confinement()?,
        timeout: policy.limits.timeout,
        run_dir: run_dir.clone(),
        copy_lock: place.lock_shared()?,
    };
    create_ours(&session.dirs.copies)?;
    furnish(session, staged, &layout, &run_dir, is_first)
        .inspect_err(|_| drop(remove_tree(&run_dir)))?;
    init.order(&Order::PrepareCopy(Box::new(spec)));

    let network = network.start_brokered(Arc::new(NetworkLink(session.clone())))?;
    let scope = scope(session, &init, &layout, &run_dir, &network)?;
    *lock(&session.network) = Some(network);
    let ready = match init.receive()? {
        Some(Report::Ready(ready)) => ready,
        Some(Report::Failed(error)) => return Err(error),
        Some(other) => return Err(other.out_of_turn()),
        None => return Err(Error::new("the run's init process died during set-up")),
    };
    trace.step("landlock");
    claim.publish(staged)?;
    session
        .copy
        .get_or_init(|| LiveCopy::new(work, &layout.parts, run_dir));
    *lock(&session.view) = Some(LiveView {
        claim,
        namespace: None,
        overlays: Vec::new(),
    });
    init.order(&Order::Start);
    let mut started = Started::new(session, (init, ready), terminal, limits, attention)?;
    started.broker = Some(scope);
    Ok(started)
}

fn staging(policy: &Policy, roots: &[PathBuf]) -> MountPlan {
    let staged = policy.files.iter().filter(|it| it.access == Access::Staged);
    MountPlan::of_grants(&staged.cloned().collect::<Vec<_>>(), roots, Abi::NONE)
}

/// The runs of a box share one copy, which cannot change under them.
fn require_sharing(work: &WorkCopy, layout: &Layout) -> Result<()> {
    for part in &layout.parts {
        let theirs = work
            .parts()
            .iter()
            .find(|it| it.path == part.path && it.is_staged == part.is_staged);
        let cause =
            match theirs.map(|theirs| part.hidden.iter().find(|it| !theirs.hidden.contains(it))) {
                Some(None) => continue,
                Some(Some(shown)) => format!(
                    "it does not hide {}",
                    show(shown.strip_prefix(&part.path).unwrap_or(shown))
                ),
                None => "it has no copy of that".into(),
            };
        return Err(Error::live(format!(
            "cannot share {} with the live run: {cause}",
            show(&part.path)
        ))
        .hint("let it finish, or use another box with `--box NAME`"));
    }
    Ok(())
}

/// Makes what a view would have mounts for.
fn furnish(
    session: &Session,
    staged: &StagedBox,
    layout: &Layout,
    run_dir: &Path,
    is_first: bool,
) -> Result<()> {
    dirs::create_private(&layout.temporary())?;
    dirs::create_private(&run_dir.join("shm"))?;
    let kept = staged.kept().for_box(staged.name());
    for (place, _) in &layout.kept {
        kept.create_plain(place)?;
        let cache = Access::Cache {
            host: place.clone(),
        };
        lock(&session.files).push(FileGrant::new(place, cache, Origin::BuiltIn("kept")));
    }
    let mut open: Option<(&Path, Private)> = None;
    for (top, path, placement) in layout.entries() {
        let mut place = || {
            let private = match open.take().filter(|(it, _)| *it == top) {
                Some(same) => &open.insert(same).1,
                None => &open.insert((top, Private::open(top, is_first)?)).1,
            };
            match &placement {
                Placement::Directory => private.make_mount_point(path, true),
                Placement::File(text) => private.write(path, text, false),
                Placement::Symlink(target) => private.link(path, target),
            }
        };
        match place() {
            // A live run has made something of its own there.
            Err(_) if !is_first && top != run_dir => {}
            other => other.with_context(|| format!("cannot create {}", show(top.join(path))))?,
        }
    }
    Ok(())
}

fn environment(
    policy: &Policy,
    network: &net::Setup,
    layout: &Layout,
    place: &CopyPlace,
) -> Vec<(OsString, OsString)> {
    let relocate = |(name, value): (OsString, OsString)| match value == "/tmp" {
        true => (name, layout.temporary().into()),
        false => (name, layout.relocate(&value)),
    };
    let mut env: Vec<_> = start::environment(policy, network)
        .into_iter()
        .map(relocate)
        .collect();
    let mut own = vec![
        ("TMPDIR", layout.temporary().into()),
        // Git would look for a repository among the user's own directories, above the copy.
        ("GIT_CEILING_DIRECTORIES", place.tree.clone().into()),
    ];
    own.extend(
        policy
            .steps
            .then(|| (SOCKET_VARIABLE, layout.relocate(SOCKET.as_ref()))),
    );
    let has_ssh_agent =
        (policy.rules.iter()).any(|it| matches!(it.setting, Setting::SshAgent(true)));
    if has_ssh_agent && !env.iter().any(|(name, _)| name == "GIT_SSH_COMMAND") {
        // ssh takes its directory from the password database, and not from HOME.
        let ssh = place.inside(&policy.home).join(".ssh");
        let settings = match policy
            .files
            .iter()
            .any(|it| it.inside == policy.home.join(".ssh/config"))
        {
            true => quote(ssh.join("config")),
            false => "none".into(),
        };
        let hosts = quote(format!(
            "UserKnownHostsFile=\"{}\"",
            ssh.join("known_hosts").display()
        ));
        own.push((
            "GIT_SSH_COMMAND",
            format!("ssh -F {settings} -o {hosts}").into(),
        ));
    }
    env.retain(|(name, _)| !own.iter().any(|(own, _)| name == own));
    env.extend(own.into_iter().map(|(name, value)| (name.into(), value)));
    env
}

fn scope(
    session: &Session,
    init: &Init,
    layout: &Layout,
    run_dir: &Path,
    network: &net::Network,
) -> Result<calls::Scope> {
    let with = |wanted| {
        let rules = layout
            .rules
            .iter()
            .filter(move |(_, rights)| *rights == wanted);
        // As they are: a run can put a symlink in place of some.
        rules.map(|(path, _)| path.clone())
    };
    let shared_memory = run_dir.join("shm");
    Ok(calls::Scope {
        init: init
            .pid
            .ok_or_else(|| Error::new("the run's init process has ended"))?,
        writable: [Rights::Own, Rights::Write, Rights::WriteInPlace]
            .into_iter()
            .flat_map(with)
            .chain([shared_memory.clone()])
            .collect(),
        sockets: with(Rights::Socket).chain(with(Rights::Own)).collect(),
        shared_memory,
        abstract_prefix: format!("safebox-{}/", session.run_id).into(),
        network: network.brokered(),
        tells_of_listening: session.policy.questions != Questions::Off,
        explains: session.policy.questions == Questions::Explain,
    })
}
