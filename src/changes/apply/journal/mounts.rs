//! The mounts beneath a transaction's roots that its steps reach. No rename crosses a mount, so each
//! has slots of its own, as a root can.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::changes::format;
use crate::common::error::Result;
use crate::overlay::mounts_beneath;

/// In the transaction's directory, if there are any.
const RECORD: &str = "mounts";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    pub root: usize,
    /// Relative to the root.
    #[serde(with = "format::path")]
    pub path: PathBuf,
}

/// Those that hold any of `directories`, each of which is in the root that it names. Deepest first.
pub fn holding<'a>(
    roots: &[&Path],
    directories: impl Iterator<Item = (usize, &'a Path)>,
) -> Vec<Mount> {
    let beneath = roots.iter().enumerate().flat_map(|(root, place)| {
        mounts_beneath(place)
            .into_iter()
            .map(move |path| Mount { root, path })
    });
    let mut all: Vec<_> = beneath.collect();
    all.sort_by_key(|mount| std::cmp::Reverse(mount.path.as_os_str().len()));
    let mut reached = vec![false; all.len()];
    for (root, directory) in directories.take_while(|_| !all.is_empty()) {
        if let Some(index) = all.iter().position(|mount| mount.holds(root, directory)) {
            reached[index] = true;
        }
    }
    (all.into_iter().zip(reached))
        .filter_map(|(mount, is_reached)| is_reached.then_some(mount))
        .collect()
}

pub fn record(directory: &Path, mounts: &[Mount]) -> Result<()> {
    format::write(&directory.join(RECORD), &mounts)
}

pub fn recorded(directory: &Path) -> Result<Vec<Mount>> {
    Ok(format::read(&directory.join(RECORD))?.unwrap_or_default())
}

impl Mount {
    pub fn holds(&self, root: usize, path: &Path) -> bool {
        self.root == root && path.starts_with(&self.path)
    }
}
