//! Comparing the paths that may have changed with what the last step had, a level of the
//! tree at a time and on several cores.

mod entry;

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use self::entry::is_same;
use super::log::{Delta, Entry, Log};
use crate::changes::base::base_index::Base;
use crate::changes::limits::{MAX_DEPTH, MAX_RECORDED_PATHS};
use crate::changes::parallel;
use crate::changes::replace::is_temporary;
use crate::changes::sync::trees::{OpenRoot, Trees};
use crate::changes::upper::{Seen, hides_host};
use crate::common::error::{Context, Result};
use crate::common::path_map::PathMap;
use crate::common::sync::lock;
use crate::common::tree::{Node, Time, is_top, split};
use crate::git::ignored::IgnoreRules;

/// The absolute paths that may have changed.
#[derive(Debug, Default)]
pub struct Dirty {
    /// Whether any may have. Those that are not named are then judged by their `stat` data.
    pub is_all: bool,
    /// Each with whether all beneath it may have too.
    pub paths: PathMap<bool>,
}

impl Dirty {
    pub fn all() -> Self {
        Self {
            is_all: true,
            paths: PathMap::default(),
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
    /// What is yet to be looked at.
    listings: Vec<Listing>,
}

impl Found {
    pub fn absorb(&mut self, mut other: Self) {
        self.synced.append(&mut other.synced);
        self.work.append(&mut other.work);
        for (path, is_deep) in other.unsteady.paths.into_entries() {
            self.unsteady.paths.insert(path, is_deep);
        }
        self.edits_seen.append(&mut other.edits_seen);
        self.listings.append(&mut other.listings);
    }
}

/// Some of the names in a directory, for one thread to look at.
struct Listing {
    directory: PathBuf,
    /// Whether the box hides the host's entries.
    covers: bool,
    /// Whether git ignores it, though it holds tracked files.
    is_ignored: bool,
    names: Vec<OsString>,
}

#[derive(Default)]
pub struct Counts {
    pub stored: AtomicU64,
    deleted: AtomicUsize,
    paths: AtomicUsize,
}

pub struct Walk<'a> {
    pub log: &'a Log,
    pub trees: &'a Trees,
    pub edits_seen: &'a HashMap<PathBuf, usize>,
    pub root: &'a OpenRoot,
    pub dirty: &'a Dirty,
    pub rules: Mutex<IgnoreRules>,
    pub counts: &'a Counts,
    pub is_commit: bool,
}

impl Walk<'_> {
    /// `tops` are sorted, and each says whether what is beneath it is wanted too.
    pub fn of<'a>(&self, tops: impl Iterator<Item = (&'a Path, bool)>) -> Result<Found> {
        let (host, upper) = (&self.root.host, &self.root.upper);
        let mut walked_whole: Option<&Path> = None;
        let is_wanted = |&(path, is_deep): &(&'a Path, bool)| {
            if walked_whole.is_some_and(|above| path.starts_with(above)) {
                return false;
            }
            walked_whole = is_deep.then_some(path);
            !lock(&self.rules).skips(split(path).0)
        };
        let tops: Vec<_> = tops.filter(is_wanted).collect();
        let mut parts = parallel::map(&tops, &(), |&(path, is_deep)| {
            let mut found = Found::default();
            let mut visit = || {
                let covered = is_deep.then(|| upper.hides_host_above(path)).transpose()?;
                let seen = upper.look_up(path)?;
                match self.is_output(path, seen, &|| host.node(path))? {
                    true => Ok(()),
                    false => self.visit(&mut found, path, seen, &|| host.node(path), covered),
                }
            };
            (visit().with_context(|| host.cannot("record", path))).map(|()| found)
        })?;
        let mut found = Found::default();
        while !parts.is_empty() {
            parts.into_iter().for_each(|part| found.absorb(part));
            let level = std::mem::take(&mut found.listings);
            let names: usize = level.iter().map(|it| it.names.len()).sum();
            let per_thread = (parallel::BATCH * level.len())
                .div_ceil(names.max(1))
                .max(1);
            parts = parallel::map_in_batches(&level, per_thread, |listing| {
                (self.visit_all(listing)).with_context(|| host.cannot("record", &listing.directory))
            })?;
        }
        Ok(found)
    }

    /// Whether it is an untracked file in an ignored directory, of which no step knows.
    fn is_output(
        &self,
        path: &Path,
        seen: Seen,
        host: &dyn Fn() -> io::Result<Option<Node>>,
    ) -> io::Result<bool> {
        let is_directory = |node: Option<Node>| node.is_some_and(|it| it.is_directory());
        Ok(lock(&self.rules).skips_file(path)
            && (self.log.changed.get(&self.root.host.path.join(path))).is_none()
            && !is_directory(seen.own())
            && !is_directory(host()?))
    }

    fn visit_all(&self, listing: &Listing) -> io::Result<Found> {
        let (directory, mut found) = (&listing.directory, Found::default());
        let own = self.root.upper.directory(directory)?;
        let host = self.root.host.directory(directory)?;
        for name in &listing.names {
            let stat = |it: &Option<OwnedFd>| it.as_ref().map_or(Ok(None), |it| Node::at(it, name));
            let (path, seen) = (directory.join(name), Seen::of(stat(&own)?, listing.covers));
            if listing.is_ignored && self.is_output(&path, seen, &|| stat(&host))? {
                continue;
            }
            self.visit(
                &mut found,
                &path,
                seen,
                &|| stat(&host),
                Some(listing.covers),
            )?;
        }
        Ok(found)
    }

    /// `covered` is set if what is beneath is wanted too, and says whether the box hides the host's.
    fn visit(
        &self,
        found: &mut Found,
        path: &Path,
        seen: Seen,
        host: &dyn Fn() -> io::Result<Option<Node>>,
        covered: Option<bool>,
    ) -> io::Result<()> {
        let (trees, log, root) = (self.trees, self.log, self.root);
        let absolute = match is_top(path) {
            true => root.host.path.to_path_buf(),
            false => root.host.path.join(path),
        };
        let is_lock = path.as_os_str().as_bytes().ends_with(b".lock") && root.is_git_data(path);
        let is_elsewhere = |(it, _): (Arc<OpenRoot>, _)| !Arc::ptr_eq(&it.host, &root.host);
        if is_lock || is_temporary(path) || trees.locate(&absolute).is_none_or(is_elsewhere) {
            return Ok(());
        }
        let paths = self.counts.paths.fetch_add(1, Relaxed);
        if paths >= MAX_RECORDED_PATHS || path.iter().count() > MAX_DEPTH {
            return Err(io::Error::other(format!(
                "the box has more than {MAX_RECORDED_PATHS} paths, or {MAX_DEPTH} nested directories"
            )));
        }
        let own_directory = match seen {
            Seen::Own(node) if node.is_directory() => root.upper.directory(path)?,
            _ => None,
        };
        let last = log.changed.get(&absolute);
        let is_file_as_before = last.is_some_and(|last| {
            (last.own.version()).is_some_and(|own| seen == Seen::Own(own.node))
                && (last.base.version()).is_none_or(|base| !base.node.is_directory())
        });
        let has_directory = own_directory.is_some()
            || (!is_file_as_before && host()?.is_some_and(|it| it.is_directory()));
        let is_ignored = has_directory && lock(&self.rules).skips(path);
        if !is_top(path) {
            match self.compare(found, &absolute, (seen, last), is_ignored) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    found.unsteady.paths.insert(&*absolute, true);
                }
                other => other?,
            }
        }
        let Some(is_covered) = covered.filter(|_| !is_ignored) else {
            return Ok(());
        };
        let covers = is_covered || hides_host(seen != Seen::Host, own_directory.as_ref());
        let recorded = log.changed.names_in(&absolute).into_iter();
        let mut names: Vec<_> = recorded.map(OsString::from).collect();
        if own_directory.is_some() {
            names.extend(root.upper.names(path)?);
        }
        if covers && has_directory {
            names.extend(root.host.names(path)?);
        }
        names.sort();
        names.dedup();
        let is_ignored = has_directory && lock(&self.rules).covering(path, true).is_some();
        found
            .listings
            .extend(names.chunks(parallel::BATCH).map(|names| Listing {
                directory: path.to_owned(),
                covers,
                is_ignored,
                names: names.to_vec(),
            }));
        Ok(())
    }

    fn compare(
        &self,
        found: &mut Found,
        path: &Path,
        (seen, last): (Seen, Option<&Entry>),
        is_ignored: bool,
    ) -> io::Result<()> {
        let (trees, edits_seen) = (self.trees, self.edits_seen);
        let edits = trees.snapshot.edits(path);
        let unseen_edit = edits.get(edits_seen.get(path).copied().unwrap_or(0));
        found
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
            found.synced.extend(
                unseen_edit.map(|edit| delta(&edit.before, Entry::unchanged(entry.base.clone()))),
            );
            let before = entry
                .base
                .likely_version()
                .map_or(entry.base.clone(), |it| it.clone().into());
            let is_first_write =
                is_ignored && seen.own().is_some() && !self.log.written_in.contains_key(path);
            (found.work)
                .extend((entry.is_changed() || is_first_write).then(|| delta(&before, entry)));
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
            true => found.synced.push(delta(&last.own, entry)),
            false => found.work.push(delta(&last.own, entry)),
        }
        Ok(())
    }
}
