//! From rules to the paths of a run's view.
//!
//! A *grant* is asked for by the user, and fails with a reason. An *offer* is one of safebox's
//! defaults, and is dropped when it is missing, secret or reached by a planted symlink.

mod arrange;
mod explicit;
mod hide;
mod left_out;
mod resolve;
mod secrets;
pub mod system;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

pub use explicit::{Mode, kernel_directory};
pub use hide::Hidden;
pub use left_out::LeftOut;
use resolve::Link;
pub use resolve::{Resolved, Resolver, is_within};
pub use secrets::Secrets;

use super::pattern::Pattern;
use super::{Access, FileGrant, Origin};
use crate::common::dirs::{self, Dirs};
use crate::common::error::OrAbsent;

const INSTALLED: &str = "installed by a run";
pub const LIBRARY: &str = "named by a variable";
const COMMAND: &str = "the command";

pub struct View<'a> {
    pub dirs: &'a Dirs,
    pub project: &'a Path,
    pub resolver: Resolver,
    pub secrets: Secrets,
    /// What the rules hide, once they are known.
    pub hide: Vec<Pattern>,
    /// Files of certificate authorities that settings name.
    pub authorities: Vec<PathBuf>,
    left_out: BTreeMap<LeftOut, BTreeSet<PathBuf>>,
    grants: BTreeMap<PathBuf, FileGrant>,
}

impl<'a> View<'a> {
    pub fn new(dirs: &'a Dirs, project: &'a Path) -> Self {
        let mut resolver = Resolver::new(&dirs.home);
        resolver.assume_real(project);
        resolver.distrust(project);
        Self {
            dirs,
            project,
            secrets: Secrets::locate(&dirs.home, &mut resolver),
            resolver,
            hide: Vec::new(),
            authorities: Vec::new(),
            left_out: BTreeMap::new(),
            grants: BTreeMap::new(),
        }
    }

    /// Offers a file or directory to read. Returns where it is, if that added to the view.
    pub fn offer_read(&mut self, path: &Path, part: &'static str) -> Option<Resolved> {
        let found = self.find_offerable(path, part)?;
        let is_new = (found.is_dir() || found.is_file()) && self.showing(&found.path).is_none();
        is_new.then(|| {
            let host = found.path.clone();
            self.add(&found.path, Access::Read { host }, Origin::BuiltIn(part));
            found
        })
    }

    /// Offers a directory whose changes stay with the box. Returns whether it is there.
    pub fn offer_cache(&mut self, path: &Path, part: &'static str) -> bool {
        let found = self.find_offerable(path, part);
        let found = found.filter(|found| found.is_dir() && self.must_split(&found.path).is_none());
        found.is_some_and(|Resolved { path, .. }| {
            let host = path.clone();
            self.add(&path, Access::Cache { host }, Origin::BuiltIn(part));
            true
        })
    }

    /// Offers the layers that runs have filled at a resolved place that the host lacks.
    pub fn offer_layer(&mut self, place: &Path) {
        let host = place.to_owned();
        self.add(place, Access::Cache { host }, Origin::BuiltIn(INSTALLED));
    }

    /// An empty directory, unless the host's shows there. Outside HOME the path is taken as it is
    /// spelt, so that /var/run brings no /run.
    pub fn offer_temporary(&mut self, path: &Path) {
        let origin = Origin::BuiltIn("toolchain");
        match self.showing(path) {
            Some(_) => {}
            None if is_within(path, &self.dirs.home) => {
                self.place(path, Access::Directory, origin);
            }
            None => self.add(path, Access::Directory, origin),
        }
    }

    /// Puts a saved directory back where it was, unless the host or the view has something there.
    pub fn offer_saved(&mut self, path: &Path, stored: &Path) {
        let is_free = (self.resolver.resolve(path))
            .is_ok_and(|it| it.kind.is_none() && it.path == path)
            && !(self.grants.keys()).any(|other| is_within(other, path) || is_within(path, other));
        if is_free && !self.is_hidden(path) {
            let host = stored.to_owned();
            self.add(path, Access::Write { host }, Origin::SAVED);
        }
    }

    /// Whether a saved directory has something that would be hidden at `path`, such as a copy of `.env`.
    pub fn hides_part_of_saved(&self, path: &Path, stored: &Path) -> bool {
        let is_hidden = |entry: Result<walkdir::DirEntry, _>| {
            let within = entry
                .ok()
                .and_then(|it| Some(it.path().strip_prefix(stored).ok()?.to_owned()));
            within.is_none_or(|within| self.is_hidden(&path.join(within)))
        };
        !self.hide.is_empty() && walkdir::WalkDir::new(stored).into_iter().any(is_hidden)
    }

