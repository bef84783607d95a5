//! Init from its start to its end, in order.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc;

use rustix::fs::{Mode, OFlags, openat};
use rustix::process::{DumpableBehavior, Gid, Signal, Uid};
use rustix::thread::UnshareFlags;

use super::filter::Filter;
use super::handle::no_namespaces;
use super::messages::{Namespaces, Order, Ready, Report, Spec, ToSupervisor};
use super::nesting::{self, Relays};
use super::pty::Pty;
use super::scratch_space;
use super::{command, reaper, root};
use crate::common::error::{Context, Error, Result};
use crate::common::exit;
use crate::isolation::seccomp::Nesting;
use crate::isolation::{MountMaker, ScratchMounts, Staging, View, privileges, share_the_making};
use crate::limits::Census;
use crate::sys::signal::Mask;
use crate::{net, sys, system};

const NO_HANDLE: &str = "cannot open a namespace";
const UNREACHABLE: &str = "cannot reach the supervisor";

/// Standard input is the channel to the supervisor.
pub fn main() -> u8 {
    let Ok(socket) = std::io::stdin().as_fd().try_clone_to_owned() else {
        return exit::FAILED;
    };
    let supervisor = Box::leak(Box::new(ToSupervisor::from(socket)));
    let Err(error) = run(supervisor) else {
        return 0;
    };
    let _ = supervisor.send(&Report::Failed(error));
    exit::FAILED
}

fn run(supervisor: &'static ToSupervisor) -> Result<()> {
    let (spec, mut view, filter) = build_view_and_confine(supervisor)?;
    let step = |name| report_step(spec.traces, name, supervisor);
    step("mounts");

    // Init leads a session of its own, so /dev/tty cannot lead the run to the user's terminal.
    let (pty_master, pty) = (spec.pty.map(Pty::open).transpose())
        .context("cannot make a terminal for the run")?
        .unzip();
    for (number, stream) in sys::standard_streams().into_iter().enumerate() {
        if !spec.pty.is_some_and(|pty| pty.replaces[number]) {
            view.admit_stream(number, stream)
                .context("cannot pass standard input, output or error to the run")?;
        }
    }

    // The run must not take init's channel, or its hold on the mounts.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .context("cannot protect init")?;
    // A descriptor can be passed on to a container.
    let replaced = spec.pty.map_or([false; 3], |pty| pty.replaces);
    let relays = (spec.features.give_up_landlock())
        .then(|| Relays::interpose(replaced))
        .transpose();
    let relays = relays
        .context("cannot pass standard input, output or error to the run")?
        .unwrap_or_default();
    match spec.features.nested {
        true => rustix::thread::set_no_new_privs(true).context("cannot set NO_NEW_PRIVS")?,
        false => view.rules.enforce()?,
    }
    step("landlock");

    let overlays = view.overlays;
    (supervisor.send(&Report::Ready(Ready {
        overlays,
        pty_master,
        sudo: offer(spec, spec.features.sudo, system::sudo::bind)?,
        engine: offer(spec, spec.features.containers, system::engine::bind)?,
    })))
    .context(UNREACHABLE)?;
    let Some(Order::Start) = supervisor.receive().context(UNREACHABLE)? else {
        return Err(Error::new(
            "the run's init process did not receive the order to start",
        ));
    };

    supervisor
        .send(&filter.into_report())
        .context(UNREACHABLE)?;
    let inherited_mask = Mask::of(&[]).block();
    let children = reaper::watch_children().context("cannot watch for signals")?;
    let launch = command::Launch {
        command: &spec.command,
        env: &spec.env,
        paused_calls: &spec.paused_calls,
        limits: &spec.limits,
        has_landlock: !spec.features.nested,
    };
    let command = command::spawn(
        &launch,
        pty.as_ref(),
        &inherited_mask,
        || Ok(()),
        supervisor,
    )?;
    // From here only the command keeps a pipe open.
    sys::replace_streams([true; 3], &children).context("cannot close the standard streams")?;
    let relays = relays
        .start()
        .context("cannot relay the standard streams")?;
    let process_monitor = Census::new(spec.limits.cap);
    let status = reaper::serve(
        (command, reaper::Processes::Namespace),
        &children,
        pty.as_ref(),
        spec.timeout,
        process_monitor,
        supervisor,
    );
    drop(relays);
    let wrote_to_scratch = scratch_space::was_written(&spec.view.home, &spec.view.plan);
    (supervisor.send(&Report::Ended {
        status,
        wrote_to_scratch,
    }))
    .context(UNREACHABLE)?;
    // Leaving last, init is the one that waits for the mounts to be torn down.
    while let Ok(Some(_)) = supervisor.receive() {}
    Ok(())
}

