//! Removes from an idle box the entries that change nothing, so that the next run sees the host's files there.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::base::base_index::{Base, Layer, Record};
use super::base::runs::Runs;
use super::base::version::BaseContents;
use super::change::UnitKind;
use super::database::files_of;
use super::format;
use super::plan::outline::Outline;
use super::plan::scan_upper::Item;
use super::reopen::reopen_postponed;
use super::settle_snapshot::settle_snapshot;
use super::upper_editor::Editor;
use crate::common::error::Result;
use crate::common::tree::{FileKind, Node};
use crate::git::layout::in_git_dir;
use crate::overlay::StagedBox;

/// A file that a run touched, or wrote again with the same bytes. It stays in the box for the
/// sake of its mtime, which build tools go by, until the host's file changes.
#[derive(Serialize, Deserialize)]
struct TouchedFile {
    #[serde(with = "format::path")]
    path: PathBuf,
    host: Node,
}

fn touched_files_path(staged: &StagedBox) -> PathBuf {
    staged.records_dir().join("echoes")
}

/// Whether the host has changed a file that the box has an unchanged copy of.
pub fn has_stale_copy(staged: &StagedBox) -> bool {
    let is_stale = |touched: &TouchedFile| {
        Node::at(rustix::fs::CWD, &touched.path).ok() != Some(Some(touched.host))
    };
    format::read::<Vec<TouchedFile>>(&touched_files_path(staged)).map_or(true, |touched_files| {
        touched_files.iter().flatten().any(is_stale)
    })
}

/// Records every base that is still missing, and prunes. No run may be live.
pub fn tidy(staged: &StagedBox, runs: &mut Runs) -> Result<()> {
    tidy_and_outline(staged, runs).map(drop)
}

/// The same, with the box's outlines if it was read and nothing had to be pruned.
pub fn tidy_and_outline(staged: &StagedBox, runs: &mut Runs) -> Result<Option<Vec<Outline>>> {
    reopen_postponed(staged)?;
    let layers = Layer::all_of(staged);
    let mut unchanged = None;
    if !staged.is_untouched() || layers.iter().any(|layer| layer.base_index.exists()) {
        let base_contents = BaseContents::of(staged);
        let outlines = layers
            .into_iter()
            .map(|layer| Outline::of(staged, layer, runs, &base_contents));
        let mut outlines = outlines.collect::<Result<Vec<_>>>()?;
        let keeps_touched = outlines.iter().any(|outline| !outline.changes.is_empty());
        let (mut touched_files, mut was_pruned) = (Vec::new(), false);
        for outline in &mut outlines {
            outline.scan.save_for_good()?;
        }
        settle_snapshot(staged, &outlines)?;
        for outline in &outlines {
            // A root that is gone may only be unmounted.
            if outline.scan.host.exists() {
                was_pruned |= prune(staged, outline, keeps_touched.then_some(&mut touched_files))?;
                was_pruned |= super::keep_objects::keep_objects(staged, outline);
                was_pruned |= hide_future_sidecars(staged, outline)?;
            }
        }
        match touched_files.is_empty() {
            true => format::remove(&touched_files_path(staged))?,
            false => format::write(&touched_files_path(staged), &touched_files)?,
        }
        unchanged = (!was_pruned).then_some(outlines);
    } else {
        settle_snapshot(staged, &[])?;
    }
    runs.settled = true;
    runs.save(staged).map(|()| unchanged)
}

/// Says whether there was anything to prune.
fn prune(
    staged: &StagedBox,
    outline: &Outline,
    mut touched_files: Option<&mut Vec<TouchedFile>>,
) -> Result<bool> {
    let scan = &outline.scan;
    // Deepest first, so that a directory is judged after all that is beneath it.
    let mut last_kept: Option<&Path> = None;
    let mut spare: Vec<Arc<Path>> = Vec::new();
    let mut vanished = Vec::new();
    let mut changed = outline
        .changes
        .iter()
        .rev()
        .map(|change| &change.path)
        .peekable();
    for item in scan.items.iter().rev() {
        let path = item.path();
        // Most items are changes, in the same order, which saves searching for them.
        let mut is_kept = changed.next_if(|next| Arc::ptr_eq(next, path)).is_some()
            || last_kept.is_some_and(|kept| kept.starts_with(path))
            || is_pending(outline, path);
        if !is_kept
            && let (Some(touched_files), Some(host)) =
                (&mut touched_files, touched_only(outline, item))
        {
            let path = scan.host.path.join(path);
            touched_files.push(TouchedFile { path, host });
            is_kept = true;
        }
        if is_kept {
            last_kept = Some(path);
            vanished.extend(item.vanished.then_some(path));
        } else {
            while spare.pop_if(|beneath| beneath.starts_with(path)).is_some() {}
            spare.push(path.clone());
        }
    }
    if spare.is_empty() && vanished.is_empty() {
        return Ok(false);
    }
    let mut editor = Editor::open(staged, &scan.layer)?;
    // A whiteout over a directory is no deletion of what the host has put there.
    for path in &vanished {
        editor
            .base_index
            .records
            .get_mut(path)
            .into_iter()
            .for_each(|record| record.sealed = true);
    }
    if !vanished.is_empty() {
        editor.base_index.save()?;
    }
    vanished
        .iter()
        .rev()
        .try_for_each(|path| editor.delete(path))?;
    editor.release(&spare)?;
    editor.finish().map(|()| true)
}

fn is_pending(outline: &Outline, path: &Path) -> bool {
    let git_dirs = &outline.indivisible;
    let is_git_dir = |up| git_dirs.binary_search_by(|found| (**found).cmp(up)).is_ok();
    !outline.within(path).is_empty() || (!git_dirs.is_empty() && path.ancestors().any(is_git_dir))
}

fn touched_only(outline: &Outline, item: &Item) -> Option<Node> {
    let is_git_data = || in_git_dir(&outline.scan.host.path, item.path());
    let host = item.host.filter(|host| host.kind == FileKind::File)?;
    (item.boxed?.mtime != host.mtime && item.base().version()?.node == host && !is_git_data())
        .then_some(host)
}

/// In an idle box, hides the sidecars that the host may yet make, so that no later run finds one of
/// them beside its own main file. Says whether it changed the box.
fn hide_future_sidecars(staged: &StagedBox, outline: &Outline) -> Result<bool> {
    let scan = &outline.scan;
    let is_on_host = |path: &Path| matches!(scan.host_node(path), Ok(Some(_)));
    let mains = (outline.wholes.iter())
        .filter(|(kind, main)| *kind == UnitKind::Database && is_on_host(main));
    let files = mains.flat_map(|(_, main)| files_of(main));
    let absent: Vec<_> = files
        .filter(|path| scan.item(path).is_none() && !is_on_host(path))
        .collect();
    if absent.is_empty() {
        return Ok(false);
    }
    let mut editor = Editor::open(staged, &scan.layer)?;
    for path in &absent {
        let record = Record {
            sealed: true,
            ..Record::new(path, Base::Absent)
        };
        editor.base_index.records.insert(path.clone(), record);
    }
    editor.base_index.save()?;
    absent.iter().try_for_each(|path| editor.delete(path))?;
    editor.finish().map(|()| true)
}
