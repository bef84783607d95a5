//! File contents by their blake3 hash, on disk, shared by the boxes of one project.
//!
//! ```text
//! STATE/contents/PROJECT/v1/    private to the user; readers and writers share its lock
//!     AB/CDEF…                  one file's contents
//!     packs/                    those of many small files, from a large step
//!     usage                     the bytes in use now, and after the last collection
//!     stat-cache                the hashes of the host's files, by their `stat` data
//! ```
//!
//! Nothing here is synced to disk, and everything is checked as it is read. What is lost makes a
//! conflict of a merge, and the next scan stores it again.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use serde::{Deserialize, Serialize};

use super::inventory::{LooseContents, Packs, WORTH_AN_INVENTORY};
pub use super::pack::Hash;
use super::pack::{Batch, Pack};
use crate::changes::format;
use crate::changes::limits::{DISK_RESERVE, STORE_BYTES};
use crate::common::dirs::create_private;
use crate::common::error::{OrAbsent, OrLog};
use crate::common::sync::lock;
use crate::common::tree::{Node, free_space};

/// The smallest unit that a file takes on disk.
const BLOCK: u64 = 4096;
/// Growth below this is not worth a collection.
const SLACK: u64 = 64 << 20;
/// In a batch, the contents that follow this many go to packs, unless they are larger than this.
const LOOSE_IN_BATCH: usize = 100;
const LARGEST_PACKED: usize = 64 << 10;
const PACKS: &str = "packs";

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Usage {
    bytes: u64,
    after_collection: u64,
}

#[derive(Default)]
struct OpenBatch {
    /// How many contents it has brought that have no file of their own.
    count: usize,
    unwritten: Batch,
    /// There once it has become large.
    loose: Option<LooseContents>,
}

pub struct ContentStore {
    directory: PathBuf,
    /// The shared lock, which keeps a collection away, and the bytes that may be added in all.
    writing: OnceLock<Option<(File, u64)>>,
    added: AtomicU64,
    batch: Mutex<Option<OpenBatch>>,
    /// Read when something is first missed.
    packs: Mutex<Option<Packs>>,
}

impl ContentStore {
    /// `directory` is the project's, from `StagedBox::contents_dir`. It is made on first use.
    pub fn at(directory: &Path) -> Self {
        Self {
            directory: directory.join("v1"),
            writing: OnceLock::new(),
            added: AtomicU64::new(0),
            batch: Mutex::default(),
            packs: Mutex::default(),
        }
    }

    pub fn stat_cache_path(&self) -> PathBuf {
        self.directory.join("stat-cache")
    }

    /// What is stored under `hash`. The caller checks it.
    pub fn get(&self, hash: &Hash) -> Option<Vec<u8>> {
        let packed = || self.in_packs(hash, |pack| pack.get(hash));
        let repacked = || {
            lock(&self.packs).take();
            packed()
        };
        (self.in_batch(hash, <[u8]>::to_vec))
            .or_else(|| fs::read(self.path_of(hash)).or_absent(&self.directory))
            .or_else(packed)
            .or_else(repacked)
            .ok_or(io::ErrorKind::NotFound)
            .or_log("contents are missing from the store")
    }

    /// Also keeps them from being collected until this is dropped.
    pub fn has(&self, hash: &Hash, size: Option<u64>) -> bool {
        let found = || {
            (self.in_batch(hash, |bytes| bytes.len() as u64))
                .or_else(|| self.loose_size(hash))
                .or_else(|| self.packed_size(hash))
        };
        let is_whole = |found| size.map_or(found > 0, |size| size == found);
        self.writing().is_some() && found().is_some_and(is_whole)
    }

    /// Says whether the bytes are in the store now. They are not if it is full.
    pub fn put(&self, hash: &Hash, bytes: &[u8]) -> bool {
        let Some((_, room)) = self.writing() else {
            return false;
        };
        let size = Some(bytes.len() as u64);
        let may_be_loose = bytes.len() > LARGEST_PACKED || self.may_be_loose(hash);
        let loose = may_be_loose.then(|| self.loose_size(hash)).flatten();
        // A damaged file hides what a pack has, and so must be replaced.
        let is_packed = loose.is_none() && self.count_in_batch() && bytes.len() <= LARGEST_PACKED;
        let is_in_pack = || self.in_batch(hash, |_| ()).is_some() || self.packed_size(hash) == size;
        if loose == size || (is_packed && is_in_pack()) {
            return true;
        }
        let cost = match is_packed {
            true => Batch::cost_of(bytes) as u64,
            false => (bytes.len() as u64).max(1).next_multiple_of(BLOCK),
        };
        let with_it = |added| Some(added + cost).filter(|all| all <= room);
        if self.added.fetch_update(Relaxed, Relaxed, with_it).is_err() {
            log::debug!("the content store has no room for {} bytes", bytes.len());
            return false;
        }
        let written = match is_packed {
            true => self.add_to_batch(hash, bytes),
            false => self.write(&self.path_of(hash), bytes),
        };
        written.or_log("contents are not stored").is_some()
    }

