//! What the supervisor calls around a run, with the box locked. All is cheap if it is empty.

use std::ffi::OsString;

use super::base::runs::Runs;
use super::base::version::BaseContents;
use super::base::witness::Witness;
use super::plan::ChangePlan;
use super::plan::outline::Outline;
use super::tidy::{has_stale_copy, tidy, tidy_and_outline};
use crate::common::error::Result;
use crate::common::tree::now;
use crate::overlay::StagedBox;

/// A run's start, yet to be recorded.
pub struct Beginning {
    runs: Runs,
    needs_witness: bool,
}

/// Comes before the run counts as live, and before its overlays are mounted.
pub fn before_run(staged: &StagedBox, run_id: &str, command: &[OsString]) -> Result<Beginning> {
    let mut runs = Runs::load(staged)?;
    let is_alone = !staged.is_live();
    if is_alone && (!runs.settled || has_stale_copy(staged)) {
        // A box that is too large to read must still be open to a run that thins it out. Its
        // bases are then proven as of the earlier run.
        let _ = tidy(staged, &mut runs);
    }
    let needs_witness = is_alone && runs.settled;
    if needs_witness {
        runs.begin(staged);
    }
    runs.add(staged, run_id, command);
    Ok(Beginning {
        runs,
        needs_witness,
    })
}

impl Beginning {
    /// Comes before the command starts.
    pub fn record(self, staged: &StagedBox) -> Result<Witness> {
        // First, so that no testimony outlasts a kill with nothing to say when it is from.
        self.runs.save(staged)?;
        Ok(match self.needs_witness {
            true => Witness::prepare(staged, self.runs.since),
            false => Witness::default(),
        })
    }
}

/// What was read of the box as a run ended, so that a summary need not read it again.
#[derive(Default)]
pub struct Reading(Option<Vec<Outline>>);

impl Reading {
    pub fn into_plan(self, staged: &StagedBox) -> Result<ChangePlan> {
        match self.0 {
            Some(outlines) => Ok(ChangePlan::of_idle(
                staged,
                outlines,
                &BaseContents::of(staged),
            )),
            None => ChangePlan::of(staged),
        }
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
    let outlines = tidy_and_outline(staged, &mut runs).inspect_err(|_| drop(runs.save(staged)))?;
    Ok(Reading(outlines))
}
