//! The history of a box, step by step. It is on disk, and outlasts the box.
//!
//! A `watch` on the upper names the paths that may have changed. The `recorder` appends what did to
//! the `log`, with the contents in the project's store. `rewind` writes an earlier state back, as a
//! sync would, and so do a fork and the recovery of a box after a reboot.

mod blame;
mod evict;
mod frozen;
mod lifecycle;
mod log;
mod names;
mod query;
mod rebuild;
mod recorder;
mod rewind;
mod walk;
mod watch;

pub use blame::blame;
pub use evict::{bytes_of, gc, gc_abandoned, hashes_in};
pub use lifecycle::{
    catch_up, discard_if_spent, discard_if_unused, forget, is_recording, note_revert, note_run,
    note_set_aside, record_command, record_command_in, record_end, record_idle, record_start, save,
    sync_to_disk,
};
pub use log::{Cause, Delta, Label, Log};
pub use names::{
    StepName, checkpoint, checkpoints, copies_dir, forget_name, has_checkpoints,
    is_copied_checkpoint, names, no_such_checkpoint, spell, spell_in,
};
pub use query::{Answer, Differences, Query, StepSummary, answer};
pub use rebuild::{fork, restore_lost};
pub use recorder::Recorder;
pub use rewind::{RewindRequest, Rewound, rewind_idle, rewind_live};
pub use walk::Dirty;
pub use watch::Watch;