/// A socket for the supervisor to serve. If `listen` is paused, the supervisor calls that too.
fn offer(
    spec: &Spec,
    is_wanted: bool,
    bind: fn() -> std::io::Result<OwnedFd>,
) -> Result<Option<OwnedFd>> {
    let make = || {
        let socket = bind()?;
        if !spec.paused_calls.contains(&libc::SYS_listen) {
            system::sibling::listen(&socket)?;
        }
        std::io::Result::Ok(socket)
    };
    is_wanted
        .then(make)
        .transpose()
        .context("cannot make a socket")
}

fn report_step(traces: bool, name: &str, supervisor: &ToSupervisor) {
    if traces {
        supervisor.offer(&Report::Step(name.into()));
    }
}

/// What the main thread gets from the one that has received the `Spec`.
struct Share {
    spec: &'static Spec,
    nesting: Option<Nesting>,
    scratch: &'static ScratchMounts<'static>,
    mounts: (MountMaker, Staging),
}

/// A thread waits for the `Spec` and builds the view. The other namespaces need no `Spec`, and are
/// made meanwhile, and then most of the mounts. The namespaces, the filter and the loss of
/// capabilities bind the calling thread alone, and the other ends here.
fn build_view_and_confine(
    supervisor: &'static ToSupervisor,
) -> Result<(&'static Spec, View, Filter)> {
    // The thread takes the host's /proc away.
    let proc = File::open("/proc").context(NO_HANDLE)?;
    let (tell, told) = mpsc::sync_channel(1);
    let build = move || {
        let spec = receive_spec(supervisor)?;
        let nesting = (spec.features.nested).then(|| nesting::allow(&spec.limits));
        let (staging, spec) = (std::mem::take(&mut spec.view.staging), &*spec);
        let (maker, mounts) = share_the_making();
        let scratch = root::open_scratch(&spec.view, supervisor)?;
        let _ = tell.send(Share {
            spec,
            nesting: nesting.transpose()?,
            scratch,
            mounts: (maker, staging),
        });
        report_step(spec.traces, "namespaces", supervisor);
        Ok((spec, root::enter(&spec.view, mounts, scratch)?))
    };
    let builder = sys::process::spawn_on_other_core(build).context("cannot start a thread")?;
    let namespaces = enter_other_namespaces(&proc);
    let confine = |share| confine(share, namespaces?, &proc, supervisor);
    let filter = told.recv().ok().map(confine).transpose()?;
    let failure = || Error::new("cannot build the run's view");
    let built: Result<_> = builder.join().map_err(|_| failure())?;
    let (spec, view) = built?;
    Ok((spec, view, filter.ok_or_else(failure)?))
}

fn receive_spec(supervisor: &ToSupervisor) -> Result<&'static mut Spec> {
    let Some(Order::Prepare(spec)) = supervisor.receive().context(UNREACHABLE)? else {
        return Err(Error::new(
            "the run's init process did not receive its settings",
        ));
    };
    // Its lock must last until the kernel closes it, after the mounts.
    let spec = Box::leak(spec);
    command::adopt_streams(spec.streams.take())?;
    let ids = |(user, group)| (Uid::from_raw(user), Gid::from_raw(group));
    sys::map_ids(ids(spec.inner_ids), ids(spec.outer_ids)).map_err(no_namespaces)?;
    Ok(spec)
}

fn confine(
    share: Share,
    namespaces: Namespaces,
    proc: &File,
    supervisor: &ToSupervisor,
) -> Result<Filter> {
    let spec = share.spec;
    // Not before the `Spec`, by when the thread that started init has ended. A supervisor that died
    // before this is noticed at the report, which then fails.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
        .context("cannot tie the run to safebox")?;
    (supervisor.send(&Report::Entered(namespaces))).context(UNREACHABLE)?;
    report_step(spec.traces, "network", supervisor);

    root::make_mounts(&spec.view, share.mounts, share.scratch, supervisor)?;
    let nesting = share.nesting.unwrap_or_else(|| nesting::forbid(proc));
    let filter = Filter::install(&spec.paused_calls, nesting)
        .context("cannot install the seccomp filter")?;
    privileges::drop_all().context("cannot drop capabilities")?;
    report_step(spec.traces, "seccomp", supervisor);
    Ok(filter)
}

fn enter_other_namespaces(proc: &File) -> Result<Namespaces> {
    let others = UnshareFlags::NEWIPC | UnshareFlags::NEWUTS | UnshareFlags::NEWCGROUP;
    sys::process::enter_new(UnshareFlags::NEWNET | others).map_err(no_namespaces)?;
    let flags = OFlags::RDONLY | OFlags::CLOEXEC;
    let open = |path| openat(proc, path, flags, Mode::empty()).context(NO_HANDLE);
    Ok(Namespaces {
        user: open("self/ns/user")?,
        net: open("self/ns/net")?,
        mount: open("self/ns/mnt")?,
        sockets: net::configure()?,
    })
}
