//! What the boxes of one project share: a directory for the contents of files.

use std::fs;
use std::path::{Path, PathBuf};

use super::BoxName;
use super::store::{self, Store};
use crate::common::dirs::{self, Dirs};
use crate::common::error::{OrLog, Result};
use crate::common::tree::split;

pub fn contents_dir(dirs: &Dirs, project: &Path) -> PathBuf {
    dirs.contents().join(store::key(project))
}

/// Where a box's steps are. They outlast it.
pub fn steps_dir(dirs: &Dirs, project: &Path, name: &BoxName) -> PathBuf {
    dirs.steps().join(store::entry_name(project, name))
}

/// It takes no lock.
pub fn exists(dirs: &Dirs, project: &Path, name: &BoxName) -> bool {
    let stores = Store::existing(dirs)
        .or_log("no boxes are known")
        .unwrap_or_default();
    stores
        .iter()
        .any(|store| store.place_of(project, name).exists())
}

/// The names of the project's boxes that have, or had when they were last used, a live run.
pub fn live_siblings(dirs: &Dirs, project: &Path) -> Vec<BoxName> {
    let records = records_dirs(dirs, &contents_dir(dirs, project))
        .or_log("no other boxes are known")
        .unwrap_or_default();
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

/// The steps of each box that uses a directory of contents.
pub fn steps_dirs_using(dirs: &Dirs, contents_dir: &Path) -> Result<Vec<PathBuf>> {
    of_same_project(&dirs.steps(), contents_dir)
}

/// The same for their records. No box is locked.
pub fn records_dirs(dirs: &Dirs, contents_dir: &Path) -> Result<Vec<PathBuf>> {
    let mut records = Vec::new();
    for store in Store::existing(dirs)? {
        let boxes = of_same_project(&store.path, contents_dir)?;
        records.extend(boxes.iter().map(|dir| dir.join("records")));
    }
    Ok(records)
}

/// The entries of `directory` whose names start with the project's key.
fn of_same_project(directory: &Path, contents_dir: &Path) -> Result<Vec<PathBuf>> {
    let key = split(contents_dir).1.as_encoded_bytes();
    let mut found = dirs::list(directory)?;
    found.retain(|path| split(path).1.as_encoded_bytes().starts_with(key));
    Ok(found)
}
