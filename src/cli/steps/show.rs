//! `safebox show`

use std::path::{Path, PathBuf};

use serde_json::json;

use super::{age_of, name_in, wrong_reply};
use crate::changes;
use crate::changes::ChangePlan;
use crate::changes::steps::{Answer, Differences, Query, StepName};
use crate::cli::review::{self, DiffOptions, Scope};
use crate::cli::{Invocation, Status, output};
use crate::common::error::Result;
use crate::supervisor::inside::{self, Reply, Request};

const NAMED_PATHS: usize = 10;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  safebox show 14\n  safebox show 14 --stat")]
pub struct Show {
    /// A number from `safebox log`, or a checkpoint's name
    step: StepName,
    /// Only changes at or beneath these paths
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    options: DiffOptions,
    /// List the files and their numbers of changed lines as JSON
    #[arg(long, conflicts_with_all = ["stat", "name_status", "binary", "patch"])]
    json: bool,
}

impl Show {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let found = differences(invocation, Query::Show(self.step))?;
        let step = found.step.as_ref();
        let (id, label) = step.map(|it| (it.id, it.label.text.clone())).unzip();
        if let Some(step) = step.filter(|_| !self.json) {
            let ui = &invocation.ui;
            ui.say(format!(
                "step {}, {} ago: {}",
                step.id,
                age_of(step.time),
                step.label.text
            ));
            step.label
                .prompt
                .iter()
                .for_each(|prompt| ui.say(format!("  asked: {prompt}")));
        }
        let (plan, scope) = plan_of(
            invocation,
            found,
            &self.paths,
            self.options.shows_contents(),
        )?;
        if self.json {
            let changes = review::with_lines(&plan, &review::files_of(&plan, &scope, true));
            return output::object(json!({"step": id, "label": label, "changes": changes}));
        }
        review::diff(&plan, &scope, &self.options, &invocation.ui).map(|()| Status::Done)
    }
}

pub fn differences(invocation: &Invocation, query: Query) -> Result<Differences> {
    match invocation.query(query)? {
        Answer::Differences(found) => Ok(found),
        Answer::Steps(_) => Err(wrong_reply()),
    }
}

pub fn plan_of(
    invocation: &Invocation,
    found: Differences,
    paths: &[PathBuf],
    needs_contents: bool,
) -> Result<(ChangePlan, Scope)> {
    let Invocation { ui, cwd, .. } = invocation;
    let project = found.project().unwrap_or(cwd).to_owned();
    for path in found.unkept().filter(|_| needs_contents).take(NAMED_PATHS) {
        ui.note(format!(
            "{} changed too, but its contents were not stored",
            name_in(&project, path)
        ));
    }
    if found.has_git_state {
        ui.note("git's refs or index changed too");
    }
    let scope = scope_of(&project, cwd, paths);
    Ok((found.into_plan(&project, needs_contents)?, scope))
}

/// `status`, from inside a run.
pub fn print_own_status(
    invocation: &Invocation,
    paths: &[PathBuf],
    is_json: bool,
) -> Result<Status> {
    let Invocation {
        ui, cwd, box_name, ..
    } = invocation;
    let found = differences(invocation, Query::Pending)?;
    let project = found.project().unwrap_or(cwd).to_owned();
    let repositories = match found
        .has_git_state
        .then(|| inside::request(&Request::Refs))
        .transpose()?
    {
        None => Vec::new(),
        Some(Reply::Refs(repositories)) => repositories,
        Some(_) => return Err(wrong_reply()),
    };
    let (scope, mut plan) = (
        scope_of(&project, cwd, paths),
        found.into_plan(&project, false)?,
    );
    let repositories: Vec<_> = (repositories.iter())
        .filter(|(git_dir, _)| scope.has(git_dir.as_ref()))
        .collect();
    if is_json {
        plan.live = true;
        if !repositories.is_empty() {
            ui.note("git's refs or index changed too");
        }
        review::print_json(&project, box_name, Some(&plan), &scope, false, true, &[])?;
        return Ok(Status::Done);
    }
    let indexes: Vec<_> = scope.indexes(&plan).collect();
    if !indexes.is_empty() || repositories.is_empty() {
        review::list(&plan, &indexes, ui)?;
    }
    for (git_dir, refs) in repositories {
        review::list_refs(&name_in(&project, git_dir), refs, ui)?;
    }
    Ok(Status::Done)
}

fn scope_of(project: &Path, cwd: &Path, paths: &[PathBuf]) -> Scope {
    // A work copy has the project at its own path, beneath another directory.
    let is_copy = |top: &&Path| project.strip_prefix("/").is_ok_and(|it| top.ends_with(it));
    let within = (cwd.ancestors().find(is_copy))
        .filter(|_| !cwd.starts_with(project))
        .and_then(|top| cwd.strip_prefix(top).ok());
    let cwd = &within.map_or(cwd.to_owned(), |within| project.join(within));
    Scope {
        paths: paths
            .iter()
            .map(|path| changes::locate(project, cwd, path))
            .collect(),
        all: false,
    }
}
