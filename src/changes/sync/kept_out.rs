//! A work tree without the host's commits and checkouts, but with its uncommitted edits.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::files::FileSync;
use super::heads::Histories;
use super::hint::Hint;
use super::repository::Repository;
use super::trees::{Incoming, Trees};
use super::writer::Refusal;
use crate::changes::base::base_index::Base;
use crate::changes::limits::{HASHED_SIZE, MERGED_SIZE};
use crate::changes::merge::{is_text, merge};
use crate::changes::side::Side;
use crate::changes::upper::Seen;
use crate::common::error::OrAbsent;
use crate::common::tree::{FileKind, parents};
use crate::git::add::{AddRules, Conversion, MAX_RULES};
use crate::git::tree::{TreeChange, TreeEntry};
use crate::git::{Config, WorkTree, read_host_file};

pub struct KeptOut {
    pub fork_point: String,
    top: PathBuf,
    /// From the fork point to the host's HEAD, by path. `None` if git's objects cannot tell, and
    /// then all of the host's changes stay out.
    changes: Option<Vec<TreeChange>>,
    own_commit: Option<String>,
    /// Those that only the host's commits brought.
    new_directories: BTreeSet<PathBuf>,
}

impl KeptOut {
    pub fn since(
        fork: &str,
        repository: &Repository,
        histories: &Histories,
        trees: &Trees,
    ) -> Self {
        let from = Some(fork).filter(|commit| !commit.is_empty());
        let diff = |host: &String| repository.objects(trees).tree_diff(from, host);
        let mut changes = histories.host.commit.as_ref().and_then(diff);
        if let Some(changes) = &mut changes {
            let is_gitlink = |entry: &TreeEntry| entry.mode == TreeEntry::GITLINK;
            changes.retain(|it| !it.old.iter().chain(&it.new).any(is_gitlink));
            changes.sort_by(|a, b| a.path.cmp(&b.path));
        }
        let added = changes.iter().flatten().filter(|it| it.old.is_none());
        let mut directories: BTreeSet<_> = added.flat_map(|it| parents(&it.path)).collect();
        let boxs = [from, histories.own.commit.as_deref()];
        let objects = repository.objects(trees);
        directories.retain(|path| {
            (boxs.iter().flatten()).all(|commit| objects.tree_entry(commit, path).is_none())
        });
        Self {
            new_directories: (directories.iter().map(|it| repository.top.join(it))).collect(),
            fork_point: fork.to_owned(),
            top: repository.top.clone(),
            changes,
            own_commit: histories.own.commit.clone(),
        }
    }

    pub fn changes(&self) -> Option<&[TreeChange]> {
        self.changes.as_deref()
    }

    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        (self.changes.iter().flatten()).map(|change| self.top.join(&change.path))
    }

    fn change_at(&self, path: &Path) -> Option<&TreeChange> {
        let (changes, name) = (self.changes()?, path.strip_prefix(&self.top).ok()?);
        let found = changes.binary_search_by(|change| (*change.path).cmp(name));
        found.ok().map(|index| &changes[index])
    }

    /// The entries that the fork point has, where the box's own commits have them too.
    pub fn unchanged_by_the_box(
        &self,
        repository: &Repository,
        trees: &Trees,
    ) -> impl Iterator<Item = (&Path, Option<&TreeEntry>)> {
        let objects = repository.objects(trees);
        let own = |path| objects.tree_entry(self.own_commit.as_deref()?, path);
        let changes = self.changes.iter().flatten();
        let unchanged = changes.filter(move |change| own(&change.path) == change.old);
        unchanged.map(|change| (&*change.path, change.old.as_ref()))
    }

    pub fn bears_on(&self, path: &Path) -> bool {
        self.changes.is_none()
            || self.change_at(path).is_some()
            || self.new_directories.contains(path)
    }

    /// What the box is to have of the host's at `path`. `None` if that cannot be told.
    pub fn incoming(
        &self,
        path: &Path,
        repository: &Repository,
        trees: &Trees,
    ) -> io::Result<Option<Incoming>> {
        let base = trees.base(path).and_then(|base| trees.recall(base));
        let Some(change) = self.change_at(path) else {
            return Ok(base);
        };
        let host = trees
            .record_host(path)?
            .side
            .filter(|it| !it.is_directory());
        let like = host
            .as_ref()
            .or(base.as_ref().and_then(|it| it.side.as_ref()));
        let file = |entry: Option<&TreeEntry>| checked_out(entry, like, repository, trees);
        let commit = self.own_commit.as_deref();
        let own = commit.and_then(|it| repository.objects(trees).tree_entry(it, &change.path));
        let (Some(forked), Some(committed), Some(own)) = (
            file(change.old.as_ref()),
            file(change.new.as_ref()),
            file(own.as_ref().filter(|it| !it.is_directory())),
        ) else {
            return Ok(base);
        };
        // Git has another form of such a file. Its filter passes LFS's pointers through.
        if !is_same(&host, &committed) && !is_pointer(&forked) && self.is_filtered(&change.path) {
            return Ok(base);
        }
        let start = match &base {
            // What the box has committed is its own, and is not taken away again.
            Some(base) if !is_same(&own, &forked) && includes(&own, &base.side, &forked) => {
                base.side.clone()
            }
            Some(base) if is_pointer(&forked) && base.side.is_some() => base.side.clone(),
            None if trees.seen(path)? == Seen::Host => own,
            _ => forked,
        };
        let side = match is_same(&host, &committed) {
            true => start,
            false => rebase(&committed, &host, &start).unwrap_or(start),
        };
        Ok(Some(match base {
            Some(base) if is_same(&base.side, &side) => base,
            _ => trees.record_made(path, side),
        }))
    }

    fn is_filtered(&self, name: &Path) -> bool {
        let read = |name: &Path| read_host_file(&self.top.join(name), MAX_RULES);
        WorkTree::at(&self.top).is_some_and(|work_tree| {
            AddRules::new(&work_tree, &Config::of(&work_tree), &read).conversion(name)
                == Conversion::Filter
        })
    }

    /// Hides the directories that only the host's commits brought, once they show nothing.
    pub fn hide_new_directories(&self, sync: &mut FileSync) {
        for path in self.new_directories.iter().rev() {
            if sync.trees.seen(path).is_ok_and(|it| it != Seen::Nothing) {
                let nothing = sync.trees.record_made(path, None);
                // One with anything in it stays.
                if let Err(Refusal::Failed(error)) = sync.bring(path, Hint::default(), &nothing) {
                    log::debug!("a directory of the host's commits stays in sight: {error}");
                }
            }
        }
    }

    /// For once the box has the host's commits: each file that git wrote from them has them as
    /// its base, so that what the agent resolved is no conflict again.
    pub fn adopt(&self, sync: &mut FileSync, repository: &Repository) {
        for change in self.changes.iter().flatten() {
            let (trees, path) = (&*sync.trees, self.top.join(&change.path));
            let Some(seen) = trees
                .seen(&path)
                .or_absent(&path)
                .filter(|seen| *seen != Seen::Host)
            else {
                continue;
            };
            let (Ok(own), Ok(host)) = (trees.own_side(&path, seen), trees.record_host(&path))
            else {
                continue;
            };
            let like = host.side.as_ref().or(own.as_ref());
            let committed = match checked_out(change.new.as_ref(), like, repository, trees) {
                _ if is_same(&own, &host.side) => host.base,
                Some(side) => trees.record_made(&path, side).base,
                None => continue,
            };
            let forked = || {
                let side = checked_out(change.old.as_ref(), like, repository, trees);
                side.map_or(Base::Unknown, |side| trees.record_made(&path, side).base)
            };
            let base = trees.base(&path).filter(|it| !matches!(it, Base::Unknown));
            if sync.builds_on(&path, own.as_ref(), base.unwrap_or_else(forked), &committed) {
                sync.trees.snapshot.set(&path, None);
                sync.trees.snapshot.advance(&path, committed, Vec::new());
            }
        }
    }
}

