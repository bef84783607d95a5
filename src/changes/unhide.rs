//! Forgetting that a path was hidden, once a run is to see it.

use std::path::{Path, PathBuf};

use super::base::runs::Runs;
use super::base::snapshot::{Entry, Snapshot};
use super::base::version::Version;
use super::steps::{Delta, Log};
use super::upper::{Seen, Upper};
use crate::common::error::{Context, Result};
use crate::common::tree::Tree;
use crate::overlay::{Root, StagedBox};

/// For a run that is about to start. A path stays hidden if the box has, or could be rewound to,
/// anything there or in its way, since a run that could not see the host's file made that.
pub fn unhide(staged: &mut StagedBox, is_shown: impl Fn(&Path) -> bool) -> Result<()> {
    for root in staged.roots().to_vec() {
        let shown = root
            .hidden
            .iter()
            .filter(|it| is_shown(&root.host.join(it)));
        let shown: Vec<_> = shown.collect();
        if !shown.is_empty() && !staged.is_live() {
            let free = give_bases(staged, &root, &shown)?;
            staged.forget_hidden(&root.host, &free)?;
        }
    }
    Ok(())
}

/// Returns the paths that the box has never touched.
fn give_bases(staged: &StagedBox, root: &Root, paths: &[&PathBuf]) -> Result<Vec<PathBuf>> {
    let (upper, host) = (Upper::open(root)?, Tree::open(&root.host)?);
    let (log, since) = (
        Log::load(&staged.steps_dir())?,
        Runs::load(staged)?.first_start(),
    );
    let steps = log.steps.iter().filter(|step| step.time >= since);
    let deltas: Vec<_> = steps.flat_map(|step| &step.deltas).collect();
    let (mut snapshot, mut free) = (Snapshot::load(&staged.records_dir())?, Vec::new());
    for &path in paths {
        let absolute = root.host.join(path);
        // Steps leave out what is hidden, but not the removal of a directory above it.
        let removes_it = |delta: &&Delta| {
            let is_directory = |it: &Version| it.node.is_directory();
            absolute.starts_with(&delta.path)
                && !delta.after.own.version().is_some_and(is_directory)
                && delta.path != absolute
        };
        if !matches!(upper.look_up(path), Ok(Seen::Host)) || deltas.iter().any(removes_it) {
            continue;
        }
        // A scan passed over it, which would read as its absence.
        let node = host.node(path).with_context(|| host.cannot("read", path))?;
        if let Some(node) = node.filter(|_| snapshot.entry(&absolute).is_none()) {
            snapshot.set(&absolute, Some(Entry::new(Version::new(node, None).into())));
        }
        free.push(path.clone());
    }
    snapshot.save().map(|()| free)
}
