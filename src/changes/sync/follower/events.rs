//! Gathering the host's events, and turning them into the paths of a sync.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustix::event::PollFlags;

use super::{Follower, SETTLING, SLOW};
use crate::changes::base::base_index::Base;
use crate::changes::database::main_of;
use crate::changes::sync::databases::is_part_of_own_database;
use crate::changes::sync::hint::Hints;
use crate::changes::sync::trees::Trees;
use crate::changes::sync::watches::Activity;
use crate::changes::upper::Seen;
use crate::common::error::OrLog;
use crate::common::tree::{self, Time};
use crate::common::wait::ready_by;

/// Past this many between two syncs, a version that the host replaces counts as missed.
const MAX_TRANSIENT_VERSIONS: usize = 2000;

/// A version of the host's that a sync is about to read, unless the host replaces it first.
pub(super) struct Save {
    path: PathBuf,
    /// It came after this.
    since: Time,
    version: Base,
}

impl Follower {
    /// Says that its descriptors had nothing to tell up to this time.
    pub fn slept_until(&mut self, time: Time) {
        self.quiet_until = self.quiet_until.max(time);
    }

    /// Takes in the host's events, and says when the next `step` is due.
    pub fn listen(&mut self) -> Option<Instant> {
        let (now, time, trees) = (Instant::now(), tree::now(), self.trees.take());
        if ready_by(self.watches.fd(), PollFlags::IN, Some(now)).is_empty() {
            self.slept_until(time);
        } else {
            self.read_events(trees.as_ref());
        }
        // While the sync waits for the host's git, a run can read each version that git writes.
        if let Some(trees) = trees.as_ref().filter(|_| !self.locked.is_empty()) {
            self.record_versions(trees);
        }
        self.trees = trees;
        let is_working =
            !(self.unscanned.is_empty() && self.scan.is_done() && self.ignored.is_empty());
        let due = [
            is_working.then_some(now),
            self.events_due(),
            self.next_retry,
            self.unsettled.front().map(|(due, _)| *due),
            self.next_scan,
        ];
        due.into_iter().flatten().min()
    }

    fn read_waiting_events(&mut self, trees: &Trees) {
        if !ready_by(self.watches.fd(), PollFlags::IN, Some(Instant::now())).is_empty() {
            self.read_events(Some(trees));
        }
    }

    fn read_events(&mut self, trees: Option<&Trees>) {
        let (scan, now) = (&mut self.scan, Instant::now());
        let is_output = |path: &Path| trees.is_some_and(|trees| scan.is_output(trees, path));
        let time = tree::now();
        self.watches
            .add_to(&mut self.events, self.quiet_until, is_output);
        self.slept_until(time);
        self.event_span = Some((self.event_span.map_or(now, |(first, _)| first), now));
        let locks = self
            .events
            .paths
            .keys()
            .filter(|it| it.ends_with("index.lock"));
        self.locked.extend(locks.cloned());
    }

    /// Stores the saves that the run can see. One counts only if no event came while it was read.
    pub(super) fn record_versions(&mut self, trees: &Trees) {
        let is_shown = |path: &Path| {
            trees
                .locate(path)
                .is_some_and(|(root, within)| !root.is_git_data(within))
                && matches!(trees.seen(path), Ok(Seen::Host))
        };
        let saved = self
            .events
            .paths
            .iter()
            .filter(|(_, it)| it.is_unrecorded && !it.is_ignored);
        let record = |(path, activity): (&PathBuf, &Activity)| {
            let version = is_shown(path).then(|| trees.record_host(path).ok())??.base;
            Some((path.clone(), activity.events, version))
        };
        let room = MAX_TRANSIENT_VERSIONS.saturating_sub(self.transient.len());
        let recorded: Vec<_> = saved.filter_map(record).take(room).collect();
        if !recorded.is_empty() {
            self.read_waiting_events(trees);
        }
        for (path, events, version) in recorded {
            if let Some(activity) = self
                .events
                .paths
                .get_mut(&path)
                .filter(|it| it.events == events)
            {
                activity.is_unrecorded = false;
                self.transient.push((path, version));
            }
        }
    }

    pub(super) fn events_due(&self) -> Option<Instant> {
        let (first, last) = self.event_span?;
        let activities = || self.events.paths.values().filter(|it| !it.is_ignored);
        let is_whole = |it: &Activity| !it.is_unfinished;
        // A checkout writes the files and then HEAD. Seen together, they are not taken for edits.
        let is_git_at_work = !self.locked.is_empty();
        Some(match () {
            () if self.events.has_new_sidecar => first,
            () if self.locked.iter().any(|lock| lock.exists()) => first + SLOW,
            () if is_git_at_work => (last + SETTLING).min(first + SLOW),
            () if activities().any(is_whole) => first,
            () if activities().next().is_some() => (last + SETTLING).min(first + SLOW),
            () => first + SLOW,
        })
    }

