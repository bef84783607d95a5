//! Work that runs left in scratch space, saved on disk so that it outlasts them. The box lists
//! what is new since its last commit, which is what a whole revert drops.
//!
//! ```text
//! work/BOX/saved.json    the paths
//! work/BOX/KEY/NAME      what was last left at one of them
//! work/BOX/KEY/N/NAME    what was there before, from 1 on
//! ```

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::kept::{self, Kept};
use super::name::BoxName;
use super::overlap::{Overlap, overlap};
use super::staged_box::{StagedBox, is_empty};
use crate::common::dirs::{self, Dirs};
use crate::common::error::{Context, OrLog, Result};
use crate::common::stored;
use crate::common::text::show;
use crate::common::tree::split;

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

fn remove_from_list(file: &Path, path: &Path) -> Result<()> {
    let Some(mut list) = stored::read::<List>(file, FORMAT)? else {
        return Ok(());
    };
    list.paths.retain(|known| known != path);
    stored::write(file, &list)
}

impl Kept {
    /// Each path that runs in a box left, with where it is now.
    pub fn saved(&self, name: &BoxName) -> Vec<(PathBuf, PathBuf)> {
        let places = self.places_of_saved(name);
        let holds_something = |stored: &Path| {
            (stored.symlink_metadata()).is_ok_and(|it| !it.is_dir() || !is_empty(stored))
        };
        places
            .filter(|(_, stored)| holds_something(stored))
            .collect()
    }

    /// Those that are put back for the box's runs.
    pub fn restorable(&self, name: &BoxName, home: &Path) -> Vec<(PathBuf, PathBuf)> {
        let comes_back = |(path, stored): &(PathBuf, PathBuf)| {
            let in_home = path.strip_prefix(home).unwrap_or(Path::new(""));
            // Programs obey what they find under these, and a later run may be trusted with more.
            let is_dotted = (in_home.iter()).any(|name| name.as_encoded_bytes().starts_with(b"."));
            !is_dotted && stored.symlink_metadata().is_ok_and(|it| it.is_dir()) && !is_empty(stored)
        };
        self.places_of_saved(name).filter(comes_back).collect()
    }

    /// Those that hold something which the box `other` lacks.
    pub fn saved_beyond(&self, name: &BoxName, other: Option<&BoxName>) -> Vec<(PathBuf, PathBuf)> {
        let mut saved = self.saved(name);
        saved.retain(|(path, stored)| {
            let theirs = other.map(|other| self.place_of_saved(other, path));
            theirs.is_none_or(|theirs| overlap(stored, &theirs) != Overlap::Contained)
        });
        saved
    }

    /// For once the box `name` is gone: drops its copies of what `origin` has too.
    pub(super) fn drop_duplicates(
        &self,
        dirs: &Dirs,
        name: &BoxName,
        origin: &BoxName,
    ) -> Result<()> {
        let staged = StagedBox::open(dirs, self.project(), origin)?;
        for (path, stored) in self.places_of_saved(name) {
            if overlap(&stored, &self.place_of_saved(origin, &path)) == Overlap::Contained {
                // The copy was committed, so no revert may take the one that is left.
                (staged.iter())
                    .try_for_each(|it| remove_from_list(&it.dir().join(SAVED), &path))?;
                kept::remove(&stored)?;
                // It stays if it has earlier versions.
                let _ = fs::remove_dir(split(&stored).0);
            }
        }
        self.tidy_work(name)
    }

    /// Each path that has earlier versions, with the directory in which they are numbered.
    pub fn earlier_saved(&self, name: &BoxName) -> Vec<(PathBuf, PathBuf)> {
        let versions = |(path, stored): (PathBuf, PathBuf)| {
            let directory = split(&stored).0;
            let has_some = dirs::entries(directory).any(|it| it.path() != stored);
            has_some.then(|| (path, directory.to_owned()))
        };
        self.places_of_saved(name).filter_map(versions).collect()
    }

