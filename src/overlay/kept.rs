//! What a project keeps of its runs, on disk and out of the host's programs' way.
//!
//! ```text
//! kept/PROJECT/project.json
//! kept/PROJECT/layers/KEY/    a cache or an installation: place.json, and layer/
//! kept/PROJECT/plain/KEY/     the same for runs that mount nothing: place.json, and files/
//! kept/PROJECT/plain-BOX/     a copy of plain/ for a temporary box
//! kept/PROJECT/work/BOX/      what was saved from scratch space
//! ```
//!
//! A run sees a cache as the box's upper, over the project's layer, over the host's directory.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::name::BoxName;
use super::remove::remove_tree;
use super::store::key;
use crate::common::dirs::{self, Dirs};
use crate::common::error::{Context, OrLog, Result};
use crate::common::stored;
use crate::common::text::show;

const FORMAT: u32 = 1;
pub(super) const PLACE: &str = "place.json";
const PROJECT: &str = "project.json";

/// Says which path a directory's key stands for.
#[derive(Serialize, Deserialize)]
struct Label {
    version: u32,
    #[serde(with = "stored::path")]
    path: PathBuf,
}

pub struct Kept {
    dir: PathBuf,
    project: PathBuf,
    /// The box whose own copy of `plain/` is meant.
    borrower: Option<BoxName>,
}

impl Kept {
    pub fn of(dirs: &Dirs, project: &Path) -> Self {
        Self::within(&dirs.kept(), project)
    }

    pub(super) fn within(root: &Path, project: &Path) -> Self {
        Self {
            dir: root.join(key(project)),
            project: project.to_owned(),
            borrower: None,
        }
    }

    /// That of every project that has any.
    pub fn each(dirs: &Dirs) -> Vec<Self> {
        let labelled = labelled(&dirs.kept(), PROJECT).into_iter();
        labelled
            .map(|(project, dir)| Self {
                dir,
                project,
                borrower: None,
            })
            .collect()
    }

    pub fn project(&self) -> &Path {
        &self.project
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn create(&self) -> Result<()> {
        dirs::create_private(&self.dir)?;
        label(&self.dir.join(PROJECT), &self.project)
    }

    /// The places for which the project has a layer.
    pub fn places(&self) -> Vec<PathBuf> {
        let labelled = labelled(&self.dir.join("layers"), PLACE).into_iter();
        labelled.map(|(place, _)| place).collect()
    }

    /// It need not exist.
    pub fn layer(&self, place: &Path) -> PathBuf {
        self.layer_of_key(key(place).as_ref())
    }

    pub(super) fn layer_of_key(&self, key: &Path) -> PathBuf {
        self.dir.join("layers").join(key).join("layer")
    }

    pub fn plain_places(&self) -> Vec<PathBuf> {
        let labelled = labelled(&self.plain_dir(self.borrower.as_ref()), PLACE).into_iter();
        labelled.map(|(place, _)| place).collect()
    }

    /// The directory that stands for `place` in a run that mounts nothing. It need not exist.
    pub fn plain(&self, place: &Path) -> PathBuf {
        (self.plain_dir(self.borrower.as_ref()).join(key(place))).join("files")
    }

    /// The same as all of the project's boxes have it.
    pub fn shared_plain(&self, place: &Path) -> PathBuf {
        self.plain_dir(None).join(key(place)).join("files")
    }

    fn plain_dir(&self, borrower: Option<&BoxName>) -> PathBuf {
        (self.dir).join(borrower.map_or("plain".into(), |name| format!("plain-{name}")))
    }

    /// Gives a temporary box its own copy, since such a run writes to these directories in place.
    pub fn lend_plain(
        &self,
        name: &BoxName,
        copy_tree: impl FnOnce(&Path, &Path) -> std::io::Result<()>,
    ) -> Result<()> {
        let (shared, own) = (self.plain_dir(None), self.plain_dir(Some(name)));
        self.create()?;
        copy_tree(&shared, &own).with_context(|| format!("cannot copy {}", show(&shared)))?;
        dirs::create_private(&own)
    }

    /// As the runs of this box have it.
    pub fn for_box(self, name: &BoxName) -> Self {
        let borrower = (self.plain_dir(Some(name)).exists()).then(|| name.clone());
        Self { borrower, ..self }
    }

    /// Removes all that is a temporary box's own.
    pub fn remove_box(&self, name: &BoxName) -> Result<()> {
        remove(&self.work(name)).and(remove(&self.plain_dir(Some(name))))
    }

    pub fn create_plain(&self, place: &Path) -> Result<PathBuf> {
        let files = self.plain(place);
        if !files.exists() {
            self.create()?;
            dirs::create_private(&files)?;
            label(&files.with_file_name(PLACE), place)?;
        }
        Ok(files)
    }

    /// All that can be installed again: everything but saved work.
    pub fn installs(&self) -> Vec<PathBuf> {
        let entries = dirs::entries(&self.dir);
        let paths = entries.map(|entry| entry.path());
        paths
            .filter(|path| !path.ends_with("work") && !path.ends_with(PROJECT))
            .collect()
    }

    /// True also if that cannot be told.
    pub fn has_saved_work(&self) -> bool {
        (dirs::list(&self.dir.join("work")).or_log("saved work is assumed"))
            .is_none_or(|boxes| !boxes.is_empty())
    }

    pub fn remove_installs(&self) -> Result<()> {
        match self.has_saved_work() {
            true => self.installs().iter().try_for_each(|path| remove(path)),
            false => self.remove_all(),
        }
    }

    pub fn remove_all(&self) -> Result<()> {
        remove(&self.dir)
    }
}

pub(super) fn remove(path: &Path) -> Result<()> {
    remove_tree(path).with_context(|| format!("cannot remove {}", show(path)))
}

pub(super) fn label(file: &Path, path: &Path) -> Result<()> {
    let label = Label {
        version: FORMAT,
        path: path.to_owned(),
    };
    match file.exists() {
        true => Ok(()),
        false => stored::write(file, &label),
    }
}

/// Each path that a directory in `parent` stands for, with that directory. Sorted.
pub(super) fn labelled(parent: &Path, file: &str) -> Vec<(PathBuf, PathBuf)> {
    let entries = dirs::entries(parent);
    let read = |dir: PathBuf| {
        let label = stored::read::<Label>(&dir.join(file), FORMAT);
        Some((label.or_log("a kept directory is passed over")??.path, dir))
    };
    let mut found: Vec<_> = entries.filter_map(|entry| read(entry.path())).collect();
    found.sort_unstable();
    found
}
