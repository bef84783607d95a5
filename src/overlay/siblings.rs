//! What the boxes of one project share: a directory for the contents of files.

use std::fs;
use std::path::{Path, PathBuf};

use super::BoxName;
use super::store::{self, Store};
use crate::common::dirs::Dirs;

pub fn contents_dir(dirs: &Dirs, project: &Path) -> PathBuf {
    dirs.contents().join(store::key(project))
}

/// Those of every project.
pub fn contents_dirs(dirs: &Dirs) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(dirs.contents()).into_iter().flatten();
    entries.flatten().map(|entry| entry.path())
}

/// Where a box's steps are. They outlast it.
pub fn steps_dir(dirs: &Dirs, project: &Path, name: &BoxName) -> PathBuf {
    dirs.steps().join(store::entry_name(project, name))
}

/// Those of every box.
pub fn steps_dirs(dirs: &Dirs) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(dirs.steps()).into_iter().flatten();
    entries.flatten().map(|entry| entry.path())
}

/// Those of the boxes that use a directory of contents.
pub fn steps_dirs_using(dirs: &Dirs, contents_dir: &Path) -> impl Iterator<Item = PathBuf> {
    let name = |path: &Path| {
        path.file_name()
            .unwrap_or_default()
            .as_encoded_bytes()
            .to_vec()
    };
    let key = name(contents_dir);
    steps_dirs(dirs).filter(move |steps| name(steps).starts_with(&key))
}

/// It takes no lock.
pub fn exists(dirs: &Dirs, project: &Path, name: &BoxName) -> bool {
    let stores = Store::existing(dirs).unwrap_or_default();
    stores
        .iter()
        .any(|store| store.place_of(project, name).exists())
}

/// The records of each box that uses a directory of contents. No box is locked.
pub fn records_dirs(dirs: &Dirs, contents_dir: &Path) -> Option<Vec<PathBuf>> {
    let key = contents_dir.file_name()?.as_encoded_bytes();
    let is_its = |it: &PathBuf| {
        it.file_name()
            .is_some_and(|it| it.as_encoded_bytes().starts_with(key))
    };
    let stores = Store::existing(dirs).ok()?;
    let boxes = stores.iter().flat_map(Store::entries).filter(is_its);
    Some(boxes.map(|dir| dir.join("records")).collect())
}

/// The names of the project's boxes that have, or had when they were last used, a live run.
pub fn live_siblings(dirs: &Dirs, project: &Path) -> Vec<BoxName> {
    let records = records_dirs(dirs, &contents_dir(dirs, project)).unwrap_or_default();
    let name_if_live = |records: PathBuf| {
        fs::read_dir(records.with_file_name("runs"))
            .ok()?
            .next()?
            .ok()?;
        let (_, name) = records.parent()?.file_name()?.to_str()?.split_once('-')?;
        name.parse().ok()
    };
    records.into_iter().filter_map(name_if_live).collect()
}
