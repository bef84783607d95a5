//! The difference between two texts, line by line.

use std::ops::Range;
use std::time::Duration;

use similar::{DiffTag, TextDiff};

/// Past this many lines between the first and last difference, they count as one replacement.
const MAX_COMPARED_LINES: usize = 500_000;
/// After this long the search settles for a correct diff that is not the shortest.
const DIFF_TIMEOUT: Duration = Duration::from_secs(2);
/// Equal lines kept around the differences, so that an edit has room to slide to where it reads best.
const MARGIN: usize = 16;
const MAX_HEADING: usize = 80;

/// Bytes with the offset of each line. Texts are far smaller than 4 GiB.
struct Text {
    bytes: Vec<u8>,
    bounds: Vec<u32>,
}

impl Text {
    fn new(bytes: Vec<u8>) -> Self {
        let mut bounds = vec![0];
        bounds.extend(memchr::memchr_iter(b'\n', &bytes).map(|at| at as u32 + 1));
        if bytes.last().is_some_and(|&last| last != b'\n') {
            bounds.push(bytes.len() as u32);
        }
        Self { bytes, bounds }
    }

    fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    fn span(&self, lines: Range<usize>) -> &[u8] {
        &self.bytes[self.bounds[lines.start] as usize..self.bounds[lines.end] as usize]
    }

    fn line(&self, index: usize) -> &[u8] {
        self.span(index..index + 1)
    }

    fn lines(&self, range: Range<usize>) -> impl DoubleEndedIterator<Item = &[u8]> {
        range.map(|index| self.line(index))
    }
}

/// Old lines that give way to new ones. Unchanged lines lie between any two edits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    pub old: Range<usize>,
    pub new: Range<usize>,
}

/// Edits that are close together, with the lines around them.
#[derive(Clone, Debug)]
pub struct Hunk {
    old: Range<usize>,
    new: Range<usize>,
    /// Indexes of its edits.
    pub edits: Range<usize>,
    /// The nearest old line above that looks like the start of a definition.
    heading: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Same,
    Removed,
    Added,
}

impl Sign {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Same => " ",
            Self::Removed => "-",
            Self::Added => "+",
        }
    }
}

pub struct Line<'a> {
    pub sign: Sign,
    /// Without the newline.
    pub text: &'a [u8],
    pub has_newline: bool,
}

/// A run of unchanged lines, or one edit.
pub enum Block<'a> {
    Same(Range<usize>),
    Edit(&'a Edit),
}

pub struct LineDiff {
    old: Text,
    new: Text,
    edits: Vec<Edit>,
}

impl LineDiff {
    pub fn new(old: Vec<u8>, new: Vec<u8>) -> Self {
        let (old, new) = (Text::new(old), Text::new(new));
        let edits = find_edits(&old, &new);
        Self { old, new, edits }
    }

    pub fn edit_count(&self) -> usize {
        self.edits.len()
    }

    /// How many lines were added, and how many removed.
    pub fn counts(&self) -> (usize, usize) {
        self.edits.iter().fold((0, 0), |(added, removed), edit| {
            (added + edit.new.len(), removed + edit.old.len())
        })
    }

    /// Groups the edits whose `context` lines touch.
    pub fn hunks(&self, context: usize) -> Vec<Hunk> {
        let is_close = |a: &Edit, b: &Edit| b.old.start - a.old.end <= context.saturating_mul(2);
        let mut hunks: Vec<Hunk> = Vec::new();
        for group in self.edits.chunk_by(is_close) {
            let first = hunks.last().map_or(0, |hunk| hunk.edits.end);
            hunks.push(self.hunk(first..first + group.len(), context, hunks.last()));
        }
        hunks
    }

    /// A hunk for each edit of `hunk`. Neighbours may show the same unchanged lines.
    pub fn split(&self, hunk: &Hunk, context: usize) -> Vec<Hunk> {
        let mut parts: Vec<Hunk> = Vec::new();
        for index in hunk.edits.clone() {
            let previous = parts.last().unwrap_or(hunk);
            parts.push(self.hunk(index..index + 1, context, Some(previous)));
        }
        parts
    }

    fn hunk(&self, edits: Range<usize>, context: usize, previous: Option<&Hunk>) -> Hunk {
        let (first, last) = (&self.edits[edits.start], &self.edits[edits.end - 1]);
        let floor = self.edits[..edits.start]
            .last()
            .map_or(0, |edit| edit.old.end);
        let ceiling = self
            .edits
            .get(edits.end)
            .map_or(self.old.len(), |edit| edit.old.start);
        let before = context.min(first.old.start - floor);
        let after = context.min(ceiling - last.old.end);
        let start = first.old.start - before;
        let starts_definition = |&index: &usize| {
            let first_byte = self.old.line(index)[0];
            first_byte.is_ascii_alphabetic() || b"_$".contains(&first_byte)
        };
        let unsearched = previous.map_or(0, |hunk| hunk.old.start)..start;
        let nearest = unsearched.rev().find(starts_definition);
        Hunk {
            old: start..last.old.end + after,
            new: first.new.start - before..last.new.end + after,
            heading: nearest.or(previous.and_then(|hunk| hunk.heading)),
            edits,
        }
    }

