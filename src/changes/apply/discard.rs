//! Dropping changes that were shown some time ago, and nothing that has happened since.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::selection::Selection;
use crate::changes::change::Change;
use crate::changes::plan::ChangePlan;
use crate::changes::revert_paths;
use crate::changes::side::{Side, Source};
use crate::common::error::Result;
use crate::overlay::StagedBox;

/// Reverts those of `shown`'s changes at `indexes` that the box still has as they were shown, and
/// returns how many. Of a file that was `committed` in part, the rest goes if that part arrived.
pub fn discard_shown(
    staged: StagedBox,
    shown: &ChangePlan,
    indexes: &[usize],
    committed: &Selection,
) -> Result<usize> {
    staged.require_idle("discard changes")?;
    let dropped: HashMap<_, _> = (indexes.iter())
        .map(|index| (shown.changes[*index].absolute(), *index))
        .collect();
    let now = ChangePlan::of(&staged)?;
    let (doomed, spared): (Vec<_>, Vec<_>) = now.changes.iter().partition(|change| {
        dropped.get(&change.absolute()).is_some_and(|index| {
            is_as_shown(change, &shown.changes[*index], committed.partial.get(index))
        })
    });
    let spared_units: HashSet<_> = spared.iter().filter_map(|change| change.unit).collect();
    let (split, doomed): (Vec<_>, Vec<_>) = (doomed.into_iter())
        .partition(|change| change.unit.is_some_and(|unit| spared_units.contains(&unit)));
    // Reverting a path reverts all beneath it.
    let mut needed = HashSet::new();
    for path in spared.into_iter().chain(split).flat_map(names) {
        needed.extend(path.ancestors().map(Path::to_owned));
    }
    let doomed: Vec<_> = (doomed.into_iter())
        .filter(|change| names(change).all(|path| !needed.contains(&path)))
        .collect();
    let paths: Vec<_> = doomed.iter().copied().flat_map(names).collect();
    if !paths.is_empty() {
        revert_paths(&staged, &paths)?;
    }
    Ok(doomed.len())
}

fn names(change: &Change) -> impl Iterator<Item = std::path::PathBuf> {
    change.paths().map(|path| change.root.join(path))
}

fn is_as_shown(now: &Change, shown: &Change, committed_part: Option<&Vec<u8>>) -> bool {
    let holds = |side: &Side, bytes: &Vec<u8>| {
        side.read(bytes.len() as u64)
            .is_ok_and(|read| read.as_ref() == Some(bytes))
    };
    let has_arrived =
        committed_part.is_none_or(|part| now.old.as_ref().is_some_and(|old| holds(old, part)));
    let is_untouched = match (&now.new, &shown.new) {
        (Some(now), Some(shown)) => match (&*now.source, &*shown.source) {
            (Source::Stored(now), Source::Stored(shown)) => now.node == shown.node,
            (_, Source::Bytes(bytes)) => holds(now, &bytes.to_vec()),
            _ => false,
        },
        (now, shown) => now.is_none() && shown.is_none(),
    };
    has_arrived && is_untouched && (now.from().is_none() || now.from() == shown.from())
}
