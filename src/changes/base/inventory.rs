//! Where a content store has what, for a command with too many contents to search for each.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::pack::{Hash, Pack};
use crate::common::dirs::entries;

/// Fewer searches than this take less time than an inventory of a large store does.
pub const WORTH_AN_INVENTORY: usize = 2000;

/// Hashes are known by their first bytes, so a hit is only a place to look.
type Prefix = [u8; 8];

fn prefix_of(hash: &Hash) -> Prefix {
    std::array::from_fn(|index| hash[index])
}

/// The contents that had a file of their own when it was taken.
pub struct LooseContents(HashSet<Prefix>);

impl LooseContents {
    pub fn of(store: &Path) -> Self {
        let in_directory = |first: u8| {
            entries(&store.join(hex::encode([first]))).filter_map(move |file| {
                let (name, mut prefix) = (file.file_name(), [first; 8]);
                hex::decode_to_slice(name.as_encoded_bytes().get(..14)?, &mut prefix[1..]).ok()?;
                Some(prefix)
            })
        };
        Self((0..=u8::MAX).flat_map(in_directory).collect())
    }

    pub fn may_include(&self, hash: &Hash) -> bool {
        self.0.contains(&prefix_of(hash))
    }
}

#[derive(Default)]
pub struct Packs {
    all: Vec<Pack>,
    searches: usize,
    /// The number of a pack for each hash in the first `indexed` of them.
    index: HashMap<Prefix, usize>,
    indexed: usize,
}

impl Packs {
    pub fn of(all: Vec<Pack>) -> Self {
        Self {
            all,
            ..Self::default()
        }
    }

    pub fn add(&mut self, pack: Pack) {
        self.all.push(pack);
    }

    /// Calls `read` on the packs that may have `hash`, until it has an answer.
    pub fn find<T>(&mut self, hash: &Hash, mut read: impl FnMut(&Pack) -> Option<T>) -> Option<T> {
        self.searches += 1;
        if self.searches >= WORTH_AN_INVENTORY {
            for (number, pack) in self.all.iter().enumerate().skip(self.indexed) {
                (self.index).extend(pack.hashes().map(|hash| (prefix_of(hash), number)));
            }
            self.indexed = self.all.len();
            if let found @ Some(_) = read(&self.all[*self.index.get(&prefix_of(hash))?]) {
                return found;
            }
        }
        self.all.iter().find_map(read)
    }
}
