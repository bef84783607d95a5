//! From a plan and the user's selection to what each change will do.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::asked::Asked;
use crate::changes::apply::selection::{Selection, Take};
use crate::changes::base::base_index::Base;
use crate::changes::base::version::BaseContents;
use crate::changes::branch::repository::clashes;
use crate::changes::change::{Change, Conflict, Role};
use crate::changes::limits::MERGED_SIZE;
use crate::changes::merge::merge;
use crate::changes::plan::ChangePlan;
use crate::changes::plan::git::RefUpdate;
use crate::changes::plan::shown::Shown;
use crate::changes::side::Side;
use crate::changes::three_way::merged_mode;
use crate::common::tree::FileKind;
use crate::git::StoredGitDir;

pub enum Choice {
    /// The host gets the change's `new` side.
    Apply,
    /// It gets this, and the rest stays pending.
    Part(Side),
    /// It gets this, and the box's version is dropped.
    Markers(Side),
    /// It keeps its own, and the box's version is dropped.
    KeepHost,
}

/// Why a change that was asked for stays in the box.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Conflict(Conflict),
    RunsOnHost(&'static str),
    NewerThanDiff,
    BoxChanged,
    HostChanged,
    NeedsAnother,
    GitAtWork,
    /// Another change of its unit is held, or a part of its repository is.
    WithUnit,
    /// The user left out all or part of this other change of its unit.
    Split(usize),
    /// `Choices::writers` says by whom.
    OpenForWriting,
    /// A git object does not hold what its name says.
    Damaged,
}

/// A ref that is made so that commits on the losing side stay reachable.
pub struct BackupRef {
    pub repository: usize,
    pub name: PathBuf,
    pub value: String,
    /// The ref that it stands in for.
    pub of: PathBuf,
    pub is_for_host: bool,
}

/// Numbers index `ChangePlan::changes`.
#[derive(Default)]
pub struct Choices {
    pub chosen: BTreeMap<usize, Choice>,
    pub left: BTreeMap<usize, Reason>,
    pub refuges: Vec<BackupRef>,
    pub writers: BTreeMap<usize, String>,
    /// The units of which more was chosen than was named.
    pub widened: BTreeSet<usize>,
}

impl Choices {
    pub fn make(
        plan: &ChangePlan,
        selection: &Selection,
        shown: &Shown,
        base_contents: &BaseContents,
    ) -> Self {
        let mut choices = Self::default();
        let asked = Asked::new(plan, selection);
        let take = |index| asked.take(plan, selection, index);
        let (of_git, files): (Vec<usize>, Vec<_>) =
            (asked.changes.iter()).partition(|&&index| plan.changes[index].repository.is_some());
        for index in files {
            if selection.only.is_none() && shown.is_outdated(plan, &plan.changes[index]) {
                choices.left.insert(index, Reason::NewerThanDiff);
            } else {
                choices.enter(
                    index,
                    choose(plan, selection, index, take(index), base_contents),
                );
            }
        }
        // The run's commits may hold what the user has not seen.
        let git_waits = !plan.git_is_steady
            || choices
                .left
                .values()
                .any(|left| *left == Reason::NewerThanDiff);
        for index in of_git {
            let change = &plan.changes[index];
            let decision = match (change.conflict, take(index)) {
                _ if git_waits && change.role == Role::GitState => Err(Reason::GitAtWork),
                (_, Some(Take::Host)) => Ok(Choice::KeepHost),
                (None, _) => Ok(Choice::Apply),
                (Some(conflict), Some(Take::Box)) if !conflict.admits_only_host() => {
                    Ok(Choice::Apply)
                }
                (Some(conflict), _) => Err(Reason::Conflict(conflict)),
            };
            choices.enter(index, decision);
        }
        choices.hold_split_units(plan, &asked);
        choices.hold_units(plan);
        if !selection.even_if_open {
            choices.hold_open_files(plan);
            choices.hold_units(plan);
        }
        choices.log_holds(plan);
        choices.widened = asked.widened;
        for (repository, take) in asked.repositories.into_iter().filter(|_| !git_waits) {
            let is_taken =
                take == Some(Take::Box) && plan.repositories[repository].unsound.is_empty();
            choices.find_backup_refs(plan, repository, is_taken);
            if take.is_none() {
                choices.keep_own_names(plan, repository);
            }
        }
        choices
    }

    fn enter(&mut self, index: usize, decision: Result<Choice, Reason>) {
        match decision {
            Ok(choice) => drop(self.chosen.insert(index, choice)),
            Err(reason) => drop(self.left.insert(index, reason)),
        }
    }

