//! The host's work trees may have changed branch since the box last saw them. Each one's HEAD,
//! branch and index must still agree after a commit, or its next git commit would undo work.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Repository;
use super::ref_changes::value_of;
use crate::changes::base::version::Digest;
use crate::changes::change::{Change, Conflict};
use crate::changes::limits::MERGED_SIZE;
use crate::changes::plan::scan_upper::UpperScan;
use crate::changes::side::Side;
use crate::common::tree::is_top;
use crate::git::layout::{WORK_TREES, records_with_head};
use crate::git::{GitFiles, refs};

pub struct Checkouts<'a> {
    scan: &'a UpperScan,
    git_dir: &'a Path,
    repository: &'a Repository,
    host_refs: BTreeMap<PathBuf, String>,
    work_trees: Vec<Checkout>,
}

/// One of the host's work trees. Each value is a branch's full name, or an object id.
struct Checkout {
    /// Where its HEAD and index are, within the git directory.
    records: PathBuf,
    on_host: PathBuf,
    /// What runs last saw there, or have put there.
    in_box: PathBuf,
    is_switched: bool,
}

impl Checkout {
    fn after_commit(&self) -> &Path {
        match self.is_switched {
            true => &self.in_box,
            false => &self.on_host,
        }
    }
}

impl<'a> Checkouts<'a> {
    pub fn of(scan: &'a UpperScan, git_dir: &'a Path, repository: &'a Repository) -> Self {
        let host_refs = scan.host_git_dir(git_dir).refs();
        let checkout = |(name, value): (&PathBuf, &String)| {
            let records = records_with_head(name)?;
            let head = git_dir.join(name);
            let is_bare = !matches!(scan.host_node(&head.with_file_name("index")), Ok(Some(_)));
            if is_bare || scan.item(&head).is_some_and(|item| item.boxed.is_none()) {
                return None;
            }
            let switched = match records.strip_prefix(WORK_TREES) {
                Ok(linked) => (repository.linked_heads.iter())
                    .find_map(|(of, head)| (of == linked).then_some(head)),
                Err(_) => repository.head.as_ref(),
            };
            // A reftable's HEAD is only a placeholder.
            let seen = scan
                .head_as_seen(&head)
                .filter(|_| !repository.has_reftable);
            let seen = seen.as_ref().and_then(value_of);
            Some(Checkout {
                records: records.to_owned(),
                on_host: target(value),
                in_box: target(switched.or(seen.as_ref()).unwrap_or(value)),
                is_switched: switched.is_some(),
            })
        };
        Self {
            work_trees: host_refs.iter().filter_map(checkout).collect(),
            scan,
            git_dir,
            repository,
            host_refs,
        }
    }

    /// The files that the answers here rest on, relative to the root.
    pub fn heads(&self) -> impl Iterator<Item = Arc<Path>> {
        (self.work_trees.iter()).map(|it| self.file_of(it, "HEAD"))
    }

    /// Why the box's refs, HEAD and index cannot be written, if that is so.
    pub fn conflict(&self) -> Option<Conflict> {
        let any =
            |check: fn(&Self, &Checkout) -> bool| self.work_trees.iter().any(|it| check(self, it));
        match () {
            () if self.has_clash() => Some(Conflict::RefInTheWay),
            () if any(Self::loses_its_branch) || any(Self::takes_anothers_branch) => {
                Some(Conflict::CheckedOut)
            }
            () if any(Self::leaves_hosts_commits) || self.outdated_branches().next().is_some() => {
                Some(Conflict::Repository)
            }
            () => None,
        }
    }

    /// Where the host has left the branch that the box committed on, the box's index belongs with
    /// the HEAD that the box had. So that HEAD is part of the box's side, in a conflict.
    pub fn abandoned_heads(&self) -> impl Iterator<Item = Change> {
        let is_abandoned = |it: &&Checkout| {
            it.after_commit() != it.in_box && self.moves(&it.in_box) && self.was_used(it)
        };
        (self.work_trees.iter().filter(is_abandoned)).filter_map(|it| {
            let (tree, path) = (&self.scan.host, self.file_of(it, "HEAD"));
            let host = Side::stored(tree, &path, self.scan.host_node(&path).ok()??).ok();
            let change = Change::new(&tree.path, &path, host, self.scan.head_as_seen(&path));
            Some(change.conflicting(Conflict::Repository))
        })
    }

    /// Each branch that the box checked out and the host has since moved or deleted, with the
    /// commit that the box has.
    pub fn outdated_branches(&self) -> impl Iterator<Item = (PathBuf, String)> {
        let switched = (self.work_trees.iter()).filter(|it| {
            it.is_switched && it.in_box.starts_with("refs") && !self.moves(&it.in_box)
        });
        let found = switched.filter_map(|it| Some((it.in_box.clone(), self.switched_at(it)?)));
        found.filter(|(branch, id)| self.host_refs.get(branch) != Some(id))
    }

