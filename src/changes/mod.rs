//! What a box would do to the host, and doing it without losing anyone's work.

mod change;
mod discard;
mod git;
mod ignored;
mod renames;
mod selection;
mod side;
mod tree;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub use change::{Change, Conflict, Held, Kind};
pub use discard::discard_shown;
pub use git::read::{ConfigEntry, ObjectFormat, WorkTree, config_entries, config_values};
pub use git::{History, RefUpdate, Repository};
pub use selection::{Selection, Take, locate};
pub use side::Side;
pub use tree::FileKind;

use crate::dirs::Dirs;
use crate::error::{Error, Result};
use crate::overlay::{BoxName, StagedBox};
use crate::ui::Ui;

fn unbuilt<T>() -> Result<T> {
    Err(Error::new("this build cannot read a box's changes"))
}

/// Lets this process read and replace the user's files whatever their modes. Call it before any
/// thread starts. Where it fails, only such files fail, and each names itself.
pub fn gain_access() {
    let _ = crate::sys::gain_owner_access();
}

pub struct Plan {
    pub project: PathBuf,
    pub live: bool,
    pub changes: Vec<Change>,
    pub repositories: Vec<Repository>,
}

impl Plan {
    pub fn of(_staged: &StagedBox) -> Result<Self> {
        unbuilt()
    }

    pub fn since(_staged: &StagedBox, _checkpoint: &BoxName) -> Result<Self> {
        unbuilt()
    }

    pub fn against(_staged: &StagedBox, _other: &StagedBox) -> Result<Self> {
        unbuilt()
    }

    pub fn mark_shown(&self, _staged: &StagedBox, _paths: &[PathBuf]) -> Result<()> {
        unbuilt()
    }
}

pub fn read_file(_staged: &StagedBox, _path: &Path) -> Result<Option<Side>> {
    unbuilt()
}

pub struct Outcome;

impl Outcome {
    pub fn report(&self, _ui: &Ui) {}

    pub fn left_pending(&self) -> bool {
        false
    }
}

pub fn commit(_: &Dirs, _: &Ui, _: StagedBox, _: &Plan, _: &Selection) -> Result<Outcome> {
    unbuilt()
}

pub fn revert_paths(_staged: &StagedBox, _paths: &[PathBuf]) -> Result<()> {
    unbuilt()
}

pub struct Witness;
pub struct Watching;

impl Witness {
    pub fn start(self) -> Watching {
        Watching
    }
}

pub fn before_run(_staged: &StagedBox, _run_id: &str, _command: &[OsString]) -> Result<Witness> {
    Ok(Witness)
}

pub fn after_run(_staged: &StagedBox, _run_id: &str, _status: u8) -> Result<()> {
    Ok(())
}

pub fn has_checkpoints(staged: &StagedBox) -> bool {
    staged.records_dir().join("checkpoints").exists()
}

pub fn recover(_dirs: &Dirs, _ui: &Ui) -> Result<()> {
    Ok(())
}

pub fn gc(_dirs: &Dirs, _ui: &Ui) -> Result<()> {
    Ok(())
}
