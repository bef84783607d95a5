//! Takes back a commit's refs by their values, where git has since moved them into `packed-refs`.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::obstacle::Obstacle;
use crate::changes::apply::journal::Transaction;
use crate::changes::apply::journal::git_state::{RefFiles, RefMove, RefMoves};
use crate::changes::apply::journal::step::{Action, Dropped, Step, is_as_expected, reserve};
use crate::changes::base::base_index::Base;
use crate::changes::base::version::{Digest, Version};
use crate::changes::change::Role;
use crate::changes::copy::{create_node, write_file};
use crate::common::error::{Context, OrAbsent, Result};
use crate::common::tree::{FileKind, Node, parents};
use crate::git::layout::{Class, classify, records_with_head};
use crate::git::{GitFiles, StoredGitDir, refs};

/// One repository's refs, as a commit moved them and as the host has them now.
pub struct MovedRefs<'a> {
    transaction: &'a Transaction,
    record: &'a RefMoves,
    host: StoredGitDir<'a>,
}

impl<'a> MovedRefs<'a> {
    pub fn new(transaction: &'a Transaction, record: &'a RefMoves) -> Result<Self> {
        let (tree, path) = (&**transaction.host(record.root)?, &*record.git_dir);
        let host = StoredGitDir { tree, path };
        Ok(Self {
            transaction,
            record,
            host,
        })
    }

    /// Whether a step is about these refs' files.
    pub fn covers(&self, step: &Step) -> bool {
        let name = step.path.strip_prefix(self.host.path);
        (step.root, step.role) == (self.record.root, Role::GitState)
            && !step.is_incidental()
            && name.is_ok_and(|name| matches!(classify(name), Class::Ref | Class::PackedRefs))
    }

    /// Whether `packed-refs` is not what these steps left, so that their files no longer tell all.
    pub fn were_repacked(&self, steps: &[&Step]) -> bool {
        let path = self.host.path.join(refs::PACKED);
        let step = steps
            .iter()
            .find(|step| self.covers(step) && *step.path == path);
        !is_as_expected(step.and_then(|step| step.result()), self.node(&path))
    }

    /// The absolute paths of those that the host has moved on, or blocked with another ref.
    pub fn edited(&self) -> Vec<PathBuf> {
        let now = RefFiles::of(&self.host);
        let is_edited = |moved: &&RefMove| {
            let is_file = |name: &Path| {
                self.node(&self.host.path.join(name))
                    .map(|it| !it.is_directory())
            };
            now.value(&moved.name) != moved.new
                || (moved.old.is_some()
                    && (now.packed.clashing(&moved.name).next().is_some()
                        || is_file(&moved.name) == Some(false)
                        || parents(&moved.name).any(|above| is_file(above) == Some(true))))
        };
        let edited = self.record.moves.iter().filter(is_edited);
        edited.map(|moved| self.absolute(&moved.name)).collect()
    }

    /// A branch that the commit moved, and that a work tree has come to or left since. Moving it
    /// back would leave that work tree's index at odds with its HEAD.
    pub fn switched(&self, undone: &[&Step]) -> Option<(PathBuf, Obstacle)> {
        let moved = |value: Option<&String>| {
            let branch = Path::new(value?.strip_prefix("ref: ")?);
            let is_moved = self.record.moves.iter().any(|it| it.name == branch);
            is_moved.then(|| self.absolute(branch))
        };
        self.host.refs().iter().find_map(|(name, now)| {
            let index = self.host.path.join(records_with_head(name)?).join("index");
            let then = self.record.heads.iter().find(|it| it.name == *name);
            let then = then.and_then(|it| it.new.as_ref());
            if then == Some(now) {
                return None;
            }
            let restores_index = undone
                .iter()
                .any(|it| it.root == self.record.root && *it.path == index);
            let left = moved(then).filter(|_| restores_index);
            (moved(Some(now)).map(|it| (it, Obstacle::CheckedOut)))
                .or(left.map(|it| (it, Obstacle::LeftBehind)))
        })
    }

