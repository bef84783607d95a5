//! The changes within one git directory, which does not merge file by file.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::checkouts::Checkouts;
use super::ref_changes::{RefChanges, value_of};
use super::reftable_changes::{self, is_in_shared_stack};
use super::soundness::{BoxGitDir, hold_unsound};
use super::stale::hold_stale_commits;
use super::{RefUpdate, Repository};
use crate::changes::base::version::{BaseContents, Digest};
use crate::changes::change::{Change, Conflict, Role};
use crate::changes::limits::MERGED_SIZE;
use crate::changes::plan::resolve::resolve;
use crate::changes::plan::scan_upper::{Item, UpperScan};
use crate::changes::side::Side;
use crate::common::error::OrLog;
use crate::common::tree::{FileKind, Node, is_top, split};
use crate::git::layout::{
    Class, OPERATION, UNKNOWN, WORK_TREES, classify, has_incidental_directories, loose_object_id,
};
use crate::git::{GitFiles, Index, Objects, refs, reftable};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Existing,
    /// Made by the box under the name `.git`.
    New,
    /// Made by the box under another name. It gets no folding, or a run could hide any file by
    /// putting a HEAD beside it.
    NewBare,
    /// Deleted by the box, and perhaps made anew.
    Deleted,
}

pub struct GitDir {
    /// Relative to the root.
    pub path: Arc<Path>,
    standing: Standing,
}

/// What one git directory adds to an outline.
pub struct Resolved {
    pub changes: Vec<Change>,
    pub repository: Repository,
    pub consulted: Vec<(Arc<Path>, Option<Node>)>,
}

impl GitDir {
    /// `path` as a git directory, if git would take it for one on either side.
    pub fn recognise(scan: &UpperScan, path: &Arc<Path>) -> Option<Self> {
        let item = scan.item(path);
        let may_be_on_host = item.is_none_or(|item| item.host.is_some());
        let on_host =
            |name: &str| may_be_on_host && matches!(scan.host_node(&path.join(name)), Ok(Some(_)));
        let in_box = |name: &str| match scan.item(&path.join(name)) {
            Some(item) => item.boxed.is_some(),
            None => on_host(name),
        };
        let has_shape = |has: &dyn Fn(&str) -> bool| {
            has("HEAD") && (has("commondir") || (has("objects") && has("refs")))
        };
        let standing = match has_shape(&on_host) {
            true if in_box("HEAD") && !item.is_some_and(|item| item.record.sealed) => {
                Standing::Existing
            }
            true => Standing::Deleted,
            false if path.ends_with(".git") => Standing::New,
            false if !has_shape(&in_box) => return None,
            false
                if scan
                    .host
                    .path
                    .iter()
                    .chain(&**path)
                    .any(|name| name == ".git") =>
            {
                Standing::New
            }
            false => Standing::NewBare,
        };
        let path = path.clone();
        Some(Self { path, standing })
    }

    pub fn is_deleted(&self) -> bool {
        self.standing == Standing::Deleted
    }

    /// Whether another git directory can start at `path`, which lies within this one.
    pub fn may_hold_another(&self, path: &Path) -> bool {
        self.standing == Standing::NewBare
            || (path.strip_prefix(&self.path)).is_ok_and(|rest| {
                rest.starts_with("modules")
                    || (rest.starts_with("worktrees")
                        && rest.iter().nth(2).is_some_and(|name| name == "modules"))
            })
    }

