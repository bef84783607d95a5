//! Finding the live runs that a command is meant for.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::cli::Invocation;
use crate::common::error::{Error, Result};
use crate::common::text::show;
use crate::common::wait::ready_by;
use crate::control::{self, Reply, Request, Response};
use crate::detached::KeptRun;
use crate::overlay::{BoxName, RunRecord, StagedBox};

/// A killed process closes its sockets a moment before it has exited.
const DYING_TIME: Duration = Duration::from_secs(5);

pub struct LiveRun {
    pub project: PathBuf,
    pub box_name: BoxName,
    pub record: RunRecord,
    socket: PathBuf,
    /// Opened under the box's lock, so it cannot name a later process with the same id.
    pub process: Option<std::os::fd::OwnedFd>,
}

impl LiveRun {
    pub fn all(invocation: &Invocation) -> Result<Vec<Self>> {
        let mut runs = Vec::new();
        for staged in StagedBox::each(&invocation.dirs)? {
            match staged.and_then(|staged| Self::of(&staged)) {
                Ok(found) => runs.extend(found),
                Err(error) => invocation.ui.warn_of(&error),
            }
        }
        runs.sort_by_key(|run| run.record.started);
        Ok(runs)
    }

    /// Those of this directory's box.
    pub fn here(invocation: &Invocation) -> Result<Vec<Self>> {
        invocation
            .find_box()?
            .map_or(Ok(Vec::new()), |staged| Self::of(&staged))
    }

    /// The same, and those in the copies that `--rm` made of it.
    pub fn started_here(invocation: &Invocation) -> Result<Vec<Self>> {
        let Invocation {
            dirs,
            cwd,
            box_name,
            ..
        } = invocation;
        let mut runs = Self::here(invocation)?;
        for run in KeptRun::of_box(dirs, cwd, box_name) {
            let record = &run.record;
            if record.box_name != *box_name
                && run.is_live()
                && let Some(copy) = StagedBox::open(dirs, &record.project, &record.box_name)?
            {
                runs.extend(Self::of(&copy)?);
            }
        }
        Ok(runs)
    }

    /// Those of this box, or where there are none, those of any project: another terminal is
    /// often somewhere else.
    pub fn nearest(invocation: &Invocation) -> Result<Vec<Self>> {
        let mut runs = Self::here(invocation)?;
        if runs.is_empty() {
            runs = Self::all(invocation)?;
            let any_box = invocation.box_name.as_str() == BoxName::DEFAULT;
            runs.retain(|run| any_box || run.box_name == invocation.box_name);
        }
        Ok(runs)
    }

    pub fn with_id(invocation: &Invocation, id: &str) -> Result<Self> {
        let is_meant = |run: &Self| run.record.id == id || run.record.supervisor.to_string() == id;
        let run = Self::all(invocation)?.into_iter().find(is_meant);
        run.ok_or_else(|| {
            Error::new(format!("there is no live run {}", show(id))).hint("`safebox ps` lists them")
        })
    }

    pub fn request(&self, request: &Request) -> Reply {
        let ended = || Error::new(format!("run {} has just ended", self.record.id));
        self.request_unless_ended(request)?.ok_or_else(ended)
    }

    /// `None` if the run has ended since it was found.
    pub fn request_unless_ended(&self, request: &Request) -> Result<Option<Response>> {
        if self.is_suspended() {
            return Err(Error::new(format!("run {} is suspended", self.record.id))
                .hint("continue it with `fg` in its terminal"));
        }
        match control::request(&self.socket, request) {
            Ok(reply) => reply.map(Some),
            // A run that ends removes its socket before it closes it, unless it is killed.
            Err(_) if !self.socket.exists() || self.exits_by(Instant::now() + DYING_TIME) => {
                Ok(None)
            }
            Err(_) => Err(Error::new(format!("run {} did not answer", self.record.id))
                .hint("try again, or end it with `safebox kill`")),
        }
    }

    pub fn exits_by(&self, deadline: Instant) -> bool {
        (self.process.as_ref())
            .is_none_or(|process| !ready_by(process, PollFlags::IN, Some(deadline)).is_empty())
    }

    pub fn is_suspended(&self) -> bool {
        let stat = std::fs::read_to_string(self.record.proc_path("stat")).unwrap_or_default();
        stat.rsplit_once(") ")
            .is_some_and(|(_, rest)| rest.starts_with('T'))
    }

    pub fn signal(&self, signal: Signal) {
        self.process
            .as_ref()
            .map(|process| pidfd_send_signal(process, signal));
    }

    pub fn of(staged: &StagedBox) -> Result<Vec<Self>> {
        let run = |record: RunRecord| Self {
            project: staged.project().to_owned(),
            box_name: staged.name().clone(),
            socket: staged.socket_of(&record.id),
            process: Pid::from_raw(record.supervisor)
                .and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok()),
            record,
        };
        Ok(staged.live_runs()?.into_iter().map(run).collect())
    }
}

pub fn none_is_live() -> Error {
    Error::new("no run is going on here").hint("`safebox ps` lists the live runs")
}
