//! The three versions of any path of a box: its base, the host's and the box's own.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::changes::base::base_index::{Base, BaseIndex, HostEdit, Layer, Record};
use crate::changes::base::runs::Runs;
use crate::changes::base::snapshot::{Entry, Snapshot};
use crate::changes::base::version::{BaseContents, Version};
use crate::changes::database::main_of;
use crate::changes::limits::{HASHED_SIZE, MERGED_SIZE};
use crate::changes::overwrite::finish_interrupted;
use crate::changes::side::Side;
use crate::changes::upper::{Seen, Upper};
use crate::common::error::{OrAbsent, Result};
use crate::common::path_map::PathMap;
use crate::common::tree::{FileKind, Node, TICK, Time, Tree, innermost, is_top, parents};
use crate::git::layout::{in_git_dir, is_index};
use crate::overlay::StagedBox;

pub struct OpenRoot {
    pub layer: Layer,
    pub host: Arc<Tree>,
    pub upper: Upper,
    records: PathMap<Record>,
    /// The base index's file, when `records` were read from it.
    stamp: Option<Node>,
}

impl OpenRoot {
    fn open(layer: Layer) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            host: Tree::open_or_empty(&layer.root.host)?,
            upper: Upper::open(&layer.root)?,
            stamp: stamp_of(&layer),
            records: BaseIndex::load(&layer)?.records,
            layer,
        }))
    }

    pub fn is_git_data(&self, path: &Path) -> bool {
        in_git_dir(&self.host.path, path)
    }

    /// The recorded paths at and beneath `path`.
    pub fn records_within<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a Record> {
        self.records.within(path).map(|(_, record)| record)
    }
}

fn stamp_of(layer: &Layer) -> Option<Node> {
    Node::at(rustix::fs::CWD, &layer.base_index)
        .or_absent(&layer.base_index)
        .flatten()
}

/// A version that the box may be given.
#[derive(Clone)]
pub struct Incoming {
    pub base: Base,
    pub side: Option<Side>,
    /// Whether the host has just this, so that a run sees it with nothing in the box.
    pub is_hosts: bool,
}

/// Paths are absolute. It is sound only while the box is locked, and after `reload`.
pub struct Trees {
    pub roots: Vec<Arc<OpenRoot>>,
    pub project: PathBuf,
    pub snapshot: Snapshot,
    pub contents: BaseContents,
    pub runs: Runs,
    pub follows: bool,
    /// When each file that a sync has met in the upper was made. A run that renames another over
    /// it leaves no trace of that time.
    births: HashMap<PathBuf, Time>,
}

impl Trees {
    pub fn open(staged: &StagedBox) -> Result<Self> {
        finish_interrupted(&staged.records_dir());
        let roots = Layer::all_of(staged).into_iter().map(OpenRoot::open);
        Ok(Self {
            roots: roots.collect::<Result<_>>()?,
            project: staged.project().to_owned(),
            snapshot: Snapshot::load(&staged.records_dir())?,
            contents: BaseContents::of(staged),
            runs: Runs::load(staged)?,
            follows: staged.follows(),
            births: HashMap::new(),
        })
    }

    /// Learns what other commands have done, and returns the paths whose bases they advanced.
    pub fn reload(&mut self, staged: &StagedBox) -> Result<Vec<PathBuf>> {
        finish_interrupted(&staged.records_dir());
        self.follows = staged.follows();
        let open = |layer: Layer| {
            let is_current = |open: &&Arc<OpenRoot>| {
                open.layer.root.host == layer.root.host
                    && open.layer.root.hidden == layer.root.hidden
                    && open.stamp == stamp_of(&layer)
            };
            match self.roots.iter().find(is_current) {
                Some(open) => Ok(open.clone()),
                None => OpenRoot::open(layer),
            }
        };
        self.roots = (Layer::all_of(staged).into_iter().map(open)).collect::<Result<_>>()?;
        self.snapshot.catch_up()
    }

