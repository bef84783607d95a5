//! Where a commit goes, into the work tree or onto a branch, and what it says of git.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::changes::sync::Standing;
use crate::changes::{self, BranchPlan, BranchRequest, Change, ChangePlan, Selection, Stays};
use crate::cli::{Invocation, Status, review, standing};
use crate::common::error::{OrLog, Result};
use crate::common::text::{count, quote, show};
use crate::overlay::StagedBox;

pub const DEFAULT_MESSAGE: &str = "Add the work that was left uncommitted";
const LISTED: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Apply,
    /// A dry run that lists the changes, and one that leaves that to the caller.
    List,
    Preview,
}

/// Numbers index `ChangePlan::changes`.
pub struct Committed {
    pub status: Status,
    pub applied: Vec<usize>,
    pub left: Vec<usize>,
    /// The full name and the id of each ref of a branch.
    pub refs: Vec<(PathBuf, String)>,
}

/// Applies a selection. The whole of a box that is on a branch apart goes onto that branch.
pub fn commit_chosen(
    invocation: &Invocation,
    staged: StagedBox,
    plan: &ChangePlan,
    selection: &Selection,
    mode: Mode,
) -> Result<Committed> {
    let is_preview = mode != Mode::Apply;
    let Invocation {
        ui, dirs, box_name, ..
    } = invocation;
    let is_asked = |(index, change): (usize, &Change)| {
        selection.includes(index, change)
            || change.ignored.is_some()
            || (change.held().is_some() && change.repository.is_none())
    };
    let is_whole = plan.changes.iter().enumerate().all(is_asked)
        && selection.partial.is_empty()
        && selection.take.is_none()
        && selection.take_each.is_empty();
    if is_whole && plan.is_on_branch_apart() && (plan.live || plan.can_drop_from(&staged)) {
        let request = BranchRequest {
            name: None,
            message: DEFAULT_MESSAGE.to_owned(),
            accept: selection.accept.clone(),
        };
        return commit_branch(invocation, staged, plan, &request, mode);
    }
    let mut changes = plan.changes.iter().enumerate();
    let has_git = changes
        .any(|(index, change)| change.repository.is_some() && selection.includes(index, change));
    let only_in_commits = if has_git {
        plan.only_in_commits()
    } else {
        Default::default()
    };
    let branch_hint =
        review::branch_hint(plan, box_name).filter(|_| has_git && !selection.settles_git(plan));
    let rebase = (branch_hint.as_ref())
        .and_then(|_| Standing::of(&staged).or_log("cannot tell what the box is behind"))
        .and_then(|standing| standing::rebase_command(&standing, box_name));
    let can_drop = plan.can_drop_from(&staged);
    let outcome = if is_preview {
        let outcome = changes::preview(&staged, plan, selection)?;
        drop(staged);
        if mode == Mode::List {
            review::list(plan, &outcome.applied, ui)?;
        }
        outcome
    } else {
        changes::commit(
            dirs,
            ui,
            invocation.shield_other_boxes(staged, plan)?,
            plan,
            selection,
        )?
    };
    if !is_preview {
        invocation.record_commit(box_name);
    }
    outcome.report(ui);
    match (selection.history.is_empty(), can_drop, is_preview) {
        (true, ..) => {}
        (_, false, _) => ui.note("a run is using the box, so its commits stay in the box"),
        (_, _, true) => ui.say("would drop the box's commits"),
        _ => ui.say("dropped the box's commits"),
    }
    let mut updates = plan.repositories.iter().flat_map(|it| &it.refs);
    if !selection.history.is_empty()
        && can_drop
        && updates.any(|it| it.name == Path::new("refs/stash") && it.new.is_some())
    {
        ui.warn("that includes the run's stash, which has any uncommitted edits of yours that it put aside");
        let flag = box_name.flag();
        let undo = if is_preview {
            String::new()
        } else {
            format!("`safebox undo{flag}`, then ")
        };
        ui.hint(format!(
            "to keep them, run {undo}`safebox run{flag} -- git stash pop`, and commit"
        ));
    }
    branch_hint.into_iter().for_each(|hint| ui.hint(hint));
    if let Some(rebase) = rebase {
        ui.hint(format!(
            "to keep both sides' commits on your branch, run `{rebase}`, then commit again"
        ));
    }
    review::warn_of_commits(
        plan,
        &only_in_commits,
        is_preview.then_some(&box_name.flag()),
        ui,
    );
    Ok(Committed {
        status: if outcome.left_pending() {
            Status::Held
        } else {
            Status::Done
        },
        applied: outcome.applied,
        left: outcome.left,
        refs: Vec::new(),
    })
}

