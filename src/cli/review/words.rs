//! Which words of an edit differ.

use std::ops::Range;

use similar::{Algorithm, DiffTag, capture_diff_slices};

/// Longer edits are rewrites, in which highlights cost much and say little.
const MAX_EDIT_BYTES: usize = 4096;

/// Byte ranges that differ, in the old text and in the new. Empty when the two are too unlike.
pub fn highlights(old: &[u8], new: &[u8]) -> [Vec<Range<usize>>; 2] {
    if old.is_empty() || new.is_empty() || old.len().max(new.len()) > MAX_EDIT_BYTES {
        return Default::default();
    }
    let words = [old, new].map(|text| text.chunk_by(is_same_word).collect::<Vec<_>>());
    let mut ranges = [Vec::new(), Vec::new()];
    let mut offsets = [0, 0];
    let mut shared = 0;
    for op in capture_diff_slices(Algorithm::Myers, &words[0], &words[1]) {
        for (side, (text, indexes)) in [(old, op.old_range()), (new, op.new_range())]
            .into_iter()
            .enumerate()
        {
            let start = offsets[side];
            offsets[side] += words[side][indexes]
                .iter()
                .map(|word| word.len())
                .sum::<usize>();
            let range = start..offsets[side];
            if op.tag() == DiffTag::Equal {
                shared += ink(&text[range]);
            } else if !range.is_empty() {
                push_joined(&mut ranges[side], range, text);
            }
        }
    }
    if shared * 3 < ink(old) + ink(new) {
        return Default::default();
    }
    ranges
}

/// Bytes beyond ASCII count as letters, so that no character is cut in two.
fn is_same_word(a: &u8, b: &u8) -> bool {
    let is_letter = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
    (is_letter(a) && is_letter(b)) || (*a == b' ' && *b == b' ')
}

fn ink(text: &[u8]) -> usize {
    text.iter()
        .filter(|byte| !byte.is_ascii_whitespace())
        .count()
}

/// Changed words with only a space between them read better as one highlight.
fn push_joined(ranges: &mut Vec<Range<usize>>, range: Range<usize>, text: &[u8]) {
    match ranges.last_mut() {
        Some(last) if matches!(&text[last.end..range.start], b"" | b" ") => last.end = range.end,
        _ => ranges.push(range),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marked<'a>(old: &'a str, new: &'a str) -> [Vec<&'a str>; 2] {
        let [in_old, in_new] = highlights(old.as_bytes(), new.as_bytes());
        [(old, in_old), (new, in_new)]
            .map(|(text, ranges)| ranges.into_iter().map(|range| &text[range]).collect())
    }

    #[test]
    fn whole_words_are_marked() {
        let found = marked("let café = total(a, b);\n", "let cafè = total(a, c);\n");
        assert_eq!(found, [["café", "b"], ["cafè", "c"]]);
    }

    #[test]
    fn unlike_lines_get_no_marks() {
        let [old, new] = marked("first thing here\n", "quite other words\n");
        assert!(old.is_empty() && new.is_empty());
    }
}
