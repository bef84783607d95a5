//! What the kernel has been told about each of a mirror's paths, and so may have cached.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Statx};
use rustix::io::Errno;

use super::source::kind_of;

const ROOT: u64 = 1;

/// Differs whenever a file's contents may.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    inode: u64,
    size: u64,
    changed: (i64, u32),
}

impl Stamp {
    fn of(status: &Statx) -> Self {
        Self {
            inode: status.stx_ino,
            size: status.stx_size,
            changed: (status.stx_ctime.tv_sec, status.stx_ctime.tv_nsec),
        }
    }
}

struct Inode {
    path: PathBuf,
    kind: FileType,
    lookups: u64,
    /// Of the attributes that the kernel has, if it would use them without asking.
    described: Option<Stamp>,
    /// Of the contents that it has.
    opened: Option<Stamp>,
}

/// How the kernel's cache compares with a file that is being opened.
pub enum Cache {
    Current,
    OldContents,
    /// The overlay would copy the file up at its old size.
    OldAttributes,
}

pub struct Inodes {
    by_number: HashMap<u64, Inode>,
    /// A path keeps its number when the host replaces its file, since the overlay holds on to it.
    numbers: HashMap<PathBuf, u64>,
    last_invented: u64,
}

impl Inodes {
    pub fn new() -> Self {
        let root = Inode::new(Path::new(""), FileType::Directory);
        Self {
            by_number: HashMap::from([(ROOT, root)]),
            numbers: HashMap::new(),
            last_invented: 1 << 62,
        }
    }

    pub fn path(&self, number: u64) -> io::Result<PathBuf> {
        let inode = self.by_number.get(&number).ok_or(Errno::STALE)?;
        Ok(inode.path.clone())
    }

    /// The number is the host's own where that is free, so that git's index stays valid.
    pub fn look_up(&mut self, path: &Path, status: &Statx) -> u64 {
        let kind = kind_of(status);
        let is_same_kind =
            |number: &u64| self.by_number.get(number).map(|it| it.kind) == Some(kind);
        let number = match self.numbers.get(path).copied().filter(is_same_kind) {
            Some(known) => known,
            None => {
                let mut number = status.stx_ino;
                while number == 0 || self.by_number.contains_key(&number) {
                    self.last_invented += 1;
                    number = self.last_invented;
                }
                self.numbers.insert(path.to_owned(), number);
                number
            }
        };
        let inode = self.by_number.entry(number);
        inode.or_insert_with(|| Inode::new(path, kind)).lookups += 1;
        number
    }

    pub fn forget(&mut self, number: u64, lookups: u64) {
        let Some(inode) = self.by_number.get_mut(&number).filter(|_| number != ROOT) else {
            return;
        };
        inode.lookups = inode.lookups.saturating_sub(lookups);
        if inode.lookups == 0 {
            if self.numbers.get(&inode.path) == Some(&number) {
                self.numbers.remove(&inode.path);
            }
            self.by_number.remove(&number);
        }
    }

    /// `cached` is what the kernel is about to be told, if it may keep it.
    pub fn describe(&mut self, number: u64, cached: Option<&Statx>) {
        if let Some(inode) = self.by_number.get_mut(&number) {
            inode.described = cached.map(Stamp::of);
        }
    }

    pub fn open(&mut self, number: u64, status: &Statx) -> Cache {
        let now = Stamp::of(status);
        let Some(inode) = self.by_number.get_mut(&number) else {
            return Cache::OldContents;
        };
        if inode.described.is_some_and(|described| described != now) {
            Cache::OldAttributes
        } else if inode.opened.replace(now) == Some(now) && inode.described.is_some() {
            Cache::Current
        } else {
            Cache::OldContents
        }
    }
}

impl Inode {
    fn new(path: &Path, kind: FileType) -> Self {
        Self {
            path: path.to_owned(),
            kind,
            lookups: 0,
            described: None,
            opened: None,
        }
    }
}
