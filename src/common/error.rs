//! An error is a kind, a cause and hints. `cli` prints it, once.

use std::fmt::{self, Display};
use std::io;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Decides the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Failed,
    Usage,
    /// A live run is in the way.
    Live,
    /// The reader of standard output left; there is nobody to tell.
    ClosedPipe,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error {
    pub kind: Kind,
    pub message: String,
    pub hints: Vec<String>,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self::of_kind(Kind::Failed, message.into())
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::of_kind(Kind::Usage, message.into())
    }

    pub fn live(message: impl Into<String>) -> Self {
        Self::of_kind(Kind::Live, message.into())
    }

    /// A failed write to standard output.
    pub fn output(error: io::Error) -> Self {
        let kind = match error.kind() {
            io::ErrorKind::BrokenPipe => Kind::ClosedPipe,
            _ => Kind::Failed,
        };
        Self::of_kind(kind, format!("cannot write the output: {}", cause(&error)))
    }

    /// Adds the next step for the user.
    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hints.push(hint.into());
        self
    }

    /// The exit status of a command that ends with this error.
    pub fn status(&self) -> u8 {
        match self.kind {
            Kind::Failed => 1,
            Kind::Usage => 2,
            Kind::Live => 3,
            Kind::ClosedPipe => 128 + libc::SIGPIPE as u8,
        }
    }

    /// The same for a run, where a script must be able to tell safebox's failures from the command's.
    pub fn status_of_run(&self) -> u8 {
        match self.kind {
            Kind::Failed => crate::init::FAILED,
            _ => self.status(),
        }
    }

    fn of_kind(kind: Kind, message: String) -> Self {
        Self {
            kind,
            message,
            hints: Vec::new(),
        }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Turns a system error into `what was tried: why it failed`.
pub trait Context<T> {
    fn context(self, what: impl Display) -> Result<T>;
    fn with_context<D: Display>(self, what: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, what: impl Display) -> Result<T> {
        self.with_context(|| what)
    }

    fn with_context<D: Display>(self, what: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|error| Error::new(format!("{}: {}", what(), cause(&error.into()))))
    }
}

/// The system's wording, without the error number.
pub fn cause(error: &io::Error) -> String {
    let mut text = error.to_string();
    if let Some(end) = text.find(" (os error ") {
        text.truncate(end);
    }
    text
}
