//! Where a box has its work copy, for runs that can mount no overlay.
//!
//! ```text
//! COPIES/KEY/               stands for `/`: the run has each of its own paths beneath this
//! COPIES/run-ID/            a run's temporary files
//! STATE/copies/KEY.json     whose copy it is, and where
//! STATE/copies/KEY.index    what each file of the copy was when the box last had it
//! STATE/copies/KEY.busy     there while the copy may hold work that the box lacks
//! COPIES/KEY.aside/         files found in the copy, which no run can be shown to have made
//! ```

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::kept::remove;
use super::name::BoxName;
use super::store;
use crate::common::channel::{As, RawPath};
use crate::common::dirs::{self, Dirs};
use crate::common::error::{Context, OrLog, Result};
use crate::common::machine::this_boot;
use crate::common::stored;
use crate::common::text::show;
use crate::common::tree::split;

const FORMAT: u32 = 1;
/// It is part of every path that the run has, and a socket's path has room for 108 bytes.
const KEY_LENGTH: usize = 12;

#[derive(Serialize, Deserialize)]
struct Label {
    version: u32,
    #[serde(with = "stored::path")]
    project: PathBuf,
    name: BoxName,
    #[serde(with = "stored::path")]
    tree: PathBuf,
}

/// A directory of the host's that the copy has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    #[serde(with = "As::<RawPath>")]
    pub path: PathBuf,
    /// Absolute.
    #[serde(with = "As::<Vec<RawPath>>")]
    pub hidden: Vec<PathBuf>,
    /// If not, the run can only read it.
    pub is_staged: bool,
}

#[derive(Clone, Debug)]
pub struct CopyPlace {
    pub project: PathBuf,
    pub name: BoxName,
    pub tree: PathBuf,
    /// The files that describe it, but for their extensions.
    records: PathBuf,
}

impl CopyPlace {
    /// It depends on nothing but the box's name, so it outlasts commits and reverts.
    pub fn of(dirs: &Dirs, project: &Path, name: &BoxName) -> Self {
        let key = store::key(&dirs.state.join(store::entry_name(project, name)));
        let records = directory(dirs).join(&key[..KEY_LENGTH]);
        let label = stored::read::<Label>(&records.with_extension("json"), FORMAT);
        Self {
            project: project.to_owned(),
            name: name.clone(),
            tree: (label
                .or_log("the work copy is looked for in its usual place")
                .flatten())
            .map_or(dirs.copies.join(&key[..KEY_LENGTH]), |it| it.tree),
            records,
        }
    }

    pub fn each(dirs: &Dirs) -> Vec<Self> {
        Self::having(dirs, "json")
    }

    pub fn each_busy(dirs: &Dirs) -> Vec<Self> {
        Self::having(dirs, "busy")
    }

    fn having(dirs: &Dirs, extension: &str) -> Vec<Self> {
        let entries = fs::read_dir(directory(dirs)).into_iter().flatten();
        let paths = entries.flatten().map(|entry| entry.path());
        let read = |path: PathBuf| {
            let label = stored::read::<Label>(&path.with_extension("json"), FORMAT);
            let label = label.or_log("a work copy is passed over")??;
            Some(Self::of(dirs, &label.project, &label.name))
        };
        (paths.filter(|path| path.extension().is_some_and(|it| it == extension)))
            .filter_map(read)
            .collect()
    }

    /// Where the run has an absolute path of the host's.
    pub fn inside(&self, path: &Path) -> PathBuf {
        let rest = path.components().skip(1);
        self.tree.components().chain(rest).collect()
    }

    pub fn index(&self) -> PathBuf {
        self.records.with_extension("index")
    }

    pub fn aside(&self) -> PathBuf {
        self.tree.with_extension("aside")
    }

    pub fn create(&self) -> Result<()> {
        dirs::create_private(split(&self.records).0)?;
        create_ours(split(&self.tree).0)?;
        if !self.tree.exists() {
            // Whoever removed it, that was no run's change.
            [self.busy(), self.index()]
                .iter()
                .try_for_each(|it| remove(it))?;
        }
        dirs::create_private(&self.tree)?;
        let label = Label {
            version: FORMAT,
            project: self.project.clone(),
            name: self.name.clone(),
            tree: self.tree.clone(),
        };
        match self.label().exists() {
            true => Ok(()),
            false => stored::write(&self.label(), &label),
        }
    }

    /// For init to hold. systemd-tmpfiles, too, leaves a directory alone while it is locked.
    pub fn lock_shared(&self) -> Result<File> {
        let file = File::open(&self.tree).and_then(|file| file.lock_shared().map(|()| file));
        file.with_context(|| format!("cannot lock {}", show(&self.tree)))
    }

    /// Waits until the init of a run whose supervisor was killed has ended the run's processes.
    pub fn await_last_process(&self) -> Result<()> {
        let lock = self.is_there().then(|| File::open(&self.tree)?.lock());
        (lock.unwrap_or(Ok(()))).with_context(|| format!("cannot lock {}", show(&self.tree)))
    }

    pub fn may_hold_work(&self) -> bool {
        self.busy().exists() && self.is_there()
    }

    /// The same, but false after a reboot: what had not reached the disk cannot be told from a run's edit.
    pub fn is_busy(&self) -> bool {
        fs::read_to_string(self.busy()).is_ok_and(|boot| boot == this_boot()) && self.is_there()
    }

    pub fn set_busy(&self, is_busy: bool) -> Result<()> {
        match is_busy {
            true => fs::write(self.busy(), this_boot())
                .with_context(|| format!("cannot write {}", show(self.busy()))),
            false => remove(&self.busy()),
        }
    }

    /// Leaves what was set aside.
    pub fn remove(&self) -> Result<()> {
        let tree = self.is_there().then(|| self.tree.clone());
        ([
            Some(self.busy()),
            tree,
            Some(self.index()),
            Some(self.label()),
        ]
        .iter()
        .flatten())
        .try_for_each(|path| remove(path))
    }

    /// Once the directory above it has been cleared away, another user can make one of that name.
    fn is_there(&self) -> bool {
        matches!(dirs::exists_and_is_ours(split(&self.tree).0), Ok(true)) && self.tree.exists()
    }

    fn label(&self) -> PathBuf {
        self.records.with_extension("json")
    }

    fn busy(&self) -> PathBuf {
        self.records.with_extension("busy")
    }
}

/// Holds the temporary files of a run with no namespaces.
pub fn run_dir(dirs: &Dirs, run_id: &str) -> PathBuf {
    dirs.copies.join(format!("run-{run_id}"))
}

pub fn create_ours(directory: &Path) -> Result<()> {
    dirs::create_private(directory).and(dirs::exists_and_is_ours(directory).map(drop))
}

fn directory(dirs: &Dirs) -> PathBuf {
    dirs.state.join("copies")
}
