//! A box's upper directory: what runs have written, in the format of overlayfs.
//!
//! `Upper` reads one and `UpperWriter` changes one, whichever back end the runs use.

mod read;
mod writer;

pub use read::{Seen, Upper, hides_host};
pub use writer::{Draft, UpperWriter};
