//! Takes a journal's steps in order, or retracts them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::AtFlags;

use super::Transaction;
use super::step::{Step, is_as_expected, move_to_vacant};
use crate::changes::change::Role;
use crate::changes::copy::{Place, write_file};
use crate::common::error::{Context, Result};
use crate::common::report::Progress;
use crate::common::text::show;
use crate::common::tree::split;

/// An editor's `git status` holds the index's lock for less than this.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

pub struct Hand<'a> {
    transaction: &'a Transaction,
    /// The last directory worked in.
    parent: Option<(usize, PathBuf, OwnedFd)>,
}

impl<'a> Hand<'a> {
    pub fn new(transaction: &'a Transaction) -> Self {
        let parent = None;
        Self {
            transaction,
            parent,
        }
    }

    /// Says for each step whether it is in effect. `resumed` is whether some may have been taken.
    pub fn advance(
        &mut self,
        steps: &[Step],
        resumed: bool,
        progress: &dyn Progress,
    ) -> Result<Vec<bool>> {
        let mut applied = Vec::with_capacity(steps.len());
        for group in steps.chunk_by(|a, b| a.role == b.role) {
            let mut taken = vec![false; group.len()];
            for (step, taken) in group.iter().zip(&mut taken).filter(|_| resumed) {
                *taken = self.at(step, |slots, host| step.was_taken(slots, host))?;
            }
            let is_git_state = group[0].role == Role::GitState;
            let may_begin =
                !is_git_state || self.lock_and_check(group, &taken)? || taken.contains(&true);
            for (step, taken) in group.iter().zip(&mut taken).filter(|_| may_begin) {
                // A ref that only shelters commits comes with the objects, and after them.
                let is_ref =
                    step.role == Role::GitObject && step.path.iter().any(|it| it == "refs");
                *taken = *taken
                    || ((!is_ref || self.is_sound(&[step])?)
                        && self.at(step, |slots, host| step.take(slots, host))?);
                // At once, since a later step may remove the directory that the lock is in.
                self.unlock(step)?;
                progress.advance(1);
            }
            group
                .iter()
                .filter(|_| !may_begin)
                .try_for_each(|step| self.unlock(step))?;
            applied.extend(taken);
        }
        Ok(applied)
    }

    /// Retracts every step that was taken, and says whether all could be.
    pub fn retreat(&mut self, steps: &[Step]) -> Result<bool> {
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
            work(self.transaction.slots(step.root), place)
        };
        attempt().with_context(|| host.cannot("change", &step.path))
    }

    /// Takes git's locks, and says whether the repository is as the steps expect.
    fn lock_and_check(&mut self, steps: &[Step], taken: &[bool]) -> Result<bool> {
        let pending = || {
            steps
                .iter()
                .zip(taken)
                .filter_map(|(step, taken)| (!taken).then_some(step))
        };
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
        for (path, gap) in &gaps {
            log::debug!("not writing {}: {gap}", show(path));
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

fn lock_of(step: &Step) -> Option<PathBuf> {
    (step.role == Role::GitState && !step.involves_directory())
        .then(|| step.path.with_added_extension("lock"))
}
