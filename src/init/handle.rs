//! The supervisor's hold on a run's init.

use std::os::fd::OwnedFd;

use rustix::process::{Pid, Signal, WaitOptions};

use super::channel::{Order, Report, ToInit};
use crate::common::error::{Error, Result};

/// Dropping it ends the run.
pub struct Init {
    /// Until it has been reaped.
    pid: Option<Pid>,
    pub channel: ToInit,
    pub has_reported_end: bool,
}

impl Init {
    pub(super) fn new(pid: Pid, channel: ToInit) -> Self {
        Self {
            pid: Some(pid),
            channel,
            has_reported_end: false,
        }
    }

    /// An init that has gone is noticed by the next receive.
    pub fn order(&self, order: &Order) {
        let _ = self.channel.send(order);
    }

    /// Waits for a step of the set-up.
    pub fn next_step(&self) -> Result<(Report, Vec<OwnedFd>)> {
        match self.channel.receive() {
            Some((Report::Failed(error), _)) => Err(error),
            Some(step) => Ok(step),
            None => Err(Error::new("the run's init died while it set up")),
        }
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
