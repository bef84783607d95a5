//! `sudo` in a run. The program of that name hands its command and its streams to a sibling of the
//! run, which starts the command as a fake root over the system layer.

mod accounts;
mod client;
mod protocol;
pub(super) mod server;

pub use client::run;
pub use protocol::{Invocation, Shell, bind, turn_away};
