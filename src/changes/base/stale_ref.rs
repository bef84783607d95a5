//! The base of git's data that the host changed during a run.
//!
//! Git reads a file under the lock that it writes it under, so it has no stale writes. But a ref
//! can be moved back past the host's commits, and that must not drop them.

use std::path::Path;

use crate::changes::base::base_index::Base;
use crate::changes::base::snapshot::Entry;
use crate::changes::base::version::BaseContents;
use crate::changes::limits::MERGED_SIZE;
use crate::changes::side::Side;
use crate::common::tree::Tree;
use crate::git::layout::{Class, inert_class};
use crate::git::{Objects, refs};

/// `trees` are the upper and the host, in both of which `path` lies.
pub fn judge(
    path: &Path,
    entry: &Entry,
    own: Option<&Side>,
    trees: [&Tree; 2],
    contents: &BaseContents,
) -> Base {
    let mut recorded = entry.edits.iter().map(|edit| &edit.before);
    let Some(first) = recorded.find(|base| !matches!(base, Base::Unknown)) else {
        return entry.base.clone();
    };
    let drops_commits = |(git_dir, _)| {
        let synced = entry.base.version().and_then(|it| it.contents(contents));
        let own = own.and_then(|own| own.snapshot(MERGED_SIZE));
        match [synced, own].map(|value| refs::parse(&value?)) {
            [Some(synced), Some(own)] => !Objects::of(trees, git_dir).leads_to(&synced, &own),
            [synced, _] => synced.is_some(),
        }
    };
    match inert_class(&trees[1].path.join(path)) {
        // From the first version, the lines of both sides are kept.
        Some(Class::Log) if !entry.base.matches(own) => first.clone(),
        Some(Class::Ref) if refs::split(trees[1], path).is_some_and(drops_commits) => first.clone(),
        _ => entry.base.clone(),
    }
}
