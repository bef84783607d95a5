//! Init's main loop once the command runs: forward signals, reap orphans, enforce the timeout.
//!
//! It handles no signal itself, so the kernel lets nothing in the run signal it.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, wait};

use super::messages::{Order, Report, ToSupervisor};
use super::pty::Pty;
use crate::common::exit;
use crate::common::processes::{descendants, kill_descendants};
use crate::common::wait::wait_for_any;
use crate::limits::Census;
use crate::sys::signal::{Mask, Signals, use_default_action};

/// Between TERM and KILL.
const GRACE: Duration = Duration::from_secs(5);

/// Which processes are the run's.
#[derive(Clone, Copy)]
pub enum Processes {
    Namespace,
    Descendants,
}

pub fn watch_children() -> io::Result<Signals> {
    for inherited in [Signal::CHILD, Signal::SEGV, Signal::BUS] {
        use_default_action(inherited);
    }
    // With TTOU blocked, the foreground can be given away from the background.
    Mask::of(&[Signal::CHILD, Signal::TTOU]).restore();
    Signals::new(&Mask::of(&[Signal::CHILD]))
}

/// Returns the run's exit status once no other process is left.
pub fn serve(
    (command, processes): (Pid, Processes),
    children: &Signals,
    pty: Option<&Pty>,
    timeout: Option<Duration>,
    mut process_monitor: Census,
    supervisor: &ToSupervisor,
) -> u8 {
    let mut time_limit = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let (mut kill_at, mut timed_out) = (None, false);
    let warn = |warning| supervisor.send(&Report::Missing(warning));
    let ask_all_to_end = || processes.ask_to_end();
    let status = loop {
        let interests = [children.as_fd(), supervisor.as_fd()].map(|fd| Some((fd, PollFlags::IN)));
        let deadlines = [kill_at.or(time_limit), process_monitor.deadline()];
        let [has_children, has_order] =
            wait_for_any(interests, deadlines.into_iter().flatten().min())
                .map(|events| !events.is_empty());
        if has_children
            && children.take().is_some()
            && let Some(status) = reap(command, supervisor)
        {
            break status;
        }
        match has_order.then(|| supervisor.receive().ok().flatten()) {
            None => {}
            Some(Some(Order::End)) => kill_at = kill_at.or_else(ask_all_to_end),
            Some(Some(Order::Signal {
                number,
                whole_group,
            })) => {
                let send = if whole_group {
                    kill_process_group
                } else {
                    kill_process
                };
                Signal::from_named_raw(number).map(|signal| send(command, signal));
            }
            Some(Some(Order::Foreground)) => {
                pty.map(|pty| pty.give_foreground(command));
            }
            Some(None | Some(Order::Prepare(_) | Order::PrepareCopy(_) | Order::Start)) => {
                break exit::FAILED;
            }
        }
        if time_limit
            .take_if(|limit| *limit <= Instant::now())
            .is_some()
        {
            supervisor.offer(&Report::TimedOut);
            (timed_out, kill_at) = (true, kill_at.or_else(ask_all_to_end));
        }
        if kill_at.take_if(|time| *time <= Instant::now()).is_some() {
            processes.signal(Signal::KILL);
        }
        process_monitor.take_if_due().map(warn);
    };
    process_monitor.take_after(status).map(warn);
    processes.kill_the_rest(supervisor);
    if timed_out { exit::TIMED_OUT } else { status }
}

/// The command's status, if it is among the children that have ended.
fn reap(command: Pid, supervisor: &ToSupervisor) -> Option<u8> {
    while let Ok(Some((child, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
        if child != command {
            continue;
        }
        if let Some(signal) = status.stopping_signal() {
            // The supervisor may be stopped too, and the deadline must still be kept.
            supervisor.offer(&Report::Stopped(signal));
        } else {
            let by_signal = || status.terminating_signal().map(|signal| 128 + signal);
            return status
                .exit_status()
                .or_else(by_signal)
                .map(|status| status as u8);
        }
    }
    None
}

impl Processes {
    /// Returns when to stop asking.
    fn ask_to_end(self) -> Option<Instant> {
        self.signal(Signal::TERM);
        self.signal(Signal::CONT);
        Instant::now().checked_add(GRACE)
    }

    fn kill_the_rest(self, supervisor: &ToSupervisor) {
        if wait(WaitOptions::NOHANG).is_err() {
            return;
        }
        match self {
            // No fork completes once its caller has a KILL pending, so one round is enough.
            Self::Namespace => self.signal(Signal::KILL),
            Self::Descendants => kill_descendants(),
        }
        let _ = supervisor.send(&Report::Ending);
        while rustix::io::retry_on_intr(|| wait(WaitOptions::empty())).is_ok() {}
    }

    /// Every process of the run but init.
    fn signal(self, signal: Signal) {
        match self {
            // This is `kill(-1)`.
            Self::Namespace => drop(kill_process_group(Pid::INIT, signal)),
            Self::Descendants => {
                for process in descendants(rustix::process::getpid()) {
                    let _ = kill_process(process.id, signal);
                }
            }
        }
    }
}
