//! Folding a large new directory, such as a virtual environment that no rule ignores.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use super::describe::stands_out;
use super::outline::{Item, Scope};
use crate::changes::{ChangePlan, Kind};

/// A directory with fewer new files is listed file by file.
const LARGE: usize = 50;
/// Up to this many marked files in a fold keep their own lines. Held ones always do.
const MAX_NAMED_MARKS: usize = 5;

/// Each fold takes the place of its first file.
pub fn fold(plan: &ChangePlan, items: Vec<Item>, scope: &Scope) -> Vec<Item> {
    let mut tops = NewTops::default();
    let mut groups: BTreeMap<PathBuf, Vec<usize>> = BTreeMap::new();
    for (position, item) in items.iter().enumerate() {
        let path = match item {
            Item::Change(index) if plan.changes[*index].kind == Kind::Added => {
                plan.changes[*index].absolute()
            }
            Item::Ignored { place, .. } => place.clone(),
            _ => continue,
        };
        let top = path.parent().and_then(|parent| tops.above(parent));
        if let Some(top) = top.filter(|top| !item.is_held(plan) && !scope.looks_into(top)) {
            groups.entry(top).or_default().push(position);
        }
    }
    let mut items: Vec<_> = items.into_iter().map(Some).collect();
    for (place, mut positions) in groups {
        let change_at = |position: &usize| items[*position].as_ref()?.change(plan);
        let is_marked = |position: &usize| change_at(position).is_some_and(stands_out);
        if positions.iter().filter(|it| is_marked(it)).count() <= MAX_NAMED_MARKS {
            positions.retain(|position| !is_marked(position));
        }
        if positions.iter().filter_map(change_at).count() >= LARGE {
            let folded = positions
                .iter()
                .filter_map(|&position| items[position].take());
            let members = folded.flat_map(|item| item.members().to_vec()).collect();
            items[positions[0]] = Some(Item::Added { place, members });
        }
    }
    items.into_iter().flatten().collect()
}

#[derive(Default)]
struct NewTops(HashMap<PathBuf, Option<PathBuf>>);

impl NewTops {
    /// The highest directory that the host lacks, at or above this one.
    fn above(&mut self, directory: &Path) -> Option<PathBuf> {
        if let Some(known) = self.0.get(directory) {
            return known.clone();
        }
        let top = directory.symlink_metadata().is_err().then(|| {
            let higher = directory.parent().and_then(|parent| self.above(parent));
            higher.unwrap_or_else(|| directory.to_owned())
        });
        self.0.insert(directory.to_owned(), top.clone());
        top
    }
}
