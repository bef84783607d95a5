//! Commit, revert and undo.

mod alongside;
mod files;
mod git_soundness;
mod held;
mod hostile;
mod journal;
mod merging;
mod random;
mod support;
mod turns;
mod undo;
