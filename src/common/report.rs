//! How the lower layers reach the user. They hand messages over, and `cli` decides how they look.

use std::fmt::Display;

use super::error::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// Lines with no label. The caller has escaped what came from a run.
    Plain,
    Note,
    Warning,
    Hint,
    Error,
    /// The next step after an error, which is shown even in silence.
    Remedy,
    /// A line of `--trace`, which is shown even in silence.
    Trace,
}

/// A failure to show a message is never an error.
pub trait Reporter: Send + Sync {
    fn report(&self, level: Level, message: &dyn Display);

    /// Whether only errors are shown, so that what is said once had better wait.
    fn is_silent(&self) -> bool;

    /// Whether there is a person to ask.
    fn can_ask(&self) -> bool {
        false
    }

    /// The same, and no other program of a pipeline could write over the question.
    fn can_take_screen(&self) -> bool {
        false
    }

    /// Calls for the attention of a person who may be looking elsewhere.
    fn ring(&self) {}

    /// Progress through `total` steps, or through an unknown number, until the result is dropped.
    fn progress(&self, _label: &'static str, _total: Option<u64>) -> Box<dyn Progress> {
        Box::new(())
    }
}

pub trait Progress: Sync {
    fn advance(&self, steps: u64);
}

impl Progress for () {
    fn advance(&self, _steps: u64) {}
}

impl dyn Reporter + '_ {
    pub fn say(&self, lines: impl Display) {
        self.report(Level::Plain, &lines);
    }

    pub fn note(&self, message: impl Display) {
        self.report(Level::Note, &message);
    }

    pub fn warn(&self, message: impl Display) {
        self.report(Level::Warning, &message);
    }

    pub fn hint(&self, message: impl Display) {
        self.report(Level::Hint, &message);
    }

    pub fn error(&self, error: &Error) {
        self.report(Level::Error, error);
        (error.hints.iter()).for_each(|hint| self.report(Level::Remedy, hint));
    }

    /// Shows an error that does not stop the command.
    pub fn warn_of(&self, error: &Error) {
        self.warn(error);
        error.hints.iter().for_each(|hint| self.hint(hint));
    }
}

/// Drops every message.
#[cfg(any(test, fuzzing))]
pub struct Silent;

#[cfg(any(test, fuzzing))]
impl Reporter for Silent {
    fn report(&self, _level: Level, _message: &dyn Display) {}

    fn is_silent(&self) -> bool {
        true
    }
}