    /// The root that holds `path`, and the path within it. `None` for what a run must not see,
    /// and in a root that the host no longer has.
    pub fn locate<'a>(&self, path: &'a Path) -> Option<(Arc<OpenRoot>, &'a Path)> {
        let (root, rest) = innermost(self.roots.iter().map(|it| (it, &it.host.path)), path)?;
        (root.host.exists() && !root.layer.is_hidden(rest)).then(|| (root.clone(), rest))
    }

    /// `None` if nothing has recorded it.
    pub fn base(&self, path: &Path) -> Option<Base> {
        let (root, within) = self.locate(path).filter(|(_, within)| !is_top(within))?;
        let is_sealed = |parent| root.records.get(parent).is_some_and(|it| it.sealed);
        match (self.snapshot.entry(path), root.records.get(within)) {
            (Some(entry), _) if entry.is_synced => Some(entry.base.clone()),
            (_, Some(record)) => Some(record.base.clone()),
            _ if parents(within).any(is_sealed) => Some(Base::Absent),
            _ => self.snapshot.base(path),
        }
    }

    /// Whether the box has had a version of its own at `path`, as far as has been recorded.
    pub fn has_record(&self, path: &Path) -> bool {
        let is_indexed = |(root, within): (Arc<OpenRoot>, _)| root.records.contains_key(within);
        self.snapshot.entry(path).is_some_and(|it| it.is_synced)
            || self.locate(path).is_some_and(is_indexed)
    }

    pub fn seen(&self, path: &Path) -> io::Result<Seen> {
        let (root, within) = self.locate(path).ok_or(io::ErrorKind::NotFound)?;
        root.upper.look_up(within)
    }

    /// Whether the box deleted the file, though its upper shows nothing of that.
    pub fn has_vanished(&self, path: &Path) -> bool {
        self.locate(path).is_some_and(|(root, within)| {
            let record = root.records.get(within);
            record
                .is_some_and(|it| it.committed_live && it.outlives_entry(self.snapshot.edits(path)))
        })
    }

    /// Remembers since when the box has had a file of its own at `path`, if it has one.
    pub fn note_birth(&mut self, path: &Path) -> Option<Time> {
        let (root, within) = self.locate(path)?;
        let Ok(Seen::Own(own)) = self.seen(path) else {
            self.births.remove(path);
            return None;
        };
        let is_from_earlier_run = (root.records.get(within)).is_some_and(|it| !it.committed_live)
            && self.snapshot.edits(path).is_empty();
        let birth = || match is_from_earlier_run {
            true => Time::MIN,
            false => root.upper.birth(within).unwrap_or(own.ctime),
        };
        Some(*self.births.entry(path.to_owned()).or_insert_with(birth))
    }

    /// Whether the box has had its own file ever since then, so that a run saw none of the host's.
    pub fn was_covered(&mut self, path: &Path, since: Time) -> bool {
        (self.note_birth(path)).is_some_and(|birth| birth < since.saturating_sub(TICK))
    }

    pub fn own_side(&self, path: &Path, seen: Seen) -> io::Result<Option<Side>> {
        match (seen, self.locate(path)) {
            (Seen::Own(node), Some((root, within))) => {
                Side::stored(&root.upper, &within.into(), node).map(Some)
            }
            _ => Ok(None),
        }
    }

    pub fn host_node(&self, path: &Path) -> io::Result<Option<Node>> {
        let (root, within) = self.locate(path).ok_or(io::ErrorKind::NotFound)?;
        let node = root.host.node(within)?;
        Ok(node.filter(|node| node.kind != FileKind::Special))
    }

    /// The largest file whose contents are stored. A box that does not follow must be able to
    /// show them again, and one that does only merges with them.
    pub fn size_limit(&self, path: &Path) -> u64 {
        match self.follows && !is_index(path) {
            true => MERGED_SIZE,
            false => HASHED_SIZE,
        }
    }

    /// Stores what the host has at `path`. Fails with `WouldBlock` if that is changing.
    pub fn record_host(&self, path: &Path) -> io::Result<Incoming> {
        let (root, within) = self.locate(path).ok_or(io::ErrorKind::NotFound)?;
        let hosts = |base, side| Incoming {
            base,
            side,
            is_hosts: true,
        };
        let Some(node) = self.host_node(path)? else {
            return Ok(hosts(Base::Absent, None));
        };
        let side = Side::stored(&root.host, &within.into(), node);
        let has_contents = matches!(node.kind, FileKind::File | FileKind::Symlink);
        let readable = side.as_ref().ok().filter(|_| has_contents);
        if let Some(bytes) = readable.and_then(|side| side.snapshot(self.size_limit(path))) {
            let version = Version::of_bytes(node, &bytes, path, &self.contents);
            let side = Side::of_bytes(node.kind, node.mode, bytes);
            return Ok(hosts(version.into(), Some(side)));
        }
        if has_contents && self.host_node(path)? != Some(node) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        Ok(hosts(Version::new(node, None).into(), Some(side?)))
    }

    /// Notes that the run could see `version` for a moment, though the base never had it.
    /// `Base::Unknown` is one that went unrecorded.
    pub fn note_transient_version(&mut self, path: &Path, version: Base) {
        let is_current = version.version().map(|it| it.node) == self.host_node(path).ok().flatten();
        let is_changed = |base: &Base| {
            matches!(version, Base::Unknown) || !(is_current || version.is_alike(base))
        };
        if let Some(base) = self.base(path).filter(is_changed) {
            let edit = HostEdit::unread(version, base.clone());
            self.snapshot.advance(path, base, vec![edit]);
        }
    }

    /// Notes that the host has changed a file whose versions are not recorded, at some time after
    /// `since`. If the run could see that, putting the base back undoes the host's edit.
    pub fn note_unrecorded_version(&mut self, path: &Path, since: Time) -> io::Result<()> {
        let (Some((root, within)), Some(base)) = (self.locate(path), self.base(path)) else {
            return Ok(());
        };
        let is_known = self.snapshot.entry(path).is_some_and(Entry::is_outdated);
        if is_known || root.is_git_data(within) || main_of(path) != path {
            return Ok(());
        }
        let was_exposed = match self.seen(path)? {
            Seen::Host => true,
            Seen::Own(_) => !self.was_covered(path, since),
            // The run can have deleted a new file only after it came.
            Seen::Nothing => root.upper.node(within)?.is_some() && !self.has_record(path),
        };
        let host = self.host_node(path)?;
        let host = (host.map(|node| Side::stored(&root.host, &within.into(), node))).transpose()?;
        let is_sure = base.is_absent() || base.version().is_some();
        if was_exposed && is_sure && !base.matches(host.as_ref()) {
            let edit = HostEdit::unread(base.clone(), Base::Unknown);
            self.snapshot.advance(path, base, vec![edit]);
        }
        Ok(())
    }

    /// A base as something to write into the box. `None` if the store does not have it.
    pub fn recall(&self, base: Base) -> Option<Incoming> {
        let side = match &base {
            Base::Absent => None,
            _ => Some(base.version()?.side(&self.contents)?),
        };
        Some(Incoming {
            base,
            side,
            is_hosts: false,
        })
    }

    /// A version that no file of the host's has: one out of git, say.
    pub fn record_made(&self, path: &Path, side: Option<Side>) -> Incoming {
        let base = (side.as_ref()).map_or(Base::Absent, |side| {
            Version::of_made(side, path, &self.contents).into()
        });
        Incoming {
            base,
            side,
            is_hosts: false,
        }
    }
}
