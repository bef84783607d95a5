//! A database and its sidecars are one unit.

use std::path::Path;

use super::{Unit, UnitKind};
use crate::changes::database::{files_of, is_cache};
use crate::changes::plan::ChangePlan;

pub(super) fn unit(plan: &ChangePlan, root: usize, main: &Path) -> Unit {
    let top = &plan.roots[root].scan.host.path;
    let mut unit = Unit::new(UnitKind::Database, top.join(main), []);
    for path in files_of(main) {
        let moved = || {
            plan.changes
                .iter()
                .position(|it| it.root == *top && it.from() == Some(&path))
        };
        let was_deleted = plan.roots[root]
            .scan
            .item(&path)
            .is_some_and(|item| item.boxed.is_none());
        match plan
            .at(&top.join(&path))
            .or_else(|| was_deleted.then(moved).flatten())
        {
            Some(index) => unit.members.push(index),
            None if is_cache(&path) => {}
            None => unit.companions.push((root, path)),
        }
    }
    unit
}
