//! What a journal's steps depend on, beside each one's own file. It is stored next to the
//! journal; an older journal has none.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::changes::base::version::Digest;

/// Numbers are places in `Journal::steps`.
#[derive(Default, Serialize, Deserialize)]
pub struct Guards {
    /// Steps with the same value here take effect together or not at all.
    pub units: BTreeMap<usize, usize>,
    /// What a step's file held when it was planned, where `stat` may not show a change.
    pub contents: BTreeMap<usize, Digest>,
}
