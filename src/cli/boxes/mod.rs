//! Commands that look after boxes.

mod gc;
mod list;
mod save;

use super::{Invocation, Status};
use crate::common::error::Result;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// List every box, with its project, size and age
    List(list::Arguments),
    /// Move the box from memory to disk, where it outlasts a reboot
    Save(save::Arguments),
    /// Remove what crashed runs and deleted projects left, and the undo records
    Gc(gc::Arguments),
}

impl Command {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        // A run can leave directories that not even their owner may read.
        if !matches!(self, Self::Gc(_)) {
            crate::changes::gain_access();
        }
        match self {
            Self::List(arguments) => arguments.run(invocation),
            Self::Save(arguments) => arguments.run(invocation),
            Self::Gc(arguments) => arguments.run(invocation),
        }
    }
}
