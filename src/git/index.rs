//! The index, versions 2 to 4, as gitformat-index(5) describes it.

mod merge;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub use self::merge::Staged;
use super::Cursor;
use super::id::{ObjectFormat, from_hex, to_hex};
use super::objects::Objects;
use super::tree::TreeEntry;

const MAX_PATH: usize = 4096;
const ASSUME_VALID: u16 = 0x8000;
const EXTENDED: u16 = 0x4000;
const SKIP_WORKTREE: u32 = 0x4000 << 16;
const STAGE: u16 = 0x3000;
const NAME_LENGTH: u16 = 0x0fff;
/// This extension says that the entries are only changes to those in another file.
const SPLIT: &[u8] = b"link";
const CACHED_TREES: &[u8] = b"TREE";
const RESOLVED_CONFLICTS: &[u8] = b"REUC";
/// Names that share a prefix take a few bytes each in the file.
const MAX_NAME_BYTES: usize = 256 << 20;

/// What git saw of a regular file when its contents were the blob `oid`.
#[derive(Clone, Debug)]
pub struct IndexEntry {
    pub oid: String,
    /// Seconds and nanoseconds. Like the other numbers, cut to 32 bits.
    pub mtime: (u32, u32),
    pub size: u32,
}

struct RawEntry<'a> {
    path: &'a [u8],
    id: &'a [u8],
    /// ctime and mtime as pairs, then device, inode, mode, uid, gid and size.
    stat: [u32; 10],
    /// The stage, assume-valid, and above them skip-worktree and intent-to-add.
    flags: u32,
}

impl RawEntry<'_> {
    fn mode(&self) -> u32 {
        self.stat[6]
    }
}

/// `Index::digest`, for an index that is not split.
pub fn index_digest(bytes: &[u8]) -> Option<[u8; 32]> {
    Index::parse(bytes, |_| None).map(|index| index.digest())
}

/// The regular files that git watches for changes: no conflicts, and none with a flag.
pub fn index_entries(bytes: &[u8]) -> Option<Vec<IndexEntry>> {
    let found = fold(bytes, |entries: &mut Vec<_>, entry| {
        if entry.flags == 0 && entry.mode() & libc::S_IFMT == libc::S_IFREG {
            let stat = entry.stat;
            entries.push(IndexEntry {
                oid: to_hex(entry.id),
                mtime: (stat[2], stat[3]),
                size: stat[9],
            });
        }
    });
    let (entries, _, extensions) = found?;
    extensions
        .iter()
        .all(|(name, _)| *name != SPLIT)
        .then_some(entries)
}

/// What an index records, in any of its forms, without the cached `stat` data.
#[derive(Default)]
pub struct Index {
    /// By path, then by stage.
    entries: Vec<Entry>,
    /// What the extensions name, each with whether it is a tree.
    other_objects: Vec<(String, bool)>,
    id_bytes: usize,
}

struct Entry {
    /// A sparse index has whole directories, whose paths end in a slash.
    path: Box<[u8]>,
    id: Box<[u8]>,
    mode: u32,
    flags: u32,
}

impl Index {
    /// `shared` reads the file, by its name, that a split index holds the changes to.
    pub fn parse(bytes: &[u8], shared: impl FnOnce(&Path) -> Option<Vec<u8>>) -> Option<Self> {
        let (entries, id_bytes, extensions) = fold(bytes, |entries: &mut Vec<_>, entry| {
            entries.push(Entry {
                path: entry.path.into(),
                id: entry.id.into(),
                mode: entry.mode(),
                flags: entry.flags,
            });
        })?;
        let mut index = Self {
            entries,
            other_objects: Vec::new(),
            id_bytes,
        };
        let mut link = None;
        for (name, mut body) in extensions {
            match name {
                SPLIT => link = Some((body.take(id_bytes)?, body)),
                CACHED_TREES => index.add_cached_trees(body, id_bytes)?,
                RESOLVED_CONFLICTS => index.add_resolved_conflicts(body, id_bytes)?,
                _ => {}
            }
        }
        if let Some((id, bitmaps)) = link.filter(|(id, _)| id.iter().any(|&byte| byte != 0)) {
            let bytes = shared(format!("sharedindex.{}", to_hex(id)).as_ref())?;
            let nothing: fn(&Path) -> Option<Vec<u8>> = |_| None;
            index.join(Self::parse(&bytes, nothing)?.entries, bitmaps)?;
        }
        Some(index)
    }

    fn add_cached_trees(&mut self, mut rest: Cursor, id_bytes: usize) -> Option<()> {
        while !rest.0.is_empty() {
            rest.until(0)?;
            // A count of -1 says that the tree is out of date, and no id follows.
            if !rest.until(b'\n')?.starts_with(b"-") {
                self.other_objects
                    .push((to_hex(rest.take(id_bytes)?), true));
            }
        }
        Some(())
    }

