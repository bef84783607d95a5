//! Why a sync looks at a path.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::trees::Incoming;
use crate::changes::base::base_index::Base;
use crate::common::tree::Time;

#[derive(Clone, Copy, Debug, Default)]
pub struct Hint {
    /// At some time after this, the host had a version that it no longer has.
    pub missed_since: Option<Time>,
    /// A save came as the last sync read the file. If it read that one, it missed the one before.
    pub was_overtaken: bool,
    /// It has only just happened, and may be one step of a save.
    pub is_fresh: bool,
    /// An earlier sync found it in use.
    pub is_retry: bool,
}

impl Hint {
    pub fn has_missed(self, base: &Base, incoming: &Incoming) -> bool {
        let node = |base: &Base| base.version().map(|version| version.node);
        self.missed_since.is_some() || (self.was_overtaken && node(base) == node(&incoming.base))
    }
}

pub type Hints = BTreeMap<PathBuf, Hint>;
