//! A box in the user's own programs.

mod copy;
mod export;
mod filesystem;
mod idle_run;
mod leftovers;
mod open;
mod tool;
mod view;

pub use self::leftovers::gc;
pub use self::tool::DiffTool;
use super::{Invocation, Status};
use crate::common::error::Result;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Show the box at a path on the host, live, and take edits made there
    Open(open::Arguments),
    /// Copy the project, as the box has it, into a new directory
    Export(export::Arguments),
}

impl Command {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        match self {
            Self::Open(arguments) => arguments.run(invocation),
            Self::Export(arguments) => arguments.run(invocation),
        }
    }
}
