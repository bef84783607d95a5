//! What is remembered of a file, so that it can be recognised and merged against later.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::changes::base::store::{ContentStore, Hash};
use crate::changes::copy::is_cheap_to_hash;
use crate::changes::limits::{HASHED_SIZE, MERGED_SIZE};
use crate::changes::merge::is_text;
use crate::changes::side::Side;
use crate::common::dirs::Dirs;
use crate::common::error::OrAbsent;
use crate::common::tree::{FileKind, Node, now};
use crate::git::index_digest;
use crate::git::layout::is_index;
use crate::overlay::{StagedBox, contents_dir};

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

    /// What its contents are stored under.
    pub fn hash(self) -> Hash {
        match self {
            Self::Bytes(hash) | Self::Index(hash) => hash,
        }
    }

    fn is_of(self, bytes: &[u8]) -> bool {
        match self {
            Self::Bytes(_) => Self::of_bytes(bytes) == self,
            Self::Index(hash) => index_digest(bytes) == Some(hash),
        }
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
            if side.size > MERGED_SIZE && !is_cheap_to_hash(file, side.size)? {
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
    /// Where the contents start in the `bases` file of a box that has one. New boxes do not.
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

    /// Remembers `side`, which belongs at `path`, with its contents if a merge could need them.
    pub fn capture(node: Node, side: &Side, path: &Path, contents: &BaseContents) -> Self {
        match side.snapshot(if is_index(path) {
            HASHED_SIZE
        } else {
            MERGED_SIZE
        }) {
            Some(bytes) if is_text(&bytes) || is_index(path) => {
                Self::of_bytes(node, &bytes, path, contents)
            }
            Some(bytes) => Self::new(node, Some(Digest::of_bytes(&bytes))),
            None => Self::new(node, Digest::of(side, path)),
        }
    }

    /// Stores the bytes, if there is room.
    pub fn of_bytes(node: Node, bytes: &[u8], path: &Path, contents: &BaseContents) -> Self {
        Self::store(node, bytes, path, contents).0
    }

    /// The same, and whether there was.
    pub fn store(node: Node, bytes: &[u8], path: &Path, contents: &BaseContents) -> (Self, bool) {
        let as_index = is_index(path).then(|| index_digest(bytes)).flatten();
        let digest = as_index.map_or_else(|| Digest::of_bytes(bytes), Digest::Index);
        let version = Self::new(node, Some(digest));
        let has_equal_index = as_index.is_some() && version.is_stored(contents);
        let has_contents = matches!(node.kind, FileKind::File | FileKind::Symlink);
        let is_stored =
            has_equal_index || (has_contents && contents.store.put(&digest.hash(), bytes));
        (version, is_stored)
    }

    /// The same for a version that no inode has.
    pub fn of_made(side: &Side, path: &Path, contents: &BaseContents) -> Self {
        let node = Node {
            kind: side.kind,
            mode: side.mode,
            size: side.size,
            inode: 0,
            mtime: now(),
            ctime: 0,
        };
        match side.snapshot(HASHED_SIZE).filter(|_| !side.is_directory()) {
            Some(bytes) => Self::of_bytes(node, &bytes, path, contents),
            None => Self::new(node, None),
        }
    }

    pub fn is_stored(&self, contents: &BaseContents) -> bool {
        match self.digest {
            // Any index with the same entries will do, whatever its size.
            Some(Digest::Index(hash)) => contents.store.has(&hash, None),
            Some(Digest::Bytes(hash)) => contents.store.has(&hash, Some(self.node.size)),
            None => false,
        }
    }

    /// `None` if they were never stored, or have been lost or damaged.
    pub fn contents(&self, contents: &BaseContents) -> Option<Vec<u8>> {
        let digest = self.digest?;
        let saved = self.saved.and_then(|at| contents.saved(at, self.node.size));
        if let Some(bytes) = saved.filter(|bytes| digest.is_of(bytes)) {
            return Some(bytes);
        }
        let bytes = contents.store.get(&digest.hash())?;
        if !digest.is_of(&bytes) {
            contents.store.forget(&digest.hash());
            return None;
        }
        Some(bytes)
    }

    pub fn side(&self, contents: &BaseContents) -> Option<Side> {
        let bytes = match self.node.kind {
            FileKind::File | FileKind::Symlink => self.contents(contents)?,
            _ => Vec::new(),
        };
        Some(Side::of_bytes(self.node.kind, self.node.mode, bytes))
    }

    pub fn matches(&self, side: &Side) -> bool {
        self.node.mode == side.mode && self.has_contents_of(side)
    }

    /// What cannot be proven the same counts as different.
    pub fn has_contents_of(&self, side: &Side) -> bool {
        let is_same_file = || side.stored_file().is_some_and(|it| it.node == self.node);
        match (side.kind, self.digest) {
            (kind, _) if kind != self.node.kind => false,
            (FileKind::Directory | FileKind::Fifo, _) => true,
            (_, Some(Digest::Index(_))) => Digest::of_index(side) == self.digest,
            _ if side.size != self.node.size => false,
            // Times can stand still under an edit, so they are trusted only where reading is dear.
            _ if side.size > MERGED_SIZE && is_same_file() => true,
            (_, Some(Digest::Bytes(_))) => Digest::of_contents(side) == self.digest,
            (_, None) => is_same_file(),
        }
    }
}

/// Where the contents of a box's bases are. Losing some is safe: a merge that needs them becomes
/// a conflict.
pub struct BaseContents {
    pub store: ContentStore,
    /// A box from before there was a store has its own, end to end in this file.
    saved: PathBuf,
}

impl BaseContents {
    pub fn of(staged: &StagedBox) -> Self {
        Self {
            store: ContentStore::at(&staged.contents_dir()),
            saved: staged.records_dir().join("bases"),
        }
    }

    /// For a project that may have no box.
    pub fn of_project(dirs: &Dirs, project: &Path) -> Self {
        Self {
            store: ContentStore::at(&contents_dir(dirs, project)),
            saved: PathBuf::new(),
        }
    }

    fn saved(&self, offset: u64, size: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; size.min(MERGED_SIZE) as usize];
        File::open(&self.saved)
            .or_absent(&self.saved)?
            .read_exact_at(&mut bytes, offset)
            .ok()?;
        Some(bytes)
    }
}
