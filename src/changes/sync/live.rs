//! Choosing how to write to a live run's files: through its overlay or in its work copy.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::copy_writer::CopyWriter;
use super::live_writer::LiveWriter;
use super::mount::{Mount, Through, Watcher};
use super::writer::BoxWriter;
use crate::changes::work_copy::WorkCopy;
use crate::common::error::OrLog;
use crate::common::sync::lock;
use crate::overlay::StagedBox;

pub fn writer_for<'a>(
    mounts: &'a [Mount],
    staged: &StagedBox,
    watch: Watcher<'a>,
) -> Box<dyn BoxWriter + 'a> {
    match copy_behind(mounts) {
        Some(copy) => Box::new(CopyWriter {
            copy: lock(copy),
            watch,
        }),
        None => Box::new(LiveWriter {
            mounts,
            records_dir: staged.records_dir(),
            watch,
        }),
    }
}

/// Gives a work copy what an overlay would show by itself, at each path and perhaps beneath it.
/// Returns those that are worth another try.
pub fn show_host<'a>(
    mounts: &[Mount],
    paths: impl Iterator<Item = (&'a Path, bool)>,
) -> BTreeMap<PathBuf, bool> {
    let Some(mut copy) = copy_behind(mounts).map(lock) else {
        return BTreeMap::new();
    };
    let is_in_use = |&(path, is_deep): &(&Path, bool)| {
        let updated = copy
            .part_holding(path)
            .map_or(Ok(()), |mut part| part.update(path, is_deep));
        let is_in_use =
            matches!(&updated, Err(error) if error.kind() == std::io::ErrorKind::WouldBlock);
        updated.or_log("the run's copy keeps an older version");
        is_in_use
    };
    let in_use = paths
        .filter(is_in_use)
        .map(|(path, is_deep)| (path.to_owned(), is_deep))
        .collect();
    copy.save().or_log("the copy's index lags");
    in_use
}

/// What a work copy still has in these directories, though the host has deleted it.
pub fn deleted_by_host(mounts: &[Mount], directories: &[PathBuf]) -> Vec<PathBuf> {
    let Some(mut copy) = copy_behind(mounts).map(lock) else {
        return Vec::new();
    };
    let deleted = directories.iter().filter_map(|directory| {
        (copy.part_holding(directory)?.deleted_by_host(directory))
            .or_log("the run's copy may keep a deleted file")
    });
    deleted.flatten().collect()
}

fn copy_behind(mounts: &[Mount]) -> Option<&Mutex<WorkCopy>> {
    match &mounts.first()?.through {
        Through::Overlay(_) => None,
        Through::Copy(copy) => Some(copy),
    }
}
