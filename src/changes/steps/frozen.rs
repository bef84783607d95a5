//! A copy, beside the steps, of the snapshot that a box in memory shows if it does not follow.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use crate::changes::base::snapshot::Snapshot;
use crate::changes::format;
use crate::common::atomic::Draft;
use crate::common::error::{Context, Result};
use crate::common::text::show;
use crate::overlay::{StagedBox, StoreKind};

pub fn save(staged: &StagedBox) -> Result<()> {
    let [own, saved] = [staged.records_dir(), staged.steps_dir()].map(|it| Snapshot::file_in(&it));
    if staged.follows() || staged.store_kind() != StoreKind::Memory || !own.exists() {
        return format::remove(&saved);
    }
    let stamp = |file: &Path| fs::metadata(file).and_then(|it| Ok((it.len(), it.modified()?)));
    match stamp(&own).ok() == stamp(&saved).ok() {
        true => Ok(()),
        false => copy(&own, &saved),
    }
}

/// Says whether there was one.
pub fn restore(staged: &StagedBox) -> Result<bool> {
    let [own, saved] = [staged.records_dir(), staged.steps_dir()].map(|it| Snapshot::file_in(&it));
    match Snapshot::load(&staged.steps_dir())?.is_empty() {
        true => Ok(false),
        false => copy(&saved, &own).map(|()| true),
    }
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    let copy = || {
        let (mut source, draft) = (File::open(from)?, Draft::new(to)?);
        io::copy(&mut source, &mut draft.file())?;
        draft.file().set_modified(source.metadata()?.modified()?)?;
        draft.publish()
    };
    copy().with_context(|| format!("cannot write {}", show(to)))
}
