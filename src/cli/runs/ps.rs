//! `safebox ps`.

use serde_json::json;

use super::live::LiveRun;
use crate::cli::{Invocation, Status, output};
use crate::common::clock;
use crate::common::error::Result;
use crate::common::text::{age, show};
use crate::detached::KeptRun;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let runs = LiveRun::all(invocation)?;
        let kept = KeptRun::all(&invocation.dirs);
        let is_detached = |run: &LiveRun| {
            kept.iter()
                .any(|it| it.record.id == run.record.id && it.is_detached())
        };
        if self.json {
            let entry = |run: &LiveRun| {
                json!({
                    "id": run.record.id, "pid": run.record.supervisor, "project": run.project.to_string_lossy(),
                    "box": run.box_name, "started": run.record.started, "command": run.record.command,
                    "suspended": run.is_suspended(), "detached": is_detached(run),
                })
            };
            return output::json("runs", runs.iter().map(entry).collect());
        }
        let row = |run: &LiveRun| {
            let record = &run.record;
            let suspended = if run.is_suspended() {
                " (suspended)"
            } else if is_detached(run) {
                " (detached)"
            } else {
                ""
            };
            [
                record.id.clone(),
                record.supervisor.to_string(),
                age(clock::since(record.started)),
                run.box_name.to_string(),
                show(&run.project),
                format!("{:.200}{suspended}", record.command),
            ]
        };
        let headings = ["RUN", "PID", "AGE", "BOX", "PROJECT", "COMMAND"];
        output::table(headings, runs.iter().map(row).collect(), || {
            invocation.ui.say("no live runs")
        })
    }
}
