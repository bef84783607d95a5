//! Rewriting paths in text, between the host's spelling and that of a work copy.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use memchr::memmem;

#[derive(Clone)]
pub struct Relocation {
    /// What the copy puts in front of every path.
    prefix: Vec<u8>,
    /// The host's paths that the run has only in the copy.
    moved: Vec<Vec<u8>>,
}

impl Relocation {
    pub fn new<'a>(prefix: &Path, moved: impl IntoIterator<Item = &'a Path>) -> Self {
        let bytes = |path: &Path| path.as_os_str().as_bytes().to_vec();
        Self {
            prefix: bytes(prefix),
            moved: moved.into_iter().map(bytes).collect(),
        }
    }

    /// The text as the run needs it. `None` if it names no path that has moved.
    pub fn inward(&self, text: &[u8]) -> Option<Vec<u8>> {
        splice(text, self.starts_in(text), 0, &self.prefix)
    }

    /// The text with `real` in place of the path `spelt`. `None` if it does not name that.
    pub fn respell(text: &[u8], spelt: &Path, real: &Path) -> Option<Vec<u8>> {
        let (length, mut end) = (spelt.as_os_str().len(), 0);
        let finder = Self::new("\0".as_ref(), [spelt]);
        let is_apart = |&at: &usize| (at >= end).then(|| end = at + length).is_some();
        splice(
            text,
            finder.starts_in(text).filter(is_apart),
            length,
            real.as_os_str().as_bytes(),
        )
    }

    fn starts_in(&self, text: &[u8]) -> impl Iterator<Item = usize> {
        let starts_moved_path = move |&at: &usize| {
            let (before, rest) = text.split_at(at);
            let is_whole = |path: &Vec<u8>| {
                (rest.strip_prefix(&path[..]))
                    .is_some_and(|after| !after.first().is_some_and(is_part_of_name))
            };
            !before.last().is_some_and(is_part_of_name)
                && !rest.starts_with(&self.prefix)
                && self.moved.iter().any(is_whole)
        };
        memchr::memchr_iter(b'/', text).filter(starts_moved_path)
    }

    /// The text as a run on the host would have written it. `None` if it is that already.
    pub fn outward(&self, text: &[u8]) -> Option<Vec<u8>> {
        let starts = memmem::find_iter(text, &self.prefix);
        let starts = starts.filter(|at| text.get(at + self.prefix.len()) == Some(&b'/'));
        splice(text, starts, self.prefix.len(), b"")
    }

    pub fn is_named_in(&self, bytes: &[u8]) -> bool {
        memmem::find(bytes, &self.prefix).is_some()
    }
}

fn is_part_of_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_.~+@".contains(byte) || !byte.is_ascii()
}

/// Puts `new` in place of `length` bytes at each of `starts`.
fn splice(
    text: &[u8],
    starts: impl Iterator<Item = usize>,
    length: usize,
    new: &[u8],
) -> Option<Vec<u8>> {
    let (mut spliced, mut done) = (None, 0);
    for start in starts {
        let spliced: &mut Vec<u8> = spliced.get_or_insert_default();
        spliced.extend([&text[done..start], new].into_iter().flatten());
        done = start + length;
    }
    spliced.map(|spliced| [&spliced, &text[done..]].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_paths_move_and_they_move_back() {
        let moved = ["/home/u", "/srv/app"].map(Path::new);
        let relocation = Relocation::new("/home/u/copy".as_ref(), moved);
        let host = b"#!/srv/app/bin file:///home/u:/srv/app2 /old/srv/app '/srv/app'";
        let inside = relocation.inward(host).unwrap();
        assert_eq!(
            str::from_utf8(&inside).unwrap(),
            "#!/home/u/copy/srv/app/bin file:///home/u/copy/home/u:/srv/app2 /old/srv/app \
             '/home/u/copy/srv/app'"
        );
        assert_eq!(relocation.inward(&inside), None);
        assert_eq!(relocation.outward(&inside).unwrap(), host);
        assert_eq!(relocation.outward(host), None);
    }
}
