//! An error is a kind, a cause and hints. `cli` prints it, once.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::exit;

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
    /// The system error that `message` ends with. It does not travel between processes.
    #[serde(skip)]
    source: Option<Arc<io::Error>>,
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
        Self {
            kind,
            ..Self::caused("cannot write the output", error)
        }
    }

    /// `what was tried: why it failed`.
    pub fn caused(what: impl Display, source: io::Error) -> Self {
        let message = format!("{what}: {}", cause(&source));
        Self {
            source: Some(Arc::new(source)),
            ..Self::new(message)
        }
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
            Kind::Failed => exit::ERROR,
            Kind::Usage => exit::USAGE,
            Kind::Live => exit::LIVE,
            Kind::ClosedPipe => exit::by_signal(libc::SIGPIPE),
        }
    }

    /// The same for a run, where a script must be able to tell safebox's failures from the command's.
    pub fn status_of_run(&self) -> u8 {
        match self.kind {
            Kind::Failed => exit::FAILED,
            _ => self.status(),
        }
    }

    fn of_kind(kind: Kind, message: String) -> Self {
        Self {
            kind,
            message,
            hints: Vec::new(),
            source: None,
        }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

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
        self.map_err(|error| Error::caused(what(), error.into()))
    }
}

/// For a failure that safebox works around: the debug log keeps its cause.
pub trait OrLog<T> {
    fn or_log(self, what: impl Display) -> Option<T>;
}

impl<T, E: Display> OrLog<T> for Result<T, E> {
    fn or_log(self, what: impl Display) -> Option<T> {
        self.inspect_err(|error| log::debug!("{what}: {error}"))
            .ok()
    }
}

/// For where a file that cannot be read counts as absent. The debug log tells the two apart.
pub trait OrAbsent<T> {
    fn or_absent(self, path: &Path) -> Option<T>;
}

impl<T, E: Into<io::Error>> OrAbsent<T> for Result<T, E> {
    fn or_absent(self, path: &Path) -> Option<T> {
        match self.map_err(Into::into) {
            Err(error) if error.raw_os_error().is_some() && !is_absence(&error) => {
                log::debug!("{} counts as absent: {}", path.display(), cause(&error));
                None
            }
            other => other.ok(),
        }
    }
}

pub fn is_absence(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
    )
}

/// The system's wording, without the error number.
pub fn cause(error: &io::Error) -> String {
    let mut text = error.to_string();
    if let Some(end) = text.find(" (os error ") {
        text.truncate(end);
    }
    text
}
