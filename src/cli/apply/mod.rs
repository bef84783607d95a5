//! The commands that apply or drop a box's changes.

mod branch;
mod commit;
mod revert;
mod sync;
mod undo;

use std::path::PathBuf;

pub use self::branch::{Mode, commit_chosen};
use super::{Invocation, Status};
use crate::changes::{self, ChangePlan};
use crate::common::error::{Error, Result};
use crate::common::text::show;
use crate::overlay::{Attempt, StagedBox};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Apply pending changes to the host
    #[command(visible_alias = "apply")]
    Commit(commit::Commit),
    /// Bring the host's edits into the box
    Sync(sync::Sync),
    /// Discard pending changes
    Revert(revert::Revert),
    /// Undo the last commit on the host, and make its changes pending again
    Undo(undo::Undo),
}

impl Command {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let may_empty_box = matches!(self, Self::Commit(_) | Self::Revert(_));
        let result = match self {
            Self::Commit(command) => invocation.noting_boxes_beneath(command.run(invocation)),
            Self::Revert(command) => invocation.noting_boxes_beneath(command.run(invocation)),
            Self::Sync(command) => command.run(invocation),
            Self::Undo(command) => command.run(invocation),
        };
        if may_empty_box {
            let mut attempts = Attempt::all(&invocation.dirs, None);
            attempts.retain(|attempt| invocation.cwd.starts_with(&attempt.project));
            Attempt::sweep(attempts, &invocation.dirs);
        }
        result
    }
}

fn locate(invocation: &Invocation, staged: &StagedBox, arguments: &[PathBuf]) -> Vec<PathBuf> {
    let locate = |argument: &PathBuf| changes::locate(staged.project(), &invocation.cwd, argument);
    arguments.iter().map(locate).collect()
}

/// A mistyped path must not pass for done.
fn require_changes(invocation: &Invocation, plan: &ChangePlan, paths: &[PathBuf]) -> Result<()> {
    let is_idle = |path: &&PathBuf| !plan.changes.iter().any(|change| change.is_within(path));
    let idle = paths.iter().find(is_idle);
    idle.map_or(Ok(()), |path| Err(no_change_in(invocation, path)))
}

fn no_change_in(invocation: &Invocation, path: &std::path::Path) -> Error {
    let flag = invocation.box_name.flag();
    Error::new(format!("no change is pending in {}", show(path)))
        .hint(format!("`safebox status{flag}` lists the pending changes"))
}
