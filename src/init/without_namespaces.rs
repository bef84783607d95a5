//! Init for a run with no namespaces. It stays outside the walls, where the run cannot signal it,
//! and adopts every orphan, so that none outlives the run.

use std::os::fd::AsFd;

use rustix::fs::OFlags;
use rustix::process::{DumpableBehavior, Signal, getpid};
use rustix::thread::CapabilitySet;

use super::command;
use super::messages::{CopySpec, Order, Ready, Report, ToSupervisor};
use super::pty::Pty;
use super::reaper::{self, Processes};
use crate::common::dir::Dir;
use crate::common::error::{Context, Error, OrLog, Result};
use crate::common::text::show;
use crate::common::{dirs, exit, helper};
use crate::isolation::seccomp::{self, Nesting};
use crate::isolation::{Abi, Rights, Rules, broker_filter, privileges};
use crate::limits::Census;
use crate::overlay::remove_tree;
use crate::sys::{self, signal::Mask};

const UNREACHABLE: &str = "cannot reach the supervisor";

/// Standard input is the channel to the supervisor.
pub fn main() -> u8 {
    // `pkill -9 safebox` must leave it to end the run's processes.
    let _ = rustix::thread::set_name(c"run-init");
    let Ok(supervisor) = helper::channel() else {
        return exit::FAILED;
    };
    let Ok(Some(Order::PrepareCopy(mut spec))) = supervisor.receive() else {
        return exit::FAILED;
    };
    let outcome =
        command::adopt_streams(spec.streams.take()).and_then(|()| run(&spec, &supervisor));
    let run_dir = spec.run_dir.clone();
    let clear = || remove_tree(&run_dir).or_log("the run's temporary files stay");
    // The supervisor then looks for work among them, and removes them.
    if outcome.is_err() || dirs::entries(&run_dir.join("tmp")).next().is_none() {
        clear();
    }
    let report = match outcome {
        Ok(status) => Report::Ended {
            status,
            wrote_to_scratch: true,
        },
        Err(error) => Report::Failed(error),
    };
    // Whoever waits for the copy must not wait for this process to go.
    drop(spec);
    let sent = supervisor.send(&report);
    u8::from(sent.inspect_err(|_| _ = clear()).is_err())
}

fn run(spec: &CopySpec, supervisor: &ToSupervisor) -> Result<u8> {
    rustix::process::set_child_subreaper(Some(getpid()))
        .context("cannot adopt the run's orphans")?;
    privileges::keep(CapabilitySet::empty(), CapabilitySet::empty())
        .context("cannot drop capabilities")?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .context("cannot protect init")?;
    let (pty_master, pty) = (spec.pty.map(Pty::open).transpose())
        .context("cannot make a terminal for the run")?
        .unzip();
    let rules = rules(spec, pty.as_ref())?;
    std::env::set_current_dir(&spec.cwd)
        .with_context(|| format!("cannot start in {}", show(&spec.cwd)))
        .map_err(|error| {
            error.hint(
                "it is hidden, or an earlier run removed it; start in the project's top directory",
            )
        })?;
    let ready = Ready {
        pty_master,
        ..Ready::default()
    };
    supervisor
        .send(&Report::Ready(ready))
        .context(UNREACHABLE)?;
    let Some(Order::Start) = supervisor.receive().context(UNREACHABLE)? else {
        return Err(Error::new(
            "the run's init process did not receive the order to start",
        ));
    };

    let inherited_mask = Mask::of(&[]).block();
    let children = reaper::watch_children().context("cannot watch for signals")?;
    let init = getpid();
    let raise_walls = || {
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
            .context("cannot tie the run to safebox")?;
        rules.enforce()?;
        let paused =
            broker_filter::filter(Abi(spec.abi), init, spec.has_devices, &spec.paused_calls);
        let listener = sys::seccomp::install(&seccomp::filter(&[], Nesting::Refused))
            .and_then(|()| sys::seccomp::install_with_listener(&paused))
            .context("cannot install the seccomp filter")
            .map_err(|error| error.hint("if a program outside safebox holds the seccomp listener, as on WSL 2, use `--isolation namespaces`"))?;
        supervisor
            .send(&Report::Listening(listener))
            .context(UNREACHABLE)
    };
    let launch = command::Launch {
        command: &spec.command,
        env: &spec.env,
        paused_calls: &spec.paused_calls,
        limits: &spec.limits,
        has_landlock: true,
    };
    let command = command::spawn(
        &launch,
        pty.as_ref(),
        &inherited_mask,
        raise_walls,
        supervisor,
    )?;
    // From here only the command keeps a pipe open.
    sys::replace_streams([true; 3], &children).context("cannot close the standard streams")?;
    let run = (command, Processes::Descendants);
    Ok(reaper::serve(
        run,
        &children,
        pty.as_ref(),
        spec.timeout,
        Census::new(None),
        supervisor,
    ))
}

fn rules(spec: &CopySpec, pty: Option<&Pty>) -> Result<Rules> {
    let mut rules = Rules::deny_all_and_network()?;
    for (path, rights) in &spec.rules {
        // A device's name may be a symlink. In any other path, a run may have planted one.
        let place = match *rights == Rights::Device {
            true => Dir::following_symlinks(&rustix::fs::CWD),
            false => Dir::HOST,
        };
        if let Some(place) = place.open(path, OFlags::PATH).or_log(show(path)) {
            rules.allow(place, *rights)?;
        }
    }
    pty.map(|pty| rules.allow(pty.as_fd(), Rights::Device))
        .transpose()?;
    for (number, stream) in sys::standard_streams().into_iter().enumerate() {
        if !spec.pty.is_some_and(|pty| pty.replaces[number]) {
            rules
                .admit_stream(stream)
                .context("cannot pass standard input, output or error to the run")?;
        }
    }
    Ok(rules)
}
