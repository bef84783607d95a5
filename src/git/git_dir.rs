//! The refs and the index of a git directory, in whatever form git keeps them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::index::Index;
use super::refs::{self, PackedRefs};
use super::reftable::{self, Stack};
use super::{config_values, layout};
use crate::common::tree::{Tree, split};

/// For an index, `packed-refs`, a table or a reflog.
pub const MAX_FILE: u64 = 128 << 20;
const MAX_LOOSE_REFS: usize = 200_000;

/// The files of a git directory: the host's, or what they would be after some changes.
pub trait GitFiles {
    /// A regular file, by its path within the git directory.
    fn read(&self, name: &Path) -> Option<Vec<u8>>;

    /// With the shared part of a split one, which lies beside it.
    fn index(&self, name: &Path) -> Option<Index> {
        Index::parse(&self.read(name)?, |shared| {
            self.read(&split(name).0.join(shared))
        })
    }

    /// `list` is the path of a `tables.list`.
    fn stack(&self, list: &Path) -> Option<Stack> {
        Stack::read(&self.read(list)?, |table| {
            self.read(&split(list).0.join(table))
        })
    }

    /// Whether a remote has promised the trees and blobs that are not here.
    fn is_partial_clone(&self) -> bool {
        let config = self.read("config".as_ref()).unwrap_or_default();
        ["extensions.partialclone", "remote.*.promisor"]
            .iter()
            .flat_map(|key| config_values(&config, key))
            .any(|value| super::config::is_true(Some(&value)) != Some(false))
    }
}

/// A git directory within a tree.
#[derive(Clone, Copy)]
pub struct StoredGitDir<'a> {
    pub tree: &'a Tree,
    pub path: &'a Path,
}

impl GitFiles for StoredGitDir<'_> {
    fn read(&self, name: &Path) -> Option<Vec<u8>> {
        self.tree.small_file(&self.path.join(name), MAX_FILE)
    }
}

impl<'a> StoredGitDir<'a> {
    /// The repository that `path` is part of: for a linked work tree's files, the common one.
    pub fn holding(tree: &'a Tree, path: &'a Path) -> Option<Self> {
        let is_repository = |path: &&Path| {
            let has = |name| matches!(tree.node(&path.join(name)), Ok(Some(_)));
            has("objects") && has("HEAD") && has("refs")
        };
        let path = path.ancestors().skip(1).find(is_repository)?;
        Some(Self { tree, path })
    }

    /// Every ref, and each work tree's HEAD, with its value: an object id or `ref: NAME`. A
    /// linked work tree's own are named `worktrees/NAME/…`.
    pub fn refs(&self) -> BTreeMap<PathBuf, String> {
        let mut found = PackedRefs::parse(&self.read(refs::PACKED.as_ref()).unwrap_or_default()).0;
        let linked = self.names(layout::WORK_TREES.as_ref());
        for top in std::iter::once(PathBuf::new()).chain(linked) {
            if let Some(stack) = self.stack(&top.join(reftable::LIST)) {
                let own = stack.refs.into_iter();
                found.extend(own.map(|(name, found)| (top.join(name), found.value)));
                continue;
            }
            let mut pending = vec![top.join("HEAD"), top.join("refs")];
            for _ in 0..MAX_LOOSE_REFS {
                let Some(name) = pending.pop() else { break };
                match self.tree.small_file(&self.path.join(&name), 4096) {
                    Some(_) if name.extension().is_some_and(|end| end == "lock") => {}
                    Some(text) => found.extend(refs::parse(&text).map(|value| (name, value))),
                    None => pending.extend(self.names(&name)),
                }
            }
        }
        found
    }

    fn names(&self, directory: &Path) -> Vec<PathBuf> {
        let names = self.tree.names(&self.path.join(directory));
        (names.iter().flatten().map(|name| directory.join(name))).collect()
    }
}
