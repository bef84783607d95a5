//! What runs and other commands do to a box's steps.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

use super::log::{Cause, Frame, Label, Log, append};
use super::names::{directory_in, has_checkpoints};
use super::recorder::{Recorder, token_of};
use super::walk::Dirty;
use crate::changes::base::runs::Runs;
use crate::changes::format;
use crate::common::dirs::Dirs;
use crate::common::error::{Context, OrLog, Result};
use crate::common::helper;
use crate::common::tree::{Time, now};
use crate::overlay::{BoxName, StagedBox, remove_tree, steps_dir};

fn run_path(staged: &StagedBox) -> PathBuf {
    staged.records_dir().join("steps-label")
}

/// Leaves the label for what this run changes, in case another command records it. `None` if the
/// run is not to be recorded.
pub fn note_run(staged: &StagedBox, label: Option<&Label>) {
    format::write(&run_path(staged), &label).or_log("the run's last changes will have no label");
}

fn label_of_run(staged: &StagedBox) -> Option<Label> {
    let unknown = || Some(Label::new(Cause::Work, "earlier changes"));
    format::read(&run_path(staged))
        .or_log("a run's label is lost")
        .flatten()
        .unwrap_or_else(unknown)
}

/// Records what a command has just done to a box. Without `done`, it is what a live or killed run
/// has done since its last step.
pub fn record_idle(staged: &StagedBox, done: Option<Label>) -> Result<Recorder> {
    let mut recorder = Recorder::open(staged)?;
    let is_recorded = recorder.log.shape.token == token_of(staged);
    let is_current = is_recorded && recorder.trees.runs.settled;
    let label = done.or_else(|| label_of_run(staged).filter(|_| !is_current));
    let has_nothing = staged.is_untouched() && recorder.log.steps.is_empty();
    if label.is_some() && !has_nothing {
        recorder.record(staged, &mut Dirty::all(), label)?;
    }
    Ok(recorder)
}

/// After a command that changed an idle box. With no `label`, a run sees what it saw before.
pub fn record_command(staged: &StagedBox, label: Option<Label>) {
    record_command_in(staged, None, label);
}

/// The same, for a command that has read the box's `log`.
pub fn record_command_in(staged: &StagedBox, log: Option<Log>, label: Option<Label>) {
    let is_known = token_of(staged) != Time::MIN || Log::file_in(&staged.steps_dir()).exists();
    if is_known && !staged.is_live() && label_of_run(staged).is_some() {
        (Recorder::with_log(staged, log)
            .and_then(|mut it| it.record(staged, &mut Dirty::all(), label)))
        .or_log("the next step takes in what this command did");
    }
}

/// Records what the sync at a run's start has `brought`, before the run can write over it.
pub fn record_start(staged: &StagedBox, brought: Vec<PathBuf>) -> Result<()> {
    if brought.is_empty() || staged.is_untouched() || !is_recording(staged) {
        return Ok(());
    }
    let mut recorder = Recorder::open(staged)?;
    // What is in no step yet would pass for the host's.
    if recorder.log.steps.is_empty() || recorder.log.shape.token != token_of(staged) {
        return Ok(());
    }
    let advanced = (recorder.trees.snapshot.entries())
        .filter(|(_, entry)| entry.is_synced)
        .map(|(path, _)| path.to_owned());
    let mut dirty = Dirty {
        is_all: false,
        paths: advanced.chain(brought).map(|path| (path, false)).collect(),
    };
    let label = Label::of_sync();
    recorder.record(staged, &mut dirty, Some(label)).map(drop)
}

/// For before a run or a command changes an idle box: records what a killed run left.
pub fn catch_up(staged: &StagedBox) {
    if !staged.is_untouched()
        && !staged.is_live()
        && Runs::load(staged).is_ok_and(|runs| !runs.settled)
    {
        record_idle(staged, None).or_log("a killed run's last changes are not recorded");
    }
}

/// Records what is left as a run ends, and evicts what is too old. Returns the log if it has grown.
/// `log` is the one that the run has read, if it has.
pub fn record_end(
    staged: &StagedBox,
    label: Label,
    started: Time,
    log: Option<Log>,
) -> Result<Option<Log>> {
    if staged.is_untouched() && token_of(staged) == Time::MIN {
        return Ok(None);
    }
    let mut recorder = Recorder::with_log(staged, log)?;
    recorder.record(staged, &mut Dirty::all(), Some(label))?;
    recorder.log.trim(started).or_log("old steps stay");
    Ok(Some(recorder.log).filter(|log| log.steps.last().is_some_and(|step| step.time > started)))
}

/// For just before a whole box is discarded.
pub fn note_revert(staged: &StagedBox) {
    let directory = staged.steps_dir();
    remove_tree(&directory_in(&directory)).or_log("checkpoints outlast the revert");
    catch_up(staged);
    if !staged.is_untouched() && token_of(staged) != Time::MIN {
        let frame = Frame::Reverted(now(), Label::new(Cause::Revert, "revert"));
        append(&Log::file_in(&directory), &[frame]).or_log("the revert is no step");
    }
}

/// For just before a commit takes `paths` out of an idle box. If the box then goes, they would
/// otherwise count as being on the host.
pub fn note_set_aside(staged: &StagedBox, paths: impl Iterator<Item = PathBuf>) {
    let paths: BTreeSet<_> = paths.map(PathBuf::into_os_string).collect();
    if !paths.is_empty() && token_of(staged) != Time::MIN {
        let frame = Frame::SetAside(now(), paths);
        append(&Log::file_in(&staged.steps_dir()), &[frame])
            .or_log("a rewind takes what was set aside for committed");
    }
}

/// Removes all of a box's steps.
pub fn forget(dirs: &Dirs, project: &Path, name: &BoxName) {
    remove_tree(&steps_dir(dirs, project, name)).or_log("the steps of a temporary box stay");
}

/// Has the steps so far written to disk, without waiting for that.
pub fn sync_to_disk(steps_dir: &Path) -> Option<Pid> {
    let note = steps_dir.join("unsynced");
    fs::write(&note, "")
        .and_then(|()| helper::start(helper::SYNC, &[steps_dir.as_ref(), note.as_ref()]))
        .or_log("the steps reach the disk only when the kernel writes them")
}

pub fn is_recording(staged: &StagedBox) -> bool {
    label_of_run(staged).is_some()
}

/// Makes a step of a live box, and waits until it is on disk. Returns its number.
pub fn save(staged: &StagedBox) -> Result<u64> {
    let log = record_idle(staged, None)?.log;
    staged.note_risk_once();
    if let Ok(directory) = fs::File::open(&log.directory) {
        rustix::fs::syncfs(directory).context("cannot write the steps to disk")?;
    }
    Ok(log.last_id)
}

/// Discards an idle box that has neither changes nor checkpoints.
pub fn discard_if_spent(staged: StagedBox) -> Result<()> {
    let is_spent = !staged.is_live() && staged.is_untouched() && !has_checkpoints(&staged);
    if is_spent {
        return staged.discard();
    }
    staged.note_risk();
    Ok(())
}

/// The same for a box that may have been made only to be locked. One with warm caches was not.
pub fn discard_if_unused(staged: StagedBox) -> Result<()> {
    if staged.has_cache_contents() && staged.is_untouched() {
        Ok(())
    } else {
        discard_if_spent(staged)
    }
}
