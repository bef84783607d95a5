//! The recorded base of a box: what the host had when a run began, and each sync since.
//!
//! It is a log, so that a sync of one file costs one small write. A reader replays it, and one
//! that stays open reads only what others have added. All of that happens under the box's lock.
//! A log that was cut short gives older bases, which can make a conflict and cannot lose an edit.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::changes::base::base_index::{Base, HostEdit};
use crate::changes::format;
use crate::changes::tail::Position;
use crate::common::error::{Context, Error, Result};
use crate::common::path_map::PathMap;
use crate::common::text::show;
use crate::common::tree::{Node, Time, split};
use crate::git::layout::in_git_dir;

const FILE: &str = "snapshot";
const MAGIC: &[u8] = b"safebox-snapshot";
const VERSION: u8 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub base: Base,
    /// Whether a sync or a commit set `base`, which makes it newer than the base index's.
    pub is_synced: bool,
    /// Oldest first. Only the live runs have any.
    pub edits: Vec<HostEdit>,
    /// Whether the box's version replaces lines that the host wrote during an earlier run.
    pub replaces_host_lines: bool,
}

impl Entry {
    pub fn new(base: Base) -> Self {
        Self {
            base,
            is_synced: false,
            edits: Vec::new(),
            replaces_host_lines: false,
        }
    }