    /// Returns the latest save of each path that it has added to the `hints`.
    pub(super) fn take_events(
        &mut self,
        trees: &mut Trees,
        hints: &mut Hints,
        takes_all: bool,
    ) -> Vec<Save> {
        let events = std::mem::take(&mut self.events);
        let (first, last) = self.event_span.take().unzip();
        let is_overdue = first.is_none_or(|first| first.elapsed() >= SLOW);
        let has_settled = last.is_none_or(|last| last.elapsed() >= SETTLING);
        self.locked.clear();
        let (mut latest, mut saves) = (HashMap::new(), Vec::new());
        for (path, version) in std::mem::take(&mut self.transient) {
            trees.note_transient_version(&path, version.clone());
            latest.insert(path, version);
        }
        if let Some(since) = events.lost_since {
            log::debug!("inotify lost events, so the project is scanned again");
            self.lost_since.get_or_insert(since);
            self.scan_again(trees, hints);
        }
        for (path, activity) in events.paths {
            if main_of(&path) != path && is_part_of_own_database(trees, &path) {
                hints.entry(path).or_default();
                continue;
            }
            // A save in place truncates the file first. That state must not be merged.
            let is_truncated = || {
                matches!(trees.host_node(&path), Ok(Some(it)) if it.size == 0)
                    && !matches!(trees.seen(&path), Ok(Seen::Host))
            };
            let can_wait = !activity.is_ignored && !is_overdue && !takes_all;
            if can_wait && activity.is_unfinished && (!has_settled || is_truncated()) {
                self.events.paths.insert(path, activity);
                self.event_span = first.zip(last);
                continue;
            }
            match (activity.is_in_ignored_directory, activity.is_new_directory) {
                (true, true) => self.ignored.push_back(path.clone()),
                (false, true) => self.scan.add(trees, &path),
                _ => {}
            }
            // Logs and build output change all day, so they keep their older bases.
            let is_wanted = match () {
                () if activity.is_in_ignored_directory => trees.has_record(&path),
                () if activity.is_ignored || activity.is_open => {
                    let is_exposed = matches!(trees.seen(&path), Ok(Seen::Host));
                    if trees.follows && (activity.is_ignored || is_exposed) {
                        (trees.note_unrecorded_version(&path, activity.since))
                            .or_log("a run that undoes an edit of the host's may go unnoticed");
                    }
                    !trees.follows || !is_exposed
                }
                () => true,
            };
            if activity.is_ignored && activity.is_new_directory && trees.follows {
                self.unsynced.insert(path.clone(), true);
            }
            if is_wanted {
                let unrecorded = activity.is_unrecorded.then_some(Base::Unknown);
                saves.extend(unrecorded.or(latest.remove(&path)).map(|version| Save {
                    path: path.clone(),
                    since: activity.since,
                    version,
                }));
                let hint = hints.entry(path).or_default();
                hint.missed_since = activity.has_missed.then_some(activity.since);
                hint.is_fresh = !takes_all;
            } else if trees.follows {
                *self.unsynced.entry(path).or_default() |= activity.is_new_directory;
            }
        }
        saves
    }

    /// Records how far the host's edits have been dealt with, in case this process is killed.
    pub(super) fn record_progress(&self, trees: &mut Trees) {
        let has_scanned = self.unscanned.is_empty() && self.scan.is_done();
        let has_lost = self.lost_since.or(self.events.lost_since).is_some();
        if has_scanned && !has_lost && !self.watches.is_incomplete && self.retries.is_empty() {
            let pending = self.events.paths.values().map(|activity| activity.since);
            let time = pending.fold(self.quiet_until, Time::min);
            for mount in &self.mounts {
                trees.snapshot.set_followed_until(&mount.host, time);
            }
        }
    }

    /// The run may have read a save that the host replaced before the sync could.
    pub(super) fn note_replaced(&mut self, trees: &mut Trees, saves: Vec<Save>) {
        self.read_waiting_events(trees);
        for save in saves {
            let is_replaced = self.events.lost_since.is_some()
                || (self.events.paths.get(&save.path)).is_some_and(|it| it.events > 0);
            if is_replaced && !trees.was_covered(&save.path, save.since) {
                trees.note_transient_version(&save.path, save.version);
                self.reads.remove(&save.path);
            }
        }
    }
}
