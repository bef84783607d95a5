//! Commit, revert and undo.

mod alongside;
mod files;
mod git_soundness;
mod held;
mod hostile;
mod journal;
mod merging;
pub mod random;
mod support;
mod undo;
