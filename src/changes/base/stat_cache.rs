//! The hashes of a project's files by their `stat` data, so that an unchanged file is read once.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::changes::base::store::{ContentStore, Hash};
use crate::changes::base::version::{Digest, Version};
use crate::changes::format;
use crate::common::dirs::Dirs;
use crate::common::error::OrLog;
use crate::common::tree::{Node, TICK, Time};
use crate::overlay::contents_dir;

#[derive(Default)]
pub struct StatCache {
    path: Option<PathBuf>,
    /// By inode, each with whether this scan has met it.
    files: HashMap<u64, (Node, Digest, bool)>,
    is_dirty: bool,
}

impl StatCache {
    pub fn of(dirs: &Dirs, project: &Path) -> Self {
        Self::load(&ContentStore::at(&contents_dir(dirs, project)))
    }

    pub fn load(store: &ContentStore) -> Self {
        let path = store.stat_cache_path();
        let stored: Option<Vec<(Node, Digest)>> = format::read(&path)
            .or_log("every file is hashed again")
            .flatten();
        let files = stored.into_iter().flatten();
        Self {
            path: Some(path),
            files: (files.map(|(node, digest)| (node.inode, (node, digest, false)))).collect(),
            is_dirty: false,
        }
    }

    pub fn hashes(&self) -> impl Iterator<Item = Hash> {
        self.files.values().map(|(_, digest, _)| digest.hash())
    }

    pub fn get(&mut self, node: Node) -> Option<Digest> {
        let (known, digest, is_used) = self.files.get_mut(&node.inode)?;
        *is_used |= *known == node;
        (*known == node).then_some(*digest)
    }

    /// As for git, a file that changed within a tick of being read could change again unseen.
    pub fn add(&mut self, version: &Version, read_at: Time) {
        if let Some(digest) = version
            .digest
            .filter(|_| version.node.predates(read_at - TICK))
        {
            (self.files).insert(version.node.inode, (version.node, digest, true));
            self.is_dirty = true;
        }
    }

    /// After a whole scan, what it did not use is gone from the host.
    pub fn save(&mut self, is_whole: bool) {
        let Some(path) = self.path.as_ref().filter(|_| self.is_dirty) else {
            return;
        };
        let kept = self.files.values().filter(|it| it.2 || !is_whole);
        let kept: Vec<_> = kept.map(|&(node, digest, _)| (node, digest)).collect();
        format::write(path, &kept).or_log("the next scan reads these files again");
        self.is_dirty = false;
    }
}