    /// Until `end_batch`, what is put may be known to this value alone.
    pub fn begin_batch(&self) {
        *lock(&self.batch) = Some(Default::default());
    }

    pub fn end_batch(&self) -> io::Result<()> {
        let batch = lock(&self.batch).take();
        match batch.map(|it| it.unwritten).filter(|it| !it.is_empty()) {
            Some(batch) => self.write_pack(&batch).map(drop),
            None => Ok(()),
        }
    }

    /// For contents that proved damaged, so that the next scan replaces them. An empty file hides
    /// those in a pack.
    pub fn forget(&self, hash: &Hash) {
        let forgotten = match self.packed_size(hash) {
            Some(_) => self.write(&self.path_of(hash), b""),
            None => fs::remove_file(self.path_of(hash)),
        };
        forgotten.or_log("damaged contents stay in the store");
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
        let directory = File::open(&self.directory).ok()?;
        directory.try_lock().ok()?;
        let needed = needed()?;
        let mut bytes = self.repack(&needed).or_log("the packs stay as they are")?;
        let needed: HashSet<_> = needed.iter().map(|hash| self.path_of(hash)).collect();
        let packs = self.directory.join(PACKS);
        let files = walkdir::WalkDir::new(&self.directory).min_depth(2);
        for file in (files.into_iter().flatten()).filter(|it| !it.path().starts_with(&packs)) {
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

    /// Leaves only `needed` in packs, and returns their size. A new pack is on the disk before an
    /// old one goes, since steps rely on it after a crash.
    fn repack(&self, needed: &HashSet<Hash>) -> io::Result<u64> {
        let (mut batch, mut kept, mut seen) = (Batch::default(), HashSet::new(), HashSet::new());
        let write = |batch: Batch| {
            let path = self.write_pack(&batch)?;
            File::open(&path)?.sync_all()?;
            File::open(self.directory.join(PACKS))?.sync_all()?;
            io::Result::Ok(path)
        };
        for pack in self.read_packs() {
            let is_wanted = |hash: &&Hash| needed.contains(*hash) && seen.insert(**hash);
            let wanted: Vec<_> = pack.hashes().filter(is_wanted).collect();
            if wanted.len() == pack.hashes().count() {
                kept.insert(pack.path.clone());
                continue;
            }
            for hash in wanted {
                batch.add(hash, pack.get(hash).ok_or(io::ErrorKind::UnexpectedEof)?);
                if batch.is_full() {
                    kept.insert(write(std::mem::take(&mut batch))?);
                }
            }
        }
        if !batch.is_empty() {
            kept.insert(write(batch)?);
        }
        let mut bytes = 0;
        for path in self.pack_files() {
            match kept.contains(&path) {
                true => bytes += path.metadata()?.blocks() * 512,
                false => fs::remove_file(path)?,
            }
        }
        lock(&self.packs).take();
        Ok(bytes)
    }

    fn in_batch<T>(&self, hash: &Hash, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        lock(&self.batch).as_ref()?.unwritten.get(hash).map(read)
    }

    /// Counts new contents, and says whether the batch has become large enough for packs.
    fn count_in_batch(&self) -> bool {
        lock(&self.batch).as_mut().is_some_and(|batch| {
            batch.count += 1;
            batch.count > LOOSE_IN_BATCH
        })
    }

    fn may_be_loose(&self, hash: &Hash) -> bool {
        let mut batch = lock(&self.batch);
        let large = batch.as_mut().filter(|it| it.count >= WORTH_AN_INVENTORY);
        let take = || LooseContents::of(&self.directory);
        large.is_none_or(|it| it.loose.get_or_insert_with(take).may_include(hash))
    }

    fn add_to_batch(&self, hash: &Hash, bytes: &[u8]) -> io::Result<()> {
        let full = lock(&self.batch).as_mut().and_then(|it| {
            it.unwritten.add(hash, bytes.to_vec());
            (it.unwritten.is_full()).then(|| std::mem::take(&mut it.unwritten))
        });
        full.map_or(Ok(()), |batch| self.write_pack(&batch).map(drop))
    }

    fn write_pack(&self, batch: &Batch) -> io::Result<PathBuf> {
        let (name, bytes) = batch.encode();
        let path = self.directory.join(PACKS).join(name);
        self.write(&path, &bytes)?;
        if let Some(packs) = &mut *lock(&self.packs) {
            packs.add(Pack::open(&path)?);
        }
        Ok(path)
    }

    fn pack_files(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let entries = fs::read_dir(self.directory.join(PACKS));
        entries.into_iter().flatten().flatten().map(|it| it.path())
    }

    fn read_packs(&self) -> Vec<Pack> {
        let is_draft = |path: &PathBuf| path.file_name().is_none_or(|name| name.len() != 64);
        let packs = self.pack_files().filter(|path| !is_draft(path));
        (packs.filter_map(|path| Pack::open(&path).or_log("a pack is damaged"))).collect()
    }

    fn in_packs<T>(&self, hash: &Hash, read: impl FnMut(&Pack) -> Option<T>) -> Option<T> {
        let mut packs = lock(&self.packs);
        (packs.get_or_insert_with(|| Packs::of(self.read_packs()))).find(hash, read)
    }

    fn packed_size(&self, hash: &Hash) -> Option<u64> {
        self.in_packs(hash, |pack| pack.find(hash))
    }

    fn loose_size(&self, hash: &Hash) -> Option<u64> {
        let found = Node::at(&self.writing()?.0, name_of(hash));
        found.or_log("contents count as missing")?.map(|it| it.size)
    }

    fn path_of(&self, hash: &Hash) -> PathBuf {
        self.directory.join(name_of(hash))
    }

    fn writing(&self) -> Option<&(File, u64)> {
        let open = || {
            create_private(&self.directory).or_log("there is no content store")?;
            let directory = File::open(&self.directory).or_log("there is no content store")?;
            directory
                .lock_shared()
                .or_log("there is no content store")?;
            // They may have been collected since they were read.
            lock(&self.packs).take();
            let on_disk = free_space(&directory).saturating_sub(DISK_RESERVE);
            let room = STORE_BYTES.saturating_sub(self.usage().bytes).min(on_disk);
            Some((directory, room))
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

fn name_of(hash: &Hash) -> String {
    let name = blake3::Hash::from_bytes(*hash).to_hex();
    [&name[..2], &name[2..]].join("/")
}

impl Drop for ContentStore {
    fn drop(&mut self) {
        if let added @ 1.. = *self.added.get_mut() {
            let usage = self.usage();
            let bytes = usage.bytes + added;
            self.set_usage(Usage { bytes, ..usage });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbered(number: usize) -> (Hash, [u8; 8]) {
        let bytes = (number as u64).to_le_bytes();
        (blake3::hash(&bytes).into(), bytes)
    }

    /// Returns the bytes that the store then counts.
    fn put_batch(directory: &Path, numbers: impl Iterator<Item = usize>) -> u64 {
        let store = ContentStore::at(directory);
        store.begin_batch();
        for (hash, bytes) in numbers.map(numbered) {
            assert!(store.put(&hash, &bytes));
        }
        store.end_batch().unwrap();
        drop(store);
        ContentStore::at(directory).bytes()
    }

    #[test]
    fn a_large_batch_stores_only_what_is_missing_or_damaged() {
        let (directory, count) = (tempfile::tempdir().unwrap(), 2 * WORTH_AN_INVENTORY);
        let directory = directory.path();
        put_batch(directory, 0..count);
        let bytes = put_batch(directory, count..2 * count);
        // A batch has no pack for the contents that it begins with.
        let again = || (2 * count..3 * count).chain(0..2 * count);
        let for_new = LOOSE_IN_BATCH as u64 * BLOCK + (count - LOOSE_IN_BATCH) as u64 * 48;
        let damaged = numbered(count - 1);
        ContentStore::at(directory).forget(&damaged.0);
        assert_eq!(put_batch(directory, again()), bytes + for_new + BLOCK);

        let store = ContentStore::at(directory);
        for (hash, bytes) in again().map(numbered) {
            assert_eq!(store.get(&hash).unwrap(), bytes);
        }
        assert_eq!(store.get(&numbered(3 * count).0), None);
    }
}
