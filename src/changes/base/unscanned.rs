//! The base of a path that no scan has recorded: the run was too short, or git ignores the place.
//!
//! A file whose ctime predates the run has not changed, provided that no directory above it was
//! replaced. Any other has no base, and is held.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::changes::base::base_index::{Base, Layer};
use crate::changes::base::runs::Runs;
use crate::changes::base::snapshot::Snapshot;
use crate::changes::base::version::{BaseContents, Version};
use crate::changes::limits::HASHED_SIZE;
use crate::changes::side::Side;
use crate::changes::upper::Upper;
use crate::common::error::{OrAbsent, OrLog};
use crate::common::tree::{FileKind, Node, Time, Tree};
use crate::git::refs::{self, PackedRefs};
use crate::overlay::Root;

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

impl Evidence {
    /// Of a root, where the host now has `host`.
    pub fn of_root(runs: &Runs, root: &Root, host: Option<Node>, since: Time) -> Self {
        let key = root.key();
        let then = runs.roots.iter().find(|(root, _)| *root == key);
        match host {
            Some(host) if then.is_none_or(|&(_, inode)| inode == host.inode) => {
                Self::of_same(&host, since)
            }
            _ => Self::Unproven,
        }
    }

    /// Of a directory in this one, where the host now has `host` and a scan found `recorded`.
    pub fn beneath(self, host: Option<Node>, recorded: Option<Node>, since: Time) -> Self {
        let is_recorded = recorded.is_some_and(|it| Some(it.inode) == host.map(|it| it.inode));
        let is_same = match self {
            Self::Unproven => false,
            Self::Unchanged => true,
            // Moving a directory changes its ctime and its new parent's.
            Self::Same => is_recorded || host.is_some_and(|host| host.predates(since)),
        };
        match host.filter(Node::is_directory) {
            _ if !is_same => Self::Unproven,
            Some(host) => Self::of_same(&host, since),
            None => Self::Unchanged,
        }
    }

    /// Whether an entry of this directory is the one from the start of the run.
    pub fn proves_unchanged(self, host: Node, since: Time) -> bool {
        match host.is_directory() {
            // A directory's times move with its entries.
            true => self.beneath(Some(host), None, since) != Self::Unproven,
            false => self != Self::Unproven && host.predates(since),
        }
    }

    fn of_same(directory: &Node, since: Time) -> Self {
        match directory.predates(since) {
            true => Self::Unchanged,
            false => Self::Same,
        }
    }
}

/// Gives its first base to each path that a run has touched.
pub struct FirstBases<'a> {
    layer: &'a Layer,
    since: Time,
    host: Arc<Tree>,
    upper: Upper,
    snapshot: &'a Snapshot,
    contents: &'a BaseContents,
    packed: HashMap<PathBuf, Option<PackedRefs>>,
    deleted_read: usize,
    replaced_read: u64,
}

impl<'a> FirstBases<'a> {
    pub fn new(
        layer: &'a Layer,
        since: Time,
        (host, upper): (&Arc<Tree>, &Upper),
        snapshot: &'a Snapshot,
        contents: &'a BaseContents,
    ) -> Self {
        Self {
            layer,
            since,
            host: host.clone(),
            upper: upper.clone(),
            snapshot,
            contents,
            packed: HashMap::new(),
            deleted_read: 0,
            replaced_read: 0,
        }
    }

    /// What is known of the directory at `path`, where the host now has `host`.
    pub fn beneath(&self, path: &Path, parent: Evidence, host: Option<Node>) -> Evidence {
        let recorded = self.snapshot.node(&self.host.path.join(path));
        parent.beneath(host, recorded, self.since)
    }

    /// The base of a path where the upper has `own` (perhaps a whiteout) and the host has `host`.
    pub fn base(
        &mut self,
        path: &Arc<Path>,
        parent: Evidence,
        own: Option<Node>,
        host: Option<Node>,
    ) -> Base {
        let absolute = self.host.path.join(path);
        // With the base index lost, nothing says which run first touched the path.
        let recorded = (self.since != Time::MIN).then(|| self.snapshot.base(&absolute));
        let base = match recorded.flatten() {
            // The snapshot alone knows what a sync did, so without it the path must be held.
            _ if self
                .snapshot
                .entry(&absolute)
                .is_some_and(|it| it.is_synced) =>
            {
                Base::Unknown
            }
            Some(Base::Known(it)) if it.digest.is_none() && Some(it.node) == host => {
                self.capture(path, it.node, own)
            }
            Some(base) => base,
            None => self.proven(path, parent, own, host),
        };
        match base {
            Base::Absent if own.is_some_and(|own| !own.is_directory()) => self.unless_packed(path),
            base => base,
        }
    }

    fn proven(
        &mut self,
        path: &Arc<Path>,
        parent: Evidence,
        own: Option<Node>,
        host: Option<Node>,
    ) -> Base {
        let is_ignored = || (self.snapshot).is_in_ignored_directory(&self.host.path.join(path));
        let is_new = || (self.host.birth(path)).is_some_and(|birth| birth >= self.since);
        let keeps_mode =
            |host: Node| own.is_none_or(|it| !it.is_directory() || it.mode == host.mode);
        match host {
            None if parent == Evidence::Unchanged => Base::Absent,
            Some(host) if parent != Evidence::Unproven && host.predates(self.since) => {
                self.capture(path, host, own)
            }
            Some(host) if parent.proves_unchanged(host, self.since) && keeps_mode(host) => {
                Version::new(host, None).into()
            }
            _ if self.since == Time::MIN => Base::Unknown,
            // Build output comes and goes too fast for its every addition to be doubted.
            None if is_ignored() && !self.upper.was_copied_up(path) => Base::Absent,
            // The host put it in a directory that the box had deleted.
            Some(_) if own.is_none() && is_new() => Base::Absent,
            _ => Base::Unknown,
        }
    }

    fn capture(&mut self, path: &Arc<Path>, host: Node, own: Option<Node>) -> Base {
        let is_worth_reading = match (host.kind, own.map(|own| own.kind)) {
            (FileKind::Symlink, _) => true,
            (FileKind::File, Some(FileKind::File)) => {
                if host.size <= HASHED_SIZE {
                    self.replaced_read += host.size;
                }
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
                Version::capture(host, &side, &self.host.path.join(path), self.contents).into()
            }
            _ => Version::new(host, None).into(),
        }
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
        match self.packed.get(git_dir).and_then(Option::as_ref) {
            Some(packed) => Base::of_packed(packed, name),
            None => Base::Unknown,
        }
    }

    fn packed_at_start(&self, path: &Arc<Path>) -> Option<PackedRefs> {
        // A box with its own copy has not seen the host's since it made it.
        let records = self
            .layer
            .read_records()
            .or_log("packed refs have no base")??;
        let record = records.into_iter().find(|record| record.path == *path);
        let recorded = || self.snapshot.base(&self.host.path.join(path));
        let bytes = match record.map(|record| record.base).or_else(recorded) {
            Some(base) if base.is_absent() => Vec::new(),
            Some(base) => base.version()?.contents(self.contents)?,
            None => match self.host.node(path).or_absent(path)? {
                // Git never removes the file once it has made it.
                None => Vec::new(),
                Some(host) if host.predates(self.since) => Side::stored(&self.host, path, host)
                    .ok()?
                    .snapshot(HASHED_SIZE)?,
                Some(_) => return None,
            },
        };
        Some(PackedRefs::parse(&bytes))
    }
}
