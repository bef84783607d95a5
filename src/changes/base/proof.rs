//! Proving, after the fact, what the host had at a path when a run began.
//!
//! A file whose ctime predates the run has not changed, provided that no directory above it was
//! replaced. Where that proves nothing, the run's witness may have seen it in time. The run may
//! also have taken a later version, which is for `lineage` to say.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::base_index::{Base, Layer, Record};
use super::chronicle::{Chronicle, Cover, Sighting};
use super::lineage::Lineage;
use super::runs::{Run, Runs};
use super::testimony::{Answer, Testimony};
use super::version::{BaseContents, Version};
use crate::changes::limits::{HASHED_SIZE, MERGED_SIZE};
use crate::changes::side::Side;
use crate::changes::upper::was_copied_up;
use crate::common::tree::{FileKind, Node, Time, Tree};
use crate::git::Objects;
use crate::git::layout::{Class, in_git_dir, inert_class};
use crate::git::refs::{self, PackedRefs};
use crate::overlay::StagedBox;

/// Deleting a large tree must not mean reading it. Past these, a deleted file is remembered by
/// its inode and times, and merely touching it on the host makes a conflict.
const DELETED_FILES_READ: usize = 2000;
const DELETED_SIZE_READ: u64 = 1 << 20;
/// The same for the bytes of replaced files, which a build may have by the gigabyte.
const REPLACED_BYTES_READ: u64 = 256 << 20;

/// What is known of a host directory as of the run's start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Evidence {
    /// It has the entries that it had then; or it is absent, and was.
    Unchanged,
    /// It is the same directory, but entries may have come and gone.
    Same,
    Unproven,
}

pub struct Prover<'a> {
    staged: &'a StagedBox,
    layer: &'a Layer,
    since: Time,
    runs: &'a [Run],
    host: Arc<Tree>,
    upper: Arc<Tree>,
    base_contents: &'a BaseContents,
    testimony: OnceCell<Testimony>,
    chronicle: OnceCell<Chronicle>,
    packed: HashMap<PathBuf, Option<PackedRefs>>,
    deleted_read: usize,
    replaced_read: u64,
}

