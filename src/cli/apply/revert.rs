//! `safebox revert`

use std::path::PathBuf;

use super::{locate, no_change_in, require_changes};
use crate::changes::{self, ChangePlan};
use crate::cli::ui::Ui;
use crate::cli::{Invocation, Status};
use crate::common::error::{Error, Result};
use crate::common::text::{count, show};
use crate::common::trace::Trace;
use crate::overlay::{BoxName, StagedBox};

const EXAMPLES: &str = "\
Examples:
  safebox revert                    everything, checkpoints included
  safebox revert --yes docs .env    only these, without asking
  safebox revert --to green         what has happened since that checkpoint";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Revert {
    /// Only the changes at or beneath these paths
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    /// Discard only what has happened since this checkpoint
    #[arg(long, value_name = "CHECKPOINT", conflicts_with = "paths")]
    to: Option<BoxName>,
    /// Time each step
    #[arg(long)]
    trace: bool,
}

impl Revert {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let (ui, trace) = (&invocation.ui, Trace::new(self.trace));
        let Some(staged) = invocation.find_box()? else {
            return match (self.paths.first(), &self.to) {
                (Some(path), _) => Err(no_change_in(invocation, path)),
                (_, Some(name)) => Err(changes::no_such_checkpoint(name, &[])),
                _ => {
                    ui.say("nothing to revert");
                    Ok(Status::Done)
                }
            };
        };
        staged.require_idle("revert")?;
        trace.step("find box");
        // Dropping the whole box reads nothing in it.
        if !self.yes || self.to.is_some() || !self.paths.is_empty() {
            changes::gain_access();
        }
        let done = match &self.to {
            Some(checkpoint) => self.back_to(checkpoint, &staged, ui)?,
            None if self.paths.is_empty() => self.whole(staged, ui)?,
            None => self.part(staged, invocation)?,
        };
        trace.step("revert");
        ui.say(done);
        Ok(Status::Done)
    }

    fn whole(&self, staged: StagedBox, ui: &Ui) -> Result<String> {
        let project = show(staged.project());
        let (is_untouched, checkpoints) = (staged.is_untouched(), changes::checkpoints(&staged));
        if is_untouched && checkpoints.is_empty() {
            return staged.discard().map(|()| "nothing to revert".to_owned());
        }
        let with_checkpoints = |changes: &str| match checkpoints.len() {
            0 => changes.to_owned(),
            number if is_untouched => count(number, "checkpoint"),
            number => format!("{changes} and {}", count(number, "checkpoint")),
        };
        self.confirm(ui, || {
            let amount = amount(ChangePlan::of(&staged).ok().as_ref(), &[]);
            format!("Discard {} in {project}?", with_checkpoints(&amount))
        })?;
        staged.discard()?;
        let discarded = with_checkpoints("the pending changes");
        Ok(format!("discarded {discarded} in {project}"))
    }

    fn part(&self, staged: StagedBox, invocation: &Invocation) -> Result<String> {
        let mut paths = locate(invocation, &staged, &self.paths);
        // A box that is too large to plan can still lose a part.
        let plan = ChangePlan::of(&staged).ok();
        let amount = amount(plan.as_ref(), &paths);
        if let Some(plan) = plan {
            require_changes(invocation, &plan, &paths)?;
            paths.extend(plan.inseparable_from(&paths));
        }
        self.confirm(&invocation.ui, || format!("Discard {amount}?"))?;
        changes::revert_paths(&staged, &paths)?;
        changes::discard_if_spent(staged)?;
        Ok(format!("discarded {amount}"))
    }

    fn back_to(&self, checkpoint: &BoxName, staged: &StagedBox, ui: &Ui) -> Result<String> {
        let known = changes::checkpoints(staged);
        if !known.contains(checkpoint) {
            return Err(changes::no_such_checkpoint(checkpoint, &known));
        }
        self.confirm(ui, || {
            let amount = amount(ChangePlan::since(staged, checkpoint).ok().as_ref(), &[]);
            format!("Discard {amount} made since checkpoint {checkpoint}?")
        })?;
        changes::revert_to(staged, checkpoint)?;
        Ok(format!("the box is as it was at checkpoint {checkpoint}"))
    }

    fn confirm(&self, ui: &Ui, question: impl FnOnce() -> String) -> Result<()> {
        if self.yes {
            Ok(())
        } else if !ui.can_ask() {
            Err(
                Error::usage("revert discards work for good, and there is no terminal to ask on")
                    .hint("pass `--yes` to go ahead"),
            )
        } else if ui.confirm(question()) {
            Ok(())
        } else {
            Err(Error::new("nothing was discarded"))
        }
    }
}

fn amount(plan: Option<&ChangePlan>, paths: &[PathBuf]) -> String {
    plan.map_or("the changes".to_owned(), |plan| {
        let changes = plan.changes.iter();
        let named = changes
            .filter(|change| paths.is_empty() || paths.iter().any(|path| change.is_within(path)));
        count(changes::count(named), "change")
    })
}
