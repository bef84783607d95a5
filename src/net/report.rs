//! What the network tells its supervisor, and asks of it.

use std::fmt::{self, Display};
use std::net::SocketAddr;

use super::rules::Target;
use crate::error::Error;

/// Called from the network's thread: no method may block.
pub trait Supervisor: Send + Sync {
    fn record(&self, event: Event);
    /// Dropping `reply` means no. One question is open for a target at a time.
    fn ask(&self, question: Question, reply: Box<dyn FnOnce(Answer) + Send>);
    fn warn(&self, warning: Error);
}

/// Each distinct event is reported once in a run.
#[derive(Clone, Debug)]
pub enum Event {
    Connected(Target),
    Refused(Refusal),
    /// The real value of a secret was sent.
    SecretUsed {
        variable: String,
        target: Target,
    },
}

#[derive(Clone, Debug)]
pub struct Question {
    pub target: Target,
    /// The local address of the socket that waits.
    pub client: SocketAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// One connection.
    Once,
    /// Grants `target.rule()` for the rest of the run.
    Run,
    /// Remembered for the rest of the run.
    No,
}

/// All of its text is safe to print.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub target: String,
    pub count: u64,
    pub reason: String,
    /// What would allow it, quoted for a shell.
    pub flag: Option<String>,
}

impl Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let times = crate::text::count(self.count as usize, "time");
        write!(f, "{} ({times}): {}", self.target, self.reason)?;
        (self.flag.iter()).try_for_each(|flag| write!(f, "; allow with {flag}"))
    }
}
