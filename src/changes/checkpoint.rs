//! Checkpoints, and comparisons between two boxes. A checkpoint is a named step; one that an older
//! safebox made is a copy of the box.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags};

use super::base::base_index::{Layer, Record};
use super::base::runs::Runs;
use super::base::version::BaseContents;
use super::change::{Change, Kind};
use super::copy::copy_tree;
use super::plan::outline::Outline;
use super::plan::scan_upper::UpperScan;
use super::plan::{ChangePlan, shown};
use super::side::Side;
use super::steps::{checkpoints, copies_dir, is_copied_checkpoint, no_such_checkpoint};
use super::tidy::tidy;
use super::{format, steps};
use crate::common::dirs::create_private;
use crate::common::error::{Context, Result};
use crate::common::text::show;
use crate::git::layout::inert_class;
use crate::overlay::{BoxName, Root, StagedBox, remove_tree};

fn layer_in(directory: &Path, root: &Root) -> Layer {
    let upper = directory.join(root.key());
    Layer {
        base_index: upper.with_added_extension("ledger"),
        root: Root {
            upper,
            ..root.clone()
        },
    }
}

/// A fresh directory in the box that nothing reads.
fn draft(staged: &StagedBox) -> Result<PathBuf> {
    let draft = staged.records_dir().join("draft");
    remove_tree(&draft).with_context(|| format!("cannot remove {}", show(&draft)))?;
    create_private(&draft).map(|()| draft)
}

pub fn delete_checkpoint(staged: &StagedBox, name: &BoxName) -> Result<()> {
    let place = find(staged, name)?;
    match is_copied_checkpoint(staged, name) {
        true => staged.throw_away(&place),
        false => steps::forget_name(staged, name),
    }
}

fn find(staged: &StagedBox, name: &BoxName) -> Result<PathBuf> {
    let known = checkpoints(staged)?;
    let place = known
        .contains(name)
        .then(|| copies_dir(staged).join(name.as_str()));
    place.ok_or_else(|| no_such_checkpoint(name, &known))
}

/// The checkpoint's layers, with an empty one for each root that was staged later.
fn layers(staged: &StagedBox, name: &BoxName) -> Result<Vec<Layer>> {
    let place = find(staged, name)?;
    let layers = staged.roots().iter().map(|root| layer_in(&place, root));
    let ready = layers.map(|layer| create_private(&layer.root.upper).map(|()| layer));
    ready.collect()
}

/// Makes the box what it was at a checkpoint, which stays.
pub fn revert_to(staged: &StagedBox, name: &BoxName) -> Result<()> {
    staged.require_idle("revert")?;
    let saved = layers(staged, name)?;
    let draft = draft(staged)?;
    let failure = || format!("cannot revert to checkpoint {name}");
    for layer in &saved {
        copy_tree(&layer.root.upper, &draft.join(layer.root.key()), &())
            .inspect_err(|_| drop(remove_tree(&draft)))
            .with_context(failure)?;
    }
    let mut runs = Runs::load(staged)?;
    runs.unsettle(staged);
    for (own, saved) in Layer::all_of(staged).iter().zip(&saved) {
        let mut records: Vec<Record> = format::read(&saved.base_index)?.unwrap_or_default();
        records
            .iter_mut()
            .for_each(|record| record.committed_live = false);
        let (copy, empty) = (
            draft.join(own.root.key()),
            draft.join(format!("{}.old", own.root.key())),
        );
        let swap = |other: &Path| {
            fs::set_permissions(other, fs::metadata(&own.root.upper)?.permissions())?;
            let flags = RenameFlags::EXCHANGE;
            std::io::Result::Ok(rustix::fs::renameat_with(
                CWD,
                other,
                CWD,
                &own.root.upper,
                flags,
            )?)
        };
        // By way of an empty upper, so that no upper is ever beside another's base index.
        create_private(&empty)?;
        swap(&empty).with_context(failure)?;

        own.write_records(records.iter())?;
        swap(&copy).with_context(failure)?;
    }
    staged.throw_away(&draft)?;
    shown::forget(staged)?;
    tidy(staged, &mut runs).inspect(|()| staged.note_risk())
}

impl ChangePlan {
    /// From the box at a checkpoint to the box now. It is for showing, not for committing.
    pub fn since(staged: &StagedBox, checkpoint: &BoxName) -> Result<Self> {
        let earlier = scans(staged, layers(staged, checkpoint)?)?;
        Self::between(earlier, staged)
    }

    /// The same from another box of the project to this one.
    pub fn against(staged: &StagedBox, other: &StagedBox) -> Result<Self> {
        Self::between(scans(other, Layer::all_of(other))?, staged)
    }

    fn between(mut from: Vec<UpperScan>, staged: &StagedBox) -> Result<Self> {
        let mut outlines = Vec::new();
        for to in scans(staged, Layer::all_of(staged))? {
            let from = from
                .extract_if(.., |from| from.host.path == to.host.path)
                .next();
            let changes = compare(&to, from.as_ref(), Some(&to));
            outlines.push((to, changes));
        }
        for from in from {
            let changes = compare(&from, Some(&from), None);
            outlines.push((from, changes));
        }
        let outlines = outlines.into_iter().map(|(scan, changes)| Outline {
            scan,
            changes,
            repositories: Vec::new(),
            indivisible: Vec::new(),
            wholes: Vec::new(),
        });
        let mut plan = Self::from_outlines(staged, outlines.collect(), &BaseContents::of(staged));
        plan.changes
            .iter_mut()
            .for_each(|change| change.runs_on_host = None);
        Ok(plan)
    }
}

fn scans(staged: &StagedBox, layers: Vec<Layer>) -> Result<Vec<UpperScan>> {
    let (runs, base_contents) = (Runs::load(staged)?, BaseContents::of(staged));
    let scans = layers
        .into_iter()
        .map(|layer| UpperScan::take(staged, layer, &runs, &base_contents));
    scans.collect()
}

/// A box that has not staged `root` sees the host there.
fn compare(root: &UpperScan, from: Option<&UpperScan>, to: Option<&UpperScan>) -> Vec<Change> {
    let items = from.iter().chain(&to).flat_map(|scan| &scan.items);
    let paths: BTreeSet<_> = items.map(|item| item.path()).collect();
    let changes = paths.into_iter().filter_map(|path| {
        let view = |scan: Option<&UpperScan>| match scan {
            Some(scan) => scan.view(path),
            None => root.host_side(root.item(path)?),
        };
        let (old, new) = (view(from), view(to));
        if inert_class(&root.host.path.join(path)).is_some()
            || Side::are_same(old.as_ref(), new.as_ref())
        {
            return None;
        }
        let has_same_contents = old
            .as_ref()
            .zip(new.as_ref())
            .is_some_and(|(a, b)| a.has_contents_of(b));
        let change = Change::new(&root.host.path, path, old, new);
        let kind = if has_same_contents {
            Kind::Mode
        } else {
            change.kind
        };
        Some(Change { kind, ..change })
    });
    changes.collect()
}
