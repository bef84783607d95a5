//! How a run ended, for the command line to report.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::event_loop::Ending;
use super::session::Session;
use crate::common::error::Result;
use crate::limits::Enforcement;
use crate::overlay::{Leftover, StagedBox};
use crate::policy::Policy;
use crate::questions::PendingQuestions;
use crate::{changes, gate, net};

pub struct Outcome {
    pub ending: Ending,
    /// All are closed. They record which files and programs were refused.
    pub questions: PendingQuestions,
    pub network_refusals: Vec<net::Refusal>,
    pub limits: Enforcement,
    /// What the run left outside the project, and was saved as work.
    pub saved: Vec<PathBuf>,
    pub reading: changes::Reading,
    /// Locked until `close`.
    pub staged: StagedBox,
    pub(super) session: Arc<Session>,
}

impl Outcome {
    pub fn policy(&self) -> &Policy {
        &self.session.policy
    }

    /// Whether attempts on ungranted files could be seen.
    pub fn had_gate(&self) -> bool {
        self.session.copy.get().is_none()
            && gate::probe().is_ok()
            && !self.session.gate_has_failed.load(Ordering::Relaxed)
    }

    /// Lets go of the box, and takes it out of use if it is empty.
    pub fn close(self) -> Result<Option<Leftover>> {
        let closed = keep_or_discard(self.staged);
        self.session.audit.finish_stream();
        closed
    }
}

pub(super) fn is_disposable(staged: &StagedBox) -> bool {
    staged.is_untouched()
        && staged.follows()
        && !staged.has_cache_contents()
        && !changes::has_checkpoints(staged)
        && !staged.is_live()
}

pub(super) fn keep_or_discard(staged: StagedBox) -> Result<Option<Leftover>> {
    if is_disposable(&staged) {
        return staged.discard_empty().map(Some);
    }
    staged.note_risk();
    Ok(None)
}
