//! Starting `sudo`'s fake root and the container engine when the run first calls each.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rustix::event::PollFlags;
use rustix::process::Pid;

use super::calls::{self, Calls};
use super::session::{Session, has_ended};
use crate::audit::Event;
use crate::common::error::{Context, Error, OrLog, Result};
use crate::common::sync::lock;
use crate::common::wait::ready_by;
use crate::isolation::{Entry, MountPlan};
use crate::limits::Confinement;
use crate::system::images::Storage;
use crate::system::sibling::{ExitReport, Role, Sibling, Spec};
use crate::system::{RunView, Writable, engine, sudo};

/// What a sibling shares with the run.
pub struct Shared {
    pub plan: MountPlan,
    pub network: OwnedFd,
    pub limits: Confinement,
    pub environment: Vec<(std::ffi::OsString, std::ffi::OsString)>,
}

/// Serves `socket`, at which a caller waits, until the run ends. Callers are told of any failure.
pub fn serve_sudo(session: &Session, shared: &Shared, socket: OwnedFd) -> Result<()> {
    let unanswered = "cannot answer `sudo`";
    let writable = loop {
        match session
            .lock_box()
            .and_then(|staged| Writable::take(&staged))
        {
            Ok(writable) => break writable,
            Err(error) => sudo::turn_away(&socket, error).context(unanswered)?,
        }
        while ready_by(&socket, PollFlags::IN, None).is_empty() {}
    };
    session
        .siblings
        .has_used_layer
        .store(true, Ordering::Relaxed);
    let failure = run_sudo(session, shared, &socket, writable)
        .err()
        .unwrap_or_else(has_ended);
    loop {
        sudo::turn_away(&socket, failure.clone()).context(unanswered)?;
    }
}

fn run_sudo(
    session: &Session,
    shared: &Shared,
    socket: &OwnedFd,
    writable: Writable,
) -> Result<()> {
    let (policy, mut extent) = (&session.policy, None);
    let role = Role::Sudo {
        paused_calls: calls::to_pause_under_sudo(policy),
        has_engine: policy.features.containers,
    };
    let socket = socket.try_clone().context("cannot answer `sudo`")?;
    let (listener, namespace, exit_report) = start(session, shared, role, socket, |view| {
        let (namespace, covered) = view.for_sudo(writable, policy)?;
        extent = Some(covered);
        Ok(namespace)
    })?;
    session.audit.record(Event::Grant {
        access: "sudo".into(),
        target: "a layer on the system's directories".into(),
    });
    let answering = lock(&session.siblings.answering);
    let calls = Calls::serve_in(&namespace, extent, listener.ok_or_else(has_ended)?, session)?;
    while calls.take_notice(session) {}
    calls.finish(session);
    drop(answering);
    exit_report.wait()
}

/// Serves `socket`, at which a caller waits. After a failure, callers find it closed.
pub fn serve_engine(session: &Session, shared: &Shared, socket: OwnedFd) -> Result<()> {
    let storage = Storage::take(&session.dirs, &session.policy.project)?;
    let role = Role::Engine {
        podman: engine::require()?.into(),
        environment: shared.environment.clone(),
    };
    let (.., exit_report) = start(session, shared, role, socket, |view| {
        view.for_engine(&storage.path)
    })?;
    session.audit.record(Event::Grant {
        access: "containers".into(),
        target: "Podman, within the run's view and network".into(),
    });
    exit_report.wait()
}

/// The sibling dies with the calling thread. Returns its seccomp listener and its mount namespace.
fn start(
    session: &Session,
    shared: &Shared,
    role: Role,
    socket: OwnedFd,
    make_view: impl FnOnce(&RunView<'_>) -> Result<OwnedFd>,
) -> Result<(Option<OwnedFd>, Arc<OwnedFd>, ExitReport)> {
    let mut siblings = lock(&session.siblings.live);
    let live = siblings.as_mut().ok_or_else(has_ended)?;
    let granted = lock(&session.live_mounts)
        .clone()
        .into_iter()
        .map(|granted| {
            let is_file = rustix::fs::fstat(&*granted.mount)
                .is_ok_and(|it| !rustix::fs::FileType::from_raw_mode(it.st_mode).is_dir());
            (
                granted.inside,
                if is_file {
                    Entry::File(Vec::new())
                } else {
                    Entry::Directory
                },
            )
        });
    let mounts = make_view(&RunView {
        plan: &shared.plan,
        granted: granted.collect(),
        namespace: &*session.mount_namespace()?,
        scratch_mount_point: &session.runs_dir,
    })?;
    let unpassed = |error| Error::caused("cannot pass the run's descriptors", error);
    let spec = Spec {
        role,
        socket,
        mounts,
        network: shared.network.try_clone().map_err(unpassed)?,
        scratch_mount_point: session.runs_dir.clone(),
        limits: shared.limits.try_clone().map_err(unpassed)?,
    };
    let (sibling, listener, exit_report) = Sibling::start(&spec)?;
    let (init, namespace) = (sibling.init(), Arc::new(spec.mounts));
    live.push((sibling, namespace.clone()));
    drop(siblings);
    record_init(session, init).or_log("a kill may leave the box idle before the sibling ends");
    Ok((listener, namespace, exit_report))
}

fn record_init(session: &Session, init: Pid) -> Result<()> {
    let staged = session.lock_box()?;
    let mut view = lock(&session.view);
    let claim = &mut view.as_mut().ok_or_else(has_ended)?.claim;
    claim.record.add_init(Some(init));
    claim.publish(&staged)
}
