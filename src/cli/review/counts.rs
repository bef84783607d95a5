//! The files of a diff and their numbers of lines, for tools and scripts.

use serde_json::Value;

use super::json::change_json;
use super::outline::{Item, Scope, outline};
use super::patch::{Body, FilePatch, Format};
use crate::changes::{Change, ChangePlan};

/// Without git's own data. Ignored output counts `with_ignored`, or where it is named.
pub fn files_of<'a>(plan: &'a ChangePlan, scope: &Scope, with_ignored: bool) -> Vec<&'a Change> {
    let items = outline(plan, scope.indexes(plan), scope);
    let shown = items.iter().filter(|item| match item {
        Item::Git { .. } => false,
        Item::Ignored { .. } => with_ignored,
        _ => true,
    });
    changes_of(plan, shown)
}

/// In the plan's order.
pub fn changes_of<'a, 'i>(
    plan: &'a ChangePlan,
    items: impl IntoIterator<Item = &'i Item>,
) -> Vec<&'a Change> {
    let mut indexes: Vec<_> = items.into_iter().flat_map(Item::members).collect();
    indexes.sort_unstable();
    indexes.iter().map(|&&index| &plan.changes[index]).collect()
}

/// Lines added and removed. A file that is binary, or cannot be read, has none.
pub fn count_lines(plan: &ChangePlan, changes: &[&Change]) -> (usize, usize) {
    let format = Format::of(plan);
    let counts = changes.iter().map(|change| lines_of(change, &format));
    counts.fold((0, 0), |sum, lines| (sum.0 + lines.0, sum.1 + lines.1))
}

fn lines_of(change: &Change, format: &Format) -> (usize, usize) {
    let patches = FilePatch::of(change, format).unwrap_or_default();
    patches.iter().fold((0, 0), |sum, patch| match &patch.body {
        Body::Text(diff) => (sum.0 + diff.counts().0, sum.1 + diff.counts().1),
        _ => sum,
    })
}

pub fn with_lines(plan: &ChangePlan, changes: &[&Change]) -> Vec<Value> {
    let format = Format::of(plan);
    let entry = |change: &&Change| {
        let (mut entry, (added, removed)) = (
            change_json(&plan.project, change),
            lines_of(change, &format),
        );
        (entry["added"], entry["removed"]) = (added.into(), removed.into());
        entry
    };
    changes.iter().map(entry).collect()
}
