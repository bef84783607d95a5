//! Finds how a box differs from its last step, and makes that the next.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::path::PathBuf;

use super::frozen;
use super::log::{Cause, Delta, Entry, Frame, Label, Log, Shape, Step};
use super::walk::{Counts, Dirty, Found, Walk};
use crate::changes::base::base_index::Base;
use crate::changes::base::version::BaseContents;
use crate::changes::format;
use crate::changes::sync::trees::Trees;
use crate::changes::upper::Seen;
use crate::common::error::{Context, Error, OrLog, Result};
use crate::common::path_map::PathMap;
use crate::common::path_order;
use crate::common::text::size;
use crate::common::tree::{Time, now};
use crate::git::ignored::IgnoreRules;
use crate::overlay::StagedBox;

/// What one run, or one command, may add to the store.
const MAX_BYTES: u64 = 2 << 30;

/// It is sound only while the box is locked.
pub struct Recorder {
    pub log: Log,
    pub(super) trees: Trees,
    /// For each path, how many of the host's edits during the live runs are in a step.
    edits_seen: HashMap<PathBuf, usize>,
    /// The paths whose bases have moved since the last step.
    advanced: BTreeSet<PathBuf>,
    stored: u64,
}

impl Recorder {
    pub fn open(staged: &StagedBox) -> Result<Self> {
        Self::with_log(staged, None)
    }

    /// For a caller that may have read the box's log already. `record` reads what was added since.
    pub(super) fn with_log(staged: &StagedBox, log: Option<Log>) -> Result<Self> {
        let log = log.map_or_else(|| Log::load(&staged.steps_dir()), Ok)?;
        let trees = Trees::open(staged)?;
        let edits = trees
            .snapshot
            .entries()
            .filter(|(_, entry)| !entry.edits.is_empty());
        Ok(Self {
            log,
            edits_seen: edits
                .map(|(path, entry)| (path.to_owned(), entry.edits.len()))
                .collect(),
            advanced: BTreeSet::new(),
            stored: 0,
            trees,
        })
    }

    /// Learns what other commands have done.
    pub fn reload(&mut self, staged: &StagedBox) -> Result<()> {
        self.advanced.extend(self.trees.reload(staged)?);
        self.log.catch_up()
    }

    /// Lets go of the content store, so that it can be collected.
    pub fn rest(&mut self, staged: &StagedBox) {
        self.trees.contents = BaseContents::of(staged);
    }

    /// Returns the new step, if a run could see any change. With no `label` there is none, and only
    /// the bases are noted. What is being written just now stays `dirty`.
    pub fn record(
        &mut self,
        staged: &StagedBox,
        dirty: &mut Dirty,
        label: Option<Label>,
    ) -> Result<Option<u64>> {
        self.reload(staged)?;
        if self.log.shape.token != token_of(staged) {
            self.note_shape(staged)?;
            dirty.is_all = true;
        }
        self.trees.contents.store.begin_batch();
        let found = self.look(dirty, label.is_none());
        (self.trees.contents.store.end_batch()).context("cannot store the files of a step")?;
        let mut found = found?;
        let emptied = self.emptied_directories(&found, label.is_none());
        found.work.extend(emptied);
        let is_by_sync = label
            .as_ref()
            .is_some_and(|label| label.cause == Cause::Sync);
        if is_by_sync || label.is_none() {
            found.work.append(&mut found.synced);
        }
        let is_checkpoint = label
            .as_ref()
            .is_some_and(|label| label.cause == Cause::Checkpoint);
        let (sync, mut frames, mut made) = (Label::of_sync(), Vec::new(), None);
        for (mut deltas, label, is_asked) in
            [(found.synced, Some(sync), false), (found.work, label, true)]
        {
            path_order::sort(&mut deltas, |it| &it.path);
            let label = label
                .filter(|_| (is_asked && is_checkpoint) || deltas.iter().any(Delta::is_notable));
            made = label.as_ref().map(drop);
            if label.is_some() || !deltas.is_empty() {
                frames.push(Frame::Step(Step {
                    id: 0,
                    label,
                    time: now(),
                    deltas,
                }));
            }
        }
        if !frames.is_empty() {
            self.note_shape(staged)?;
            self.log.add(&frames)?;
        }
        frozen::save(staged).or_log("after a reboot, the box has an older snapshot or none");
        self.advanced.clear();
        self.edits_seen.extend(found.edits_seen);
        *dirty = found.unsteady;
        Ok(made.map(|()| self.log.last_id))
    }