    /// Whether the run has been shown a version that is newer than `base`, and is not recorded.
    pub fn is_outdated(&self) -> bool {
        (self.edits.last()).is_some_and(|it| it.is_unrecorded() && it.before.is_alike(&self.base))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Listing {
    /// A name with no entry was absent.
    Complete,
    /// Git ignores the directory, so only the tracked files beneath it are scanned.
    Ignored,
}

#[derive(Serialize, Deserialize)]
enum Update {
    Set(Option<Entry>),
    Advance(Base, Vec<HostEdit>),
    Read,
    List(Listing),
    ForkPoint(Option<String>),
    FollowedUntil(Time),
}

#[derive(Serialize, Deserialize)]
struct Frame(#[serde(with = "format::path")] Arc<Path>, Update);

/// Paths are absolute.
#[derive(Default)]
pub struct Snapshot {
    entries: PathMap<Entry>,
    listings: PathMap<Listing>,
    /// By git directory: the host's last commit that the box's work tree has, once both have moved.
    fork_points: BTreeMap<PathBuf, String>,
    /// By directory: up to when the live runs have dealt with every edit of the host's in it.
    followed_until: BTreeMap<PathBuf, Time>,
    file: PathBuf,
    /// The end of the last whole frame.
    read: Position,
    unsaved: Vec<u8>,
}

impl Snapshot {
    pub fn load(records_dir: &Path) -> Result<Self> {
        let mut snapshot = Self {
            file: Self::file_in(records_dir),
            ..Self::default()
        };
        snapshot.catch_up().map(|_| snapshot)
    }

    /// Reads what others have added, and returns the paths whose bases they advanced.
    pub fn catch_up(&mut self) -> Result<Vec<PathBuf>> {
        let file = self.file.clone();
        if !self.unsaved.is_empty() {
            self.read = Position::default();
        }
        let bytes =
            (self.read.read_on(&file)).with_context(|| format!("cannot read {}", show(&file)))?;
        let mut rest = &bytes[..];
        if self.read.offset == 0 {
            *self = Self {
                file: file.clone(),
                read: self.read,
                ..Self::default()
            };
            rest = match bytes.strip_prefix(MAGIC) {
                Some([VERSION, frames @ ..]) => frames,
                Some([version, ..]) => {
                    let problem = format!("{} has format {version}", show(&file));
                    return Err(Error::new(problem).hint("use the newer safebox that wrote it"));
                }
                _ => return Ok(Vec::new()),
            };
        }
        let mut advanced = Vec::new();
        while let Ok((Frame(path, update), after)) = postcard::take_from_bytes(rest) {
            advanced.extend(matches!(update, Update::Advance(..)).then(|| path.to_path_buf()));
            self.apply(path, update);
            rest = after;
        }
        self.read.offset += (bytes.len() - rest.len()) as u64;
        Ok(advanced)
    }

    /// Appends what has changed. After an error, the next `catch_up` forgets it.
    pub fn save(&mut self) -> Result<()> {
        if self.unsaved.is_empty() {
            return Ok(());
        }
        let append = || -> io::Result<Position> {
            let mut options = File::options();
            let file = options.write(true).create(true).open(&self.file)?;
            // This drops the start of a frame that a killed writer left.
            file.set_len(self.read.offset)?;
            let header = [MAGIC, &[VERSION]].concat();
            if self.read.offset == 0 {
                file.write_all_at(&header, 0)?;
            }
            let end = self.read.offset.max(header.len() as u64);
            file.write_all_at(&self.unsaved, end)?;
            Ok(Position {
                inode: file.metadata()?.ino(),
                offset: end + self.unsaved.len() as u64,
            })
        };
        self.read = append().with_context(|| format!("cannot write {}", show(&self.file)))?;
        self.unsaved.clear();
        Ok(())
    }

    /// Starts the log afresh once the runs are over, with only the paths that are `kept`. Nothing
    /// that they read is left to be written back, so the host's edits are forgotten.
    pub fn compact(self, is_kept: impl Fn(&Path, &mut Entry) -> bool) -> Result<()> {
        let mut fresh = Self {
            file: self.file.with_added_extension("new"),
            ..Self::default()
        };
        let mut directory = Entry::new(Base::Absent);
        for (path, listing) in self.listings.into_entries() {
            if is_kept(&path, &mut directory) {
                fresh.log(path, Update::List(listing));
            }
        }
        for (path, mut entry) in self.entries.into_entries() {
            if !is_kept(&path, &mut entry) {
                continue;
            }
            let entry = Entry {
                replaces_host_lines: entry.replaces_host_lines,
                ..Entry::new(entry.base)
            };
            fresh.log(path, Update::Set(Some(entry)));
        }
        for (git_dir, commit) in self.fork_points {
            if is_kept(&git_dir, &mut directory) {
                fresh.log(git_dir.into(), Update::ForkPoint(Some(commit)));
            }
        }
        if fresh.unsaved.is_empty() {
            return format::remove(&self.file);
        }
        fresh.save()?;
        fs::rename(&fresh.file, &self.file)
            .with_context(|| format!("cannot write {}", show(&self.file)))
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.listings.is_empty()
    }

    pub fn exists(records_dir: &Path) -> bool {
        Self::file_in(records_dir).exists()
    }

    pub fn file_in(records_dir: &Path) -> PathBuf {
        records_dir.join(FILE)
    }

    pub fn entry(&self, path: &Path) -> Option<&Entry> {
        self.entries.get(path)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&Path, &Entry)> {
        self.entries.iter().map(|(path, entry)| (&**path, entry))
    }

    /// The entries at and beneath `path`.
    pub fn within(&self, path: &Path) -> impl Iterator<Item = (&Path, &Entry)> {
        (self.entries.within(path)).map(|(path, entry)| (&**path, entry))
    }

    pub fn children(&self, path: &Path) -> impl Iterator<Item = (PathBuf, &Entry)> {
        self.entries
            .names_in(path)
            .into_iter()
            .filter_map(move |name| {
                let child = path.join(name);
                self.entry(&child).map(|entry| (child, entry))
            })
    }

    pub fn edits(&self, path: &Path) -> &[HostEdit] {
        self.entry(path).map_or(&[], |entry| &entry.edits)
    }

    /// The topmost directories that have been scanned.
    pub fn tops(&self) -> Vec<PathBuf> {
        let scanned = self.listings.iter();
        let scanned = scanned.filter(|(_, listing)| **listing == Listing::Complete);
        let mut tops: Vec<_> = scanned.map(|(path, _)| &**path).collect();
        tops.dedup_by(|later, earlier| later.starts_with(earlier));
        tops.into_iter().map(Path::to_owned).collect()
    }

    pub fn listing(&self, directory: &Path) -> Option<Listing> {
        self.listings.get(directory).copied()
    }

    /// `None` where no scan has been.
    pub fn base(&self, path: &Path) -> Option<Base> {
        if let Some(entry) = self.entry(path) {
            return Some(entry.base.clone());
        }
        for parent in path.ancestors().skip(1) {
            let base = self.entry(parent).map(|entry| &entry.base);
            let has_no_children = |base: &Base| {
                base.is_absent() || base.version().is_some_and(|it| !it.node.is_directory())
            };
            if base.is_some_and(has_no_children) || self.listing(parent) == Some(Listing::Complete)
            {
                return Some(Base::Absent);
            } else if base.is_some() {
                break;
            }
        }
        None
    }

    /// What `stat` said of a path when it was recorded.
    pub fn node(&self, path: &Path) -> Option<Node> {
        Some(self.entry(path)?.base.version()?.node)
    }

    pub fn is_in_ignored_directory(&self, path: &Path) -> bool {
        let mut parents = split(path).0.ancestors();
        parents.any(|parent| self.listing(parent) == Some(Listing::Ignored))
    }

    pub fn fork_point(&self, git_dir: &Path) -> Option<&str> {
        self.fork_points.get(git_dir).map(String::as_str)
    }

    pub fn followed_until(&self, path: &Path) -> Option<Time> {
        (path.ancestors()).find_map(|above| self.followed_until.get(above).copied())
    }

    pub fn set_followed_until(&mut self, directory: &Path, time: Time) {
        self.update(directory, Update::FollowedUntil(time));
    }

    pub fn set(&mut self, path: &Path, entry: Option<Entry>) {
        self.update(path, Update::Set(entry));
    }

    /// Records that the box now has `base` in it, by way of these edits of the host's.
    pub fn advance(&mut self, path: &Path, base: Base, edits: Vec<HostEdit>) {
        self.update(path, Update::Advance(base, edits));
    }

    /// The base that a commit gave a path is newer than any sync's. A live run's follower is told
    /// of it too, since the host may have kept its own version.
    pub fn record_commit(&mut self, path: &Path, base: &Base, is_live: bool) {
        let is_synced = self.entry(path).is_some_and(|entry| entry.is_synced);
        if !is_synced && (!is_live || self.is_in_ignored_directory(path)) {
            return;
        }
        // A file can still be written back from an older copy. Git's data cannot.
        if is_synced && in_git_dir(Path::new(""), path) {
            self.set(path, None);
        }
        self.advance(path, base.clone(), Vec::new());
    }

    pub fn mark_read(&mut self, path: &Path) {
        self.update(path, Update::Read);
    }

    pub fn set_listing(&mut self, directory: &Path, listing: Listing) {
        if self.listing(directory) != Some(listing) {
            self.update(directory, Update::List(listing));
        }
    }

    pub fn set_fork_point(&mut self, git_dir: &Path, commit: Option<&str>) {
        if self.fork_point(git_dir) != commit {
            self.update(git_dir, Update::ForkPoint(commit.map(str::to_owned)));
        }
    }

    fn update(&mut self, path: &Path, update: Update) {
        let Frame(path, update) = self.log(path.into(), update);
        self.apply(path, update);
    }

    fn log(&mut self, path: Arc<Path>, update: Update) -> Frame {
        let frame = Frame(path, update);
        // Writing to memory cannot fail.
        let _ = postcard::to_io(&frame, &mut self.unsaved);
        frame
    }

    fn apply(&mut self, path: Arc<Path>, update: Update) {
        match update {
            Update::Set(Some(entry)) => drop(self.entries.insert(path, entry)),
            Update::Set(None) => drop(self.entries.remove(&path)),
            Update::Advance(base, edits) => {
                let entry = self.entries.get_or_insert(path, Entry::new(Base::Absent));
                entry.base = base;
                entry.is_synced = true;
                entry.edits.extend(edits);
            }
            Update::Read => {
                let edits = self.entries.get_mut(&path).map(|entry| &mut entry.edits);
                (edits.into_iter().flatten()).for_each(|edit| edit.is_read = true);
            }
            Update::List(listing) => drop(self.listings.insert(path, listing)),
            Update::ForkPoint(Some(commit)) => {
                drop(self.fork_points.insert(path.to_path_buf(), commit))
            }
            Update::FollowedUntil(time) => {
                self.followed_until.insert(path.to_path_buf(), time);
            }
            Update::ForkPoint(None) => drop(self.fork_points.remove(&*path)),
        }
    }
}
