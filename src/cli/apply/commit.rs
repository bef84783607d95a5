//! `safebox commit`

use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use serde_json::json;

use super::branch::{Committed, DEFAULT_MESSAGE, Mode, commit_branch, commit_chosen};
use super::{locate, no_change_in, require_changes};
use crate::changes::{self, BranchRequest, ChangePlan, Selection, Take};
use crate::cli::{Invocation, Status, attempts, output, review};
use crate::common::error::{Error, Result};
use crate::overlay::{BoxName, StagedBox};

const EXAMPLES: &str = "\
Examples:
  safebox commit                                   all that is not held
  safebox commit -p src                            hunk by hunk, beneath src
  safebox commit src/main.rs --take markers        settle a conflict in your editor
  safebox commit --branch fix                      as a new branch; your files stay as they are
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
    /// Also replace files that a process has open for writing; what it writes later is lost
    #[arg(long)]
    even_if_open: bool,
    /// Put the box's commits on a new branch, with one more commit for its uncommitted files
    #[arg(long, value_name = "NAME", conflicts_with_all = ["paths", "patch", "take", "no_git"])]
    branch: Option<String>,
    /// The message of that last commit
    #[arg(short, long, requires = "branch", value_parser = NonEmptyStringValueParser::new())]
    message: Option<String>,
    /// Apply the files alone, and drop the box's commits
    #[arg(long)]
    no_git: bool,
    /// Then discard the other attempts of this box's `try`, for good
    #[arg(long, conflicts_with_all = ["paths", "patch"])]
    discard_others: bool,
    /// Print the result as JSON
    #[arg(long, conflicts_with = "patch")]
    json: bool,
    /// Accepted for scripts; commit asks nothing
    #[arg(short, long)]
    yes: bool,
}

impl Commit {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let ui = &invocation.ui;
        let attempt = self
            .discard_others
            .then(|| attempts::require_attempt(invocation))
            .transpose()?;
        let done = self.commit(invocation)?;
        let status = done.as_ref().map_or(Status::Done, |(_, done)| done.status);
        let has_kept_some = done
            .as_ref()
            .is_some_and(|(_, done)| !done.applied.is_empty() || !done.refs.is_empty());
        let mut discarded = Vec::new();
        match &attempt {
            Some(attempt) if has_kept_some && status == Status::Done => {
                discarded = attempts::discard_others(attempt, invocation, self.dry_run)?;
            }
            Some(_) if has_kept_some => {
                ui.note("the other attempts stay, since only part of this one was committed")
            }
            Some(_) => ui.note("the other attempts stay, since nothing of this one was committed"),
            None => {}
        }
        if !discarded.is_empty() {
            let names: Vec<_> = discarded.iter().map(BoxName::as_str).collect();
            let verb = if self.dry_run {
                "would discard"
            } else {
                "discarded"
            };
            ui.say(format!("{verb} {}", names.join(", ")));
        }
        if has_kept_some && !self.dry_run {
            attempts::tell_of_origin(invocation).unwrap_or_else(|error| ui.warn_of(&error));
        }
        if self.json {
            let (mut committed, mut left, mut refs) = (Vec::new(), Vec::new(), Vec::new());
            if let Some((plan, done)) = &done {
                let entry =
                    |&index: &usize| review::change_json(&plan.project, &plan.changes[index]);
                committed.extend(done.applied.iter().map(entry));
                left.extend(done.left.iter().map(entry));
                refs.extend(
                    done.refs
                        .iter()
                        .map(|(name, id)| json!({"name": name.to_string_lossy(), "id": id})),
                );
            }
            output::object(json!({
                "committed": committed, "left": left, "refs": refs,
                "discarded": discarded, "dry_run": self.dry_run,
            }))?;
        }
        Ok(status)
    }

    /// `None` if there is no box.
    fn commit(&self, invocation: &Invocation) -> Result<Option<(ChangePlan, Committed)>> {
        let ui = &invocation.ui;
        let mode = match (self.dry_run, self.json) {
            (false, _) => Mode::Apply,
            (true, false) => Mode::List,
            (true, true) => Mode::Preview,
        };
        changes::look_for_writers();
        changes::prepare_to_keep_groups();
        changes::gain_access();
        let Some(mut staged) = open(invocation)? else {
            if let Some(path) = self.paths.first() {
                return Err(no_change_in(invocation, path));
            }
            ui.say("nothing to commit");
            return Ok(None);
        };
        let plan = ChangePlan::of(&staged)?;
        let mut selection = Selection {
            paths: locate(invocation, &staged, &self.paths),
            accept: locate(invocation, &staged, &self.accept),
            take: self.take,
            no_ignored: self.no_ignored,
            even_if_open: self.even_if_open,
            history: if self.no_git {
                plan.history()
            } else {
                Default::default()
            },
            ..Selection::default()
        };
        require_changes(invocation, &plan, &selection.paths)?;
        require_changes(invocation, &plan, &selection.accept)?;
        if staged.filled_store() {
            review::warn_of_full_store(ui);
        }
        if self.branch.is_some() {
            let request = BranchRequest {
                name: self.branch.clone(),
                message: self.message.clone().unwrap_or(DEFAULT_MESSAGE.to_owned()),
                accept: selection.accept,
            };
            return commit_branch(invocation, staged, &plan, &request, mode)
                .map(|done| Some((plan, done)));
        }
        if self.patch {
            // Other commands must not wait for a person.
            drop(staged);
            review::pick_hunks(&plan, &mut selection, ui)?;
            staged = open(invocation)?
                .ok_or_else(|| Error::new("the box was committed or reverted meanwhile"))?;
        }
        commit_chosen(invocation, staged, &plan, &selection, mode).map(|done| Some((plan, done)))
    }
}

fn open(invocation: &Invocation) -> Result<Option<StagedBox>> {
    let mut found = invocation.find_synced_box()?;
    if let Some(staged) = &mut found {
        changes::recover_box(&invocation.dirs, staged, &invocation.ui)?;
    }
    Ok(found)
}