pub fn commit_branch(
    invocation: &Invocation,
    staged: StagedBox,
    plan: &ChangePlan,
    request: &BranchRequest,
    mode: Mode,
) -> Result<Committed> {
    let is_preview = mode != Mode::Apply;
    let Invocation {
        ui, dirs, box_name, ..
    } = invocation;
    let only_in_commits = plan.only_in_commits();
    let branch = if is_preview {
        let branch = changes::preview_branch(&staged, plan, request)?;
        drop(staged);
        if mode == Mode::List {
            review::list(plan, &branch.taken, ui)?;
        }
        branch
    } else {
        changes::commit_branch(dirs, ui, staged, plan, request)?
    };
    let flag = box_name.flag();
    ui.say(headline(&branch, is_preview));
    for other in branch.refs.iter().skip(1) {
        let verb = if is_preview {
            "would be written"
        } else {
            "was written"
        };
        ui.say(match other.name == other.of {
            true => format!("{} {verb} too", short(&other.name)),
            false => format!(
                "the box's {} {verb} as {}",
                short(&other.of),
                show(&other.name)
            ),
        });
    }
    list_staying(invocation, plan, &branch);
    let is_held = branch.staying.values().any(|stays| stays.is_held());
    let status = if is_held { Status::Held } else { Status::Done };
    let committed = Committed {
        status,
        applied: branch
            .taken
            .iter()
            .copied()
            .filter(|_| !branch.refs.is_empty())
            .collect(),
        left: branch.staying.keys().copied().collect(),
        refs: branch
            .refs
            .iter()
            .map(|new| (new.name.clone(), new.value.clone()))
            .collect(),
    };
    let Some(made) = branch.refs.first() else {
        return Ok(committed);
    };
    if request.name.is_none() {
        ui.note("the host has moved too, so the box's files go with their branch and not into your work tree");
    }
    if plan.live {
        ui.note("a run is going on, so the box keeps its commits and files");
    }
    let names = |paths: &[PathBuf]| review::some_names(plan, paths);
    if !branch.taken_back.is_empty() {
        ui.note(format!(
            "the last commit reverts edits that the box no longer has: {}",
            names(&branch.taken_back)
        ));
    }
    if !branch.with_host_edits.is_empty() {
        ui.warn(format!(
            "the branch has your own uncommitted lines too, since the box built on them: {}",
            names(&branch.with_host_edits)
        ));
    }
    let taken = branch.taken.iter().map(|&index| &plan.changes[index]);
    let running = taken.filter(|change| {
        change.runs_on_host.is_some() && !request.accept.iter().any(|path| change.is_within(path))
    });
    let running: Vec<_> = running.map(|change| change.absolute()).collect();
    if !running.is_empty() {
        ui.warn(format!(
            "the commits change what the host would run once they are checked out: {}",
            names(&running)
        ));
    }
    review::warn_of_commits(plan, &only_in_commits, is_preview.then_some(&flag), ui);
    if !is_preview {
        let name = quote(made.name.strip_prefix("refs/heads").unwrap_or(&made.name));
        ui.hint(format!(
            "read it with `git log -p ..{name} --`; take it with `git merge {name} --autostash`"
        ));
    }
    Ok(committed)
}

fn headline(branch: &BranchPlan, is_preview: bool) -> String {
    let Some(made) = branch.refs.first() else {
        return "nothing to put on a branch".to_owned();
    };
    let files = count(branch.uncommitted.len(), "uncommitted file");
    let what = match (branch.commits, branch.uncommitted.len()) {
        (commits, 0) => count(commits, "commit"),
        (0, _) => format!("1 commit of {files}"),
        (commits, _) => format!("{} and one more of {files}", count(commits, "commit")),
    };
    let verb = if is_preview { "would put" } else { "put" };
    format!(
        "{verb} {what} on branch {}, at {}",
        short(&made.name),
        &made.value[..8]
    )
}

fn short(name: &Path) -> String {
    match name.strip_prefix("refs/tags") {
        Ok(tag) => format!("tag {}", show(tag)),
        Err(_) => show(name.strip_prefix("refs/heads").unwrap_or(name)),
    }
}

fn list_staying(invocation: &Invocation, plan: &ChangePlan, branch: &BranchPlan) {
    let (ui, flag) = (&invocation.ui, invocation.box_name.flag());
    let staying = branch
        .staying
        .iter()
        .map(|(&index, &stays)| (&plan.changes[index], stays));
    let (ignored, mut others): (Vec<_>, Vec<_>) =
        staying.partition(|(_, stays)| *stays == Stays::Ignored);
    let mut repositories = BTreeSet::new();
    others.retain(|(change, _)| change.repository.is_none_or(|of| repositories.insert(of)));
    if ignored.is_empty() && others.is_empty() {
        return;
    }
    ui.say("left in the box:");
    for (change, stays) in others.iter().take(LISTED) {
        ui.say(format!(
            "  {}: {stays}",
            review::some_names(plan, &[plan.place_of(change)])
        ));
    }
    if let rest @ 1.. = others.len().saturating_sub(LISTED) {
        ui.say(format!("  and {rest} more"));
    }
    if !ignored.is_empty() {
        ui.say(format!(
            "  {} that git ignores",
            count(ignored.len(), "file")
        ));
    }
    ui.hint(format!("`safebox status{flag}` lists what is left"));
}
