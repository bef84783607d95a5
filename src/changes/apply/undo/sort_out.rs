//! Which of a commit's steps can still be taken back, and what stands in the way of the others.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::obstacle::Obstacle;
use super::refs::MovedRefs;
use crate::changes::apply::journal::Transaction;
use crate::changes::apply::journal::git_state::GitValues;
use crate::changes::apply::journal::step::{Action, Step, is_as_expected};
use crate::changes::apply::writers::writer_of;
use crate::changes::change::Role;
use crate::changes::parallel;
use crate::changes::side::Side;
use crate::common::error::{Context, Result};
use crate::common::report::Reporter;
use crate::common::tree::{Node, split};
use crate::git::layout::{Class, classify};
use crate::git::{GitFiles, StoredGitDir};

/// A step of the commit, with its unit.
#[derive(Clone, Copy)]
pub struct Taken<'a> {
    pub step: &'a Step,
    pub unit: Option<usize>,
}

pub struct Sorted<'a> {
    /// Each with what the host has now.
    pub reversible: Vec<(Taken<'a>, Option<Node>)>,
    /// The repositories whose refs go back by value, and have no steps above.
    pub repacked: Vec<MovedRefs<'a>>,
    /// By absolute path.
    pub obstacles: Vec<(PathBuf, Obstacle)>,
}