    fn places_of_saved(&self, name: &BoxName) -> impl Iterator<Item = (PathBuf, PathBuf)> {
        let paths = read_list(&self.work(name).join(SAVED)).into_iter();
        paths.map(move |path| (path.clone(), self.place_of_saved(name, &path)))
    }

    /// One name for each path, so that no symlink of a run's lies on the way to another's.
    pub fn place_of_saved(&self, name: &BoxName, path: &Path) -> PathBuf {
        let short = &super::store::key(path)[..8];
        (self.work(name).join(short)).join(path.file_name().unwrap_or_default())
    }

    pub fn work(&self, name: &BoxName) -> PathBuf {
        self.dir().join("work").join(name.to_string())
    }

    /// Removes the box's list once nothing is saved beside it.
    fn tidy_work(&self, name: &BoxName) -> Result<()> {
        let work = self.work(name);
        match dirs::list(&work)?.iter().all(|it| it.ends_with(SAVED)) {
            true => kept::remove(&work),
            false => Ok(()),
        }
    }
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// Makes what is stored the newest of the earlier versions, and returns where that is.
fn set_aside(stored: &Path) -> Result<PathBuf> {
    let (directory, name) = split(stored);
    let rename = || {
        let mut number = 1u64;
        while exists(&directory.join(number.to_string())) {
            number += 1;
        }
        let version = directory.join(number.to_string());
        fs::create_dir(&version)?;
        fs::rename(stored, version.join(name))?;
        io::Result::Ok(version.join(name))
    };
    rename().with_context(|| format!("cannot set {} aside", show(stored)))
}

impl StagedBox {
    /// Notes that `path` is about to be saved from `source`, and returns where to. Nothing that is
    /// there afterwards would be replaced.
    pub fn begin_saving(&self, path: &Path, source: &Path) -> Result<PathBuf> {
        let kept = self.kept();
        let stored = kept.place_of_saved(self.name(), path);
        kept.create()?;
        stored.parent().map_or(Ok(()), dirs::create_private)?;
        if is_empty(split(&stored).0) {
            add_to_list(&self.dir().join(SAVED), path)?;
        } else if exists(&stored) && overlap(source, &stored) == Overlap::Replaces {
            set_aside(&stored)?;
        }
        add_to_list(&kept.work(self.name()).join(SAVED), path)?;
        Ok(stored)
    }

    /// For what a run has removed. Returns where it is kept, if anything was left in it.
    pub fn retire_saved(&self, path: &Path) -> Result<Option<PathBuf>> {
        let kept = self.kept();
        let stored = kept.place_of_saved(self.name(), path);
        if fs::remove_dir(&stored).is_err() {
            return exists(&stored).then(|| set_aside(&stored)).transpose();
        }
        // It stays if it has earlier versions.
        if fs::remove_dir(split(&stored).0).is_ok() {
            remove_from_list(&self.dir().join(SAVED), path)?;
        }
        kept.tidy_work(self.name()).map(|()| None)
    }

    pub fn newly_saved(&self) -> Vec<PathBuf> {
        read_list(&self.dir().join(SAVED))
    }

    /// From now on, no revert drops what has been saved so far.
    pub fn settle_saved(&self) {
        dirs::remove_if_possible(self.dir().join(SAVED));
    }

    /// The same for one path.
    pub fn settle_saved_at(&self, path: &Path) -> Result<()> {
        remove_from_list(&self.dir().join(SAVED), path)
    }

    pub fn drop_newly_saved(&self) -> Result<()> {
        let (kept, paths) = (self.kept(), self.newly_saved());
        for path in &paths {
            let stored = kept.place_of_saved(self.name(), path);
            stored.parent().map_or(Ok(()), kept::remove)?;
        }
        match paths.is_empty() {
            true => Ok(()),
            false => kept.tidy_work(self.name()),
        }
    }
}
