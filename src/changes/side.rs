//! One version of a path, and how to read it.

use std::io::{self, Cursor, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::tree::{FileKind, Node, Tree, read_up_to};

#[derive(Clone, Debug)]
pub struct Side {
    pub kind: FileKind,
    /// Permission bits.
    pub mode: u32,
    pub size: u64,
    pub(super) source: Source,
}

#[derive(Clone, Debug)]
pub(super) enum Source {
    /// A path on the host or in the box, as it was when the plan was made.
    Stored(Arc<Stored>),
    /// The result of a merge, say, or the target of a symlink.
    Bytes(Arc<[u8]>),
}

#[derive(Debug)]
pub(super) struct Stored {
    pub tree: Arc<Tree>,
    pub path: Arc<Path>,
    pub node: Node,
}

impl Side {
    /// A symlink is read at once, so that what is judged is what is committed.
    pub(super) fn stored(tree: &Arc<Tree>, path: &Arc<Path>, node: Node) -> io::Result<Self> {
        let source = match node.kind {
            FileKind::Symlink => {
                Source::Bytes(tree.link_target(path)?.as_os_str().as_bytes().into())
            }
            _ => Source::Stored(Arc::new(Stored {
                tree: tree.clone(),
                path: path.clone(),
                node,
            })),
        };
        let has_contents = matches!(node.kind, FileKind::File | FileKind::Symlink);
        Ok(Self {
            kind: node.kind,
            mode: node.mode,
            size: if has_contents { node.size } else { 0 },
            source,
        })
    }

    pub(super) fn file(mode: u32, bytes: impl Into<Arc<[u8]>>) -> Self {
        let bytes = bytes.into();
        Self {
            kind: FileKind::File,
            mode,
            size: bytes.len() as u64,
            source: Source::Bytes(bytes),
        }
    }

    pub fn is_directory(&self) -> bool {
        self.kind == FileKind::Directory
    }

    /// At most `size` bytes: a file's contents, a symlink's target, or nothing. Never blocks.
    pub fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        Ok(match &self.source {
            Source::Bytes(bytes) => Box::new(Cursor::new(bytes.clone())),
            Source::Stored(stored) if self.kind == FileKind::File => {
                Box::new(stored.tree.file(&stored.path)?.0.take(self.size))
            }
            Source::Stored(_) => Box::new(io::empty()),
        })
    }

    /// The same bytes in memory, or `None` if there are more than `limit`.
    pub fn read(&self, limit: u64) -> io::Result<Option<Vec<u8>>> {
        if self.size > limit {
            return Ok(None);
        }
        read_up_to(self.open()?, self.size, limit)
    }

    pub fn link_target(&self) -> Option<PathBuf> {
        match &self.source {
            Source::Bytes(bytes) if self.kind == FileKind::Symlink => {
                Some(std::ffi::OsStr::from_bytes(bytes).into())
            }
            _ => None,
        }
    }
}
