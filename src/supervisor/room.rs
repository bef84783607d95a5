//! Watching the free space of a box's store. A write that finds it full leaves a file cut short.

use std::fs::File;
use std::time::{Duration, Instant};

use rustix::fs::StatVfs;

use crate::common::error::{Context, Error, Result};
use crate::common::report::Reporter;
use crate::common::text::size;
use crate::overlay::{StagedBox, StoreKind};

/// Bytes and files. A file system may keep a few blocks that no write can have.
const FULL: (u64, u64) = (16 << 10, 2);
const NEEDED_TO_START: (u64, u64) = (64 << 10, 16);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Warn with less than this left, if that is also under a tenth of the store.
const LOW_BYTES: u64 = 1 << 30;
/// Roughly the fastest that a run can write. It sets the time of the next check.
const BYTES_A_SECOND: f64 = 4e9;
const SHORTEST_PAUSE: f64 = 0.1;

pub struct Room {
    store: File,
    kind: StoreKind,
    box_flag: String,
    has_warned: bool,
    pub ran_out: bool,
    /// Whether it could have run out between two looks.
    pub may_have_run_out: bool,
    /// The count of `bytes_allocated` at which a store too small to watch could be full.
    full_at: Option<u64>,
    pub next_look: Instant,
}

impl Room {
    pub fn of(staged: &StagedBox) -> Result<Self> {
        let mut room = Self {
            store: File::open(staged.records_dir()).context("cannot open the box")?,
            kind: staged.store_kind(),
            box_flag: staged.name().flag(),
            has_warned: false,
            ran_out: false,
            may_have_run_out: false,
            full_at: None,
            next_look: Instant::now(),
        };
        if let Ok(store) = rustix::fs::fstatvfs(&room.store) {
            room.judge_interval(&store);
        }
        Ok(room)
    }

    /// Nothing records a failed write, but filling a store takes as many pages as it has free.
    fn judge_interval(&mut self, store: &StatVfs) {
        let free = store.f_bavail.saturating_mul(store.f_frsize);
        let is_small = store.f_blocks > 0 && (free as f64) < BYTES_A_SECOND * SHORTEST_PAUSE;
        if is_small || self.full_at.is_some() {
            let allocated = bytes_allocated();
            self.may_have_run_out |= self
                .full_at
                .is_some_and(|full| allocated.is_none_or(|now| now >= full));
            self.full_at = is_small.then(|| allocated.unwrap_or(0).saturating_add(free));
        }
    }

    pub fn look(&mut self, reporter: &dyn Reporter) {
        let Ok(store) = rustix::fs::fstatvfs(&self.store) else {
            self.next_look = Instant::now() + LONGEST_PAUSE;
            return;
        };
        let free = store.f_bavail.saturating_mul(store.f_frsize);
        let is_short_of = |left: u64, total: u64| total > 0 && left < total / 10;
        self.ran_out |= has_less_than(&store, FULL);
        self.judge_interval(&store);
        let left = if free < LOW_BYTES && is_short_of(store.f_bavail, store.f_blocks) {
            Some(size(free))
        } else {
            (store.f_favail < 100_000 && is_short_of(store.f_favail, store.f_files))
                .then(|| format!("room for {} files", store.f_favail))
        };
        if let Some(left) = left.filter(|_| !self.has_warned) {
            self.has_warned = true;
            reporter.warn(format!(
                "the space for boxes is nearly full: it has {left} left"
            ));
            reporter.hint(match self.kind {
                StoreKind::Memory => format!(
                    "after this run, `safebox save{}` moves the box to disk",
                    self.box_flag
                ),
                StoreKind::Disk => {
                    "free some disk space; `safebox list` shows what boxes take".into()
                }
            });
        }
        let pause = Duration::from_secs_f64((free as f64 / BYTES_A_SECOND).max(SHORTEST_PAUSE));
        self.next_look = Instant::now() + pause.min(LONGEST_PAUSE);
    }
}

/// Why a run could not start, if it is for lack of room.
pub fn blame(failure: &Error, staged: &StagedBox) -> Option<Error> {
    let store = rustix::fs::statvfs(staged.records_dir()).ok()?;
    has_less_than(&store, NEEDED_TO_START).then(|| {
        Error::new(format!("the space for boxes is full: {failure}")).hint(format!(
            "move this box to disk with `safebox save{}`, or commit or revert one that `safebox list` shows",
            staged.name().flag()
        ))
    })
}

/// All the memory that the machine has handed out since it started.
fn bytes_allocated() -> Option<u64> {
    let counters = std::fs::read_to_string("/proc/vmstat").ok()?;
    let zones = counters.lines().filter(|line| line.starts_with("pgalloc_"));
    let pages = zones.filter_map(|line| line.split_once(' ')?.1.parse::<u64>().ok());
    Some(
        pages
            .reduce(u64::saturating_add)?
            .saturating_mul(rustix::param::page_size() as u64),
    )
}

/// A total of zero means that there is no limit.
fn has_less_than(store: &StatVfs, (bytes, files): (u64, u64)) -> bool {
    (store.f_blocks > 0 && store.f_bavail.saturating_mul(store.f_frsize) < bytes)
        || (store.f_files > 0 && store.f_favail < files)
}
