//! Applies a plan: choose, copy, arrange, then one transaction.

mod arrange;
mod asked;
pub mod branch;
mod choose;
mod outcome;
mod reasons;
mod set_aside;
mod stage;
mod steps;
mod whole;

use std::collections::BTreeSet;

use self::arrange::arrange;
use self::choose::{Choice, Choices, Reason};
pub use self::outcome::Outcome;
pub use self::reasons::accepting_hint;
use super::history::{self, History, Summary};
use super::journal::step::{Action, Step};
use super::journal::{Journal, Transaction, settle};
use super::selection::Selection;
use crate::changes::base::runs::Runs;
use crate::changes::base::version::BaseContents;
use crate::changes::format;
use crate::changes::plan::ChangePlan;
use crate::changes::plan::shown::{self, Shown};
use crate::changes::steps::{discard_if_spent, has_checkpoints};
use crate::changes::tidy::tidy;
use crate::common::dirs::Dirs;
use crate::common::error::{Error, OrLog, Result};
use crate::common::report::Reporter;
use crate::common::tree::{Node, now};
use crate::overlay::StagedBox;

/// What `commit` would do.
pub fn preview(staged: &StagedBox, plan: &ChangePlan, selection: &Selection) -> Result<Outcome> {
    let mut choices = Choices::make(
        plan,
        selection,
        &Shown::load(staged, plan)?,
        &BaseContents::of(staged),
    );
    arrange(plan, &mut choices)?;
    Ok(Outcome::new(staged, plan, &choices, true))
}

/// The plan may be from an earlier hold of the lock: whatever has changed on either side since
/// it was made stays pending.
pub fn commit(
    dirs: &Dirs,
    reporter: &dyn Reporter,
    staged: StagedBox,
    plan: &ChangePlan,
    selection: &Selection,
) -> Result<Outcome> {
    require_same_box(&staged, plan)?;
    crate::changes::keep_installs(&staged, reporter)?;
    let is_current = plan.is_current(&staged);
    let base_contents = BaseContents::of(&staged);
    let mut choices = Choices::make(
        plan,
        selection,
        &Shown::load(&staged, plan)?,
        &base_contents,
    );
    let dropped = match is_current && !selection.history.is_empty() {
        true => set_aside::history_of(plan),
        false => Vec::new(),
    };
    if choices.chosen.is_empty() && choices.refuges.is_empty() && dropped.is_empty() {
        let outcome = Outcome::new(&staged, plan, &choices, false);
        if plan.changes.is_empty() && !staged.is_live() && !staged.is_untouched() {
            tidy(&staged, &mut Runs::load(&staged)?)?;
            discard_if_spent(staged)?;
        }
        return Ok(outcome);
    }

    plan.remember_verdicts(&staged)
        .or_log("a held path may be judged afresh");
    let transaction = begin(dirs, &staged, plan, &choices)?;
    let versions = stage::stage_all(plan, &mut choices, &transaction, reporter)?;
    let runs = Runs::load(&staged)?;
    let live = staged.is_live();
    let (mut steps, owners) = transaction.writing_back(choices.chosen.len(), || {
        let wishes = arrange(plan, &mut choices)?;
        let builder = steps::Builder {
            plan,
            choices: &choices,
            transaction: &transaction,
            base_contents: &base_contents,
            versions,
            saves_bases: !is_current,
        };
        builder.build(&wishes)
    })?;
    for (slot, &item) in (stage::first_free_slot(plan) + steps.len()..).zip(&dropped) {
        steps.push(set_aside::set_aside(
            &staged,
            plan,
            item,
            &transaction,
            slot,
            &base_contents,
        )?);
    }
    let mut summary = Summary {
        time: now(),
        changes: outcome::count_settled(plan, &choices),
        bytes: steps.iter().map(replaced_bytes).sum(),
        runs: runs.list,
        undone: None,
    };
    let summary_file = transaction.directory().join("summary");
    format::write(&summary_file, &summary)?;
    let mut journal = Journal::new(steps);
    whole::guard(
        &mut journal,
        plan,
        &choices,
        &owners,
        selection.only.is_some(),
    );
    let applied = transaction.carry_out(&journal, reporter)?;

    let skipped = owners
        .iter()
        .zip(&applied)
        .filter_map(|(owner, taken)| owner.filter(|_| !taken));
    choices.withdraw(plan, &skipped.collect::<Vec<_>>(), Reason::HostChanged);
    let settled = outcome::count_settled(plan, &choices);
    if std::mem::replace(&mut summary.changes, settled) != settled {
        format::write(&summary_file, &summary).or_log("the log counts changes that were skipped");
    }
    choices.refuges.retain(|refuge| {
        let git_dir = &plan.repositories[refuge.repository].git_dir;
        git_dir.join(&refuge.name).exists()
    });
    let outcome = Outcome::new(&staged, plan, &choices, false);
    let is_whole = choices.chosen.len() + selection.history.len() == plan.changes.len()
        && !choices
            .chosen
            .values()
            .any(|choice| matches!(choice, Choice::Part(_)));
    if !live {
        set_aside::note_in_steps(&staged, plan, &journal, &applied);
    }
    let updated = if is_whole && is_current && !has_checkpoints(&staged) {
        staged.discard()
    } else {
        settle(&staged, &transaction, &journal, &applied)
            .and_then(|()| set_aside::release(&staged, plan, &dropped))
            .and_then(|()| {
                if is_whole && !live {
                    shown::forget(&staged)
                } else {
                    Ok(())
                }
            })
            .and_then(|()| discard_if_spent(staged))
    };
    // The commit stands. What the box still has of it equals the host's, and so is no change.
    history::conclude(
        dirs,
        [updated, transaction.close(&journal, &applied)],
        reporter,
    );
    Ok(outcome)
}

