//! Keeps each unit whole: in what is chosen, and in the steps that carry it out.

use std::collections::{BTreeMap, BTreeSet};

use super::asked::Asked;
use super::choose::{Choice, Choices, Reason};
use crate::changes::apply::journal::Journal;
use crate::changes::apply::writers::writer_of;
use crate::changes::base::version::Digest;
use crate::changes::change::Role;
use crate::changes::limits::MERGED_SIZE;
use crate::changes::plan::ChangePlan;
use crate::changes::plan::units::Unit;
use crate::common::text::show;

impl Choices {
    /// Holds each unit of which the user left out a file, or a hunk.
    pub(super) fn hold_split_units(&mut self, plan: &ChangePlan, asked: &Asked) {
        for unit in &plan.units {
            let is_missing = |index: &&usize| {
                !asked.changes.contains(index)
                    || matches!(self.chosen.get(index), Some(Choice::Part(_)))
            };
            if let Some(&missing) = unit.members.iter().find(is_missing)
                && let Some(&first) = unit
                    .members
                    .iter()
                    .find(|index| self.chosen.contains_key(index))
            {
                self.chosen.remove(&first);
                self.left.insert(first, Reason::Split(missing));
            }
        }
    }

    /// Holds what would take a file from under a process that is writing to it.
    pub(super) fn hold_open_files(&mut self, plan: &ChangePlan) {
        let (mut held, mut units) = (Vec::new(), BTreeSet::new());
        for (&index, choice) in &self.chosen {
            let change = &plan.changes[index];
            if matches!(choice, Choice::KeepHost)
                || change.role != Role::File
                || change.is_mere_chmod()
            {
                continue;
            }
            let replaced = change.old.as_ref().and_then(|old| old.stored_file());
            let unit = change.unit.filter(|&unit| units.insert(unit));
            let mut companions = unit.iter().flat_map(|&unit| &plan.units[unit].companions);
            let writer = (replaced.and_then(|old| writer_of(&old.tree, &old.path))).or_else(|| {
                companions.find_map(|(root, path)| writer_of(&plan.roots[*root].scan.host, path))
            });
            held.extend(writer.map(|writer| (index, writer)));
        }
        for (index, writer) in held {
            self.chosen.remove(&index);
            self.left.insert(index, Reason::OpenForWriting);
            self.writers.insert(index, writer);
        }
    }

    /// Leaves in the box the rest of each unit of which something is left.
    pub(super) fn hold_units(&mut self, plan: &ChangePlan) {
        loop {
            let left = || self.left.keys().map(|&index| &plan.changes[index]);
            let units: BTreeSet<_> = left().filter_map(|change| change.unit).collect();
            // A work tree needs its repository's refs, but they do not need it.
            let repositories: BTreeSet<_> = (self.left.keys())
                .filter(|&&index| !plan.is_of_work_tree(index))
                .filter_map(|&index| plan.changes[index].repository)
                .collect();
            let must_wait = |index: &usize, _: &mut Choice| {
                let change = &plan.changes[*index];
                change.unit.is_some_and(|unit| units.contains(&unit))
                    || (change.role == Role::GitState
                        && change
                            .repository
                            .is_some_and(|of| repositories.contains(&of)))
            };
            let waiting: Vec<_> = self.chosen.extract_if(.., must_wait).collect();
            if waiting.is_empty() {
                return;
            }
            self.left.extend(
                waiting
                    .into_iter()
                    .map(|(index, _)| (index, Reason::WithUnit)),
            );
        }
    }

    pub(super) fn log_holds(&self, plan: &ChangePlan) {
        for (&index, reason) in self
            .left
            .iter()
            .filter(|(_, reason)| **reason != Reason::WithUnit)
        {
            log::debug!("held {}: {reason:?}", show(plan.changes[index].absolute()));
        }
    }

    /// The units that are to change the host.
    pub(super) fn applied_units<'a>(
        &self,
        plan: &'a ChangePlan,
    ) -> impl Iterator<Item = (usize, &'a Unit)> {
        let is_applied = |index| {
            self.chosen
                .get(index)
                .is_some_and(|choice| !matches!(choice, Choice::KeepHost))
        };
        (plan.units.iter().enumerate()).filter(move |(_, unit)| unit.members.iter().any(is_applied))
    }
}

/// `owners` has the change that each step serves. `has_waited` is whether the user was asked.
pub fn guard(
    journal: &mut Journal,
    plan: &ChangePlan,
    choices: &Choices,
    owners: &[Option<usize>],
    has_waited: bool,
) {
    let companions: BTreeMap<_, _> = (choices.applied_units(plan))
        .flat_map(|(number, unit)| {
            unit.companions
                .iter()
                .map(move |(root, path)| ((*root, &**path), number))
        })
        .collect();
    for (number, (step, owner)) in journal.steps.iter().zip(owners).enumerate() {
        let Some(index) = *owner else {
            let unit = companions.get(&(step.root, &*step.path));
            journal
                .guards
                .units
                .extend(unit.map(|&unit| (number, unit)));
            continue;
        };
        let change = &plan.changes[index];
        let of_rename = change.paths().nth(1).map(|_| plan.units.len() + index);
        journal
            .guards
            .units
            .extend(change.unit.or(of_rename).map(|unit| (number, unit)));
        // As in git, times prove nothing about a file that was written as it was looked at. Nor
        // do they show a write through a mapping, for which a wait leaves time.
        let is_doubted = |old: &_| has_waited || plan.is_racy(old);
        if step.is_swap()
            && step
                .old()
                .is_some_and(|old| old.size <= MERGED_SIZE && is_doubted(&old))
        {
            let contents =
                planned_contents(plan, index).filter(|_| *step.path == **change.old_path());
            journal
                .guards
                .contents
                .extend(contents.map(|digest| (number, digest)));
        }
    }
}

/// What the plan found in a change's file on the host.
fn planned_contents(plan: &ChangePlan, index: usize) -> Option<Digest> {
    let change = &plan.changes[index];
    let old = change
        .old
        .as_ref()?
        .stored_file()
        .filter(|_| change.role == Role::File)?;
    match change.merged || change.conflict.is_some() {
        true => plan.host_digests.get(&index).copied(),
        false => {
            plan.scan_of(change)
                .item(&old.path)?
                .base()
                .version()?
                .digest
        }
    }
}
