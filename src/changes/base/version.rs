//! What is remembered of a file, so that it can be recognised and merged against later.

use std::cell::OnceCell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::changes::copy::is_cheap_to_hash;
use crate::changes::limits::{HASHED_SIZE, MERGED_SIZE, SAVED_BYTES};
use crate::changes::merge::is_text;
use crate::changes::side::Side;
use crate::common::tree::{FileKind, Node, free_space};
use crate::git::index_digest;
use crate::git::layout::is_index;
use crate::overlay::StagedBox;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Digest {
    Bytes([u8; 32]),
    /// Of a git index, without its cached `stat` data.
    Index([u8; 32]),
}

impl Digest {
    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self::Bytes(blake3::hash(bytes).into())
    }

    /// `path` is where the file belongs on the host.
    pub fn of(side: &Side, path: &Path) -> Option<Self> {
        let as_index = is_index(path).then(|| Self::of_index(side)).flatten();
        as_index.or_else(|| Self::of_contents(side))
    }

    fn of_index(side: &Side) -> Option<Self> {
        index_digest(&side.snapshot(HASHED_SIZE)?).map(Self::Index)
    }

    fn of_contents(side: &Side) -> Option<Self> {
        let Some(stored) = side.stored_file() else {
            return side.snapshot(HASHED_SIZE).as_deref().map(Self::of_bytes);
        };
        stored.steadily(|file| {
            if !is_cheap_to_hash(file, side.size)? {
                return Ok(None);
            }
            let mut hasher = blake3::Hasher::new();
            hasher.update_reader(std::io::Read::take(file, side.size))?;
            Ok(Some(Self::Bytes(hasher.finalize().into())))
        })?
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Version {
    pub node: Node,
    pub digest: Option<Digest>,
    /// Where the contents start in the box's `BaseContents`.
    saved: Option<u64>,
}

impl Version {
    pub fn new(node: Node, digest: Option<Digest>) -> Self {
        let saved = None;
        Self {
            node,
            digest,
            saved,
        }
    }

    /// Remembers as much of `side`, which belongs at `path`, as there is room for.
    pub fn capture(node: Node, side: &Side, path: &Path, base_contents: &BaseContents) -> Self {
        match side.snapshot(MERGED_SIZE) {
            Some(bytes) => Self::of_bytes(node, &bytes, path, base_contents),
            None => Self::new(node, Digest::of(side, path)),
        }
    }

    pub fn of_bytes(node: Node, bytes: &[u8], path: &Path, base_contents: &BaseContents) -> Self {
        let as_index = is_index(path).then(|| index_digest(bytes)).flatten();
        let can_merge = node.kind == FileKind::File && is_text(bytes);
        Self {
            node,
            digest: Some(as_index.map_or_else(|| Digest::of_bytes(bytes), Digest::Index)),
            saved: can_merge.then(|| base_contents.add(bytes)).flatten(),
        }
    }

    pub fn contents(&self, base_contents: &BaseContents) -> Option<Vec<u8>> {
        let bytes = base_contents.get(self.saved?, self.node.size)?;
        (Some(Digest::of_bytes(&bytes)) == self.digest).then_some(bytes)
    }

    pub fn matches(&self, side: &Side) -> bool {
        self.node.mode == side.mode && self.has_contents_of(side)
    }

    /// What cannot be proven the same counts as different.
    pub fn has_contents_of(&self, side: &Side) -> bool {
        match (side.kind, self.digest) {
            (kind, _) if kind != self.node.kind => false,
            (FileKind::Directory | FileKind::Fifo, _) => true,
            (_, Some(Digest::Index(_))) => Digest::of_index(side) == self.digest,
            _ if side.size != self.node.size => false,
            (_, Some(Digest::Bytes(_))) => Digest::of_contents(side) == self.digest,
            (_, None) => (side.stored_file()).is_some_and(|stored| stored.node == self.node),
        }
    }
}

/// The contents of a box's bases, end to end in one file that only grows. Losing some is safe:
/// a merge that needs them becomes a conflict.
pub struct BaseContents {
    path: PathBuf,
    /// The file, and the length that it may reach.
    file: OnceCell<Option<(File, u64)>>,
}

impl BaseContents {
    /// Refs are this small, and are kept whatever the budget.
    const TINY: usize = 256;

    pub fn of(staged: &StagedBox) -> Self {
        Self {
            path: staged.records_dir().join("bases"),
            file: OnceCell::new(),
        }
    }

    fn file(&self) -> Option<&(File, u64)> {
        let open = || {
            let mut options = File::options();
            let file = options.read(true).write(true).create(true).open(&self.path);
            let file = file.ok()?;
            let room = file.metadata().ok()?.len() + free_space(&file) / 4;
            Some((file, room.min(SAVED_BYTES)))
        };
        self.file.get_or_init(open).as_ref()
    }

    fn add(&self, bytes: &[u8]) -> Option<u64> {
        let (file, room) = self.file()?;
        let offset = file.metadata().ok()?.len();
        let fits = bytes.len() <= Self::TINY || offset + bytes.len() as u64 <= *room;
        (fits && file.write_all_at(bytes, offset).is_ok()).then_some(offset)
    }

    fn get(&self, offset: u64, size: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; size.min(MERGED_SIZE) as usize];
        self.file()?.0.read_exact_at(&mut bytes, offset).ok()?;
        Some(bytes)
    }
}
