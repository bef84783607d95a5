//! File contents by their blake3 hash, on disk, shared by the boxes of one project.
//!
//! ```text
//! STATE/contents/PROJECT/v1/    private to the user; readers and writers share its lock
//!     AB/CDEF…                  one file's contents
//!     usage                     the bytes in use now, and after the last collection
//!     stat-cache                the hashes of the host's files, by their `stat` data
//! ```
//!
//! Nothing here is synced to disk, and everything is checked as it is read. What is lost makes a
//! conflict of a merge, and the next scan stores it again.

use std::cell::{Cell, OnceCell};
use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::changes::format;
use crate::changes::limits::{DISK_RESERVE, STORE_BYTES};
use crate::common::dirs::create_private;
use crate::common::error::OrLog;
use crate::common::tree::free_space;

pub type Hash = [u8; 32];

/// The smallest unit that a file takes on disk.
const BLOCK: u64 = 4096;
/// Growth below this is not worth a collection.
const SLACK: u64 = 64 << 20;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Usage {
    bytes: u64,
    after_collection: u64,
}

pub struct ContentStore {
    directory: PathBuf,
    /// The shared lock, which keeps a collection away, and the bytes that may still be added.
    writing: OnceCell<Option<(File, Cell<u64>)>>,
    added: Cell<u64>,
}

impl ContentStore {
    /// `directory` is the project's, from `StagedBox::contents_dir`. It is made on first use.
    pub fn at(directory: &Path) -> Self {
        Self {
            directory: directory.join("v1"),
            writing: OnceCell::new(),
            added: Cell::new(0),
        }
    }

    pub fn stat_cache_path(&self) -> PathBuf {
        self.directory.join("stat-cache")
    }

    /// What is stored under `hash`. The caller checks it.
    pub fn get(&self, hash: &Hash) -> Option<Vec<u8>> {
        fs::read(self.path_of(hash)).or_log("contents are missing from the store")
    }

    /// Also keeps them from being collected until this is dropped.
    pub fn has(&self, hash: &Hash, size: Option<u64>) -> bool {
        let is_whole = |found: fs::Metadata| size.map_or(found.len() > 0, |it| it == found.len());
        self.writing().is_some() && fs::metadata(self.path_of(hash)).is_ok_and(is_whole)
    }

    /// Says whether the bytes are in the store now. They are not if it is full.
    pub fn put(&self, hash: &Hash, bytes: &[u8]) -> bool {
        if self.has(hash, Some(bytes.len() as u64)) {
            return true;
        }
        let cost = (bytes.len() as u64).max(1).next_multiple_of(BLOCK);
        let Some((_, room)) = self.writing().filter(|(_, room)| room.get() >= cost) else {
            log::debug!("the content store has no room for {} bytes", bytes.len());
            return false;
        };
        room.set(room.get() - cost);
        self.added.set(self.added.get() + cost);
        (self.write(&self.path_of(hash), bytes))
            .or_log("contents are not stored")
            .is_some()
    }

    /// For contents that proved damaged, so that the next scan replaces them.
    pub fn forget(&self, hash: &Hash) {
        fs::remove_file(self.path_of(hash)).or_log("damaged contents stay in the store");
    }

    pub fn bytes(&self) -> u64 {
        self.usage().bytes
    }

    pub fn is_due_for_collection(&self) -> bool {
        let usage = self.usage();
        let next = (2 * usage.after_collection).min(usage.after_collection + STORE_BYTES / 8);
        usage.bytes > next + SLACK
    }

    /// Removes all but what `needed` names, and returns the bytes that are left. `None` if the
    /// store is in use, or `needed` cannot tell.
    pub fn collect(&self, needed: impl FnOnce() -> Option<HashSet<Hash>>) -> Option<u64> {
        let lock = File::open(&self.directory).ok()?;
        lock.try_lock().ok()?;
        let needed: HashSet<_> = needed()?.iter().map(|hash| self.path_of(hash)).collect();
        let mut bytes = 0;
        let files = walkdir::WalkDir::new(&self.directory).min_depth(2);
        for file in files.into_iter().flatten() {
            if needed.contains(file.path()) {
                bytes += fs::metadata(file.path()).map_or(0, |it| it.blocks() * 512);
            } else {
                fs::remove_file(file.path()).or_log("unused contents stay in the store");
            }
        }
        self.set_usage(Usage {
            bytes,
            after_collection: bytes,
        });
        Some(bytes)
    }

    fn path_of(&self, hash: &Hash) -> PathBuf {
        let name = blake3::Hash::from_bytes(*hash).to_hex();
        self.directory.join(&name[..2]).join(&name[2..])
    }

    fn writing(&self) -> Option<&(File, Cell<u64>)> {
        let open = || {
            create_private(&self.directory).or_log("there is no content store")?;
            let lock = File::open(&self.directory).or_log("there is no content store")?;
            lock.lock_shared().or_log("there is no content store")?;
            let on_disk = free_space(&lock).saturating_sub(DISK_RESERVE);
            let room = STORE_BYTES.saturating_sub(self.usage().bytes).min(on_disk);
            Some((lock, Cell::new(room)))
        };
        self.writing.get_or_init(open).as_ref()
    }

    fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let thread = rustix::thread::gettid().as_raw_pid();
        let draft = path.with_file_name(format!("draft-{thread}"));
        let written = fs::write(&draft, bytes).or_else(|_| {
            fs::create_dir_all(draft.parent().unwrap_or(&draft))?;
            fs::write(&draft, bytes)
        });
        written
            .and_then(|()| fs::rename(&draft, path))
            .inspect_err(|_| drop(fs::remove_file(&draft)))
    }

    fn usage(&self) -> Usage {
        let read = format::read(&self.directory.join("usage"));
        read.ok().flatten().unwrap_or_default()
    }

    /// Boxes that add at the same moment may count too little. A collection sets that right.
    fn set_usage(&self, usage: Usage) {
        format::write(&self.directory.join("usage"), &usage).or_log("the store's size is stale");
    }
}

impl Drop for ContentStore {
    fn drop(&mut self) {
        if self.added.get() > 0 {
            let usage = self.usage();
            let bytes = usage.bytes + self.added.get();
            self.set_usage(Usage { bytes, ..usage });
        }
    }
}
