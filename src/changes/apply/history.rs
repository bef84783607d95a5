//! The records of past commits, kept on disk for `undo` and `log`, and bounded.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::changes::base::runs::{Run, Runs};
use crate::changes::format;
use crate::common::dirs::{self, Dirs, create_private};
use crate::common::error::{Context, OrLog, Result};
use crate::common::helper;
use crate::common::report::Reporter;
use crate::common::text::show;
use crate::common::tree::{SECOND, Time, now};
use crate::overlay::{BoxName, StagedBox, lock_directory, path_key, remove_tree};

/// For each box. The newest record is kept whatever its size.
const MAX_RECORDS: usize = 20;
const MAX_BYTES: u64 = 1 << 30;
const MAX_AGE: Time = 30 * 24 * 3600 * SECOND;
/// The name of a record that is being deleted.
const SPENT: &str = "spent";
/// Up to this many directories of slots are deleted on the spot.
const FEW_RACKS: usize = 4;

#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub time: Time,
    pub changes: usize,
    /// The size of what was replaced.
    pub bytes: u64,
    pub runs: Vec<Run>,
    pub undone: Option<Time>,
}

pub enum Event {
    Run(Run),
    Commit {
        name: BoxName,
        changes: usize,
        is_undone: bool,
    },
    Undo {
        name: BoxName,
        changes: usize,
    },
}

pub fn pending_dir(dirs: &Dirs) -> PathBuf {
    dirs.state.join("journal")
}

fn history_dir(dirs: &Dirs) -> PathBuf {
    dirs.state.join("history")
}

fn key(project: &Path, name: &BoxName) -> String {
    format!("{}-{name}", path_key(project))
}

/// One box's records, locked. The lock also guards its transaction, if one is under way.
pub struct History {
    directory: PathBuf,
    lock: File,
}

impl History {
    pub fn lock(dirs: &Dirs, staged: &StagedBox) -> Result<Self> {
        let directory = history_dir(dirs).join(key(staged.project(), staged.name()));
        loop {
            create_private(&directory)?;
            let lock = lock_directory(&directory);
            if let Some(lock) = lock.with_context(|| format!("cannot lock {}", show(&directory)))? {
                return Ok(Self { directory, lock });
            }
        }
    }

    /// The history that has the same name as `path`, unless another command is using it.
    pub fn unless_busy(dirs: &Dirs, path: &Path) -> Result<Option<Self>> {
        let directory = history_dir(dirs).join(path.file_name().unwrap_or_default());
        create_private(&directory)?;
        // Whoever held the lock may have removed the directory.
        let is_ours = |lock: &File| {
            lock.try_lock().is_ok() && lock.metadata().is_ok_and(|held| held.nlink() > 0)
        };
        let lock = File::open(&directory).ok().filter(is_ours);
        Ok(lock.map(|lock| Self { directory, lock }))
    }

    pub fn pending_of(dirs: &Dirs, staged: &StagedBox) -> PathBuf {
        pending_dir(dirs).join(key(staged.project(), staged.name()))
    }

    pub fn pending(&self, dirs: &Dirs) -> PathBuf {
        pending_dir(dirs).join(self.directory.file_name().unwrap_or_default())
    }

    /// Sorts after every earlier id, even if the clock has been set back.
    pub fn next_id(&self, time: Time) -> String {
        let last = ids(&self.directory)
            .pop()
            .and_then(|id| id.parse::<Time>().ok());
        format!("{:019}", time.max(last.unwrap_or(0) + 1))
    }

    /// The newest commit that has not been undone: its id and its directory.
    pub fn last_commit(&self) -> Option<(String, PathBuf)> {
        last_commit(&self.directory).map(|id| (id.clone(), self.directory.join(id)))
    }

    /// Takes in a finished transaction: as a record under `id`, or to be deleted.
    pub fn file(&self, transaction: &Path, id: Option<&str>) -> Result<()> {
        let place = self.directory.join(id.unwrap_or(SPENT));
        remove_tree(&place)
            .and_then(|()| fs::rename(transaction, &place))
            .with_context(|| format!("cannot write {}", show(&place)))?;
        if id.is_none() {
            self.throw_away_if_large(&place.join("slots"));
        }
        self.trim(MAX_RECORDS);
        Ok(())
    }

