//! The three-way decision for one path. A commit and a sync make it in opposite directions.

use crate::changes::base::base_index::Base;
use crate::changes::base::version::Version;
use crate::changes::change::Conflict;
use crate::changes::limits::MERGED_SIZE;
use crate::changes::merge::{has_lines, merge};
use crate::changes::side::Side;
use crate::common::tree::FileKind;

/// What becomes of the target.
#[derive(Debug)]
pub enum Resolution {
    Keep,
    /// It gets the source's version, or is deleted with it.
    Take,
    /// The same, where the two differ only in their modes.
    TakeMode,
    Merged(Side),
    /// Worded for a commit, whose target is the host.
    Conflict(Conflict),
}

/// Brings into `target` what `source` has changed since `base`. `base_text` is called only if
/// lines must be merged.
pub fn three_way(
    base: &Base,
    base_text: impl FnOnce(&Version) -> Option<Vec<u8>>,
    target: Option<&Side>,
    source: Option<&Side>,
) -> Resolution {
    let target_is_base = base.matches(target);
    if !target_is_base && base.matches(source) {
        return Resolution::Keep;
    }
    let is_mode_only = match (target, source) {
        (None, None) => return Resolution::Keep,
        (Some(target), Some(source)) if target.has_contents_of(source) => {
            if target.mode == source.mode {
                return Resolution::Keep;
            }
            true
        }
        _ => false,
    };
    if target_is_base {
        return match is_mode_only {
            true => Resolution::TakeMode,
            false => Resolution::Take,
        };
    }
    let was_directory = base.version().is_none_or(|base| base.node.is_directory());
    Resolution::Conflict(match (target, source) {
        // Only an empty directory is ever removed, so nothing is at stake in these two.
        (None, Some(source)) if source.is_directory() && was_directory => return Resolution::Take,
        (Some(target), _)
            if target.is_directory() && was_directory && !base.is_absent() && !is_mode_only =>
        {
            return Resolution::Take;
        }
        (Some(target), _) if target.is_directory() && is_mode_only && base.is_absent() => {
            return Resolution::Keep;
        }
        (Some(target), Some(source)) if target.kind != source.kind => Conflict::Type,
        _ if matches!(base, Base::Doubtful(_)) => Conflict::UndoesHostEdit,
        _ if matches!(base, Base::Unknown) => Conflict::NoBase,
        (None, _) => Conflict::HostDeleted,
        (_, None) => Conflict::HostChanged,
        (Some(target), Some(source)) => match base.version() {
            None => Conflict::BothAdded,
            Some(base) => match combine(base, base_text, target, source) {
                Ok(merged) if merged.is_same_as(target) => return Resolution::Keep,
                Ok(merged) => return Resolution::Merged(merged),
                Err(conflict) => conflict,
            },
        },
    })
}

pub fn merged_mode(base: u32, a: u32, b: u32) -> Option<u32> {
    match (a == base, b == base || b == a) {
        (true, _) => Some(b),
        (_, true) => Some(a),
        _ => None,
    }
}

