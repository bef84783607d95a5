//! The supervisor's handle to a run's init.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread::JoinHandle;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions};
use rustix::thread::{
    LinkNameSpaceType, UnshareFlags, move_into_link_name_space, sched_getaffinity,
    sched_setaffinity,
};

use super::messages::{Order, Report, Spec, ToInit};
use crate::common::error::{Context, Error, OrLog, Result};
use crate::common::helper;
use crate::common::processes::kill_descendants;
use crate::isolation::MountPlan;
use crate::sys;

const NAMESPACES: UnshareFlags = UnshareFlags::NEWUSER
    .union(UnshareFlags::NEWNS)
    .union(UnshareFlags::NEWPID);

/// Dropping it ends the run.
pub struct Init {
    /// Until it has been reaped.
    pub pid: Option<Pid>,
    pub channel: ToInit,
    pub has_reported_end: bool,
    /// If not, its death would not end the run's processes.
    has_namespace: bool,
}

/// An init that loads on another core while the policy is resolved. It is made for the usual run:
/// the only one in its box, in a user namespace that maps the user alone.
#[derive(Default)]
pub struct EarlyInit {
    starting: Option<JoinHandle<io::Result<(Init, OwnedFd)>>>,
    started: Option<(Init, OwnedFd)>,
}

impl EarlyInit {
    pub fn start() -> Self {
        let cores = sched_getaffinity(None);
        let start = move || {
            // The run inherits them.
            sched_setaffinity(None, &cores?)?;
            let (channel, theirs) = ToInit::new()?;
            let streams = streams_with(&theirs);
            let (pid, namespace) =
                sys::process::reexec_in_user_namespace(helper::INIT, streams, NAMESPACES)?;
            Ok((Init::new(pid, channel), namespace))
        };
        Self {
            starting: sys::process::spawn_on_other_core(start).or_log("init is started later"),
            started: None,
        }
    }

    /// Once the thread is gone, init is the child of the main one.
    pub fn has_started(&mut self) -> bool {
        if let Some(Ok(started)) = self.starting.take().map(JoinHandle::join) {
            self.started = started.or_log("init was not started early");
        }
        self.started.is_some()
    }

    /// Moves this process into the user namespace above init's. With `None` it has not moved, and
    /// `Init::spawn` can find out what is wrong.
    pub fn adopt(mut self) -> Option<Init> {
        self.has_started();
        let (init, namespace) = self.started.take()?;
        sys::process::await_single_thread()
            .and_then(|()| {
                Ok(move_into_link_name_space(
                    namespace.as_fd(),
                    Some(LinkNameSpaceType::User),
                )?)
            })
            .or_log("init is started again")
            .map(|()| init)
    }
}

impl Drop for EarlyInit {
    fn drop(&mut self) {
        self.has_started();
    }
}

fn streams_with(channel: &OwnedFd) -> [BorrowedFd<'_>; 3] {
    let [_, stdout, stderr] = sys::standard_streams();
    [channel.as_fd(), stdout, stderr]
}

impl Init {
    /// Init loads while the caller makes its `Spec`. It dies with the calling thread, and the
    /// command gets that thread's signal mask.
    pub fn spawn() -> Result<Self> {
        let (channel, theirs) = ToInit::new().context("cannot make a socket")?;
        let pid = sys::process::reexec(helper::INIT, &[], streams_with(&theirs), NAMESPACES);
        Ok(Self::new(pid.map_err(no_namespaces)?, channel))
    }

    /// For a run with no namespaces. Should this init be killed, its orphans come to this process.
    pub fn spawn_subreaper() -> Result<Self> {
        let start = || {
            rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
            helper::start_with_channel(helper::SUBREAPER, UnshareFlags::empty())
        };
        let (pid, channel) = start().context("cannot start the run's init")?;
        let mut init = Self::new(pid, channel);
        init.has_namespace = false;
        Ok(init)
    }

    fn new(pid: Pid, channel: ToInit) -> Self {
        Self {
            pid: Some(pid),
            channel,
            has_reported_end: false,
            has_namespace: true,
        }
    }

    /// Returns the plan, which the supervisor needs again for a sibling of the run.
    pub fn prepare(&self, spec: Spec) -> Result<MountPlan> {
        let order = Order::Prepare(Box::new(spec));
        self.channel.send(&order).map_err(unreachable)?;
        match order {
            Order::Prepare(spec) => Ok(spec.view.plan),
            _ => Err(Error::new(
                "the run's init process did not receive its settings",
            )),
        }
    }

    /// An init that has gone is noticed by the next receive.
    pub fn order(&self, order: &Order) {
        let _ = self.channel.send(order);
    }

    /// `None` if init has died.
    pub fn receive(&self) -> Result<Option<Report>> {
        self.channel.receive().map_err(unreachable)
    }

    /// Returns once the run can do nothing more. After a reported end init is alone, and nobody
    /// need wait for the kernel to clean up after it.
    pub fn end(&mut self) {
        let Some(pid) = self.pid.take().filter(|_| !self.has_reported_end) else {
            return;
        };
        match self.has_namespace {
            true => drop(rustix::process::kill_process(pid, Signal::KILL)),
            false => self.channel.stop_sending(),
        }
        let ended = rustix::process::waitpid(Some(pid), WaitOptions::empty());
        if !self.has_namespace && !matches!(ended, Ok(Some((_, status))) if status.exited()) {
            kill_descendants();
        }
    }
}

impl Drop for Init {
    fn drop(&mut self) {
        self.end();
    }
}

pub fn no_namespaces(error: io::Error) -> Error {
    Error::caused("cannot make the run's namespaces", error)
}

fn unreachable(error: io::Error) -> Error {
    match Errno::from_io_error(&error) {
        Some(Errno::MFILE) => Error::caused("cannot pass the run's descriptors", error)
            .hint("raise the limit on open files (`ulimit -n`)"),
        _ => Error::caused("cannot reach the run's init", error),
    }
}
