//! The order of `Path`, taken from its bytes. `Path` itself parses both sides at each comparison,
//! which is most of the time of a lookup among every file of a project.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// One spelling for all paths that are equal. A walk, or a ref's name, gives no other.
pub fn normal(path: &Path) -> Cow<'_, Path> {
    let is_spare = |slash: usize| {
        matches!(
            bytes(path)[slash + 1..],
            [] | [b'.'] | [b'/', ..] | [b'.', b'/', ..]
        )
    };
    match memchr::memchr_iter(b'/', bytes(path)).any(is_spare) {
        true => Cow::Owned(path.components().collect()),
        false => Cow::Borrowed(path),
    }
}

/// Both are `normal`. Each directory is followed by all that is beneath it.
pub fn compare(a: &Path, b: &Path) -> Ordering {
    let (mut a, mut b) = (bytes(a), bytes(b));
    while let Some((ours, a_rest)) = a.split_first_chunk::<8>()
        && let Some((theirs, b_rest)) = b.split_first_chunk()
        && ours == theirs
    {
        (a, b) = (a_rest, b_rest);
    }
    while let ([ours, a_rest @ ..], [theirs, b_rest @ ..]) = (a, b)
        && ours == theirs
    {
        (a, b) = (a_rest, b_rest);
    }
    // The end comes first, and then the separator.
    let rank = |rest: &[u8]| rest.first().map(|&byte| (byte != b'/', byte));
    rank(a).cmp(&rank(b))
}

/// The same as `Path::starts_with`, where both are `normal`.
pub fn is_within(path: &Path, directory: &Path) -> bool {
    bytes(path)
        .strip_prefix(bytes(directory))
        .is_some_and(|rest| {
            matches!(rest, [] | [b'/', ..]) || matches!(bytes(directory), [] | [b'/'])
        })
}

/// Sorts things by their paths, which are `normal`.
pub fn sort<T>(things: &mut [T], path_of: impl Fn(&T) -> &Path) {
    debug_assert!((things.iter().map(&path_of)).all(|it| bytes(it) == bytes(&normal(it))));
    things.sort_by(|a, b| compare(path_of(a), path_of(b)));
}

/// Where `path` is among things that are sorted.
pub fn position<T>(sorted: &[T], path_of: impl Fn(&T) -> &Path, path: &Path) -> Option<usize> {
    let path = normal(path);
    (sorted.binary_search_by(|it| compare(path_of(it), &path))).ok()
}

/// Those of them that are at or beneath it.
pub fn within<T>(sorted: &[T], path_of: impl Fn(&T) -> &Path, path: &Path) -> Range<usize> {
    let path = normal(path);
    let start = sorted.partition_point(|it| compare(path_of(it), &path).is_lt());
    start..start + sorted[start..].partition_point(|it| is_within(path_of(it), &path))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every spelling of up to four of these, as it is and beneath a long directory.
    fn paths() -> Vec<String> {
        let mut paths = vec![String::new()];
        for _ in 0..4 {
            let longer = paths
                .iter()
                .flat_map(|it| ["/", ".", "-", "a"].map(|end| format!("{it}{end}")));
            paths = longer.chain([String::new()]).collect();
        }
        paths.extend(paths.clone().iter().map(|it| format!("/1234/6{it}")));
        paths
    }

    #[test]
    fn bytes_give_the_answers_of_components() {
        let paths = paths();
        // `Path` puts these two before every name. No list has them.
        let is_listed = |path: &&Path| path.iter().all(|name| name != "." && name != "..");
        let paths: Vec<_> = paths.iter().map(Path::new).filter(is_listed).collect();
        let paths: Vec<_> = paths.into_iter().map(|it| (it, normal(it))).collect();
        for (a, normal_a) in &paths {
            for (b, normal_b) in &paths {
                assert_eq!(compare(normal_a, normal_b), a.cmp(b), "{a:?} {b:?}");
                assert_eq!(
                    is_within(normal_a, normal_b),
                    a.starts_with(b),
                    "{a:?} {b:?}"
                );
            }
        }
    }
}
