//! Work that runs left in scratch space, saved on disk so that it outlasts them. The box lists
//! what is new since its last commit, which is what a whole revert drops.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::kept::{self, Kept};
use super::name::BoxName;
use super::staged_box::StagedBox;
use crate::common::dirs;
use crate::common::error::{OrLog, Result};
use crate::common::stored;

const FORMAT: u32 = 1;
const SAVED: &str = "saved.json";

/// A file that lists paths of a run's view.
#[derive(Serialize, Deserialize)]
struct List {
    version: u32,
    #[serde(with = "stored::paths")]
    paths: Vec<PathBuf>,
}

pub(super) fn read_list(file: &Path) -> Vec<PathBuf> {
    let list = stored::read::<List>(file, FORMAT).or_log("a list of paths is taken for empty");
    list.flatten().map(|list| list.paths).unwrap_or_default()
}

pub(super) fn add_to_list(file: &Path, path: &Path) -> Result<()> {
    let mut paths = stored::read::<List>(file, FORMAT)?.map_or_else(Vec::new, |list| list.paths);
    if paths.iter().any(|known| known == path) {
        return Ok(());
    }
    paths.push(path.to_owned());
    let version = FORMAT;
    stored::write(file, &List { version, paths })
}

impl Kept {
    /// Each path that runs in a box left, with where it is now.
    pub fn saved(&self, name: &BoxName) -> Vec<(PathBuf, PathBuf)> {
        let paths = read_list(&self.work(name).join(SAVED)).into_iter();
        let places = paths.map(|path| (path.clone(), self.place_of_saved(name, &path)));
        places
            .filter(|(_, stored)| stored.symlink_metadata().is_ok())
            .collect()
    }

    /// One name for each path, so that no symlink of a run's lies on the way to another's.
    pub fn place_of_saved(&self, name: &BoxName, path: &Path) -> PathBuf {
        let short = &super::store::key(path)[..8];
        (self.work(name).join(short)).join(path.file_name().unwrap_or_default())
    }

    pub fn work(&self, name: &BoxName) -> PathBuf {
        self.dir().join("work").join(name.to_string())
    }
}

impl StagedBox {
    /// Notes that `path` is about to be saved, and returns where to.
    pub fn begin_saving(&self, path: &Path) -> Result<PathBuf> {
        let kept = self.kept();
        let stored = kept.place_of_saved(self.name(), path);
        kept.create()?;
        stored.parent().map_or(Ok(()), dirs::create_private)?;
        if stored.symlink_metadata().is_err() {
            add_to_list(&self.dir().join(SAVED), path)?;
        }
        add_to_list(&kept.work(self.name()).join(SAVED), path)?;
        Ok(stored)
    }

    pub fn newly_saved(&self) -> Vec<PathBuf> {
        read_list(&self.dir().join(SAVED))
    }

    /// From now on, no revert drops what has been saved so far.
    pub fn settle_saved(&self) {
        dirs::remove_if_possible(self.dir().join(SAVED));
    }

    pub fn drop_newly_saved(&self) -> Result<()> {
        let (kept, paths) = (self.kept(), self.newly_saved());
        for path in &paths {
            let stored = kept.place_of_saved(self.name(), path);
            stored.parent().map_or(Ok(()), kept::remove)?;
        }
        match paths.is_empty() || !kept.saved(self.name()).is_empty() {
            true => Ok(()),
            false => kept::remove(&kept.work(self.name())),
        }
    }
}
