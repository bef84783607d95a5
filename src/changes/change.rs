//! One pending change: from what the host has today to what `commit` would leave.

use std::collections::BTreeSet;
use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::side::Side;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Added,
    Modified,
    Deleted,
    Renamed,
    Mode,
    Type,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Held {
    Conflict,
    RunsOnHost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conflict {
    /// Both changed the same lines.
    Lines,
    /// Both changed something that has no lines, or too many.
    Contents,
    /// Both changed a file that is too large to be merged.
    TooLarge,
    /// Both changed it, and the store does not have the version that they started from.
    BaseLost,
    /// The box's version takes back an edit that the host made during the run.
    UndoesHostEdit,
    Mode,
    BothAdded,
    HostDeleted,
    /// The box deleted or renamed what the host changed.
    HostChanged,
    /// The two need different kinds of file here, or in a parent.
    Type,
    /// The host changed it during the run, and what it was before is not known.
    NoBase,
    /// It would replace a file that the run could not see. Only the host's side can be taken.
    Hidden,
    /// Both changed a repository's refs, HEAD or index.
    Repository,
    /// Both moved refs in a reftable, which crosses only whole.
    Reftable,
    /// The box moved, deleted or checked out a branch that a work tree of the host's is on.
    CheckedOut,
    /// The host has a ref whose name is a directory of one of the box's, or the reverse.
    RefInTheWay,
    /// The box's refs or index name objects that neither side has.
    MissingObjects,
    /// They name more new objects than can be checked.
    TooManyObjects,
    /// The host changed a database or one of its sidecars, and the box did too.
    Database,
    /// The box has a database's log, but no copy of the main file that it continues.
    LoneLog,
    /// The store was full, and the file ends where a failed write would have left it.
    CutShort,
    /// The user could not make this change on the host.
    Unwritable(Obstacle),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    File,
    Directory,
    Owner,
    ReadOnly,
    MountPoint,
}

impl Conflict {
    /// The same conflict, where it was found with the two sides in each other's places.
    pub fn mirrored(self) -> Self {
        match self {
            Self::HostDeleted => Self::HostChanged,
            Self::HostChanged => Self::HostDeleted,
            other => other,
        }
    }

    /// Whether it is about a repository's refs, HEAD and index as a whole.
    pub fn is_of_repository(self) -> bool {
        matches!(
            self,
            Self::Repository
                | Self::Reftable
                | Self::CheckedOut
                | Self::RefInTheWay
                | Self::MissingObjects
                | Self::TooManyObjects
        )
    }

    /// Whether the box's side must never be taken.
    pub fn admits_only_host(self) -> bool {
        matches!(self, Self::Hidden | Self::LoneLog | Self::Unwritable(_))
            || (self.is_of_repository() && self != Self::Repository)
    }
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Lines => "the host changed the same lines",
            Self::Contents => "the host changed it too, and it cannot be merged by lines",
            Self::TooLarge => "the host changed it too, and a file over 8 MiB cannot be merged",
            Self::BaseLost => "the host changed it too, and the store of bases was full or damaged",
            Self::UndoesHostEdit => "it undoes an edit that the host made during the run",
            Self::Mode => "the host gave it another mode",
            Self::BothAdded => "the host added it too",
            Self::HostDeleted => "the host deleted it",
            Self::HostChanged => "the host changed it",
            Self::Type => "the host has something else in the way",
            Self::NoBase => "the host changed it, or its directory, during the run",
            Self::Unwritable(Obstacle::File) => "it is another user's, and you may not write to it",
            Self::Unwritable(Obstacle::Directory) => "you may not write to its directory",
            Self::Unwritable(Obstacle::Owner) => "only its owner may do that",
            Self::Unwritable(Obstacle::ReadOnly) => "it is on a read-only mount",
            Self::Unwritable(Obstacle::MountPoint) => "it is a mount point",
            Self::Hidden => "it would replace a hidden file",
            Self::Repository => "the host's repository has moved too",
            Self::Reftable => "the host has moved refs too, and reftables do not merge",
            Self::CheckedOut => "it changes a branch that one of your work trees has checked out",
            Self::RefInTheWay => "a ref of yours is in the way of a new one, as feat is of feat/x",
            Self::MissingObjects => {
                "it needs git objects that are damaged, or that `git gc` has pruned"
            }
            Self::TooManyObjects => "it has too many new git objects to check",
            Self::Database => "the host changed this database too",
            Self::LoneLog => "it is a database's log, and may not fit the host's database",
            Self::CutShort => "the box was full or nearly so, and this file looks cut short",
        })
    }
}

/// How a change is applied, in the order in which it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(in crate::changes) enum Role {
    /// Arrives first, and stays even on undo.
    GitObject,
    File,
    /// Refs, HEAD, the index and their logs: all or none, under git's locks.
    GitState,
}

/// The member of a unit that holds the others back.
#[derive(Clone, Debug)]
pub struct Wait {
    pub held: Held,
    /// Absolute.
    pub path: Arc<Path>,
}

/// Few changes have one, and a plan may have a million changes.
#[derive(Clone, Debug)]
pub(in crate::changes) enum OtherName {
    /// Where a renamed file was, and the percentage of it that is unchanged.
    From(Arc<Path>, u8),
    /// Where the box edited the file, which the host has since moved.
    EditedAt(Arc<Path>),
}

