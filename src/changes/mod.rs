//! What a box would do to the host, and doing it without losing anyone's work.
//!
//! A change passes three stages: `base` knows what each path was made from, `plan` decides each
//! path three-way and marks it for review, and `apply` puts the result on the host. `sync` goes the
//! other way, and advances the bases.

mod access;
mod apply;
pub mod base;
mod branch;
mod change;
mod checkpoint;
mod collect;
mod copy;
mod database;
mod format;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod hooks;
mod keep;
mod keep_objects;
pub mod limits;
mod merge;
mod outside;
mod overwrite;
mod parallel;
mod plan;
mod reopen;
mod replace;
mod settle_snapshot;
mod side;
pub mod steps;
pub mod sync;
mod tail;
mod three_way;
mod tidy;
mod unhide;
mod upper;
mod upper_editor;
pub mod work_copy;

pub use apply::commit::accepting_hint;
pub use apply::commit::branch::{commit_branch, preview_branch};
pub use apply::commit::{commit, preview};
pub use apply::discard::discard_shown;
pub use apply::groups::{prepare_to_keep_groups, serve_groups};
pub use apply::history::{Event, events, gc, last_committed_box, project_with_history};
pub use apply::journal::{recover, recover_box};
pub use apply::revert::revert_paths;
pub use apply::selection::{Selection, Take, locate};
pub use apply::undo::{Obstacle, UndoOptions, nothing_to_undo, undo};
pub use apply::writers::look_for_writers;
pub use base::version::BaseContents;
pub use branch::commits::{BoxCommits, OnlyInCommits};
pub use branch::uncommitted::Stays;
pub use branch::{BranchPlan, BranchRequest};
pub use change::{Change, Conflict, Kind, UnitKind, Wait, count};
pub use checkpoint::{delete_checkpoint, revert_to};
pub use collect::{collect_all_contents, collect_contents_if_due};
pub use copy::copy_tree;
pub use hooks::{Beginning, Reading, after_run, before_run, needs_sync, sync_on_request};
pub use keep::{Replaced, copy_saved, keep_installs, merge_copy};
pub use outside::{Clearance, is_held_name};
pub use plan::git::{RefUpdate, Repository};
pub use plan::{ChangePlan, read_file};
pub use side::Side;
pub use steps::{
    checkpoints, discard_if_spent, discard_if_unused, has_checkpoints, is_copied_checkpoint,
    no_such_checkpoint,
};
pub use unhide::unhide;
pub use upper::Upper;

use crate::common::error::OrLog;

/// Lets this process read and replace the user's files whatever their modes. Call it before any
/// thread starts. Where it fails, only such files fail, and each names itself.
pub fn gain_access() {
    crate::sys::gain_owner_access().or_log("files that their owner cannot read stay unreadable");
}
