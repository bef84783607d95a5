//! Trimming a box's snapshot of the host once its runs are over.

use std::path::Path;

use super::base::base_index::Base;
use super::base::snapshot::{Entry, Snapshot};
use super::plan::outline::Outline;
use crate::common::error::Result;
use crate::overlay::StagedBox;

/// A box that does not follow keeps all of it. One that does will see the host as it is at its
/// next start, and needs only the state of the repositories in which it has work pending.
/// The `outlines` have their final bases, in the base index too.
pub fn settle_snapshot(staged: &StagedBox, outlines: &[Outline]) -> Result<()> {
    let mut snapshot = Snapshot::load(&staged.records_dir())?;
    let mut git_dirs = Vec::new();
    for Outline {
        scan, repositories, ..
    } in outlines
        .iter()
        .filter(|_| !snapshot.is_empty())
        .collect::<Vec<_>>()
    {
        git_dirs.extend(repositories.iter().map(|(_, it)| &it.git_dir));
        for item in &scan.items {
            let path = scan.host.path.join(item.path());
            let is_recorded = snapshot.entry(&path).is_some()
                || (!staged.follows() && !snapshot.is_in_ignored_directory(&path));
            if is_recorded && matches!(item.base(), Base::Absent | Base::Known(_)) {
                let entry = Entry {
                    replaces_host_lines: item.replaces_host_lines,
                    ..Entry::new(item.base().clone())
                };
                snapshot.set(&path, Some(entry));
            }
        }
    }
    let is_pending = |path: &Path| {
        outlines.iter().any(|outline| {
            let within = path.strip_prefix(&outline.scan.host.path);
            within.is_ok_and(|within| !outline.within(within).is_empty())
        })
    };
    snapshot.compact(|path, entry| {
        entry.replaces_host_lines = entry.replaces_host_lines && is_pending(path);
        !staged.follows()
            || entry.replaces_host_lines
            || git_dirs.iter().any(|git_dir| path.starts_with(git_dir))
    })
}
