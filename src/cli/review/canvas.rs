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
    fn sgr(self) -> Option<&'static str> {
        Some(match self {
            Self::Plain => return None,
            Self::Bold => "1",
            Self::Faint => "2",
            Self::Added => "32",
            Self::Removed => "31",
            Self::AddedWord => "7;32",
            Self::RemovedWord => "7;31",
            Self::Modified => "33",
            Self::Place => "36",
            Self::Escape => "7;35",
            Self::Attention => "1;33",
            Self::Alarm => "1;31",
        })
    }
}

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
        match style.sgr().filter(|_| has_color && !text.is_empty()) {
            Some(sgr) => write!(self.out, "\x1b[{sgr}m{text}\x1b[m"),
            None => self.out.write_all(text.as_bytes()),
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
