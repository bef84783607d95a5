//! `safebox sync`

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::json;

use super::locate;
use crate::changes::steps::{self, Cause, Label};
use crate::changes::sync::{Request, Standing, Summary, Winner};
use crate::changes::{self};
use crate::cli::runs::LiveRun;
use crate::cli::{Invocation, Status, output, standing};
use crate::common::error::Result;
use crate::common::text::{argument, count, show};
use crate::control;

const EXAMPLES: &str = "\
Examples:
  safebox sync                         all that the host has changed
  safebox sync src                     only what is beneath src
  safebox sync --take host README.md   drop the box's side of a conflict

A box follows the host by itself, unless it was made with `run --no-follow`.
The exit status is 4 if conflicts remain.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Sync {
    /// Only the host's edits at or beneath these paths
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Settle conflicts this way
    #[arg(long, value_name = "SIDE")]
    take: Option<Winner>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Sync {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        changes::gain_access();
        let Some(mut staged) = invocation.find_box()? else {
            return self.report(&Summary::default(), &invocation.cwd, invocation);
        };
        changes::recover_box(&invocation.dirs, &mut staged, &invocation.ui)?;
        let request = Request {
            is_explicit: true,
            paths: locate(invocation, &staged, &self.paths),
            winner: self.take,
            ..Request::default()
        };
        let (project, runs) = (staged.project().to_owned(), LiveRun::of(&staged)?);
        let mut summary = Summary::default();
        if runs.is_empty() {
            steps::catch_up(&staged);
            summary = changes::sync_on_request(&staged, &request)?;
            steps::record_command(&staged, Some(Label::new(Cause::Sync, "the host's edits")));
            staged.note_risk();
        }
        drop(staged);
        // Runs that share a box may each have directories of their own in it.
        for run in runs {
            let reply = run.request_unless_ended(&control::Request::Sync(request.clone()))?;
            let Some(synced) = reply.and_then(|reply| reply.synced) else {
                run.exits_by(Instant::now() + Duration::from_millis(100));
                return self.run(invocation);
            };
            summary.absorb(synced);
        }
        let status = self.report(&summary, &project, invocation)?;
        if let Some(staged) = invocation.find_box()? {
            let standing = Standing::of(&staged)?;
            if standing.has_diverged {
                standing::tell(&standing, &invocation.box_name, &invocation.ui);
            }
        }
        Ok(status)
    }

    fn report(&self, summary: &Summary, project: &Path, invocation: &Invocation) -> Result<Status> {
        let (ui, flag) = (&invocation.ui, invocation.box_name.flag());
        let name = |path: &Path| path.strip_prefix(project).unwrap_or(path).to_owned();
        let status = match summary.left.is_empty() {
            true => Status::Done,
            false => Status::Held,
        };
        if self.json {
            let left = summary.left.iter().map(|left| {
                let path = name(&left.path);
                json!({"path": path.to_string_lossy(), "conflict": left.is_conflict, "reason": left.reason})
            });
            let object = json!({
                "files": summary.files,
                "git": summary.has_git_state,
                "left": left.collect::<Vec<_>>(),
                "unlisted": summary.unlisted,
            });
            output::object(object)?;
            return Ok(status);
        }
        ui.say(match (summary.files, summary.has_git_state) {
            (0, false) if summary.left.is_empty() => "the box has all of the host's edits".into(),
            (0, false) => "synced nothing".into(),
            (0, true) => "synced git's state".into(),
            (files, false) => format!("synced {}", count(files, "file")),
            (files, true) => format!("synced {} and git's state", count(files, "file")),
        });
        if !summary.left.is_empty() {
            let number = count(summary.left.len() + summary.unlisted, "path");
            ui.say(format!("the box keeps its own version of {number}:"));
        }
        for left in &summary.left {
            ui.say(format!("  {}: {}", show(name(&left.path)), left.reason));
        }
        if let Some(left) = summary.left.iter().find(|left| left.is_conflict) {
            let path = argument(&left.path, &invocation.cwd);
            ui.hint(format!(
                "`safebox sync{flag} {path} --take host` drops the box's changes to it; with \
                 `--take box`, the next commit replaces the host's"
            ));
        }
        Ok(status)
    }
}
