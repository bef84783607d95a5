//! Commands about this machine and this program.

mod completions;
mod doctor;
#[cfg(test)]
mod manual;

use std::io::Write;

use clap::CommandFactory;

use super::{Invocation, Status};
use crate::common::error::{Error, Result};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Try what safebox needs on this machine, and say how to fix what fails
    Doctor(doctor::Arguments),
    /// Print a script that completes safebox's commands and options in a shell
    Completions(completions::Arguments),
    /// Print the version
    Version,
}

impl Command {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        match self {
            Self::Doctor(arguments) => arguments.run(invocation),
            Self::Completions(arguments) => print(arguments.script()),
            Self::Version => print(super::Arguments::command().render_version()),
        }
    }
}

fn print(text: impl AsRef<[u8]>) -> Result<Status> {
    let written = std::io::stdout().write_all(text.as_ref());
    written.map(|()| Status::Done).map_err(Error::output)
}
