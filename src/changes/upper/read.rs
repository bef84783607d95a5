//! What a run finds at a path, given the upper.

use std::io;
use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use crate::common::error::{OrAbsent, Result};
use crate::common::tree::{FileKind, Node, Tree, parents};
use crate::overlay::Root;
use crate::overlay::marks::{has_origin, is_opaque};

/// What a run finds at a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Seen {
    Own(Node),
    Nothing,
    Host,
}

impl Seen {
    /// From the upper's entry, and whether its directory hides the host's.
    pub fn of(entry: Option<Node>, is_host_hidden: bool) -> Self {
        match entry {
            Some(node) if node.kind != FileKind::Special => Self::Own(node),
            None if !is_host_hidden => Self::Host,
            _ => Self::Nothing,
        }
    }

    pub fn own(self) -> Option<Node> {
        match self {
            Self::Own(node) => Some(node),
            _ => None,
        }
    }
}

/// Whether an entry of an upper hides all that the host has beneath its path. `directory` is the
/// entry, opened, if it is one.
pub fn hides_host(exists: bool, directory: Option<&OwnedFd>) -> bool {
    directory.map_or(exists, is_opaque)
}

/// Paths are relative to the root. As a `Tree` it gives the raw entries, whiteouts included.
#[derive(Clone)]
pub struct Upper(Arc<Tree>);

impl Deref for Upper {
    type Target = Arc<Tree>;

    fn deref(&self) -> &Arc<Tree> {
        &self.0
    }
}

impl Upper {
    pub fn open(root: &Root) -> Result<Self> {
        Tree::open(&root.upper).map(Self)
    }

    pub fn look_up(&self, path: &Path) -> io::Result<Seen> {
        let entry = self.node(path)?;
        Ok(Seen::of(
            entry,
            entry.is_none() && self.hides_host_above(path)?,
        ))
    }

    /// Whether something above `path` keeps the host's version from showing.
    pub fn hides_host_above(&self, path: &Path) -> io::Result<bool> {
        for parent in parents(path) {
            let directory = self.directory(parent)?;
            let exists = directory.is_some() || self.node(parent)?.is_some();
            if hides_host(exists, directory.as_ref()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether this file or directory began as a copy of the host's.
    pub fn was_copied_up(&self, path: &Path) -> bool {
        let directory = self.directory(path).or_absent(path).flatten();
        (directory.or_else(|| Some(self.file(path).or_absent(path)?.0.into())))
            .is_some_and(has_origin)
    }
}
