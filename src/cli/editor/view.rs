//! The project as `open` shows it: the box's files, but the host's wherever the host would run them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, Once};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::changes::work_copy::WorkCopy;
use crate::changes::{ChangePlan, Clearance, Upper, is_held_name};
use crate::cli::ui::Ui;
use crate::common::dir::Dir;
use crate::common::dirs::Dirs;
use crate::common::error::{Context, Error, OrAbsent, Result};
use crate::common::sync::lock;
use crate::common::tree::{
    FileKind, Node, TICK, Time, Tree, if_present, is_top, names_in, now, split,
};
use crate::overlay::{BoxName, CopyPlace, StagedBox};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Box,
    /// Read-only.
    Host,
}

/// Paths are relative to the project.
pub struct BoxView {
    /// A live run's overlay, or its work copy.
    overlay: OwnedFd,
    /// That copy, and the time before which all its changes are in the upper.
    work_copy: Option<Mutex<(WorkCopy, Time)>>,
    host: OwnedFd,
    upper: Upper,
    pub project: PathBuf,
    /// From the latest plan, which is made anew whenever the box has a file that it lacks.
    clearances: Mutex<BTreeMap<PathBuf, Clearance>>,
    dirs: Dirs,
    name: BoxName,
    ui: Ui,
    warning: Once,
}

impl BoxView {
    pub fn new(
        staged: &StagedBox,
        (overlay, copy): (OwnedFd, Option<CopyPlace>),
        dirs: &Dirs,
        ui: &Ui,
    ) -> Result<Self> {
        Ok(Self {
            overlay,
            work_copy: copy.map(|place| Mutex::new((WorkCopy::at(place), 0))),
            host: Tree::open(staged.project())?
                .top()
                .context("cannot open the project")?,
            upper: Upper::open(&staged.roots()[0])?,
            project: staged.project().to_owned(),
            clearances: ChangePlan::of(staged)?.clearances().into(),
            dirs: dirs.clone(),
            name: staged.name().clone(),
            ui: *ui,
            warning: Once::new(),
        })
    }

    /// All of `.git` is the host's, so that an editor's git shows the box's work as uncommitted.
    pub fn source(&self, path: &Path) -> Source {
        let mut steps: Vec<_> = path.ancestors().filter(|step| !is_top(step)).collect();
        steps.reverse();
        let is_git = |step: &Path| split(step).1.eq_ignore_ascii_case(".git");
        match steps
            .into_iter()
            .any(|step| is_git(step) || self.is_held(step))
        {
            true => Source::Host,
            false => Source::Box,
        }
    }

    /// What cannot be judged is held.
    fn is_held(&self, path: &Path) -> bool {
        if let Err(error) = self.collect(path) {
            self.warn_once(error);
            return true;
        }
        let Ok(own) = self.upper.node(path) else {
            return true;
        };
        let verdict = |clearances: &BTreeMap<PathBuf, Clearance>| match (clearances.get(path), own)
        {
            (Some(Clearance::Held), _) => Some(true),
            (_, None) => Some(false),
            (_, Some(own)) if own.is_directory() => Some(false),
            (Some(Clearance::Cleared), Some(own)) if own.kind != FileKind::Symlink => Some(false),
            (Some(Clearance::ClearedAs(then)), Some(own)) if *then == own => Some(false),
            _ => None,
        };
        let mut clearances = lock(&self.clearances);
        verdict(&clearances).unwrap_or_else(|| match self.plan() {
            Ok(plan) => {
                *clearances = plan.clearances();
                // A whiteout over nothing is in no plan.
                if let Some(own) = own.filter(|own| own.kind == FileKind::Special) {
                    clearances
                        .entry(path.to_owned())
                        .or_insert(Clearance::ClearedAs(own));
                }
                verdict(&clearances).unwrap_or(true)
            }
            Err(error) => {
                self.warn_once(error);
                true
            }
        })
    }

    /// Verdicts are about the upper, which a write to a work copy reaches only when it is collected.
    fn collect(&self, path: &Path) -> Result<()> {
        let Some(work_copy) = &self.work_copy else {
            return Ok(());
        };
        // What has gone has changed the nearest directory that is left.
        let open = |it| {
            self.open_in(Source::Box, it, OFlags::PATH, Mode::empty())
                .ok()
        };
        let nearest = path.ancestors().find_map(open).map(Node::of);
        let (copy, collected) = &mut *lock(work_copy);
        if !matches!(nearest, Some(Ok(node)) if node.predates(*collected)) {
            let (staged, started) = (self.lock_box()?, now() - TICK);
            copy.reload(&staged)?;
            copy.collect_all()?;
            *collected = started;
        }
        Ok(())
    }

    fn plan(&self) -> Result<ChangePlan> {
        ChangePlan::of(&self.lock_box()?)
    }

