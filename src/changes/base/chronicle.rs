//! The versions that the host gives its files under a live run, which the run may go on to edit.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::runs::Runs;
use super::version::Digest;
use crate::changes::format;
use crate::changes::limits::MERGED_SIZE;
use crate::changes::merge::is_text;
use crate::changes::side::Side;
use crate::changes::upper::{Seen, look_up};
use crate::common::error::Result;
use crate::common::tree::{FileKind, Node, Time, Tree, free_space, now, parents};
use crate::git::ignored::IgnoreRules;
use crate::git::layout::{in_git_dir, is_index};
use crate::overlay::{Root, StagedBox};

/// Contents get half of this.
const MAX_BYTES: u64 = 96 << 20;

/// What the box had at a path, once the run had been shown the host's change to it.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cover {
    /// Nothing, so whatever it has now came later.
    Open,
    /// A file that was made at this time.
    Since(Time),
    /// A deletion that was made no later than this.
    Deleted(Time),
}

/// One version of a path on the host.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sighting {
    /// From then until `looked`, the path may have had versions that were missed.
    pub began: Time,
    pub looked: Time,
    pub cover: Cover,
    pub node: Option<Node>,
    /// When its inode was made.
    pub birth: Option<Time>,
    pub digest: Option<Digest>,
    pub text: Option<Vec<u8>>,
}