    fn add_resolved_conflicts(&mut self, mut rest: Cursor, id_bytes: usize) -> Option<()> {
        while !rest.0.is_empty() {
            rest.until(0)?;
            let modes = [rest.until(0)?, rest.until(0)?, rest.until(0)?];
            for mode in modes.into_iter().filter(|mode| *mode != b"0") {
                let id = to_hex(rest.take(id_bytes)?);
                self.other_objects
                    .extend((mode != b"160000").then_some((id, false)));
            }
        }
        Some(())
    }

    /// This index's first entries replace those of `shared` that a bitmap marks; the rest are new.
    fn join(&mut self, mut shared: Vec<Entry>, mut bitmaps: Cursor) -> Option<()> {
        let mut bitmap = || match bitmaps.0 {
            [] => Some(BTreeSet::new()),
            _ => set_bits(&mut bitmaps, shared.len()),
        };
        let (deleted, replaced) = (bitmap()?, bitmap()?);
        let mut own = std::mem::take(&mut self.entries).into_iter();
        for place in replaced {
            let path = std::mem::take(&mut shared[place].path);
            shared[place] = Entry {
                path,
                ..own.next()?
            };
        }
        let kept = (shared.into_iter().enumerate()).filter(|(place, _)| !deleted.contains(place));
        self.entries = own.chain(kept.map(|(_, entry)| entry)).collect();
        self.sort();
        Some(())
    }

    /// Of two entries for one path and stage, the first stays.
    fn sort(&mut self) {
        let stage = |entry: &Entry| entry.flags & u32::from(STAGE);
        (self.entries).sort_by(|a, b| (&a.path, stage(a)).cmp(&(&b.path, stage(b))));
        (self.entries).dedup_by(|a, b| a.path == b.path && stage(a) == stage(b));
    }

    pub fn is_sparse(&self) -> bool {
        (self.entries.iter()).any(|entry| entry.mode == TreeEntry::DIRECTORY)
    }

    /// Puts in place of each directory the files that it stands for, as far as they can be read.
    pub fn expand(&mut self, objects: &Objects) {
        let mut pending = std::mem::take(&mut self.entries);
        let mut room = MAX_NAME_BYTES;
        while let Some(entry) = pending.pop() {
            let is_open = entry.mode == TreeEntry::DIRECTORY && room > 0;
            let Some(listing) = is_open
                .then(|| objects.listing(&to_hex(&entry.id)))
                .flatten()
            else {
                self.entries.push(entry);
                continue;
            };
            for (name, inner) in listing {
                let slash: &[u8] = if inner.is_directory() { b"/" } else { b"" };
                let path = [&entry.path, name.as_bytes(), slash].concat();
                room = room.saturating_sub(path.len() + size_of::<Entry>());
                pending.push(Entry {
                    path: path.into(),
                    id: from_hex(&inner.id).unwrap_or_default().into(),
                    mode: inner.mode,
                    flags: entry.flags,
                });
            }
        }
        self.sort();
    }

    /// Equal for two indexes that differ only in cached `stat` data, in caches, or in being split.
    pub fn digest(&self) -> [u8; 32] {
        let mut hasher = blake3::Hasher::new();
        for entry in &self.entries {
            hasher.update(&entry.path).update(&[0]).update(&entry.id);
            (hasher.update(&entry.mode.to_be_bytes())).update(&entry.flags.to_be_bytes());
        }
        hasher.finalize().into()
    }

    /// Each object that it needs, and whether that is a tree.
    pub fn objects(&self) -> impl Iterator<Item = (String, bool)> {
        let own = (self.entries.iter()).filter(|entry| entry.mode != TreeEntry::GITLINK);
        own.map(|entry| (to_hex(&entry.id), entry.mode == TreeEntry::DIRECTORY))
            .chain(self.other_objects.iter().cloned())
    }

    /// The paths that git does not expect in the work tree, as after a sparse checkout.
    pub fn skipped(&self) -> BTreeSet<PathBuf> {
        let skipped = (self.entries.iter()).filter(|entry| entry.flags & SKIP_WORKTREE != 0);
        skipped
            .map(|entry| OsStr::from_bytes(&entry.path).into())
            .collect()
    }

    /// Whether anything beneath a directory is tracked.
    pub fn holds_within(&self, directory: &Path) -> bool {
        let prefix = [directory.as_os_str().as_bytes(), b"/"].concat();
        let first = self.entries.partition_point(|entry| *entry.path < *prefix);
        (self.entries.get(first)).is_some_and(|entry| entry.path.starts_with(&prefix))
    }

