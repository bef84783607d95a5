//! Watching the host for changes, through inotify.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use crate::changes::database::main_of;
use crate::common::machine::sysctl;
use crate::common::tree::Time;

const MOST_WATCHES: usize = 50_000;
const CHANGES: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::ONLYDIR)
    .union(WatchFlags::DONT_FOLLOW)
    .union(WatchFlags::EXCL_UNLINK);

/// What has happened to one path.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    pub events: usize,
    /// They all came after this.
    pub since: Time,
    /// Whether it has been saved since it was last recorded.
    pub is_unrecorded: bool,
    /// Whether such a version was replaced.
    pub has_missed: bool,
    /// Whether the last event leaves a save unfinished: created, written to or removed.
    pub is_unfinished: bool,
    pub is_new_directory: bool,
    /// Whether a writer may still have it open, as with a log.
    pub is_open: bool,
    /// Whether git ignores it, or the directory that it lies in.
    pub is_ignored: bool,
    pub is_in_ignored_directory: bool,
}

#[derive(Default)]
pub struct HostEvents {
    pub paths: BTreeMap<PathBuf, Activity>,
    /// Whether a name has come or gone, which an overlay does not notice by itself.
    pub needs_refresh: bool,
    /// Whether a database has been opened. A run must not find that log beside its own main file.
    pub has_new_sidecar: bool,
    /// Events that came after this were lost.
    pub lost_since: Option<Time>,
}

pub struct Watches {
    inotify: OwnedFd,
    /// Each with whether git ignores it.
    directories: HashMap<i32, (PathBuf, bool)>,
    limit: usize,
    /// Whether a directory that needs a watch has none.
    pub is_incomplete: bool,
}

impl Watches {
    pub fn new() -> io::Result<Self> {
        let allowed = sysctl("fs.inotify.max_user_watches").unwrap_or(8192) as usize;
        Ok(Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            directories: HashMap::new(),
            // The user's editor needs its share.
            limit: MOST_WATCHES.min(allowed / 4),
            is_incomplete: false,
        })
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }

    /// Says whether there was room for it.
    pub fn add(&mut self, directory: &Path, is_ignored: bool) -> bool {
        let (flags, limit) = match is_ignored {
            true => (CHANGES, self.limit * 3 / 4),
            false => (CHANGES | WatchFlags::MODIFY, self.limit),
        };
        let added = (self.directories.len() < limit)
            .then(|| inotify::add_watch(&self.inotify, directory, flags));
        match added {
            None | Some(Err(Errno::NOSPC)) => {
                self.is_incomplete |= !is_ignored;
                return false;
            }
            Some(Ok(watch)) => {
                (self.directories).insert(watch, (directory.to_owned(), is_ignored));
            }
            Some(Err(_)) => {}
        }
        true
    }

    /// Watches the next of some trees that git ignores, and queues the directories in it.
    pub fn add_ignored(&mut self, queue: &mut VecDeque<PathBuf>) {
        let Some(directory) = queue.pop_front() else {
            return;
        };
        if !self.add(&directory, true) {
            return queue.clear();
        }
        let entries = directory.read_dir().into_iter().flatten().flatten();
        let beneath = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        queue.extend(beneath.map(|entry| entry.path()));
    }

    /// Reads all the events that are waiting, none of which came before `since`.
    pub fn add_to(
        &mut self,
        events: &mut HostEvents,
        since: Time,
        mut is_ignored_file: impl FnMut(&Path) -> bool,
    ) {
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        while let Ok(event) = reader.next() {
            let kind = event.events();
            if kind.contains(ReadFlags::QUEUE_OVERFLOW) {
                events.lost_since.get_or_insert(since);
            }
            // What is written in place needs none: the run reads the same file.
            events.needs_refresh |= !kind.intersects(ReadFlags::CLOSE_WRITE | ReadFlags::MODIFY);
            if kind.contains(ReadFlags::IGNORED) {
                self.directories.remove(&event.wd());
            }
            let (Some((parent, is_ignored)), Some(name)) =
                (self.directories.get(&event.wd()), event.file_name())
            else {
                continue;
            };
            let path = parent.join(OsStr::from_bytes(name.to_bytes()));
            let is_directory = kind.contains(ReadFlags::ISDIR);
            // A new link is complete at once, and gets no CLOSE_WRITE.
            let is_new_file = kind.contains(ReadFlags::CREATE)
                && (path.symlink_metadata()).is_ok_and(|it| it.is_file() && it.nlink() == 1);
            events.has_new_sidecar |= is_new_file && main_of(&path) != path;
            let activity = events
                .paths
                .entry(path)
                .or_insert_with_key(|path| Activity {
                    is_ignored: *is_ignored || (!is_directory && is_ignored_file(path)),
                    is_in_ignored_directory: *is_ignored,
                    since,
                    ..Activity::default()
                });
            if !kind.contains(ReadFlags::ATTRIB) {
                activity.note(kind, is_new_file);
            }
        }
    }
}

impl Activity {
    fn note(&mut self, kind: ReadFlags, is_new_file: bool) {
        let is_directory = kind.contains(ReadFlags::ISDIR);
        let is_whole = kind.intersects(ReadFlags::CLOSE_WRITE | ReadFlags::MOVED_TO);
        self.events += 1;
        self.has_missed |= self.is_unrecorded;
        self.is_unrecorded = is_whole && !is_directory;
        self.is_open = is_new_file || kind.contains(ReadFlags::MODIFY);
        self.is_new_directory |= is_directory && (is_whole || kind.contains(ReadFlags::CREATE));
        self.is_unfinished = !is_whole && !self.is_new_directory;
    }
}
