//! A database and its journals are sound only together, so a box has all of them or none.

use std::path::{Path, PathBuf};

use super::trees::Trees;
use crate::changes::upper::Seen;

const SUFFIXES: [&str; 3] = ["-wal", "-shm", "-journal"];

/// Whether `path` belongs to a database of which the box has changed any part.
pub fn is_part_of_own_database(trees: &Trees, path: &Path) -> bool {
    let members = database_members(path);
    let is_own = |member: &PathBuf| matches!(trees.seen(member), Ok(Seen::Own(_)));
    let exists = |member: &PathBuf| matches!(trees.host_node(member), Ok(Some(_)));
    let is_changed = |member: &PathBuf| {
        let own = (trees.seen(member)).and_then(|seen| trees.own_side(member, seen));
        is_own(member)
            && !(trees.base(member))
                .is_some_and(|base| own.is_ok_and(|own| base.matches(own.as_ref())))
    };
    (members[1..].iter()).any(|it| it == path || is_own(it) || exists(it))
        && members.iter().any(is_changed)
}

/// The database that `path` would be or belong to, and then its journals.
fn database_members(path: &Path) -> Vec<PathBuf> {
    let name = path.to_str().unwrap_or_default();
    let mut stems = SUFFIXES.iter();
    let main = (stems.find_map(|suffix| name.strip_suffix(suffix))).map_or(path, Path::new);
    let named = |suffix: &str| {
        let mut name = main.as_os_str().to_owned();
        name.push(suffix);
        PathBuf::from(name)
    };
    [""].into_iter().chain(SUFFIXES).map(named).collect()
}
