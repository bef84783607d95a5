//! Where there is no FUSE: a copy of a `BoxView`, which each pass brings into step in both directions.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, Mode, OFlags};

use super::view::BoxView;
use crate::cli::ui::Ui;
use crate::common::dir::Dir;
use crate::common::error::{Result, cause};
use crate::common::text::show;
use crate::common::tree::{FileKind, Node, Tree, is_top, split};

const DRAFT: &str = ".safebox-draft";
const MAX_DEPTH: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Box = 0,
    Copy = 1,
}

impl End {
    fn other(self) -> Self {
        if self == Self::Box {
            Self::Copy
        } else {
            Self::Box
        }
    }
}

pub struct LiveCopy<'a> {
    view: &'a BoxView,
    copy: Arc<Tree>,
    ui: &'a Ui,
    /// What each end had when a path was last the same at both.
    agreed: BTreeMap<PathBuf, [Node; 2]>,
    /// The paths that the last pass could not bring into step, and those that the user was told of.
    failed: BTreeSet<PathBuf>,
    told: BTreeSet<PathBuf>,
}

impl<'a> LiveCopy<'a> {
    pub fn new(view: &'a BoxView, directory: &Path, ui: &'a Ui) -> Result<Self> {
        let (agreed, failed, told) = Default::default();
        Ok(Self {
            view,
            copy: Tree::open(directory)?,
            ui,
            agreed,
            failed,
            told,
        })
    }

    /// Says whether the box has every edit that was made in the copy.
    pub fn pass(&mut self) -> bool {
        self.failed.clear();
        let is_listed = self.directory(Path::new("")).is_ok();
        let is_edited = |path: &PathBuf| {
            !is_same(
                self.node(End::Copy, path).ok().flatten(),
                self.agreed.get(path).map(|it| it[1]),
            )
        };
        is_listed && !self.failed.iter().any(is_edited)
    }

    fn directory(&mut self, path: &Path) -> io::Result<()> {
        let mut names: BTreeSet<OsString> = self.copy.names(path)?.into_iter().collect();
        if is_top(path)
            || self
                .view
                .node(path)?
                .is_some_and(|node| node.is_directory())
        {
            names.extend(self.view.list(path)?.into_iter().map(|(name, _)| name));
        }
        names.retain(|name| {
            name != DRAFT && !name.eq_ignore_ascii_case(".git") && path.iter().count() < MAX_DEPTH
        });
        for path in names.into_iter().map(|name| path.join(name)) {
            if let Err(error) = self.entry(&path) {
                if self.told.insert(path.clone()) {
                    self.ui.warn(format!(
                        "{} is not in step with the box: {}",
                        show(&path),
                        cause(&error)
                    ));
                }
                self.failed.insert(path);
            }
        }
        Ok(())
    }

    fn entry(&mut self, path: &Path) -> io::Result<()> {
        let now = [self.node(End::Box, path)?, self.node(End::Copy, path)?];
        let then = self.agreed.get(path).copied();
        let is_changed =
            |end: End| !is_same(now[end as usize], then.map(|then| then[end as usize]));
        let from = match (is_changed(End::Box), is_changed(End::Copy), now) {
            (.., [Some(own), Some(copy)]) if own.is_directory() && copy.is_directory() => {
                self.agreed.insert(path.to_owned(), [own, copy]);
                return self.directory(path);
            }
            (false, false, _) => return Ok(()),
            (true, false, _) | (true, true, [_, None]) => End::Box,
            (false, true, _) | (true, true, [None, _]) => End::Copy,
            (true, true, _) => {
                self.set_users_aside(path)?;
                return self.entry(path);
            }
        };
        let (to, new, old) = (from.other(), now[from as usize], now[from.other() as usize]);
        if let Some(old) =
            old.filter(|old| old.is_directory() || new.is_none_or(|new| new.is_directory()))
        {
            if old.is_directory() {
                self.directory(path)?;
            }
            let (parent, name) = self.parent(to, path)?;
            let flags = if old.is_directory() {
                AtFlags::REMOVEDIR
            } else {
                AtFlags::empty()
            };
            match rustix::fs::unlinkat(parent, name, flags) {
                // Something new in it has brought it back.
                Err(rustix::io::Errno::NOTEMPTY) if new.is_none() => return Ok(()),
                other => other?,
            }
        }
        self.agreed.remove(path);
        match new {
            Some(new) if new.is_directory() => self
                .make_directory(to, path)
                .and_then(|()| self.entry(path)),
            Some(new) => {
                let carried = self.carry(from, path, new, old.filter(|old| !old.is_directory()));
                if !matches!(carried, Ok(true)) {
                    self.agreed.extend(then.map(|then| (path.to_owned(), then)));
                }
                carried.map(drop)
            }
            None => Ok(()),
        }
    }

