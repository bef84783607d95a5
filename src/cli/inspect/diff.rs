//! `safebox diff`.

use std::io::{self, IsTerminal};

use super::Places;
use crate::changes::steps::{Query, StepName};
use crate::changes::{ChangePlan, is_copied_checkpoint};
use crate::cli::editor::DiffTool;
use crate::cli::review::{self, DiffOptions, Scope};
use crate::cli::steps::{differences, plan_of};
use crate::cli::{Invocation, Status, output};
use crate::common::error::{Error, Result};
use crate::common::text::show;
use crate::overlay::{BoxName, StagedBox};

const EXAMPLES: &str = "\
Examples:
  safebox diff src                                  only what changed beneath src
  safebox diff --commits                            the commits that the run made
  safebox diff --binary | git -C ../copy apply      make the same changes elsewhere
  safebox --box a diff --against b                  from what box b has to what box a has";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    places: Places,
    #[command(flatten)]
    options: DiffOptions,
    /// Show the box's git commits, each with its patch
    #[arg(long, conflicts_with_all = ["since", "against"])]
    commits: bool,
    #[command(flatten)]
    tool: DiffTool,
    /// Exit with 1 if there is something to show
    #[arg(long)]
    exit_code: bool,
    /// List the files and their numbers of changed lines as JSON
    #[arg(long, conflicts_with_all = ["tool", "stat", "name_status", "binary", "patch"])]
    json: bool,
    /// Start from this step or checkpoint instead of the host
    #[arg(long, value_name = "STEP", conflicts_with = "against")]
    since: Option<StepName>,
    /// Start from this other box of the project instead of the host
    #[arg(long, value_name = "BOX")]
    against: Option<BoxName>,
}

impl Arguments {
    /// What to ask of the steps, if it is they that have the answer.
    fn query(&self, invocation: &Invocation) -> Result<Option<Query>> {
        let is_inside = invocation.is_about_own_run();
        let Some(since) = &self.since else {
            return Ok(
                (is_inside && !self.commits && self.against.is_none()).then_some(Query::Pending)
            );
        };
        let is_copy = !is_inside
            && (invocation.find_box()?.zip(since.word()))
                .is_some_and(|(staged, name)| is_copied_checkpoint(&staged, name));
        Ok((!is_copy).then(|| Query::Since(since.clone())))
    }

    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let ui = &invocation.ui;
        if let Some(query) = self.query(invocation)? {
            let found = differences(invocation, query)?;
            let (plan, scope) = plan_of(
                invocation,
                found,
                &self.places.paths,
                self.options.shows_contents(),
            )?;
            return self.show(&plan, &scope, invocation);
        }
        let since = self.since.as_ref().and_then(StepName::word);
        let (staged, plan) = match (invocation.find_synced_box()?, since, &self.against) {
            (None, None, None) if self.json => {
                return output::json(if self.commits { "commits" } else { "changes" }, Vec::new());
            }
            (None, None, None) => {
                if io::stdout().is_terminal() && !invocation.has_reported_loss.get() {
                    ui.say("no changes");
                }
                return Ok(Status::Done);
            }
            (None, ..) => return Err(no_such_box(&invocation.box_name, &invocation.cwd)),
            (Some(staged), _, Some(other)) => compare_boxes(staged, other, invocation)?,
            (Some(staged), since, None) => {
                let plan = match since {
                    Some(checkpoint) => ChangePlan::since(&staged, checkpoint)?,
                    None => ChangePlan::of(&staged)?,
                };
                (staged, plan)
            }
        };
        if self.commits {
            drop(staged);
            let scope = self.places.locate(&plan, invocation);
            if self.json {
                let commits = review::commits_json(&plan, &scope)?;
                let status = self.status(!commits.is_empty());
                return output::json("commits", commits).and(Ok(status));
            }
            let has_commits = review::diff_commits(&plan, &scope, &self.options, ui)?;
            if !has_commits {
                ui.say("no new commits");
            }
            return Ok(self.status(has_commits));
        }
        let scope = self.places.scope(&plan, invocation);
        // Recorded first: the user may commit from another terminal with the pager still open.
        if self.against.is_none()
            && self.since.is_none()
            && self.options.shows_contents()
            && !self.json
        {
            plan.mark_shown(&staged, &scope.paths)
                .unwrap_or_else(|error| ui.warn_of(&error));
        }
        if staged.filled_store() {
            review::warn_of_full_store(ui);
        }
        drop(staged);
        if plan.changes.is_empty() && io::stdout().is_terminal() {
            ui.say("no changes");
        }
        let status = self.show(&plan, &scope, invocation)?;
        if scope.paths.is_empty() {
            let flag = invocation.box_name.flag();
            review::warn_of_commits(&plan, &plan.only_in_commits(), Some(&flag), ui);
        }
        Ok(status)
    }

    fn show(&self, plan: &ChangePlan, scope: &Scope, invocation: &Invocation) -> Result<Status> {
        let files = |with_ignored| review::files_of(plan, scope, with_ignored);
        match self.tool.command(&plan.project)? {
            Some(command) => self.tool.compare(&command, plan, &files(false))?,
            None if self.json => drop(output::json(
                "changes",
                review::with_lines(plan, &files(true)),
            )?),
            None => review::diff(plan, scope, &self.options, &invocation.ui)?,
        }
        Ok(self.status(scope.indexes(plan).next().is_some()))
    }

    fn status(&self, has_any: bool) -> Status {
        if self.exit_code && has_any {
            Status::Exit(1)
        } else {
            Status::Done
        }
    }
}

/// Locks the two in the order of their names, so that two such commands cannot wait for each other.
fn compare_boxes(
    staged: StagedBox,
    other: &BoxName,
    invocation: &Invocation,
) -> Result<(StagedBox, ChangePlan)> {
    let (project, own) = (staged.project().to_owned(), &invocation.box_name);
    if own == other {
        return Err(
            Error::usage(format!("cannot compare the box `{own}` with itself"))
                .hint("name one box with `--box`, and another with `--against`"),
        );
    }
    drop(staged);
    let open = |name| {
        StagedBox::open(&invocation.dirs, &project, name)?
            .ok_or_else(|| no_such_box(name, &project))
    };
    let (first, second) = (open(own.min(other))?, open(own.max(other))?);
    let (staged, other) = if own < other {
        (first, second)
    } else {
        (second, first)
    };
    let plan = ChangePlan::against(&staged, &other)?;
    Ok((staged, plan))
}

fn no_such_box(name: &BoxName, project: &std::path::Path) -> Error {
    Error::new(format!("{} has no box named `{name}`", show(project)))
        .hint("`safebox list` shows every box; one with nothing pending is not kept")
}
