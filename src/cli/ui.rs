//! Messages and progress on standard error. A failure to show one is never an error.

use std::fmt::Display;
use std::io::{self, BufRead, IsTerminal, Write};
use std::ops::Deref;
use std::sync::Once;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use rustix::termios::{OutputModes, tcgetattr};

use crate::common::report::{Level, Progress, Reporter};
use crate::common::text;

const BAR_DELAY: Duration = Duration::from_millis(300);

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

    /// Asks a question whose default answer is no.
    pub fn confirm(&self, question: impl Display) -> bool {
        let mut answer = String::new();
        self.can_ask()
            && write!(io::stderr(), "{question} [y/N] ").is_ok()
            && io::stdin().lock().read_line(&mut answer).is_ok()
            && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
    }
}

/// For `note`, `warn` and their kin.
impl Deref for Ui {
    type Target = dyn Reporter;

    fn deref(&self) -> &Self::Target {
        self
    }
}

impl Reporter for Ui {
    fn ring(&self) {
        if !self.silent && io::stderr().is_terminal() {
            let _ = io::stderr().write_all(b"\x07");
        }
    }

    fn report(&self, level: Level, message: &dyn Display) {
        let (label, color) = match level {
            Level::Error => ("error", Some(AnsiColor::Red)),
            Level::Remedy => ("hint", Some(AnsiColor::Cyan)),
            Level::Trace => return write_lines(&message.to_string()),
            _ if self.silent => return,
            Level::Plain => return write_lines(&message.to_string()),
            Level::Note => ("note", None),
            Level::Warning => ("warning", Some(AnsiColor::Yellow)),
            Level::Hint => ("hint", Some(AnsiColor::Cyan)),
        };
        let style = match self.uses_color(&io::stderr()) {
            true => Style::new().bold().fg_color(color.map(Into::into)),
            false => Style::new(),
        };
        write_lines(&format!("{style}{label}:{style:#} {}", printable(message)));
    }

    fn is_silent(&self) -> bool {
        self.silent
    }

    fn can_ask(&self) -> bool {
        !self.silent && io::stdin().is_terminal() && io::stderr().is_terminal()
    }

    fn can_take_screen(&self) -> bool {
        self.can_ask() && !crate::sys::is_piped(io::stdout())
    }

    fn progress(&self, label: &'static str, total: Option<u64>) -> Box<dyn Progress> {
        let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden());
        Box::new(Bar {
            bar: bar.with_message(label),
            may_show: !self.silent && io::stderr().is_terminal(),
            appearing: Once::new(),
        })
    }
}

/// Causes can quote a run's bytes by way of another library's error.
pub fn printable(message: &dyn Display) -> String {
    let mut safe = String::new();
    for c in message.to_string().chars() {
        if c != '\n' && text::is_unprintable(c) {
            safe.push_str(&text::show(c.to_string()));
        } else {
            safe.push(c);
        }
    }
    safe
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
struct Bar {
    bar: ProgressBar,
    may_show: bool,
    /// A second target would not know of the line that the first has drawn, and leave it there.
    appearing: Once,
}

impl Progress for Bar {
    fn advance(&self, steps: u64) {
        if !self.may_show {
            return;
        }
        let appear = || {
            let template = match self.bar.length() {
                Some(_) => "{msg} {wide_bar} {human_pos}/{human_len}",
                None => "{msg} {spinner} {human_pos}",
            };
            if let Ok(style) = ProgressStyle::with_template(template) {
                self.bar.set_style(style);
            }
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        };
        if self.bar.elapsed() > BAR_DELAY {
            self.appearing.call_once(appear);
        }
        self.bar.inc(steps);
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
