//! Commands that show what a box holds.

mod cat;
mod diff;
mod review;
mod status;

use std::path::PathBuf;

use super::{Invocation, Status};
use crate::changes::{self, ChangePlan};
use crate::cli::review::Scope;
use crate::common::error::Result;
use crate::common::text::show;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// List the pending changes
    Status(status::Arguments),
    /// Show the pending changes as a git patch
    Diff(diff::Arguments),
    /// Print a file as the box has it
    Cat(cat::Arguments),
    /// Keep or drop changes by file and hunk, on the full screen, and commit
    Review(review::Arguments),
}

impl Command {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        if matches!(self, Self::Review(_)) {
            changes::look_for_writers();
            changes::prepare_to_keep_groups();
        }
        if !invocation.is_about_own_run() {
            changes::gain_access();
        }
        invocation.noting_boxes_beneath(match self {
            Self::Status(arguments) => arguments.run(invocation),
            Self::Diff(arguments) => arguments.run(invocation),
            Self::Cat(arguments) => return arguments.run(invocation),
            Self::Review(arguments) => arguments.run(invocation),
        })
    }
}

#[derive(clap::Args)]
struct Places {
    /// Only changes at or beneath these paths; naming an ignored directory or .git unfolds it
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Unfold ignored output and git's own data
    #[arg(long)]
    all: bool,
}

impl Places {
    /// Says so if a path has no changes, since a typo would otherwise read as "nothing happened".
    fn scope(&self, plan: &ChangePlan, invocation: &Invocation) -> Scope {
        let scope = self.locate(plan, invocation);
        for (path, argument) in scope.paths.iter().zip(&self.paths) {
            if !plan.changes.iter().any(|change| change.is_within(path)) {
                (invocation.ui).note(format!("nothing is pending at {}", show(argument)));
            }
        }
        scope
    }

    fn locate(&self, plan: &ChangePlan, invocation: &Invocation) -> Scope {
        let locate = |argument: &PathBuf| changes::locate(&plan.project, &invocation.cwd, argument);
        Scope {
            paths: self.paths.iter().map(locate).collect(),
            all: self.all,
        }
    }
}
