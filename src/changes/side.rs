//! One version of a path, and how to read it.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::copy::{CHUNK, Place, copy_data, create_file, create_node, next_data, set_mtime};
use crate::common::error::{OrAbsent, OrLog};
use crate::common::tree::{FileKind, Node, Time, Tree, read_up_to};

#[derive(Clone, Debug)]
pub struct Side {
    pub kind: FileKind,
    /// Permission bits.
    pub mode: u32,
    pub size: u64,
    pub(in crate::changes) source: Arc<Source>,
}

#[derive(Debug)]
pub(in crate::changes) enum Source {
    /// A path on the host or in the box, as it was when the plan was made.
    Stored(Stored),
    /// The result of a merge, say, or the target of a symlink.
    Bytes(Arc<[u8]>),
}

#[derive(Debug)]
pub(in crate::changes) struct Stored {
    pub tree: Arc<Tree>,
    pub path: Arc<Path>,
    pub node: Node,
}

impl Side {
    /// A symlink is read at once, so that what is judged is what is committed.
    pub(in crate::changes) fn stored(
        tree: &Arc<Tree>,
        path: &Arc<Path>,
        node: Node,
    ) -> io::Result<Self> {
        let source = match node.kind {
            FileKind::Symlink => {
                Source::Bytes(tree.link_target(path)?.as_os_str().as_bytes().into())
            }
            _ => Source::Stored(Stored {
                tree: tree.clone(),
                path: path.clone(),
                node,
            }),
        };
        let has_contents = matches!(node.kind, FileKind::File | FileKind::Symlink);
        Ok(Self {
            kind: node.kind,
            mode: node.mode,
            size: if has_contents { node.size } else { 0 },
            source: source.into(),
        })
    }

    pub(in crate::changes) fn file(mode: u32, bytes: impl Into<Arc<[u8]>>) -> Self {
        Self::of_bytes(FileKind::File, mode, bytes)
    }

    /// The bytes are a symlink's target, and none for a directory.
    pub(in crate::changes) fn of_bytes(
        kind: FileKind,
        mode: u32,
        bytes: impl Into<Arc<[u8]>>,
    ) -> Self {
        let bytes = bytes.into();
        Self {
            kind,
            mode,
            size: bytes.len() as u64,
            source: Source::Bytes(bytes).into(),
        }
    }

    pub fn is_directory(&self) -> bool {
        self.kind == FileKind::Directory
    }

    /// At most `size` bytes: a file's contents, a symlink's target, or nothing. Never blocks.
    pub fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        Ok(match &*self.source {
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
        match &*self.source {
            Source::Bytes(bytes) if self.kind == FileKind::Symlink => {
                Some(std::ffi::OsStr::from_bytes(bytes).into())
            }
            _ => None,
        }
    }

    /// The bytes as they were when the plan was made. `None` if they have changed since, cannot
    /// be read, or are more than `limit`.
    pub(in crate::changes) fn snapshot(&self, limit: u64) -> Option<Vec<u8>> {
        match self.stored_file() {
            // A file that has grown is not steady, so its end need not be looked for.
            Some(stored) if self.size <= limit => stored.steadily(|file| {
                let mut bytes = vec![0; self.size as usize];
                file.read_exact_at(&mut bytes, 0).map(|()| bytes)
            }),
            _ => self.read(limit).or_log("cannot read a file's contents")?,
        }
    }

    pub(in crate::changes) fn stored_file(&self) -> Option<&Stored> {
        match &*self.source {
            Source::Stored(stored) if self.kind == FileKind::File => Some(stored),
            _ => None,
        }
    }

    pub(in crate::changes) fn with_mode(&self, mode: u32) -> Self {
        Self {
            mode,
            ..self.clone()
        }
    }

    /// Makes a file, a symlink or a FIFO that is this.
    pub(in crate::changes) fn create_at(&self, to: Place, mtime: Time) -> io::Result<()> {
        match (self.kind, self.link_target(), self.stored_file()) {
            (_, Some(target), _) => rustix::fs::symlinkat(target, to.0, to.1)?,
            (_, _, Some(stored)) => {
                let copy = create_file(to.0, to.1, self.mode)?;
                let source = stored.tree.file(&stored.path)?.0;
                copy_data(&source, &copy, self.size)?;
                if Node::of(&source)? != stored.node {
                    return Err(io::ErrorKind::WouldBlock.into());
                }
            }
            (FileKind::File, ..) => {
                io::copy(&mut self.open()?, &mut create_file(to.0, to.1, self.mode)?)?;
            }
            (kind, ..) => create_node(to.0, to.1, kind, self.mode)?,
        }
        set_mtime(to, mtime)
    }

    pub(in crate::changes) fn is_same_as(&self, other: &Self) -> bool {
        self.mode == other.mode && self.has_contents_of(other)
    }

    /// The same, where `None` is no file.
    pub(in crate::changes) fn are_same(a: Option<&Self>, b: Option<&Self>) -> bool {
        match (a, b) {
            (Some(a), Some(b)) => a.is_same_as(b),
            (a, b) => a.is_none() && b.is_none(),
        }
    }

    /// What cannot be read counts as different.
    pub(in crate::changes) fn has_contents_of(&self, other: &Self) -> bool {
        if (self.kind, self.size) != (other.kind, other.size) {
            return false;
        }
        match (self.stored_file(), other.stored_file()) {
            _ if self.size == 0 => true,
            (Some(ours), Some(theirs)) => {
                let compare = |a: &File| Ok(theirs.steadily(|b| same_bytes(a, b, self.size)));
                ours.steadily(compare).flatten().unwrap_or(false)
            }
            _ => (self.snapshot(self.size)).is_some_and(|a| Some(a) == other.snapshot(self.size)),
        }
    }
}

impl Stored {
    /// The result of `read`, if it succeeds and the file is still the one that was planned with.
    pub fn steadily<T>(&self, read: impl FnOnce(&File) -> io::Result<T>) -> Option<T> {
        let (file, _) = self.tree.file(&self.path).or_absent(&self.path)?;
        let result = read(&file).or_absent(&self.path)?;
        (Node::of(&file).ok()? == self.node).then_some(result)
    }
}

/// Compares two files of `size` bytes, skipping the holes that they share.
fn same_bytes(a: &File, b: &File, size: u64) -> io::Result<bool> {
    let chunk = size.min(CHUNK as u64);
    let (mut left, mut right) = (vec![0; chunk as usize], vec![0; chunk as usize]);
    let mut offset = 0;
    while offset < size {
        let length = chunk.min(size - offset) as usize;
        a.read_exact_at(&mut left[..length], offset)?;
        b.read_exact_at(&mut right[..length], offset)?;
        if left != right {
            return Ok(false);
        }
        offset += chunk;
        if offset < size {
            offset = next_data(a, offset, size)?.min(next_data(b, offset, size)?);
        }
    }
    Ok(true)
}
