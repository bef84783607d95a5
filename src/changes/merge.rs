//! Three-way merges of text.

use similar::{MergeResolution, TextMerge};

use super::limits::MERGED_LINES;

pub struct Merged {
    /// With conflict markers unless `is_clean`.
    pub text: Vec<u8>,
    pub is_clean: bool,
}

/// Git's test: no NUL near the start.
pub fn is_text(bytes: &[u8]) -> bool {
    memchr::memchr(0, &bytes[..bytes.len().min(8000)]).is_none()
}

/// Whether it is text, with few enough lines to be merged.
pub fn has_lines(bytes: &[u8]) -> bool {
    let ends = memchr::memchr2_iter(b'\n', b'\r', bytes);
    is_text(bytes) && ends.filter(|&at| !bytes[at..].starts_with(b"\r\n")).count() <= MERGED_LINES
}

/// `None` if a version is binary, or has too many lines.
pub fn merge(base: &[u8], host: &[u8], boxed: &[u8]) -> Option<Merged> {
    if ![base, host, boxed].into_iter().all(has_lines) {
        return None;
    }
    let mut merge = TextMerge::from_lines(base, host, boxed);
    let mut text = Vec::new();
    merge.labels("base", "host", "box");
    merge.to_writer(&mut text).ok()?;
    let is_clean = !merge.is_conflicted();
    Some(Merged { text, is_clean })
}

/// For versions that `merge` accepts: the same with the host's lines in place of each conflict.
pub fn merge_favouring_host(base: &[u8], host: &[u8], boxed: &[u8]) -> Vec<u8> {
    let (merge, mut text) = (TextMerge::from_lines(base, host, boxed), Vec::new());
    for region in merge.regions() {
        if region.resolution() == MergeResolution::Theirs {
            text.extend(
                region
                    .theirs_range()
                    .filter_map(|at| merge.theirs_line(at))
                    .flatten(),
            );
        } else {
            text.extend(
                region
                    .ours_range()
                    .filter_map(|at| merge.ours_line(at))
                    .flatten(),
            );
        }
    }
    text
}
