//! Which version a run's file was made from, when the host edited it during the run.
//!
//! A program may write back what it read before a sync. That matters only where the box's change
//! touches lines that the host changed:
//!
//! | observed | the base is |
//! |---|---|
//! | the run has not read the file since that sync | the version before it |
//! | the change puts back the earlier text of those lines | in doubt, so the file is held |
//! | neither | the synced version, and the change is marked |

use std::ops::Range;
use std::path::Path;

use similar::{Algorithm, DiffOp, capture_diff_slices};

use crate::changes::base::base_index::{Base, HostEdit};
use crate::changes::base::snapshot::Entry;
use crate::changes::base::version::{BaseContents, Digest, Version};
use crate::changes::limits::MERGED_SIZE;
use crate::changes::merge::{has_lines, merge};
use crate::changes::side::Side;
use crate::common::tree::{FileKind, Node};

pub struct Verdict {
    pub base: Base,
    pub replaces_host_lines: bool,
}

/// `own` is what the box has at `path`, which is no git data.
pub fn judge(path: &Path, entry: &Entry, own: Option<&Side>, contents: &BaseContents) -> Verdict {
    let verdict = |base, replaces: bool| Verdict {
        base,
        replaces_host_lines: replaces || entry.replaces_host_lines,
    };
    let is_directory = |base: &Base| base.version().is_some_and(|it| it.node.is_directory());
    if entry.edits.is_empty() || own.map_or(is_directory(&entry.base), Side::is_directory) {
        return verdict(entry.base.clone(), false);
    }
    let is_base = entry.base.matches(own);
    if is_base && entry.is_outdated() {
        return verdict(entry.base.clone().doubted(), false);
    }
    if is_base || (entry.edits.iter()).all(|edit| edit.is_unrecorded() && !is_missed(edit)) {
        return verdict(entry.base.clone(), false);
    }
    if puts_back_mode(entry, own) {
        return verdict(entry.base.clone().doubted(), false);
    }
    let synced = Text::of_base(&entry.base, contents);
    let earlier = earlier_versions(&synced, &entry.edits, contents);
    let missed = entry.edits.iter().filter(|edit| is_missed(edit));
    let missed = missed.map(|edit| edit.is_read).min();
    match decide(&synced, &earlier, missed, &Text::of_side(own)) {
        Source::Synced { is_marked } => verdict(entry.base.clone(), is_marked),
        Source::Earlier(place) => verdict(earlier[place].to_base(path, contents), false),
        Source::Undoing(place) => {
            let known = [entry.base.clone(), earlier[place].to_base(path, contents)];
            let known = known.into_iter().find(|base| base.version().is_some());
            verdict(known.map_or(Base::Unknown, Base::doubted), false)
        }
        Source::Unrecorded => verdict(Base::Unknown, false),
    }
}

fn is_missed(edit: &HostEdit) -> bool {
    matches!(edit.before, Base::Unknown | Base::Doubtful(_))
}

fn puts_back_mode(entry: &Entry, own: Option<&Side>) -> bool {
    let mode = |base: &Base| base.version().map(|version| version.node.mode);
    let (own, synced) = (own.map(|own| own.mode), mode(&entry.base));
    let sets_it = |edit: &HostEdit| mode(&edit.before) == own && mode(&edit.after) == synced;
    own.is_some() && synced.is_some() && own != synced && entry.edits.iter().any(sets_it)
}

#[derive(Clone, Debug)]
enum Text {
    Absent,
    Lines(Vec<u8>),
    /// Anything that cannot be compared by lines.
    Opaque(Option<Digest>),
}

impl Text {
    fn of_base(base: &Base, contents: &BaseContents) -> Self {
        match base.version() {
            None if base.is_absent() => Self::Absent,
            None => Self::Opaque(None),
            Some(version) => {
                let bytes = (version.node.size <= MERGED_SIZE).then(|| version.contents(contents));
                Self::new(version.node.kind, bytes.flatten(), || version.digest)
            }
        }
    }

    fn of_side(side: Option<&Side>) -> Self {
        side.map_or(Self::Absent, |side| {
            Self::new(side.kind, side.snapshot(MERGED_SIZE), || {
                Digest::of(side, Path::new(""))
            })
        })
    }

    fn new(
        kind: FileKind,
        bytes: Option<Vec<u8>>,
        digest: impl FnOnce() -> Option<Digest>,
    ) -> Self {
        match bytes {
            Some(bytes) if kind == FileKind::File && has_lines(&bytes) => Self::Lines(bytes),
            _ => Self::Opaque(digest()),
        }
    }

    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Absent, Self::Absent) => true,
            (Self::Lines(a), Self::Lines(b)) => a == b,
            (Self::Opaque(a), Self::Opaque(b)) => a.is_some() && a == b,
            _ => false,
        }
    }

    /// No file counts as an empty one.
    fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Absent => Some(&[]),
            Self::Lines(bytes) => Some(bytes),
            Self::Opaque(_) => None,
        }
    }
}

