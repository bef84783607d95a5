//! Commit, revert and undo.

mod alongside;
mod files;
mod git_soundness;
mod held;
mod hostile;
mod in_use;
mod journal;
mod large;
mod merging;
pub mod random;
mod support;
mod undo;
pub mod units;
mod units_random;
