//! Commands that start runs, and that talk to live ones.

mod run;

use super::{Invocation, Status};
use crate::error::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a command in the sandbox, with its changes staged in the box
    Run(run::Arguments),
    /// Start your shell in the sandbox
    Shell(run::Options),
}

impl Command {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        match self {
            Self::Run(arguments) => arguments.run(invocation),
            Self::Shell(options) => options.run_shell(invocation),
        }
    }
}
