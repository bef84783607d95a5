//! What commands say of commits that hold more than the diff, and when both sides have moved.

use std::path::PathBuf;

use super::describe::Describer;
use crate::changes::{ChangePlan, OnlyInCommits};
use crate::cli::ui::Ui;
use crate::common::text::{quote, some_of};
use crate::overlay::BoxName;

const NAMED: usize = 20;

/// `a, b and 3 more`, from absolute paths.
pub fn some_names(plan: &ChangePlan, paths: &[PathBuf]) -> String {
    let describer = Describer::new(plan);
    some_of(paths.iter().map(|path| describer.path(path)), NAMED)
}

pub fn commit_warnings(plan: &ChangePlan, found: &OnlyInCommits) -> impl Iterator<Item = String> {
    let named = (!found.paths.is_empty()).then(|| {
        format!(
            "the box's commits also change what `diff` does not show: {}",
            some_names(plan, &found.paths)
        )
    });
    let unread = "some of the box's commits cannot be read, and may change more than `diff` shows";
    named
        .into_iter()
        .chain(found.is_incomplete.then(|| unread.to_owned()))
}

/// `flag` names the box, if the commits are still in it.
pub fn warn_of_commits(plan: &ChangePlan, found: &OnlyInCommits, flag: Option<&String>, ui: &Ui) {
    commit_warnings(plan, found).for_each(|warning| ui.warn(warning));
    if let Some(flag) = flag.filter(|_| !found.paths.is_empty()) {
        ui.hint(commits_hint(flag));
    }
}

pub fn commits_hint(flag: &str) -> String {
    format!(
        "read them with `safebox diff{flag} --commits`, or leave them out with `safebox commit{flag} --no-git`"
    )
}

/// What to do when the box and the host have both moved.
pub fn branch_hint(plan: &ChangePlan, name: &BoxName) -> Option<String> {
    let free = plan
        .have_both_moved()
        .then(|| plan.free_branch_name(name))??;
    Some(format!(
        "both sides have moved: `safebox commit{} --branch {}` makes the box's work a branch, and leaves your files alone",
        name.flag(),
        quote(free)
    ))
}
