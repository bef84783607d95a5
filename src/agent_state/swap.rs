//! Replacing a login file outside the run.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use crate::common::dirs;
use crate::common::error::{Context, Result};
use crate::common::text::show;
use crate::policy::read_small;
use crate::policy::view::entries;

const MOST_BACKUPS: usize = 10;

pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    dirs::create_private(path.parent().unwrap_or(path))?;
    (write_beside(path, bytes).and_then(|draft| fs::rename(draft, path)))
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

fn write_beside(path: &Path, bytes: &[u8]) -> io::Result<PathBuf> {
    let draft = path.with_added_extension("safebox-new");
    let _ = fs::remove_file(&draft);
    let mut file = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    Ok(draft)
}

/// The host's agent takes no lock of ours, so the file that was swapped out is checked afterwards,
/// and put back if it was not the expected one.
pub fn compare_and_swap(path: &Path, expected: &[u8], new: &[u8]) -> io::Result<bool> {
    let draft = write_beside(path, new)?;
    let exchange = || renameat_with(CWD, &draft, CWD, path, RenameFlags::EXCHANGE);
    let holds_expected = |path| read_small(path).is_ok_and(|bytes| bytes == expected);
    let outcome = match holds_expected(path).then(exchange) {
        None => Ok(false),
        Some(Ok(())) if holds_expected(&draft) => Ok(true),
        Some(Ok(())) => exchange().map(|()| false),
        // NFS cannot exchange.
        Some(Err(Errno::INVAL)) => return fs::rename(&draft, path).map(|()| true),
        Some(Err(error)) => Err(error),
    };
    fs::remove_file(&draft)?;
    Ok(outcome?)
}
