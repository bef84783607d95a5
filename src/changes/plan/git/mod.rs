//! What a commit must know about git.

mod checkouts;
mod ref_changes;
mod reftable_changes;
mod repository;
pub mod soundness;
mod stale;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::git::layout::WORK_TREES;
use crate::git::{History, WorkTree, refs};
pub use ref_changes::{describe, value_of};
pub use repository::GitDir;

/// What the box did to one repository.
#[derive(Clone, Debug)]
pub struct Repository {
    /// Absolute.
    pub git_dir: PathBuf,
    pub refs: Vec<RefUpdate>,
    /// What HEAD is now, if that changed: a ref's full name, or an object id.
    pub head: Option<String>,
    /// The same for each linked work tree, by the name of its records.
    pub linked_heads: Vec<(PathBuf, String)>,
    /// Where the box has the branches that it checked out, if the host has moved them since.
    pub outdated_branches: BTreeMap<PathBuf, String>,
    pub index_changed: bool,
    /// Whether refs, HEAD and the index are held as a conflict.
    pub held: bool,
    /// Whether its refs are in a reftable, where a file under `refs` means nothing.
    pub has_reftable: bool,
    /// The refs and other files that name a missing object.
    pub unsound: BTreeSet<PathBuf>,
}

impl Repository {
    /// If the project is in a linked work tree, that one's HEAD is the user's.
    pub(super) fn see_from(&mut self, project: &Path) {
        let own = WorkTree::enclosing(project).and_then(|own| own.git_dir.canonicalize().ok());
        let records = self.git_dir.join(WORK_TREES);
        if let Some(name) = own.as_ref().and_then(|own| own.strip_prefix(records).ok()) {
            let own = self
                .linked_heads
                .extract_if(.., |(of, _)| of == name)
                .next();
            let main = std::mem::replace(&mut self.head, own.map(|(_, head)| head));
            self.linked_heads
                .extend(main.map(|head| ("main".into(), head)));
        }
    }
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct RefUpdate {
    /// In full, and from a run.
    #[serde(with = "crate::common::stored::path")]
    pub name: PathBuf,
    /// The host's value today, and the box's: an object id, or `ref: NAME`.
    pub old: Option<String>,
    pub new: Option<String>,
    /// The commits that are new to the host.
    pub commits: History,
    /// Whether the host moved it too.
    pub diverged: bool,
}

impl RefUpdate {
    /// The ref under which `value`, which this ref will not have, stays reachable.
    pub fn refuge(&self, value: &str) -> Option<PathBuf> {
        if !refs::is_id(value) || self.name.starts_with("refs/remotes") {
            return None;
        }
        let mut prefixes = ["refs/heads", "refs"].iter();
        let short = prefixes.find_map(|prefix| self.name.strip_prefix(prefix).ok());
        let mut name = Path::new("refs/safebox").join(short.unwrap_or(&self.name));
        name.as_mut_os_string().push(format!("-{}", &value[..8]));
        Some(name)
    }
}
