//! Finding the host paths that a pattern hides.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::resolve::is_enterable;
use super::{LIBRARY, Resolved, View, is_within};
use crate::common::error::{Error, Result, is_absence};
use crate::common::text::show;
use crate::policy::pattern::{Pattern, Segment};
use crate::policy::{Access, FileGrant, Origin};

/// Each costs a whiteout at every start.
const MOST_MATCHES: usize = 20_000;

#[derive(Clone, Debug)]
pub struct Hidden {
    /// Exists, and has no symlink among its parents.
    pub path: PathBuf,
    pub origin: Origin,
}

/// A directory to look in, and how far each pattern has matched on the way there.
struct Visit {
    directory: PathBuf,
    progress: Vec<(usize, Vec<usize>)>,
}

impl View<'_> {
    pub fn find_hidden(&mut self, patterns: &[(&Pattern, &Origin)]) -> Result<Vec<Hidden>> {
        let mut found = Vec::new();
        let mut visits: Vec<Visit> = Vec::new();
        for (index, (pattern, _)) in patterns.iter().enumerate() {
            if let (Some(path), []) = (&pattern.start, &*pattern.segments) {
                found.extend(self.locate(path).map(|path| (path, index)));
                continue;
            }
            // One walk of a directory serves every pattern.
            for (directory, progress) in self.starting_points(pattern) {
                match visits.iter_mut().find(|visit| visit.directory == directory) {
                    Some(visit) => visit.progress.push((index, progress)),
                    None => visits.push(Visit {
                        directory,
                        progress: vec![(index, progress)],
                    }),
                }
            }
        }
        while let Some(visit) = visits.pop() {
            look_in(&visit, patterns, &mut visits, &mut found);
            if found.len() > MOST_MATCHES {
                return Err(
                    Error::new(format!("cannot hide more than {MOST_MATCHES} paths"))
                        .hint("hide their directories instead"),
                );
            }
        }
        let mut hidden = Vec::new();
        for (path, index) in found {
            let (pattern, origin) = patterns[index];
            if is_within(self.project, &path) {
                return Err(Error::new(format!(
                    "cannot hide {} ({origin}): the project is in it",
                    show(&path)
                ))
                .hint(format!(
                    "make the pattern {} narrower",
                    show(pattern.as_path())
                )));
            }
            let target = self.target_in_view(&path);
            let paths = [path].into_iter().chain(target);
            hidden.extend(paths.map(|path| Hidden {
                path,
                origin: origin.clone(),
            }));
        }
        hidden.sort_by(|a, b| a.path.cmp(&b.path));
        hidden.dedup_by(|inner, outer| is_within(&inner.path, &outer.path));
        Ok(hidden)
    }

    /// Hides in advance the secrets and the plain names that the host may create during the run.
    pub(super) fn hide_absent(&mut self, patterns: &[(&Pattern, &Origin)]) {
        let mut paths = Vec::new();
        if self
            .grants
            .values()
            .any(|grant| has_layer(grant) && !matches!(grant.origin, Origin::BuiltIn(_)))
        {
            paths.extend_from_slice(self.secrets.names());
        }
        for (pattern, _) in patterns {
            match (&pattern.start, &*pattern.segments) {
                (Some(path), []) => paths.push(path.clone()),
                (None, [_, Segment::Name(name)]) => {
                    let roots = self.grants.values().filter(|grant| has_layer(grant));
                    paths.extend(roots.map(|grant| grant.inside.join(name)));
                }
                _ => {}
            }
        }
        for path in paths {
            let Ok(Resolved { path, .. }) = self.resolver.follow(&path) else {
                continue;
            };
            let is_absent = |path: &&Path| {
                self.resolver
                    .follow(path)
                    .is_ok_and(|found| found.kind.is_none())
            };
            if let Some(topmost) = path.ancestors().take_while(is_absent).last()
                && let Some(root) = self
                    .showing(topmost)
                    .filter(|grant| has_layer(grant))
                    .map(|grant| grant.inside.clone())
                && let Some((grant, within)) = self
                    .grants
                    .get_mut(&root)
                    .zip(topmost.strip_prefix(&root).ok())
            {
                grant.hidden.push(within.to_owned());
            }
        }
    }

    /// Where a named file is, be it a symlink itself, or the directory that keeps that from being known.
    fn locate(&mut self, path: &Path) -> Option<PathBuf> {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else {
            return Some(self.resolver.follow_to_hide(path)?.path);
        };
        let path = self.resolver.follow_to_hide(parent)?.path.join(name);
        if path.symlink_metadata().is_ok() {
            return Some(path);
        }
        let blocking = self.resolver.follow_to_hide(&path)?;
        blocking.kind.map(|_| blocking.path)
    }

    /// Hiding a symlink is meant to hide its contents too.
    fn target_in_view(&mut self, link: &Path) -> Option<PathBuf> {
        let target = self.resolver.follow_to_hide(link)?;
        let is_other = !target.links.is_empty() && target.kind.is_some();
        let is_users = self.showing(&target.path).is_some_and(is_searched);
        (is_other && is_users && !is_within(self.project, &target.path)).then_some(target.path)
    }

    /// Only what the run could see is searched, however wide the pattern is.
    fn starting_points(&mut self, pattern: &Pattern) -> Vec<(PathBuf, Vec<usize>)> {
        let Some(start) = &pattern.start else {
            let mut roots: Vec<_> = self
                .grants
                .values()
                .filter(|grant| is_searched(grant))
                .filter_map(FileGrant::host)
                .collect();
            roots.sort_unstable();
            roots.dedup_by(|inner, outer| is_within(inner, outer));
            return roots
                .into_iter()
                .map(|root| (root.to_owned(), vec![0]))
                .collect();
        };
        let Some(start) = self.resolver.follow_to_hide(start).map(|found| found.path) else {
            return Vec::new();
        };
        let hosts = || self.grants.values().filter_map(FileGrant::host);
        if hosts().any(|host| is_within(&start, host)) {
            return vec![(start, vec![0])];
        }
        let reach = |host: &Path| {
            let mut directory = start.clone();
            let mut progress = vec![0];
            for name in host.strip_prefix(&start).ok()? {
                if pattern.is_complete(&progress) {
                    break;
                }
                directory.push(name);
                progress = pattern.advance(&progress, name);
            }
            (!progress.is_empty()).then_some((directory, progress))
        };
        hosts().filter_map(reach).collect()
    }
}

