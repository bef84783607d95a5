//! Watching the free space of a box's store. A write that finds it full leaves a file cut short.

use std::fs::File;
use std::time::{Duration, Instant};

use crate::error::{Context, Result};
use crate::overlay::{StagedBox, StoreKind};
use crate::text::size;
use crate::ui::Ui;

/// A file system may keep a few blocks that no write can have.
const FULL_BYTES: u64 = 16 << 10;
const FULL_FILES: u64 = 2;
/// Warn with less than this left, if that is also under a tenth of the store.
const LOW_BYTES: u64 = 1 << 30;
/// About as fast as a run can write, to judge when to look again.
const BYTES_A_SECOND: f64 = 1e9;

pub struct Room {
    store: File,
    kind: StoreKind,
    box_flag: String,
    has_warned: bool,
    pub ran_out: bool,
    pub next_look: Instant,
}

impl Room {
    pub fn of(staged: &StagedBox) -> Result<Self> {
        Ok(Self {
            store: File::open(staged.runs_dir()).context("cannot open the box")?,
            kind: staged.store_kind(),
            box_flag: staged.name().flag(),
            has_warned: false,
            ran_out: false,
            next_look: Instant::now(),
        })
    }

    pub fn look(&mut self, ui: &Ui) {
        let Ok(store) = rustix::fs::fstatvfs(&self.store) else {
            self.next_look = Instant::now() + Duration::from_secs(60);
            return;
        };
        let free = store.f_bavail.saturating_mul(store.f_frsize);
        let is_short_of = |left: u64, total: u64| total > 0 && left < total / 10;
        self.ran_out |= (store.f_blocks > 0 && free < FULL_BYTES)
            || (store.f_files > 0 && store.f_favail < FULL_FILES);
        let left = if free < LOW_BYTES && is_short_of(store.f_bavail, store.f_blocks) {
            Some(size(free))
        } else {
            (store.f_favail < 100_000 && is_short_of(store.f_favail, store.f_files))
                .then(|| format!("room for {} files", store.f_favail))
        };
        if let Some(left) = left.filter(|_| !self.has_warned) {
            self.has_warned = true;
            ui.warn(format!(
                "the store of boxes is nearly full: it has {left} left"
            ));
            ui.hint(match self.kind {
                StoreKind::Memory => format!(
                    "after this run, `safebox save{}` moves the box to disk",
                    self.box_flag
                ),
                StoreKind::Disk => {
                    "free some disk space; `safebox list` shows what boxes take".into()
                }
            });
        }
        let pause = (free as f64 / BYTES_A_SECOND).clamp(0.1, 30.0);
        self.next_look = Instant::now() + Duration::from_secs_f64(pause);
    }
}
