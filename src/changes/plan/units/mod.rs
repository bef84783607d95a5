//! Units: changes that are valid only together, and so are applied, held, reverted and undone
//! together. Each file here finds one kind, and kinds that share a change become one unit.

mod database;
mod git;
mod moves;
pub mod virtualenv;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::ChangePlan;
use crate::changes::change::{Change, Held, UnitKind, Wait};
use crate::common::text::show;
use crate::common::tree::innermost;

#[derive(Clone, Debug)]
pub struct Unit {
    pub kind: UnitKind,
    /// Absolute: the file or directory that stands for it.
    pub place: PathBuf,
    /// Places in `ChangePlan::changes`, sorted.
    pub members: Vec<usize>,
    /// Paths that it does not change, but that the host must not change either. Each comes with
    /// its root's place in the plan.
    pub companions: Vec<(usize, Arc<Path>)>,
}

impl Unit {
    fn new(kind: UnitKind, place: PathBuf, members: impl IntoIterator<Item = usize>) -> Self {
        Self {
            kind,
            place,
            members: members.into_iter().collect(),
            companions: Vec::new(),
        }
    }
}

impl ChangePlan {
    /// `wholes` are the places that each root's outline found, with that root's place in `roots`.
    pub(super) fn find_units(&mut self, wholes: Vec<(usize, UnitKind, Arc<Path>)>) {
        let mut found = git::find(self);
        found.extend(moves::find(self));
        found.extend(wholes.into_iter().map(|(root, kind, path)| {
            let place = self.roots[root]
                .scan
                .host
                .path
                .join(&path)
                .components()
                .collect();
            match kind {
                UnitKind::Database => database::unit(self, root, &path),
                UnitKind::Virtualenv => virtualenv::unit(self, place, &path),
                _ => Unit::new(kind, place, self.within(root, &path)),
            }
        }));
        self.units = joined(found, self.changes.len());
        for (number, unit) in self.units.iter().enumerate() {
            let hold = |&index: &usize| Some((self.changes[index].held()?, index));
            let first = unit
                .members
                .iter()
                .filter_map(hold)
                .min_by_key(|(held, _)| *held != Held::Conflict);
            let wait = first.map(|(held, index)| Wait {
                held,
                path: self.place_of(&self.changes[index]).into(),
            });
            if let Some(wait) = &wait {
                log::debug!(
                    "the {} {} waits for {}",
                    unit.kind,
                    show(&unit.place),
                    show(&*wait.path)
                );
            }
            for &index in &unit.members {
                let change = &mut self.changes[index];
                change.unit = Some(number);
                change.waits_for = wait
                    .clone()
                    .filter(|_| change.held().is_none())
                    .map(Box::new);
            }
        }
    }

    /// What the user calls a change: a repository's data goes by its git directory.
    pub fn place_of(&self, change: &Change) -> PathBuf {
        match change.repository {
            Some(repository) => self.repositories[repository].git_dir.clone(),
            None => change.absolute(),
        }
    }

    /// What must be accepted for a change that the host would run to be committed: all of its kind
    /// in its unit, or the one directory that they fill.
    pub fn to_accept(&self, change: &Change) -> Vec<PathBuf> {
        const NAMED: usize = 4;
        let Some(unit) = change.unit.map(|unit| &self.units[unit]) else {
            return vec![change.absolute()];
        };
        let members = unit.members.iter().map(|&index| &self.changes[index]);
        let running = members.filter(|it| it.runs_on_host.is_some());
        let mut paths: Vec<_> = running.map(Change::absolute).collect();
        if paths.len() > NAMED {
            paths.retain(|path| !path.starts_with(&unit.place));
            paths.truncate(NAMED);
            paths.insert(0, unit.place.clone());
        }
        paths
    }

    pub(in crate::changes) fn is_of_work_tree(&self, index: usize) -> bool {
        (self.changes[index].unit).is_some_and(|unit| self.units[unit].kind == UnitKind::WorkTree)
    }

    /// These changes, the rest of their units, and all of the data of a repository that any is of.
    pub fn with_units(&self, asked: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
        let mut found: BTreeSet<_> = asked.into_iter().collect();
        let (mut units, mut repositories) = (BTreeSet::new(), BTreeSet::new());
        loop {
            let known = units.len() + repositories.len();
            units.extend(found.iter().filter_map(|&index| self.changes[index].unit));
            repositories.extend(
                found
                    .iter()
                    .filter_map(|&index| self.changes[index].repository),
            );
            if units.len() + repositories.len() == known {
                return found;
            }
            found.extend(units.iter().flat_map(|&unit| &self.units[unit].members));
            let is_of_one = |index: &usize| {
                self.changes[*index]
                    .repository
                    .is_some_and(|of| repositories.contains(&of))
            };
            found.extend((0..self.changes.len()).filter(is_of_one));
        }
    }

    /// The changes of one root at and beneath `path`.
    fn within(&self, root: usize, path: &Path) -> Range<usize> {
        let start = (self.changes)
            .partition_point(|change| (self.root_of(change), &*change.path) < (root, path));
        let is_within =
            |change: &Change| self.root_of(change) == root && change.path.starts_with(path);
        start..start + self.changes[start..].partition_point(is_within)
    }

    /// The same for an absolute path.
    fn beneath(&self, place: &Path) -> Range<usize> {
        let roots = self.roots.iter().map(|root| &root.scan.host.path);
        let deepest = innermost((0..).zip(roots), place);
        deepest.map_or(0..0, |(root, path)| self.within(root, path))
    }

    fn at(&self, place: &Path) -> Option<usize> {
        (self.beneath(place).next()).filter(|&index| self.changes[index].absolute() == place)
    }
}

fn joined(mut found: Vec<Unit>, changes: usize) -> Vec<Unit> {
    found.retain(|unit| !unit.members.is_empty());
    // The kind that names a unit comes first, and so absorbs the others.
    found.sort_by_key(|unit| std::cmp::Reverse(unit.kind));
    let mut leaders: Vec<_> = (0..found.len()).collect();
    let leader = |leaders: &mut [usize], mut unit: usize| {
        while leaders[unit] != unit {
            leaders[unit] = leaders[leaders[unit]];
            unit = leaders[unit];
        }
        unit
    };
    let mut owners = vec![None; if found.is_empty() { 0 } else { changes }];
    for (number, unit) in found.iter().enumerate() {
        for &member in &unit.members {
            let owner = *owners[member].get_or_insert(number);
            let (a, b) = (leader(&mut leaders, owner), leader(&mut leaders, number));
            leaders[a.max(b)] = a.min(b);
        }
    }
    for number in 0..found.len() {
        let leader = leader(&mut leaders, number);
        if let Ok([leader, unit]) = found.get_disjoint_mut([leader, number]) {
            leader.members.append(&mut unit.members);
            leader.companions.append(&mut unit.companions);
        }
    }
    found.retain(|unit| !unit.members.is_empty());
    for unit in &mut found {
        unit.members.sort_unstable();
        unit.members.dedup();
    }
    found
}
