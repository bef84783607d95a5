//! A database and its sidecars are valid only together, so a sync brings all of them or none.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::files::{FileSync, Winner};
use super::hint::{Hint, Hints};
use super::trees::Trees;
use super::writer::Refusal;
use crate::changes::base::base_index::Base;
use crate::changes::change::Conflict;
use crate::changes::database::{files_of, has_signature, is_cache, main_of};
use crate::changes::side::Side;
use crate::changes::upper::Seen;

/// Whether `path` belongs to a database that has a sidecar, and of which the box has any file.
pub fn is_part_of_own_database(trees: &Trees, path: &Path) -> bool {
    let files = || files_of(main_of(path));
    let is_covered = |file: &Path| trees.seen(file).is_ok_and(|it| it != Seen::Host);
    let sides = |file: &Path| {
        own_side(trees, file)
            .into_iter()
            .chain(host_side(trees, file))
    };
    (files().skip(1)).any(|it| *it == *path || sides(&it).next().is_some())
        && files().any(|it| is_covered(&it))
        && files().any(|it| sides(&it).any(|side| has_signature(&side)))
}

/// Takes such paths out of `hints`, and returns their main files. A database that the box has only
/// read, and is not to get the host's edits of, is kept out like any other file.
pub fn take_own_databases(
    trees: &Trees,
    hints: &mut Hints,
    is_wanted: impl Fn(&Path) -> bool,
) -> BTreeSet<PathBuf> {
    let was_written = |main: &Path| look_at(trees, main).is_ok_and(|it| is_written(trees, &it));
    let own = hints.extract_if(.., |path, _| {
        let main = main_of(path);
        is_part_of_own_database(trees, path) && (is_wanted(main) || was_written(main))
    });
    own.map(|(path, _)| main_of(&path).to_owned()).collect()
}

/// A box that has only read a database gets the host's whole. One that has written to it gets
/// nothing, unless the user has chosen a winner.
pub fn sync_database(sync: &mut FileSync, main: &Path, is_wanted: bool) -> Result<(), Refusal> {
    let trees = &*sync.trees;
    let files = look_at(trees, main)?;
    let is_written = is_written(trees, &files);
    let has_changed = files_of(main).any(|it| differs_from_base(trees, &it, host_side(trees, &it)));
    if is_wanted && has_changed && !is_written {
        return settle(sync, &files, Winner::Host);
    }
    if is_written {
        hide_new_sidecars(sync, main)?;
    }
    match sync.winner {
        _ if !is_wanted || !has_changed => {}
        Some(winner) => settle(sync, &look_at(sync.trees, main)?, winner)?,
        None => (sync.report.conflicts).push((main.to_owned(), Conflict::Database)),
    }
    Ok(())
}

fn hide_new_sidecars(sync: &mut FileSync, main: &Path) -> Result<(), Refusal> {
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
    Ok(())
}

/// Each file of a database, with what a run sees there.
fn look_at(trees: &Trees, main: &Path) -> io::Result<Vec<(Arc<Path>, Seen)>> {
    files_of(main)
        .map(|file| Ok((file.clone(), trees.seen(&file)?)))
        .collect()
}

fn is_written(trees: &Trees, files: &[(Arc<Path>, Seen)]) -> bool {
    files.iter().any(|(file, seen)| {
        let own = trees.own_side(file, *seen);
        *seen != Seen::Host && own.map_or(true, |own| differs_from_base(trees, file, own))
    })
}

fn settle(sync: &mut FileSync, files: &[(Arc<Path>, Seen)], winner: Winner) -> Result<(), Refusal> {
    let hosts = files.iter().map(|(file, _)| sync.trees.record_host(file));
    let hosts = hosts.collect::<io::Result<Vec<_>>>()?;
    // Reading those took a while, and a write to any one file spoils the whole.
    for (file, seen) in files {
        let (root, within) = sync.trees.locate(file).ok_or(Refusal::InUse)?;
        if sync.writer.is_in_use(root.slot(within, *seen)) || sync.trees.seen(file)? != *seen {
            return Err(Refusal::InUse);
        }
    }
    sync.winner = Some(winner);
    // The logs first, so that none of the box's is ever beside the host's main file.
    for ((file, seen), host) in files.iter().zip(&hosts).rev() {
        match seen {
            Seen::Host => sync.bring(file, Hint::default(), host)?,
            _ => sync.resolve_conflict(file, *seen, Conflict::Database, host)?,
        }
    }
    Ok(())
}

/// An empty log is the same as none.
fn differs_from_base(trees: &Trees, file: &Path, side: Option<Side>) -> bool {
    let is_log = main_of(file) != file;
    let base =
        (trees.base(file)).filter(|it| !is_log || it.version().is_none_or(|it| it.node.size > 0));
    let side = side.filter(|it| !is_log || it.size > 0);
    !is_cache(file) && !base.unwrap_or(Base::Absent).matches(side.as_ref())
}

fn own_side(trees: &Trees, path: &Path) -> Option<Side> {
    trees.own_side(path, trees.seen(path).ok()?).ok()?
}

fn host_side(trees: &Trees, path: &Path) -> Option<Side> {
    let (root, within) = trees.locate(path)?;
    Side::stored(&root.host, &within.into(), trees.host_node(path).ok()??).ok()
}