/// Whether a bare name is looked for in this grant: not in the system or in toolchains.
fn is_searched(grant: &FileGrant) -> bool {
    match grant.origin {
        Origin::BuiltIn(part) => matches!(part, "project" | "repository" | LIBRARY),
        Origin::Profile(_) => false,
        _ => true,
    }
}

/// Whether a path can be hidden in this grant without anything being made on the host.
fn has_layer(grant: &FileGrant) -> bool {
    is_searched(grant)
        && matches!(
            grant.access,
            Access::Read { .. } | Access::Staged | Access::Cache { .. }
        )
}

fn look_in(
    visit: &Visit,
    patterns: &[(&Pattern, &Origin)],
    visits: &mut Vec<Visit>,
    found: &mut Vec<(PathBuf, usize)>,
) {
    let matching = |progress: &[(usize, Vec<usize>)]| {
        let mut indexed = progress.iter();
        indexed
            .find(|(index, steps)| patterns[*index].0.is_complete(steps))
            .map(|(index, _)| *index)
    };
    if let Some(index) = matching(&visit.progress) {
        return found.push((visit.directory.clone(), index));
    }
    // By way of `.`, so that this also fails on a directory that can be listed and not searched.
    let entries = fs::read_dir(visit.directory.join(".")).and_then(|entries| {
        let with_kind = |entry: fs::DirEntry| Ok((entry.file_name(), entry.file_type()?));
        let entries = entries.map(|entry| entry.and_then(with_kind));
        (entries.filter(|it| !it.as_ref().is_err_and(is_absence))).collect::<io::Result<Vec<_>>>()
    });
    let entries = match entries {
        Ok(entries) => entries,
        // The run could still open a file in it by name, so fail closed.
        Err(_) if is_enterable(&visit.directory) => {
            return found.extend(
                visit
                    .progress
                    .first()
                    .map(|(index, _)| (visit.directory.clone(), *index)),
            );
        }
        Err(_) => return,
    };
    for (name, kind) in entries {
        let progress: Vec<_> = (visit.progress.iter())
            .map(|(index, steps)| (*index, patterns[*index].0.advance(steps, &name)))
            .filter(|(_, steps)| !steps.is_empty())
            .collect();
        if let Some(index) = matching(&progress) {
            found.push((visit.directory.join(&name), index));
        } else if !progress.is_empty() && name != ".git" && kind.is_dir() {
            visits.push(Visit {
                directory: visit.directory.join(&name),
                progress,
            });
        }
    }
}
