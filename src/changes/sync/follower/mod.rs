//! Keeps a live box in sync with the host. It decides when to look; a `pass` decides the rest.
//!
//! The delays here only gather changes into one sync. None of them decides whose edit survives.

mod events;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::hint::{Hint, Hints};
use super::idle::changed_beneath_the_box;
use super::live::{deleted_by_host, show_host, writer_for};
use super::mount::Mount;
use super::pass::{Request, sync};
use super::read_watches::ReadWatches;
use super::scan::{Found, Scan, is_followed};
use super::summary::Report;
use super::trees::Trees;
use super::watches::{HostEvents, Watches};
use crate::changes::base::base_index::Base;
use crate::changes::base::snapshot::Entry;
use crate::changes::base::stat_cache::StatCache;
use crate::changes::base::version::BaseContents;
use crate::changes::plan::shown;
use crate::changes::upper::Seen;
use crate::common::error::{Context, OrLog, Result};
use crate::common::tree::{self, Time};
use crate::git::layout::git_dir_of;
use crate::overlay::StagedBox;

/// How long one step may scan, since it holds the box's lock.
const SLICE: Duration = Duration::from_millis(20);
/// For the rest of a save, or of a git command on the host.
const SETTLING: Duration = Duration::from_millis(15);
/// The longest wait for those, and the pace for a file that stays open or that git ignores.
const SLOW: Duration = Duration::from_millis(400);
/// The pace of scans where inotify does not tell all, and of retries at their slowest.
const POLLING: Duration = Duration::from_secs(1);
/// NFS, SMB, CIFS, SMB2, 9P, FUSE and Ceph: others change them, and no event says so.
const REMOTE: [u32; 7] = [
    0x6969,
    0x517b,
    0xff53_4d42,
    0xfe53_4d42,
    0x0102_1997,
    0x6573_5546,
    0x00c3_6400,
];

pub struct Follower {
    mounts: Vec<Mount>,
    /// The directories to scan that have not been yet.
    unscanned: Vec<PathBuf>,
    trees: Option<Trees>,
    scan: Scan,
    /// When the scan that is under way began, if it is of everything.
    whole_scan: Option<Instant>,
    /// Since when events may be lost, so that what a scan finds may have had other versions.
    lost_since: Option<Time>,
    /// The host's events that have yet to be read all came after this.
    quiet_until: Time,
    next_scan: Option<Instant>,
    ignored: VecDeque<PathBuf>,
    /// The ignored trees that a scan has come to. What happens there before their watches is unheard.
    unheard: Vec<PathBuf>,
    watches: Watches,
    reads: ReadWatches,
    events: HostEvents,
    /// When the first and the last of the pending events came.
    event_span: Option<(Instant, Instant)>,
    /// The git directories in which the host's git holds the index's lock.
    locked: BTreeSet<PathBuf>,
    /// What the host has changed and no sync looks at, and whether all beneath it too.
    unsynced: BTreeMap<PathBuf, bool>,
    /// Versions that those events announced, which may be gone again by the time of their sync.
    transient: Vec<(PathBuf, Base)>,
    retries: Hints,
    /// Where a rewind may have ended a conflict, of which no event will tell.
    rewound: Vec<PathBuf>,
    next_retry: Option<Instant>,
    backoff: Duration,
    /// Paths to look at again at these times, the earliest first.
    unsettled: VecDeque<(Instant, PathBuf)>,
}

impl Follower {
    pub fn new(cache: StatCache) -> io::Result<Self> {
        Ok(Self {
            mounts: Vec::new(),
            unscanned: Vec::new(),
            trees: None,
            scan: Scan::with(cache),
            whole_scan: None,
            lost_since: None,
            quiet_until: Time::MIN,
            next_scan: None,
            ignored: VecDeque::new(),
            unheard: Vec::new(),
            watches: Watches::new()?,
            reads: ReadWatches::new()?,
            events: HostEvents::default(),
            event_span: None,
            locked: BTreeSet::new(),
            unsynced: BTreeMap::new(),
            transient: Vec::new(),
            retries: Hints::new(),
            rewound: Vec::new(),
            next_retry: None,
            backoff: SETTLING,
            unsettled: VecDeque::new(),
        })
    }

    pub fn add(&mut self, mount: Mount) {
        match mount.host.parent().filter(|_| !mount.host.is_dir()) {
            Some(parent) => drop(self.watches.add(parent, true)),
            None => self.unscanned.push(mount.host.clone()),
        }
        self.mounts.push(mount);
    }

    /// Has the next step compare these paths, which are sorted, with the host's.
    pub fn look_again(&mut self, paths: Vec<PathBuf>) {
        self.rewound.extend(paths);
    }

    /// These become readable when there is something to `listen` to.
    pub fn descriptors(&self) -> io::Result<[OwnedFd; 2]> {
        let [host, reads] = [self.watches.fd(), self.reads.fd()].map(|it| it.try_clone_to_owned());
        Ok([host?, reads?])
    }

