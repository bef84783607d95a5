//! Lists on standard output.

use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use super::Status;
use crate::changes::sync::{LeftKind, Summary};
use crate::common::error::{Error, Result};

pub fn print(text: &str) -> Result<Status> {
    std::io::stdout()
        .write_all(text.as_bytes())
        .map_err(Error::output)?;
    Ok(Status::Done)
}

pub fn json(key: &str, entries: Vec<Value>) -> Result<Status> {
    object(json!({key: entries}))
}

/// Adds the version.
pub fn object(mut fields: Value) -> Result<Status> {
    fields["version"] = 1.into();
    super::review::print_value(&fields).map(|()| Status::Done)
}

/// What a sync or a rewind did. Each path that it left says under `key` whether it is of that `kind`.
pub fn summary_json(summary: &Summary, project: &Path, (key, kind): (&str, LeftKind)) -> Value {
    let left = summary.left.iter().map(|left| {
        let path = left.path.strip_prefix(project).unwrap_or(&left.path);
        json!({"path": path.to_string_lossy(), "reason": left.reason, key: left.kind == kind})
    });
    json!({
        "files": summary.files, "git": summary.has_git_state,
        "left": left.collect::<Vec<_>>(), "unlisted": summary.unlisted,
    })
}

/// The cells are escaped already.
pub fn table<const N: usize>(
    headings: [&str; N],
    mut rows: Vec<[String; N]>,
    if_empty: impl FnOnce(),
) -> Result<Status> {
    if rows.is_empty() {
        if_empty();
        return Ok(Status::Done);
    }
    rows.insert(0, headings.map(str::to_owned));
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].width())
            .max()
            .unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell}{}", " ".repeat(width + 2 - cell.width())));
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    print(&rows.iter().map(line).collect::<String>())
}