impl Sighting {
    /// `node` is what the host has at `path` now. Contents past `limit` are not read.
    pub fn of(host: &Arc<Tree>, path: &Path, node: Option<Node>, limit: u64) -> Self {
        let side = node.filter(|node| matches!(node.kind, FileKind::File | FileKind::Symlink));
        let side = side.and_then(|node| Side::stored(host, &path.into(), node).ok());
        let bytes = side.as_ref().and_then(|side| side.snapshot(limit));
        let digest = match side {
            Some(side) if is_index(&host.path.join(path)) => {
                Digest::of(&side, &host.path.join(path))
            }
            _ => bytes.as_deref().map(Digest::of_bytes),
        };
        Self {
            began: Time::MIN,
            looked: now(),
            cover: Cover::Open,
            node,
            birth: host.birth(path),
            digest,
            text: bytes.filter(|bytes| is_text(bytes)),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Entry(#[serde(with = "format::path")] PathBuf, Sighting);

fn path_of(staged: &StagedBox, root: &Root) -> PathBuf {
    let name = format!("{}.chronicle-{}", root.key(), format::VERSION);
    staged.records_dir().join(name)
}

/// Each path's sightings, oldest first.
#[derive(Default)]
pub struct Chronicle(HashMap<PathBuf, Vec<Sighting>>);

impl Chronicle {
    pub fn load(staged: &StagedBox, root: &Root, since: Time) -> Self {
        let stored = std::fs::read(path_of(staged, root)).unwrap_or_default();
        let (mut paths, mut rest) = (Self::default().0, &stored[..]);
        while let Ok((Entry(path, sighting), after)) = postcard::take_from_bytes(rest) {
            if sighting.looked >= since {
                paths.entry(path).or_default().push(sighting);
            }
            rest = after;
        }
        // Runs that share a box all write here.
        for sightings in paths.values_mut() {
            sightings.sort_by_key(|sighting| sighting.looked);
        }
        Self(paths)
    }

    pub fn remove(staged: &StagedBox) -> Result<()> {
        let mut roots = staged.roots().iter();
        roots.try_for_each(|root| format::remove(&path_of(staged, root)))
    }

    pub fn of(&self, path: &Path) -> &[Sighting] {
        self.0.get(path).map_or(&[], Vec::as_slice)
    }

    /// When the host first changed a file that `counts` while the box's own version hid it.
    pub fn first_unseen(&self, counts: impl Fn(&Path) -> bool) -> Option<Time> {
        let sightings = self.0.iter().filter(|(path, _)| counts(path));
        let sightings = sightings.flat_map(|(_, sightings)| sightings);
        let unseen = sightings.filter(|sighting| sighting.cover != Cover::Open);
        unseen.map(|sighting| sighting.began).min()
    }
}

/// Writes the chronicles of a box's roots. It needs no lock.
#[derive(Default)]
pub struct Chronicler {
    roots: Vec<(Root, PathBuf)>,
    since: Time,
}

/// Sightings of one root that the run has yet to be shown.
pub struct Batch<'a> {
    root: &'a Root,
    file: File,
    entries: Vec<Entry>,
}

impl Chronicler {
    pub fn of(staged: &StagedBox) -> Result<Self> {
        let roots = staged.roots().iter();
        Ok(Self {
            roots: (roots.map(|root| (root.clone(), path_of(staged, root)))).collect(),
            since: Runs::load(staged)?.since,
        })
    }

    /// When the box's live runs began.
    pub fn since(&self) -> Time {
        self.since
    }

    /// Reads the absolute `paths`, which the host has changed since `began`.
    pub fn look(&self, paths: &BTreeSet<PathBuf>, began: Time) -> Vec<Batch<'_>> {
        let roots = self.roots.iter();
        (roots.filter_map(|(root, file)| Batch::gather(root, file, paths, began))).collect()
    }
}

impl<'a> Batch<'a> {
    fn gather(root: &'a Root, file: &Path, paths: &BTreeSet<PathBuf>, began: Time) -> Option<Self> {
        let paths = paths.iter();
        let mut paths = paths
            .filter_map(|path| path.strip_prefix(&root.host).ok())
            .peekable();
        paths.peek()?;
        let host = Tree::open(&root.host).ok()?;
        let file = File::options().append(true).create(true).open(file).ok()?;
        let mut used = file.metadata().ok()?.len();
        // The run needs the store more.
        let room = MAX_BYTES.min(used + free_space(&file) / 8);
        let mut rules = IgnoreRules::of(&host);
        let mut entries = Vec::new();
        for path in paths {
            let is_skipped = match in_git_dir(&root.host, path) {
                true => path
                    .extension()
                    .is_some_and(|extension| extension == "lock"),
                false => parents(path)
                    .next()
                    .is_some_and(|parent| rules.covering(parent, true).is_some()),
            };
            if is_skipped
                || used >= room
                || root.hidden.iter().any(|hidden| path.starts_with(hidden))
            {
                continue;
            }
            let Ok(node) = host.node(path) else { continue };
            let limit = MERGED_SIZE.min((room / 2).saturating_sub(used));
            let sighting = Sighting::of(&host, path, node, limit);
            let text = sighting.text.as_ref().map_or(0, Vec::len);
            used += (text + path.as_os_str().len() + size_of::<Sighting>()) as u64;
            // A busy machine may have told of the edit late.
            let began = node.map_or(began, |node| node.ctime.min(began));
            entries.push(Entry(path.to_owned(), Sighting { began, ..sighting }));
        }
        Some(Self {
            root,
            file,
            entries,
        })
    }

    /// For once the overlay has been refreshed. What cannot be recorded makes no base.
    pub fn record(mut self) {
        let Ok(upper) = Tree::open(&self.root.upper) else {
            return;
        };
        let mut bytes = Vec::new();
        for mut entry in self.entries {
            let Entry(path, sighting) = &mut entry;
            // Git reads a file once it has locked it, and then renames the lock over it.
            let is_locked = in_git_dir(&self.root.host, path)
                && !matches!(upper.node(&path.with_added_extension("lock")), Ok(None));
            sighting.cover = match look_up(&upper, path) {
                Ok(Seen::Host) if is_locked => Cover::Since(Time::MIN),
                Ok(Seen::Host) => Cover::Open,
                Ok(Seen::Own(own)) => Cover::Since(upper.birth(path).unwrap_or(own.ctime)),
                Ok(Seen::Nothing) | Err(_) => Cover::Deleted(last_change_at(&upper, path)),
            };
            if matches!(sighting.cover, Cover::Since(time) | Cover::Deleted(time) if time < sighting.began)
            {
                sighting.text = None;
            }
            let _ = postcard::to_io(&entry, &mut bytes);
        }
        let _ = self.file.write_all(&bytes);
    }
}

/// The ctime of what the upper has at `path`, or nearest above it.
fn last_change_at(upper: &Tree, path: &Path) -> Time {
    let nearest = path.ancestors().find_map(|path| upper.node(path).ok()?);
    nearest.map_or(Time::MAX, |node| node.ctime)
}
