//! `safebox commit`

use std::path::PathBuf;

use super::{locate, no_change_in, require_changes};
use crate::changes::{self, ChangePlan, Selection, Take};
use crate::cli::{Invocation, Status, review};
use crate::common::error::{Error, Result};
use crate::overlay::StagedBox;

const EXAMPLES: &str = "\
Examples:
  safebox commit                                   all that is not held
  safebox commit -p src                            hunk by hunk, beneath src
  safebox commit src/main.rs --take markers        settle a conflict in your editor
  safebox commit --accept .git/hooks/pre-commit    once you have read it

The exit status is 4 if changes are held in the box.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Commit {
    /// Only the changes at or beneath these paths
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Choose hunk by hunk; the rest stays pending
    #[arg(short, long)]
    patch: bool,
    /// List what would be committed, and change nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Also commit what the host would run, at or beneath this path
    #[arg(long, value_name = "PATH")]
    accept: Vec<PathBuf>,
    /// Settle conflicts this way
    #[arg(long, value_name = "SIDE")]
    take: Option<Take>,
    /// Leave what git ignores in the box
    #[arg(long)]
    no_ignored: bool,
    /// Accepted for scripts; commit asks nothing
    #[arg(short, long)]
    yes: bool,
}

impl Commit {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let Invocation { ui, dirs, .. } = invocation;
        changes::gain_access();
        let Some(mut staged) = open(invocation)? else {
            if let Some(path) = self.paths.first() {
                return Err(no_change_in(invocation, path));
            }
            ui.say("nothing to commit");
            return Ok(Status::Done);
        };
        let plan = ChangePlan::of(&staged)?;
        let mut selection = Selection {
            paths: locate(invocation, &staged, &self.paths),
            accept: locate(invocation, &staged, &self.accept),
            take: self.take,
            no_ignored: self.no_ignored,
            ..Selection::default()
        };
        require_changes(invocation, &plan, &selection.paths)?;
        require_changes(invocation, &plan, &selection.accept)?;
        if staged.filled_store() {
            review::warn_of_full_store(ui);
        }
        if self.patch {
            // Other commands must not wait for a person.
            drop(staged);
            review::pick_hunks(&plan, &mut selection, ui)?;
            staged = open(invocation)?
                .ok_or_else(|| Error::new("the box was committed or reverted meanwhile"))?;
        }
        let outcome = if self.dry_run {
            let (outcome, indices) = changes::preview(&staged, &plan, &selection)?;
            drop(staged);
            review::list(&plan, &indices, ui)?;
            outcome
        } else {
            changes::commit(dirs, ui, staged, &plan, &selection)?
        };
        outcome.report(ui);
        Ok(if outcome.left_pending() {
            Status::Held
        } else {
            Status::Done
        })
    }
}

fn open(invocation: &Invocation) -> Result<Option<StagedBox>> {
    let mut found = invocation.find_box()?;
    if let Some(staged) = &mut found {
        changes::recover_box(&invocation.dirs, staged, &invocation.ui)?;
    }
    Ok(found)
}
