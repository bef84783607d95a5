//! Detecting what a live run changes, through inotify on the uppers. Ignored directories are left
//! out unless they hold tracked files, so a build costs nothing.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::walk::Dirty;
use crate::changes::limits::MAX_DEPTH;
use crate::common::error::{OrLog, Result};
use crate::common::machine::sysctl;
use crate::common::tree::{Tree, subdirectories_in};
use crate::git::ignored::IgnoreRules;
use crate::overlay::Root;
use crate::sys::link_to;

const CHANGES: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::EXCL_UNLINK);

pub struct Watch {
    inotify: Option<OwnedFd>,
    /// Each root's host and upper.
    roots: Vec<[Arc<Tree>; 2]>,
    /// By watch: the root's number, and the path in it.
    directories: HashMap<i32, (usize, PathBuf)>,
    limit: usize,
    /// Whether a change could go unheard, so that the whole box must be looked at now and then.
    pub is_incomplete: bool,
}

impl Default for Watch {
    fn default() -> Self {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
            .or_log("steps are found by polling");
        Self {
            is_incomplete: inotify.is_none(),
            inotify,
            roots: Vec::new(),
            directories: HashMap::new(),
            // The user's editor needs its share.
            limit: sysctl("fs.inotify.max_user_watches").unwrap_or(8192) as usize / 8,
        }
    }
}

impl Watch {
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(AsFd::as_fd)
    }

    /// Starts on those of the box's roots that are new to it.
    pub fn cover(&mut self, roots: &[Root], dirty: &mut Dirty) -> Result<()> {
        for (number, root) in roots.iter().enumerate().skip(self.roots.len()) {
            self.roots
                .push([Tree::open_or_empty(&root.host)?, Tree::open(&root.upper)?]);
            self.add_trees(number, vec![PathBuf::new()]);
            dirty.is_all = true;
        }
        Ok(())
    }

    /// Adds what has happened to `dirty`, and says whether anything has.
    pub fn listen(&mut self, dirty: &mut Dirty) -> bool {
        let Some(inotify) = &self.inotify else {
            return false;
        };
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        let (mut has_heard, mut new) = (false, vec![Vec::new(); self.roots.len()]);
        while let Ok(event) = events.next() {
            let kind = event.events();
            has_heard = true;
            if kind.contains(ReadFlags::QUEUE_OVERFLOW) {
                dirty.is_all = true;
                new.fill(vec![PathBuf::new()]);
            } else if kind.contains(ReadFlags::IGNORED) {
                self.directories.remove(&event.wd());
            }
            let (Some((root, parent)), Some(name)) =
                (self.directories.get(&event.wd()), event.file_name())
            else {
                continue;
            };
            let path = parent.join(OsStr::from_bytes(name.to_bytes()));
            let came = kind.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO);
            let is_deep = came || kind.intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM);
            *(dirty.paths).get_or_insert(self.roots[*root][0].path.join(&path), false) |= is_deep;
            new[*root].extend((came && kind.contains(ReadFlags::ISDIR)).then_some(path));
        }
        for (root, directories) in new.into_iter().enumerate() {
            self.add_trees(root, directories);
        }
        has_heard
    }

    fn add_trees(&mut self, root: usize, mut pending: Vec<PathBuf>) {
        let [host, upper] = self.roots[root].clone();
        let mut rules = IgnoreRules::of(&host);
        while let Some(path) = pending.pop() {
            if path.iter().count() > MAX_DEPTH || rules.skips(&path) {
                continue;
            }
            let Ok(Some(directory)) = upper.directory(&path) else {
                continue;
            };
            if !self.add(root, &path, &directory) {
                self.is_incomplete = true;
                return;
            }
            let names = subdirectories_in(&directory).unwrap_or_default();
            pending.extend(names.into_iter().map(|name| path.join(name)));
        }
    }

    fn add(&mut self, root: usize, path: &Path, directory: &OwnedFd) -> bool {
        let inotify = self
            .inotify
            .as_ref()
            .filter(|_| self.directories.len() < self.limit);
        let watch = inotify.and_then(|it| inotify::add_watch(it, link_to(directory), CHANGES).ok());
        (watch.map(|watch| self.directories.insert(watch, (root, path.to_owned())))).is_some()
    }
}
