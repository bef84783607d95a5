//! What an attempt of `safebox try` keeps beside its box. It outlasts a box that stayed empty.
//!
//! ```text
//! STATE/attempts/PROJECT/BOX/    locked while the attempts are under way
//!     attempt.json
//!     log                        the output of the command, and then of the check
//! ```

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::at_risk::is_lost;
use super::kept::Kept;
use super::name::BoxName;
use super::remove::remove_tree;
use super::staged_box::StagedBox;
use super::store::key;
use crate::common::dirs::{self, Dirs, create_private};
use crate::common::error::{Context, OrLog, Result};
use crate::common::stored;
use crate::common::text::show;
use crate::policy::profiles::plan::state_key;

const FORMAT: u32 = 1;
const RECORD: &str = "attempt.json";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    version: u32,
    #[serde(with = "stored::path")]
    pub project: PathBuf,
    pub name: BoxName,
    /// From 1.
    pub number: usize,
    /// Shared by the attempts of one `try`, whose names a later one may use again.
    pub group: i64,
    /// Each port of the host's that the policy publishes, and this attempt's in its place.
    pub ports: Vec<(u16, u16)>,
    /// The box that it started from.
    #[serde(default)]
    pub origin: Option<BoxName>,
    /// Whether that had pending changes then.
    #[serde(default)]
    pub has_inherited_changes: bool,
}

impl Attempt {
    pub fn new(project: &Path, name: BoxName, number: usize, group: i64, origin: BoxName) -> Self {
        let (project, ports) = (project.to_owned(), Vec::new());
        Self {
            version: FORMAT,
            project,
            name,
            number,
            group,
            ports,
            origin: Some(origin),
            has_inherited_changes: false,
        }
    }

    pub fn of(dirs: &Dirs, project: &Path, name: &BoxName) -> Option<Self> {
        Self::read(&place(dirs, project, name))
    }

    fn read(dir: &Path) -> Option<Self> {
        stored::read(&dir.join(RECORD), FORMAT).or_log("an attempt counts as a plain box")?
    }

    /// Those of one project, or of all.
    pub fn all(dirs: &Dirs, project: Option<&Path>) -> Vec<Self> {
        let root = dirs.state.join("attempts");
        let projects =
            project.map_or_else(|| children(&root), |project| vec![root.join(key(project))]);
        let places = projects.iter().flat_map(|project| children(project));
        places.filter_map(|dir| Self::read(&dir)).collect()
    }

    /// Takes the name, for as long as the result is open. `None` if another attempt has it.
    pub fn claim(&self, dirs: &Dirs) -> Result<Option<File>> {
        let dir = place(dirs, &self.project, &self.name);
        create_private(dir.parent().unwrap_or(&dir))?;
        let failure = || format!("cannot create {}", show(&dir));
        match fs::create_dir(&dir) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => return Ok(None),
            other => other.with_context(failure)?,
        }
        let lock = File::open(&dir).with_context(failure)?;
        lock.lock().with_context(failure)?;
        stored::write(&dir.join(RECORD), self).map(|()| Some(lock))
    }

    pub fn log(&self, dirs: &Dirs) -> PathBuf {
        place(dirs, &self.project, &self.name).join("log")
    }

    pub fn is_under_way(&self, dirs: &Dirs) -> bool {
        File::open(place(dirs, &self.project, &self.name)).is_ok_and(|dir| dir.try_lock().is_err())
    }

    /// Removes the log and the agents' state of each attempt whose box is gone. No box may be locked.
    pub fn sweep(attempts: impl IntoIterator<Item = Self>, dirs: &Dirs) {
        for attempt in attempts {
            let is_gone = || {
                matches!(
                    StagedBox::open(dirs, &attempt.project, &attempt.name),
                    Ok(None)
                )
            };
            // A box that a reboot took comes back from its steps.
            let is_lost = is_lost(dirs, &attempt.project, &attempt.name);
            if !is_lost && !attempt.is_under_way(dirs) && is_gone() {
                if let Some(origin) = &attempt.origin {
                    (Kept::of(dirs, &attempt.project).drop_duplicates(dirs, &attempt.name, origin))
                        .or_log("an attempt's copy of saved work stays");
                }
                attempt.remove(dirs).or_log("an attempt's files stay");
            }
        }
    }

    fn remove(&self, dirs: &Dirs) -> std::io::Result<()> {
        for agent in children(&dirs.state.join("agents")) {
            for hides_login in [false, true] {
                let own = state_key(&self.project, hides_login, Some(self.name.as_str()));
                remove_tree(&agent.join("projects").join(own))?;
            }
        }
        let dir = place(dirs, &self.project, &self.name);
        remove_tree(&dir)?;
        // It goes with the project's last attempt.
        let _ = dir.parent().map(fs::remove_dir);
        Ok(())
    }
}

fn place(dirs: &Dirs, project: &Path, name: &BoxName) -> PathBuf {
    dirs.state
        .join("attempts")
        .join(key(project))
        .join(name.as_str())
}

fn children(directory: &Path) -> Vec<PathBuf> {
    let entries = dirs::entries(directory);
    entries.map(|entry| entry.path()).collect()
}
