//! `safebox review`.

use super::Places;
use crate::changes::steps::StepName;
use crate::changes::{self, ChangePlan};
use crate::cli::apply::{Mode, commit_chosen};
use crate::cli::review::{self, Choice, Verdict};
use crate::cli::{Invocation, Status, steps};
use crate::common::error::{Error, Result};
use crate::common::text::count;
use crate::overlay::StagedBox;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    places: Places,
}

impl Arguments {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let ui = &invocation.ui;
        review::require_terminal(ui)?;
        let Some(staged) = invocation.find_synced_box()? else {
            return match invocation.has_reported_loss.get() {
                true => Ok(Status::Done),
                false => without_changes(invocation),
            };
        };
        let (plan, filled_store) = (ChangePlan::of(&staged)?, staged.filled_store());
        // Runs start and end while the user reads. `commit` leaves pending whatever they, or the
        // host, have changed since this plan was made.
        drop(staged);
        let scope = self.places.scope(&plan, invocation);
        if plan.changes.is_empty() {
            return without_changes(invocation);
        } else if scope.indexes(&plan).next().is_none() {
            return review::print_no_changes(ui).map(|()| Status::Done);
        }
        match review::choose(&plan, &scope, filled_store, invocation, ui)? {
            Some(Choice::Rewind(step)) => {
                steps::rewind(invocation, &StepName::Id(step), &[], false)
            }
            Some(Choice::Commit(verdict)) => carry_out(&verdict, &plan, invocation),
            None => {
                ui.say("nothing was committed");
                Ok(Status::Done)
            }
        }
    }
}

/// After a rewind that emptied the box, the timeline is the way back.
fn without_changes(invocation: &Invocation) -> Result<Status> {
    let ui = &invocation.ui;
    if invocation.is_rewound_to_nothing()
        && let Some(step) = review::choose_step(invocation, ui)?
    {
        return steps::rewind(invocation, &StepName::Id(step), &[], false);
    }
    review::print_no_changes(ui).map(|()| Status::Done)
}

fn carry_out(verdict: &Verdict, plan: &ChangePlan, invocation: &Invocation) -> Result<Status> {
    let Invocation {
        ui, dirs, box_name, ..
    } = invocation;
    let reopen = || StagedBox::open(dirs, &plan.project, box_name);
    let staged = reopen()?.ok_or_else(|| {
        Error::new("the box was committed or reverted during the review")
            .hint("this review changed nothing")
    })?;
    let status = commit_chosen(invocation, staged, plan, &verdict.selection, Mode::Apply)?.status;
    if !verdict.discard.is_empty()
        && let Some(staged) = reopen()?
    {
        let discarded = changes::discard_shown(staged, plan, &verdict.discard, &verdict.selection)?;
        ui.say(format!("discarded {}", count(discarded, "change")));
        if let spared @ 1.. = verdict.discard.len() - discarded {
            ui.warn(format!(
                "kept {} in the box: more has happened there than the review showed",
                count(spared, "dropped change")
            ));
        }
    }

    Ok(status)
}