/// The synced version as it would be without one of the host's edits and all that came after.
struct Earlier {
    text: Text,
    is_read: bool,
    before: Base,
    /// Whether `text` is more than `before`: it has what the box has committed since.
    is_rebased: bool,
}

impl Earlier {
    fn to_base(&self, path: &Path, contents: &BaseContents) -> Base {
        match (self.before.version(), &self.text) {
            (Some(before), Text::Lines(bytes)) if self.is_rebased => {
                let node = Node {
                    size: bytes.len() as u64,
                    inode: 0,
                    ..before.node
                };
                Version::of_bytes(node, bytes, path, contents).into()
            }
            _ => self.before.clone(),
        }
    }
}

/// Oldest first, and none that equals `synced`.
fn earlier_versions(synced: &Text, edits: &[HostEdit], contents: &BaseContents) -> Vec<Earlier> {
    let mut found = Vec::new();
    let mut later = synced.clone();
    for edit in edits
        .iter()
        .rev()
        .filter(|edit| !is_missed(edit) && !edit.is_unrecorded())
    {
        let [before, after] = [&edit.before, &edit.after].map(|it| Text::of_base(it, contents));
        let rebased = match (&before, &after, &later) {
            (Text::Lines(before), Text::Lines(after), Text::Lines(later)) if after != later => {
                merge(after, before, later).filter(|merged| merged.is_clean)
            }
            _ => None,
        };
        let is_rebased = rebased.is_some();
        later = rebased.map_or(before, |merged| Text::Lines(merged.text));
        if !later.is(synced) {
            found.push(Earlier {
                text: later.clone(),
                is_read: edit.is_read,
                before: edit.before.clone(),
                is_rebased,
            });
        }
    }
    found.reverse();
    found
}

/// Numbers count in the earlier versions.
#[derive(Debug, PartialEq, Eq)]
enum Source {
    Synced { is_marked: bool },
    Earlier(usize),
    Undoing(usize),
    Unrecorded,
}

/// `missed` is whether the run has read the file since the host had a version that went unrecorded.
fn decide(synced: &Text, earlier: &[Earlier], missed: Option<bool>, own: &Text) -> Source {
    if let Some(place) = earlier.iter().position(|it| it.text.is(own)) {
        return Source::Undoing(place);
    }
    let is_whole_file = earlier.iter().any(|it| it.text.bytes().is_none());
    let (Text::Lines(synced), Text::Lines(own), false) = (synced, own, is_whole_file) else {
        return match earlier.iter().position(|it| !it.is_read) {
            _ if synced.is(own) => Source::Synced { is_marked: false },
            Some(place) => Source::Earlier(place),
            None if missed == Some(false) && !synced.is(&Text::Absent) => Source::Unrecorded,
            None => Source::Synced { is_marked: true },
        };
    };
    let texts = earlier.iter().map(|it| it.text.bytes().unwrap_or_default());
    let edits: Vec<_> = texts.map(|text| (text, hunks(text, synced))).collect();
    let touched_by = |text: &[u8], is_read: bool| -> Vec<usize> {
        let change = hunks(synced, text);
        let is_touched = |place: &usize| edits[*place].1.iter().any(|it| it.is_touched(&change));
        let places = (0..earlier.len()).filter(|&place| earlier[place].is_read == is_read);
        places.filter(is_touched).collect()
    };
    let (mut source, mut result) = (None, own.clone());
    let unread = touched_by(own, false);
    if let Some(&oldest) = unread.first() {
        let merged = |place: usize| merge(edits[place].0, synced, own).filter(|it| it.is_clean);
        let keeps_every_edit = |&place: &usize| {
            let text = merged(place)?.text;
            touched_by(&text, false).is_empty().then_some((place, text))
        };
        match unread.iter().find_map(keeps_every_edit) {
            Some((place, text)) => (source, result) = (Some(place), text),
            None if merged(oldest).is_none() => return Source::Earlier(oldest),
            None => return Source::Undoing(oldest),
        }
    }
    let change = hunks(synced, &result);
    let removes_lines = change.iter().any(|hunk| !hunk.old.is_empty());
    if missed == Some(false) && removes_lines {
        return Source::Unrecorded;
    }
    let read = touched_by(&result, true);
    let is_put_back = |&&place: &&usize| {
        let (text, edit) = &edits[place];
        let from_earlier = hunks(text, &result);
        (edit.iter()).any(|hunk| hunk.is_touched(&change) && hunk.is_absent_from(&from_earlier))
    };
    match (read.iter().find(is_put_back), source) {
        (Some(&place), _) => Source::Undoing(place),
        (None, Some(place)) => Source::Earlier(place),
        (None, None) => Source::Synced {
            is_marked: !read.is_empty() || (missed.is_some() && removes_lines),
        },
    }
}

