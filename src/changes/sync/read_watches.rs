//! Detecting whether a run reads a file that a sync changed, before it next writes to it.
//!
//! The watch is on the overlay's file, so it reports the run's reads and not the host's.

use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::common::error::OrLog;
use crate::sys::link_to;

/// Past this, a file counts as unread.
const MOST_WATCHES: usize = 20_000;
/// Only the first of these matters.
const USES: WatchFlags = WatchFlags::ACCESS
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::MOVE_SELF)
    .union(WatchFlags::DELETE_SELF)
    .union(WatchFlags::ONESHOT);

pub struct ReadWatches {
    inotify: OwnedFd,
    paths: HashMap<i32, PathBuf>,
    watches: HashMap<PathBuf, i32>,
    /// Those that were added since the overlay was last refreshed.
    recent: Vec<PathBuf>,
}

#[derive(Default)]
pub struct Uses {
    pub read: Vec<PathBuf>,
    pub written: Vec<PathBuf>,
}

impl ReadWatches {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            paths: HashMap::new(),
            watches: HashMap::new(),
            recent: Vec::new(),
        })
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }

    /// Drops the watch of `path`, with what it has yet to report.
    pub fn remove(&mut self, path: &Path) {
        if let Some(earlier) = self.watches.remove(path) {
            self.paths.remove(&earlier);
            let _ = inotify::remove_watch(&self.inotify, earlier);
        }
    }

    pub fn add(&mut self, path: &Path, file: BorrowedFd) {
        self.remove(path);
        if self.paths.len() < MOST_WATCHES
            && let Some(watch) = inotify::add_watch(&self.inotify, link_to(file), USES)
                .or_log("a file counts as unread")
        {
            self.paths.insert(watch, path.to_owned());
            self.watches.insert(path.to_owned(), watch);
            self.recent.push(path.to_owned());
        }
    }

    /// A refresh gives a file that was copied up another inode, which its watch does not follow.
    /// These are the files that may need watching again.
    pub fn take_recent(&mut self) -> Vec<PathBuf> {
        let mut recent = std::mem::take(&mut self.recent);
        recent.retain(|path| self.watches.contains_key(path));
        recent
    }

    pub fn has_recent(&self) -> bool {
        !self.recent.is_empty()
    }

    pub fn take_uses(&mut self) -> Uses {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut uses = Uses::default();
        while let Ok(event) = events.next() {
            if let Some(path) = self.paths.remove(&event.wd()) {
                self.watches.remove(&path);
                match event.events().contains(ReadFlags::ACCESS) {
                    true => uses.read.push(path),
                    false => uses.written.push(path),
                }
            }
        }
        uses
    }
}
