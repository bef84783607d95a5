//! What a box would do to the host, and doing it without losing anyone's work.
//!
//! A `survey` walks an upper and gives each path its base (`proof`, `lineage`, `ledger`). An
//! `outline` decides each path three-way (`resolve`, `git`). The `plan` marks the result for
//! review, and `commit` turns it into a `journal`, which `undo` can run backwards.

mod change;
mod checkpoint;
mod chronicle;
mod commit;
mod copy;
mod descent;
mod discard;
mod format;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod git;
mod hazards;
mod history;
mod hooks;
mod ignored;
mod journal;
mod ledger;
mod limits;
mod lineage;
mod links;
mod merge;
mod outline;
mod plan;
mod proof;
mod renames;
mod resolve;
mod revert;
mod runs;
mod selection;
mod shown;
mod side;
mod survey;
mod testimony;
mod tidy;
mod tree;
mod undo;
mod upper;
mod version;
mod witness;

pub use change::{Change, Conflict, Kind, count};
pub use checkpoint::{
    checkpoints, create_checkpoint, delete_checkpoint, has_checkpoints, no_such_checkpoint,
    revert_to,
};
pub use chronicle::Chronicler;
pub use commit::{commit, preview};
pub use copy::copy_tree;
pub use discard::discard_shown;
pub use git::read::{ConfigEntry, ObjectFormat, WorkTree, config_entries, config_values};
pub use git::{RefUpdate, Repository};
pub use history::{Event, events, gc, project_with_history};
pub use hooks::{Reading, after_run, before_run};
pub use journal::{discard_if_spent, recover, recover_box};
pub use plan::{Plan, read_file};
pub use revert::revert_paths;
pub use selection::{Selection, Take, locate};
pub use side::Side;
pub use tree::{FileKind, Node, Time, now};
pub use undo::{nothing_to_undo, undo};
pub use witness::{Watching, Witness};

/// Lets this process read and replace the user's files whatever their modes. Call it before any
/// thread starts. Where it fails, only such files fail, and each names itself.
pub fn gain_access() {
    let _ = crate::sys::gain_owner_access();
}