    pub fn mark_undone(&self, id: &str) -> Result<()> {
        let record = self.directory.join(id);
        if let Some(mut summary) = summary_of(&record) {
            summary.undone.get_or_insert(now());
            summary.bytes = 0;
            format::write(&record.join("summary"), &summary)?;
        }
        format::remove(&record.join("journal"))?;
        // Its links to the restored files go now, since that changes their ctimes.
        let slots = record.join("slots");
        let found = walkdir::WalkDir::new(&slots).into_iter().flatten();
        for file in found.filter(|it| !it.file_type().is_dir()) {
            fs::remove_file(file.path())
                .with_context(|| format!("cannot remove {}", show(&record)))?;
        }
        self.throw_away_if_large(&slots);
        remove_tree(&slots).with_context(|| format!("cannot remove {}", show(&record)))
    }

    /// Freeing the blocks of many files can take longer than all the rest of an undo, so a helper
    /// does it. What that leaves is a history with no box, which `gc` removes.
    fn throw_away_if_large(&self, slots: &Path) {
        let leftover = self.directory.with_file_name(format!("leftover-{}", now()));
        let is_large = fs::read_dir(slots).is_ok_and(|racks| racks.count() > FEW_RACKS);
        if is_large
            && fs::rename(slots, &leftover).is_ok()
            && helper::start_detached(helper::REMOVE, &[leftover.as_ref()]).is_err()
        {
            remove_tree(&leftover).or_log("cannot remove an old undo record");
        }
    }

    /// Removes the oldest records until the rest are within bounds. Returns what it removed.
    fn trim(&self, limit: usize) -> Vec<Summary> {
        let spent = self.directory.join(SPENT);
        remove_tree(&spent).or_log("cannot remove an old undo record");
        let (mut bytes, mut is_past) = (0_u64, false);
        let mut removed = Vec::new();
        for (age, id) in ids(&self.directory).iter().rev().enumerate() {
            let record = self.directory.join(id);
            let summary = summary_of(&record);
            if let Some(summary) = &summary {
                bytes = bytes.saturating_add(summary.bytes);
                is_past |= now() - summary.time > MAX_AGE;
            }
            is_past |= age >= limit || (age > 0 && bytes > MAX_BYTES);
            if is_past && fs::rename(&record, &spent).is_ok() {
                remove_tree(&spent).or_log("cannot remove an old undo record");
                removed.extend(summary);
            }
        }
        removed
    }
}

impl Drop for History {
    fn drop(&mut self) {
        // Fails, as it should, unless it is empty.
        let _ = fs::remove_dir(&self.directory);
        // Closing would not be enough while a forked child still has the descriptor.
        let _ = self.lock.unlock();
    }
}

/// Oldest first.
fn ids(directory: &Path) -> Vec<String> {
    let entries = dirs::entries(directory);
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let mut ids: Vec<_> = names.filter(|name| name != SPENT).collect();
    ids.sort();
    ids
}

fn last_commit(directory: &Path) -> Option<String> {
    ids(directory)
        .into_iter()
        .rfind(|id| directory.join(id).join("journal").exists())
}

/// The record of a box's newest commit that has not been undone. It takes no lock.
pub fn last_record(dirs: &Dirs, project: &Path, name: &BoxName) -> Option<PathBuf> {
    let directory = history_dir(dirs).join(key(project, name));
    last_commit(&directory).map(|id| directory.join(id))
}

pub fn summary_of(record: &Path) -> Option<Summary> {
    format::read(&record.join("summary")).or_log("a commit is missing from the log")?
}

/// Trims every box's records to `limit`, and by age.
fn trim_all(dirs: &Dirs, limit: usize) -> Result<Vec<Summary>> {
    let mut removed = Vec::new();
    for entry in dirs::entries(&history_dir(dirs)) {
        let history = History::unless_busy(dirs, &entry.path())?;
        let idle = history.filter(|history| !history.pending(dirs).exists());
        removed.extend(idle.into_iter().flat_map(|history| history.trim(limit)));
    }
    Ok(removed)
}

