//! Finding where one side has moved a file that the other side edited.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::outline::Outline;
use super::renames;
use super::scan_upper::UpperScan;
use crate::changes::base::runs::Runs;
use crate::changes::base::version::{BaseContents, Version};
use crate::changes::change::{Change, Conflict, OtherName};
use crate::changes::limits::MAX_RECORDED_PATHS;
use crate::changes::side::Side;
use crate::changes::three_way::combine;
use crate::common::error::OrAbsent;
use crate::common::path_order;
use crate::common::tree::{FileKind, Node, Time, Tree};
use crate::git::ignored::IgnoreRules;
use crate::overlay::StagedBox;

/// Gives a file that the box renamed what the host has changed under its old name.
pub fn merge_across_rename(scan: &UpperScan, change: &mut Change, contents: &BaseContents) {
    let merged = || {
        let base = scan.item(change.from()?)?.base().version()?;
        let text = |base: &Version| base.contents(contents);
        combine(base, text, change.old.as_ref()?, change.new.as_ref()?).ok()
    };
    if let Some(merged) = change.conflict.and_then(|_| merged()) {
        (change.new, change.conflict, change.merged) = (Some(merged), None, true);
        if let Some(OtherName::From(_, similarity)) = change.other_name.as_deref_mut() {
            *similarity = (*similarity).min(99);
        }
    }
}

/// Turns the box's edit of a file that the host has renamed into an edit under the new name.
pub fn follow_host_renames(staged: &StagedBox, outline: &mut Outline, contents: &BaseContents) {
    let Outline { scan, changes, .. } = outline;
    let orphan = |(index, change): (usize, &Change)| {
        let is_orphan =
            change.conflict == Some(Conflict::HostDeleted) && change.repository.is_none();
        let base = is_orphan
            .then(|| scan.item(&change.path))??
            .base()
            .version()?;
        Some((index, base.clone(), base.side(contents)?))
    };
    let orphans: Vec<_> = changes.iter().enumerate().filter_map(orphan).collect();
    let Some(Ok(runs)) = (!orphans.is_empty()).then(|| Runs::load(staged)) else {
        return;
    };
    let inodes: Vec<_> = orphans.iter().map(|(_, base, _)| base.node.inode).collect();
    let is_new = |path: &Path, node| {
        !scan.is_hidden(path)
            && scan
                .item(path)
                .is_none_or(|it| it.base().is_absent() && it.boxed.is_none())
            && has_arrived(&scan.host, path, node, &inodes, runs.first_start())
    };
    let gone = orphans
        .iter()
        .map(|(index, _, side)| (&*changes[*index].path, side));
    let found = find(&gone.collect::<Vec<_>>(), (&scan.host, &scan.host), is_new);
    for (place, to, host) in found {
        let (index, base, _) = &orphans[place];
        let change = &mut changes[*index];
        let text = |base: &Version| base.contents(contents);
        let merged = (change.new.as_ref()).and_then(|own| combine(base, text, &host, own).ok());
        if let Some(merged) = merged.filter(|merged| !merged.is_same_as(&host)) {
            scan.consulted
                .insert(to.clone(), host.stored_file().map(|it| it.node));
            *change = Change {
                other_name: Some(OtherName::EditedAt(change.path.clone()).into()),
                merged: true,
                ..Change::new(&change.root, &to, Some(host), Some(merged))
            };
        }
    }
    path_order::sort(changes, |it| &it.path);
}

/// For each of the `gone` files, by its place there, the like file of `tree` that `is_new`.
/// What the `host`'s rules ignore is not searched.
pub fn find(
    gone: &[(&Path, &Side)],
    (tree, host): (&Arc<Tree>, &Arc<Tree>),
    is_new: impl Fn(&Path, Node) -> bool,
) -> Vec<(usize, Arc<Path>, Side)> {
    if gone.is_empty() {
        return Vec::new();
    }
    let mut rules = IgnoreRules::of(host);
    let (mut pending, mut seen) = (vec![PathBuf::new()], 0);
    let mut added: Vec<(Arc<Path>, Side)> = Vec::new();
    while let Some(directory) = pending.pop().filter(|_| seen < MAX_RECORDED_PATHS) {
        for name in tree.names(&directory).unwrap_or_default() {
            seen += 1;
            let path = directory.join(&name);
            let Some(node) = tree
                .node(&path)
                .or_absent(&path)
                .flatten()
                .filter(|_| name != ".git")
            else {
                continue;
            };
            let is_wanted =
                node.is_directory() || node.kind == FileKind::File && is_new(&path, node);
            if !is_wanted || rules.covering(&path, node.is_directory()).is_some() {
                continue;
            } else if node.is_directory() {
                pending.push(path);
            } else {
                let path = Arc::from(path);
                added.extend(Side::stored(tree, &path, node).map(|side| (path, side)));
            }
        }
    }
    let named: Vec<_> = added.iter().map(|(path, side)| (&**path, side)).collect();
    let pairs = renames::pair(gone, &named).into_iter();
    (pairs.map(|(from, to, _)| (from, added[to].0.clone(), added[to].1.clone()))).collect()
}

/// Whether a file of the host's may be one of the `inodes` that were moved, or was made `since`.
pub fn has_arrived(host: &Tree, path: &Path, node: Node, inodes: &[u64], since: Time) -> bool {
    inodes.contains(&node.inode)
        || (!node.predates(since) && host.birth(path).is_none_or(|birth| birth >= since))
}
