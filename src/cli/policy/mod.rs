//! Commands.

use super::{Invocation, Status};
use crate::error::Result;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self, _invocation: &Invocation) -> Result<Status> {
        match self {}
    }
}
