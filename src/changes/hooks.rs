//! What the supervisor calls around a run, with the box locked. All is cheap if it is empty.

use std::path::PathBuf;

use super::base::runs::Runs;
use super::base::snapshot::Snapshot;
use super::base::version::BaseContents;
use super::parallel;
use super::plan::ChangePlan;
use super::plan::outline::Outline;
use super::steps::record_start;
use super::sync::{
    Request, Summary, may_have_rejoined, record_git_state, sync_at_start, sync_idle,
};
use super::tidy::{has_stale_copy, tidy, tidy_and_outline};
use crate::common::error::{OrLog, Result};
use crate::common::tree::now;
use crate::overlay::StagedBox;

/// A run's start, yet to be recorded.
pub struct Beginning {
    runs: Runs,
    /// The directories that the run sees, if they are still to be listed.
    unlisted: Option<Vec<PathBuf>>,
}

/// Comes before the run counts as live, and before its overlays of the `shown` directories are
/// mounted.
pub fn before_run(
    staged: &StagedBox,
    run_id: &str,
    command: String,
    shown: Vec<PathBuf>,
) -> Result<Beginning> {
    let mut runs = Runs::load(staged)?;
    let is_alone = !staged.is_live();
    if is_alone && (!runs.settled || has_stale_copy(staged)) {
        // A box that is too large to read must still be open to a run that thins it out. Its
        // bases are then proven as of the earlier run.
        tidy(staged, &mut runs).or_log("the box is not synced");
    }
    let is_first = is_alone && runs.settled;
    let is_new =
        staged.is_untouched() && staged.follows() && !Snapshot::exists(&staged.records_dir());
    if is_first {
        runs.begin(staged);
    }
    if is_first && !is_new {
        let sync = |runs: &Runs| {
            runs.save(staged)
                .and_then(|()| sync_at_start(staged, &shown))
        };
        // Tidying makes a damaged record of bases anew, with every path held.
        let report = sync(&runs).or_else(|_| {
            tidy(staged, &mut runs)?;
            runs.begin(staged);
            sync(&runs)
        });
        let report = match staged.follows() {
            true => report.or_log("the box is not synced").unwrap_or_default(),
            false => report?,
        };
        record_start(staged, report.brought).or_log("the run's first step has the host's edits");
    }
    runs.add(run_id, command);
    Ok(Beginning {
        runs,
        unlisted: (is_first && is_new).then_some(shown),
    })
}

impl Beginning {
    /// Comes before the command starts.
    pub fn record(self, staged: &StagedBox) -> Result<()> {
        self.runs.save(staged)?;
        if let Some(shown) = self.unlisted {
            sync_at_start(staged, &shown).or_log("new files may have no base");
        }
        Ok(())
    }
}

/// `safebox sync`, in a box with no live run.
pub fn sync_on_request(staged: &StagedBox, request: &Request) -> Result<Summary> {
    let mut runs = Runs::load(staged)?;
    let summary = tidy_and_sync(staged, &mut runs, request);
    tidy(staged, &mut runs).and(summary)
}

/// It leaves the box to be tidied again.
fn tidy_and_sync(staged: &StagedBox, runs: &mut Runs, request: &Request) -> Result<Summary> {
    tidy(staged, runs)?;
    runs.begin(staged);
    runs.save(staged)?;
    sync_idle(staged, request).map(Summary::from)
}

/// Whether a plan of this idle box would find that both sides have moved, where a sync would not.
pub fn needs_sync(staged: &StagedBox) -> bool {
    let rejoined = Runs::load(staged).and_then(|runs| may_have_rejoined(staged, !runs.settled));
    rejoined.or_log("the box is not synced") == Some(true)
}

/// What was read of the box as a run ended, so that a summary need not read it again.
#[derive(Default)]
pub struct Reading {
    outlines: Option<Vec<Outline>>,
    plan: Option<ChangePlan>,
}

impl Reading {
    /// Does `work`, which must not change the box, and meanwhile makes the plan of a large one.
    pub fn plan_during(&mut self, staged: &StagedBox, work: impl FnOnce()) {
        let mut outlines = self.outlines.iter().flatten();
        match outlines.any(|it| it.changes.len() > parallel::BATCH) {
            true => self.plan = parallel::join(work, || self.take_plan(staged)).1.flatten(),
            false => work(),
        }
    }

    pub fn into_plan(mut self, staged: &StagedBox) -> Result<ChangePlan> {
        let plan = self.plan.take().or_else(|| self.take_plan(staged));
        plan.map_or_else(|| ChangePlan::of(staged), Ok)
    }

    fn take_plan(&mut self, staged: &StagedBox) -> Option<ChangePlan> {
        let outlines = self.outlines.take()?;
        Some(ChangePlan::of_idle(
            staged,
            outlines,
            &BaseContents::of(staged),
        ))
    }
}

/// Comes after the run has ceased to count as live.
pub fn after_run(staged: &StagedBox, run_id: &str, status: u8) -> Result<Reading> {
    let mut runs = Runs::load(staged)?;
    if let Some(run) = runs.list.iter_mut().rfind(|run| run.id == run_id) {
        run.status = Some(status);
        run.ended = Some(now());
    }
    if staged.is_live() {
        return runs.save(staged).map(|()| Reading::default());
    }
    record_git_state(staged).or_log("a later move of the host's HEAD may go unnoticed");
    // A short run has no sync of its own, and a rebase can be that short.
    if may_have_rejoined(staged, true).or_log("the box is not synced") == Some(true) {
        tidy_and_sync(staged, &mut runs, &Request::default()).or_log("the box is not synced");
    }
    let outlines = tidy_and_outline(staged, &mut runs).inspect_err(|_| drop(runs.save(staged)))?;
    Ok(Reading {
        outlines,
        plan: None,
    })
}
