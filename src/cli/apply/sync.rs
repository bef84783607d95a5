//! `safebox sync`

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::locate;
use crate::changes;
use crate::changes::sync::{LeftKind, Request, Standing, Summary, Winner};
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
            summary = standing::sync_idle(&staged, &request)?;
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
            output::object(output::summary_json(
                summary,
                project,
                ("conflict", LeftKind::Conflict),
            ))?;
            return Ok(status);
        }
        ui.say(match summary.written() {
            Some(what) => format!("synced {what}"),
            None if summary.left.is_empty() => "the box has all of the host's edits".into(),
            None => "synced nothing".into(),
        });
        if !summary.left.is_empty() {
            let number = count(summary.left.len() + summary.unlisted, "path");
            ui.say(format!("the box keeps its own version of {number}:"));
        }
        for left in &summary.left {
            ui.say(format!("  {}: {}", show(name(&left.path)), left.reason));
        }
        if let Some(left) = summary
            .left
            .iter()
            .find(|left| left.kind == LeftKind::Conflict)
        {
            let path = argument(&left.path, &invocation.cwd);
            ui.hint(format!(
                "`safebox sync{flag} {path} --take host` drops the box's changes to it; with \
                 `--take box`, the next commit replaces the host's"
            ));
        }
        Ok(status)
    }
}
