//! The directories that a live rewind has made again, where a run had deleted the host's.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::Target;
use crate::changes::reopen::{close, covering_directories, is_topmost_opaque, postpone, reopen};
use crate::changes::sync::trees::Trees;
use crate::changes::sync::{Mount, Through};
use crate::common::dir::Dir;
use crate::common::error::{Context, OrLog, Result};
use crate::common::tree::{Node, TICK, innermost};
use crate::git::layout::in_git_dir;
use crate::overlay::StagedBox;

/// Lets the host show through them, as an idle rewind does, now or when the run ends. Returns the
/// trees that a work copy has to be shown again.
pub fn reopen_all(
    staged: &StagedBox,
    trees: &mut Trees,
    target: &Target,
    (mounts, refresh): (&[Mount], &dyn Fn() -> io::Result<()>),
) -> Result<Vec<PathBuf>> {
    let tops = made_since(trees, target);
    if tops.is_empty() {
        return Ok(tops);
    }
    let (mut directories, mut later) = (Vec::new(), Vec::new());
    for top in &tops {
        let found = covering_directories(trees, top).or_log("a directory still counts as deleted");
        let found = found.unwrap_or_default();
        // In an overlay this ends the run's inotify watches on them, so it waits where it can: a
        // sync brings the host's files into an opaque directory, but not git's objects.
        let holds_repository = found.iter().any(|it| in_git_dir(it, Path::new("")));
        match holds_repository || shown(mounts, top) == Shown::InCopy {
            true => directories.extend(found),
            false => later.extend(found),
        }
    }
    postpone(staged, trees, &later.iter().map(|it| &**it).collect())?;
    if directories.is_empty() {
        return Ok(directories);
    }
    let before: Vec<_> = directories.iter().map(|it| shown(mounts, it)).collect();
    for directory in &directories {
        if is_topmost_opaque(trees, directory) {
            reopen(staged, trees, directory).or_log("a directory waits for the run's end");
        }
    }
    let refresh = || refresh().context("cannot show the restored directories to the run");
    refresh()?;
    // An overlay cannot forget a directory that a process is in. It goes on showing a new one
    // without the host's, and while the deleted one is held, it fails the lookup with ESTALE.
    let mut held = BTreeSet::new();
    for (directory, before) in directories.iter().zip(before) {
        let is_stale = || match (before, shown(mounts, directory)) {
            (Shown::InCopy, _) => is_topmost_opaque(trees, directory),
            (before, now) => now == before || now == Shown::Failed,
        };
        if directory.ancestors().any(|above| held.contains(above)) || is_stale() {
            held.insert(&**directory);
        }
    }
    if !held.is_empty() {
        for directory in &held {
            close(trees, directory).or_log("the run may not see a directory as it is");
        }
        refresh()?;
        postpone(staged, trees, &held)?;
    }
    Ok(tops)
}

/// One that was already there at the step stands for a deletion that is not being rewound.
fn made_since(trees: &Trees, target: &Target) -> Vec<PathBuf> {
    let ancestors = target.entries.keys().flat_map(|path| path.ancestors());
    let is_new = |path: &Path| {
        let birth = (trees.locate(path)).and_then(|(root, within)| root.upper.birth(within));
        birth.is_none_or(|birth| birth >= target.time.saturating_sub(TICK))
    };
    (ancestors.collect::<BTreeSet<_>>().into_iter())
        .filter(|path| is_topmost_opaque(trees, path) && is_new(path))
        .map(PathBuf::from)
        .collect()
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shown {
    /// An overlay gives a directory another number once it has found the host's beneath it.
    Inode(u64),
    Failed,
    InCopy,
}

fn shown(mounts: &[Mount], directory: &Path) -> Shown {
    let found = innermost(mounts.iter().map(|it| (&it.through, &it.host)), directory);
    match found {
        Some((Through::Copy(_), _)) => Shown::InCopy,
        Some((Through::Overlay(mount), way)) => (Dir::beneath(mount).on_one_mount())
            .open(way, OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW)
            .map_err(io::Error::from)
            .and_then(Node::of)
            .map_or(Shown::Failed, |node| Shown::Inode(node.inode)),
        None => Shown::Failed,
    }
}
