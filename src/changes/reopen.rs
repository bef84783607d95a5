//! Letting the host show again through directories that a live rewind has brought back.
//!
//! An overlay makes a directory opaque if it takes the place of a deleted one, and plans then take
//! it for deleted and made anew. Here it gets a whiteout for each name that it hides instead.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use super::base::base_index::Base;
use super::format;
use super::sync::trees::{OpenRoot, Trees};
use super::upper::{UpperWriter, hides_host};
use crate::common::error::{Context, OrLog, Result};
use crate::common::text::show;
use crate::common::tree::{Time, subdirectories_in};
use crate::git::ignored::IgnoreRules;
use crate::git::layout::is_bulk;
use crate::overlay::StagedBox;
use crate::overlay::marks::set_opaque;

/// The opaque directory `top`, and the directories in it that cover one of the host's, each before
/// those beneath it. What git ignores was not rewound, and is left out. Paths are absolute.
pub fn covering_directories(trees: &Trees, top: &Path) -> io::Result<Vec<PathBuf>> {
    let Some((root, within)) = trees.locate(top) else {
        return Ok(Vec::new());
    };
    let mut rules = IgnoreRules::of(&root.host);
    let (mut found, mut pending) = (Vec::new(), vec![within.to_owned()]);
    while let Some(path) = pending.pop() {
        if let (Some(own), Some(_)) = (root.upper.directory(&path)?, root.host.directory(&path)?)
            && !root.layer.is_hidden(&path)
            && !rules.skips(&path)
        {
            pending.extend(subdirectories_in(own)?.iter().map(|name| path.join(name)));
            found.push(root.host.path.join(path));
        }
    }
    Ok(found)
}

/// A run sees what it saw, and also git's objects and what the host has added since the deletion.
/// A mounted overlay must then be refreshed.
pub fn reopen(staged: &StagedBox, trees: &mut Trees, directory: &Path) -> Result<()> {
    let Some((root, within)) = trees.locate(directory) else {
        return Ok(());
    };
    let failure = || format!("cannot update {} in the box", show(directory));
    let names = names_to_hide(trees, &root, within).with_context(failure)?;
    // The whiteout of a name that the host added must not pass for a deletion.
    trees.snapshot.save()?;
    let scratch = staged.records_dir().join("reopening");
    UpperWriter::new(&root.upper, &root.host, scratch)
        .and_then(|mut writer| writer.merge_directory(within, names.iter().map(|it| &**it)))
        .with_context(failure)
}

fn names_to_hide(trees: &mut Trees, root: &OpenRoot, within: &Path) -> io::Result<Vec<OsString>> {
    let holds_objects = root.is_git_data(within) && within.ancestors().any(is_bulk);
    let mut names = Vec::new();
    for name in root.host.names(within)? {
        let own = within.join(&name);
        let path = root.host.path.join(&own);
        let is_shown = match trees.base(&path) {
            _ if root.upper.node(&own)?.is_some() || root.layer.is_hidden(&own) => false,
            _ if holds_objects => true,
            Some(base @ Base::Absent) => {
                // This has a live run's follower look at it.
                trees.snapshot.advance(&path, base, Vec::new());
                trees.follows
            }
            _ => false,
        };
        names.extend((!is_shown).then_some(name));
    }
    Ok(names)
}

/// Takes back `reopen`.
pub fn close(trees: &Trees, directory: &Path) -> io::Result<()> {
    let (root, within) = trees.locate(directory).ok_or(io::ErrorKind::NotFound)?;
    (root.upper.directory(within)?).map_or(Ok(()), set_opaque)?;
    let names = root.upper.names(within)?;
    (names.iter()).try_for_each(|name| root.upper.remove_whiteout(&within.join(name)).map(drop))
}

/// Its inode and its birth. A directory that a run has deleted again is to stay opaque.
type Identity = (u64, Option<Time>);

fn identity_of(trees: &Trees, directory: &Path) -> Option<Identity> {
    let (root, within) = trees.locate(directory)?;
    let own = trees.seen(directory).ok()?.own()?;
    Some((own.inode, root.upper.birth(within)))
}

fn postponed_path(staged: &StagedBox) -> PathBuf {
    staged.records_dir().join("reopen")
}

fn postponed(staged: &StagedBox) -> Vec<(OsString, Identity)> {
    let found = format::read(&postponed_path(staged)).or_log("directories still count as deleted");
    found.flatten().unwrap_or_default()
}

/// Leaves these directories for when no run is live.
pub fn postpone(staged: &StagedBox, trees: &Trees, directories: &BTreeSet<&Path>) -> Result<()> {
    if directories.is_empty() {
        return Ok(());
    }
    let mut all = postponed(staged);
    all.retain(|(path, _)| !directories.contains(Path::new(path)));
    let entry = |path: &&Path| Some((path.into(), identity_of(trees, path)?));
    all.extend(directories.iter().filter_map(entry));
    format::write(&postponed_path(staged), &all)
}

/// No run may be live.
pub fn reopen_postponed(staged: &StagedBox) -> Result<()> {
    let mut all = postponed(staged);
    if all.is_empty() {
        return Ok(());
    }
    all.sort();
    let mut trees = Trees::open(staged)?;
    for (path, identity) in all {
        let path = Path::new(&path);
        if identity_of(&trees, path) == Some(identity) && is_topmost_opaque(&trees, path) {
            reopen(staged, &mut trees, path).or_log("a directory still counts as deleted");
        }
    }
    format::remove(&postponed_path(staged))
}

pub fn is_topmost_opaque(trees: &Trees, directory: &Path) -> bool {
    trees.locate(directory).is_some_and(|(root, within)| {
        matches!(root.upper.directory(within), Ok(own) if hides_host(false, own.as_ref()))
            && matches!(root.upper.hides_host_above(within), Ok(false))
    })
}
