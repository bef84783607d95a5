//! Many small contents in one file of the store, since making a file costs more than filling it.
//!
//! ```text
//! "safebox-pack", the version, and the number of entries
//! for each, in order of hash: the hash, and where its contents start and end in the file
//! the contents
//! ```
//!
//! Numbers have 32 bits, the lowest byte first. A pack never changes.

use crate::common::error::{OrAbsent, OrLog};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

pub type Hash = [u8; 32];
type Entry = [u8; 40];

const MAGIC: &[u8] = b"safebox-pack\x01";
const HEADER: usize = MAGIC.len() + 4;

/// The contents of the next pack.
#[derive(Default)]
pub struct Batch {
    contents: BTreeMap<Hash, Vec<u8>>,
    bytes: usize,
}

impl Batch {
    const FULL: usize = 8 << 20;

    /// The room that these contents take in a pack.
    pub fn cost_of(bytes: &[u8]) -> usize {
        size_of::<Entry>() + bytes.len()
    }

    pub fn add(&mut self, hash: &Hash, bytes: Vec<u8>) {
        self.bytes += Self::cost_of(&bytes);
        self.contents.insert(*hash, bytes);
    }

    pub fn get(&self, hash: &Hash) -> Option<&[u8]> {
        self.contents.get(hash).map(Vec::as_slice)
    }

    pub fn is_empty(&self) -> bool {
        self.contents.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= Self::FULL
    }

    /// A name for the pack, and its bytes.
    pub fn encode(&self) -> (String, Vec<u8>) {
        let number = |number: usize| (number as u32).to_le_bytes();
        let mut bytes = Vec::with_capacity(HEADER + self.bytes);
        bytes.extend(MAGIC);
        bytes.extend(number(self.contents.len()));
        let mut start = HEADER + self.contents.len() * size_of::<Entry>();
        for (hash, contents) in &self.contents {
            bytes.extend(hash);
            bytes.extend(number(start));
            start += contents.len();
            bytes.extend(number(start));
        }
        let name = blake3::hash(&bytes).to_hex().to_string();
        (self.contents.values()).for_each(|contents| bytes.extend(contents));
        (name, bytes)
    }
}

pub struct Pack {
    pub path: PathBuf,
    pub size: u64,
    index: Vec<u8>,
}

impl Pack {
    /// Reads the index. It fails for a pack that a crash has cut short.
    pub fn open(path: &Path) -> io::Result<Self> {
        let (mut file, mut header) = (File::open(path)?, [0; HEADER]);
        file.read_exact(&mut header)?;
        let count = header.strip_prefix(MAGIC).map(number);
        let length = count.ok_or(io::ErrorKind::InvalidData)? * size_of::<Entry>() as u64;
        let size = file.metadata()?.len();
        let mut index = Vec::with_capacity(length.min(size) as usize);
        file.take(length).read_to_end(&mut index)?;
        let path = path.to_owned();
        let pack = Self { path, size, index };
        let is_whole = pack.entries().last().is_some_and(|it| span(it).1 == size);
        (is_whole.then_some(pack)).ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    pub fn hashes(&self) -> impl Iterator<Item = &Hash> {
        self.entries().iter().filter_map(|it| it.first_chunk())
    }

    /// The size of the contents, if they are here.
    pub fn find(&self, hash: &Hash) -> Option<u64> {
        self.span_of(hash).map(|(start, end)| end - start)
    }

    pub fn get(&self, hash: &Hash) -> Option<Vec<u8>> {
        let (start, end) = self.span_of(hash)?;
        let mut bytes = vec![0; (end - start) as usize];
        let file = File::open(&self.path).or_absent(&self.path)?;
        file.read_exact_at(&mut bytes, start)
            .or_log("a pack is cut short")
            .map(|()| bytes)
    }

    fn entries(&self) -> &[Entry] {
        self.index.as_chunks().0
    }

    fn span_of(&self, hash: &Hash) -> Option<(u64, u64)> {
        let entries = self.entries();
        let found = entries.binary_search_by(|it| it[..32].cmp(hash)).ok()?;
        Some(span(&entries[found])).filter(|&(start, end)| start <= end && end <= self.size)
    }
}

fn span(entry: &Entry) -> (u64, u64) {
    (number(&entry[32..]), number(&entry[36..]))
}

fn number(bytes: &[u8]) -> u64 {
    (bytes.first_chunk()).map_or(0, |bytes| u32::from_le_bytes(*bytes).into())
}