impl<'a> Prover<'a> {
    pub fn new(
        staged: &'a StagedBox,
        layer: &'a Layer,
        (since, runs): (Time, &'a [Run]),
        (host, upper): (&Arc<Tree>, &Arc<Tree>),
        base_contents: &'a BaseContents,
    ) -> Self {
        Self {
            staged,
            layer,
            since,
            runs,
            host: host.clone(),
            upper: upper.clone(),
            base_contents,
            testimony: OnceCell::new(),
            chronicle: OnceCell::new(),
            packed: HashMap::new(),
            deleted_read: 0,
            replaced_read: 0,
        }
    }

    pub fn top(&self, runs: &Runs, host: Option<Node>) -> Evidence {
        let key = self.layer.root.key();
        let then = runs.roots.iter().find(|(root, _)| *root == key);
        match host {
            Some(host) if then.is_none_or(|&(_, inode)| inode == host.inode) => self.same(&host),
            _ => Evidence::Unproven,
        }
    }

    /// What is known of the directory at `path`, where the host now has `host`.
    pub fn beneath(&self, path: &Path, parent: Evidence, host: Option<Node>) -> Evidence {
        let is_old = host.is_some_and(|host| host.predates(self.since));
        let is_same = match parent {
            Evidence::Unproven => false,
            Evidence::Unchanged => true,
            // Moving a directory changes its ctime and its new parent's.
            Evidence::Same => {
                is_old || self.testimony().inode(path) == Some(host.map(|host| host.inode))
            }
        };
        match host.filter(Node::is_directory) {
            _ if !is_same => Evidence::Unproven,
            Some(host) => self.same(&host),
            None => Evidence::Unchanged,
        }
    }

    /// The record of a path where the upper has `own` (perhaps a whiteout) and the host has `host`.
    pub fn record(
        &mut self,
        path: &Arc<Path>,
        parent: Evidence,
        own: Option<Node>,
        host: Option<Node>,
    ) -> Record {
        let proven = match host {
            None if parent == Evidence::Unchanged => Some(Base::Absent),
            Some(host) if parent != Evidence::Unproven && host.predates(self.since) => {
                Some(self.capture(path, host, own))
            }
            // A directory's times move with its entries; only its mode is at stake.
            Some(host)
                if host.is_directory()
                    && own.is_none_or(|own| !own.is_directory() || own.mode == host.mode)
                    && self.beneath(path, parent, Some(host)) != Evidence::Unproven =>
            {
                Some(Version::new(host, None).into())
            }
            _ => None,
        };
        let is_provisional = proven.is_none() && own.is_none_or(|own| !own.is_directory());
        let followed = || self.followed(path, self.witnessed(path, own, host), own, host);
        let base = match proven.unwrap_or_else(followed) {
            Base::Absent if own.is_some_and(|own| !own.is_directory()) => self.unless_packed(path),
            base => base,
        };
        Record {
            is_provisional,
            ..Record::new(path, base)
        }
    }

    fn same(&self, directory: &Node) -> Evidence {
        match directory.predates(self.since) {
            true => Evidence::Unchanged,
            false => Evidence::Same,
        }
    }

    fn testimony(&self) -> &Testimony {
        let load = || match self.since {
            Time::MIN => Testimony::default(),
            _ => Testimony::load(self.staged, &self.layer.root),
        };
        self.testimony.get_or_init(load)
    }

    fn capture(&mut self, path: &Arc<Path>, host: Node, own: Option<Node>) -> Base {
        let is_worth_reading = match (host.kind, own.map(|own| own.kind)) {
            (FileKind::Symlink, _) => true,
            (FileKind::File, Some(FileKind::File)) => {
                self.replaced_read += if host.size > HASHED_SIZE {
                    0
                } else {
                    host.size
                };
                self.replaced_read <= REPLACED_BYTES_READ || host.size <= DELETED_SIZE_READ
            }
            (FileKind::File, _) => {
                self.deleted_read += 1;
                self.deleted_read <= DELETED_FILES_READ && host.size <= DELETED_SIZE_READ
            }
            _ => false,
        };
        match Side::stored(&self.host, path, host) {
            Ok(side) if is_worth_reading => {
                Version::capture(host, &side, &self.host.path.join(path), self.base_contents).into()
            }
            _ => Version::new(host, None).into(),
        }
    }

    fn witnessed(&self, path: &Path, own: Option<Node>, host: Option<Node>) -> Base {
        match self.testimony().about(path) {
            Answer::Absent => Base::Absent,
            Answer::Present(node, None) => Version::new(node, None).into(),
            Answer::Present(node, Some(bytes)) => {
                Version::of_bytes(node, &bytes, &self.host.path.join(path), self.base_contents)
                    .into()
            }
            // Build output comes and goes too fast for its every addition to be doubted.
            Answer::Ignored if host.is_none() && !was_copied_up(&self.upper, path) => Base::Absent,
            Answer::Ignored | Answer::None if own.is_none() && self.is_new(path) => Base::Absent,
            Answer::Ignored | Answer::Listed | Answer::None => Base::Unknown,
        }
    }

    /// Whether the host's inode was made during the run.
    fn is_new(&self, path: &Path) -> bool {
        (self.host.birth(path)).is_some_and(|birth| birth >= self.since)
    }

    /// The base of a path that the host may have changed since it had `start`.
    fn followed(
        &self,
        path: &Arc<Path>,
        start: Base,
        own: Option<Node>,
        host: Option<Node>,
    ) -> Base {
        let absolute = self.host.path.join(path);
        let chronicle = self.chronicle();
        let sightings = chronicle.of(path).iter().cloned();
        if self.since == Time::MIN || own.is_some_and(|own| own.is_directory()) {
            return start;
        } else if let Some(class) = inert_class(&absolute) {
            return self.followed_in_git(path, class, start);
        }
        let Some(own) = own.filter(|own| own.kind != FileKind::Special) else {
            // Only a file that the run could see leaves a whiteout.
            if own.is_some() && start.is_absent() && host.is_some_and(|host| !host.is_directory()) {
                return Base::Unknown;
            }
            return Lineage::new(&absolute, start, sightings, self.base_contents)
                .base_of_deletion();
        };
        let Ok(side) = Side::stored(&self.upper, path, own) else {
            return start.doubted();
        };
        let born = self.upper.birth(path).unwrap_or(own.ctime);
        let last = chronicle.of(path).last();
        let is_missed =
            last.map_or(start.version().map(|start| start.node), |last| last.node) != host;
        let missed = is_missed.then(|| Sighting {
            began: last.map_or(self.since, |last| last.looked),
            cover: Cover::Since(born),
            ..Sighting::of(&self.host, path, host, MERGED_SIZE)
        });
        Lineage::new(
            &absolute,
            start,
            sightings.chain(missed),
            self.base_contents,
        )
        .base(&side, born, self.runs)
    }

    /// Git reads its data under the lock that it writes it under, so the last version shown is
    /// the base, unless building on it would drop what the host did.
    fn followed_in_git(&self, path: &Path, class: Class, start: Base) -> Base {
        let (absolute, chronicle) = (self.host.path.join(path), self.chronicle());
        // From the first version, the lines of both sides are kept.
        if class == Class::Log {
            return start;
        }
        let git_dir = refs::split(&self.host, path).map(|(git_dir, _)| git_dir);
        let git_dir = git_dir.filter(|_| class == Class::Ref);
        // A commit that is made from an older index or file undoes the host's, though it follows it.
        let stale_since = git_dir.and_then(|git_dir| {
            let (index, work_tree) = (git_dir.join("index"), git_dir.parent().unwrap_or(git_dir));
            chronicle.first_unseen(|path| {
                path == index || (path.starts_with(work_tree) && !in_git_dir(&self.host.path, path))
            })
        });
        let shown = chronicle.of(path).iter().filter(|sighting| {
            sighting.cover == Cover::Open && stale_since.is_none_or(|time| sighting.looked < time)
        });
        let base =
            Lineage::new(&absolute, start.clone(), shown.cloned(), self.base_contents).last_shown();
        let is_dropped = |git_dir| {
            let shown = base
                .version()
                .and_then(|base| base.contents(self.base_contents));
            let own = self.upper.small_file(path, MERGED_SIZE);
            let [shown, own] = [shown, own].map(|value| refs::parse(&value?));
            let objects = Objects::of([&self.upper, &self.host], git_dir);
            !shown
                .zip(own)
                .is_some_and(|(shown, own)| objects.leads_to(&shown, &own))
        };
        let has_moved = base.version().map(|it| it.node) != start.version().map(|it| it.node);
        match has_moved && git_dir.is_some_and(is_dropped) {
            true => start,
            false => base,
        }
    }

    fn chronicle(&self) -> &Chronicle {
        let load = || Chronicle::load(self.staged, &self.layer.root, self.since);
        self.chronicle.get_or_init(load)
    }

    /// A ref with no file of its own had the value that `packed-refs` gave it at the time.
    fn unless_packed(&mut self, path: &Path) -> Base {
        let Some((git_dir, name)) = refs::split(&self.host, path) else {
            return Base::Absent;
        };
        if !self.packed.contains_key(git_dir) {
            let packed = self.packed_at_start(&git_dir.join(refs::PACKED).into());
            self.packed.insert(git_dir.to_owned(), packed);
        }
        let packed = self.packed.get(git_dir).and_then(Option::as_ref);
        packed.map_or(Base::Unknown, |packed| packed.base_of(name))
    }

    fn packed_at_start(&self, path: &Arc<Path>) -> Option<PackedRefs> {
        // A box with its own copy has not seen the host's since it made it.
        let records = self.layer.read_records().ok()??;
        let bytes = match records.iter().find(|record| record.path == *path) {
            Some(record) if record.base.is_absent() => Vec::new(),
            Some(record) => record.base.version()?.contents(self.base_contents)?,
            None => match self.host.node(path).ok()? {
                // Git never removes the file once it has made it.
                None => Vec::new(),
                Some(host) if host.predates(self.since) => Side::stored(&self.host, path, host)
                    .ok()?
                    .snapshot(HASHED_SIZE)?,
                Some(_) => match self.testimony().about(path) {
                    Answer::Absent => Vec::new(),
                    Answer::Present(_, bytes) => bytes?,
                    _ => return None,
                },
            },
        };
        Some(PackedRefs::parse(&bytes))
    }
}
