//! One file's contents, streamed.

use std::io::{self, IsTerminal, Read, Write};
use std::path::Path;

use super::canvas::{Canvas, Reader, Style};
use super::output::{Output, reader_of, to_stdout};
use super::paint;
use crate::cli::ui::Ui;
use crate::common::error::{Context, Error, Result};
use crate::common::text::show;

const CHUNK: u64 = 64 << 10;

/// Exact in a pipe, whatever `--color` says, and escaped on a terminal.
pub fn print_file(source: impl Read, name: &Path, ui: &Ui) -> Result<()> {
    let stdout = io::stdout();
    let reader = if stdout.is_terminal() {
        reader_of(&stdout, ui)
    } else {
        Reader::Program
    };
    to_stdout(reader, |out| {
        let mut pending = Vec::new();
        for_each_chunk(source, name, |chunk| {
            if reader == Reader::Program {
                return out.out.write_all(chunk).map_err(Error::output);
            }
            pending.extend_from_slice(chunk);
            // The end of a chunk may be the start of a character.
            let cut = pending
                .utf8_chunks()
                .last()
                .map_or(0, |last| last.invalid().len());
            write_escaped(out, pending.drain(..pending.len() - cut).as_slice())
        })?;
        write_escaped(out, &pending)
    })
}

fn write_escaped(out: &mut Output, bytes: &[u8]) -> Result<()> {
    for (position, line) in bytes.split(|&byte| byte == b'\n').enumerate() {
        if position > 0 {
            out.end_line()?;
        }
        paint::content(out, line, Style::Plain)?;
    }
    Ok(())
}

pub fn for_each_chunk(
    mut source: impl Read,
    name: &Path,
    mut take: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let mut chunk = Vec::with_capacity(CHUNK as usize);
    loop {
        chunk.clear();
        let read = source.by_ref().take(CHUNK).read_to_end(&mut chunk);
        if read.with_context(|| format!("cannot read {}", show(name)))? == 0 {
            return Ok(());
        }
        take(&chunk)?;
    }
}