/// Lines of one text, and those that take their place in another.
struct Hunk {
    old: Range<usize>,
    new: Range<usize>,
}

impl Hunk {
    /// Whether a `change` of the new text removes lines that this added, or adds where it removed.
    fn is_touched(&self, change: &[Self]) -> bool {
        (change.iter()).any(|next| match self.new.is_empty() {
            true => !next.new.is_empty() && reaches(&next.old, self.new.start),
            false => overlap(&next.old, &self.new),
        })
    }

    /// Whether another change of the old text leaves this place as it was.
    fn is_absent_from(&self, change: &[Self]) -> bool {
        !change.iter().any(|other| match self.old.is_empty() {
            true => reaches(&other.old, self.old.start),
            false => overlap(&other.old, &self.old),
        })
    }
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

fn reaches(lines: &Range<usize>, gap: usize) -> bool {
    (lines.start..=lines.end).contains(&gap)
}

fn hunks(old: &[u8], new: &[u8]) -> Vec<Hunk> {
    let lines = |text| <[u8]>::split_inclusive(text, |&c| c == b'\n').collect::<Vec<_>>();
    let operations = capture_diff_slices(Algorithm::Myers, &lines(old), &lines(new));
    let changed = operations.iter();
    let changed = changed.filter(|it| !matches!(it, DiffOp::Equal { .. }));
    let hunk = |operation: &DiffOp| Hunk {
        old: operation.old_range(),
        new: operation.new_range(),
    };
    changed.map(hunk).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEPT: Source = Source::Synced { is_marked: false };
    const MARKED: Source = Source::Synced { is_marked: true };

    /// A line for each letter; `-` is no file.
    fn text(letters: &str) -> Text {
        match letters {
            "-" => Text::Absent,
            _ => Text::Lines(letters.bytes().flat_map(|c| [c, b'\n']).collect()),
        }
    }

    /// The host's versions in turn, the last being the synced one.
    fn source(versions: &[&str], is_read: bool, missed: Option<bool>, own: &str) -> Source {
        let (synced, earlier) = versions.split_last().unwrap();
        let earlier = earlier.iter().map(|letters| Earlier {
            text: text(letters),
            is_read,
            before: Base::Absent,
            is_rebased: false,
        });
        let earlier: Vec<_> = earlier.collect();
        decide(&text(synced), &earlier, missed, &text(own))
    }

    #[test]
    fn a_change_beside_the_hosts_lines_builds_on_them_read_or_not() {
        for is_read in [true, false] {
            assert_eq!(source(&["abcde", "aHcde"], is_read, None, "aHBde"), KEPT);
            assert_eq!(source(&["abc", "abcH"], is_read, None, "abcHB"), KEPT);
            assert_eq!(source(&["-", "H"], is_read, None, "HB"), KEPT);
        }
    }

    #[test]
    fn an_unread_edit_is_merged_from_the_version_before_it() {
        let earlier = Source::Earlier(0);
        assert_eq!(source(&["abcde", "aHcde"], false, None, "abcdB"), earlier);
        assert_eq!(source(&["abcde", "aHcde"], false, None, "aBcde"), earlier);
        assert_eq!(source(&["abcde", "acde"], false, None, "abcdB"), earlier);
        assert_eq!(source(&["abc", "aHc"], false, None, "-"), earlier);
        let versions = ["abcdefg", "Hbcdefg", "HbcIefg"];
        assert_eq!(source(&versions, false, None, "abcdefB"), earlier);
    }

    #[test]
    fn putting_back_the_earlier_text_is_held() {
        let undoing = Source::Undoing(0);
        assert_eq!(source(&["abcde", "aHcde"], true, None, "abBde"), undoing);
        assert_eq!(source(&["abcde", "abHcde"], true, None, "abcdB"), undoing);
        assert_eq!(source(&["abcde", "acde"], true, None, "abcdB"), undoing);
        assert_eq!(source(&["-", "H"], true, None, "-"), undoing);
        assert_eq!(source(&["abc", "aHc"], false, None, "abc"), undoing);
    }

    #[test]
    fn replacing_lines_that_the_run_has_read_is_marked() {
        assert_eq!(source(&["abc", "abTc"], true, None, "abBBc"), MARKED);
        assert_eq!(source(&["abc", "aTbc"], true, None, "aBc"), MARKED);
    }

    #[test]
    fn after_a_missed_version_only_a_run_that_has_read_may_remove_lines() {
        assert_eq!(
            source(&["abc"], true, Some(false), "aB"),
            Source::Unrecorded
        );
        assert_eq!(source(&["abc"], true, Some(false), "abcB"), KEPT);
        assert_eq!(source(&["abc"], true, Some(true), "aB"), MARKED);
    }
}
