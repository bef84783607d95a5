//! Remembering that a box's store ran out of space, since files may then be cut short.

use std::fs;

use super::staged_box::{MOUNT_LOCK, StagedBox};
use crate::common::error::{Context, Result};

pub(super) const FILLED: &str = "filled";
const TIGHT: &str = "tight";

impl StagedBox {
    /// Whether a run ran out of room, and so may have left files cut short.
    pub fn filled_store(&self) -> bool {
        self.dir().join(FILLED).exists()
    }

    /// The same, or the store was so small that it could have filled and emptied unseen.
    pub fn may_have_filled_store(&self) -> bool {
        self.filled_store() || self.dir().join(TIGHT).exists()
    }

    pub fn set_store_was_tight(&self) -> Result<()> {
        fs::write(self.dir().join(TIGHT), "").context("cannot mark the box as short of room")
    }

    /// Renames a file, since the store has no room for another.
    pub fn set_filled_store(&self) -> Result<()> {
        if self.filled_store() {
            return Ok(());
        }
        fs::rename(self.dir().join(MOUNT_LOCK), self.dir().join(FILLED))
            .context("cannot mark the box as cut short")
    }
}