    /// Does what is due, or all that there is to do for a `request`. `refresh` makes the overlays
    /// forget the names that they have cached.
    pub fn step(
        &mut self,
        staged: &StagedBox,
        request: Option<&Request>,
        refresh: &dyn Fn() -> io::Result<()>,
        must_stop: &dyn Fn() -> bool,
    ) -> Result<Report> {
        self.listen();
        let mut trees = match self.trees.take() {
            Some(trees) => trees,
            None => Trees::open(staged)?,
        };
        let report = self.step_with(staged, &mut trees, request, refresh, must_stop);
        // This lets go of the content store, so that it can be collected.
        trees.contents = BaseContents::of(staged);
        self.trees = Some(trees);
        report
    }

    fn step_with(
        &mut self,
        staged: &StagedBox,
        trees: &mut Trees,
        request: Option<&Request>,
        refresh: &dyn Fn() -> io::Result<()>,
        must_stop: &dyn Fn() -> bool,
    ) -> Result<Report> {
        let now = Instant::now();
        let advanced = trees.reload(staged)?.into_iter();
        let mut hints: Hints = advanced.map(|path| (path, Hint::default())).collect();
        let uses = self.reads.take_uses();
        uses.read.iter().for_each(|it| trees.snapshot.mark_read(it));
        hints.extend(uses.written.into_iter().map(|it| (it, Hint::default())));
        let (mut needs_refresh, mut saves) = (false, Vec::new());
        if request.is_some() || self.events_due().is_some_and(|due| due <= now) {
            self.record_versions(trees);
            needs_refresh = self.events.needs_refresh;
            saves = self.take_events(trees, &mut hints, request.is_some());
        }
        if request.is_some() || self.next_retry.is_some_and(|due| due <= now) {
            for (path, _) in std::mem::take(&mut self.retries) {
                hints.entry(path).or_default().is_retry = true;
            }
            (self.next_retry, needs_refresh) = (None, true);
        }
        let is_due = |(due, _): &mut (Instant, PathBuf)| request.is_some() || *due <= now;
        while let Some((_, path)) = self.unsettled.pop_front_if(is_due) {
            hints.entry(path).or_default().is_retry = true;
        }
        self.take_rewound(trees, &mut hints);
        let is_explicit = request.is_some_and(|it| it.is_explicit);
        if is_explicit || self.next_scan.take_if(|due| *due <= now).is_some() {
            self.scan_again(trees, &mut hints);
        }
        let deadline = request.is_none().then(|| now + SLICE);
        needs_refresh |= self.scan_until(trees, &mut hints, deadline, must_stop);
        // It takes a while in a large box, and a run that is over looks at nothing.
        if needs_refresh && !(must_stop() && hints.is_empty()) {
            refresh().context("cannot show the host's edits to the run")?;
        }
        // Git's objects come before the refs that name them.
        let git_dirs = hints.keys().filter_map(|path| git_dir_of(path));
        let objects = git_dirs.map(|it| (it.join("objects"), true));
        self.unsynced.extend(objects);
        let unsynced = std::mem::take(&mut self.unsynced);
        let missed = show_host(
            &self.mounts,
            unsynced.iter().map(|(path, is_deep)| (&**path, *is_deep)),
        );
        self.unsynced = missed;
        if !self.unsynced.is_empty() {
            self.next_retry.get_or_insert(now + POLLING);
        }
        if hints.is_empty() && request.is_none() {
            return trees.snapshot.save().map(|()| Report::default());
        }
        let synced: Vec<_> = hints.keys().cloned().collect();
        let watch = Box::new(|path: &Path, file: BorrowedFd| self.reads.add(path, file));
        let mut writer = writer_for(&self.mounts, staged, watch);
        let report = sync(
            trees,
            &mut *writer,
            hints,
            &request.cloned().unwrap_or_default(),
        );
        drop(writer);
        self.note_replaced(trees, saves);
        let report = report?;
        let is_done = |path: &&PathBuf| !report.in_use.contains(path);
        let done = synced.iter().filter(is_done);
        show_host(&self.mounts, done.map(|path| (&**path, false)));
        // The overlay must forget which of the host's files it has copied up, or has been made
        // whiteouts for.
        if self.reads.has_recent() || request.is_some_and(|it| !it.to_cover.is_empty()) {
            refresh().context("cannot show the host's edits to the run")?;
            self.watch_again(trees, staged);
        }
        let due = Instant::now() + SLOW / 2;
        (self.unsettled).extend(report.unsettled.iter().map(|path| (due, path.clone())));
        self.plan_retries(&report);
        shown::carry_over(staged, &report.rewritten).or_log("a synced file awaits a new diff");
        self.record_progress(trees);
        trees.snapshot.save().map(|()| report)
    }

    fn take_rewound(&mut self, trees: &Trees, hints: &mut Hints) {
        let mut scanned: Option<PathBuf> = None;
        for path in std::mem::take(&mut self.rewound) {
            let (Some(base), Ok(host)) = (trees.base(&path), trees.host_node(&path)) else {
                continue;
            };
            // The host may have added to a directory while the box had it deleted.
            if host.is_some_and(|it| it.is_directory())
                && !trees.snapshot.is_in_ignored_directory(&path)
                && !scanned.as_ref().is_some_and(|top| path.starts_with(top))
            {
                self.scan.add(trees, &path);
                scanned = Some(path.clone());
            }
            if host != base.version().map(|it| it.node) {
                hints.entry(path).or_default();
            }
        }
    }

