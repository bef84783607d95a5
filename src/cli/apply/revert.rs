//! `safebox revert`

use std::path::PathBuf;

use super::{locate, no_change_in, require_changes};
use crate::changes::steps::{self, Cause, Label, StepName};
use crate::changes::{self, Change, ChangePlan};
use crate::cli::steps::rewind;
use crate::cli::ui::Ui;
use crate::cli::{Invocation, Status, output, review};
use crate::common::error::{Error, OrLog, Result};
use crate::common::text::{count, show};
use crate::common::trace::Trace;
use crate::overlay::{BoxName, SYSTEM_LAYER, StagedBox};

const EXAMPLES: &str = "\
Examples:
  safebox revert                    everything, and the checkpoints' names
  safebox revert --yes docs .env    only these, without asking

`safebox log` lists the step to rewind to, until `safebox gc`. What git ignores is gone for good.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Revert {
    /// Only the changes at or beneath these paths
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    /// The same as `safebox rewind CHECKPOINT`
    #[arg(long, value_name = "CHECKPOINT", conflicts_with = "paths")]
    to: Option<BoxName>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Time each step
    #[arg(long)]
    trace: bool,
}

impl Revert {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        if !self.json {
            return self.revert(invocation);
        }
        changes::gain_access();
        let discarded = match invocation.find_box()? {
            Some(staged) => {
                let plan = match &self.to {
                    Some(checkpoint) => ChangePlan::since(&staged, checkpoint),
                    None => ChangePlan::of(&staged),
                };
                let paths = locate(invocation, &staged, &self.paths);
                plan.or_log("the discarded changes are not counted")
                    .map(|plan| match &paths[..] {
                        [] => changes::count(plan.changes.iter()),
                        _ => changes::count(
                            plan.inseparable_from(&paths)
                                .iter()
                                .map(|&index| &plan.changes[index]),
                        ),
                    })
            }
            None => Some(0),
        };
        self.revert(invocation)?;
        output::object(serde_json::json!({"discarded": discarded}))
    }

    fn revert(&self, invocation: &Invocation) -> Result<Status> {
        let (ui, trace) = (&invocation.ui, Trace::new(self.trace, &invocation.ui));
        if let Some(checkpoint) = &self.to {
            if !invocation.is_about_own_run() {
                changes::gain_access();
            }
            return rewind(
                invocation,
                &StepName::Word(checkpoint.clone()),
                &[],
                self.json,
            );
        }
        let Some(staged) = invocation.find_box()? else {
            return match self.paths.first() {
                Some(path) => Err(no_change_in(invocation, path)),
                None => {
                    ui.say("nothing to revert");
                    Ok(Status::Done)
                }
            };
        };
        staged.require_idle("revert")?;
        trace.step("find box");
        // Dropping the whole box reads nothing in it.
        if !self.yes || !self.paths.is_empty() {
            changes::gain_access();
        }
        let done = match self.paths.is_empty() {
            true => self.whole(staged, ui)?,
            false => self.part(staged, invocation)?,
        };
        trace.step("revert");
        ui.say(done);
        Ok(Status::Done)
    }

    fn whole(&self, staged: StagedBox, ui: &Ui) -> Result<String> {
        let project = show(staged.project());
        let (checkpoints, saved) = (changes::checkpoints(&staged)?, staged.newly_saved());
        let has_used_sudo = staged.cached_places().iter().any(|it| it == SYSTEM_LAYER);
        let others = [
            has_used_sudo.then(|| "what `sudo` wrote".to_owned()),
            (!checkpoints.is_empty()).then(|| count(checkpoints.len(), "checkpoint")),
            (saved.first()).map(|first| match saved.len() - 1 {
                0 => format!("the saved {}", show(first)),
                more => format!("the saved {} with {}", show(first), count(more, "other")),
            }),
        ];
        let is_untouched = staged.is_untouched();
        if is_untouched && others.iter().all(Option::is_none) {
            let done = match staged.has_cache_contents() {
                true => "discarded what runs installed or cached; there were no changes",
                false => "nothing to revert",
            };
            return staged.discard().map(|()| done.to_owned());
        }
        let with_others = |changes: &str| {
            let changes = (!is_untouched).then_some(changes);
            let parts = changes
                .into_iter()
                .chain(others.iter().flatten().map(|it| &**it));
            parts.collect::<Vec<_>>().join(" and ")
        };
        self.confirm(ui, || {
            let amount = amount(
                ChangePlan::of(&staged)
                    .or_log("the changes to discard are not counted")
                    .as_ref(),
            );
            format!("Discard {} in {project}?", with_others(&amount))
        })?;
        staged.drop_newly_saved()?;
        steps::note_revert(&staged);
        staged.discard()?;
        let discarded = with_others("the pending changes");
        Ok(format!("discarded {discarded} in {project}"))
    }

    fn part(&self, staged: StagedBox, invocation: &Invocation) -> Result<String> {
        let mut paths = locate(invocation, &staged, &self.paths);
        // A box that is too large to plan can still lose a part.
        let plan = ChangePlan::of(&staged).or_log("the changes to discard are not counted");
        let mut amount = amount(None);
        if let Some(plan) = plan {
            require_changes(invocation, &plan, &paths)?;
            let doomed = plan.inseparable_from(&paths);
            let changes = || doomed.iter().map(|&index| &plan.changes[index]);
            amount = count(changes::count(changes()), "change");
            let is_named = |change: &&Change| paths.iter().any(|path| change.is_within(path));
            if let Some(unit) = changes()
                .filter(|change| !is_named(change))
                .find_map(|change| change.unit)
            {
                let unit = &plan.units[unit];
                let name = show(
                    unit.place
                        .strip_prefix(&plan.project)
                        .unwrap_or(&unit.place),
                );
                amount += &format!(", with the rest of the {} {name}", unit.kind);
            }
            paths.extend(plan.places_of(&doomed));
        }
        self.confirm(&invocation.ui, || format!("Discard {amount}?"))?;
        steps::catch_up(&staged);
        changes::revert_paths(&staged, &paths)?;
        steps::record_command(&staged, Some(Label::new(Cause::Revert, "revert, in part")));
        if let Ok(left) = ChangePlan::of(&staged) {
            let flag = staged.name().flag();
            review::warn_of_commits(&left, &left.only_in_commits(), Some(&flag), &invocation.ui);
        }
        if !staged.has_cache_contents() {
            changes::discard_if_spent(staged)?;
        }
        Ok(format!("discarded {amount}"))
    }

    fn confirm(&self, ui: &Ui, question: impl FnOnce() -> String) -> Result<()> {
        if self.yes {
            Ok(())
        } else if !ui.can_ask() {
            Err(
                Error::usage("revert discards work, and there is no terminal to ask on")
                    .hint("pass `--yes` to go ahead"),
            )
        } else if ui.confirm(question()) {
            Ok(())
        } else {
            Err(Error::new("nothing was discarded"))
        }
    }
}

fn amount(plan: Option<&ChangePlan>) -> String {
    plan.map_or("the changes".to_owned(), |plan| {
        count(changes::count(plan.changes.iter()), "change")
    })
}
