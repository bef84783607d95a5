//! Which runs are going on in a box. Each holds the lock of a file, so a killed one leaves no claim.

use std::fs::{self, File, TryLockError};

use super::StagedBox;

impl StagedBox {
    pub fn is_live(&self) -> bool {
        let entries = fs::read_dir(self.dir().join("runs")).into_iter().flatten();
        entries.flatten().any(|entry| {
            File::open(entry.path())
                .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
        })
    }
}