    /// Says whether both ends were still as they had been seen. If not, the next pass decides anew.
    fn carry(&mut self, from: End, path: &Path, new: Node, old: Option<Node>) -> io::Result<bool> {
        let to = from.other();
        self.make_directory(to, split(path).0)?;
        let (parent, name) = self.parent(to, path)?;
        let _ = rustix::fs::unlinkat(&parent, DRAFT, AtFlags::empty());
        if new.kind == FileKind::Symlink {
            let target = match from {
                End::Box => self.view.link_target(path, &self.copy.path)?,
                End::Copy => self.copy.link_target(path)?,
            };
            rustix::fs::symlinkat(target, &parent, DRAFT)?;
        } else {
            let mut source = match from {
                End::Box => File::from(self.view.open(path, OFlags::RDONLY)?.0),
                End::Copy => self.copy.file(path)?.0,
            };
            let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY;
            let mut draft =
                File::from(Dir::beneath(&parent).open_with_mode(DRAFT, flags, Mode::RUSR)?);
            io::copy(&mut source, &mut draft)?;
            rustix::fs::fchmod(&draft, Mode::from_raw_mode(new.mode))?;
            draft.set_modified(source.metadata()?.modified()?)?;
        }
        let written = Node::at(&parent, DRAFT)?.ok_or(io::ErrorKind::NotFound)?;
        if !is_same(self.node(from, path)?, Some(new)) || !is_same(self.node(to, path)?, old) {
            rustix::fs::unlinkat(&parent, DRAFT, AtFlags::empty())?;
            return Ok(false);
        }
        rustix::fs::renameat(&parent, DRAFT, &parent, name)?;
        let written = Node::at(&parent, name)?
            .filter(|now| now.is_moved(&written))
            .unwrap_or(written);
        if to == End::Box {
            self.view.clear(path);
        }
        self.agreed.insert(
            path.to_owned(),
            if from == End::Box {
                [new, written]
            } else {
                [written, new]
            },
        );
        Ok(true)
    }

    /// Both have changed it, so the user's version goes on under another name.
    fn set_users_aside(&mut self, path: &Path) -> io::Result<()> {
        let mut aside = path.with_added_extension("yours");
        while self
            .node(End::Copy, &aside)?
            .or(self.node(End::Box, &aside)?)
            .is_some()
        {
            aside = aside.with_added_extension("yours");
        }
        let (parent, name) = self.parent(End::Copy, path)?;
        rustix::fs::renameat(&parent, name, &parent, split(&aside).1)?;
        self.agreed.retain(|known, _| !known.starts_with(path));
        self.ui.warn(format!(
            "{} changed in the box as you edited it; your version is now {}",
            show(path),
            show(&aside)
        ));
        self.entry(&aside)
    }

    fn make_directory(&self, end: End, path: &Path) -> io::Result<()> {
        if is_top(path) || self.node(end, path)?.is_some() {
            return Ok(());
        }
        self.make_directory(end, split(path).0)?;
        let (parent, name) = self.parent(end, path)?;
        Ok(rustix::fs::mkdirat(
            parent,
            name,
            Mode::from_raw_mode(0o777),
        )?)
    }

    fn node(&self, end: End, path: &Path) -> io::Result<Option<Node>> {
        match end {
            End::Box => self.view.node(path),
            End::Copy => Ok(self
                .copy
                .node(path)?
                .filter(|node| !matches!(node.kind, FileKind::Fifo | FileKind::Special))),
        }
    }

    fn parent<'p>(&self, end: End, path: &'p Path) -> io::Result<(OwnedFd, &'p OsStr)> {
        match end {
            End::Box => self.view.parent_to_write(path),
            End::Copy => self
                .copy
                .parent(path)?
                .ok_or(io::ErrorKind::NotFound.into()),
        }
    }
}

/// A directory's times and size are no measure of it.
fn is_same(a: Option<Node>, b: Option<Node>) -> bool {
    a == b
        || a.zip(b)
            .is_some_and(|(a, b)| a.is_directory() && b.is_directory())
}
