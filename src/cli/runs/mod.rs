//! Commands that start runs, and that talk to live ones.

pub mod acp;
mod allow;
mod attach;
mod kill;
mod live;
mod ps;
mod requests;
mod run;
mod starter;
mod summary;
mod supervise;
mod throwaway;
mod wait;
mod watch;

use super::{Invocation, Status};
use crate::common::error::Result;

pub use live::LiveRun;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Start {
    /// Run a command in the sandbox, with its changes staged in the box
    Run(Box<run::Arguments>),
    /// Start your shell in the sandbox
    Shell(Box<run::Options>),
}

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// List the live runs
    Ps(ps::Arguments),
    /// Bring a detached run to this terminal
    Attach(attach::Arguments),
    /// Wait for runs to end, and exit with their status
    Wait(wait::Arguments),
    /// Show a live dashboard of the project's boxes, runs and questions
    Watch(watch::Arguments),
    /// End live runs, keeping their changes
    Kill(kill::Arguments),
    /// Grant a path, a host or a port to a live run
    Allow(allow::Arguments),
    /// List the questions that live runs are waiting on
    Requests(requests::List),
    /// Answer one of those questions
    Answer(requests::Reply),
}

impl Start {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        match self {
            Self::Run(arguments) => arguments.run(invocation),
            Self::Shell(options) => options.run_shell(invocation),
        }
    }
}

impl Command {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        match self {
            Self::Ps(arguments) => arguments.run(invocation),
            Self::Attach(arguments) => arguments.run(invocation),
            Self::Wait(arguments) => arguments.run(invocation),
            Self::Watch(arguments) => arguments.run(invocation),
            Self::Kill(arguments) => arguments.run(invocation),
            Self::Allow(arguments) => arguments.run(invocation),
            Self::Requests(arguments) => arguments.run(invocation),
            Self::Answer(arguments) => arguments.run(invocation),
        }
    }
}
