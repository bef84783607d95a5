//! What the user asked to commit, widened to whole units and repositories.

use std::collections::{BTreeMap, BTreeSet};

use crate::changes::apply::selection::{Selection, Take};
use crate::changes::change::UnitKind;
use crate::changes::plan::ChangePlan;
use crate::changes::plan::units::Unit;

pub struct Asked {
    pub changes: BTreeSet<usize>,
    /// How each unit that has a conflict is to be settled.
    takes: BTreeMap<usize, Take>,
    /// How each repository that was asked for is.
    pub repositories: BTreeMap<usize, Option<Take>>,
    /// The units that reach beyond the paths that were named.
    pub widened: BTreeSet<usize>,
}

impl Asked {
    pub fn new(plan: &ChangePlan, selection: &Selection) -> Self {
        let all = plan.changes.iter().enumerate();
        let named: BTreeSet<_> = all
            .filter(|(index, change)| selection.includes(*index, change))
            .map(|(index, _)| index)
            .collect();
        let named_repositories: BTreeSet<_> = named
            .iter()
            .filter_map(|&index| plan.changes[index].repository)
            .collect();
        let mut changes = plan.with_units(named.iter().copied());
        changes.retain(|&index| {
            let change = &plan.changes[index];
            !selection.leaves_out(index, change)
                || (change
                    .repository
                    .is_some_and(|of| named_repositories.contains(&of))
                    && !selection.history.contains(&index))
        });
        let mut repositories = BTreeMap::new();
        for &index in &changes {
            if let Some(repository) = plan.changes[index].repository {
                let take: &mut Option<Take> = repositories.entry(repository).or_default();
                *take = take.or(selection.take_for(index));
            }
        }
        let take_of = |unit: &Unit| {
            let mut conflicts = unit
                .members
                .iter()
                .filter(|&&index| plan.changes[index].conflict.is_some())
                .peekable();
            let first = *conflicts.peek()?;
            let take = (unit
                .members
                .iter()
                .find_map(|&index| selection.take_for(index)))
            .or_else(|| *repositories.get(&plan.changes[*first].repository?)?)?;
            // Dropping the box's refs is no reason to drop the files of its work tree.
            let is_only_by_refs = unit.kind == UnitKind::WorkTree
                && conflicts.all(|&index| plan.changes[index].repository.is_some());
            (take != Take::Host || !is_only_by_refs).then_some(take)
        };
        let units = plan.units.iter().enumerate();
        let added = changes
            .difference(&named)
            .map(|&index| &plan.changes[index]);
        Self {
            takes: units
                .filter_map(|(number, unit)| Some((number, take_of(unit)?)))
                .collect(),
            widened: added
                .filter(|change| change.repository.is_none())
                .filter_map(|change| change.unit)
                .collect(),
            changes,
            repositories,
        }
    }

    /// One side settles a whole unit, so this can be `Host` for a change with no conflict itself.
    pub fn take(&self, plan: &ChangePlan, selection: &Selection, index: usize) -> Option<Take> {
        let change = &plan.changes[index];
        match change.unit {
            Some(unit) => self.takes.get(&unit).copied(),
            None => change.conflict.and(selection.take_for(index)),
        }
    }
}
