//! Hunks and file contents on a canvas: exact for a program, escaped and highlighted for a person.

use std::ops::Range;

use super::canvas::{Canvas, Style};
use super::lines::{Block, Hunk, Line, LineDiff, Sign};
use super::words;
use crate::common::error::{Error, Result};
use crate::common::text;

pub fn hunks(canvas: &mut dyn Canvas, diff: &LineDiff, context: usize) -> Result<()> {
    (diff.hunks(context).iter()).try_for_each(|each| hunk(canvas, diff, each))
}

pub fn hunk(canvas: &mut dyn Canvas, diff: &LineDiff, hunk: &Hunk) -> Result<()> {
    let (numbers, heading) = diff.header(hunk);
    canvas.put(&numbers, Style::Place)?;
    if !heading.is_empty() {
        canvas.put(" ", Style::Plain)?;
        content(canvas, heading, Style::Plain)?;
    }
    canvas.end_line()?;
    for block in diff.blocks(hunk) {
        match block {
            Block::Same(range) => lines(canvas, diff.lines(Sign::Same, range), &[])?,
            Block::Edit(edit) => {
                let (old, new) = diff.sides(edit);
                let [in_old, in_new] = match canvas.exact() {
                    Some(_) => Default::default(),
                    None => words::highlights(old, new),
                };
                lines(canvas, diff.lines(Sign::Removed, edit.old.clone()), &in_old)?;
                lines(canvas, diff.lines(Sign::Added, edit.new.clone()), &in_new)?;
            }
        }
    }
    Ok(())
}

/// `highlights` count bytes from the start of the first line.
fn lines<'a>(
    canvas: &mut dyn Canvas,
    lines: impl Iterator<Item = Line<'a>>,
    highlights: &[Range<usize>],
) -> Result<()> {
    let mut offset = 0;
    for line in lines {
        let (style, highlighted) = match line.sign {
            Sign::Same => (Style::Plain, Style::Plain),
            Sign::Removed => (Style::Removed, Style::RemovedWord),
            Sign::Added => (Style::Added, Style::AddedWord),
        };
        canvas.put(line.sign.symbol(), style)?;
        let within = |at: usize| at.saturating_sub(offset).min(line.text.len());
        let mut done = 0;
        for range in highlights {
            let (start, end) = (within(range.start), within(range.end));
            content(canvas, &line.text[done..start], style)?;
            content(canvas, &line.text[start..end], highlighted)?;
            done = end;
        }
        content(canvas, &line.text[done..], style)?;
        canvas.end_line()?;
        if !line.has_newline {
            canvas.line("\\ No newline at end of file", Style::Faint)?;
        }
        offset += line.text.len() + 1;
    }
    Ok(())
}

/// Part of one line of a file. Unlike a name, it keeps its tabs and backslashes.
pub fn content(canvas: &mut dyn Canvas, bytes: &[u8], style: Style) -> Result<()> {
    if let Some(out) = canvas.exact() {
        return out.write_all(bytes).map_err(Error::output);
    }
    for chunk in bytes.utf8_chunks() {
        let valid = chunk.valid();
        let mut done = 0;
        for (at, found) in valid.match_indices(|c| c != '\t' && text::is_unprintable(c)) {
            canvas.put(&valid[done..at], style)?;
            canvas.put(&text::show(found), Style::Escape)?;
            done = at + found.len();
        }
        canvas.put(&valid[done..], style)?;
        canvas.put(&text::escape(chunk.invalid()), Style::Escape)?;
    }
    Ok(())
}
