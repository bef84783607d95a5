//! `safebox blame`

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::PathBuf;

use serde_json::json;

use crate::changes::{self, steps};
use crate::cli::{Invocation, Status, output};
use crate::common::error::Result;
use crate::common::text::escape;

#[derive(clap::Args)]
#[command(
    after_help = "Each line has its step, its number and its text. The steps' labels follow."
)]
pub struct Blame {
    path: PathBuf,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Blame {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let (project, log, contents) = invocation.read_steps()?;
        let lines = steps::blame(
            &log,
            &contents,
            &changes::locate(&project, &invocation.cwd, &self.path),
        )?;
        if self.json {
            let lines = lines.iter().map(|line| {
                let text =
                    String::from_utf8_lossy(line.text.strip_suffix(b"\n").unwrap_or(&line.text));
                json!({"number": line.number, "step": line.step, "text": text})
            });
            return output::json("lines", lines.collect());
        }
        let width = |widest: Option<usize>| widest.unwrap_or(0).to_string().len();
        let steps: BTreeSet<_> = lines.iter().map(|line| line.step).collect();
        let (left, right) = (
            width(steps.last().map(|&id| id as usize)),
            width(lines.last().map(|it| it.number)),
        );
        let mut text = String::new();
        for line in &lines {
            let columns = line
                .text
                .strip_suffix(b"\n")
                .unwrap_or(&line.text)
                .split(|&c| c == b'\t');
            let shown = columns.map(escape).collect::<Vec<_>>().join("\t");
            let _ = writeln!(
                text,
                "{:>left$}  {:>right$}: {shown}",
                line.step, line.number
            );
        }
        output::print(&text)?;
        if lines.is_empty() {
            invocation.ui.say("it has no line that a step wrote");
        }
        for step in log.steps.iter().filter(|step| steps.contains(&step.id)) {
            step.label.iter().for_each(|label| {
                invocation
                    .ui
                    .say(format!("step {}: {}", step.id, label.text))
            });
        }
        Ok(Status::Done)
    }
}
