//! No ref, reflog or index is planned to name an object that the host would not have.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Repository;
use crate::changes::change::{Change, Conflict, Role};
use crate::changes::plan::scan_upper::UpperScan;
use crate::changes::side::Side;
use crate::common::text::show;
use crate::git::layout::{Class, classify};
use crate::git::{Gap, GitFiles, MAX_FILE, Objects, Reach};

/// A git directory as a run sees it. An object or a table that the run removed is still read from
/// the host, since that removal never crosses.
pub struct BoxGitDir<'a> {
    pub scan: &'a UpperScan,
    pub path: &'a Path,
}

impl GitFiles for BoxGitDir<'_> {
    fn read(&self, name: &Path) -> Option<Vec<u8>> {
        let path = self.path.join(name).into();
        match self.scan.view(&path) {
            Some(side) => side.snapshot(MAX_FILE),
            None if classify(name) == Class::Object => self.scan.host.small_file(&path, MAX_FILE),
            None => None,
        }
    }
}

/// The objects of the box and of the host together, and those of the host alone.
pub fn objects_of(scan: &UpperScan, git_dir: &Path) -> [Objects; 2] {
    let absolute = scan.host.path.join(git_dir);
    [
        Objects::of([&scan.upper, &scan.host], git_dir),
        Objects::of([&scan.host], git_dir),
    ]
    .map(|objects| objects.with_alternates(&absolute))
}

/// The name within the git directory and the new contents, if this is git's state.
pub fn written<'a>(change: &'a Change, git_dir: &Path) -> Option<(&'a Path, &'a Side)> {
    let new =
        (change.new.as_ref()).filter(|new| change.role == Role::GitState && !new.is_directory());
    change.path.strip_prefix(git_dir).ok().zip(new)
}

/// A git directory with one file replaced.
pub struct GitDirWithFile<'a> {
    pub rest: &'a dyn GitFiles,
    pub file: (&'a Path, &'a Side),
}

impl GitFiles for GitDirWithFile<'_> {
    fn read(&self, name: &Path) -> Option<Vec<u8>> {
        match name == self.file.0 {
            true => self.file.1.snapshot(MAX_FILE),
            false => self.rest.read(name),
        }
    }
}

/// Holds the changes that name what is missing. A reflog only loses the entries that do.
pub fn hold_unsound(
    scan: &UpperScan,
    path: &Path,
    changes: &mut [Change],
    repository: &mut Repository,
) {
    if !changes.iter().any(|change| written(change, path).is_some()) {
        return;
    }
    let (host, own) = (scan.host_git_dir(path), BoxGitDir { scan, path });
    let [all, hosts] = objects_of(scan, path);
    let mut reach = Reach::new(&all, (&hosts, host.refs().into_values()), &own);
    let mut broken = BTreeSet::<PathBuf>::new();
    for change in changes {
        let Some((name, new)) = written(change, path) else {
            continue;
        };
        // The box cannot add to it.
        if classify(name) == Class::PackedRefs {
            continue;
        }
        reach.trust_file(name, &host);
        let Err(gap) = reach.file(
            name,
            &GitDirWithFile {
                rest: &own,
                file: (name, new),
            },
        ) else {
            continue;
        };
        log::debug!("{} is unsound: {gap}", show(change.absolute()));
        if classify(name) == Class::Log && gap != Gap::TooMany {
            let text = new.snapshot(MAX_FILE).unwrap_or_default();
            let lines = text.split_inclusive(|&c| c == b'\n');
            let sound = lines.filter(|line| reach.log_entries(line).is_ok());
            change.new = Some(Side::file(
                new.mode,
                sound.flatten().copied().collect::<Vec<_>>(),
            ));
            change.merged = true;
            continue;
        }
        broken.insert(name.to_owned());
        change.conflict = Some(match gap {
            Gap::TooMany => Conflict::TooManyObjects,
            _ => Conflict::MissingObjects,
        });
    }
    repository.unsound = broken;
}
