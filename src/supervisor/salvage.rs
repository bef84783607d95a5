//! Keeping what a run leaves in scratch space, before that ends with it. Caches and installations
//! become layers of the box. Anything else that could be work is saved on disk.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet};
use rustix::fs::OFlags;

use super::session::Session;
use super::temporary_git::Search;
use crate::changes::{Replaced, merge_copy};
use crate::common::dir::Dir;
use crate::common::dirs;
use crate::common::error::{Context, OrLog, Result};
use crate::common::sync::lock;
use crate::common::text::show;
use crate::common::tree::{Tree, if_present};
use crate::isolation::{TEMPORARY, clone_without_submounts};
use crate::overlay::{CopyPlace, Relocation, StagedBox, run_dir};
use crate::policy::spelling::first_known;
use crate::policy::{Access, FileGrant, Origin};
use crate::sys::link_to;

/// Each costs every later run a mount. Past this many, only the toolchains' caches are kept.
const MOST_LAYERS: usize = 48;

/// Returns the paths that were saved as work. With namespaces, `looks_in_home` is false if the run
/// wrote to no scratch space at all.
pub fn salvage(session: &Session, staged: &StagedBox, looks_in_home: bool) -> Vec<PathBuf> {
    let mut grants = lock(&session.files).clone();
    let new = staged.newly_saved();
    let retired = retire_removed(session, staged, &mut grants);
    let has_removed_committed = (session.policy.files.iter())
        .any(|it| it.origin == Origin::SAVED && !grants.contains(it) && !new.contains(&it.inside));
    let mut salvage = Salvage {
        session,
        staged,
        grants: &grants,
        retired,
        incidental: GlobSet::empty(),
        saved: Vec::new(),
    };
    let outcomes = [
        salvage.note_layers(),
        if looks_in_home {
            salvage.home()
        } else {
            Ok(())
        },
        match session.copy.get() {
            Some(copy) => salvage.git_work_beside(&copy.place),
            None if looks_in_home => salvage.git_work_in_view(),
            None => Ok(()),
        },
    ];
    for error in outcomes.into_iter().filter_map(Result::err) {
        session.reporter.warn_of(&error);
    }
    // The run may have moved it, and then these are the only copy of what a commit had settled.
    for path in salvage.saved.iter().filter(|_| has_removed_committed) {
        (staged.settle_saved_at(path)).unwrap_or_else(|error| session.reporter.warn_of(&error));
    }
    salvage.saved
}

/// Takes the saved directories that the run has removed out of `grants`, so that what it has put in
/// their place is its own. Returns where each that still held something was stored, and now is.
fn retire_removed(
    session: &Session,
    staged: &StagedBox,
    grants: &mut Vec<FileGrant>,
) -> Vec<(PathBuf, PathBuf)> {
    let mut retired = Vec::new();
    for grant in (session.policy.files.iter()).filter(|it| it.origin == Origin::SAVED) {
        let Some(stored) = grant.host() else { continue };
        let is_there = match session.copy.get() {
            Some(copy) => {
                (copy.place.inside(&grant.inside).read_link()).is_ok_and(|it| it == stored)
            }
            None => grants.contains(grant),
        };
        if is_there {
            continue;
        }
        grants.retain(|it| it != grant);
        // Another run may be working in it.
        if staged.live_runs().is_ok_and(|runs| runs.len() == 1) {
            let aside =
                (staged.retire_saved(&grant.inside)).inspect_err(|it| session.reporter.warn_of(it));
            retired.extend(aside.ok().flatten().map(|aside| (stored.to_owned(), aside)));
        }
    }
    retired
}

struct Salvage<'a> {
    session: &'a Session,
    staged: &'a StagedBox,
    grants: &'a [FileGrant],
    retired: Vec<(PathBuf, PathBuf)>,
    incidental: GlobSet,
    saved: Vec<PathBuf>,
}

