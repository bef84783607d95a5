//! Making new objects: the trees of a commit with some paths replaced, and the commit itself.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::ZlibEncoder;

use super::Config;
use super::id::{COMMIT, ObjectFormat, TREE, from_hex};
use super::objects::Objects;
use super::tree::{Listing, TreeEntry, is_entry_name};
use crate::common::tree::{is_top, split};

pub struct NewObject {
    pub id: String,
    pub kind: &'static str,
    pub bytes: Vec<u8>,
}

impl NewObject {
    fn new(format: ObjectFormat, kind: &'static str, bytes: Vec<u8>) -> Self {
        let id = format.id_of(kind, &bytes);
        Self { id, kind, bytes }
    }

    /// A commit made now, by whoever git would name.
    pub fn commit(
        format: ObjectFormat,
        config: &Config,
        (tree, parent): (&str, Option<&str>),
        message: &str,
    ) -> Self {
        let mut text = format!("tree {tree}\n").into_bytes();
        text.extend(
            parent
                .iter()
                .flat_map(|id| format!("parent {id}\n").into_bytes()),
        );
        let time = jiff::ZonedDateTime::now().strftime("%s %z").to_string();
        for role in ["author", "committer"] {
            let name = identity(config, role, "name").unwrap_or(b"safebox".into());
            let email = identity(config, role, "email").unwrap_or(b"safebox@localhost".into());
            let line = [
                role.as_bytes(),
                b" ",
                &name,
                b" <",
                &email,
                b"> ",
                time.as_bytes(),
                b"\n",
            ];
            text.extend(line.concat());
        }
        text.extend(format!("\n{}\n", message.trim()).into_bytes());
        Self::new(format, COMMIT, text)
    }
}

/// `part` is `name` or `email`.
fn identity(config: &Config, role: &str, part: &str) -> Option<Vec<u8>> {
    let variable = std::env::var_os(format!("GIT_{role}_{part}").to_uppercase());
    let setting = |section: &str| config.last(&format!("{section}.{part}"))?.value.clone();
    let mut value = (variable.map(|value| value.as_bytes().to_vec()))
        .or_else(|| setting(role))
        .or_else(|| setting("user"))?;
    value.retain(|byte| !b"<>\n\0".contains(byte));
    Some(value.trim_ascii().to_vec()).filter(|value| !value.is_empty())
}

impl ObjectFormat {
    pub fn id_of(self, kind: &str, bytes: &[u8]) -> String {
        let mut hasher = self.hasher(kind, bytes.len() as u64);
        hasher.update(bytes);
        hasher.finish()
    }

    /// Copies the `size` bytes of an object, and returns its id.
    pub fn copy(
        self,
        kind: &str,
        size: u64,
        mut from: impl Read,
        mut to: impl Write,
    ) -> io::Result<String> {
        let (mut hasher, mut chunk) =
            (self.hasher(kind, size), vec![0; size.min(1 << 16) as usize]);
        let mut left = size;
        while left > 0 {
            let chunk = &mut chunk[..left.min(1 << 16) as usize];
            from.read_exact(chunk)?;
            hasher.update(chunk);
            to.write_all(chunk)?;
            left -= chunk.len() as u64;
        }
        Ok(hasher.finish())
    }

    /// The same, into the file of a loose object.
    pub fn write_loose(
        self,
        kind: &str,
        size: u64,
        from: impl Read,
        to: impl Write,
    ) -> io::Result<String> {
        let mut stream = ZlibEncoder::new(to, Compression::fast());
        write!(stream, "{kind} {size}\0")?;
        let id = self.copy(kind, size, from, &mut stream)?;
        stream.finish().map(|_| id)
    }
}

/// A commit's tree, read as far as it is asked about. Its methods give `None` if a tree is missing.
pub struct TreeEditor<'a> {
    objects: &'a Objects,
    listings: BTreeMap<PathBuf, Listing>,
    edited: BTreeSet<PathBuf>,
}

impl<'a> TreeEditor<'a> {
    /// With no commit, an empty tree.
    pub fn of(objects: &'a Objects, commit: Option<&str>) -> Option<Self> {
        let top = match commit {
            Some(commit) => objects.listing(&objects.tree_of(commit)?)?,
            None => Listing::new(),
        };
        Some(Self {
            objects,
            listings: [(PathBuf::new(), top)].into(),
            edited: [PathBuf::new()].into(),
        })
    }

    /// Whether git would check a file out under this name.
    pub fn admits(path: &Path) -> bool {
        path.iter().all(is_entry_name)
    }

    /// What is at `path`, unless that is a directory.
    pub fn file(&mut self, path: &Path) -> Option<Option<TreeEntry>> {
        let (parent, name) = split(path);
        let entry = self.listing(parent)?.get(name);
        Some(entry.filter(|entry| !entry.is_directory()).cloned())
    }

    pub fn set(&mut self, path: &Path, entry: Option<TreeEntry>) -> Option<()> {
        let (parent, name) = split(path);
        match entry {
            Some(entry) => {
                if (self.listing(parent)?.insert(name.to_owned(), entry))
                    .is_some_and(|old| old.is_directory())
                {
                    self.listings
                        .retain(|directory, _| !directory.starts_with(path));
                    self.edited.retain(|directory| !directory.starts_with(path));
                }
            }
            None => drop(self.listing(parent)?.remove(name)),
        }
        self.edited.extend(parent.ancestors().map(Path::to_owned));
        Some(())
    }

    /// The trees that hold an edit. The last is the top one.
    pub fn finish(mut self, format: ObjectFormat) -> Option<Vec<NewObject>> {
        let mut trees = Vec::new();
        for directory in self.edited.iter().rev() {
            let listing = self.listings.remove(directory)?;
            let tree = NewObject::new(format, TREE, encode(&listing)?);
            if !is_top(directory) {
                let (parent, name) = split(directory);
                let parent = self.listings.get_mut(parent)?;
                if listing.is_empty() {
                    if parent.get(name).is_some_and(TreeEntry::is_directory) {
                        parent.remove(name);
                    }
                    continue;
                }
                let (mode, id) = (TreeEntry::DIRECTORY, tree.id.clone());
                parent.insert(name.to_owned(), TreeEntry { mode, id });
            }
            trees.push(tree);
        }
        Some(trees)
    }

    fn listing(&mut self, directory: &Path) -> Option<&mut Listing> {
        if !self.listings.contains_key(directory) {
            let (objects, (parent, name)) = (self.objects, split(directory));
            let listing = match self.listing(parent)?.get(name) {
                Some(entry) if entry.is_directory() => objects.listing(&entry.id)?,
                _ => Listing::new(),
            };
            self.listings.insert(directory.to_owned(), listing);
        }
        self.listings.get_mut(directory)
    }
}

/// Git sorts a directory as if its name ended with a slash.
fn encode(listing: &Listing) -> Option<Vec<u8>> {
    let mut entries: Vec<_> = listing.iter().collect();
    entries.sort_by_cached_key(|(name, entry)| {
        [
            name.as_bytes(),
            if entry.is_directory() { b"/" } else { b"" },
        ]
        .concat()
    });
    let mut bytes = Vec::new();
    for (name, entry) in entries {
        let mode = format!("{:o} ", entry.mode);
        bytes.extend(
            [
                mode.as_bytes(),
                name.as_bytes(),
                b"\0",
                &from_hex(&entry.id)?,
            ]
            .concat(),
        );
    }
    Some(bytes)
}
