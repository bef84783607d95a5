//! Showing the host's edits to a live run. An overlay caches the names that it has looked up, so
//! it is told to forget them whenever inotify reports a change beneath it.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::session::Session;
use crate::error::Context;
use crate::isolation::in_mount_namespace;
use crate::overlay;
use crate::sync::lock;
use crate::wait::ready_by;

/// Shorter runs are not followed at all.
pub const DELAY: Duration = Duration::from_millis(500);
/// Gathers a burst of edits into one refresh.
const SETTLING: Duration = Duration::from_millis(250);
const MOST_WATCHES: usize = 50_000;
/// Watched last, since they are large and seldom edited by hand.
const BULKY: [&str; 5] = ["node_modules", "target", ".venv", "build", "vendor"];
/// What is written in place needs no refresh: the run reads the same file.
const CHANGES: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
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
    let mut unwatched = roots;
    loop {
        watches.add(unwatched);
        // The first time, this covers what changed before there were watches.
        if !refresh(session, overlays)? {
            return Ok(());
        }
        ready_by(&watches.inotify, PollFlags::IN, None);
        std::thread::sleep(SETTLING);
        unwatched = watches.take_new_directories();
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

    /// Watches whole trees, shallow directories first.
    fn add(&mut self, trees: Vec<PathBuf>) {
        let (mut next, mut last) = (VecDeque::from(trees), VecDeque::new());
        while let Some(directory) = next.pop_front().or_else(|| last.pop_front()) {
            let flags = CHANGES | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW;
            let watch = match (self.directories.len() < self.limit)
                .then(|| inotify::add_watch(&self.inotify, &directory, flags))
            {
                None | Some(Err(Errno::NOSPC)) => return,
                Some(Err(_)) => continue,
                Some(Ok(watch)) => watch,
            };
            for entry in directory.read_dir().into_iter().flatten().flatten() {
                // Whatever adds git objects changes a ref or the index too.
                if entry.file_type().is_ok_and(|kind| kind.is_dir())
                    && !entry.path().ends_with(".git/objects")
                {
                    let is_bulky = BULKY.iter().any(|name| entry.file_name() == *name);
                    if is_bulky { &mut last } else { &mut next }.push_back(entry.path());
                }
            }
            self.directories.insert(watch, directory);
        }
    }

    fn take_new_directories(&mut self) -> Vec<PathBuf> {
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let (mut events, mut added) =
            (inotify::Reader::new(&self.inotify, &mut buffer), Vec::new());
        while let Ok(event) = events.next() {
            let kind = event.events();
            if kind.contains(ReadFlags::IGNORED) {
                self.directories.remove(&event.wd());
            } else if kind.contains(ReadFlags::QUEUE_OVERFLOW) {
                added.extend(
                    self.directories
                        .values()
                        .min_by_key(|path| path.as_os_str().len())
                        .cloned(),
                );
            } else if kind.contains(ReadFlags::ISDIR)
                && kind.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO)
                && let (Some(parent), Some(name)) =
                    (self.directories.get(&event.wd()), event.file_name())
            {
                added.push(parent.join(std::ffi::OsStr::from_bytes(name.to_bytes())));
            }
        }
        added
    }
}
