//! The supervisor's hold on a run's init.

use std::io;
use std::os::fd::AsFd;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions};
use rustix::thread::UnshareFlags;

use super::messages::{Order, Report, Spec, ToInit};
use crate::common::error::{Context, Error, Result};
use crate::common::helper;
use crate::isolation::MountPlan;
use crate::sys;

/// Dropping it ends the run.
pub struct Init {
    /// Until it has been reaped.
    pub pid: Option<Pid>,
    pub channel: ToInit,
    pub has_reported_end: bool,
}

impl Init {
    /// Init loads while the caller makes its `Spec`. It dies with the calling thread, and the
    /// command gets that thread's signal mask.
    pub fn spawn() -> Result<Self> {
        let (channel, theirs) = ToInit::new().context("cannot make a socket")?;
        let [_, stdout, stderr] = sys::standard_streams();
        let namespaces = UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWPID;
        let pid = sys::process::reexec(
            helper::INIT,
            &[],
            [theirs.as_fd(), stdout, stderr],
            namespaces,
        );
        Ok(Self {
            pid: Some(pid.map_err(no_namespaces)?),
            channel,
            has_reported_end: false,
        })
    }

    /// Returns the plan, which the supervisor needs again for a sibling of the run.
    pub fn prepare(&self, spec: Spec) -> Result<MountPlan> {
        let order = Order::Prepare(Box::new(spec));
        self.channel.send(&order).map_err(unreachable)?;
        match order {
            Order::Prepare(spec) => Ok(spec.view.plan),
            _ => Err(Error::new("the run's init was not told what to prepare")),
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
        if let Some(pid) = self.pid.take().filter(|_| !self.has_reported_end) {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
            let _ = rustix::process::waitpid(Some(pid), WaitOptions::empty());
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