    fn find_backup_refs(&mut self, plan: &ChangePlan, repository: usize, is_for_host: bool) {
        let found = &plan.repositories[repository];
        let is_sound = |update: &&RefUpdate| !found.unsound.contains(&update.name);
        for update in found
            .refs
            .iter()
            .filter(|_| found.held && !found.has_reftable)
            .filter(is_sound)
        {
            let value = match is_for_host {
                true => update.old.as_ref().filter(|_| update.diverged),
                false => update
                    .new
                    .as_ref()
                    .filter(|_| update.diverged || update.commits.count > 0),
            };
            if let Some((name, value)) =
                value.and_then(|value| Some((update.refuge(value)?, value)))
            {
                self.refuges.push(BackupRef {
                    repository,
                    name,
                    value: value.clone(),
                    of: update.name.clone(),
                    is_for_host,
                });
            }
        }
    }

    /// A branch that only the box has needs no other name.
    fn keep_own_names(&mut self, plan: &ChangePlan, repository: usize) {
        let (root, path) = &plan.git_dirs[repository];
        let tree = &plan.roots[*root].scan.host;
        let taken = std::cell::LazyCell::new(|| StoredGitDir { tree, path }.refs());
        for refuge in self
            .refuges
            .iter_mut()
            .filter(|refuge| refuge.repository == repository)
        {
            let is_in_the_way = |(name, value): (&PathBuf, &String)| {
                clashes(name, &refuge.of)
                    || value
                        .strip_prefix("ref: ")
                        .is_some_and(|it| refuge.of == *it)
            };
            if refuge.of.starts_with("refs/heads") && !taken.iter().any(is_in_the_way) {
                refuge.name.clone_from(&refuge.of);
            }
        }
    }

    /// Leaves these in the box after all, with their units and the refs of their repositories.
    pub fn withdraw(&mut self, plan: &ChangePlan, indices: &[usize], reason: Reason) {
        for index in indices {
            self.chosen.remove(index);
            self.left.insert(*index, reason);
        }
        let own = indices
            .iter()
            .filter(|&&index| !plan.is_of_work_tree(index));
        let broken: BTreeSet<_> = own
            .filter_map(|&index| plan.changes[index].repository)
            .collect();
        self.refuges
            .retain(|refuge| !broken.contains(&refuge.repository));
        self.hold_units(plan);
    }
}

fn choose(
    plan: &ChangePlan,
    selection: &Selection,
    index: usize,
    take: Option<Take>,
    base_contents: &BaseContents,
) -> Result<Choice, Reason> {
    let change = &plan.changes[index];
    let choice = match (change.conflict, take) {
        (_, Some(Take::Host)) => return Ok(Choice::KeepHost),
        (None, _) => match (selection.partial.get(&index), &change.new) {
            (Some(bytes), Some(new)) if new.kind == FileKind::File => {
                Choice::Part(Side::file(new.mode, &bytes[..]))
            }
            _ => Choice::Apply,
        },
        (Some(conflict), None) => return Err(Reason::Conflict(conflict)),
        (Some(conflict), _) if conflict.admits_only_host() => {
            return Err(Reason::Conflict(conflict));
        }
        (Some(_), Some(Take::Box)) => Choice::Apply,
        (Some(conflict), Some(Take::Markers)) => Choice::Markers(
            with_markers(plan, change, base_contents).ok_or(Reason::Conflict(conflict))?,
        ),
    };
    match change.runs_on_host {
        Some(what) if !selection.accepts(change) => Err(Reason::RunsOnHost(what)),
        _ => Ok(choice),
    }
}

/// With no base, all that differs is between markers.
fn with_markers(plan: &ChangePlan, change: &Change, base_contents: &BaseContents) -> Option<Side> {
    let (host, own) = (change.old.as_ref()?, change.new.as_ref()?);
    if (host.kind, own.kind) != (FileKind::File, FileKind::File)
        || matches!(
            change.conflict,
            Some(Conflict::CutShort | Conflict::Database)
        )
    {
        return None;
    }
    let item = plan.scan_of(change).item(change.old_path())?;
    let base = item.base().likely_version();
    let mode = merged_mode(
        base.map_or(own.mode, |base| base.node.mode),
        host.mode,
        own.mode,
    )?;
    let base = base
        .and_then(|base| base.contents(base_contents))
        .unwrap_or_default();
    let (host, own) = (host.snapshot(MERGED_SIZE)?, own.snapshot(MERGED_SIZE)?);
    let mut merged = merge(&base, &host, &own)?;
    if merged.is_clean && matches!(item.base(), Base::Doubtful(_)) {
        merged = merge(&[], &host, &own)?;
    }
    Some(Side::file(mode, merged.text))
}
