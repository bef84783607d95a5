//! The index, versions 2 to 4, as gitformat-index(5) describes it.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::Cursor;
use super::id::{ObjectFormat, to_hex};

const MAX_PATH: usize = 4096;
const ASSUME_VALID: u16 = 0x8000;
const EXTENDED: u16 = 0x4000;
const STAGE: u16 = 0x3000;
const NAME_LENGTH: u16 = 0x0fff;
/// This extension says that the entries are only changes to those in another file.
const SPLIT: &[u8] = b"link";

/// What git saw of a regular file when its contents were the blob `oid`.
#[derive(Clone, Debug)]
pub struct IndexEntry {
    pub oid: String,
    /// Seconds and nanoseconds. Like the other numbers, cut to 32 bits.
    pub ctime: (u32, u32),
    pub mtime: (u32, u32),
    pub inode: u32,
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

/// Equal for two indexes that differ only in cached `stat` data and in caches.
pub fn index_digest(bytes: &[u8]) -> Option<[u8; 32]> {
    let hasher = fold(bytes, |hasher: &mut blake3::Hasher, entry| {
        hasher.update(entry.path).update(&[0]).update(entry.id);
        hasher
            .update(&entry.mode().to_be_bytes())
            .update(&entry.flags.to_be_bytes());
    })?;
    Some(hasher.finalize().into())
}

/// The regular files that git watches for changes: no conflicts, and none with a flag.
pub fn index_entries(bytes: &[u8]) -> Option<Vec<IndexEntry>> {
    fold(bytes, |entries: &mut Vec<_>, entry| {
        if entry.flags == 0 && entry.mode() & libc::S_IFMT == libc::S_IFREG {
            let stat = entry.stat;
            entries.push(IndexEntry {
                oid: to_hex(entry.id),
                ctime: (stat[0], stat[1]),
                mtime: (stat[2], stat[3]),
                inode: stat[5],
                size: stat[9],
            });
        }
    })
}

#[derive(Default)]
pub struct TrackedPaths {
    names: Vec<u8>,
    /// Sorted by name, as the index is.
    places: Vec<Range<usize>>,
}

impl TrackedPaths {
    pub fn of(index: &[u8]) -> Option<Self> {
        fold(index, |tracked: &mut Self, entry| {
            let start = tracked.names.len();
            tracked.names.extend_from_slice(entry.path);
            tracked.places.push(start..tracked.names.len());
        })
    }

    /// Whether anything beneath a directory is tracked.
    pub fn holds_within(&self, directory: &Path) -> bool {
        let prefix = [directory.as_os_str().as_bytes(), b"/"].concat();
        let name = |place: &Range<usize>| &self.names[place.clone()];
        let first = self.places.partition_point(|place| *name(place) < *prefix);
        (self.places.get(first)).is_some_and(|place| name(place).starts_with(&prefix))
    }

    pub fn contains(&self, path: &Path) -> bool {
        let name = |place: &Range<usize>| &self.names[place.clone()];
        (self
            .places
            .binary_search_by_key(&path.as_os_str().as_bytes(), name))
        .is_ok()
    }
}

/// An index does not name its hash, but it parses to its end with only one length of id.
fn fold<T: Default>(bytes: &[u8], step: impl Fn(&mut T, RawEntry)) -> Option<T> {
    ObjectFormat::ALL.into_iter().find_map(|format| {
        let mut result = T::default();
        parse(bytes, format.id_bytes(), |entry| step(&mut result, entry))?;
        Some(result)
    })
}

fn parse(bytes: &[u8], id_bytes: usize, mut visit: impl FnMut(RawEntry)) -> Option<()> {
    let without_checksum = &bytes[..bytes.len().checked_sub(id_bytes)?];
    let mut rest = Cursor(without_checksum.strip_prefix(b"DIRC")?);
    let version = rest.u32().filter(|version| (2..=4).contains(version))?;
    let mut path = Vec::new();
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
    while !rest.0.is_empty() {
        rest.take(4).filter(|&name| name != SPLIT)?;
        let length = rest.u32()?;
        rest.take(length as usize)?;
    }
    Some(())
}
