//! What a commit must know about git.

pub mod read;

use std::path::PathBuf;

pub use read::History;

/// What the box did to one repository.
#[derive(Clone, Debug)]
pub struct Repository {
    /// Absolute.
    pub git_dir: PathBuf,
    pub refs: Vec<RefUpdate>,
    /// What HEAD is now, if that changed: a ref's full name, or an object id.
    pub head: Option<String>,
    pub index_changed: bool,
    /// Whether refs, HEAD and the index are held as a conflict.
    pub held: bool,
}

#[derive(Clone, Debug)]
pub struct RefUpdate {
    /// In full, and from a run.
    pub name: PathBuf,
    /// The host's value today, and the box's: an object id, or `ref: NAME`.
    pub old: Option<String>,
    pub new: Option<String>,
    /// The commits that are new to the host.
    pub commits: History,
    /// Whether the host moved it too.
    pub diverged: bool,
}
