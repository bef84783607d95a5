//! A rootless Linux sandbox: give a coding agent full rein, then review what it did.
//!
//! The interface is the `safebox` command line; the library only holds its entry point.

#![cfg_attr(
    not(test),
    deny(
        clippy::unwrap_used,
        clippy::expect_used,
        clippy::print_stdout,
        clippy::print_stderr
    )
)]

mod agent_state;
mod audit;
mod changes;
mod cli;
mod common;
mod control;
mod detached;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gate;
mod git;
mod init;
mod isolation;
mod limits;
mod net;
mod overlay;
mod policy;
mod questions;
mod supervisor;
#[allow(unsafe_code)]
mod sys;
mod system;
mod wire;

pub use cli::main;
