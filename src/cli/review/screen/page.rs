//! One item laid out for the screen. Long lines wrap, so that nothing hides beyond the edge.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use unicode_width::UnicodeWidthChar;

use super::decision::Decision;
use crate::changes::Change;
use crate::cli::review::canvas::{Canvas, Style};
use crate::cli::review::describe::Describer;
use crate::cli::review::lines::{Hunk, LineDiff};
use crate::cli::review::outline::Item;
use crate::cli::review::paint;
use crate::cli::review::patch::{Body, FilePatch, Format};
use crate::cli::review::status::MAX_SUBJECTS;
use crate::common::error::{Error, Result};
use crate::common::text;

const MAX_ROWS: usize = 20_000;
/// Combining characters take no room, and could otherwise pile up in one row without end.
const MAX_ROW_BYTES: usize = 4096;
pub const WRAPPED: char = '↳';
const TAB: usize = 4;

pub type Row = Vec<(String, Style)>;

/// A hunk that can be kept or dropped.
pub struct Section {
    pub rows: Range<usize>,
    pub edits: Range<usize>,
}

#[derive(Default)]
pub struct Page {
    pub width: usize,
    pub rows: Vec<Row>,
    pub sections: Vec<Section>,
    /// The lines that the sections come from.
    pub diff: Option<Rc<LineDiff>>,
    row: Row,
    row_width: usize,
    row_bytes: usize,
}

pub struct Subject<'a> {
    pub describer: &'a Describer<'a>,
    pub format: &'a Format,
    pub item: &'a Item,
    pub decision: &'a Decision,
    /// The first edit of each hunk that the user has split.
    pub split: &'a BTreeSet<usize>,
}

impl Page {
    pub fn of(subject: &Subject, width: usize) -> Self {
        let mut page = Self {
            width,
            ..Self::default()
        };
        if let Err(error) = page.fill(subject) {
            let mut notice = Self {
                width,
                ..Self::default()
            };
            let _ = notice.line(&text::show(&error.message), Style::Alarm);
            page.rows.append(&mut notice.rows);
        }
        page
    }

    fn fill(&mut self, subject: &Subject) -> Result<()> {
        subject.describer.write(self, subject.item, MAX_SUBJECTS)?;
        self.end_line()?;
        match subject.item.change(subject.describer.plan) {
            Some(change) => self.fill_with_change(change, subject),
            None => (subject.item.members().iter())
                .try_for_each(|&index| subject.describer.write(self, &Item::Change(index), 0)),
        }
    }

    fn fill_with_change(&mut self, change: &Change, subject: &Subject) -> Result<()> {
        let patches = FilePatch::of(change, subject.format)?;
        let decided = subject.decision.part.as_ref().map(|(diff, _)| diff);
        if let Some(diff) = decided.or(FilePatch::divisible(change, &patches)) {
            self.diff = Some(diff.clone());
            return (hunks(diff, subject).iter()).try_for_each(|hunk| self.add_section(diff, hunk));
        }
        for patch in &patches {
            match &patch.body {
                Body::Unchanged => {}
                Body::Text(diff) => paint::hunks(self, diff, subject.format.context)?,
                Body::Binary | Body::Large => {
                    let [old, new] = patch.sizes().map(text::size);
                    let why = if matches!(patch.body, Body::Binary) {
                        "Binary"
                    } else {
                        "Too large to show"
                    };
                    self.line(&format!("{why}: {old} -> {new}"), Style::Attention)?;
                }
            }
        }
        Ok(())
    }

    fn add_section(&mut self, diff: &LineDiff, hunk: &Hunk) -> Result<()> {
        let start = self.rows.len();
        let painted = paint::hunk(self, diff, hunk);
        if self.rows.len() > start {
            self.sections.push(Section {
                rows: start..self.rows.len(),
                edits: hunk.edits.clone(),
            });
        }
        painted
    }

    fn push(&mut self, c: char, style: Style) -> Result<()> {
        let width = c.width().unwrap_or(0);
        if self.row_width + width > self.width.max(4) || self.row_bytes > MAX_ROW_BYTES {
            self.end_line()?;
            // No line of a diff starts with this, so wrapped text cannot pose as one.
            self.push(WRAPPED, Style::Faint)?;
        }
        match self.row.last_mut() {
            Some((text, last)) if *last == style => text.push(c),
            _ => self.row.push((c.to_string(), style)),
        }
        self.row_width += width;
        self.row_bytes += c.len_utf8();
        Ok(())
    }
}

/// A hunk is shown in parts if the user split it, now or when deciding on it.
fn hunks(diff: &LineDiff, subject: &Subject) -> Vec<Hunk> {
    let context = subject.format.context;
    let parts = |hunk: Hunk| {
        let is_kept = |edit| subject.decision.keeps_edit(edit);
        let is_mixed = hunk
            .edits
            .clone()
            .any(|edit| is_kept(edit) != is_kept(hunk.edits.start));
        if is_mixed || subject.split.contains(&hunk.edits.start) {
            diff.split(&hunk, context)
        } else {
            vec![hunk]
        }
    };
    diff.hunks(context).into_iter().flat_map(parts).collect()
}

impl Canvas for Page {
    fn put(&mut self, text: &str, style: Style) -> Result<()> {
        text.chars().try_for_each(|c| match c {
            '\t' => (0..TAB).try_for_each(|_| self.push(' ', style)),
            _ => self.push(c, style),
        })
    }

    fn end_line(&mut self) -> Result<()> {
        if self.rows.len() == MAX_ROWS {
            return Err(Error::new(format!(
                "Only {MAX_ROWS} rows are shown here; `safebox diff` has the rest"
            )));
        }
        self.rows.push(std::mem::take(&mut self.row));
        (self.row_width, self.row_bytes) = (0, 0);
        Ok(())
    }
}
