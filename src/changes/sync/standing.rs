//! Whether a box follows the host, and how far behind it is.

use std::path::PathBuf;

use super::heads::Histories;
use super::hint::Hints;
use super::idle::{find_changed, has_git_data};
use super::pass::{Repositories, add_former_contents};
use super::repository::Source;
use super::trees::Trees;
use crate::changes::side::Side;
use crate::common::error::{OrAbsent, Result};
use crate::overlay::StagedBox;

#[derive(Debug, Default)]
pub struct Standing {
    pub follows: bool,
    /// The files that the host has changed since a box that does not follow last had them.
    pub files_behind: usize,
    /// The host's commits that the box's HEAD lacks, and will not get by following.
    pub commits_behind: usize,
    /// What to give `git rebase` in the box, once both have moved and it has the host's refs.
    pub upstream: Option<PathBuf>,
    /// Where the box's own commits begin, if the host has amended or dropped what came before.
    pub rewritten_fork: Option<String>,
    pub has_diverged: bool,
}

impl Standing {
    /// Changes nothing.
    pub fn of(staged: &StagedBox) -> Result<Self> {
        let mut standing = Self {
            follows: staged.follows(),
            ..Self::default()
        };
        // Opening the trees reads every base, which is dear in a large box.
        if standing.follows && !has_git_data(staged) {
            return Ok(standing);
        }
        let mut trees = Trees::open(staged)?;
        if !trees.follows {
            let mut changed = find_changed(staged, &mut trees, &[])?;
            add_former_contents(&trees, &mut changed);
            let is_behind = |path: &&PathBuf| differs(&trees, path).unwrap_or_default();
            standing.files_behind = changed.keys().filter(is_behind).count();
        }
        for repository in Repositories::of(&trees, &Hints::new()).all {
            if trees.follows && !repository.is_touched(&trees) {
                continue;
            }
            let histories = Histories::of(&repository, &trees);
            standing.has_diverged = histories.fork_point.is_some() && histories.box_has_moved;
            // A box that does not follow has the host's refs as of its last sync.
            let is_current = |name: &PathBuf| {
                trees.follows
                    || histories.host.branch.is_none()
                    || repository.value(&trees, Source::Own, name) == histories.host.commit
            };
            // The HEAD of a host that is rebasing is about to be left behind.
            let is_current = |name: &PathBuf| is_current(name) && !repository.is_host_busy(&trees);
            standing.upstream =
                (histories.upstream()).filter(|name| standing.has_diverged && is_current(name));
            if let Some(host) = &histories.host.commit
                && (standing.has_diverged || !trees.follows)
            {
                let objects = repository.objects(&trees);
                standing.rewritten_fork = histories.fork_point.clone().filter(|fork| {
                    let own = histories.own.commit.as_ref();
                    histories.own.branch == histories.host.branch
                        && own.is_some_and(|own| objects.leads_to(fork, own))
                        && !objects.leads_to(fork, host)
                });
                let own = Vec::from_iter(histories.own.commit.clone());
                standing.commits_behind = objects.history(host, &own).count;
            }
        }
        Ok(standing)
    }
}

fn differs(trees: &Trees, path: &std::path::Path) -> Option<bool> {
    let (root, within) = trees.locate(path)?;
    let (base, host) = (trees.base(path)?, trees.host_node(path).or_absent(path)?);
    let mut nodes = host.into_iter().chain(base.version().map(|it| it.node));
    let side = host.map(|node| Side::stored(&root.host, &within.into(), node));
    Some(
        !root.is_git_data(within)
            && nodes.any(|node| !node.is_directory())
            && !base.matches(side.transpose().ok()?.as_ref()),
    )
}
