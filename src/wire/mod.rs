//! Parsers of what a run sends. They do no input or output, and trust nothing.

pub mod access;
pub mod acp;
pub mod address;
pub mod dns;
mod http;
pub mod rules;
mod screen;
pub mod tcp;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
mod tls;

pub use screen::{Protocol, Screen};

/// Why bytes were refused, in words for the user.
pub type Malformed = &'static str;

/// A cursor over big-endian fields.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn number(&mut self, width: usize) -> Option<usize> {
        let bytes = self.take(width)?.iter();
        Some(bytes.fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// A field that follows its own length.
    fn sized(&mut self, width: usize) -> Option<Self> {
        let length = self.number(width)?;
        self.take(length).map(Self)
    }
}
