//! Styled lines, for a stream or for the screen.

use std::io::Write;

use crate::common::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Plain,
    Bold,
    Faint,
    Added,
    Removed,
    AddedWord,
    RemovedWord,
    Modified,
    /// Hunk headers and renames.
    Place,
    /// Stands for bytes that cannot be shown as they are.
    Escape,
    Attention,
    Alarm,
}

impl Style {
    fn ansi(self) -> anstyle::Style {
        use anstyle::AnsiColor::{Cyan, Green, Magenta, Red, Yellow};
        match self {
            Self::Plain => anstyle::Style::new(),
            Self::Bold => anstyle::Style::new().bold(),
            Self::Faint => anstyle::Style::new().dimmed(),
            Self::Added => Green.on_default(),
            Self::Removed => Red.on_default(),
            Self::AddedWord => Green.on_default().invert(),
            Self::RemovedWord => Red.on_default().invert(),
            Self::Modified => Yellow.on_default(),
            Self::Place => Cyan.on_default(),
            Self::Escape => Magenta.on_default().invert(),
            Self::Attention => Yellow.on_default().bold(),
            Self::Alarm => Red.on_default().bold(),
        }
    }
}

pub const LABEL_WIDTH: usize = "modified  ".len();
pub const SHORT_ID: usize = 7;

pub type Remark = (String, Style);

pub trait Canvas {
    /// Adds text that is safe on a terminal to the current line.
    fn put(&mut self, text: &str, style: Style) -> Result<()>;

    fn end_line(&mut self) -> Result<()>;

    /// Where exact bytes go, if the reader is a program.
    fn exact(&mut self) -> Option<&mut dyn Write> {
        None
    }

    fn line(&mut self, text: &str, style: Style) -> Result<()> {
        self.put(text, style)?;
        self.end_line()
    }
}

/// Who reads a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    Program,
    Person { color: bool },
}

pub struct Stream<W> {
    pub out: W,
    pub reader: Reader,
}

impl<W: Write> Canvas for Stream<W> {
    fn put(&mut self, text: &str, style: Style) -> Result<()> {
        let has_color = self.reader == Reader::Person { color: true };
        match has_color && !text.is_empty() && !style.ansi().is_plain() {
            // The reset is spelt as git spells it.
            true => write!(self.out, "{}{text}\x1b[m", style.ansi()),
            false => self.out.write_all(text.as_bytes()),
        }
        .map_err(Error::output)
    }

    fn end_line(&mut self) -> Result<()> {
        self.out.write_all(b"\n").map_err(Error::output)
    }

    fn exact(&mut self) -> Option<&mut dyn Write> {
        (self.reader == Reader::Program).then_some(&mut self.out)
    }
}
