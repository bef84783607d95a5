//! A transaction's header: its box and roots, and where their slots are.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::mounts::{self, Mount};
use crate::changes::format;
use crate::common::error::{Context, Result};
use crate::common::text::show;
use crate::overlay::{BoxName, remove_tree};

#[derive(Serialize, Deserialize)]
pub struct Header {
    pub(super) id: String,
    #[serde(with = "format::path")]
    pub(super) project: PathBuf,
    pub(super) name: BoxName,
    pub was_on_disk: bool,
    /// The id of the commit that this undoes, if it is no commit itself.
    pub(super) undoes: Option<String>,
    pub roots: Vec<HostRoot>,
    /// They have a record of their own.
    #[serde(skip)]
    pub(super) mounts: Vec<Mount>,
}

#[derive(Serialize, Deserialize)]
pub struct HostRoot {
    #[serde(with = "format::path")]
    pub path: PathBuf,
    /// Whether its slots are in a directory within it for the time being, because a rename from
    /// the state directory would not do.
    pub(super) has_own_slots: bool,
}

impl Header {
    pub(super) fn slots_in(&self, root: &HostRoot) -> PathBuf {
        root.path.join(format!(".safebox-journal-{}", self.id))
    }

    pub(super) fn own_slots(&self) -> impl Iterator<Item = PathBuf> {
        let roots = self.roots.iter().filter(|root| root.has_own_slots);
        roots
            .map(|root| self.slots_in(root))
            .chain(self.slots_on_mounts())
    }

    pub(super) fn slots_on_mounts(&self) -> impl Iterator<Item = PathBuf> {
        let name = format!(".safebox-journal-{}", self.id);
        (self.mounts.iter()).filter_map(move |mount| {
            Some(
                self.roots
                    .get(mount.root)?
                    .path
                    .join(&mount.path)
                    .join(&name),
            )
        })
    }

    /// With the mounts of the transaction in `directory`.
    pub fn with_mounts(self, directory: &Path) -> Result<Self> {
        Ok(Self {
            mounts: mounts::recorded(directory)?,
            ..self
        })
    }

    pub(super) fn remove_own_slots(&self) -> Result<()> {
        let remove = |path: PathBuf| {
            remove_tree(&path).with_context(|| format!("cannot remove {}", show(&path)))
        };
        self.own_slots().try_for_each(remove)
    }
}
