//! Steps around the other commands, and boxes that are made from steps.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

use super::log::{Cause, Entry, Frame, Label, Log, append};
use super::names::{StepName, directory_in, names};
use super::recorder::{Recorder, set_token, token_of};
use super::rewind::{RewindRequest, Rewound, Target, rewind_idle, write_idle};
use super::walk::Dirty;
use crate::changes::base::runs::Runs;
use crate::changes::base::version::BaseContents;
use crate::changes::copy::copy_tree;
use crate::changes::format;
use crate::common::dirs::Dirs;
use crate::common::error::{Context, Error, OrLog, Result};
use crate::common::helper;
use crate::common::report::Reporter;
use crate::common::text::show;
use crate::common::tree::{FileKind, Time, now};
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
        .ok()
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
    let is_known = token_of(staged) != Time::MIN || Log::file_in(&staged.steps_dir()).exists();
    if is_known && !staged.is_live() && label_of_run(staged).is_some() {
        (Recorder::open(staged).and_then(|mut it| it.record(staged, &mut Dirty::all(), label)))
            .or_log("the next step takes in what this command did");
    }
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
pub fn record_end(staged: &StagedBox, label: Label, started: Time) -> Result<Option<Log>> {
    if staged.is_untouched() && token_of(staged) == Time::MIN {
        return Ok(None);
    }
    let mut recorder = Recorder::open(staged)?;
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

/// Makes the box `name` from `source`, as that was at a step or is now.
pub fn fork(
    dirs: &Dirs,
    source: StagedBox,
    name: &BoxName,
    at: Option<&StepName>,
    reporter: &dyn Reporter,
) -> Result<Rewound> {
    let project = source.project().to_owned();
    let mut log = record_idle(&source, None)?.log;
    let step = at.map(|step| step.find(&log)).transpose()?;
    let exists = || {
        Error::new(format!("there is already a box named {name}")).hint(format!(
            "choose another name, or drop it with `safebox revert{}`",
            name.flag()
        ))
    };
    if name == source.name() || crate::overlay::exists(dirs, &project, name) {
        return Err(exists());
    }
    let mut copy =
        StagedBox::open_or_create(dirs, &project, name, Some(source.store_kind()), reporter)?;
    if copy.is_live() || !copy.is_untouched() {
        return Err(exists());
    }
    let directory = copy.steps_dir();
    let mut build = || {
        copy.copy_from(&source, copy_tree)?;
        remove_tree(&directory).with_context(|| format!("cannot remove {}", show(&directory)))?;
        log.rewrite(&directory, log.steps.clone())
    };
    if let Err(error) = build() {
        return copy.discard().and(Err(error));
    }
    crate::changes::apply::journal::discard_if_unused(source)?;
    let mut rewound = Rewound {
        to: log.last_id,
        ..Rewound::default()
    };
    let mut runs = Runs::load(&copy)?;
    crate::changes::tidy::tidy(&copy, &mut runs)?;
    record_idle(&copy, Some(Label::new(Cause::Work, "unrecorded changes")))?;
    if let Some((id, _)) = step {
        let step = StepName::of(id);
        rewound = rewind_idle(
            &mut copy,
            &RewindRequest {
                step,
                paths: Vec::new(),
            },
        )?;
    }
    copy.note_risk();
    Ok(rewound)
}

pub(super) fn stage_roots(staged: &mut StagedBox, log: &Log) -> Result<()> {
    for (root, hidden) in log
        .shape
        .roots
        .iter()
        .filter(|(root, _)| Path::new(root).exists())
    {
        staged.stage(
            root.as_ref(),
            &hidden.iter().map(PathBuf::from).collect::<Vec<_>>(),
        )?;
    }
    Ok(())
}

pub struct Restored {
    /// When its last step was made.
    pub time: Time,
    pub rewound: Rewound,
}

/// Makes a box again from its last step, if it was in memory and that was cleared.
pub fn restore_lost(
    dirs: &Dirs,
    project: &Path,
    name: &BoxName,
    reporter: &dyn Reporter,
) -> Result<Option<Restored>> {
    let log = Log::load(&steps_dir(dirs, project, name))?;
    if log.changed.is_empty() && names(&log.directory).is_empty() {
        return Ok(None);
    }
    let mut staged = StagedBox::open_or_create(dirs, project, name, None, reporter)?;
    // Another command may have been quicker.
    if staged.is_live() || !staged.is_untouched() {
        return Ok(None);
    }
    let mut restore = || {
        stage_roots(&mut staged, &log)?;
        staged.set_follows(log.shape.follows)?;
        let mut rewound = Rewound {
            to: log.last_id,
            ..Rewound::default()
        };
        let target = last_state(&log, &BaseContents::of(&staged), &mut rewound);
        write_idle(&staged, &target, &Log::default(), &mut rewound)?;
        set_token(&staged, log.shape.token)?;
        let label = Label::new(Cause::Rewind, "what the reboot left");
        Recorder::open(&staged)?.record(&staged, &mut Dirty::all(), Some(label))?;
        Ok(rewound)
    };
    match restore() {
        Ok(rewound) => Ok(Some(Restored {
            time: log.steps.last().map_or(0, |step| step.time),
            rewound,
        })),
        Err(error) => staged.discard_as_lost().and(Err(error)),
    }
}

/// A crash can lose the contents of the last steps. Each such file then has its latest that is kept.
fn last_state(log: &Log, contents: &BaseContents, rewound: &mut Rewound) -> Target {
    let is_kept = |entry: &Entry| {
        let version = entry
            .own
            .version()
            .filter(|it| matches!(it.node.kind, FileKind::File | FileKind::Symlink));
        version.is_none_or(|version| version.contents(contents).is_some())
    };
    let mut entries: BTreeMap<_, _> = (log.changed.iter())
        .map(|(path, entry)| (path.clone(), Some(entry.clone())))
        .collect();
    let deltas = || log.steps.iter().rev().flat_map(|step| &step.deltas);
    for (path, entry) in entries
        .iter_mut()
        .filter(|(_, entry)| !entry.as_ref().is_some_and(is_kept))
    {
        let earlier = deltas()
            .filter(|delta| delta.path == *path)
            .map(|delta| &delta.after)
            .find(|it| is_kept(it));
        *entry = earlier.filter(|it| it.is_changed()).cloned();
        rewound.leave(
            path,
            "its last version was too large to store, or had not reached the disk",
            false,
        );
    }
    let ignored = deltas().filter(|delta| delta.is_ignored && entries.contains_key(&delta.path));
    Target {
        ignored: ignored.map(|delta| delta.path.clone()).collect(),
        entries,
        time: Time::MAX,
        within: vec!["/".into()],
    }
}
