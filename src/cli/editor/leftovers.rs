//! The copies that `open` leaves when it is killed, or when an edit cannot reach the box.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::cli::Invocation;
use crate::common::dirs::{self, Dirs};
use crate::common::error::{Context, Result};
use crate::common::text::{quote, show};
use crate::overlay::remove_tree;

/// It has a directory for each box, which an `open` keeps locked.
pub fn directory(dirs: &Dirs) -> PathBuf {
    dirs.state.join("open")
}

/// Returns how many it removed.
pub fn gc(Invocation { ui, dirs, .. }: &Invocation, without_asking: bool) -> Result<usize> {
    let mut removed = 0;
    for home in dirs::entries(&directory(dirs)).map(|it| it.path()) {
        let Some(_claim) = File::open(&home).ok().filter(|it| it.try_lock().is_ok()) else {
            continue;
        };
        for copy in dirs::list(&home)? {
            if is_mounted(&copy, &home) || fs::remove_dir(&copy).is_ok() {
                continue;
            }
            let what = format!(
                "`open` left a copy at {}, which may have edits that its box lacks",
                quote(&copy)
            );
            if without_asking || ui.confirm(format!("{what}. Remove it?")) {
                remove_tree(&copy).with_context(|| format!("cannot remove {}", show(&copy)))?;
                removed += 1;
            } else {
                ui.note(format!("{what}; `safebox gc --yes` removes it"));
            }
        }
        let _ = fs::remove_dir(&home);
    }
    Ok(removed)
}

/// The view of an `open` that has just been killed, or what cannot be told from one.
fn is_mounted(path: &Path, parent: &Path) -> bool {
    let device = |path| rustix::fs::lstat(path).map(|it| it.st_dev);
    device(path) != device(parent)
}
