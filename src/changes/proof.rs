//! Proving, after the fact, what the host had at a path when a run began.
//!
//! A file whose ctime predates the run has not changed, provided that no directory above it was
//! replaced. Where that proves nothing, the run's witness may have seen it in time. The run may
//! also have taken a later version, which is for `lineage` to say.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Side;
use super::chronicle::{Chronicle, Cover, Sighting};
use super::git::layout::is_inert_git_data;
use super::git::refs::{self, PackedRefs};
use super::ledger::{Base, Layer};
use super::limits::{HASHED_SIZE, MERGED_SIZE};
use super::lineage::Lineage;
use super::runs::{Run, Runs};
use super::testimony::{Answer, Testimony};
use super::tree::{FileKind, Node, Time, Tree};
use super::upper::was_copied_up;
use super::version::{Vault, Version};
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
    vault: &'a Vault,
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
        vault: &'a Vault,
    ) -> Self {
        Self {
            staged,
            layer,
            since,
            runs,
            host: host.clone(),
            upper: upper.clone(),
            vault,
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

    /// The base of a path where the upper has `own` (perhaps a whiteout) and the host has `host`.
    pub fn base(
        &mut self,
        path: &Arc<Path>,
        parent: Evidence,
        own: Option<Node>,
        host: Option<Node>,
    ) -> Base {
        let base = match host {
            None if parent == Evidence::Unchanged => Base::Absent,
            Some(host) if parent != Evidence::Unproven && host.predates(self.since) => {
                self.capture(path, host, own)
            }
            // A directory's times move with its entries; only its mode is at stake.
            Some(host)
                if host.is_directory()
                    && own.is_none_or(|own| !own.is_directory() || own.mode == host.mode)
                    && self.beneath(path, parent, Some(host)) != Evidence::Unproven =>
            {
                Version::new(host, None).into()
            }
            _ => self.followed(path, self.witnessed(path, own, host), own, host),
        };
        match base {
            Base::Absent if own.is_some_and(|own| !own.is_directory()) => self.unless_packed(path),
            base => base,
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
                Version::capture(host, &side, &self.host.path.join(path), self.vault).into()
            }
            _ => Version::new(host, None).into(),
        }
    }

    fn witnessed(&self, path: &Path, own: Option<Node>, host: Option<Node>) -> Base {
        match self.testimony().about(path) {
            Answer::Absent => Base::Absent,
            Answer::Present(node, None) => Version::new(node, None).into(),
            Answer::Present(node, Some(bytes)) => {
                Version::of_bytes(node, &bytes, &self.host.path.join(path), self.vault).into()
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
        let load = || Chronicle::load(self.staged, &self.layer.root, self.since);
        let chronicle = self.chronicle.get_or_init(load);
        let sightings = chronicle.of(path).iter().cloned();
        if self.since == Time::MIN || own.is_some_and(|own| own.is_directory()) {
            return start;
        } else if is_inert_git_data(&absolute) {
            // A commit made with an older index undoes the host's, though it follows it.
            let index = refs::split(&self.host, path).map(|(git_dir, _)| git_dir.join("index"));
            let indices = index.map_or(&[][..], |index| chronicle.of(&index));
            let shown = sightings.filter(|sighting| {
                let index = indices.iter().rfind(|index| index.began <= sighting.looked);
                [index, Some(sighting)]
                    .iter()
                    .flatten()
                    .all(|seen| seen.cover == Cover::Open)
            });
            return Lineage::new(&absolute, start, shown, self.vault).last_shown();
        }
        let Some(own) = own.filter(|own| own.kind != FileKind::Special) else {
            // Only a file that the run could see leaves a whiteout.
            let was_seen = (own.is_some()
                && start.is_absent()
                && host.is_some_and(|host| !host.is_directory()))
                || Lineage::new(&absolute, start.clone(), sightings, self.vault)
                    .showed_an_addition();
            return if was_seen { Base::Unknown } else { start };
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
        Lineage::new(&absolute, start, sightings.chain(missed), self.vault)
            .base(&side, born, self.runs)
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
            Some(record) => record.base.version()?.contents(self.vault)?,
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
