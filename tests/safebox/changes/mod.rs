//! Commit, revert and undo.

mod files;
mod support;
