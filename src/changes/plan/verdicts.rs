//! What a commit has held because the host would run it.
//!
//! Ignored output is judged more leniently, and a commit can bring the rules that ignore it. So
//! what was held once is judged as it was then, for as long as it is pending.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;

use super::ChangePlan;
use crate::changes::change::Change;
use crate::changes::format;
use crate::common::error::{OrLog, Result};
use crate::overlay::StagedBox;

fn path(staged: &StagedBox) -> PathBuf {
    staged.records_dir().join("held")
}

/// Absolute paths. `None` if the record is damaged, and so may have had any.
pub struct HeldBefore(Option<BTreeSet<OsString>>);

impl HeldBefore {
    pub const NOTHING: Self = Self(Some(BTreeSet::new()));

    pub fn load(staged: &StagedBox) -> Self {
        let found = format::read(&path(staged)).or_log("every path counts as held before");
        Self(found.map(Option::unwrap_or_default))
    }

    pub fn includes(&self, change: &Change) -> bool {
        (self.0.as_ref())
            .is_none_or(|held| !held.is_empty() && held.contains(change.absolute().as_os_str()))
    }
}

impl ChangePlan {
    /// Comes before the host changes.
    pub(in crate::changes) fn remember_verdicts(&self, staged: &StagedBox) -> Result<()> {
        let held = self
            .changes
            .iter()
            .filter(|change| change.runs_on_host.is_some());
        let held: BTreeSet<OsString> = held.map(|change| change.absolute().into()).collect();
        match held.is_empty() {
            true => format::remove(&path(staged)),
            false => format::write(&path(staged), &held),
        }
    }
}