/// One file with the changes of both.
pub fn combine(
    base: &Version,
    base_text: impl FnOnce(&Version) -> Option<Vec<u8>>,
    target: &Side,
    source: &Side,
) -> Result<Side, Conflict> {
    if base.node.kind != target.kind || base.node.kind != source.kind {
        return Err(Conflict::BothAdded);
    }
    let mode = merged_mode(base.node.mode, target.mode, source.mode).ok_or(Conflict::Mode)?;
    if base.has_contents_of(target) {
        return Ok(source.with_mode(mode));
    }
    if base.has_contents_of(source) || target.has_contents_of(source) {
        return Ok(target.with_mode(mode));
    }
    if [base.node.size, target.size, source.size].map(|size| size > MERGED_SIZE) != [false; 3] {
        return Err(Conflict::TooLarge);
    }
    let read = |side: &Side| {
        let text = side.snapshot(MERGED_SIZE);
        text.filter(|text| side.kind == FileKind::File && has_lines(text))
    };
    let (target, source) = read(target).zip(read(source)).ok_or(Conflict::Contents)?;
    let base = base_text(base).ok_or(Conflict::BaseLost)?;
    match merge(&base, &target, &source).ok_or(Conflict::Contents)? {
        merged if merged.is_clean => Ok(Side::file(mode, merged.text)),
        _ => Err(Conflict::Lines),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::changes::base::version::Digest;
    use crate::common::tree::Node;

    /// A line for each letter, with a final `*` for an executable; `-` is no file, `/` a directory.
    fn side(letters: &str) -> Option<Side> {
        let mode = if letters.ends_with('*') { 0o755 } else { 0o644 };
        let lines = letters
            .trim_end_matches('*')
            .bytes()
            .flat_map(|c| [c, b'\n']);
        match letters {
            "-" => None,
            "/" => Some(Side::of_bytes(FileKind::Directory, 0o755, [])),
            _ => Some(Side::file(mode, lines.collect::<Vec<_>>())),
        }
    }

    fn bytes(side: &Side) -> Vec<u8> {
        side.snapshot(MERGED_SIZE).unwrap()
    }

    fn base(letters: &str) -> Base {
        side(letters).map_or(Base::Absent, |side| {
            let node = Node {
                kind: side.kind,
                mode: side.mode,
                size: side.size,
                inode: 1,
                mtime: 0,
                ctime: 0,
            };
            Version::new(node, Some(Digest::of_bytes(&bytes(&side)))).into()
        })
    }

    fn describe(resolution: Resolution) -> String {
        match resolution {
            Resolution::Merged(side) => {
                let letters = String::from_utf8(bytes(&side)).unwrap().replace('\n', "");
                letters + if side.mode == 0o755 { "*" } else { "" }
            }
            Resolution::Conflict(conflict) => format!("{conflict:?}"),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn each_combination_has_its_result() {
        for (from, target, source, expected) in [
            ("abc", "abc", "abc", "Keep"),
            ("abc", "abc", "aBc", "Take"),
            ("abc", "abc", "-", "Take"),
            ("abc", "abc", "abc*", "TakeMode"),
            ("abc", "aBc", "abc", "Keep"),
            ("abc", "aBc", "aBc", "Keep"),
            ("abc", "-", "-", "Keep"),
            ("abc", "Abc", "abC", "AbC"),
            ("abc", "abc*", "abC", "abC*"),
            ("abcde", "AbcdE", "abcdE", "Keep"),
            ("abc", "Abc", "aBc", "Lines"),
            ("abc", "-", "aBc", "HostDeleted"),
            ("abc", "aBc", "-", "HostChanged"),
            ("abc", "\0bc", "abC", "Contents"),
            ("abc", "aBc", "/", "Type"),
            ("-", "-", "a", "Take"),
            ("-", "a", "b", "BothAdded"),
            ("-", "/", "/", "Keep"),
        ] {
            let text = |_: &Version| side(from).as_ref().map(bytes);
            let found = three_way(
                &base(from),
                text,
                side(target).as_ref(),
                side(source).as_ref(),
            );
            assert_eq!(describe(found), expected, "{from} {target} {source}");
        }
    }

    #[test]
    fn without_a_sure_base_only_equal_sides_pass() {
        let (target, source) = (side("Abc"), side("abC"));
        for (base, expected) in [
            (Base::Unknown, "NoBase"),
            (base("abc").doubted(), "UndoesHostEdit"),
            (base("abc"), "BaseLost"),
        ] {
            let found = three_way(&base, |_| None, target.as_ref(), source.as_ref());
            assert_eq!(describe(found), expected);
            let found = three_way(&base, |_| None, target.as_ref(), target.as_ref());
            assert_eq!(describe(found), "Keep");
        }
    }
}
