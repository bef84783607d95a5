//! Applies a journal's steps in order, or rolls them back.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::AtFlags;

use super::step::{Step, is_as_expected, move_to_vacant};
use super::{Journal, Transaction};
use crate::changes::base::version::{Digest, Version};
use crate::changes::change::Role;
use crate::changes::copy::{Place, write_file};
use crate::changes::side::Side;
use crate::common::error::{Context, Result};
use crate::common::report::Progress;
use crate::common::text::show;
use crate::common::tree::{Node, parents, split};

/// An editor's `git status` holds the index's lock for less than this.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

pub struct Executor<'a> {
    transaction: &'a Transaction,
    /// The last directory worked in.
    parent: Option<(usize, PathBuf, OwnedFd)>,
    /// The inodes that steps have moved, and so given a new ctime under their other names too.
    moved: HashSet<u64>,
}

impl<'a> Executor<'a> {
    pub fn new(transaction: &'a Transaction) -> Self {
        Self {
            transaction,
            parent: None,
            moved: HashSet::new(),
        }
    }

    /// Says for each step whether it is in effect. `resumed` is whether some may have been taken.
    pub fn advance(
        &mut self,
        journal: &Journal,
        resumed: bool,
        progress: &dyn Progress,
    ) -> Result<Vec<bool>> {
        let Journal { steps, guards, .. } = journal;
        let mut taken = vec![false; steps.len()];
        for (step, taken) in steps.iter().zip(&mut taken).filter(|_| resumed) {
            *taken = self.at(step, |slots, host| step.was_taken(slots, host))?;
            self.moved
                .extend(step.old().filter(|_| *taken).map(|old| old.inode));
        }
        // A unit begins only if all of it could be finished.
        let mut failed = BTreeSet::new();
        for (&number, &unit) in &guards.units {
            let step = &steps[number];
            let matters = !taken[number] && step.role == Role::File && !step.is_incidental();
            if matters && !self.is_untouched(step, guards.contents.get(&number))? {
                failed.insert(unit);
            }
        }
        let mut end = 0;
        for group in steps.chunk_by(|a, b| a.role == b.role) {
            let numbers = end..end + group.len();
            end = numbers.end;
            let has_failed = |failed: &BTreeSet<_>, number| {
                guards
                    .units
                    .get(&number)
                    .is_some_and(|unit| failed.contains(unit))
            };
            let is_git_state = group[0].role == Role::GitState;
            let may_begin = !is_git_state || {
                let taken = &taken[numbers.clone()];
                (self.lock_and_check(group, taken)?
                    && !numbers.clone().any(|number| has_failed(&failed, number)))
                    || (taken.contains(&true)
                        && self.is_sound(&pending(group, taken).collect::<Vec<_>>())?)
            };
            for (number, step) in numbers.zip(group) {
                if may_begin && !taken[number] && (is_git_state || !has_failed(&failed, number)) {
                    taken[number] = self.take(step, guards.contents.get(&number))?;
                }
                if !taken[number] && !step.is_incidental() {
                    failed.extend(guards.units.get(&number));
                }
                // At once, since a later step may remove the directory that the lock is in.
                self.unlock(step)?;
                progress.advance(1);
            }
        }
        self.retract_units(journal, &failed, &mut taken)?;
        Ok(taken)
    }

    fn take(&mut self, step: &Step, contents: Option<&Digest>) -> Result<bool> {
        let may_go = match step.role {
            Role::GitObject => !step.shelters_commits() || self.is_sound(&[step])?,
            Role::File if step.is_swap() && step.old().is_some() => {
                self.is_untouched(step, contents)?
            }
            _ => true,
        };
        let is_taken = may_go && self.at(step, |slots, host| step.take(slots, host))?;
        self.moved
            .extend(step.old().filter(|_| is_taken).map(|old| old.inode));
        Ok(is_taken)
    }

    /// Whether the host has what the step was planned against, by its `contents` if they are known.
    fn is_untouched(&mut self, step: &Step, contents: Option<&Digest>) -> Result<bool> {
        let found = self.at(step, |_, host| {
            host.map_or(Ok(None), |(parent, name)| Node::at(parent, name))
        })?;
        let host = self.transaction.host(step.root)?;
        Ok(is_as_expected(step.old(), found)
            && match (step.old().zip(found), contents) {
                (Some((_, found)), Some(&digest)) => Side::stored(host, &step.path, found)
                    .is_ok_and(|side| {
                        Version::new(Node { ctime: 0, ..found }, Some(digest))
                            .has_contents_of(&side)
                    }),
                (Some((old, found)), None) => {
                    old.is_directory()
                        || old.ctime == found.ctime
                        || self.moved.contains(&old.inode)
                }
                (None, _) => true,
            })
    }