    /// Keeps a program that lies in a cache as the host has it.
    pub fn pin(&mut self, program: &Path) {
        let found = program.is_absolute().then(|| self.resolver.find(program));
        if let Some(Resolved { path, .. }) = found.flatten().filter(Resolved::is_file)
            && self.is_in_cache(&path)
        {
            let host = path.clone();
            self.add(&path, Access::Read { host }, Origin::BuiltIn(COMMAND));
        }
    }

    pub fn is_in_cache(&self, path: &Path) -> bool {
        (self.showing(path)).is_some_and(|grant| matches!(grant.access, Access::Cache { .. }))
    }

    pub fn is_hidden(&self, path: &Path) -> bool {
        self.hide.iter().any(|pattern| pattern.covers(path))
    }

    /// Whether no run can have chosen what is at a path. One that is missing counts.
    pub fn is_trusted(&mut self, path: &Path) -> bool {
        (self.resolver.resolve(path)).is_ok_and(|found| !self.resolver.is_untrusted(&found.path))
    }

    /// Offers a resolved directory to stage.
    pub fn offer_staged(&mut self, path: &Path, part: &'static str) {
        self.resolver.distrust(path);
        self.add(path, Access::Staged, Origin::BuiltIn(part));
    }

    /// Finds a path that a default may expose, and keeps the symlinks that lead to it.
    pub fn find_offerable(&mut self, path: &Path, part: &'static str) -> Option<Resolved> {
        let found = self
            .resolver
            .find(path)
            .filter(|found| self.is_offerable(&found.path))?;
        self.keep_links(&found.links, &Origin::BuiltIn(part));
        Some(found)
    }

    pub fn is_offerable(&self, path: &Path) -> bool {
        (!is_within(&self.dirs.home, path) || system::is_system_directory(path))
            && !self.is_own(path)
            && !self.secrets.include(path)
    }

    /// Puts something that is not the host's at a path, unless the user has granted that path or
    /// a run could have chosen it. Returns where it went.
    pub fn place(&mut self, path: &Path, access: Access, origin: Origin) -> Option<PathBuf> {
        let parent = path.parent()?;
        let is_replaced = |grant: &FileGrant| !grant.mirrors_host() && grant.host().is_some();
        let inside = if self.grants.get(parent).is_some_and(is_replaced) {
            path.to_owned()
        } else {
            let parent = self.resolver.resolve(parent).ok()?;
            self.keep_links(&parent.links, &origin);
            parent.path.join(path.file_name()?)
        };
        let is_free = self.grants.get(&inside).is_none_or(is_replaceable);
        (is_free && !self.resolver.is_untrusted(&inside)).then(|| {
            self.grants
                .insert(inside.clone(), FileGrant::new(&inside, access, origin));
            inside
        })
    }

    pub fn generate(&mut self, path: &Path, contents: impl Into<Vec<u8>>, part: &'static str) {
        let contents = contents.into();
        self.place(path, Access::File { contents }, Origin::BuiltIn(part));
    }

    /// A small text file of the user's, unless a planted symlink leads to it.
    pub fn read_settings(&mut self, path: &Path) -> Option<String> {
        let found = self.resolver.find(path)?;
        if !found.is_file() || self.is_own(&found.path) {
            return None;
        }
        let bytes = super::read_small(&found.path).or_absent(path)?;
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        Some(String::from_utf8_lossy(bytes).into_owned())
    }

    /// The grant through which the host's own file at a resolved path is seen.
    pub fn showing(&self, path: &Path) -> Option<&FileGrant> {
        path.ancestors()
            .find_map(|ancestor| self.grants.get(ancestor))
            .filter(|grant| grant.mirrors_host())
    }

    pub fn is_own(&self, path: &Path) -> bool {
        self.dirs.own().any(|own| is_within(path, own))
    }

    fn add(&mut self, inside: &Path, access: Access, origin: Origin) {
        self.grants
            .entry(inside.to_owned())
            .or_insert_with(|| FileGrant::new(inside, access, origin));
    }

    pub fn keep_links(&mut self, links: &[Link], origin: &Origin) {
        for Link { path, target } in links {
            let target = target.clone();
            self.add(path, Access::Symlink { target }, origin.clone());
        }
    }
}

fn is_replaceable(grant: &FileGrant) -> bool {
    matches!(grant.origin, Origin::BuiltIn(_)) && grant.access != Access::Staged
}

/// The entries of a directory in the order of their names; none if it cannot be read.
pub fn entries(directory: &Path) -> Vec<(PathBuf, fs::FileType)> {
    let mut entries: Vec<_> = (dirs::entries(directory))
        .filter_map(|entry| Some((entry.path(), entry.file_type().ok()?)))
        .collect();
    entries.sort_unstable_by(|(a, _), (b, _)| a.as_os_str().cmp(b.as_os_str()));
    entries
}
