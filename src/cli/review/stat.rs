//! `diff --stat` and `diff --name-status`, laid out as git has them.

use std::path::Path;

use unicode_width::UnicodeWidthStr;

use super::canvas::{Canvas, Style};
use super::describe::relative;
use super::patch::{Body, FilePatch, quote};
use crate::changes::{Change, Kind};
use crate::common::error::Result;
use crate::common::text::count;

/// A longer name pushes its own row to the right, since cutting it could hide what it is.
const MAX_NAME_COLUMN: usize = 50;
const MIN_BAR: usize = 6;

pub fn write_name_status(canvas: &mut dyn Canvas, change: &Change, base: &Path) -> Result<()> {
    let status = match change.kind {
        Kind::Renamed => format!("R{:03}", change.similarity().unwrap_or_default()),
        kind => letter(kind).to_owned(),
    };
    canvas.line(
        &format!("{status}\t{}", names(change, base).join("\t")),
        Style::Plain,
    )
}

pub fn letter(kind: Kind) -> &'static str {
    match kind {
        Kind::Added => "A",
        Kind::Modified | Kind::Mode => "M",
        Kind::Deleted => "D",
        Kind::Renamed => "R",
        Kind::Type => "T",
    }
}

/// Where a renamed file was, then where it is.
fn names(change: &Change, base: &Path) -> Vec<String> {
    let paths = change.from().into_iter().chain([&change.path]);
    paths
        .map(|path| quote("", &relative(&change.root.join(path), base)))
        .collect()
}

pub struct Row<'a> {
    change: &'a Change,
    added: usize,
    removed: usize,
    /// The sizes of a file that has no lines to count.
    bytes: Option<[u64; 2]>,
}

impl<'a> Row<'a> {
    pub fn of(change: &'a Change, patches: &[FilePatch]) -> Self {
        let mut row = Self {
            change,
            added: 0,
            removed: 0,
            bytes: None,
        };
        for patch in patches {
            match &patch.body {
                Body::Unchanged => {}
                Body::Text(diff) => {
                    let (added, removed) = diff.counts();
                    row.added += added;
                    row.removed += removed;
                }
                Body::Binary | Body::Large => row.bytes = Some(patch.sizes()),
            }
        }
        row
    }
}

pub fn write_stat(
    canvas: &mut dyn Canvas,
    rows: &[Row],
    base: &Path,
    columns: usize,
) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let name_of = |row: &Row| names(row.change, base).join(" => ");
    let widths = rows.iter().map(|row| name_of(row).width());
    let name_width = widths
        .filter(|&width| width <= MAX_NAME_COLUMN)
        .max()
        .unwrap_or(0);
    let most = rows
        .iter()
        .map(|row| row.added + row.removed)
        .max()
        .unwrap_or(0);
    let has_binary = rows.iter().any(|row| row.bytes.is_some());
    let digits = most
        .to_string()
        .len()
        .max(if has_binary { "Bin".len() } else { 0 });
    let bar = columns
        .saturating_sub(name_width + digits + "  |   ".len())
        .max(MIN_BAR);
    let scale = |lines: usize| match lines {
        1.. if most > bar => 1 + lines * (bar - 2) / most,
        _ => lines,
    };
    for row in rows {
        let name = name_of(row);
        let padding = " ".repeat(name_width.saturating_sub(name.width()));
        canvas.put(&format!(" {name}{padding} | "), Style::Plain)?;
        let figure = match (row.bytes, row.added + row.removed) {
            (Some([old, new]), _) => format!("{:>digits$} {old} -> {new} bytes", "Bin"),
            (None, 0) => format!("{:>digits$}", 0),
            (None, lines) => format!("{lines:>digits$} "),
        };
        canvas.put(&figure, Style::Plain)?;
        canvas.put(&"+".repeat(scale(row.added)), Style::Added)?;
        canvas.line(&"-".repeat(scale(row.removed)), Style::Removed)?;
    }
    let added: usize = rows.iter().map(|row| row.added).sum();
    let removed: usize = rows.iter().map(|row| row.removed).sum();
    let mut totals = vec![format!(" {} changed", count(rows.len(), "file"))];
    totals.extend((added > 0 || removed == 0).then(|| count(added, "insertion") + "(+)"));
    totals.extend((removed > 0 || added == 0).then(|| count(removed, "deletion") + "(-)"));
    canvas.line(&totals.join(", "), Style::Plain)
}