    /// Steps that give each ref its old value. They take the slots from `*slot` on.
    pub fn reversal(&self, slot: &mut usize) -> Result<Vec<Step>> {
        let mut builder = Builder {
            refs: self,
            slot,
            steps: Vec::new(),
        };
        (builder.build())
            .with_context(|| self.host.tree.cannot("restore the refs of", self.host.path))?;
        Ok(builder.steps)
    }

    fn node(&self, path: &Path) -> Option<Node> {
        self.host.tree.node(path).or_absent(path).flatten()
    }

    fn absolute(&self, name: &Path) -> PathBuf {
        self.host.tree.path.join(self.host.path).join(name)
    }
}

struct Builder<'a> {
    refs: &'a MovedRefs<'a>,
    slot: &'a mut usize,
    steps: Vec<Step>,
}

impl Builder<'_> {
    fn build(&mut self) -> io::Result<()> {
        let (host, moves) = (self.refs.host, &self.refs.record.moves);
        let made: BTreeSet<_> = moves
            .iter()
            .filter(|it| it.old.is_none())
            .map(|it| &*it.name)
            .collect();
        let packed = host.read(refs::PACKED.as_ref()).unwrap_or_default();
        let without = refs::packed_without(&packed, |name| made.contains(name));
        let path = host.path.join(refs::PACKED);
        if without == packed {
            self.add(&path, Action::Keep(self.refs.node(&path)), Dropped::Nothing);
        } else {
            let (old, new) = (self.refs.node(&path), Some(self.fill(Some(&without))?));
            self.add(&path, Action::Swap { old, new }, Dropped::Nothing);
        }
        for moved in moves {
            let path = host.path.join(&moved.name);
            let missing = parents(&path)
                .filter(|above| moved.old.is_some() && self.refs.node(above).is_none());
            for above in missing.collect::<Vec<_>>().into_iter().rev() {
                if self.steps.iter().all(|step| *step.path != *above) {
                    let new = Some(self.fill(None)?);
                    self.add(above, Action::Swap { old: None, new }, Dropped::Nothing);
                }
            }
            let line = |value: &String| format!("{value}\n").into_bytes();
            // What goes back into the box is also what a later run there has as its base.
            let (dropped, left) = match &moved.new {
                Some(value) => {
                    let version = self.fill(Some(&line(value)))?;
                    *self.slot += 1;
                    (Dropped::Slot(*self.slot - 1), Base::Known(version))
                }
                None => (Dropped::Deletion, Base::Absent),
            };
            let old = self.refs.node(&path);
            let action = match moved
                .old
                .as_ref()
                .map(|value| self.fill(Some(&line(value))))
                .transpose()?
            {
                None if old.is_none() => Action::Keep(None),
                new => Action::Swap { old, new },
            };
            reserve(
                self.refs
                    .transaction
                    .slots(self.refs.record.root, &self.refs.record.git_dir),
                *self.slot,
            )?;
            self.add(&path, action, dropped).base = Some(left);
        }
        Ok(())
    }

    /// Puts a file, or else a directory, in the next slot.
    fn fill(&self, bytes: Option<&[u8]>) -> io::Result<Box<Version>> {
        let slots = self
            .refs
            .transaction
            .slots(self.refs.record.root, &self.refs.record.git_dir);
        let name = reserve(slots, *self.slot)?;
        match bytes {
            Some(bytes) => drop(write_file(slots, &name, 0o644, bytes)?),
            None => create_node(slots, &name, FileKind::Directory, 0o755)?,
        }
        let node = Node::at(slots, &name)?.ok_or(io::ErrorKind::NotFound)?;
        Ok(Box::new(Version::new(node, bytes.map(Digest::of_bytes))))
    }

    fn add(&mut self, path: &Path, action: Action, dropped: Dropped) -> &mut Step {
        *self.slot += 1;
        self.steps.push_mut(Step {
            root: self.refs.record.root,
            path: Arc::from(path),
            role: Role::GitState,
            action,
            slot: *self.slot - 1,
            base: None,
            contested: None,
            dropped: Some(dropped),
        })
    }
}