    /// `@@ -1,3 +1,4 @@`, and the heading that follows it.
    pub fn header(&self, hunk: &Hunk) -> (String, &[u8]) {
        let place = |lines: &Range<usize>| match lines.len() {
            0 => format!("{},0", lines.start),
            1 => format!("{}", lines.start + 1),
            count => format!("{},{count}", lines.start + 1),
        };
        let line = hunk.heading.map_or(&[][..], |index| self.old.line(index));
        let mut end = line.len().min(MAX_HEADING);
        let is_continuation = |byte: &u8| byte & 0xc0 == 0x80;
        while line.get(end).is_some_and(is_continuation) {
            end -= 1;
        }
        let numbers = format!("@@ -{} +{} @@", place(&hunk.old), place(&hunk.new));
        (numbers, line[..end].trim_ascii_end())
    }

    pub fn blocks(&self, hunk: &Hunk) -> Vec<Block<'_>> {
        let mut blocks = Vec::new();
        let mut next = hunk.old.start;
        for edit in &self.edits[hunk.edits.clone()] {
            blocks.extend([Block::Same(next..edit.old.start), Block::Edit(edit)]);
            next = edit.old.end;
        }
        blocks.push(Block::Same(next..hunk.old.end));
        blocks
    }

    /// Lines of the new text if they are `Added`, else of the old.
    pub fn lines(&self, sign: Sign, range: Range<usize>) -> impl Iterator<Item = Line<'_>> {
        let text = if sign == Sign::Added {
            &self.new
        } else {
            &self.old
        };
        text.lines(range).map(move |line| {
            let stripped = line.strip_suffix(b"\n");
            Line {
                sign,
                text: stripped.unwrap_or(line),
                has_newline: stripped.is_some(),
            }
        })
    }

    /// What an edit removes, and what it adds.
    pub fn sides(&self, edit: &Edit) -> (&[u8], &[u8]) {
        (
            self.old.span(edit.old.clone()),
            self.new.span(edit.new.clone()),
        )
    }

    /// The old text with only the chosen edits made.
    pub fn apply(&self, is_chosen: impl Fn(usize) -> bool) -> Vec<u8> {
        let mut result = Vec::with_capacity(self.new.bytes.len());
        let mut next = 0;
        for (index, edit) in self.edits.iter().enumerate() {
            if is_chosen(index) {
                result.extend_from_slice(self.old.span(next..edit.old.start));
                result.extend_from_slice(self.new.span(edit.new.clone()));
                next = edit.old.end;
            }
        }
        result.extend_from_slice(self.old.span(next..self.old.len()));
        result
    }
}

fn find_edits(old: &Text, new: &Text) -> Vec<Edit> {
    let is_same = |(a, b): &(&[u8], &[u8])| a == b;
    let from_top = old.lines(0..old.len()).zip(new.lines(0..new.len()));
    let head = from_top.take_while(is_same).count();
    let from_bottom = (old.lines(head..old.len()).rev()).zip(new.lines(head..new.len()).rev());
    let tail = from_bottom.take_while(is_same).count();
    let whole = Edit {
        old: head..old.len() - tail,
        new: head..new.len() - tail,
    };
    match whole.old.len() + whole.new.len() {
        0 => return Vec::new(),
        lines if lines > MAX_COMPARED_LINES || old.len() == 0 || new.len() == 0 => {
            return vec![whole];
        }
        _ => {}
    }

    let (start, tail) = (head.saturating_sub(MARGIN), tail.saturating_sub(MARGIN));
    let old_lines: Vec<_> = old.lines(start..old.len() - tail).collect();
    let new_lines: Vec<_> = new.lines(start..new.len() - tail).collect();
    let diff = TextDiff::configure()
        .timeout(DIFF_TIMEOUT)
        .indent_heuristic(true)
        .diff_slices(&old_lines, &new_lines);

    let mut edits: Vec<Edit> = Vec::new();
    let (mut old_at, mut new_at) = (start, start);
    for (tag, removed, added) in diff.ops().iter().map(|op| op.as_tag_tuple()) {
        let (old, new) = (old_at..old_at + removed.len(), new_at..new_at + added.len());
        (old_at, new_at) = (old.end, new.end);
        match edits.last_mut() {
            _ if tag == DiffTag::Equal => {}
            Some(last) if last.old.end == old.start => {
                (last.old.end, last.new.end) = (old_at, new_at)
            }
            _ => edits.push(Edit { old, new }),
        }
    }
    edits
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_text(random: &mut fastrand::Rng) -> Vec<u8> {
        let pieces: [&[u8]; 6] = [b"a\n", b"b\n", b"  c\n", b"\n", b"d\r\n", b"e"];
        (0..random.usize(0..60))
            .flat_map(|_| pieces[random.usize(..pieces.len())])
            .copied()
            .collect()
    }

    #[test]
    fn all_edits_give_the_new_text_and_none_the_old() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (old, new) = (random_text(&mut random), random_text(&mut random));
            let diff = LineDiff::new(old.clone(), new.clone());
            assert_eq!(diff.apply(|_| true), new);
            assert_eq!(diff.apply(|_| false), old);
        }
    }

    #[test]
    fn the_parts_of_a_split_hunk_show_no_line_of_another_edit() {
        let diff = LineDiff::new(b"a\nb\nc\n".to_vec(), b"A\nb\nC\n".to_vec());
        let parts = diff.split(&diff.hunks(3)[0], 3);
        let headers: Vec<_> = parts.iter().map(|part| diff.header(part).0).collect();
        assert_eq!(headers, ["@@ -1,2 +1,2 @@", "@@ -2,2 +2,2 @@"]);
        assert_eq!(diff.apply(|edit| edit == 1), b"a\nb\nC\n");
    }
}
