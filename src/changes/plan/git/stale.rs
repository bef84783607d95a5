//! A commit that is made from an older index or file undoes the host's, even as it follows them.

use std::cell::LazyCell;
use std::path::Path;

use super::RefUpdate;
use super::ref_changes::host_tips;
use crate::changes::base::version::Digest;
use crate::changes::limits::MERGED_SIZE;
use crate::changes::plan::resolve::host_is_base;
use crate::changes::plan::scan_upper::{Item, UpperScan};
use crate::changes::side::Side;
use crate::common::tree::SECOND;
use crate::git::Objects;

/// Marks the branches that have such commits as diverged.
pub fn hold_stale_commits(scan: &UpperScan, git_dir: &Path, updates: &mut [RefUpdate]) {
    let has_stale_index = LazyCell::new(|| has_stale_index(scan, git_dir));
    let files = LazyCell::new(|| changed_on_both_sides(scan, git_dir));
    let hosts = LazyCell::new(|| Objects::of([&scan.host], git_dir));
    let objects = LazyCell::new(|| Objects::of([&scan.upper, &scan.host], git_dir));
    for update in updates {
        let is_branch = update.name.starts_with("refs/heads") || update.name == Path::new("HEAD");
        let Some(new) = (update.new.as_deref()).filter(|_| is_branch && !update.diverged) else {
            continue;
        };
        let is_boxs_own = || hosts.commit_time(new).is_none();
        let undoes_a_file = || {
            // A new branch starts from where the host is.
            let old = (update
                .old
                .clone()
                .filter(|old| crate::git::refs::is_id(old)))
            .or_else(|| host_tips(scan, git_dir).into_iter().next());
            old.is_some_and(|old| {
                objects.leads_to(&old, new)
                    && (files.iter()).any(|(item, path)| undoes(&objects, item, path, &old, new))
            })
        };
        let is_moved = update.old.is_some() && update.name.starts_with("refs/heads");
        update.diverged = (*has_stale_index && (is_moved || is_boxs_own()))
            || (!files.is_empty() && is_boxs_own() && undoes_a_file());
    }
}

/// Whether the box has a mere copy of an index that the host has changed since.
fn has_stale_index(scan: &UpperScan, git_dir: &Path) -> bool {
    scan.item(&git_dir.join("index")).is_some_and(|item| {
        let base = item.base().version().and_then(|base| base.digest);
        let own = scan.box_side(item).and_then(|own| index_digest(&own));
        let host = || scan.host_side(item).and_then(|host| index_digest(&host));
        own.is_some() && own == base && own != host()
    })
}

/// The files of the work tree that the host changed beneath the box's version, with their names.
fn changed_on_both_sides<'a>(scan: &'a UpperScan, git_dir: &Path) -> Vec<(&'a Item, &'a Path)> {
    let Some(work_tree) = git_dir.parent().filter(|_| git_dir.ends_with(".git")) else {
        return Vec::new();
    };
    let is_changed = |item: &&Item| {
        !item.path().starts_with(git_dir)
            && item
                .base()
                .version()
                .is_some_and(|base| !base.node.is_directory())
            && !host_is_base(item, scan.host_side(item).as_ref())
    };
    let items = scan.within(work_tree).iter().filter(is_changed);
    items
        .filter_map(|item| Some((item, item.path().strip_prefix(work_tree).ok()?)))
        .collect()
}

/// Whether `new` changes a file of which `old` has a later version than the box's was made from.
fn undoes(objects: &Objects, item: &Item, path: &Path, old: &str, new: &str) -> bool {
    let (Some(base), Some(committed)) = (item.base().version(), objects.entry(old, path)) else {
        return false;
    };
    let contents = || objects.blob(&committed, MERGED_SIZE);
    objects.entry(new, path).as_ref() != Some(&committed)
        && objects.commit_time(old) >= Some(base.node.ctime / SECOND)
        && contents().as_deref().map(Digest::of_bytes) != base.digest
}

pub(super) fn index_digest(side: &Side) -> Option<Digest> {
    Digest::of(side, Path::new(".git/index"))
}
