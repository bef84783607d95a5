//! `SAFEBOX_LOG=debug`: why a path was held or a fall-back taken, on standard error.

use log::{LevelFilter, Log, Metadata, Record};

use super::ui::write_lines;
use crate::common::error::{Error, Result};
use crate::common::text::{escape, quote};

pub fn start() -> Result<()> {
    let Some(level) = std::env::var_os("SAFEBOX_LOG").filter(|level| !level.is_empty()) else {
        return Ok(());
    };
    let level: LevelFilter = level.to_string_lossy().parse().map_err(|_| {
        Error::usage(format!("SAFEBOX_LOG={} is not a level", quote(&level)))
            .hint("set it to `debug` or `off`")
    })?;
    if log::set_logger(&DebugLog).is_ok() {
        log::set_max_level(level);
    }
    Ok(())
}

struct DebugLog;

impl Log for DebugLog {
    /// Other crates log the data that they handle, which can be secret.
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("safebox::")
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let message = escape(record.args().to_string().as_bytes());
            write_lines(&format!("debug: {message}"));
        }
    }

    fn flush(&self) {}
}