    /// `index` is the place that the repository will have in the plan.
    pub fn resolve(
        &self,
        scan: &UpperScan,
        items: &[&Item],
        base_contents: &BaseContents,
        index: usize,
    ) -> Resolved {
        let mut changes = Vec::new();
        let (mut ref_names, mut stacks) = (BTreeSet::new(), Vec::new());
        let inert = |change, role| Change {
            repository: Some(index),
            role,
            ..change
        };
        let host_objects = LazyCell::new(|| Objects::of([&scan.host], &self.path));
        // Committed under a live run, and since moved by the host's `git gc`.
        let was_packed = |name: &Path, item: &Item| {
            item.record.committed_live
                && loose_object_id(name).is_some_and(|id| host_objects.contains(&id))
        };
        for item in items {
            let name = item.path().strip_prefix(&self.path).unwrap_or(item.path());
            let plain = || resolve(scan, item, base_contents);
            let held = |what| {
                plain().map(|change| Change {
                    runs_on_host: Some(what),
                    ..change
                })
            };
            changes.extend(match (self.standing, self.class_of(scan, item, name)) {
                (Standing::Deleted, _) => held("part of a repository that the box deleted"),
                (_, Class::Active(what)) => held(what),
                (Standing::NewBare, _) => plain(),
                (_, Class::Local) | (Standing::Existing, Class::PackedRefs) => None,
                (Standing::Existing, Class::State) if is_in_shared_stack(scan, item.path()) => {
                    stacks.extend(name.ends_with(reftable::LIST).then_some((name, item)));
                    None
                }
                (_, Class::Ref) => {
                    ref_names.insert(name.to_owned());
                    None
                }
                // A new repository is undone whole, objects and all.
                (Standing::New, Class::Object) => {
                    object(scan, item).map(|new| inert(new, Role::File))
                }
                (_, Class::Object) if was_packed(name, item) => None,
                (_, Class::Object) => object(scan, item).map(|new| inert(new, Role::GitObject)),
                (_, class) => state(scan, item, class, base_contents)
                    .map(|change| inert(change, Role::GitState)),
            });
        }
        let mut repository = Repository {
            git_dir: scan.host.path.join(&self.path).components().collect(),
            refs: Vec::new(),
            head: None,
            linked_heads: Vec::new(),
            outdated_branches: BTreeMap::new(),
            index_changed: false,
            held: false,
            has_reftable: scan.view(&self.path.join(reftable::LIST).into()).is_some(),
            unsound: BTreeSet::new(),
        };
        let mut consulted = Vec::new();
        if matches!(self.standing, Standing::Existing | Standing::New) {
            summarize(&changes, &self.path, &mut repository);
            let found = RefChanges::find(
                scan,
                base_contents,
                &self.path,
                ref_names,
                self.standing == Standing::New,
            );
            changes.extend(
                found
                    .changes
                    .into_iter()
                    .map(|change| inert(change, Role::GitState)),
            );
            repository.refs.extend(found.updates);
            hold_stale_commits(scan, &self.path, &mut repository.refs);
            consulted = found.consulted;
        }
        for (name, item) in stacks {
            let (files, updates) =
                reftable_changes::compare(scan, item, base_contents).unwrap_or_default();
            changes.extend(files.into_iter().map(|file| inert(file, Role::GitState)));
            for update in updates {
                if update.name == Path::new("HEAD") {
                    update
                        .new
                        .iter()
                        .for_each(|value| note_head(&mut repository, name, value));
                } else {
                    repository.refs.push(update);
                }
            }
        }
        let has_state = changes.iter().any(|it| it.role == Role::GitState);
        if self.standing == Standing::Existing && has_state {
            let checkouts = Checkouts::of(scan, &self.path, &repository);
            let heads: Vec<_> = checkouts.abandoned_heads().collect();
            let conflict = checkouts.conflict();
            consulted.extend(checkouts.heads().map(|head| {
                let node = scan.host_node(&head).or_log("a HEAD counts as absent");
                (head, node.flatten())
            }));
            repository.outdated_branches = checkouts.outdated_branches().collect();
            changes.extend(heads.into_iter().map(|it| inert(it, Role::GitState)));
            for change in changes.iter_mut().filter(|it| it.role == Role::GitState) {
                change.conflict = conflict.or(change.conflict);
            }
            hold_unsound(scan, &self.path, &mut changes, &mut repository);
        }
        Resolved {
            changes,
            repository,
            consulted,
        }
    }

    fn class_of(&self, scan: &UpperScan, item: &Item, name: &Path) -> Class {
        let kinds = || {
            [item.host, item.boxed]
                .into_iter()
                .flatten()
                .map(|node| node.kind)
        };
        if kinds().all(|kind| kind == FileKind::Directory) && kinds().next().is_some() {
            let is_incidental = is_top(name) || has_incidental_directories(name);
            return match self.standing {
                Standing::Existing if is_incidental => Class::Local,
                _ => Class::Note,
            };
        }
        let is_odd = |node: Node| !matches!(node.kind, FileKind::File | FileKind::Directory);
        let is_garbled = || {
            let file = scan.box_side(item).filter(|side| !side.is_directory());
            file.is_some_and(|file| value_of(&file).is_none())
        };
        match classify(name) {
            Class::Active(_) if self.standing != Standing::Existing && name == "info/exclude" => {
                Class::Note
            }
            // Ending the host's rebase runs nothing, and belongs with the refs that it moved.
            OPERATION if item.boxed.is_none() => Class::State,
            class @ Class::Active(_) => class,
            _ if item.boxed.is_some_and(is_odd) || scan.is_hidden(item.path()) => UNKNOWN,
            class if (class == Class::Ref || name == "HEAD") && is_garbled() => UNKNOWN,
            class => class,
        }
    }
}