    fn lock_box(&self) -> Result<StagedBox> {
        StagedBox::open(&self.dirs, &self.project, &self.name)?
            .ok_or_else(|| Error::new("the box is gone"))
    }

    fn warn_once(&self, error: Error) {
        let hint = "until then, newly changed files show as the host has them";
        self.warning
            .call_once(|| self.ui.warn_of(&error.hint(hint)));
    }

    pub fn held(&self) -> Vec<PathBuf> {
        let clearances = lock(&self.clearances);
        let held = clearances
            .iter()
            .filter(|(_, clearance)| **clearance == Clearance::Held);
        held.map(|(path, _)| path.clone()).collect()
    }

    /// Spares a plan for a regular file that the user has just made.
    pub fn clear(&self, path: &Path) {
        lock(&self.clearances).insert(path.to_owned(), Clearance::Cleared);
    }

    pub fn require_writable(&self, path: &Path) -> io::Result<()> {
        match self.source(path) == Source::Box && !is_held_name(&self.project, path) {
            true => Ok(()),
            false => Err(Errno::ROFS.into()),
        }
    }

    /// The verdict comes last, so that it covers whatever was opened.
    pub fn open(&self, path: &Path, flags: OFlags) -> io::Result<(OwnedFd, Source)> {
        let own = self.open_in(Source::Box, path, flags, Mode::empty());
        if self.source(path) == Source::Box {
            return Ok((own?, Source::Box));
        }
        let file = self.open_in(Source::Host, path, flags, Mode::empty())?;
        // A `.git` file would lead an editor's git to the host's real index.
        match split(path).1 == ".git" && !Node::of(&file)?.is_directory() {
            true => Err(Errno::NOENT.into()),
            false => Ok((file, Source::Host)),
        }
    }

    pub fn open_to_write(&self, path: &Path, flags: OFlags, mode: Mode) -> io::Result<OwnedFd> {
        self.require_writable(path)?;
        Ok(self.open_in(Source::Box, path, flags, mode)?)
    }

    /// The box's directory that holds a path which may be changed.
    pub fn parent_to_write<'a>(&self, path: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
        self.require_writable(path)?;
        let (parent, name) = split(path);
        Ok((
            self.open_in(Source::Box, parent, OFlags::DIRECTORY, Mode::empty())?,
            name,
        ))
    }

    fn open_in(
        &self,
        source: Source,
        path: &Path,
        mut flags: OFlags,
        mode: Mode,
    ) -> Result<OwnedFd, Errno> {
        let top = if source == Source::Box {
            &self.overlay
        } else {
            &self.host
        };
        if !flags.contains(OFlags::PATH) {
            flags |= OFlags::NONBLOCK | OFlags::NOCTTY;
        }
        let path = if is_top(path) { Path::new(".") } else { path };
        Dir::beneath(top).open_with_mode(path, flags | OFlags::NOFOLLOW, mode)
    }

    /// Only files, directories and symlinks are shown.
    pub fn node(&self, path: &Path) -> io::Result<Option<Node>> {
        let opened = self.open(path, OFlags::PATH);
        let found =
            if_present(opened.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO)))?;
        let node = found.map(|(file, _)| Node::of(file)).transpose()?;
        Ok(node.filter(|node| !matches!(node.kind, FileKind::Fifo | FileKind::Special)))
    }

    pub fn list(&self, path: &Path) -> io::Result<Vec<(OsString, Node)>> {
        let mut names: BTreeSet<_> = names_in(self.open(path, OFlags::DIRECTORY)?.0)?
            .into_iter()
            .collect();
        // The box may have deleted what is shown in the host's version.
        let hosts = self.open_in(Source::Host, path, OFlags::DIRECTORY, Mode::empty());
        names.extend(
            hosts
                .ok()
                .and_then(|it| names_in(it).ok())
                .into_iter()
                .flatten(),
        );
        let with_node =
            |name: OsString| Some((self.node(&path.join(&name)).or_absent(path)??, name));
        Ok(names
            .into_iter()
            .filter_map(with_node)
            .map(|(node, name)| (name, node))
            .collect())
    }

    pub fn link_target(&self, path: &Path, shown_at: &Path) -> io::Result<PathBuf> {
        let target = rustix::fs::readlinkat(self.open(path, OFlags::PATH)?.0, "", Vec::new())?;
        Ok(self.shown_target(OsString::from_vec(target.into_bytes()).into(), shown_at))
    }

    /// A link that names the project in full is led to the same place beneath `shown_at`.
    pub fn shown_target(&self, target: PathBuf, shown_at: &Path) -> PathBuf {
        let rest = target.strip_prefix(&self.project);
        rest.map_or(target.clone(), |rest| shown_at.join(rest))
    }
}