    /// Takes back the files of the units that could not be finished, and the directories that came
    /// or went with them.
    fn retract_units(
        &mut self,
        journal: &Journal,
        failed: &BTreeSet<usize>,
        taken: &mut [bool],
    ) -> Result<()> {
        let units = journal.guards.units.iter();
        let doomed: BTreeSet<_> = units
            .filter(|(_, unit)| failed.contains(unit))
            .map(|(number, _)| *number)
            .collect();
        let steps = doomed.iter().map(|&number| &journal.steps[number]);
        let above: BTreeSet<_> = steps
            .flat_map(|step| parents(&step.path).map(|path| (step.root, path)))
            .collect();
        for (number, step) in journal
            .steps
            .iter()
            .enumerate()
            .rev()
            .filter(|_| !doomed.is_empty())
        {
            let goes_along = step.is_incidental() && above.contains(&(step.root, &*step.path));
            if taken[number] && step.role == Role::File && (doomed.contains(&number) || goes_along)
            {
                self.parent = None;
                taken[number] = !self.at(step, |slots, host| {
                    host.map_or(Ok(false), |host| step.retract(slots, host))
                })?;
            }
        }
        Ok(())
    }

    /// Retracts every step that was taken, and says whether all could be.
    pub fn roll_back(&mut self, steps: &[Step]) -> Result<bool> {
        let mut is_whole = true;
        for step in steps
            .iter()
            .rev()
            .filter(|step| step.role != Role::GitObject)
        {
            is_whole &= self.at(step, |slots, host| match host {
                _ if !step.was_taken(slots, host)? => Ok(true),
                Some(host) => Ok(step.retract(slots, host)? || step.is_incidental()),
                None => Ok(false),
            })?;
            self.unlock(step)?;
        }
        Ok(is_whole)
    }

    pub fn unlock_all(&mut self, steps: &[Step]) -> Result<()> {
        steps.iter().try_for_each(|step| self.unlock(step))
    }

    /// Calls `work` with the step's slots, and its place on the host if its directory exists.
    fn at<T>(
        &mut self,
        step: &Step,
        work: impl FnOnce(BorrowedFd, Option<Place>) -> io::Result<T>,
    ) -> Result<T> {
        let host = self.transaction.host(step.root)?;
        let (parent, name) = split(&step.path);
        let attempt = || -> io::Result<T> {
            let is_same =
                |(root, path, _): &(usize, PathBuf, _)| *root == step.root && path == parent;
            if !self.parent.as_ref().is_some_and(is_same) {
                self.parent =
                    (host.directory(parent)?).map(|found| (step.root, parent.into(), found));
            }
            let place = self
                .parent
                .as_ref()
                .map(|(.., found)| (found.as_fd(), name));
            work(self.transaction.slots(step.root, &step.path), place)
        };
        attempt().with_context(|| host.cannot("change", &step.path))
    }

    /// Takes git's locks, and says whether the repository is as the steps expect.
    fn lock_and_check(&mut self, steps: &[Step], taken: &[bool]) -> Result<bool> {
        let pending = || pending(steps, taken);
        let deadline = Instant::now() + LOCK_PATIENCE;
        for step in pending() {
            while !self.lock(step)? {
                if Instant::now() > deadline {
                    return Ok(false);
                }
                std::thread::sleep(Duration::from_millis(20));
            }
        }
        for step in pending().filter(|step| !step.is_incidental()) {
            let host = self.transaction.host(step.root)?;
            let found = host
                .node(&step.path)
                .with_context(|| host.cannot("read", &step.path))?;
            if !is_as_expected(step.old(), found) {
                return Ok(false);
            }
        }
        self.is_sound(&pending().collect::<Vec<_>>())
    }

    fn is_sound(&self, steps: &[&Step]) -> Result<bool> {
        let gaps = self.transaction.gaps(steps)?;
        for (step, gap) in &gaps {
            log::debug!("not writing {}: {gap}", show(&*step.path));
        }
        Ok(gaps.is_empty())
    }

    /// The lock file holds the transaction's name, so that a later command can tell it from git's.
    fn lock(&mut self, step: &Step) -> Result<bool> {
        let Some(lock) = lock_of(step).filter(|lock| !self.holds(step, lock)) else {
            return Ok(true);
        };
        let token = self.transaction.id().as_bytes();
        self.at(step, |slots, host| {
            // Git needs the directory to make the ref, and the rename refuses to replace one.
            let Some((parent, _)) = host else {
                return Ok(true);
            };
            let draft = "lock".as_ref();
            let _ = rustix::fs::unlinkat(slots, draft, AtFlags::empty());
            write_file(slots, draft, 0o644, token)?;
            move_to_vacant((slots, draft), (parent, split(&lock).1))
        })
    }

    fn holds(&self, step: &Step, lock: &Path) -> bool {
        let found = self
            .transaction
            .host(step.root)
            .ok()
            .and_then(|host| host.small_file(lock, 256));
        found.is_some_and(|token| token == self.transaction.id().as_bytes())
    }

    fn unlock(&mut self, step: &Step) -> Result<()> {
        let Some(lock) = lock_of(step).filter(|lock| self.holds(step, lock)) else {
            return Ok(());
        };
        self.at(step, |_, host| match host {
            Some((parent, _)) => Ok(rustix::fs::unlinkat(
                parent,
                split(&lock).1,
                AtFlags::empty(),
            )?),
            None => Ok(()),
        })
    }
}

fn pending<'a>(steps: &'a [Step], taken: &'a [bool]) -> impl Iterator<Item = &'a Step> {
    (steps.iter().zip(taken)).filter_map(|(step, taken)| (!taken).then_some(step))
}

fn lock_of(step: &Step) -> Option<PathBuf> {
    (step.role == Role::GitState && !step.involves_directory())
        .then(|| step.path.with_added_extension("lock"))
}
