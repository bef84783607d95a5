//! Messages and progress on standard error. A failure to show one is never an error.

use std::fmt::Display;
use std::io::{self, BufRead, IsTerminal, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use rustix::termios::{OutputModes, tcgetattr};

use crate::common::error::Error;
use crate::common::text;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum ColorChoice {
    #[default]
    Auto,
    Always,
    Never,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Ui {
    pub color: ColorChoice,
    /// No questions, and no messages but errors.
    pub silent: bool,
}

impl Ui {
    pub fn uses_color(&self, stream: &impl IsTerminal) -> bool {
        match self.color {
            ColorChoice::Always => true,
            ColorChoice::Never => false,
            ColorChoice::Auto => {
                stream.is_terminal()
                    && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
                    && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
            }
        }
    }

    /// Lines as they are given: the caller has escaped what came from a run.
    pub fn say(&self, lines: impl Display) {
        if !self.silent {
            write_lines(&lines.to_string());
        }
    }

    pub fn note(&self, message: impl Display) {
        self.say(self.labelled("note", "1", message));
    }

    pub fn warn(&self, message: impl Display) {
        self.say(self.labelled("warning", "1;33", message));
    }

    pub fn hint(&self, message: impl Display) {
        self.say(self.labelled("hint", "1;36", message));
    }

    /// Shows an error that does not stop the command.
    pub fn warn_of(&self, error: &Error) {
        self.warn(error);
        error.hints.iter().for_each(|hint| self.hint(hint));
    }

    pub fn error(&self, error: &Error) {
        write_lines(&self.labelled("error", "1;31", error));
        for hint in &error.hints {
            write_lines(&self.labelled("hint", "1;36", hint));
        }
    }

    /// Whether there is a person to ask.
    pub fn can_ask(&self) -> bool {
        !self.silent && io::stdin().is_terminal() && io::stderr().is_terminal()
    }

    /// The same, and no other program of a pipeline could write over the question.
    pub fn can_take_screen(&self) -> bool {
        self.can_ask() && !crate::sys::is_piped(io::stdout())
    }

    /// Asks a question whose default answer is no.
    pub fn confirm(&self, question: impl Display) -> bool {
        let mut answer = String::new();
        self.can_ask()
            && write!(io::stderr(), "{question} [y/N] ").is_ok()
            && io::stdin().lock().read_line(&mut answer).is_ok()
            && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
    }

    /// Progress through `total` steps, or through an unknown number.
    pub fn progress(&self, label: &'static str, total: Option<u64>) -> Progress {
        let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden());
        Progress {
            bar: bar.with_message(label),
            may_show: !self.silent && io::stderr().is_terminal(),
        }
    }

    fn labelled(&self, label: &str, style: &str, message: impl Display) -> String {
        // Causes can quote a run's bytes by way of another library's error.
        let mut safe = String::new();
        for c in message.to_string().chars() {
            if c != '\n' && text::is_unprintable(c) {
                safe.push_str(&text::show(c.to_string()));
            } else {
                safe.push(c);
            }
        }
        if self.uses_color(&io::stderr()) {
            format!("\x1b[{style}m{label}:\x1b[0m {safe}")
        } else {
            format!("{label}: {safe}")
        }
    }
}

pub fn write_lines(lines: &str) {
    let is_raw =
        tcgetattr(io::stderr()).is_ok_and(|modes| !modes.output_modes.contains(OutputModes::OPOST));
    let mut text = format!("{lines}\n");
    if is_raw {
        text = text.replace('\n', "\r\n");
    }
    let _ = io::stderr().write_all(text.as_bytes());
}

/// A bar that appears on a terminal once the work proves long, and vanishes when dropped.
pub struct Progress {
    bar: ProgressBar,
    may_show: bool,
}

impl Progress {
    const PATIENCE: Duration = Duration::from_millis(300);

    pub fn advance(&self, steps: u64) {
        if !self.may_show {
            return;
        }
        if self.bar.is_hidden() && self.bar.elapsed() > Self::PATIENCE {
            let template = match self.bar.length() {
                Some(_) => "{msg} {wide_bar} {human_pos}/{human_len}",
                None => "{msg} {spinner} {human_pos}",
            };
            if let Ok(style) = ProgressStyle::with_template(template) {
                self.bar.set_style(style);
            }
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.inc(steps);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