#[derive(Clone, Debug)]
pub struct Change {
    /// The staged root on the host.
    pub root: Arc<Path>,
    /// Relative to `root`, as is its other name.
    pub path: Arc<Path>,
    pub kind: Kind,
    pub(in crate::changes) other_name: Option<Box<OtherName>>,
    /// What the host has today, at `old_path`.
    pub old: Option<Side>,
    /// What it would have afterwards. In a conflict, the box's version.
    pub new: Option<Side>,
    pub conflict: Option<Conflict>,
    /// What this is, if the host would run it.
    pub runs_on_host: Option<&'static str>,
    /// What this is, if it deserves a look but is not held.
    pub attention: Option<&'static str>,
    /// Whether `new` includes edits that the host made meanwhile.
    pub merged: bool,
    /// How many leading components of `path` name something that the host's rules ignore.
    pub ignored: Option<u16>,
    /// The index in `ChangePlan::repositories` of the repository whose inert data this is.
    pub repository: Option<usize>,
    /// The index in `ChangePlan::units` of the unit that this is part of.
    pub unit: Option<usize>,
    /// Set if this is held only because its unit is.
    pub waits_for: Option<Box<Wait>>,
    pub(in crate::changes) role: Role,
}

impl Change {
    pub(in crate::changes) fn new(
        root: &Arc<Path>,
        path: &Arc<Path>,
        old: Option<Side>,
        new: Option<Side>,
    ) -> Self {
        let kind = match (&old, &new) {
            (None, _) => Kind::Added,
            (_, None) => Kind::Deleted,
            (Some(old), Some(new)) if old.kind != new.kind => Kind::Type,
            (Some(old), _) if old.is_directory() => Kind::Mode,
            _ => Kind::Modified,
        };
        Self {
            root: root.clone(),
            path: path.clone(),
            kind,
            other_name: None,
            old,
            new,
            conflict: None,
            runs_on_host: None,
            attention: None,
            merged: false,
            ignored: None,
            repository: None,
            unit: None,
            waits_for: None,
            role: Role::File,
        }
    }

    pub(in crate::changes) fn conflicting(self, conflict: Conflict) -> Self {
        let conflict = Some(conflict);
        Self { conflict, ..self }
    }

    /// Whether every side that exists is a directory.
    pub(in crate::changes) fn is_directory(&self) -> bool {
        self.old.iter().chain(&self.new).all(Side::is_directory)
    }

    pub fn held(&self) -> Option<Held> {
        let runs_on_host = self.runs_on_host.map(|_| Held::RunsOnHost);
        self.conflict
            .map(|_| Held::Conflict)
            .or(runs_on_host)
            .or(self.waits_for.as_ref().map(|wait| wait.held))
    }

    /// Whether only a mode changes, in place. A file with other hard links is replaced instead.
    pub(in crate::changes) fn is_mere_chmod(&self) -> bool {
        let links = || {
            let old = self.old.as_ref()?.stored_file()?;
            Some(old.tree.file(&old.path).ok()?.0.metadata().ok()?.nlink())
        };
        self.kind == Kind::Mode && links().is_none_or(|links| links == 1)
    }

    pub fn absolute(&self) -> PathBuf {
        self.root.join(&self.path)
    }

    /// Where a renamed file was.
    pub fn from(&self) -> Option<&Arc<Path>> {
        match self.other_name.as_deref()? {
            OtherName::From(path, _) => Some(path),
            OtherName::EditedAt(_) => None,
        }
    }

    /// The percentage of a renamed file that is unchanged.
    pub fn similarity(&self) -> Option<u8> {
        match self.other_name.as_deref()? {
            OtherName::From(_, similarity) => Some(*similarity),
            OtherName::EditedAt(_) => None,
        }
    }

    pub(in crate::changes) fn edited_at(&self) -> Option<&Arc<Path>> {
        match self.other_name.as_deref()? {
            OtherName::From(..) => None,
            OtherName::EditedAt(path) => Some(path),
        }
    }

    /// Where the host has `old`.
    pub fn old_path(&self) -> &Arc<Path> {
        self.from().unwrap_or(&self.path)
    }

    /// `path`, then its other name if it has one.
    pub fn paths(&self) -> impl Iterator<Item = &Arc<Path>> {
        std::iter::once(&self.path)
            .chain(self.from())
            .chain(self.edited_at())
    }

    /// Whether either name is `place`, an absolute path, or lies beneath it.
    pub fn is_within(&self, place: &Path) -> bool {
        match place.strip_prefix(&self.root) {
            Ok(prefix) => self.paths().any(|path| path.starts_with(prefix)),
            Err(_) => self.root.starts_with(place),
        }
    }

    /// Whether the host's rules ignore a directory above it, and not merely its own name.
    pub(in crate::changes) fn is_in_ignored_directory(&self) -> bool {
        (self.ignored).is_some_and(|depth| usize::from(depth) < self.path.iter().count())
    }

    /// The ignored directory that this folds into, or its own path if only that is ignored.
    pub fn ignored_prefix(&self) -> Option<PathBuf> {
        Some(self.path.components().take(self.ignored?.into()).collect())
    }
}

/// A repository's data counts as one change, however many files it has.
pub fn count<'a>(changes: impl Iterator<Item = &'a Change>) -> usize {
    let (mut files, mut repositories) = (0, BTreeSet::new());
    for change in changes {
        match change.repository {
            Some(repository) => drop(repositories.insert(repository)),
            None => files += 1,
        }
    }
    files + repositories.len()
}

/// Where two kinds share a change, the later names the unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum UnitKind {
    /// A deletion, and the change that has the deleted contents. Most are one renamed `Change`.
    Move,
    Database,
    Virtualenv,
    /// Its refs, HEAD and index; or all of it, if it comes or goes.
    Repository,
    SparseCheckout,
    /// A linked work tree's records, and its directory.
    WorkTree,
}

impl fmt::Display for UnitKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Move => "move",
            Self::Database => "database",
            Self::Virtualenv => "virtualenv",
            Self::Repository => "repository",
            Self::SparseCheckout => "sparse checkout",
            Self::WorkTree => "work tree",
        })
    }
}