impl Salvage<'_> {
    fn note_layers(&self) -> Result<()> {
        for grant in self.grants {
            match (&grant.access, &grant.origin) {
                (Access::Cache { host }, _) if self.session.copy.get().is_none() => {
                    self.staged.name_cache(host)?
                }
                (Access::Staged, Origin::BuiltIn(_)) => {}
                (Access::Staged, _) => self.staged.note_grant(&grant.inside)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn home(&mut self) -> Result<()> {
        let policy = &self.session.policy;
        let mut incidental = GlobSet::builder();
        for written in &policy.scratch.incidental {
            let Some(place) = first_known(&policy.home, written) else {
                continue;
            };
            let pattern = globset::escape(&place.to_string_lossy()).replace("[*]", "*");
            let glob = GlobBuilder::new(&pattern).literal_separator(true).build();
            glob.or_log("a place is not taken for incidental")
                .map(|glob| incidental.add(glob));
        }
        self.incidental = incidental.build().unwrap_or_default();
        let scratch = self.open(&policy.home)?;
        self.sort(&policy.home, Path::new(&link_to(&scratch)), false)
    }

    /// The bare file system: what was mounted in it shows as empty files and directories.
    fn open(&self, scratch: &Path) -> Result<OwnedFd> {
        let opened = match self.session.copy.get() {
            Some(copy) => {
                (Dir::HOST.open(&copy.place.inside(scratch), OFlags::DIRECTORY)).map_err(Into::into)
            }
            None => clone_without_submounts(&*self.session.mount_namespace()?, scratch),
        };
        opened.with_context(|| format!("cannot keep what the run left in {}", show(scratch)))
    }

    /// `directory` is a path of the view, and `real` is where the supervisor finds it.
    fn sort(&mut self, directory: &Path, real: &Path, is_incidental: bool) -> Result<()> {
        let scratch = &self.session.policy.scratch;
        let installs = &scratch.installs;
        let mut outcome = Ok(());
        for entry in fs::read_dir(real).into_iter().flatten().flatten() {
            let (path, real) = (directory.join(entry.file_name()), entry.path());
            let is_directory = entry.file_type().is_ok_and(|kind| kind.is_dir());
            let is_incidental = is_incidental || self.incidental.is_match(&path);
            let mut known = (self.grants.iter().map(|grant| &grant.inside))
                .chain(installs)
                .chain(&scratch.of_installs);
            let sorted = if !self.is_the_runs(&path, &real) {
                Ok(())
            } else if is_directory && installs.contains(&path) {
                self.make_layer(&path, &real)
            } else if is_directory && (is_shared(&path) || known.any(|it| it.starts_with(&path))) {
                self.sort(&path, &real, is_incidental)
            } else if is_directory && scratch.is_other_cache(&path) && self.has_room_for_cache() {
                self.make_layer(&path, &real)
            } else if !is_incidental && self.holds_work(&path, &real) {
                self.save(&path, &real)
            } else {
                Ok(())
            };
            outcome = outcome.and(sorted);
        }
        outcome
    }

    fn has_room_for_cache(&self) -> bool {
        self.staged.cached_places().len() + self.staged.kept().places().len() < MOST_LAYERS
    }

    /// Not what safebox generated, nor a mount point.
    fn is_the_runs(&self, path: &Path, real: &Path) -> bool {
        let is_placed = |it: &FileGrant| it.inside == path && it.access != Access::Directory;
        let may_be_gate = |it: fs::Metadata| it.is_symlink() || it.is_file() && it.len() == 0;
        let is_gate =
            real.symlink_metadata().is_ok_and(may_be_gate) && path.symlink_metadata().is_ok();
        !is_gate && !self.grants.iter().any(is_placed)
    }

    /// True also for a tree that cannot be walked.
    fn holds_work(&self, path: &Path, real: &Path) -> bool {
        let inside = |entry: &walkdir::DirEntry| {
            let rest = entry.path().strip_prefix(real).unwrap_or(entry.path());
            path.components()
                .chain(rest.components())
                .collect::<PathBuf>()
        };
        let walk = walkdir::WalkDir::new(real).follow_root_links(false);
        let mut entries = walk
            .into_iter()
            .filter_entry(|entry| entry.depth() == 0 || !self.incidental.is_match(inside(entry)));
        entries.any(|entry| {
            entry.map_or(true, |entry| {
                let kind = entry.file_type();
                (kind.is_file() || kind.is_symlink())
                    && self.is_the_runs(&inside(&entry), entry.path())
            })
        })
    }

    fn make_layer(&self, place: &Path, real: &Path) -> Result<()> {
        if !self.holds_work(place, real) {
            return Ok(());
        }
        let keep_in = |directory: &Path| {
            merge_copy(real, directory, Replaced::Renamed, &*self.session.reporter)
                .with_context(|| format!("cannot keep {}", show(place)))
        };
        if self.session.copy.get().is_some() {
            let kept = self.staged.kept().for_box(self.staged.name());
            return keep_in(&kept.create_plain(place)?).map(drop);
        }
        let upper = self.staged.cache_upper(place);
        dirs::create_private(&upper)?;
        keep_in(&upper)?;
        self.staged.name_cache(place)
    }

    fn save(&mut self, path: &Path, real: &Path) -> Result<()> {
        // In a work copy, moving a saved directory moves only the symlink to it.
        let target = real.read_link().unwrap_or_default();
        let moved = self.retired.iter().find(|(stored, _)| *stored == target);
        let real = moved.map_or(real, |(_, aside)| aside);
        let stored = self.staged.begin_saving(path, real)?;
        merge_copy(real, &stored, Replaced::Renamed, &*self.session.reporter)
            .with_context(|| format!("cannot save {}", show(path)))?;
        self.saved.push(path.to_owned());
        Ok(())
    }

    fn git_work_in_view(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        for scratch in TEMPORARY.map(Path::new) {
            if !self.is_mounted(scratch) {
                let opened = self.open(scratch);
                outcome = outcome.and(opened.and_then(|it| self.git_work(scratch, &it, &[])));
            }
        }
        outcome
    }

    /// What was in $TMPDIR is saved as if it had been in /tmp.
    fn git_work_beside(&mut self, copy: &CopyPlace) -> Result<()> {
        let run_dir = run_dir(&self.session.dirs, &self.session.run_id);
        let relocations = [&copy.tree, &run_dir].map(|prefix| Relocation::new(prefix, []));
        let opened = if_present(Dir::HOST.open(&run_dir.join("tmp"), OFlags::DIRECTORY));
        let opened = opened.context("cannot keep what the run left in $TMPDIR")?;
        opened.map_or(Ok(()), |it| {
            self.git_work("/tmp".as_ref(), &it, &relocations)
        })
    }

    fn git_work(
        &mut self,
        scratch: &Path,
        opened: &OwnedFd,
        relocations: &[Relocation],
    ) -> Result<()> {
        let real = PathBuf::from(link_to(opened));
        let search = Search {
            project: &self.session.policy.project,
            is_temporary: &|path| {
                TEMPORARY.iter().any(|it| path.starts_with(it)) && !self.is_mounted(path)
            },
            relocations,
        };
        let mut outcome = Ok(());
        for top in search.work_in(&*Tree::open(&real)?, scratch) {
            outcome = outcome.and(self.save(&scratch.join(&top), &real.join(&top)));
        }
        outcome
    }

    /// Whether the run had HOME or something of the host's at this path.
    fn is_mounted(&self, path: &Path) -> bool {
        let shown = self.grants.iter().filter(|it| it.host().is_some());
        let mut tops = shown
            .map(|it| &it.inside)
            .chain([&self.session.policy.home]);
        tops.any(|top| path.starts_with(top))
    }
}

/// Each program has a directory of its own in these.
fn is_shared(path: &Path) -> bool {
    [".config", ".local", ".local/share"]
        .iter()
        .any(|shared| path.ends_with(shared))
}
