//! What a box's commits hold, which need not be what its files do.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::repository::work_tree_of;
use crate::changes::change::{Change, Kind};
use crate::changes::plan::ChangePlan;
use crate::changes::plan::git::RefUpdate;
use crate::changes::plan::git::soundness::objects_of;
use crate::changes::side::Side;
use crate::common::error::{Error, Result};
use crate::common::text::show;
use crate::common::tree::FileKind;
use crate::git::log::Log;
use crate::git::tree::{TreeChange, TreeEntry};
use crate::git::{GitFiles, Objects, config_values, refs};

/// Enough to tell the box's commits from the host's, and quick to read.
const COMPARED_TIPS: usize = 200;
const MAX_BLOB: u64 = 64 << 20;

/// The commits that one repository would gain.
pub struct BoxCommits<'a> {
    /// The top of its work tree, or the git directory if it has none.
    pub top: Arc<Path>,
    pub objects: Objects,
    pub log: Log,
    pub updates: Vec<&'a RefUpdate>,
    /// Whether the box made it within the project, as a clone of something else.
    is_nested_and_new: bool,
}

/// Where the commits say more than the diff does.
#[derive(Default)]
pub struct OnlyInCommits {
    /// Absolute and sorted.
    pub paths: Vec<PathBuf>,
    /// Whether some commits were too many, too large or too damaged to read.
    pub is_incomplete: bool,
}

impl ChangePlan {
    pub fn commits(&self) -> impl Iterator<Item = BoxCommits<'_>> {
        (0..self.repositories.len()).filter_map(|index| self.commits_in(index))
    }

    fn commits_in(&self, index: usize) -> Option<BoxCommits<'_>> {
        let brings_commits = |update: &&RefUpdate| {
            update.new.as_deref().is_some_and(refs::is_id)
                && !update.name.starts_with("refs/remotes")
        };
        let repository = &self.repositories[index];
        let updates: Vec<_> = repository.refs.iter().filter(brings_commits).collect();
        updates.first()?;
        let (root, path) = &self.git_dirs[index];
        let scan = &self.roots[*root].scan;
        let host = scan.host_git_dir(path);
        let host_refs = host.refs();
        // As in `status`: a branch that moved is told from where it was; a new one, from every other.
        let has_new = updates.iter().any(|update| update.old.is_none());
        let current = host_refs
            .get(Path::new("HEAD"))
            .into_iter()
            .flat_map(|head| {
                head.strip_prefix("ref: ")
                    .map_or(Some(head), |name| host_refs.get(Path::new(name)))
            });
        let others = host_refs.iter().filter(|(name, _)| {
            has_new && (name.starts_with("refs/heads") || name.starts_with("refs/remotes"))
        });
        let known = (updates.iter().filter_map(|update| update.old.as_ref()))
            .chain(current)
            .chain(others.map(|(_, value)| value).take(COMPARED_TIPS));
        let known: Vec<_> = known.filter(|value| refs::is_id(value)).cloned().collect();
        let tips: Vec<_> = updates
            .iter()
            .filter_map(|update| update.new.clone())
            .collect();
        let [objects, _] = objects_of(scan, path);
        let top = self.top_of(&repository.git_dir, &host);
        Some(BoxCommits {
            log: objects.log(&tips, &known),
            is_nested_and_new: host_refs.is_empty() && top != self.project,
            top: top.into(),
            objects,
            updates,
        })
    }

    fn top_of(&self, git_dir: &Path, host: &dyn GitFiles) -> PathBuf {
        let projects = work_tree_of(self).filter(|found| found.common_dir == git_dir);
        let beside = || {
            Some(
                git_dir
                    .parent()
                    .filter(|_| git_dir.ends_with(".git"))?
                    .to_owned(),
            )
        };
        let of_submodule = || {
            let named = config_values(&host.read("config".as_ref())?, "core.worktree").pop()?;
            git_dir.join(OsStr::from_bytes(&named)).canonicalize().ok()
        };
        (projects.map(|found| found.top).or_else(beside))
            .or_else(of_submodule)
            .unwrap_or_else(|| git_dir.to_owned())
    }

    /// The paths that some new commit changes, and that have no pending change.
    pub fn only_in_commits(&self) -> OnlyInCommits {
        let (mut paths, mut is_incomplete) = (BTreeSet::new(), false);
        for commits in self.commits().filter(|commits| !commits.is_nested_and_new) {
            let BoxCommits {
                objects, log, top, ..
            } = &commits;
            // A merge can drop the host's work, though it differs in nothing from its first parent.
            let overall = commits.updates.iter().filter_map(|update| {
                let (old, new) = (update.old.as_deref()?, update.new.as_deref()?);
                let advances = update.name.starts_with("refs/heads") && objects.leads_to(old, new);
                advances.then(|| objects.tree_diff(Some(old), new))
            });
            is_incomplete |= log.capped;
            for changes in log
                .entries
                .iter()
                .map(|entry| objects.changes_of(entry))
                .chain(overall)
            {
                let Some(changes) = changes else {
                    is_incomplete = true;
                    break;
                };
                // The diff shows a submodule by its files.
                let is_shown = |change: &&TreeChange| {
                    let place = top.join(&change.path);
                    (change.old.iter().chain(&change.new)).all(|it| it.mode == TreeEntry::GITLINK)
                        && self.changes.iter().any(|it| it.is_within(&place))
                };
                let unshown = changes.iter().filter(|change| !is_shown(change));
                paths.extend(unshown.map(|change| top.join(&change.path)));
            }
        }
        if !paths.is_empty() {
            for change in &self.changes {
                for path in change.paths() {
                    paths.remove(&change.root.join(path));
                }
            }
        }
        OnlyInCommits {
            paths: paths.into_iter().collect(),
            is_incomplete,
        }
    }
}

impl BoxCommits<'_> {
    /// One path of a commit, in the form that `diff` prints. A submodule reads as git prints it.
    pub fn as_change(&self, change: &TreeChange) -> Result<Change> {
        let side = |entry: &TreeEntry| -> Result<Side> {
            let bytes = match entry.mode {
                TreeEntry::GITLINK => Some(format!("Subproject commit {}\n", entry.id).into()),
                _ => self.objects.blob(&entry.id, MAX_BLOB),
            };
            let unread = || {
                let name = show(&change.path);
                Error::new(format!(
                    "cannot read a commit's {name}: it is missing, or over 64 MiB"
                ))
            };
            let mut side = Side::file(entry.mode & 0o777, bytes.ok_or_else(unread)?);
            if entry.mode == TreeEntry::SYMLINK {
                side.kind = FileKind::Symlink;
            }
            Ok(side)
        };
        let [old, new] =
            [&change.old, &change.new].map(|entry| entry.as_ref().map(side).transpose());
        let mut found = Change::new(&self.top, &change.path.as_path().into(), old?, new?);
        let [old_id, new_id] = [&change.old, &change.new].map(|entry| Some(&entry.as_ref()?.id));
        if found.kind == Kind::Modified && old_id == new_id {
            found.kind = Kind::Mode;
        }
        Ok(found)
    }
}