/// Ends a commit that has been applied. Failures in tidying up after it are only warnings.
pub fn conclude(dirs: &Dirs, tidying: [Result<()>; 2], reporter: &dyn Reporter) {
    (tidying.iter().filter_map(|it| it.as_ref().err())).for_each(|error| reporter.warn_of(error));
    expire(dirs);
}

/// Lets the records of projects that are no longer committed to expire too.
fn expire(dirs: &Dirs) {
    let is_old = |entry: &fs::DirEntry| {
        let oldest = ids(&entry.path())
            .first()
            .and_then(|id| id.parse::<Time>().ok());
        oldest.is_some_and(|time| now() - time > MAX_AGE)
    };
    if dirs::entries(&history_dir(dirs)).any(|entry| is_old(&entry)) {
        trim_all(dirs, MAX_RECORDS).or_log("old undo records stay");
    }
}

/// Removes every record, and returns their number and size. Commits made before it can no longer
/// be undone.
pub fn gc(dirs: &Dirs) -> Result<(usize, u64)> {
    let removed = trim_all(dirs, 0)?;
    Ok((removed.len(), removed.iter().map(|it| it.bytes).sum()))
}

/// The boxes of a project that have an entry in `directory`: all of them, or the `only` one.
pub fn boxes_in(
    directory: &Path,
    project: &Path,
    only: Option<&BoxName>,
) -> Vec<(BoxName, PathBuf)> {
    let prefix = format!("{}-", path_key(project));
    let entries = dirs::entries(directory);
    let named = entries.filter_map(|entry| {
        Some((
            entry
                .file_name()
                .to_str()?
                .strip_prefix(&prefix)?
                .parse()
                .ok()?,
            entry.path(),
        ))
    });
    named
        .filter(|(name, _)| only.is_none_or(|only| only == name))
        .collect()
}

/// The nearest project at or above `directory` that has a commit on record, of the `only` box if
/// one is named.
pub fn project_with_history<'a>(
    dirs: &Dirs,
    directory: &'a Path,
    only: Option<&BoxName>,
) -> Option<&'a Path> {
    let has_records = |project: &&Path| {
        (boxes_in(&history_dir(dirs), project, only).iter())
            .any(|(_, records)| !ids(records).is_empty())
    };
    directory.ancestors().find(has_records)
}

/// The box of the project's newest commit that has not been undone.
pub fn last_committed_box(dirs: &Dirs, project: &Path) -> Option<BoxName> {
    let boxes = boxes_in(&history_dir(dirs), project, None).into_iter();
    let commits = boxes.filter_map(|(name, records)| Some((last_commit(&records)?, name)));
    commits.max().map(|(_, name)| name)
}

/// The commits of a project or of its `only` box, their runs, and those of `staged`, oldest first.
pub fn events(
    dirs: &Dirs,
    project: &Path,
    only: Option<&BoxName>,
    staged: Option<&StagedBox>,
) -> Result<Vec<(Time, Event)>> {
    let mut runs = std::collections::BTreeMap::new();
    let mut events = Vec::new();
    for (name, directory) in boxes_in(&history_dir(dirs), project, only) {
        for summary in ids(&directory)
            .iter()
            .filter_map(|id| summary_of(&directory.join(id)))
        {
            let (name, changes, is_undone) =
                (name.clone(), summary.changes, summary.undone.is_some());
            events.extend(summary.undone.map(|time| {
                (
                    time,
                    Event::Undo {
                        name: name.clone(),
                        changes,
                    },
                )
            }));
            events.push((
                summary.time,
                Event::Commit {
                    name,
                    changes,
                    is_undone,
                },
            ));
            runs.extend(summary.runs.into_iter().map(|run| (run.id.clone(), run)));
        }
    }
    let current = staged.map(Runs::load).transpose()?.into_iter();
    runs.extend(
        current
            .flat_map(|runs| runs.list)
            .map(|run| (run.id.clone(), run)),
    );
    events.extend(runs.into_values().map(|run| (run.started, Event::Run(run))));
    events.sort_by_key(|(time, _)| *time);
    Ok(events)
}
