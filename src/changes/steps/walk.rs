//! Comparing the paths that may have changed with what the last step had.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::io;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use super::log::{Delta, Entry, Log};
use crate::changes::base::base_index::Base;
use crate::changes::base::stale_write::judge;
use crate::changes::base::version::Version;
use crate::changes::limits::{HASHED_SIZE, MAX_DEPTH, MAX_RECORDED_PATHS};
use crate::changes::replace::is_temporary;
use crate::changes::side::Side;
use crate::changes::sync::trees::{OpenRoot, Trees};
use crate::changes::upper::{Seen, hides_host};
use crate::common::tree::{FileKind, Node, Time, is_top, split};
use crate::git::ignored::IgnoreRules;
use crate::git::layout::{Class, inert_class};

/// Deleting a large tree must not mean reading it. The host still has the rest.
const DELETED_FILES_STORED: usize = 2000;

/// The absolute paths that may have changed.
#[derive(Debug, Default)]
pub struct Dirty {
    /// Whether any may have. Those that are not named are then judged by their `stat` data.
    pub is_all: bool,
    /// Each with whether all beneath it may have too.
    pub paths: BTreeMap<PathBuf, bool>,
}

impl Dirty {
    pub fn all() -> Self {
        Self {
            is_all: true,
            paths: BTreeMap::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        !self.is_all && self.paths.is_empty()
    }
}

#[derive(Default)]
pub struct Found {
    pub synced: Vec<Delta>,
    pub work: Vec<Delta>,
    pub unsteady: Dirty,
    pub edits_seen: Vec<(PathBuf, usize)>,
    pub stored: u64,
    deleted: usize,
    paths: usize,
}

pub struct Walk<'a> {
    pub log: &'a Log,
    pub trees: &'a Trees,
    pub edits_seen: &'a HashMap<PathBuf, usize>,
    pub root: &'a OpenRoot,
    pub dirty: &'a Dirty,
    pub rules: IgnoreRules,
    pub found: &'a mut Found,
    /// The tops that were walked whole.
    pub visited: BTreeSet<PathBuf>,
    pub stores_bases: bool,
}