/// A tree's entry as a file, with the line ends and permissions of `like`. The outer `None` is for
/// a blob that cannot be read.
fn checked_out(
    entry: Option<&TreeEntry>,
    like: Option<&Side>,
    repository: &Repository,
    trees: &Trees,
) -> Option<Option<Side>> {
    let Some(entry) = entry else {
        return Some(None);
    };
    let mut bytes = repository.objects(trees).blob(&entry.id, HASHED_SIZE)?;
    if entry.mode == TreeEntry::SYMLINK {
        return Some(Some(Side::of_bytes(FileKind::Symlink, 0o777, bytes)));
    }
    let like = like.filter(|like| like.kind == FileKind::File);
    let text = like.and_then(|like| like.snapshot(MERGED_SIZE));
    let has_crlf =
        text.is_some_and(|it| is_text(&it) && memchr::memmem::find(&it, b"\r\n").is_some());
    if has_crlf && is_text(&bytes) && !bytes.contains(&b'\r') {
        bytes = bytes
            .split(|&c| c == b'\n')
            .collect::<Vec<_>>()
            .join(&b"\r\n"[..]);
    }
    let mode = like.map_or(0o644, |like| like.mode);
    let mode = match (entry.mode == TreeEntry::EXECUTABLE, mode & 0o100 != 0) {
        (true, false) => mode | (mode & 0o444) >> 2,
        (false, true) => mode & !0o111,
        _ => mode,
    };
    Some(Some(Side::file(mode, bytes)))
}

fn is_same(a: &Option<Side>, b: &Option<Side>) -> bool {
    Side::are_same(a.as_ref(), b.as_ref())
}

fn is_pointer(side: &Option<Side>) -> bool {
    let bytes = side.as_ref().and_then(|side| side.snapshot(1024));
    bytes.is_some_and(|bytes| bytes.starts_with(b"version https://git-lfs."))
}

/// `onto`, with the edit that leads `from` one version `to` another. `None` if they clash.
fn rebase(from: &Option<Side>, to: &Option<Side>, onto: &Option<Side>) -> Option<Option<Side>> {
    let text = |side: &Option<Side>| {
        (side.as_ref().filter(|it| it.kind == FileKind::File))?.snapshot(MERGED_SIZE)
    };
    let merged = merge(&text(from)?, &text(to)?, &text(onto)?).filter(|it| it.is_clean)?;
    Some(Some(Side::file(onto.as_ref()?.mode, merged.text)))
}

/// Whether `whole` has the edit that leads from `origin` to `edited`, and that is any.
fn includes(whole: &Option<Side>, edited: &Option<Side>, origin: &Option<Side>) -> bool {
    let has_edit = || rebase(origin, edited, whole).is_some_and(|it| is_same(&it, whole));
    !is_same(edited, origin) && (is_same(whole, edited) || has_edit())
}
