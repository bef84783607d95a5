//! Bringing the host's edits into a box, or keeping them out. `commit` is the other direction.
//!
//! A `scan` or a watch on the host names the paths that may differ from their bases. A `pass` then
//! decides by git's `history` what of each the box is to have, and `files` merges that in through
//! a `writer`.

mod copy_writer;
mod databases;
mod files;
mod follower;
mod git_processes;
mod heads;
mod hint;
mod history;
mod idle;
mod kept_out;
pub(super) mod live;
mod live_writer;
mod mount;
mod pass;
mod read_watches;
mod refs;
mod renames;
mod repository;
mod scan;
mod standing;
mod summary;
pub(super) mod trees;
mod watches;
pub(super) mod writer;

pub use crate::changes::base::stat_cache::StatCache;
pub use files::Winner;
pub use follower::Follower;
pub use idle::{may_have_rejoined, record_git_state, sync_at_start, sync_idle};
pub use mount::{Mount, Through};
pub use pass::Request;
pub use standing::Standing;
pub use summary::{LeftKind, Summary};