    /// The ignored directories in which the box no longer has anything. No walk comes by those.
    fn emptied_directories(&self, found: &Found, is_commit: bool) -> Vec<Delta> {
        let is_emptied = |path: &PathBuf| {
            matches!(self.trees.seen(path), Ok(Seen::Host))
                && self.log.changed.get(path).is_none()
                && (found.work.iter().chain(&found.synced)).all(|delta| delta.path != *path)
        };
        let emptied = self.log.written_in.iter().filter(|it| is_emptied(it.0));
        let delta = |(path, entry): (&PathBuf, &Entry)| Delta {
            path: path.clone(),
            before: if is_commit {
                entry.own.clone()
            } else {
                Base::Unknown
            },
            after: Entry::unchanged(entry.base.clone()),
            is_ignored: !is_commit,
        };
        emptied.map(delta).collect()
    }

    fn note_shape(&mut self, staged: &StagedBox) -> Result<()> {
        let token = match token_of(staged) {
            Time::MIN => set_token(staged, now())?,
            token => token,
        };
        let names = |paths: &[PathBuf]| paths.iter().map(OsString::from).collect();
        let shape = Shape {
            token,
            project: staged.project().into(),
            roots: (staged.roots().iter())
                .map(|root| (root.host.clone().into(), names(&root.hidden)))
                .collect(),
            follows: staged.follows(),
        };
        match shape == self.log.shape {
            true => Ok(()),
            false => self.log.add(&[Frame::Shape(shape)]),
        }
    }

    fn look(&mut self, dirty: &Dirty, is_commit: bool) -> Result<Found> {
        let (mut found, counts) = (Found::default(), Counts::default());
        let named = (dirty.paths.iter()).map(|(path, is_deep)| (path.clone(), *is_deep));
        let mut tops: PathMap<bool> = named.collect();
        for path in &self.advanced {
            tops.get_or_insert(&**path, false);
        }
        for root in self.trees.roots.iter().filter(|_| dirty.is_all) {
            tops.insert(root.host.path.clone(), true);
        }
        for root in &self.trees.roots {
            let walk = Walk {
                log: &self.log,
                trees: &self.trees,
                edits_seen: &self.edits_seen,
                root,
                dirty,
                rules: IgnoreRules::of(&root.host).into(),
                counts: &counts,
                is_commit,
            };
            let within = tops.iter().filter_map(|(top, &is_deep)| {
                Some((top.strip_prefix(&root.host.path).ok()?, is_deep))
            });
            found.absorb(walk.of(within)?);
        }
        self.stored += counts.stored.into_inner();
        match self.stored > MAX_BYTES {
            true => Err(Error::new(format!(
                "the run has reached the limit of {} for its steps",
                size(MAX_BYTES)
            ))),
            false => Ok(found),
        }
    }
}

fn token_path(staged: &StagedBox) -> PathBuf {
    staged.records_dir().join("steps-token")
}

/// `Time::MIN` if nothing of this box has been recorded.
pub(super) fn token_of(staged: &StagedBox) -> Time {
    format::read(&token_path(staged))
        .or_log("the box is recorded afresh")
        .flatten()
        .unwrap_or(Time::MIN)
}

pub(super) fn set_token(staged: &StagedBox, token: Time) -> Result<Time> {
    format::write(&token_path(staged), &token).map(|()| token)
}
