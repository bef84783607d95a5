//! `safebox status`.

use super::Places;
use crate::changes::ChangePlan;
use crate::changes::sync::Standing;
use crate::cli::review::{self, Scope};
use crate::cli::{Invocation, Status, kept, steps};
use crate::common::error::Result;

const EXAMPLES: &str = "\
Examples:
  safebox status
  safebox status target    unfold an ignored directory
  safebox status --json | jq -r '.changes[].path'";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    places: Places,
    /// Print every change as JSON, with nothing folded
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let Invocation {
            ui, cwd, box_name, ..
        } = invocation;
        if invocation.is_about_own_run() {
            return steps::print_own_status(invocation, &self.places.paths, self.json);
        }
        let Some(staged) = invocation.find_synced_box()? else {
            if self.json {
                review::print_json(
                    cwd,
                    box_name,
                    None,
                    &Scope::default(),
                    false,
                    true,
                    &kept::packages(invocation, None),
                )?
            } else if !invocation.has_reported_loss.get() {
                review::print_no_changes(ui)?
            }
            kept::notes(invocation, None)
                .iter()
                .for_each(|it| ui.note(it));
            return Ok(Status::Done);
        };
        // Before the plan, which can then reuse its memory, unless the plan must complete the records.
        let standing = (!staged.is_live()).then(|| Standing::of(&staged).ok());
        let standing = standing.flatten();
        let (plan, filled_store) = (ChangePlan::of(&staged)?, staged.filled_store());
        let notes = kept::notes(invocation, Some(&staged));
        let standing = standing.map_or_else(|| Standing::of(&staged), Ok)?;
        let packages = kept::packages(invocation, Some(&staged));
        // A reader that is slow to drain the output must not hold up a run.
        drop(staged);
        let scope = self.places.scope(&plan, invocation);
        if self.json {
            let follows = standing.follows;
            review::print_json(
                &plan.project,
                box_name,
                Some(&plan),
                &scope,
                filled_store,
                follows,
                &packages,
            )?
        } else {
            review::print_status(&plan, &scope, box_name, filled_store, ui)?;
            crate::cli::standing::tell(&standing, box_name, ui);
        }
        notes.iter().for_each(|note| ui.note(note));
        Ok(Status::Done)
    }
}
