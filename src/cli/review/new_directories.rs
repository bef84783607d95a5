//! Folding a large new directory, such as a virtual environment that no rule ignores.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::describe::stands_out;
use super::outline::{Item, Scope, items};
use crate::changes::{ChangePlan, Kind};

/// A directory with fewer new files is listed file by file.
const LARGE: usize = 50;
/// Up to this many marked files in a fold keep their own lines. Held ones always do.
const MAX_NAMED_MARKS: usize = 5;

/// What may be folded in one directory.
#[derive(Default)]
struct Group {
    unmarked: usize,
    marked: usize,
    /// Of its fold in the list, once there is one.
    position: Option<usize>,
}

impl Group {
    fn takes(&self, is_marked: bool) -> bool {
        match self.marked > MAX_NAMED_MARKS {
            true => self.unmarked + self.marked >= LARGE,
            false => self.unmarked >= LARGE && !is_marked,
        }
    }
}

/// The outline of these changes, in which each fold takes the place of its first file.
pub fn fold(plan: &ChangePlan, indexes: impl Iterator<Item = usize>, scope: &Scope) -> Vec<Item> {
    let (items, mut tops) = (items(plan, indexes, scope), NewTops::default());
    let mut top_of = |item: &Item| {
        let path = match item {
            Item::Change(index) if plan.changes[*index].kind == Kind::Added => {
                plan.changes[*index].absolute()
            }
            Item::Ignored { place, .. } => place.clone(),
            _ => return None,
        };
        (tops.above(path.parent()?)).filter(|top| !item.is_held(plan) && !scope.looks_into(top))
    };
    let mut groups: HashMap<PathBuf, Group> = HashMap::new();
    for item in items.clone() {
        if let Some((change, top)) = item.change(plan).zip(top_of(&item)) {
            let group = groups.entry(top).or_default();
            match stands_out(change) {
                true => group.marked += 1,
                false => group.unmarked += 1,
            }
        }
    }
    let mut list = Vec::new();
    for item in items {
        let is_marked = item.change(plan).is_some_and(stands_out);
        let group = top_of(&item).and_then(|top| Some((groups.get_mut(&top)?, top)));
        let Some((group, place)) = group.filter(|(group, _)| group.takes(is_marked)) else {
            list.push(item);
            continue;
        };
        let position = *group.position.get_or_insert_with(|| {
            let members = Vec::new();
            list.push(Item::Added { place, members });
            list.len() - 1
        });
        if let Item::Added { members, .. } = &mut list[position] {
            members.extend(item.members());
        }
    }
    list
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