fn object(scan: &UpperScan, item: &Item) -> Option<Change> {
    // Git touches a pack to keep it fresh, and so copies it into the box without its index.
    let is_orphan = || {
        let in_packs = item
            .path()
            .parent()
            .is_some_and(|up| up.ends_with("objects/pack"));
        let lacks = |end| scan.view(&item.path().with_extension(end).into()).is_none();
        in_packs && (lacks("idx") || lacks("pack"))
    };
    let new = scan
        .box_side(item)
        .filter(|_| item.host.is_none() && !is_orphan())?;
    Some(Change::new(&scan.host.path, item.path(), None, Some(new)))
}

fn state(
    scan: &UpperScan,
    item: &Item,
    class: Class,
    base_contents: &BaseContents,
) -> Option<Change> {
    let change = resolve(scan, item, base_contents)?;
    let own = scan.box_side(item);
    if class == Class::Index {
        let (path, name) = split(item.path());
        let digest =
            |files: &dyn GitFiles| Some(Digest::Index(files.index(name.as_ref())?.digest()));
        let own = digest(&BoxGitDir { scan, path });
        let host = scan.host_git_dir(path);
        let hosts = digest(&host);
        // A split index is recorded by its bytes, which every `git status` changes.
        let base = item.base().version().and_then(|base| match base.digest? {
            entries @ Digest::Index(_) => Some(entries),
            Digest::Bytes(_) => {
                let index =
                    Index::parse(&base.contents(base_contents)?, |shared| host.read(shared))?;
                Some(Digest::Index(index.digest()))
            }
        });
        if own.is_some() && item.host.is_some() && (own == base || own == hosts) {
            return None;
        } else if base.is_some() && base == hosts {
            return Some(Change::new(
                &change.root,
                &change.path,
                change.old,
                scan.box_side(item),
            ));
        }
    }
    if change.conflict.is_none() && !change.merged {
        return Some(change);
    }
    match class {
        Class::Note => None,
        Class::Log => {
            let new = Some(joined_log(
                item,
                change.old.as_ref()?,
                &own?,
                base_contents,
            )?);
            let joined = Change::new(&change.root, &change.path, change.old, new);
            Some(Change {
                merged: true,
                ..joined
            })
        }
        _ => {
            let whole = Change::new(&change.root, &change.path, change.old, own);
            Some(whole.conflicting(Conflict::Repository))
        }
    }
}

/// The host's log, then the lines that only the box's has.
fn joined_log(item: &Item, host: &Side, own: &Side, base_contents: &BaseContents) -> Option<Side> {
    let is_file = |side: &&Side| side.kind == FileKind::File;
    let read = |side| Some(side).filter(is_file)?.snapshot(MERGED_SIZE);
    let base = item
        .base()
        .version()
        .and_then(|base| base.contents(base_contents));
    let (base, text, own) = (base.unwrap_or_default(), read(host)?, read(own)?);
    let lines = |text| <[u8]>::split_inclusive(text, |&c| c == b'\n');
    // Dropping an entry rewrites the first field of the next.
    let entry = |line| <[u8]>::splitn(line, 2, |&c| c == b' ').last();
    let known: BTreeSet<_> = lines(&base).chain(lines(&text)).map(entry).collect();
    let added: Vec<u8> = lines(&own)
        .filter(|line| !known.contains(&entry(line)))
        .flatten()
        .copied()
        .collect();
    (!added.is_empty()).then(|| Side::file(host.mode, [&text[..], &added].concat()))
}

fn summarize(changes: &[Change], git_dir: &Path, repository: &mut Repository) {
    for change in changes
        .iter()
        .filter(|change| change.role == Role::GitState)
    {
        let name = change.path.strip_prefix(git_dir).unwrap_or(&change.path);
        repository.index_changed |= classify(name) == Class::Index;
        let is_head = name.ends_with("HEAD") && classify(name) == Class::State;
        let Some(value) = change.new.as_ref().filter(|_| is_head).and_then(value_of) else {
            continue;
        };
        note_head(repository, name, &value);
        if refs::is_id(&value) {
            repository.refs.push(RefUpdate {
                name: PathBuf::from("HEAD"),
                old: change.old.as_ref().and_then(value_of),
                new: Some(value),
                commits: super::History::default(),
                diverged: change.conflict.is_some(),
            });
        }
    }
}

/// `name` is the file that holds the HEAD.
fn note_head(repository: &mut Repository, name: &Path, value: &str) {
    let value = value.strip_prefix("ref: ").unwrap_or(value).to_owned();
    match name
        .strip_prefix(WORK_TREES)
        .ok()
        .and_then(|rest| rest.iter().next())
    {
        Some(records) => repository.linked_heads.push((records.into(), value)),
        None => repository.head = Some(value),
    }
}