    pub fn contains(&self, path: &Path) -> bool {
        let path = path.as_os_str().as_bytes();
        (self
            .entries
            .binary_search_by(|entry| (*entry.path).cmp(path)))
        .is_ok()
    }

    /// As `git ls-files --stage -t` has it, but for the quoting.
    #[cfg(test)]
    pub(super) fn describe(&self) -> String {
        let line = |entry: &Entry| {
            let stage = (entry.flags & u32::from(STAGE)) >> 12;
            let tag = match (entry.flags & SKIP_WORKTREE, stage) {
                (0, 0) => 'H',
                (0, _) => 'M',
                _ => 'S',
            };
            let (id, path) = (to_hex(&entry.id), String::from_utf8_lossy(&entry.path));
            format!("{tag} {:06o} {id} {stage}\t{path}\n", entry.mode)
        };
        self.entries.iter().map(line).collect()
    }
}

/// Reads a bitmap in git's EWAH encoding. `None` if it has a bit at or past `limit`.
fn set_bits(rest: &mut Cursor, limit: usize) -> Option<BTreeSet<usize>> {
    rest.u32()?;
    let count = rest.u32()? as usize;
    let (words, _) = rest.take(count.checked_mul(8)?)?.as_chunks();
    rest.u32()?;
    let mut words = words.iter().map(|word| u64::from_be_bytes(*word));
    let (mut bits, mut start) = (BTreeSet::new(), 0_usize);
    let mut set = |bit: usize| (bit < limit).then(|| bits.insert(bit));
    // A marker gives a bit, how many words repeat it, and how many plain words follow those.
    while let Some(marker) = words.next() {
        let end = start.checked_add((marker >> 1) as u32 as usize * 64)?;
        if marker & 1 == 1 {
            (start..end).try_for_each(|bit| set(bit).map(drop))?;
        }
        start = end;
        for _ in 0..marker >> 33 {
            let word = words.next()?;
            for bit in (0..64).filter(|bit| word >> bit & 1 == 1) {
                set(start.checked_add(bit)?)?;
            }
            start = start.checked_add(64)?;
        }
    }
    Some(bits)
}

type Extensions<'a> = Vec<(&'a [u8], Cursor<'a>)>;

/// An index does not name its hash, but it parses to its end with only one length of id.
fn fold<T: Default>(
    bytes: &[u8],
    step: impl Fn(&mut T, RawEntry),
) -> Option<(T, usize, Extensions<'_>)> {
    ObjectFormat::ALL.into_iter().find_map(|format| {
        let mut result = T::default();
        let extensions = parse(bytes, format.id_bytes(), |entry| step(&mut result, entry))?;
        Some((result, format.id_bytes(), extensions))
    })
}

fn parse(bytes: &[u8], id_bytes: usize, mut visit: impl FnMut(RawEntry)) -> Option<Extensions<'_>> {
    let without_checksum = &bytes[..bytes.len().checked_sub(id_bytes)?];
    let mut rest = Cursor(without_checksum.strip_prefix(b"DIRC")?);
    let version = rest.u32().filter(|version| (2..=4).contains(version))?;
    let (mut path, mut room) = (Vec::new(), MAX_NAME_BYTES);
    for _ in 0..rest.u32()? {
        let before = rest.0.len();
        let mut stat = [0; 10];
        for field in &mut stat {
            *field = rest.u32()?;
        }
        let id = rest.take(id_bytes)?;
        let flags = rest.u16()?;
        let extended = if flags & EXTENDED == 0 {
            0
        } else {
            rest.u16()?
        };
        let kept = match version {
            4 => path.len().checked_sub(rest.offset()?.try_into().ok()?)?,
            _ => 0,
        };
        path.truncate(kept);
        path.extend_from_slice(rest.until(0)?);
        room = room.checked_sub(path.len())?;
        let stated = usize::from(flags & NAME_LENGTH);
        if path.len() > MAX_PATH || stated != path.len().min(NAME_LENGTH.into()) {
            return None;
        }
        if version < 4 {
            let length = before - rest.0.len();
            rest.take(length.next_multiple_of(8) - length)?;
        }
        let flags = u32::from(extended) << 16 | u32::from(flags & (ASSUME_VALID | STAGE));
        visit(RawEntry {
            path: &path,
            id,
            stat,
            flags,
        });
    }
    let mut extensions = Vec::new();
    while !rest.0.is_empty() {
        let (name, length) = (rest.take(4)?, rest.u32()?);
        extensions.push((name, Cursor(rest.take(length as usize)?)));
    }
    Some(extensions)
}
