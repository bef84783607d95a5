//! Replacing a login file outside the run.

use std::fs::{self};
use std::io::{self};
use std::path::Path;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use crate::common::atomic::Draft;
use crate::common::dirs;
use crate::common::error::{Context, Result};
use crate::common::text::show;
use crate::policy::read_small;
use crate::policy::view::entries;

const MOST_BACKUPS: usize = 10;

pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    dirs::create_private(path.parent().unwrap_or(path))?;
    (Draft::with(path, bytes).and_then(|draft| draft.synced()?.publish()))
        .with_context(|| format!("cannot write {}", show(path)))
}

/// Only a run's first counts, so that it cannot push out the login that it began with. The names
/// in the directory sort by age.
pub fn back_up(path: &Path, bytes: &[u8]) -> Result<()> {
    if !path.exists() {
        write(path, bytes)?;
        let all = entries(path.parent().unwrap_or(path));
        for (old, _) in all.iter().rev().skip(MOST_BACKUPS) {
            fs::remove_file(old).with_context(|| format!("cannot remove {}", show(old)))?;
        }
    }
    Ok(())
}

/// The host's agent takes no lock of ours, so the file that was swapped out is checked afterwards,
/// and put back if it was not the expected one.
pub fn compare_and_swap(path: &Path, expected: &[u8], new: &[u8]) -> io::Result<bool> {
    let draft = Draft::with(path, new)?.synced()?;
    let exchange = || renameat_with(CWD, draft.path(), CWD, path, RenameFlags::EXCHANGE);
    let holds_expected = |path: &Path| read_small(path).is_ok_and(|bytes| bytes == expected);
    let outcome = match holds_expected(path).then(exchange) {
        None => Ok(false),
        Some(Ok(())) if holds_expected(draft.path()) => Ok(true),
        Some(Ok(())) => exchange().map(|()| false),
        // NFS cannot exchange.
        Some(Err(Errno::INVAL)) => return draft.publish().map(|()| true),
        Some(Err(error)) => Err(error),
    };
    Ok(outcome?)
}
