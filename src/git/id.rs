//! Object ids, and the two hashes that make them.

use sha1::{Digest, Sha1};
use sha2::Sha256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ObjectFormat {
    #[default]
    Sha1,
    Sha256,
}

impl ObjectFormat {
    pub(super) const ALL: [Self; 2] = [Self::Sha1, Self::Sha256];

    pub fn id_bytes(self) -> usize {
        match self {
            Self::Sha1 => 20,
            Self::Sha256 => 32,
        }
    }

    pub(super) fn of(id: &[u8]) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|format| format.id_bytes() == id.len())
    }

    /// The hash, in hex, with which git ends a file of its own.
    pub fn checksum(self, bytes: &[u8]) -> String {
        let mut hasher = self.start();
        hasher.update(bytes);
        hasher.finish()
    }

    fn start(self) -> Hasher {
        match self {
            Self::Sha1 => Hasher::Sha1(Sha1::new()),
            Self::Sha256 => Hasher::Sha256(Sha256::new()),
        }
    }

    /// Starts the id of an object of `size` bytes, such as a `blob`.
    pub fn hasher(self, kind: &str, size: u64) -> Hasher {
        let mut hasher = self.start();
        hasher.update(format!("{kind} {size}\0").as_bytes());
        hasher
    }
}

pub enum Hasher {
    Sha1(Sha1),
    Sha256(Sha256),
}

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Sha1(hash) => hash.update(bytes),
            Self::Sha256(hash) => hash.update(bytes),
        }
    }

    /// The id, in hex.
    pub fn finish(self) -> String {
        match self {
            Self::Sha1(hash) => to_hex(&hash.finalize()),
            Self::Sha256(hash) => to_hex(&hash.finalize()),
        }
    }
}

pub fn to_hex(id: &[u8]) -> String {
    hex::encode(id)
}

pub fn from_hex(hex: &str) -> Option<Vec<u8>> {
    hex::decode(hex).ok()
}

pub(super) const COMMIT: &str = "commit";
pub(super) const TAG: &str = "tag";
pub(super) const TREE: &str = "tree";
pub(super) const BLOB: &str = "blob";
/// In the order of their numbers in a pack.
pub(super) const KINDS: [&str; 4] = [COMMIT, TREE, BLOB, TAG];
