//! The one way in which a sync changes what a run sees, and its form for a box with no live run.

use std::io;
use std::path::Path;

use super::trees::OpenRoot;
use crate::changes::base::base_index::Layer;
use crate::changes::side::Side;
use crate::changes::upper::Seen;
use crate::changes::upper_editor::Editor;
use crate::common::error::{Error, Result};
use crate::common::tree::Time;
use crate::overlay::StagedBox;

/// Why a write did not happen. Nothing has changed.
#[derive(Debug)]
pub enum Refusal {
    /// A run has the file open, or has just changed it. It is worth trying again.
    InUse,
    /// A directory that was to go has something in it.
    NotEmpty,
    Failed(Error),
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::WouldBlock | io::ErrorKind::AlreadyExists => Self::InUse,
            io::ErrorKind::DirectoryNotEmpty => Self::NotEmpty,
            _ => Self::Failed(Error::new(crate::common::error::cause(&error))),
        }
    }
}

impl From<rustix::io::Errno> for Refusal {
    fn from(error: rustix::io::Errno) -> Self {
        io::Error::from(error).into()
    }
}

/// A path within a root, and what the caller found there.
#[derive(Clone, Copy)]
pub struct Slot<'a> {
    pub root: &'a OpenRoot,
    pub path: &'a Path,
    pub seen: Seen,
}

impl OpenRoot {
    pub fn slot<'a>(&'a self, path: &'a Path, seen: Seen) -> Slot<'a> {
        Slot {
            root: self,
            path,
            seen,
        }
    }
}

pub trait BoxWriter {
    /// Makes a run see `new`, unless the slot no longer holds what was seen. Missing parents are
    /// made, and a directory goes only if it is empty.
    fn write(&mut self, slot: Slot, new: Option<&Side>, mtime: Time) -> Result<(), Refusal>;

    /// Whether programs are running, which may hold text that they read earlier.
    fn is_live(&self) -> bool {
        false
    }

    fn is_in_use(&mut self, _slot: Slot) -> bool {
        false
    }

    /// Whether a process of a run may hold this lock file of git's.
    fn may_hold_lock(&mut self, _slot: Slot) -> bool {
        false
    }

    /// Makes a run see the host's version. False where an overlay has done so by itself, unheard
    /// by watchers.
    fn show_host(&mut self, _slot: Slot) -> Result<bool, Refusal> {
        Ok(false)
    }

    /// Tells watchers of a directory that has come, or of anything that has gone.
    fn announce(&mut self, _slot: Slot) {}

    /// Keeps a run from seeing what the host is about to make there.
    fn cover_absence(&mut self, _slot: Slot) -> Result<(), Refusal> {
        Ok(())
    }

    /// Watches for the run's next read or write of the file. `write` does so by itself.
    fn watch(&mut self, _slot: Slot) -> Result<(), Refusal> {
        Ok(())
    }
}

pub struct IdleWriter<'a> {
    staged: &'a StagedBox,
    layers: &'a [Layer],
    editor: Option<Editor<'a>>,
}

impl<'a> IdleWriter<'a> {
    pub fn new(staged: &'a StagedBox, layers: &'a [Layer]) -> Self {
        Self {
            staged,
            layers,
            editor: None,
        }
    }

    pub fn finish(&mut self) -> Result<()> {
        self.editor.take().map_or(Ok(()), Editor::finish)
    }

    fn editor(&mut self, root: &OpenRoot) -> Result<&mut Editor<'a>> {
        let editor = match self.editor.take() {
            Some(open) if open.host.path == root.host.path => open,
            other => {
                other.map_or(Ok(()), Editor::finish)?;
                let mut layers = self.layers.iter();
                let layer = layers.find(|layer| *layer.root.host == *root.host.path);
                let layer = layer
                    .ok_or_else(|| Error::new("a staged directory is missing from the box"))?;
                Editor::open(self.staged, layer)?
            }
        };
        Ok(self.editor.insert(editor))
    }
}

impl BoxWriter for IdleWriter<'_> {
    fn write(&mut self, slot: Slot, new: Option<&Side>, mtime: Time) -> Result<(), Refusal> {
        let Slot { root, path, seen } = slot;
        if !new.is_some_and(Side::is_directory) && seen != Seen::Nothing {
            for name in [root.upper.names(path)?, root.host.names(path)?].concat() {
                let child = path.join(name);
                let is_visible = match root.upper.look_up(&child)? {
                    Seen::Own(_) => true,
                    Seen::Host => root.host.node(&child)?.is_some(),
                    Seen::Nothing => false,
                };
                if is_visible {
                    return Err(Refusal::NotEmpty);
                }
            }
        }
        let editor = self.editor(root).map_err(Refusal::Failed)?;
        let written = match new {
            _ if editor.file_above(path).is_some() => return Err(Refusal::NotEmpty),
            None => editor.delete(path),
            Some(new) if new.is_directory() => editor.put_directory(path, new.mode),
            Some(new) => editor.put_side(path, new, mtime),
        };
        written.map_err(Refusal::Failed)
    }
}
