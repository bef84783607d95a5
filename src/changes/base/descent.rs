//! Whether a text was made from the later or the earlier of two versions.

use std::collections::HashSet;
use std::ops::Range;
use std::time::Instant;

use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices_deadline};

use crate::changes::limits::MERGED_LINES;

pub struct Descent<'a> {
    text: Vec<&'a [u8]>,
    earlier: Vec<&'a [u8]>,
    later: Vec<&'a [u8]>,
    /// From the earlier version to the later.
    edits: Vec<DiffOp>,
    from_earlier: Vec<DiffOp>,
    from_later: Vec<DiffOp>,
}

impl<'a> Descent<'a> {
    /// `None` if there are too many lines, or too many differences to find in time.
    pub fn of(
        text: &'a [u8],
        earlier: &'a [u8],
        later: &'a [u8],
        deadline: Instant,
    ) -> Option<Self> {
        let (text, earlier, later) = (lines(text)?, lines(earlier)?, lines(later)?);
        Some(Self {
            edits: differences(&earlier, &later, deadline)?,
            from_earlier: differences(&earlier, &text, deadline)?,
            from_later: differences(&later, &text, deadline)?,
            text,
            earlier,
            later,
        })
    }

    /// Whether the text has every edit that led to the later version, or too much of it for chance.
    pub fn has_every_edit(&self) -> bool {
        let old_lines = self.earlier.iter().map(|line| unspaced(line)).collect();
        (self.edits.is_empty() || size(&self.from_later) < size(&self.from_earlier))
            && self.edits.iter().all(|edit| match edit.tag() {
                DiffTag::Delete => self.has_deletion(edit),
                _ => self.has_writing(edit, &old_lines),
            })
    }

    pub fn is_nearer_to_earlier(&self) -> bool {
        size(&self.from_earlier) < size(&self.from_later)
    }

    /// The text's own changes to these lines of the later version, and those next to them.
    fn near(&self, place: Range<usize>) -> &[DiffOp] {
        let first = (self.from_later).partition_point(|own| own.old_range().end < place.start);
        let rest = &self.from_later[first..];
        &rest[..rest.partition_point(|own| own.old_range().start <= place.end)]
    }

    fn has_deletion(&self, edit: &DiffOp) -> bool {
        let deleted: HashSet<_> = self.earlier[edit.old_range()].iter().collect();
        self.near(edit.new_range()).iter().all(|own| {
            let written = &self.text[own.new_range()];
            written.len() <= own.old_range().len()
                && !written.iter().any(|line| deleted.contains(line))
        })
    }

    /// Two who write at one place share blank lines, braces, the file's idioms and a formatter's
    /// spacing, so only lines that are new to the file count for it.
    fn has_writing(&self, edit: &DiffOp, old_lines: &HashSet<Vec<u8>>) -> bool {
        let written = edit.new_range();
        let is_wordy = |line: &&[u8]| {
            (line.iter()).any(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii())
        };
        let replaced = self.earlier[edit.old_range()].iter().copied();
        let replaced: HashSet<_> = replaced.filter(is_wordy).map(unspaced).collect();
        let mut is_kept = vec![true; written.len()];
        for own in self.near(written.clone()) {
            let lines = &self.text[own.new_range()];
            if lines.iter().any(|line| replaced.contains(&unspaced(line))) {
                return false;
            }
            let within = |line: usize| line.clamp(written.start, written.end) - written.start;
            is_kept[within(own.old_range().start)..within(own.old_range().end)].fill(false);
        }
        let is_telling = |line: &[u8]| is_wordy(&line) && !old_lines.contains(&unspaced(line));
        let lines = self.later[written].iter().zip(&is_kept);
        let telling = lines.filter(|(line, is_kept)| **is_kept && is_telling(line));
        telling.count() >= 2 * is_kept.iter().filter(|is_kept| !**is_kept).count()
    }
}

fn unspaced(line: &[u8]) -> Vec<u8> {
    let bytes = line.iter().copied();
    bytes.filter(|byte| !byte.is_ascii_whitespace()).collect()
}

fn lines(text: &[u8]) -> Option<Vec<&[u8]>> {
    let lines = text.split_inclusive(|&byte| byte == b'\n');
    let lines: Vec<_> = lines.take(MERGED_LINES + 1).collect();
    (lines.len() <= MERGED_LINES).then_some(lines)
}

fn differences(old: &[&[u8]], new: &[&[u8]], deadline: Instant) -> Option<Vec<DiffOp>> {
    let mut steps = capture_diff_slices_deadline(Algorithm::Myers, old, new, Some(deadline));
    steps.retain(|step| step.tag() != DiffTag::Equal);
    (Instant::now() < deadline).then_some(steps)
}

fn size(differences: &[DiffOp]) -> usize {
    let lines = |step: &DiffOp| step.old_range().len() + step.new_range().len();
    differences.iter().map(lines).sum()
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::Descent;

    /// Each word is a line.
    fn follows(earlier: &str, later: &str, text: &str) -> bool {
        let [earlier, later, text] =
            [earlier, later, text].map(|words| words.replace(' ', "\n") + "\n");
        let deadline = Instant::now() + Duration::from_secs(600);
        let descent = Descent::of(
            text.as_bytes(),
            earlier.as_bytes(),
            later.as_bytes(),
            deadline,
        );
        descent.unwrap().has_every_edit()
    }

    #[test]
    fn a_text_that_keeps_an_edit_follows_it() {
        assert!(follows("a b c", "a HOST c", "a HOST BOX"));
        assert!(follows("a b c d", "a c d", "a BOX d"));
        assert!(follows("a", "a one two three", "a one BOX three"));
    }

    #[test]
    fn a_text_that_lacks_any_edit_does_not() {
        assert!(!follows("a b c", "a HOST c", "a BOX c"));
        assert!(!follows("a b c d", "ONE b c TWO", "ONE b c d"));
        assert!(!follows("a b c d e f", "a e f", "a b f"));
    }

    #[test]
    fn a_line_that_the_host_replaced_must_not_return() {
        assert!(!follows(
            "a bug",
            "a FIX one two three",
            "a bug one two three"
        ));
    }

    #[test]
    fn spacing_proves_nothing() {
        assert!(!follows("a b c d", "\ta \tb \tc HOST", "\ta \tb \tc BOX"));
    }

    #[test]
    fn lines_that_anyone_would_write_prove_nothing() {
        assert!(!follows(
            "test a",
            "test a test host { }",
            "test a test box { }"
        ));
    }
}
