//! A box's files for programs on the host, which must not be given what `commit` would hold.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::change::Change;
use super::copy::{copy_entry, create_node, write_file};
use super::limits::{MAX_DEPTH, too_deep};
use super::plan::ChangePlan;
use super::plan::hazards::Hazards;
use super::plan::scan_upper::UpperScan;
use super::plan::verdicts::HeldBefore;
use super::side::Side;
use crate::common::error::{Context, Error, OrAbsent, Result};
use crate::common::report::Progress;
use crate::common::tree::{FileKind, Node, Tree, open_directory, split};
use crate::git::ignored::IgnoreRules;

/// Whether a path of the box's own may be shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clearance {
    /// The host would run it.
    Held,
    /// Whatever a regular file here comes to hold, and if it is deleted.
    Cleared,
    /// Only as it is. With other contents it would be a change that has yet to be judged.
    ClearedAs(Node),
}

impl ChangePlan {
    /// For each path of the project that the box has touched.
    pub fn clearances(&self) -> BTreeMap<PathBuf, Clearance> {
        let scan = &self.roots[0].scan;
        let as_it_is = |node: Option<Node>| node.map_or(Clearance::Cleared, Clearance::ClearedAs);
        let items = scan
            .items
            .iter()
            .filter(|item| !item.boxed.is_some_and(|node| node.is_directory()));
        let mut found: BTreeMap<_, _> = items
            .map(|item| (item.path().to_path_buf(), as_it_is(item.boxed)))
            .collect();
        for change in self
            .changes
            .iter()
            .filter(|change| self.root_of(change) == 0)
        {
            let clearance = match change.new.as_ref().map(|new| new.kind) {
                _ if change.runs_on_host.is_some() && !change.is_directory() => Clearance::Held,
                Some(FileKind::File) => Clearance::Cleared,
                _ => continue,
            };
            found.insert(change.path.to_path_buf(), clearance);
        }
        found
    }

    /// Copies the project as a run sees it into an empty directory, without `.git`. At each of the
    /// `held` paths it has the host's version. Returns the number of files, and the host's paths
    /// that it could not read.
    pub fn export(
        &self,
        to: &Tree,
        held: &BTreeSet<PathBuf>,
        no_ignored: bool,
        progress: &dyn Progress,
    ) -> Result<(usize, BTreeSet<PathBuf>)> {
        let scan = &self.roots[0].scan;
        let mut export = Export {
            scan,
            held,
            clearances: self.clearances(),
            ignored: no_ignored.then(|| IgnoreRules::of(&scan.host)),
            progress,
            files: 0,
            unreadable: BTreeSet::new(),
        };
        let top = to
            .top()
            .with_context(|| to.cannot("write to", Path::new("")))?;
        export.directory(Path::new(""), &top, false)?;
        Ok((export.files, export.unreadable))
    }
}

/// Whether `commit` would hold a new file for its name alone.
pub fn is_held_name(project: &Path, path: &Path) -> bool {
    let file = Side::file(0o644, Vec::new());
    let mut changes = [Change::new(&project.into(), &path.into(), None, Some(file))];
    Hazards::load().mark(&[], &HeldBefore::NOTHING, &mut changes);
    changes[0].runs_on_host.is_some()
}

struct Export<'a> {
    scan: &'a UpperScan,
    held: &'a BTreeSet<PathBuf>,
    clearances: BTreeMap<PathBuf, Clearance>,
    ignored: Option<IgnoreRules>,
    progress: &'a dyn Progress,
    files: usize,
    unreadable: BTreeSet<PathBuf>,
}

impl Export<'_> {
    /// What the user cannot read on the host, no run could either.
    fn unless_denied<T>(&mut self, path: &Path, read: io::Result<T>) -> io::Result<Option<T>> {
        match read {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.unreadable.insert(path.to_owned());
                Ok(None)
            }
            read => read.map(Some),
        }
    }

    fn directory(&mut self, path: &Path, to: &impl AsFd, is_hosts: bool) -> Result<()> {
        let UpperScan { host, upper, .. } = self.scan;
        // A directory that can be listed may still refuse to be entered.
        let hosts = host.node(&path.join(".git")).and_then(|_| host.names(path));
        let hosts = self
            .unless_denied(path, hosts)
            .map(Option::unwrap_or_default);
        let mut names = BTreeSet::new();
        for listed in [hosts, upper.names(path)] {
            names.extend(listed.with_context(|| host.cannot("read", path))?);
        }
        for name in names
            .iter()
            .filter(|name| !name.eq_ignore_ascii_case(".git"))
        {
            let path: Arc<Path> = path.join(name).into();
            let failure = || host.cannot("export", &path);
            let is_hosts = is_hosts || self.held.contains(&*path);
            let side = match is_hosts {
                true if self.scan.is_hidden(&path) => None,
                true => host
                    .node(&path)
                    .with_context(failure)?
                    .and_then(|node| Side::stored(host, &path, node).or_absent(&path)),
                false => self.scan.view(&path),
            };
            let is_wanted = |side: &Side| {
                let rules = self.ignored.as_mut();
                side.kind != FileKind::Special
                    && rules
                        .is_none_or(|rules| rules.covering(&path, side.is_directory()).is_none())
            };
            let Some(side) = side.filter(is_wanted) else {
                continue;
            };
            if !side.is_directory() {
                let written = match side.write_to(to, &path) {
                    written if is_hosts || matches!(upper.node(&path), Ok(None)) => {
                        self.unless_denied(&path, written)
                    }
                    written => written.map(Some),
                };
                if written.with_context(failure)?.is_none() {
                    continue;
                }
                if let Some(Clearance::ClearedAs(node)) = self.clearances.get(&*path)
                    && upper.node(&path).with_context(failure)? != Some(*node)
                {
                    let problem = format!("{}: the run has just changed it", failure());
                    return Err(Error::new(problem).hint("try again"));
                }
                self.files += 1;
                self.progress.advance(1);
                continue;
            }
            let enter = || {
                if path.iter().count() > MAX_DEPTH {
                    return Err(too_deep());
                }
                create_node(to, name, FileKind::Directory, side.mode | 0o700)?;
                open_directory(to, name)?.ok_or(io::ErrorKind::NotFound.into())
            };
            self.directory(&path, &enter().with_context(failure)?, is_hosts)?;
        }
        Ok(())
    }
}

impl Side {
    /// Makes this in `directory`, under the last component of `path`.
    fn write_to(&self, directory: &impl AsFd, path: &Path) -> io::Result<()> {
        let name = split(path).1;
        match (self.stored_file(), self.link_target(), self.kind) {
            (Some(stored), ..) => {
                let (parent, own) = stored
                    .tree
                    .parent(&stored.path)?
                    .ok_or(io::ErrorKind::NotFound)?;
                copy_entry(
                    (parent.as_fd(), own),
                    (directory.as_fd(), name),
                    &stored.node,
                )
            }
            (_, Some(target), _) => Ok(rustix::fs::symlinkat(target, directory, name)?),
            (.., FileKind::File) => write_file(
                directory,
                name,
                self.mode,
                &self.read(u64::MAX)?.unwrap_or_default(),
            )
            .map(drop),
            (.., kind) => create_node(directory, name, kind, self.mode),
        }
    }
}
