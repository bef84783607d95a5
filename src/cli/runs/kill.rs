//! `safebox kill`.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use serde_json::json;

use super::live::{LiveRun, none_is_live};
use crate::cli::{Invocation, Status, output};
use crate::common::error::{Error, Result};
use crate::control::Request;
use crate::detached::KeptRun;

/// Longer than init waits between TERM and KILL.
const EXIT_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
#[command(
    after_help = "Every process of the run gets TERM, and KILL five seconds later. The changes are kept."
)]
pub struct Arguments {
    /// Runs as `safebox ps` names them [default: those of this box]
    #[arg(value_name = "RUN")]
    ids: Vec<String>,
    /// End the runs of every box and project
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let runs = match (self.all, self.ids.is_empty()) {
            (true, _) => LiveRun::all(invocation)?,
            (false, true) => LiveRun::started_here(invocation)?,
            (false, false) => self
                .ids
                .iter()
                .map(|id| LiveRun::with_id(invocation, id))
                .collect::<Result<_>>()?,
        };
        if runs.is_empty() && !self.all {
            return Err(none_is_live());
        }
        for run in &runs {
            run.signal(Signal::CONT);
            if run.request(&Request::End).is_err() {
                run.signal(Signal::TERM);
            }
        }
        let deadline = Instant::now() + EXIT_TIMEOUT;
        for run in &runs {
            if !run.exits_by(deadline) {
                run.signal(Signal::KILL);
            }
            if !run.exits_by(deadline + EXIT_TIMEOUT) {
                return Err(Error::new(format!("run {} has not ended", run.record.id))
                    .hint("it may be waiting for a disk or a network mount; try again"));
            }
            invocation.ui.say(format!(
                "ended run {}: {:.200}",
                run.record.id, run.record.command
            ));
        }
        // An end that the user chose is no failure for a later `wait` to bring up.
        let mut ended = KeptRun::all(&invocation.dirs);
        ended.retain(|kept| runs.iter().any(|run| run.record.id == kept.record.id));
        KeptRun::set_reported(&ended);
        if self.json {
            let ended = runs
                .iter()
                .map(|run| json!({"id": run.record.id, "box": run.box_name}));
            return output::json("runs", ended.collect());
        }
        Ok(Status::Done)
    }
}
