//! Why a sync looks at a path.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::common::tree::Time;

#[derive(Clone, Copy, Debug, Default)]
pub struct Hint {
    /// At some time after this, the host had a version that it no longer has.
    pub missed_since: Option<Time>,
    /// It has only just happened, and may be one step of a save.
    pub is_fresh: bool,
    /// An earlier sync found it in use.
    pub is_retry: bool,
}

pub type Hints = BTreeMap<PathBuf, Hint>;
