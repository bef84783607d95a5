//! Ref names and values, loose and packed.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::common::tree::Tree;

pub const PACKED: &str = "packed-refs";
/// Where a box has the host's value of each ref that both have moved. These never cross.
pub const HOST_REFS: &str = "refs/safebox/host";

/// The ref under which a box has the host's value of one that both have moved.
pub fn host_alias(name: &Path) -> Option<PathBuf> {
    let mut prefixes = ["refs/heads", "refs"].iter();
    let short = prefixes.find_map(|prefix| name.strip_prefix(prefix).ok())?;
    Some(Path::new(HOST_REFS).join(short))
}

pub fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'))
}

/// Whether git accepts this as a ref's full name.
pub fn is_name(name: &Path) -> bool {
    let bytes = name.as_os_str().as_bytes();
    let is_component =
        |part: &[u8]| !part.is_empty() && !part.starts_with(b".") && !part.ends_with(b".lock");
    bytes.starts_with(b"refs/")
        && !bytes.ends_with(b".")
        && bytes.split(|&c| c == b'/').all(is_component)
        && !bytes
            .iter()
            .any(|&c| c <= b' ' || b"~^:?*[\\\x7f".contains(&c))
        && !bytes.windows(2).any(|pair| pair == b".." || pair == b"@{")
}

/// The value in a ref's file: an object id, or `ref: NAME`.
pub fn parse(contents: &[u8]) -> Option<String> {
    let text = str::from_utf8(contents.trim_ascii_end()).ok()?;
    let is_symbolic = text
        .strip_prefix("ref: ")
        .is_some_and(|name| is_name(name.as_ref()));
    (is_symbolic || is_id(text)).then(|| text.to_owned())
}

/// The host's git directory and the ref's name, if `path` is where a loose ref would be.
pub fn split<'a>(host: &Tree, path: &'a Path) -> Option<(&'a Path, &'a Path)> {
    let places = path.ancestors().skip(1).filter(|up| up.ends_with("refs"));
    let has_head = |git_dir: &&Path| matches!(host.node(&git_dir.join("HEAD")), Ok(Some(_)));
    let git_dir = places.filter_map(Path::parent).filter(has_head).last()?;
    Some((git_dir, path.strip_prefix(git_dir).ok()?))
}

#[derive(Default)]
pub struct PackedRefs(pub BTreeMap<PathBuf, String>);

impl PackedRefs {
    pub fn parse(contents: &[u8]) -> Self {
        let entries = contents.split(|&c| c == b'\n').filter_map(entry);
        Self(entries.map(|(name, id)| (name.into(), id.into())).collect())
    }

    pub fn get(&self, name: &Path) -> Option<String> {
        self.0.get(name).cloned()
    }

    /// The packed refs that `name` cannot exist beside, since one would be the other's directory.
    pub fn clashing<'a>(&'a self, name: &'a Path) -> impl Iterator<Item = &'a Path> {
        let beneath = self.0.range(name.to_owned()..).map(|(found, _)| &**found);
        let above = name.ancestors().filter(|up| self.0.contains_key(*up));
        let beneath = beneath.take_while(move |found| found.starts_with(name));
        above.chain(beneath).filter(move |found| *found != name)
    }
}

fn entry(line: &[u8]) -> Option<(&Path, &str)> {
    let space = memchr::memchr(b' ', line)?;
    let id = str::from_utf8(&line[..space]).ok()?;
    let name = Path::new(OsStr::from_bytes(&line[space + 1..]));
    (is_id(id) && is_name(name)).then_some((name, id))
}

/// The text of `packed-refs` without some refs, and without the peeled values that follow them.
pub fn packed_without(contents: &[u8], is_deleted: impl Fn(&Path) -> bool) -> Vec<u8> {
    let mut is_dropped = false;
    let lines = contents.split_inclusive(|&c| c == b'\n').filter(|line| {
        if !line.starts_with(b"^") {
            is_dropped = entry(line.trim_ascii_end()).is_some_and(|(name, _)| is_deleted(name));
        }
        !is_dropped
    });
    lines.flatten().copied().collect()
}
