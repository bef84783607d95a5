//! What has to be rewound along with the paths that were named.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use crate::changes::change::UnitKind;
use crate::changes::database;
use crate::changes::plan::{ChangePlan, renames};
use crate::changes::side::Side;
use crate::changes::steps::log::{Delta, Step, sum};
use crate::changes::sync::trees::Trees;
use crate::common::error::OrLog;
use crate::common::tree::FileKind;
use crate::git::layout::{git_dir_of, in_git_dir, inert_class};
use crate::overlay::StagedBox;

/// Paths are absolute.
pub struct Unit {
    pub kind: UnitKind,
    pub place: PathBuf,
    /// To rewind any of these is to rewind all that is within `extent`.
    members: Vec<PathBuf>,
    pub extent: Vec<PathBuf>,
}

impl Unit {
    fn of(kind: UnitKind, place: &Path, members: Vec<PathBuf>) -> Self {
        Self {
            kind,
            place: place.to_owned(),
            extent: members.clone(),
            members,
        }
    }
}

/// The units that `named` reaches, directly or through one another. `later` are the steps to undo.
pub fn reached(
    staged: &StagedBox,
    trees: &Trees,
    later: &[Step],
    named: &BTreeSet<PathBuf>,
) -> Vec<Unit> {
    if named.is_empty() {
        return Vec::new();
    }
    let mut units = moves(trees, &sum(later));
    units.extend(pending(staged));
    units.extend(named.iter().map(|path| by_name(path)));
    follow_chains(units, named)
}

/// It looks at each member once, since a run can make a chain as long as it likes.
fn follow_chains(units: Vec<Unit>, named: &BTreeSet<PathBuf>) -> Vec<Unit> {
    let mut members: BTreeSet<_> = (units.iter().enumerate())
        .flat_map(|(place, unit)| unit.members.iter().map(move |it| (it.clone(), place)))
        .collect();
    let mut units: Vec<_> = units.into_iter().map(Some).collect();
    let (mut tops, mut reached) = (VecDeque::from_iter(named.iter().cloned()), Vec::new());
    while let Some(top) = tops.pop_front() {
        let from = members.range((top.clone(), 0)..);
        let within = from.take_while(|(member, _)| member.starts_with(&top));
        for member in within.cloned().collect::<Vec<_>>() {
            members.remove(&member);
            if let Some(unit) = units[member.1].take() {
                tops.extend(unit.extent.iter().cloned());
                reached.push(unit);
            }
        }
    }
    reached
}

/// These hold even if the box has no change there now.
fn by_name(path: &Path) -> Unit {
    match git_dir_of(path) {
        Some(git_dir) if inert_class(path).is_some() => Unit {
            extent: vec![git_dir.to_owned()],
            ..Unit::of(UnitKind::Repository, git_dir, vec![path.to_owned()])
        },
        _ => {
            let main = database::main_of(path);
            let files = database::files_of(main).map(|file| file.to_path_buf());
            Unit::of(UnitKind::Database, main, files.collect())
        }
    }
}

/// The units that `revert` would keep whole.
fn pending(staged: &StagedBox) -> Vec<Unit> {
    // A box that is too large to plan can still be rewound in part.
    let Some(plan) = ChangePlan::of(staged).or_log("the box's pending units are unknown") else {
        return Vec::new();
    };
    let units = plan.units.iter().map(|unit| {
        let members = unit.members.iter().map(|&it| plan.changes[it].absolute());
        Unit {
            extent: plan.places_of(&unit.members.iter().copied().collect()),
            ..Unit::of(unit.kind, &unit.place, members.collect())
        }
    });
    units.collect()
}

/// The moves since the step, which are not those since the bases.
fn moves(trees: &Trees, deltas: &[Delta]) -> Vec<Unit> {
    let is_file = |delta: &&Delta| delta.is_notable() && !in_git_dir(Path::new(""), &delta.path);
    let has_contents = |side: &Side| matches!(side.kind, FileKind::File | FileKind::Symlink);
    let former = |delta: &Delta| {
        let (version, (root, within)) = (delta.before.version()?, trees.locate(&delta.path)?);
        match trees.host_node(&delta.path).ok()? == Some(version.node) {
            true => Side::stored(&root.host, &within.into(), version.node).ok(),
            false => version.side(&trees.contents),
        }
    };
    let gone: Vec<_> = (deltas.iter().filter(is_file))
        .filter(|delta| delta.deletes_file())
        .filter_map(|delta| Some((delta, former(delta).filter(has_contents)?)))
        .collect();
    let arrived: Vec<_> = (deltas.iter().filter(is_file))
        .filter(|delta| !gone.is_empty() && !delta.after.own.is_absent())
        .filter_map(|delta| Some((delta, trees.view(&delta.path).ok()?.1.filter(has_contents)?)))
        .collect();
    let [sources, targets] = [&gone, &arrived].map(|files| {
        let named = files.iter().map(|(delta, side)| (&*delta.path, side));
        named.collect::<Vec<_>>()
    });
    let pairs = renames::pair(&sources, &targets).into_iter();
    let moves = pairs.filter_map(|(from, to, similarity)| {
        let (from, to) = (gone[from].0, arrived[to].0);
        let ends = vec![from.path.clone(), to.path.clone()];
        renames::is_move(similarity, to.before.is_absent())
            .then(|| Unit::of(UnitKind::Move, &to.path, ends))
    });
    moves.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_chain_is_followed_to_its_end_and_no_further() {
        let link = |from: usize| {
            let ends = [from, from + 1].map(|it| PathBuf::from(format!("/{it}")));
            Unit::of(UnitKind::Move, &ends[1], ends.to_vec())
        };
        let units = (0..50_000).chain([60_000]).map(link).collect();
        assert_eq!(follow_chains(units, &["/0".into()].into()).len(), 50_000);
    }
}