impl Walk<'_> {
    pub fn start(&mut self, path: &Path, is_deep: bool) -> io::Result<()> {
        let is_beneath_ignored = self.rules.covering(split(path).0, true).is_some();
        if is_beneath_ignored || path.ancestors().any(|above| self.visited.contains(above)) {
            return Ok(());
        }
        if is_deep {
            self.visited.insert(path.to_owned());
        }
        let upper = &self.root.upper;
        let (seen, is_covered) = (upper.look_up(path)?, upper.hides_host_above(path)?);
        self.visit(path, seen, is_deep.then_some(is_covered))
    }

    /// `covered` is set if what is beneath is wanted too, and says whether the box hides the host's.
    fn visit(&mut self, path: &Path, seen: Seen, covered: Option<bool>) -> io::Result<()> {
        let (trees, log, root) = (self.trees, self.log, self.root);
        let absolute: PathBuf = root.host.path.join(path).components().collect();
        let name = split(path).1.as_encoded_bytes();
        let is_passing = is_temporary(path) || (name.ends_with(b".lock") && root.is_git_data(path));
        if is_passing
            || trees
                .locate(&absolute)
                .is_none_or(|(found, _)| found.host.path != root.host.path)
        {
            return Ok(());
        }
        self.found.paths += 1;
        if self.found.paths > MAX_RECORDED_PATHS || path.iter().count() > MAX_DEPTH {
            return Err(io::Error::other(format!(
                "the box has more than {MAX_RECORDED_PATHS} paths, or {MAX_DEPTH} nested directories"
            )));
        }
        let own_directory = match seen {
            Seen::Own(node) if node.is_directory() => root.upper.directory(path)?,
            _ => None,
        };
        let last = log.changed.get(&absolute);
        let is_file_as_before = matches!((seen, last.and_then(|it| it.own.version())), (Seen::Own(node), Some(own)) if node == own.node)
            && last.is_some_and(|last| {
                last.base
                    .version()
                    .is_none_or(|base| !base.node.is_directory())
            });
        let has_directory = own_directory.is_some()
            || (!is_file_as_before && root.host.node(path)?.is_some_and(|it| it.is_directory()));
        let is_ignored = has_directory && self.rules.covering(path, true).is_some();
        if !is_top(path) {
            match self.compare(&absolute, seen, is_ignored) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    _ = self.found.unsteady.paths.insert(absolute.clone(), true)
                }
                other => other?,
            }
        }
        let Some(is_covered) = covered.filter(|_| !is_ignored) else {
            return Ok(());
        };
        let covers = is_covered || hides_host(seen != Seen::Host, own_directory.as_ref());
        let beneath =
            (log.changed).range::<Path, _>((Bound::Excluded(&*absolute), Bound::Unbounded));
        let beneath =
            beneath.map_while(|(known, _)| known.strip_prefix(&absolute).ok()?.iter().next());
        let mut names: BTreeSet<OsString> = beneath.map(OsString::from).collect();
        if own_directory.is_some() {
            names.extend(root.upper.names(path)?);
        }
        if covers && has_directory {
            names.extend(root.host.names(path)?);
        }
        for name in names {
            let node = own_directory
                .as_ref()
                .map(|directory| Node::at(directory, &name))
                .transpose()?;
            let seen = Seen::of(node.flatten(), covers);
            self.visit(&path.join(name), seen, Some(covers))?;
        }
        Ok(())
    }

    fn compare(&mut self, path: &Path, seen: Seen, is_ignored: bool) -> io::Result<()> {
        let (trees, log, edits_seen) = (self.trees, self.log, self.edits_seen);
        let last = log.changed.get(path);
        let edits = trees.snapshot.edits(path);
        let unseen_edit = edits.get(edits_seen.get(path).copied().unwrap_or(0));
        self.found
            .edits_seen
            .extend(unseen_edit.map(|_| (path.to_owned(), edits.len())));
        let entry = self.entry(path, seen, last)?;
        let delta = |before: &Base, after| Delta {
            path: path.to_owned(),
            before: before.clone(),
            after,
            is_ignored,
        };
        let Some(last) = last else {
            self.found.synced.extend(
                unseen_edit.map(|edit| delta(&edit.before, Entry::unchanged(entry.base.clone()))),
            );
            let before = entry
                .base
                .likely_version()
                .map_or(entry.base.clone(), |it| it.clone().into());
            self.found
                .work
                .extend(entry.is_changed().then(|| delta(&before, entry)));
            return Ok(());
        };
        let has_same_base = is_same(&last.base, &entry.base);
        if has_same_base && is_same(&last.own, &entry.own) {
            return Ok(());
        }
        let started = trees.runs.list.last().map_or(Time::MAX, |run| run.started);
        let was_merged_at_start =
            !has_same_base && matches!(seen, Seen::Own(node) if node.ctime < started);
        match unseen_edit.is_some() || was_merged_at_start {
            true => self.found.synced.push(delta(&last.own, entry)),
            false => self.found.work.push(delta(&last.own, entry)),
        }
        Ok(())
    }

    fn entry(&mut self, path: &Path, seen: Seen, last: Option<&Entry>) -> io::Result<Entry> {
        let trees = self.trees;
        let is_object = inert_class(path) == Some(Class::Object);
        let own = match seen {
            Seen::Host if !trees.has_vanished(path) => {
                return self.base(path, None, true).map(Entry::unchanged);
            }
            Seen::Own(_)
                if is_object
                    && last.is_none()
                    && let Some(host) = trees.host_node(path)? =>
            {
                return Ok(Entry::unchanged(Version::new(host, None).into()));
            }
            Seen::Own(node) => self.capture(path, node, last)?.into(),
            _ => Base::Absent,
        };
        self.found.deleted += usize::from(own.is_absent() && last.is_none());
        let stores = !is_object && (!own.is_absent() || self.found.deleted <= DELETED_FILES_STORED);
        let base = match trees
            .snapshot
            .entry(path)
            .filter(|it| !it.edits.is_empty() && inert_class(path).is_none())
        {
            // The run may have written back what it read before the host's edits.
            Some(entry) => {
                judge(
                    path,
                    entry,
                    trees.own_side(path, seen)?.as_ref(),
                    &trees.contents,
                )
                .base
            }
            None => self.base(path, last, stores)?,
        };
        Ok(Entry { own, base })
    }

    fn capture(&mut self, path: &Path, node: Node, last: Option<&Entry>) -> io::Result<Version> {
        let trees = self.trees;
        if let Some(same) = last
            .and_then(|last| last.own.version())
            .filter(|last| last.node == node)
            && !self.dirty.paths.contains_key(path)
        {
            return Ok(same.clone());
        }
        if !matches!(node.kind, FileKind::File | FileKind::Symlink) || node.size > HASHED_SIZE {
            return Ok(Version::new(node, None));
        }
        let side = trees.own_side(path, Seen::Own(node)).ok().flatten();
        let bytes = side
            .as_ref()
            .and_then(|side: &Side| side.snapshot(HASHED_SIZE));
        let version = Version::of_bytes(
            node,
            &bytes.ok_or(io::ErrorKind::WouldBlock)?,
            path,
            &trees.contents,
        );
        self.found.stored += node.size;
        match version.is_stored(&trees.contents) {
            true => Ok(version),
            false => Err(io::Error::other(
                "the store of contents, or its disk, is full",
            )),
        }
    }

    /// Where no scan has recorded one, the host's file is the base if it is older than the run.
    fn base(&mut self, path: &Path, last: Option<&Entry>, stores: bool) -> io::Result<Base> {
        let trees = self.trees;
        let base = match (trees.base(path), last) {
            (Some(base), Some(last)) if is_same(&base, &last.base) => return Ok(last.base.clone()),
            (Some(base), _) => base,
            (None, Some(last)) => return Ok(last.base.clone()),
            (None, None) => match trees.host_node(path)? {
                None => Base::Absent,
                Some(host)
                    if host.is_directory()
                        || trees.runs.settled
                        || host.predates(trees.runs.since) =>
                {
                    Version::new(host, None).into()
                }
                Some(_) => Base::Unknown,
            },
        };
        let lacks_contents = |version: &&Version| {
            !version.node.is_directory() && !version.is_stored(&trees.contents)
        };
        match base
            .version()
            .filter(|_| stores && self.stores_bases)
            .filter(lacks_contents)
        {
            Some(version) if trees.host_node(path)? == Some(version.node) => {
                Ok(trees.record_host(path)?.base)
            }
            _ => Ok(base),
        }
    }
}

/// Unlike `is_alike`, it holds for two bases that are unknown, and tells packed refs apart.
fn is_same(a: &Base, b: &Base) -> bool {
    match (a, b) {
        (Base::Unknown, Base::Unknown) => true,
        (Base::Doubtful(a), Base::Doubtful(b)) => a.digest == b.digest,
        (Base::PackedRef(a), Base::PackedRef(b)) => a == b,
        (Base::PackedRef(_), _) | (_, Base::PackedRef(_)) => false,
        _ => a.is_alike(b),
    }
}
