//! Ignored directories in a rewind. No step stores them, so all that can come back is what the host
//! has where the run deleted it.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use super::{Target, put};
use crate::changes::side::Side;
use crate::changes::sync::trees::{OpenRoot, Trees};
use crate::changes::sync::writer::{BoxWriter, Refusal};
use crate::changes::sync::{LeftKind, Summary};
use crate::changes::upper::{Seen, hides_host};
use crate::common::error::OrAbsent;
use crate::common::tree::Node;
use crate::git::ignored::IgnoreRules;

/// How many of the box's entries are looked at for changes, shallowest first.
const MOST_ENTRIES: usize = 2000;
const CHANGED: &str = "git ignores it, so the run's later writes there stay";
const GONE: &str = "git ignores it, so no step recorded its contents";

/// Returns where the upper itself was changed, which a live run has yet to be shown.
pub fn put_back(
    trees: &Trees,
    writer: &mut dyn BoxWriter,
    target: &Target,
    summary: &mut Summary,
) -> Vec<PathBuf> {
    let mut deleted = BTreeSet::new();
    for path in target.lost.iter().filter(|it| trees.locate(it).is_some()) {
        summary.leave(path, GONE, LeftKind::Ignored);
    }
    for path in &target.ignored {
        let was_deleted = target.entries[path]
            .as_ref()
            .is_some_and(|then| then.own.is_absent());
        match trees.seen(path) {
            Ok(Seen::Nothing) if !was_deleted && matches!(trees.host_node(path), Ok(Some(_))) => {
                _ = deleted.insert(path.clone())
            }
            Ok(Seen::Nothing) if !was_deleted && target.entries[path].is_some() => {
                summary.leave(path, GONE, LeftKind::Ignored)
            }
            _ => {}
        }
    }
    for root in &trees.roots {
        look_beside_tracked_files(root, target, &mut deleted);
        look_for_changes(root, target, &mut deleted, summary);
    }
    let mut uncovered = Vec::new();
    for path in &deleted {
        match uncover(trees, path) {
            Ok(true) => uncovered.push(path.clone()),
            Ok(false) if copy(trees, writer, path).is_ok() => {}
            _ => summary.leave(
                path,
                "the host's copy could not be put back",
                LeftKind::Ignored,
            ),
        }
        summary.files += 1;
    }
    uncovered
}

/// Finds the host's untracked files in the ignored directories that came back for their tracked ones.
fn look_beside_tracked_files(root: &OpenRoot, target: &Target, deleted: &mut BTreeSet<PathBuf>) {
    let mut rules = IgnoreRules::of(&root.host);
    let paths = target.entries.keys();
    for directory in paths.filter_map(|path| path.strip_prefix(&root.host.path).ok()) {
        if !matches!(root.upper.directory(directory), Ok(Some(_)))
            || rules.covering(directory, true).is_none()
            || rules.skips(directory)
        {
            continue;
        }
        for name in root.host.names(directory).unwrap_or_default() {
            let path = directory.join(name);
            if matches!(root.upper.look_up(&path), Ok(Seen::Nothing))
                && !root.layer.is_hidden(&path)
                && rules.skips(&path)
            {
                deleted.insert(root.host.path.join(path));
            }
        }
    }
}

/// Names each ignored directory with changes since the step, and finds the deletions among those.
fn look_for_changes(
    root: &OpenRoot,
    target: &Target,
    deleted: &mut BTreeSet<PathBuf>,
    summary: &mut Summary,
) {
    let mut rules = IgnoreRules::of(&root.host);
    let mut pending = VecDeque::from([(PathBuf::new(), None::<PathBuf>, false)]);
    let mut room = MOST_ENTRIES;
    while let Some((directory, top, is_covered)) = pending.pop_front().filter(|_| room > 0) {
        let Ok(Some(opened)) = root.upper.directory(&directory) else {
            continue;
        };
        let is_newer = |node: Node| node.ctime > target.time;
        let (has_changed, is_covered) = (
            Node::of(&opened).is_ok_and(is_newer),
            is_covered || hides_host(true, Some(&opened)),
        );
        let mut names = root.upper.names(&directory).unwrap_or_default();
        if top.is_some() && has_changed && is_covered {
            names.extend(root.host.names(&directory).unwrap_or_default());
        }
        // Only the directory's own time tells that a file of a run's has been deleted from it.
        let mut is_unexplained = has_changed && names.len() <= room;
        for name in names.into_iter().take(room) {
            room -= 1;
            let (path, node) = (
                directory.join(&name),
                Node::at(&opened, &name).or_absent(&directory).flatten(),
            );
            let absolute = root.host.path.join(&path);
            is_unexplained &= node.is_some_and(|node| !is_newer(node));
            match (Seen::of(node, is_covered).own(), &top) {
                _ if root.layer.is_hidden(&path) || name == ".git" => {}
                (Some(node), _) if node.is_directory() => {
                    let top = top
                        .clone()
                        .or_else(|| rules.covering(&path, true).map(|_| absolute));
                    pending.push_back((path, top, is_covered));
                }
                (_, None) => {}
                _ if !target.covers(&absolute) || !rules.skips(&path) => {}
                (Some(node), Some(top)) if is_newer(node) => {
                    summary.leave(top, CHANGED, LeftKind::Ignored)
                }
                (None, _) if has_changed && matches!(root.host.node(&path), Ok(Some(_))) => {
                    _ = deleted.insert(absolute)
                }
                _ => {}
            }
        }
        if let Some(top) = top.filter(|_| is_unexplained && rules.skips(&directory))
            && target.covers(&root.host.path.join(&directory))
            && root
                .upper
                .birth(&directory)
                .is_some_and(|birth| birth < target.time)
        {
            summary.leave(&top, GONE, LeftKind::Ignored);
        }
    }
}

/// Removes the whiteout, if that is all that hides the host's.
fn uncover(trees: &Trees, path: &Path) -> Result<bool, Refusal> {
    let (root, within) = trees.locate(path).ok_or(Refusal::NotEmpty)?;
    Ok(!root.upper.hides_host_above(within)? && root.upper.remove_whiteout(within)?)
}

fn copy(trees: &Trees, writer: &mut dyn BoxWriter, top: &Path) -> Result<(), Refusal> {
    let mut pending = vec![top.to_owned()];
    while let Some(path) = pending.pop() {
        let Some((root, within)) = trees.locate(&path) else {
            continue;
        };
        if let (Seen::Nothing, Some(node)) = (trees.seen(&path)?, trees.host_node(&path)?) {
            put(
                trees,
                writer,
                &path,
                Some(&Side::stored(&root.host, &within.into(), node)?),
            )?;
            pending.extend(root.host.names(within)?.iter().map(|name| path.join(name)));
        }
    }
    Ok(())
}
