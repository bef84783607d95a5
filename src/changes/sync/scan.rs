//! Walks the host. It records each path that has no base yet, and finds those that differ from it.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::trees::{OpenRoot, Trees};
use crate::changes::base::base_index::Base;
use crate::changes::base::snapshot::{Entry, Listing};
use crate::changes::base::stat_cache::StatCache;
use crate::changes::base::unscanned::Evidence;
use crate::changes::base::version::Version;
use crate::changes::limits::MAX_RECORDED_PATHS;
use crate::common::error::{OrAbsent, OrLog};
use crate::common::tree::{FileKind, Node, SECOND, entries_in, is_top, now, subdirectories_in};
use crate::git::ignored::IgnoreRules;
use crate::git::layout::{Class, inert_class, is_bulk};

/// What a directory may hold to be listed before a command starts.
const QUICK_LISTING: usize = 2000;

pub enum Found<'a> {
    /// It is about to be listed.
    Directory(&'a Path),
    /// It is not entered, since git ignores it and tracks nothing in it.
    Ignored(&'a Path),
    Changed(&'a Path),
}

#[derive(Default)]
pub struct Scan {
    /// The next is last.
    stack: Vec<(PathBuf, Evidence)>,
    cache: StatCache,
    rules: Option<(PathBuf, IgnoreRules)>,
    /// Without this, files are recorded by their `stat` data alone, and no directory is entered.
    is_quick: bool,
    listed: usize,
}

impl Scan {
    pub fn with(cache: StatCache) -> Self {
        Self {
            cache,
            ..Self::default()
        }
    }

    /// Lists one small directory. A name that is absent from it then has a base, whatever the host
    /// does there before a real scan comes.
    pub fn list_quickly(trees: &mut Trees, directory: &Path) {
        let mut scan = Self {
            is_quick: true,
            ..Self::default()
        };
        scan.add(trees, directory);
        scan.advance(trees, &mut |_| (), &|| false);
    }

    pub fn add(&mut self, trees: &Trees, directory: &Path) {
        let Some((root, within)) = trees.locate(directory) else {
            return;
        };
        let node = |path: &Path| root.host.node(path).or_absent(path).flatten();
        let (since, top) = (trees.runs.since, node(Path::new("")));
        let mut evidence = Evidence::of_root(&trees.runs, &root.layer.root, top, since);
        let mut walked = PathBuf::new();
        for name in within {
            walked.push(name);
            let recorded = trees.snapshot.node(&root.host.path.join(&walked));
            evidence = evidence.beneath(node(&walked), recorded, since);
        }
        if self.stack.is_empty() {
            // The rules may have changed since the last walk.
            (self.rules, self.listed) = (None, 0);
        }
        self.stack.push((directory.to_owned(), evidence));
    }

    pub fn is_done(&self) -> bool {
        self.stack.is_empty()
    }

    /// Whether there were more paths than a base can hold, so that some have none.
    pub fn was_cut_short(&self) -> bool {
        self.listed > MAX_RECORDED_PATHS
    }

    /// Keeps what was hashed for the project's next scan. `is_whole` if this one is over, and
    /// covered all of the project.
    pub fn save_cache(&mut self, is_whole: bool) {
        self.cache.save(is_whole);
        if is_whole {
            self.cache = StatCache::default();
        }
    }

    /// Does one directory, or as much of it as it can before it `must_stop` for good.
    pub fn advance(
        &mut self,
        trees: &mut Trees,
        found: &mut dyn FnMut(Found),
        must_stop: &dyn Fn() -> bool,
    ) {
        if let Some((directory, evidence)) = self.stack.pop() {
            (self.directory(trees, &directory, evidence, found, must_stop))
                .or_log("a directory has no recorded base");
        }
        if self.was_cut_short() {
            self.stack.clear();
        }
    }

    fn directory(
        &mut self,
        trees: &mut Trees,
        directory: &Path,
        evidence: Evidence,
        found: &mut dyn FnMut(Found),
        must_stop: &dyn Fn() -> bool,
    ) -> io::Result<()> {
        let Some((root, within)) = trees.locate(directory) else {
            return Ok(());
        };
        let Some(opened) = root.host.directory(within)? else {
            return Ok(());
        };
        if self.is_skipped(&root, within) {
            trees.snapshot.set_listing(directory, Listing::Ignored);
            if !root.is_git_data(within) {
                found(Found::Ignored(directory));
            }
            return Ok(());
        }
        found(Found::Directory(directory));
        let is_ignored = !is_top(within) && self.rules(&root).covering(within, true).is_some();
        if is_ignored {
            trees.snapshot.set_listing(directory, Listing::Ignored);
        }
        let names = match is_ignored {
            true => self.tracked_names(trees, &root, within, &opened)?,
            false => self.names(&opened)?,
        };
        self.listed += names.len();
        let evidence = match evidence {
            Evidence::Unchanged if !Node::of(&opened)?.predates(trees.runs.since) => Evidence::Same,
            other => other,
        };
        let is_listed = trees.snapshot.listing(directory) == Some(Listing::Complete);
        let mut beneath = Vec::new();
        for name in &names {
            if must_stop() {
                return Ok(());
            }
            let path = directory.join(name);
            if trees
                .locate(&path)
                .is_some_and(|(_, within)| is_top(within))
            {
                // Another root, which has a scan of its own.
                trees.snapshot.set(&path, Some(Entry::new(Base::Unknown)));
            }
            let Some(node) = Node::at(&opened, name)?.filter(|_| is_followed(trees, &path)) else {
                continue;
            };
            if node.is_directory() && !self.is_quick {
                let recorded = trees.snapshot.node(&path);
                let evidence = evidence.beneath(Some(node), recorded, trees.runs.since);
                beneath.push((path.clone(), evidence));
            }
            if !self.is_base(trees, &path, node, evidence) {
                found(Found::Changed(&path));
            }
        }
        for path in missing(trees, directory, &names) {
            found(Found::Changed(&path));
        }
        if !is_listed && !is_ignored && evidence != Evidence::Unchanged {
            doubt_own_files(trees, &root, within, &names)?;
        }
        // A new directory gets its listing with its base, as it is brought into the box.
        if !is_ignored && trees.base(directory).is_none_or(|base| !base.is_absent()) {
            trees.snapshot.set_listing(directory, Listing::Complete);
        }
        // Git's state comes first, since it matters most.
        beneath.sort_by_key(|(path, _)| !path.ends_with(".git"));
        self.stack.extend(beneath.into_iter().rev());
        Ok(())
    }

    fn names(&self, directory: &OwnedFd) -> io::Result<Vec<OsString>> {
        let limit = if self.is_quick {
            QUICK_LISTING
        } else {
            MAX_RECORDED_PATHS
        };
        let entries = entries_in(directory, limit)?.ok_or(io::ErrorKind::FileTooLarge)?;
        Ok(entries.into_iter().map(|(name, _)| name).collect())
    }

    /// Of an ignored directory: its tracked files, its directories, and what has a base already.
    fn tracked_names(
        &mut self,
        trees: &Trees,
        root: &OpenRoot,
        within: &Path,
        directory: &OwnedFd,
    ) -> io::Result<Vec<OsString>> {
        let (mut names, directories) = (root.host.names(within)?, subdirectories_in(directory)?);
        let rules = self.rules(root);
        names.retain(|name| {
            let path = within.join(name);
            directories.binary_search(name).is_ok()
                || rules.covering(&path, false).is_none()
                || trees.snapshot.entry(&root.host.path.join(path)).is_some()
        });
        Ok(names)
    }

    /// Whether git ignores a file. The settings in `.env` are edited by hand all the same.
    pub fn is_output(&mut self, trees: &Trees, file: &Path) -> bool {
        let name = file.file_name().unwrap_or_default().as_encoded_bytes();
        if name == b".gitignore" {
            self.rules = None;
        }
        let is_ignored = |(root, within): (Arc<OpenRoot>, _)| {
            !root.is_git_data(within) && self.rules(&root).covering(within, false).is_some()
        };
        !name.starts_with(b".env") && trees.locate(file).is_some_and(is_ignored)
    }

    fn is_skipped(&mut self, root: &OpenRoot, within: &Path) -> bool {
        match root.is_git_data(within) {
            _ if is_top(within) => false,
            true => is_bulk(within),
            false => self.rules(root).skips(within),
        }
    }

    fn rules(&mut self, root: &OpenRoot) -> &mut IgnoreRules {
        (self.rules).take_if(|(host, _)| **host != *root.host.path);
        let load = || (root.host.path.to_path_buf(), IgnoreRules::of(&root.host));
        &mut self.rules.get_or_insert_with(load).1
    }

    /// Records the base of `path` if it has none, and says whether the host still has it.
    fn is_base(&mut self, trees: &mut Trees, path: &Path, node: Node, parent: Evidence) -> bool {
        let base = trees.base(path);
        // In a listed directory, a name with no entry would read as absent.
        if let Some(base) = base.as_ref().filter(|base| !base.is_absent())
            && trees.snapshot.entry(path).is_none()
        {
            trees.snapshot.set(path, Some(Entry::new(base.clone())));
        }
        let is_unchanged = match base.as_ref().map(Base::version) {
            None => parent.proves_unchanged(node, trees.runs.since),
            Some(Some(known)) if node.is_directory() => {
                return known.node.is_directory() && known.node.mode == node.mode;
            }
            // Whole seconds cannot tell two edits apart, so the contents must.
            Some(Some(known)) if node.ctime % SECOND == 0 && known.digest.is_some() => false,
            Some(Some(known)) => known.node == node,
            Some(None) => false,
        };
        let known = base.as_ref().and_then(Base::version);
        let is_stored = known.is_some_and(|known| known.is_stored(&trees.contents));
        let version = match is_unchanged {
            true if is_stored || (base.is_some() && trees.has_record(path)) => return true,
            true => self.record(trees, path, node),
            false => None,
        };
        let is_base = version.is_some();
        if base.is_none() || is_base {
            let mut entry =
                (trees.snapshot.entry(path).cloned()).unwrap_or(Entry::new(Base::Absent));
            entry.base = version.map_or(Base::Unknown, Base::from);
            trees.snapshot.set(path, Some(entry));
        }
        is_base
    }

    /// `None` if the file is no longer `node`.
    fn record(&mut self, trees: &Trees, path: &Path, node: Node) -> Option<Version> {
        if self.is_quick || !matches!(node.kind, FileKind::File | FileKind::Symlink) {
            return Some(Version::new(node, None));
        }
        let cached = Version::new(node, self.cache.get(node));
        if cached.is_stored(&trees.contents) {
            return Some(cached);
        }
        let read_at = now();
        let recorded = trees.record_host(path).or_absent(path)?.base;
        let version = recorded.version().filter(|it| it.node == node)?;
        self.cache.add(version, read_at);
        Some(version.clone())
    }
}

/// Whether a sync looks after this path. Git's locks and objects belong to whoever made them.
pub fn is_followed(trees: &Trees, path: &Path) -> bool {
    let is_shared = || match inert_class(path) {
        Some(Class::Object) => true,
        Some(Class::Local) => !is_bulk(path),
        _ => false,
    };
    trees.locate(path).is_some_and(|(root, within)| {
        let is_lock = root.is_git_data(within) && path.extension().is_some_and(|it| it == "lock");
        !is_top(within) && !is_lock && !is_shared()
    })
}

/// The paths in a directory that have a base, and are not among the host's `names`.
fn missing(trees: &Trees, directory: &Path, names: &[OsString]) -> Vec<PathBuf> {
    let is_missing = |(path, entry): &(PathBuf, &Entry)| {
        let name = path.file_name().unwrap_or_default();
        !entry.base.is_absent() && names.binary_search_by(|it| (**it).cmp(name)).is_err()
    };
    let children = trees.snapshot.children(directory).filter(is_missing);
    children.map(|(path, _)| path).collect()
}

/// In a directory that the host changed before it was listed, a file that only the box has may be
/// an edit of one that the host deleted.
fn doubt_own_files(
    trees: &mut Trees,
    root: &OpenRoot,
    within: &Path,
    names: &[OsString],
) -> io::Result<()> {
    for name in root.upper.names(within)? {
        let (own, path) = (within.join(&name), root.host.path.join(within).join(&name));
        let is_file = root.upper.node(&own)?.is_some_and(|it| !it.is_directory());
        if is_file && names.binary_search(&name).is_err() && trees.base(&path).is_none() {
            trees.snapshot.set(&path, Some(Entry::new(Base::Unknown)));
        }
    }
    Ok(())
}