fn require_same_box(staged: &StagedBox, plan: &ChangePlan) -> Result<()> {
    let is_same = plan.roots.iter().all(|root| {
        let inode = |node: Option<Node>| node.map(|node| node.inode);
        let now = Node::at(rustix::fs::CWD, &root.scan.layer.root.upper)
            .ok()
            .flatten();
        staged
            .roots()
            .iter()
            .any(|own| own.upper == root.scan.layer.root.upper)
            && now.is_some()
            && inode(now) == inode(root.scan.upper.top().and_then(Node::of).ok())
    });
    let error = || {
        Error::new("the box was reverted or moved meanwhile")
            .hint("check `safebox status`, then commit again")
    };
    is_same.then_some(()).ok_or_else(error)
}

fn begin(
    dirs: &Dirs,
    staged: &StagedBox,
    plan: &ChangePlan,
    choices: &Choices,
) -> Result<Transaction> {
    let changed = choices
        .chosen
        .keys()
        .map(|&index| plan.root_of(&plan.changes[index]));
    let sheltering = choices
        .refuges
        .iter()
        .map(|refuge| plan.git_dirs[refuge.repository].0);
    let used: BTreeSet<_> = changed.chain(sheltering).collect();
    let roots = plan.roots.iter().enumerate();
    let roots = roots.map(|(index, root)| (&*root.scan.host.path, used.contains(&index)));
    let applied = choices
        .chosen
        .iter()
        .filter(|(_, choice)| !matches!(choice, Choice::KeepHost));
    let directories = applied.flat_map(|(&index, _)| {
        let change = &plan.changes[index];
        (change.paths()).map(move |path| (plan.root_of(change), crate::common::tree::split(path).0))
    });
    let git_dirs = choices
        .refuges
        .iter()
        .map(|refuge| &plan.git_dirs[refuge.repository]);
    let git_dirs = git_dirs.map(|(root, git_dir)| (*root, &**git_dir));
    Transaction::begin(
        dirs,
        staged,
        History::lock(dirs, staged)?,
        &roots.collect::<Vec<_>>(),
        None,
    )?
    .reach(directories.chain(git_dirs))
}

fn replaced_bytes(step: &Step) -> u64 {
    match step.action {
        Action::Swap { old: Some(old), .. } => old.size,
        _ => 0,
    }
}
