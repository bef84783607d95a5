//! Tree objects, and the paths at which two commits differ.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Cursor;
use super::id::{ObjectFormat, TREE, from_hex, to_hex};
use super::objects::Objects;

const MAX_TREE_BYTES: u64 = 16 << 20;
const MAX_DEPTH: usize = 256;
const MAX_PATH_BYTES: usize = 4000;
/// A few small trees that name each other over and over can stand for billions of paths.
const MAX_DIFFERING_PATHS: usize = 400_000;
const MAX_DIFFERING_BYTES: usize = 64 << 20;

/// What a tree has under one name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TreeEntry {
    /// One of the five constants of this type.
    pub mode: u32,
    pub id: String,
}

impl TreeEntry {
    pub const FILE: u32 = 0o100_644;
    pub const EXECUTABLE: u32 = 0o100_755;
    pub const SYMLINK: u32 = 0o120_000;
    /// A submodule. Its id is a commit of another repository.
    pub const GITLINK: u32 = 0o160_000;
    pub const DIRECTORY: u32 = 0o040_000;

    pub fn is_directory(&self) -> bool {
        self.mode == Self::DIRECTORY
    }

    /// The mode that git takes an `st_mode`, or one from an old tree, to mean.
    pub fn canonical_mode(mode: u32) -> u32 {
        match mode & libc::S_IFMT {
            libc::S_IFREG if mode & 0o100 == 0 => Self::FILE,
            libc::S_IFREG => Self::EXECUTABLE,
            libc::S_IFLNK => Self::SYMLINK,
            libc::S_IFDIR => Self::DIRECTORY,
            _ => Self::GITLINK,
        }
    }
}

/// A path at which two commits differ. Neither side is a directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TreeChange {
    /// From the top of the work tree. No component is `.`, `..` or `.git`.
    pub path: PathBuf,
    pub old: Option<TreeEntry>,
    pub new: Option<TreeEntry>,
}

pub(super) type Listing = BTreeMap<OsString, TreeEntry>;

impl Objects {
    /// Each path whose entry differs between two commits, sorted. With no `old`, every path.
    ///
    /// `None` if a commit or tree is missing or malformed, or a bound is passed. Blobs are not read.
    pub fn tree_diff(&self, old: Option<&str>, new: &str) -> Option<Vec<TreeChange>> {
        let old = match old {
            Some(commit) => Some(self.tree_of(commit)?),
            None => None,
        };
        let mut diff = TreeDiff {
            objects: self,
            changes: Vec::new(),
            paths_left: MAX_DIFFERING_PATHS,
            bytes_left: MAX_DIFFERING_BYTES,
        };
        diff.compare(Path::new(""), old.as_deref(), Some(&self.tree_of(new)?), 0)?;
        Some(diff.changes)
    }

    /// What a commit has at `path`.
    pub fn tree_entry(&self, commit: &str, path: &Path) -> Option<TreeEntry> {
        let top = TreeEntry {
            mode: TreeEntry::DIRECTORY,
            id: self.tree_of(commit)?,
        };
        (path.iter()).try_fold(top, |above, name| self.listing(&above.id)?.remove(name))
    }

    /// `None` too if a name occurs twice, or is one that git would refuse to check out.
    pub(super) fn listing(&self, id: &str) -> Option<Listing> {
        let mut listing = Listing::new();
        for (name, entry) in self.tree_entries(id, MAX_TREE_BYTES)? {
            if !is_entry_name(&name) || listing.insert(name, entry).is_some() {
                return None;
            }
        }
        Some(listing)
    }

    /// Whatever their names. Old histories have some that `listing` refuses.
    pub(super) fn tree_entries(&self, id: &str, limit: u64) -> Option<Vec<(OsString, TreeEntry)>> {
        let (format, mut entries) = (ObjectFormat::of(&from_hex(id)?)?, Vec::new());
        // Git knows the empty tree without storing it.
        if format.hasher(TREE, 0).finish() == id {
            return Some(entries);
        }
        let tree = (self.read(id, limit)).filter(|object| object.kind == TREE)?;
        let mut rest = Cursor(&tree.bytes);
        while !rest.0.is_empty() {
            let mode = u32::from_str_radix(str::from_utf8(rest.until(b' ')?).ok()?, 8).ok()?;
            let name = OsStr::from_bytes(rest.until(0)?).to_owned();
            let (mode, id) = (
                TreeEntry::canonical_mode(mode),
                to_hex(rest.take(format.id_bytes())?),
            );
            entries.push((name, TreeEntry { mode, id }));
        }
        Some(entries)
    }
}

pub(super) fn is_entry_name(name: &OsStr) -> bool {
    let name = name.as_bytes();
    !matches!(name, b"" | b"." | b"..")
        && !name.eq_ignore_ascii_case(b".git")
        && !name.contains(&b'/')
}

struct TreeDiff<'a> {
    objects: &'a Objects,
    changes: Vec<TreeChange>,
    paths_left: usize,
    bytes_left: usize,
}

impl TreeDiff<'_> {
    fn compare(
        &mut self,
        directory: &Path,
        old: Option<&str>,
        new: Option<&str>,
        depth: usize,
    ) -> Option<()> {
        if old == new {
            return Some(());
        }
        let list =
            |id: Option<&str>| id.map_or(Some(Listing::new()), |id| self.objects.listing(id));
        let (old, new) = (list(old)?, list(new)?);
        let names = old.keys().chain(new.keys());
        let differing: BTreeSet<_> = names
            .filter(|&name| old.get(name) != new.get(name))
            .collect();
        self.paths_left = self.paths_left.checked_sub(differing.len())?;
        for name in differing {
            let path = directory.join(name);
            let length = path.as_os_str().len();
            self.bytes_left = self.bytes_left.checked_sub(length)?;
            if length > MAX_PATH_BYTES || depth > MAX_DEPTH {
                return None;
            }
            let sides = [old.get(name), new.get(name)];
            let [old, new] = sides.map(|side| side.filter(|entry| !entry.is_directory()).cloned());
            if old != new {
                let path = path.clone();
                self.changes.push(TreeChange { path, old, new });
            }
            let trees = sides.map(|side| side.filter(|entry| entry.is_directory()));
            let [old, new] = trees.map(|tree| tree.map(|entry| &*entry.id));
            self.compare(&path, old, new, depth + 1)?;
        }
        Some(())
    }
}
