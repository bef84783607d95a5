//! The changes of one root, before they are marked for review.

mod databases;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::git::{GitDir, Repository};
use super::resolve::resolve;
use super::scan_upper::{Item, UpperScan};
use crate::changes::base::base_index::Layer;
use crate::changes::base::runs::Runs;
use crate::changes::base::version::BaseContents;
use crate::changes::change::{Change, Conflict, Role, UnitKind};
use crate::common::error::{Context, Result};
use crate::common::path_order;
use crate::overlay::StagedBox;

pub struct Outline {
    pub scan: UpperScan,
    /// Sorted by path. Directories are among them even when they only hold other changes.
    pub changes: Vec<Change>,
    /// Each git directory with changes to its inert data; `Change::repository` counts in these.
    pub repositories: Vec<(Arc<Path>, Repository)>,
    /// Those, the ones that the box deleted, and the files of databases, sorted. They make sense
    /// only together, so the box keeps even those that it did not change.
    pub indivisible: Vec<Arc<Path>>,
    /// Each deleted repository, database and virtualenv.
    pub wholes: Vec<(UnitKind, Arc<Path>)>,
}

impl Outline {
    pub fn of(
        staged: &StagedBox,
        layer: Layer,
        runs: &Runs,
        base_contents: &BaseContents,
    ) -> Result<Self> {
        let scan = UpperScan::take(staged, layer, runs, base_contents)?;
        let mut outline = Self::resolve(scan, base_contents);
        path_order::sort(&mut outline.changes, |it| &it.path);
        if !outline.scan.host.exists() {
            let changes = outline.changes.iter_mut();
            changes.for_each(|change| change.conflict = Some(Conflict::HostDeleted));
        }
        databases::settle(&mut outline);
        outline.hold_obstructed();
        outline.keep_occupied_directories()?;
        outline.hold_repositories();
        Ok(outline)
    }

    fn resolve(mut scan: UpperScan, base_contents: &BaseContents) -> Self {
        let mut changes = Vec::with_capacity(scan.items.len());
        let mut git_dirs: Vec<(GitDir, Vec<&Item>)> = Vec::new();
        let top = GitDir::recognise(&scan, &Path::new("").into());
        git_dirs.extend(top.map(|top| (top, Vec::new())));
        // The git directories that enclose the current path, innermost last.
        let mut open: Vec<usize> = (0..git_dirs.len()).collect();
        for item in &scan.items {
            let path = item.path();
            while open
                .pop_if(|last| !path.starts_with(&git_dirs[*last].0.path))
                .is_some()
            {}
            let is_directory = [item.host, item.boxed]
                .iter()
                .flatten()
                .any(|node| node.is_directory());
            if is_directory
                && open
                    .last()
                    .is_none_or(|&last| git_dirs[last].0.may_hold_another(path))
                && let Some(git_dir) = GitDir::recognise(&scan, path)
            {
                open.push(git_dirs.len());
                git_dirs.push((git_dir, Vec::new()));
            }
            match open.last() {
                Some(&last) => git_dirs[last].1.push(item),
                None => changes.extend(resolve(&scan, item, base_contents)),
            }
        }
        let (mut repositories, mut indivisible, mut consulted) =
            (Vec::new(), Vec::new(), Vec::new());
        let mut wholes = Vec::new();
        for (git_dir, items) in git_dirs {
            let resolved = git_dir.resolve(&scan, &items, base_contents, repositories.len());
            let has_inert = resolved
                .changes
                .iter()
                .any(|change| change.repository.is_some());
            if has_inert || (git_dir.is_deleted() && !resolved.changes.is_empty()) {
                indivisible.push(git_dir.path.clone());
            }
            if git_dir.is_deleted() {
                wholes.push((UnitKind::Repository, git_dir.path.clone()));
            }
            if has_inert {
                repositories.push((git_dir.path, resolved.repository));
                consulted.extend(resolved.consulted);
            }
            changes.extend(resolved.changes);
        }
        scan.consulted.extend(consulted);
        Self {
            scan,
            changes,
            repositories,
            indivisible,
            wholes,
        }
    }

    /// The changes at and beneath `path`.
    pub fn within(&self, path: &Path) -> Range<usize> {
        path_order::within(&self.changes, |change| &change.path, path)
    }

    fn position(&self, path: &Path) -> Option<usize> {
        path_order::position(&self.changes, |change| &change.path, path)
    }

    /// Holds what is beneath a directory of the box where the host now has a file of its own.
    fn hold_obstructed(&mut self) {
        for item in &self.scan.items {
            let kinds = item.boxed.zip(item.host);
            if !kinds.is_some_and(|(own, host)| own.is_directory() && !host.is_directory()) {
                continue;
            }
            let conflict = match self
                .position(item.path())
                .map(|at| self.changes[at].conflict)
            {
                Some(None) => continue,
                _ if self.scan.is_hidden(item.path()) => Conflict::Hidden,
                _ => Conflict::Type,
            };
            let range = self.within(item.path());
            for change in &mut self.changes[range] {
                change.conflict = Some(conflict);
            }
        }
    }

    /// A directory goes only if all that the host has in it goes.
    fn keep_occupied_directories(&mut self) -> Result<()> {
        let mut stays = vec![false; self.changes.len()];
        for index in (0..self.changes.len()).rev() {
            let Change { path, old, new, .. } = &self.changes[index];
            let is_directory = |side: &Option<crate::changes::side::Side>| {
                side.as_ref().is_some_and(|side| side.is_directory())
            };
            if !is_directory(old) || is_directory(new) {
                continue;
            }
            let host = &self.scan.host;
            let names = host
                .names(path)
                .with_context(|| host.cannot("read", path))?;
            let goes = |name| {
                self.position(&path.join(name))
                    .is_some_and(|child| !stays[child])
            };
            let empties = names.iter().all(goes);
            if new.is_none() {
                stays[index] = !empties;
                continue;
            }
            let holds_hidden =
                self.scan.layer.root.hidden.iter().any(|hidden| {
                    hidden.starts_with(path) && matches!(host.node(hidden), Ok(Some(_)))
                });
            let beneath = &self.changes[self.within(path)];
            if holds_hidden {
                self.changes[index].conflict = Some(Conflict::Hidden);
            } else if !empties || beneath.iter().any(|change| change.conflict.is_some()) {
                self.changes[index].conflict = Some(Conflict::Type);
            }
        }
        let mut stays = stays.into_iter();
        self.changes.retain(|_| stays.next() == Some(false));
        Ok(())
    }

    /// Refs, HEAD and the index go together or stay together.
    fn hold_repositories(&mut self) {
        let has_diverged = |(_, repository): &(_, Repository)| {
            (repository.refs.iter().any(|update| update.diverged)).then_some(Conflict::Repository)
        };
        let mut causes: Vec<_> = self.repositories.iter().map(has_diverged).collect();
        let state_of =
            |change: &Change| change.repository.filter(|_| change.role == Role::GitState);
        for change in &self.changes {
            match (state_of(change), change.conflict) {
                (Some(index), Some(cause))
                    if cause.is_of_repository() && cause.admits_only_host() =>
                {
                    causes[index] = Some(cause);
                }
                (Some(index), Some(_)) => drop(causes[index].get_or_insert(Conflict::Repository)),
                _ => {}
            }
        }
        for change in &mut self.changes {
            if let Some(index) = state_of(change) {
                change.conflict = causes[index];
            }
        }
        for ((_, repository), cause) in self.repositories.iter_mut().zip(causes) {
            repository.held = cause.is_some();
        }
    }
}
