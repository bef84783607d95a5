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

mod agent;
mod audit;
mod changes;
mod cli;
mod clock;
mod control;
mod dirs;
mod doctor;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gate;
mod init;
mod isolation;
mod limits;
mod machine;
mod net;
mod overlay;
mod policy;
mod questions;
mod review;
mod stored;
mod supervisor;
mod sync;
#[allow(unsafe_code)]
mod sys;
mod text;
mod trace;
mod ui;
mod wait;

pub use cli::main;