    fn scan_again(&mut self, trees: &Trees, hints: &mut Hints) {
        let directories = self.mounts.iter().filter(|it| it.host.is_dir());
        self.unscanned = directories.map(|it| it.host.clone()).collect();
        changed_beneath_the_box(trees, hints, &mut Vec::new());
    }

    /// Says whether the overlays need a refresh.
    fn scan_until(
        &mut self,
        trees: &mut Trees,
        hints: &mut Hints,
        deadline: Option<Instant>,
        must_stop: &dyn Fn() -> bool,
    ) -> bool {
        for top in std::mem::take(&mut self.unscanned) {
            let kind = rustix::fs::statfs(&top).map(|it| it.f_type as u32);
            self.watches.is_incomplete |= kind.is_ok_and(|kind| REMOTE.contains(&kind));
            self.whole_scan.get_or_insert_with(Instant::now);
            self.scan.add(trees, &top);
        }
        let (mut has_found, mut listed) = (false, Vec::new());
        let mut found = |found: Found| match found {
            Found::Directory(path) => {
                self.watches.add(path, false);
                listed.push(path.to_owned());
            }
            Found::Ignored(path) => {
                self.ignored.push_back(path.to_owned());
                self.unheard.push(path.to_owned());
            }
            Found::Changed(path) => {
                let hint = hints.entry(path.to_owned()).or_default();
                hint.missed_since = hint.missed_since.or(self.lost_since);
                has_found = true;
            }
        };
        let has_time = || !must_stop() && deadline.is_none_or(|it| Instant::now() < it);
        while !self.scan.is_done() && has_time() {
            self.scan.advance(trees, &mut found, must_stop);
        }
        // What the host deleted ahead of the first listing has no base, so no scan reports it.
        for path in deleted_by_host(&self.mounts, &listed) {
            if is_followed(trees, &path)
                && matches!(trees.seen(&path), Ok(Seen::Host))
                && trees.base(&path).is_none_or(|it| it.is_absent())
            {
                trees.snapshot.set(&path, Some(Entry::new(Base::Unknown)));
                hints.entry(path).or_default();
            }
        }
        if must_stop() {
            self.scan.save_cache(false);
        } else if let Some(began) = self.whole_scan.take_if(|_| self.scan.is_done()) {
            self.scan.save_cache(true);
            let age = began.elapsed().as_nanos() as Time;
            self.lost_since = self.watches.is_incomplete.then(|| tree::now() - age);
            if self.watches.is_incomplete {
                self.ignored.clear();
                self.unheard.clear();
                self.next_scan = Some(Instant::now() + POLLING.max(4 * began.elapsed()));
            }
        }
        let had_ignored = !self.ignored.is_empty();
        while self.scan.is_done() && !self.ignored.is_empty() && has_time() {
            self.watches.add_ignored(&mut self.ignored);
        }
        let are_all_watched = had_ignored && self.ignored.is_empty();
        if are_all_watched {
            (self.unsynced).extend(self.unheard.drain(..).map(|top| (top, true)));
        }
        has_found || are_all_watched
    }

    fn watch_again(&mut self, trees: &mut Trees, staged: &StagedBox) {
        // Whatever the old watches heard up to the refresh still counts.
        let uses = self.reads.take_uses();
        uses.read.iter().for_each(|it| trees.snapshot.mark_read(it));
        self.retries
            .extend(uses.written.into_iter().map(|it| (it, Hint::default())));
        let recent = self.reads.take_recent();
        let watch = Box::new(|path: &Path, file: BorrowedFd| self.reads.add(path, file));
        let mut writer = writer_for(&self.mounts, staged, watch);
        for path in &recent {
            if let (Some((root, within)), Ok(seen @ Seen::Own(_))) =
                (trees.locate(path), trees.seen(path))
            {
                let slot = root.slot(within, seen);
                if writer.watch(slot).is_err() {
                    self.retries.entry(path.clone()).or_default();
                }
            }
        }
        drop(writer);
        self.reads.take_recent();
        if !self.retries.is_empty() {
            self.next_retry.get_or_insert_with(Instant::now);
        }
    }

    fn plan_retries(&mut self, report: &Report) {
        let is_new = |path: &PathBuf| !self.retries.contains_key(path);
        self.backoff = match report.in_use.is_empty() && self.retries.is_empty() {
            true => SETTLING,
            false if report.in_use.iter().any(is_new) => POLLING.min(self.backoff * 3 / 2),
            false => self.backoff,
        };
        self.retries
            .extend(report.in_use.iter().map(|it| (it.clone(), Hint::default())));
        if !self.retries.is_empty() {
            self.next_retry.get_or_insert(Instant::now() + self.backoff);
        }
    }
}
