//! A repository's HEAD in the base, on the host and in the box, which shows which side has moved.

use std::path::{Path, PathBuf};

use super::repository::{Head, Repository, Source};
use super::trees::Trees;
use crate::changes::limits::HASHED_SIZE;
use crate::changes::side::Side;
use crate::changes::upper::Seen;
use crate::git::index_digest;
use crate::git::refs::host_alias;
use crate::git::tree::TreeChange;

pub struct Histories {
    pub base: Head,
    pub host: Head,
    pub own: Head,
    pub has_operation: bool,
    pub box_has_moved: bool,
    /// The host's last commit that the box's files have, if both have moved since. It is empty
    /// if there was none.
    pub fork_point: Option<String>,
}

impl Histories {
    pub fn of(repository: &Repository, trees: &Trees) -> Self {
        let [base, host, own] =
            [Source::Base, Source::Host, Source::Own].map(|it| repository.head(trees, it));
        let has_operation = repository.has_operation(trees);
        let has_stuck_index = || matches!(merged_index(repository, trees), Err(Unmergeable));
        // The host's files and index would not fit the box's commits on that branch.
        let has_moved_hosts_branch = || {
            host.branch.as_ref().is_some_and(|name| {
                let [own, base] =
                    [Source::Own, Source::Base].map(|it| repository.value(trees, it, name));
                own != base && own != host.commit
            })
        };
        let box_has_moved = own != base
            || has_operation
            || (host != base && (has_stuck_index() || has_moved_hosts_branch()));
        let recorded = trees.snapshot.fork_point(&repository.git_dir);
        let fresh =
            (box_has_moved && host != base).then(|| base.commit.clone().unwrap_or_default());
        Self {
            fork_point: recorded.map(str::to_owned).or(fresh),
            base,
            host,
            own,
            has_operation,
            box_has_moved,
        }
    }

    /// Whether the box has this branch checked out with files and an index of its own, so that the
    /// host's moves of it must stay out until the box has merged them.
    pub fn pins(&self, name: &Path, repository: &Repository, trees: &Trees) -> bool {
        let has_merged = || {
            let host = repository.value(trees, Source::Host, name);
            (host.as_ref().zip(self.own.commit.as_ref()))
                .is_some_and(|(host, own)| repository.objects(trees).leads_to(host, own))
        };
        let is_apart = self.box_has_moved && self.own.branch != self.host.branch;
        self.own.branch.as_deref() == Some(name)
            && (self.fork_point.is_some() || (is_apart && !has_merged()))
    }

    /// Whether the box's history has come to contain the host's, and no sync has noticed.
    pub fn have_joined(&self, repository: &Repository, trees: &Trees) -> bool {
        let commits = self.host.commit.as_ref().zip(self.own.commit.as_ref());
        self.fork_point.is_some()
            && self.fork_point != self.host.commit
            && commits.is_some_and(|(host, own)| repository.objects(trees).leads_to(host, own))
    }

    /// What to give `git rebase` in the box, to get the host's commits.
    pub fn upstream(&self) -> Option<PathBuf> {
        match &self.host.branch {
            Some(branch) if self.own.branch.as_ref() == Some(branch) => host_alias(branch),
            Some(branch) => Some(branch.clone()),
            None => self.host.commit.as_ref().map(PathBuf::from),
        }
    }

    /// Whether the box's history has the host's commits since the fork point, which made `changes`.
    pub fn has_caught_up(
        &self,
        repository: &Repository,
        trees: &Trees,
        changes: Option<&[TreeChange]>,
    ) -> bool {
        let objects = repository.objects(trees);
        let (Some(host), Some(own), Some(fork), Some(changes)) = (
            &self.host.commit,
            &self.own.commit,
            &self.fork_point,
            changes,
        ) else {
            return false;
        };
        // A commit that was made from an older index follows the host's, and yet undoes it.
        let is_undone = |it: &TreeChange| objects.tree_entry(own, &it.path) == it.old;
        !self.has_operation
            && host != fork
            && objects.leads_to(host, own)
            && (self.own == self.host || !objects.leads_to(host, fork))
            && !changes.iter().any(is_undone)
    }
}

pub struct Unmergeable;

/// The box's index with the host's changes in it. `None` if it needs none.
pub fn merged_index(
    repository: &Repository,
    trees: &Trees,
) -> Result<Option<Vec<u8>>, Unmergeable> {
    let path = repository.git_dir.join("index");
    if !matches!(trees.seen(&path), Ok(Seen::Own(own)) if own.size <= HASHED_SIZE) {
        return Ok(None);
    }
    let [host, own] = [Source::Host, Source::Own].map(|it| repository.read(trees, it, &path));
    let (host, own) = host.zip(own).ok_or(Unmergeable)?;
    let version = trees.base(&path).and_then(|base| base.version().cloned());
    let is_base = |bytes: &[u8]| {
        (version.as_ref()).is_some_and(|it| it.has_contents_of(&Side::file(0, bytes)))
    };
    if is_base(&host) || index_digest(&own).is_some_and(|it| Some(it) == index_digest(&host)) {
        return Ok(None);
    } else if is_base(&own) {
        return Ok(Some(host));
    }
    let staged = |source| repository.staged(trees, source).ok_or(Unmergeable);
    let (host, own) = (staged(Source::Host)?, staged(Source::Own)?);
    if host == own {
        return Ok(None);
    }
    // Where its base is not stored, `Source::Base` would give the host's.
    if version.is_none_or(|it| it.contents(&trees.contents).is_none()) {
        return Err(Unmergeable);
    }
    match own
        .merged(&staged(Source::Base)?, &host)
        .ok_or(Unmergeable)?
    {
        merged if merged == own => Ok(None),
        merged => merged.to_bytes().map(Some).ok_or(Unmergeable),
    }
}
