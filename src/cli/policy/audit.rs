//! `safebox audit`.

use std::path::Path;

use super::print;
use crate::audit::{self, RecordedRun};
use crate::cli::Invocation;
use crate::common::error::{Error, Result};
use crate::common::text::{is_unprintable, show};

#[derive(clap::Args)]
pub struct Arguments {
    /// Only this run
    #[arg(value_name = "RUN")]
    run: Option<String>,
    /// Runs of every project
    #[arg(long)]
    all: bool,
    /// Only the last N runs
    #[arg(short = 'n', long, value_name = "N")]
    last: Option<usize>,
    /// Print the records as JSON Lines
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub fn run(self, invocation: &Invocation) -> Result<()> {
        let mut runs = audit::read(&invocation.dirs, &invocation.ui)?;
        if let Some(id) = &self.run {
            runs.retain(|run| run.id() == id);
            if runs.is_empty() {
                return Err(Error::new(format!("the log has no run {}", show(id)))
                    .hint("`safebox audit --all` lists them"));
            }
        } else if !self.all {
            let project = nearest_project(&runs, &invocation.cwd);
            runs.retain(|run| project.is_some() && run.project() == project.as_deref());
        }
        if runs.is_empty() {
            invocation.ui.say(if self.all {
                "no run is on record"
            } else {
                "no run of this project is on record; `--all` shows every project"
            });
        }
        runs.drain(..runs.len().saturating_sub(self.last.unwrap_or(usize::MAX)));
        for run in runs {
            print(&if self.json {
                json_lines(&run)
            } else {
                run.to_string()
            })?;
        }
        Ok(())
    }
}

fn nearest_project(runs: &[RecordedRun], cwd: &Path) -> Option<String> {
    (cwd.ancestors().map(show))
        .find(|directory| runs.iter().any(|run| run.project() == Some(directory)))
}

fn json_lines(run: &RecordedRun) -> String {
    let lines = run
        .0
        .iter()
        .filter_map(|record| serde_json::to_string(record).ok());
    lines
        .map(|line| line.replace(is_unprintable, "?") + "\n")
        .collect()
}