    /// Git cannot have both `feat` and `feat/x`.
    fn has_clash(&self) -> bool {
        let updates = &self.repository.refs;
        let is_deleted = |name: &Path| updates.iter().any(|it| it.name == name && it.new.is_none());
        let mut new = updates
            .iter()
            .filter(|it| it.old.is_none() && it.new.is_some());
        new.any(|update| {
            let later = self
                .host_refs
                .range(update.name.clone()..)
                .map(|(name, _)| &**name);
            let beneath = later.take_while(|name| name.starts_with(&update.name));
            let above = (update.name.ancestors()).filter(|it| self.host_refs.contains_key(*it));
            (beneath.chain(above)).any(|name| name != update.name && !is_deleted(name))
        })
    }

    /// Whether the box moved or deleted its branch from elsewhere, which git would have refused.
    fn loses_its_branch(&self, checkout: &Checkout) -> bool {
        let branch = checkout.after_commit();
        let is_own_work = branch == checkout.in_box && self.was_used(checkout);
        let rebased = ["rebase-merge/head-name", "rebase-apply/head-name"].into_iter();
        let mut rebased = rebased.filter_map(|name| {
            let is_hosts = self.scan.item(&self.file_of(checkout, name)).is_none();
            let host = self.scan.host_git_dir(self.git_dir);
            let text = host
                .read(&checkout.records.join(name))
                .filter(|_| is_hosts)?;
            String::from_utf8(text).ok()
        });
        (self.moves(branch) && !is_own_work) || rebased.any(|it| self.moves(it.trim().as_ref()))
    }

    fn takes_anothers_branch(&self, checkout: &Checkout) -> bool {
        let mut others = self.work_trees.iter().filter(|it| !it.is_switched);
        checkout.is_switched
            && checkout.in_box.starts_with("refs")
            && others.any(|other| other.on_host == checkout.in_box)
    }

    /// Whether the box's HEAD would come to lie over an index that the host has made for other commits.
    fn leaves_hosts_commits(&self, checkout: &Checkout) -> bool {
        let commit_of = |head: &Path| {
            let detached = head.to_str().filter(|it| refs::is_id(it));
            (self.host_refs.get(head).map(String::as_str))
                .or(detached)
                .map(str::to_owned)
        };
        let own = || match (self.repository.refs.iter()).find(|it| it.name == checkout.in_box) {
            Some(update) => update.new.clone(),
            None => commit_of(&checkout.in_box),
        };
        let has_newer_index = || {
            let index = self
                .scan
                .host_git_dir(self.git_dir)
                .index(&checkout.records.join("index"));
            let base = self.scan.base_of_index(&self.file_of(checkout, "index"));
            (base.zip(index)).is_some_and(
                |(base, it)| matches!(base, Digest::Index(base) if base != it.digest()),
            )
        };
        checkout.is_switched && own() != commit_of(&checkout.on_host) && has_newer_index()
    }

    /// The commit at which the box checked out a branch, by git's own log.
    fn switched_at(&self, checkout: &Checkout) -> Option<String> {
        let log = self.scan.item(&self.file_of(checkout, "logs/HEAD"))?;
        let text = self.scan.box_side(log)?.snapshot(MERGED_SIZE)?;
        let last = text.trim_ascii_end().rsplit(|&c| c == b'\n').next()?;
        let is_of_switch = last.ends_with(checkout.in_box.file_name()?.as_encoded_bytes());
        refs::parse(last.split(|&c| c == b' ').nth(1).filter(|_| is_of_switch)?)
    }

    fn moves(&self, branch: &Path) -> bool {
        branch.starts_with("refs/heads") && self.repository.refs.iter().any(|it| it.name == branch)
    }

    /// Whether git may have been at work in it inside the box. Other work trees are only stubs there.
    fn was_used(&self, checkout: &Checkout) -> bool {
        const TRACES: [&str; 5] = [
            "index",
            "logs/HEAD",
            "COMMIT_EDITMSG",
            "ORIG_HEAD",
            "reftable/tables.list",
        ];
        let is_staged = is_top(&checkout.records) && !is_top(self.git_dir);
        is_staged
            || (TRACES.iter()).any(|name| self.scan.item(&self.file_of(checkout, name)).is_some())
    }

    fn file_of(&self, checkout: &Checkout, name: &str) -> Arc<Path> {
        self.git_dir.join(&checkout.records).join(name).into()
    }
}

fn target(value: &str) -> PathBuf {
    value.strip_prefix("ref: ").unwrap_or(value).into()
}