impl<'a> Sorted<'a> {
    /// `taken` are in the order in which to reverse them.
    pub fn new(
        transaction: &'a Transaction,
        taken: &[Taken<'a>],
        values: &'a GitValues,
        even_if_open: bool,
        reporter: &dyn Reporter,
    ) -> Result<Self> {
        let steps: Vec<_> = taken.iter().map(|taken| taken.step).collect();
        let moved = values
            .repositories
            .iter()
            .map(|record| MovedRefs::new(transaction, record));
        let mut moved = moved.collect::<Result<Vec<_>>>()?;
        moved.retain(|refs| steps.iter().any(|step| refs.covers(step)));
        let (repacked, as_left): (Vec<_>, Vec<_>) = moved
            .into_iter()
            .partition(|refs| refs.were_repacked(&steps));
        let edited = repacked.iter().flat_map(MovedRefs::edited);
        let mut sorted = Self {
            reversible: Vec::new(),
            obstacles: edited.map(|path| (path, Obstacle::Edited)).collect(),
            repacked,
        };
        let (mut git_stays, mut staying) = (!sorted.obstacles.is_empty(), BTreeSet::new());
        let matters = |&Taken { step, unit }: &Taken| {
            let is_companion = step.role == Role::File && unit.is_some();
            (step.can_be_undone() || is_companion)
                && !sorted.repacked.iter().any(|refs| refs.covers(step))
        };
        let taken: Vec<_> = taken.iter().copied().filter(matters).collect();
        let progress = reporter.progress("checking", Some(taken.len() as u64));
        let findings = parallel::map(&taken, &*progress, |taken| {
            examine(transaction, taken.step, values, even_if_open)
        })?;
        for (Taken { step, unit }, finding) in taken.into_iter().zip(findings) {
            let obstacle = match finding {
                Finding::Immaterial => continue,
                Finding::Reversible(now) => {
                    sorted.reversible.push((Taken { step, unit }, now));
                    continue;
                }
                Finding::Blocked(obstacle) => obstacle,
            };
            let host = transaction.host(step.root)?;
            git_stays |= step.role == Role::GitState;
            staying.extend(unit);
            sorted
                .obstacles
                .push((host.path.join(&step.path), obstacle));
        }
        sorted.leave(staying, git_stays);
        let undone: Vec<_> = sorted
            .reversible
            .iter()
            .map(|(taken, _)| taken.step)
            .collect();
        let is_undone =
            undone.iter().any(|step| step.role == Role::GitState) || !sorted.repacked.is_empty();
        let mut all = sorted.repacked.iter().chain(&as_left).filter(|_| is_undone);
        if let Some(obstacle) = all.find_map(|refs| refs.switched(&undone)) {
            sorted.obstacles.push(obstacle);
            sorted.leave(BTreeSet::new(), true);
        }
        sorted.obstacles.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(sorted)
    }

    /// Leaves these units as they are. Git's state stays or goes as a whole.
    pub fn leave(&mut self, mut units: BTreeSet<usize>, mut git_stays: bool) {
        let state = || {
            (self.reversible.iter().map(|(taken, _)| taken))
                .filter(|it| it.step.role == Role::GitState)
        };
        git_stays |= state().any(|it| it.unit.is_some_and(|unit| units.contains(&unit)));
        if git_stays {
            units.extend(state().filter_map(|it| it.unit));
            self.repacked.clear();
        }
        self.reversible.retain(|(Taken { step, unit }, _)| {
            !(git_stays && step.role == Role::GitState)
                && unit.is_none_or(|unit| !units.contains(&unit))
        });
    }
}

enum Finding {
    /// It has changed, and nothing rests on it.
    Immaterial,
    /// With what the host has now.
    Reversible(Option<Node>),
    Blocked(Obstacle),
}

fn examine(
    transaction: &Transaction,
    step: &Step,
    values: &GitValues,
    even_if_open: bool,
) -> Result<Finding> {
    let host = transaction.host(step.root)?;
    let now = (host.node(&step.path)).with_context(|| host.cannot("read", &step.path))?;
    let is_replaced = step.role == Role::File && (step.is_swap() || !step.can_be_undone());
    let writer = || (is_replaced && !even_if_open).then(|| writer_of(host, &step.path))?;
    Ok(match is_as_left(transaction, step, now, values)? {
        false if step.is_incidental() || is_passing(transaction, step)? => Finding::Immaterial,
        false => Finding::Blocked(Obstacle::Edited),
        true => match writer() {
            Some(process) => Finding::Blocked(Obstacle::Open(process)),
            None => Finding::Reversible(now),
        },
    })
}

fn is_as_left(
    transaction: &Transaction,
    step: &Step,
    now: Option<Node>,
    values: &GitValues,
) -> Result<bool> {
    let tree = transaction.host(step.root)?;
    if let Some(digest) = values.indexes.get(&step.slot) {
        let (path, name) = split(&step.path);
        return Ok(StoredGitDir { tree, path }
            .index(name.as_ref())
            .is_some_and(|index| index.digest() == *digest));
    }
    let with_data = |node: Option<Node>| node.filter(|node| node.size > 0);
    Ok(match (&step.action, now) {
        (Action::Keep(_), _) if step.can_be_undone() => true,
        (Action::Keep(companion), _) => is_as_expected(with_data(*companion), with_data(now)),
        (Action::Chmod { old, mode }, now) => {
            now.is_some_and(|now| (now.kind, now.mode) == (old.kind, *mode))
        }
        (
            Action::Swap {
                new: Some(left), ..
            },
            Some(now),
        ) => match left.digest {
            _ if left.node.is_directory() => now.is_directory(),
            Some(_) => Side::stored(tree, &step.path, now).is_ok_and(|side| left.matches(&side)),
            None => left.node.is_moved(&now),
        },
        (Action::Swap { new, .. }, now) => new.is_none() && now.is_none(),
    })
}

/// Whether it wrote a reflog or a note. Git rewrites those by itself, and nothing rests on them.
pub fn is_passing(transaction: &Transaction, step: &Step) -> Result<bool> {
    let git_dir = StoredGitDir::holding(transaction.host(step.root)?, &step.path);
    let name = git_dir.and_then(|git_dir| step.path.strip_prefix(git_dir.path).ok());
    Ok(step.role == Role::GitState
        && name.is_some_and(|name| matches!(classify(name), Class::Log | Class::Note)))
}
