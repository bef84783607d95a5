//! What runs asked for, were given and were refused, as JSON Lines out of every run's reach.

mod event;
mod log;
mod read;
mod redactor;
mod stream;

use std::path::PathBuf;

pub use event::Event;
pub use log::{Log, end_stream};
pub use read::{RecordedRun, read};
pub use redactor::Redactor;

use crate::common::dirs::Dirs;

const FORMAT: u32 = 1;
/// The current file, and the full ones that are kept before it.
const GENERATIONS: usize = 4;

/// Generation 0 is the one being written.
fn file_of(dirs: &Dirs, generation: usize) -> PathBuf {
    dirs.state.join(match generation {
        0 => "audit/audit.jsonl".to_owned(),
        older => format!("audit/audit.{older}.jsonl"),
    })
}
