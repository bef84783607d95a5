//! Moves that do not show as renames: the contents went over another file, or to a name that is
//! held or ignored.

use super::{Unit, UnitKind};
use crate::changes::change::{Change, Kind, Role};
use crate::changes::plan::{ChangePlan, renames};
use crate::changes::side::Side;
use crate::common::tree::FileKind;

pub fn find(plan: &ChangePlan) -> Vec<Unit> {
    // A build replaces its output wholesale, and nothing in it is the only copy.
    let gone = files(plan, |change| {
        change
            .old
            .as_ref()
            .filter(|_| change.kind == Kind::Deleted && !change.is_in_ignored_directory())
    });
    if gone.is_empty() {
        return Vec::new();
    }
    let arrived = files(plan, |change| {
        change
            .new
            .as_ref()
            .filter(|_| !matches!(change.kind, Kind::Renamed | Kind::Mode))
    });
    let named = |files: &[(usize, &'_ Side)]| -> Vec<_> {
        files
            .iter()
            .map(|&(index, side)| (plan.changes[index].path.to_path_buf(), side.clone()))
            .collect()
    };
    let (sources, targets) = (named(&gone), named(&arrived));
    let [sources, targets] = [&sources, &targets].map(|files| {
        files
            .iter()
            .map(|(path, side)| (&**path, side))
            .collect::<Vec<_>>()
    });
    let pairs = renames::pair(&sources, &targets).into_iter();
    let moves = pairs.filter_map(|(from, to, similarity)| {
        let target = &plan.changes[arrived[to].0];
        let is_move = renames::is_move(similarity, target.old.is_none()) || target.held().is_some();
        is_move.then(|| {
            Unit::new(
                UnitKind::Move,
                target.absolute(),
                [gone[from].0, arrived[to].0],
            )
        })
    });
    moves.collect()
}

fn files<'a>(
    plan: &'a ChangePlan,
    side: impl Fn(&'a Change) -> Option<&'a Side>,
) -> Vec<(usize, &'a Side)> {
    let changes = plan.changes.iter().enumerate();
    let plain =
        changes.filter(|(_, change)| change.role == Role::File && change.repository.is_none());
    let sides = plain.filter_map(|(index, change)| Some((index, side(change)?)));
    let has_contents =
        |side: &Side| matches!(side.kind, FileKind::File | FileKind::Symlink) && side.size > 0;
    sides.filter(|(_, side)| has_contents(side)).collect()
}
