//! A database and its sidecars are valid only together, so a sync brings all of them or none.

use std::path::Path;

use super::trees::Trees;
use crate::changes::database::{files_of, main_of};
use crate::changes::upper::Seen;

/// Whether `path` belongs to a database of which the box has changed any part.
pub fn is_part_of_own_database(trees: &Trees, path: &Path) -> bool {
    let files = || files_of(main_of(path));
    let is_own = |file: &Path| matches!(trees.seen(file), Ok(Seen::Own(_)));
    let exists = |file: &Path| matches!(trees.host_node(file), Ok(Some(_)));
    let is_changed = |file: &Path| {
        let own = (trees.seen(file)).and_then(|seen| trees.own_side(file, seen));
        is_own(file)
            && !(trees.base(file))
                .is_some_and(|base| own.is_ok_and(|own| base.matches(own.as_ref())))
    };
    (files().skip(1)).any(|it| *it == *path || is_own(&it) || exists(&it))
        && files().any(|it| is_changed(&it))
}
