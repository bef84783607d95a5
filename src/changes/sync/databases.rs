//! A database and its sidecars are valid only together, so a sync brings all of them or none.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::files::FileSync;
use super::hint::Hints;
use super::trees::Trees;
use super::writer::Refusal;
use crate::changes::base::base_index::Base;
use crate::changes::change::Conflict;
use crate::changes::database::{files_of, has_signature, is_cache, main_of};
use crate::changes::side::Side;
use crate::changes::upper::Seen;

/// Whether `path` belongs to a database that has a sidecar, and of which the box has changed a part.
pub fn is_part_of_own_database(trees: &Trees, path: &Path) -> bool {
    let files = || files_of(main_of(path));
    let own = |file: &Path| trees.own_side(file, trees.seen(file).ok()?).ok()?;
    let is_changed = |file: &Path| {
        own(file).is_some_and(|own| !trees.base(file).is_some_and(|it| it.matches(Some(&own))))
    };
    let sides = |file: &Path| own(file).into_iter().chain(host_side(trees, file));
    (files().skip(1)).any(|it| *it == *path || sides(&it).next().is_some())
        && files().any(|it| !is_cache(&it) && is_changed(&it))
        && files().any(|it| sides(&it).any(|side| has_signature(&side)))
}

/// Takes such paths out of `hints`, and returns their main files.
pub fn take_own_databases(trees: &Trees, hints: &mut Hints) -> BTreeSet<PathBuf> {
    let own = hints.extract_if(.., |path, _| is_part_of_own_database(trees, path));
    own.map(|(path, _)| main_of(&path).to_owned()).collect()
}

/// Keeps the host's version of the box's own database out, unless the user has chosen a winner.
pub fn sync_database(sync: &mut FileSync, main: &Path, is_wanted: bool) -> Result<(), Refusal> {
    // A program in the box would replay the host's new log over the box's main file.
    for sidecar in files_of(main).skip(1) {
        let trees = &*sync.trees;
        if trees.seen(&sidecar)? == Seen::Host
            && trees.host_node(&sidecar)?.is_some()
            && trees.base(&sidecar).is_none_or(|it| it.version().is_none())
        {
            let absent = trees.record_made(&sidecar, None);
            sync.withdraw(&sidecar, &absent, |sync| {
                sync.write(&sidecar, Seen::Host, None, None)
            })?;
        }
    }
    let has_changed = |file: &Path| {
        let host = host_side(sync.trees, file).filter(|it| it.size > 0);
        let base = sync.trees.base(file);
        let base = base.filter(|it| it.version().is_none_or(|it| it.node.size > 0));
        !is_cache(file) && !base.unwrap_or(Base::Absent).matches(host.as_ref())
    };
    if !is_wanted || !files_of(main).any(|file| has_changed(&file)) {
        return Ok(());
    } else if sync.winner.is_none() {
        (sync.report.conflicts).push((main.to_owned(), Conflict::Database));
        return Ok(());
    }
    let mut versions = Vec::new();
    for file in files_of(main) {
        let seen = sync.trees.seen(&file)?;
        let slot = sync.trees.locate(&file);
        if slot.is_some_and(|(root, within)| sync.writer.is_in_use(root.slot(within, seen))) {
            return Err(Refusal::InUse);
        }
        versions.push((sync.trees.record_host(&file)?, seen, file));
    }
    // The logs first, so that none of the box's is ever beside the host's main file.
    for (host, seen, file) in versions.iter().rev().filter(|it| it.1 != Seen::Host) {
        sync.resolve_conflict(file, *seen, Conflict::Database, host)?;
    }
    Ok(())
}

fn host_side(trees: &Trees, path: &Path) -> Option<Side> {
    let (root, within) = trees.locate(path)?;
    Side::stored(&root.host, &within.into(), trees.host_node(path).ok()??).ok()
}
