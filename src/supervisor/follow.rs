//! Showing the host's edits to a live run. An overlay caches the names that it has looked up, so
//! it is told to forget them whenever inotify reports a change beneath it. Each version
//! that the run is shown goes into the box's chronicle, since it may become a base.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::session::Session;
use crate::changes::Chronicler;
use crate::common::error::Context;
use crate::common::sync::lock;
use crate::common::tree::{Node, Time, now};
use crate::common::wait::ready_by;
use crate::isolation::in_mount_namespace;
use crate::overlay;

/// Shorter runs are not followed at all.
pub const DELAY: Duration = Duration::from_millis(500);
/// Gathers a burst of edits into one refresh.
const SETTLING: Duration = Duration::from_millis(250);
/// How long before this thread wakes an edit may have been made.
const WAKING: Duration = Duration::from_millis(20);
const MOST_WATCHES: usize = 50_000;
/// Watched last, since they are large and seldom edited by hand.
const BULKY: [&str; 5] = ["node_modules", "target", ".venv", "build", "vendor"];
const CHANGES: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::ATTRIB);

/// Follows the staged ones among these overlays of the view.
pub fn start(session: &Arc<Session>, overlays: Range<usize>) {
    let roots: Vec<PathBuf> = (lock(&session.view).iter())
        .flat_map(|view| &view.overlays[overlays.clone()])
        .filter(|overlay| !overlay.exposure.is_cache)
        .map(|overlay| &overlay.exposure.host)
        .filter_map(|host| {
            host.ancestors()
                .find(|path| path.is_dir())
                .map(PathBuf::from)
        })
        .collect();
    if roots.is_empty() {
        return;
    }
    session.in_background(move |session| {
        follow(session, roots, &overlays)
            .context("the host's edits may not show in this run")
            .map_err(|error| {
                error
                    .hint("raise fs.inotify.max_user_instances, or start the run again to see them")
            })
    });
}

fn follow(session: &Session, roots: Vec<PathBuf>, overlays: &Range<usize>) -> io::Result<()> {
    let mut watches = Watches::new()?;
    // The run is shown the edits even if they cannot be recorded.
    let chronicler = session
        .lock_box()
        .and_then(|staged| Chronicler::of(&staged));
    let chronicler = chronicler.unwrap_or_default();
    // The first round covers what changed before there were watches.
    let mut began = chronicler.since();
    let mut news = News {
        paths: BTreeSet::new(),
        needs_refresh: true,
    };
    watches.add(roots, began, &mut news.paths);
    loop {
        let looked = now();
        let batches = chronicler.look(&news.paths, began);
        if news.needs_refresh && !refresh(session, overlays)? {
            return Ok(());
        }
        batches.into_iter().for_each(|batch| batch.record());
        began = looked;
        if ready_by(&watches.inotify, PollFlags::IN, Some(Instant::now())).is_empty() {
            ready_by(&watches.inotify, PollFlags::IN, None);
            began = now() - WAKING.as_nanos() as Time;
        }
        std::thread::sleep(SETTLING);
        news = watches.take_news(began);
    }
}

/// Whether the run is still going.
fn refresh(session: &Session, overlays: &Range<usize>) -> io::Result<bool> {
    let view = lock(&session.view);
    for overlay in view
        .iter()
        .flat_map(|view| &view.overlays[overlays.clone()])
    {
        if !overlay.exposure.is_cache {
            in_mount_namespace(&overlay.namespace, || overlay::refresh(&overlay.mount))?;
        }
    }
    Ok(view.is_some())
}

fn has_changed(file: &Path, since: Time) -> bool {
    matches!(Node::at(rustix::fs::CWD, file), Ok(Some(node)) if !node.predates(since))
}

#[derive(Default)]
struct News {
    /// The files that were changed, made or removed.
    paths: BTreeSet<PathBuf>,
    needs_refresh: bool,
}

struct Watches {
    inotify: OwnedFd,
    directories: HashMap<i32, PathBuf>,
    limit: usize,
}

impl Watches {
    fn new() -> io::Result<Self> {
        let allowed = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches");
        let allowed = allowed
            .ok()
            .and_then(|number| number.trim().parse().ok())
            .unwrap_or(8192usize);
        Ok(Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            directories: HashMap::new(),
            // The user's editor needs its share.
            limit: MOST_WATCHES.min(allowed / 4),
        })
    }

    /// Watches whole trees, shallow directories first, and finds their files that have `changed`
    /// after `since`.
    fn add(&mut self, trees: Vec<PathBuf>, since: Time, changed: &mut BTreeSet<PathBuf>) {
        let (mut next, mut last) = (VecDeque::from(trees), VecDeque::new());
        let mut is_in_bulk = false;
        while let Some(directory) = next
            .pop_front()
            .or_else(|| last.pop_front().inspect(|_| is_in_bulk = true))
        {
            let flags = CHANGES | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW;
            let watch = match (self.directories.len() < self.limit)
                .then(|| inotify::add_watch(&self.inotify, &directory, flags))
            {
                None | Some(Err(Errno::NOSPC)) => return,
                Some(Err(_)) => continue,
                Some(Ok(watch)) => watch,
            };
            for entry in directory.read_dir().into_iter().flatten().flatten() {
                if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    if !is_in_bulk && has_changed(&entry.path(), since) {
                        changed.insert(entry.path());
                    }
                } else if !entry.path().ends_with(".git/objects") {
                    // Whatever adds git objects changes a ref or the index too.
                    let is_bulky = BULKY.iter().any(|name| entry.file_name() == *name);
                    if is_bulky { &mut last } else { &mut next }.push_back(entry.path());
                }
            }
            self.directories.insert(watch, directory);
        }
    }

    /// What has happened since `began`.
    fn take_news(&mut self, began: Time) -> News {
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        let (mut news, mut added, mut overflowed) = (News::default(), Vec::new(), Vec::new());
        while let Ok(event) = events.next() {
            let kind = event.events();
            // What is written in place needs none: the run reads the same file.
            news.needs_refresh |= kind != ReadFlags::CLOSE_WRITE;
            if kind.contains(ReadFlags::IGNORED) {
                self.directories.remove(&event.wd());
            } else if kind.contains(ReadFlags::QUEUE_OVERFLOW) {
                let directories = self.directories.values();
                overflowed.extend(
                    directories
                        .min_by_key(|path| path.as_os_str().len())
                        .cloned(),
                );
            } else if let (Some(parent), Some(name)) =
                (self.directories.get(&event.wd()), event.file_name())
            {
                let path = parent.join(OsStr::from_bytes(name.to_bytes()));
                if !kind.contains(ReadFlags::ISDIR) {
                    news.paths.insert(path);
                } else if kind.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO) {
                    added.push(path);
                }
            }
        }
        self.add(added, Time::MIN, &mut news.paths);
        self.add(overflowed, began, &mut news.paths);
        news
    }
}
