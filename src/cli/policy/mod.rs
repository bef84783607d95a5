//! Commands about what runs may reach, and what they did reach.

mod audit;
mod init;
mod profile;
mod show;
mod trust;

use std::io::Write;
use std::path::PathBuf;

use super::{Invocation, Status};
use crate::common::error::{Error, Result};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Write a starting .safebox.toml, with the hosts that the project's tools use
    Init(init::Arguments),
    /// Let the project's .safebox.toml grant what it asks for, until it changes
    Trust(trust::Arguments),
    /// Show, check and explain what a run here may reach
    #[command(subcommand, after_help = show::EXAMPLES)]
    Policy(show::Command),
    /// List and show the profiles of coding agents
    #[command(subcommand)]
    Profile(profile::Command),
    /// Show what runs asked for, were given and were refused
    Audit(audit::Arguments),
}

impl Command {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        match self {
            Self::Init(arguments) => arguments.run(invocation),
            Self::Trust(arguments) => arguments.run(invocation),
            Self::Policy(command) => command.run(invocation),
            Self::Profile(command) => command.run(invocation),
            Self::Audit(arguments) => arguments.run(invocation),
        }
        .map(|()| Status::Done)
    }
}

/// The project that a run started here would have.
fn project_of(invocation: &Invocation) -> Result<PathBuf> {
    let staged = invocation.find_box()?;
    Ok(staged.map_or_else(
        || invocation.cwd.clone(),
        |staged| staged.project().to_owned(),
    ))
}

fn print(text: &str) -> Result<()> {
    std::io::stdout()
        .write_all(text.as_bytes())
        .map_err(Error::output)
}
