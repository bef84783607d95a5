//! A box's runs, and since when their work has had no recorded bases.

use std::fs::File;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::changes::base::base_index::Layer;
use crate::changes::format::{self, Found};
use crate::common::error::{OrLog, Result};
use crate::common::tree::{Node, Time, now};
use crate::overlay::StagedBox;

const REMEMBERED_RUNS: usize = 100;
const REMEMBERED_CHARACTERS: usize = 300;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub id: String,
    pub started: Time,
    /// Quoted and escaped.
    pub command: String,
    /// `None` while it is going on, and if its supervisor was killed.
    pub status: Option<u8>,
    pub ended: Option<Time>,
}

#[derive(Serialize, Deserialize)]
pub struct Runs {
    /// When the earliest of the latest overlapping runs began.
    pub since: Time,
    /// Each root's key and inode at that time.
    pub roots: Vec<(String, u64)>,
    /// Whether those runs are over, and all that they touched has a base.
    pub settled: bool,
    pub list: Vec<Run>,
}

impl Runs {
    pub fn load(staged: &StagedBox) -> Result<Self> {
        let unrecorded = |since, settled| Self {
            since,
            roots: Vec::new(),
            settled,
            list: Vec::new(),
        };
        let mut runs = match format::find(&path(staged))? {
            Found::Value(runs) => runs,
            Found::Nothing => unrecorded(Time::MAX, true),
            Found::Damaged => unrecorded(Time::MIN, false),
        };
        // A settled box has a record of all that it holds. If that is gone, no base can be proven.
        let has_lost_index =
            |root| !staged.is_untouched_at(root) && !Layer::of(staged, root).base_index.exists();
        if runs.settled && staged.roots().iter().any(has_lost_index) {
            (runs.since, runs.settled) = (Time::MIN, false);
        }
        Ok(runs)
    }

    /// Whether one of the latest runs has not been seen to end. It may also be live.
    pub fn has_killed_run(&self) -> bool {
        !self.settled
            && (self.list.iter()).any(|run| run.started >= self.since && run.ended.is_none())
    }

    /// When the oldest run on record began.
    pub fn first_start(&self) -> Time {
        self.list
            .first()
            .map_or(self.since, |run| run.started.min(self.since))
    }

    pub fn save(&self, staged: &StagedBox) -> Result<()> {
        format::write(&path(staged), self)
    }

    /// For before a box is edited: if that is cut short, the next run tidies up first.
    pub fn unsettle(&mut self, staged: &StagedBox) {
        self.settled = false;
        self.save(staged)
            .or_log("an interrupted edit of the box may go untidied");
    }

    /// Starts the span of time in which the host's changes count as made during a run.
    pub fn begin(&mut self, staged: &StagedBox) {
        self.since = moment(&staged.records_dir());
        self.settled = false;
        let roots = staged.roots().iter();
        self.roots = roots
            .filter_map(|root| Some((root.key(), rustix::fs::stat(&root.host).ok()?.st_ino)))
            .collect();
    }

    pub fn add(&mut self, id: &str, mut command: String) {
        if let Some((end, _)) = command.char_indices().nth(REMEMBERED_CHARACTERS) {
            command.replace_range(end.., "...");
        }
        let excess = (self.list.len() + 1).saturating_sub(REMEMBERED_RUNS);
        self.list.drain(..excess);
        self.list.push(Run {
            id: id.to_owned(),
            started: now(),
            command,
            status: None,
            ended: None,
        });
    }
}

fn path(staged: &StagedBox) -> PathBuf {
    staged.records_dir().join("runs")
}

/// A time that every later change to a file is stamped after. Files are stamped from a clock that
/// lags by up to a tick. From Linux 6.13, changing a file whose times were just read takes an
/// exact stamp and moves that clock up to it; the second round is sure to.
fn moment(scratch: &Path) -> Time {
    let moment = now();
    if let Ok(directory) = File::open(scratch) {
        for _ in 0..2 {
            let _ = Node::of(&directory);
            let _ = directory.set_modified(std::time::SystemTime::now());
        }
    }
    moment
}
