//! What a sync or a rewind did, in full and as the user is told.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::changes::change::Conflict;
use crate::common::stored;
use crate::common::text::count;
use crate::common::tree::Node;
use crate::git::layout::in_git_dir;

const MOST_LISTED: usize = 200;
const MOST_LISTED_BY_REWIND: usize = 50;

#[derive(Debug, Default)]
pub struct Report {
    /// Where the box now has a change of the host's.
    pub brought: Vec<PathBuf>,
    /// Where the box keeps its version and its old base.
    pub conflicts: Vec<(PathBuf, Conflict)>,
    /// The box's files that got nothing but the host's edits, as they were and as they are.
    pub rewritten: Vec<(PathBuf, Node, Node)>,
    pub in_use: Vec<PathBuf>,
    /// Where more is to be done once the host has left them alone for a moment.
    pub unsettled: Vec<PathBuf>,
    pub failed: Vec<(PathBuf, String)>,
}

/// It is small enough for a live run's socket.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    /// How many files were written.
    pub files: usize,
    pub has_git_state: bool,
    /// The first of the paths that could not be.
    pub left: Vec<Left>,
    pub unlisted: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Left {
    #[serde(with = "stored::path")]
    pub path: PathBuf,
    pub reason: String,
    pub kind: LeftKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LeftKind {
    /// Both sides have changed it.
    Conflict,
    /// It is an ignored directory, which no step stores.
    Ignored,
    Failed,
}

impl Summary {
    /// For a rewind. Only the first reason for a path is kept.
    pub(in crate::changes) fn leave(
        &mut self,
        path: &Path,
        reason: impl Into<String>,
        kind: LeftKind,
    ) {
        if self.left.len() == MOST_LISTED_BY_REWIND {
            self.unlisted += 1;
        } else if self.left.iter().all(|left| left.path != path) {
            let (path, reason) = (path.into(), reason.into());
            self.left.push(Left { path, reason, kind });
        }
    }

    /// `2 files and git's state`, or `None` if nothing was written.
    pub fn written(&self) -> Option<String> {
        match (self.files, self.has_git_state) {
            (0, false) => None,
            (0, true) => Some("git's state".to_owned()),
            (files, false) => Some(count(files, "file")),
            (files, true) => Some(format!("{} and git's state", count(files, "file"))),
        }
    }

    /// Adds what a later sync of the same box did.
    pub fn absorb(&mut self, later: Self) {
        self.files += later.files;
        self.has_git_state |= later.has_git_state;
        self.unlisted = self.unlisted.max(later.unlisted);
        let is_known = |new: &Left| self.left.iter().any(|left| left.path == new.path);
        let new: Vec<_> = later.left.into_iter().filter(|it| !is_known(it)).collect();
        self.left.extend(new);
    }
}

impl From<Report> for Summary {
    fn from(report: Report) -> Self {
        let is_git_data = |path: &&PathBuf| in_git_dir(Path::new(""), path);
        let (git, files): (Vec<_>, Vec<_>) = report.brought.iter().partition(is_git_data);
        let left = |path, reason, kind| Left { path, reason, kind };
        let conflicts = report.conflicts.into_iter();
        let conflicts =
            conflicts.map(|(path, it)| left(path, format!("conflict: {it}"), LeftKind::Conflict));
        let in_use = report.in_use.into_iter();
        let in_use =
            in_use.map(|path| left(path, "the run is using it".to_owned(), LeftKind::Failed));
        let failed = report
            .failed
            .into_iter()
            .map(|(path, it)| left(path, it, LeftKind::Failed));
        let mut left: Vec<_> = conflicts.chain(in_use).chain(failed).collect();
        left.sort_by(|a, b| a.path.cmp(&b.path));
        left.dedup_by(|a, b| a.path == b.path);
        Self {
            files: files.into_iter().filter(|path| !path.is_dir()).count(),
            has_git_state: !git.is_empty(),
            unlisted: left.drain(MOST_LISTED.min(left.len())..).count(),
            left,
        }
    }
}
