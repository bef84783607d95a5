//! Takes out of a rewind's target what has been committed since its step.
//!
//! A commit is no step. It shows in the log as a base that takes on the box's version.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use super::Target;
use crate::changes::base::base_index::Base;
use crate::changes::base::version::Version;
use crate::changes::change::Conflict;
use crate::changes::limits::MERGED_SIZE;
use crate::changes::merge::merge_favouring_host;
use crate::changes::side::Side;
use crate::changes::steps::log::{Cause, Entry, Log, Step};
use crate::changes::sync::trees::Trees;
use crate::changes::three_way::{Resolution, merged_mode, three_way};
use crate::git::layout::{Class, git_dir_of, inert_class};

/// `end` is how many of the log's steps lead to the target.
pub fn leave_out(target: &mut Target, log: &Log, end: usize, trees: &Trees) {
    let is_git_state = |path: &Path| inert_class(path).is_some_and(|it| it != Class::Object);
    let mut histories: HashMap<&Path, Vec<(&Entry, bool)>> = HashMap::new();
    for step in &log.steps[end..] {
        for delta in &step.deltas {
            if matches!(target.entries.get(&delta.path), Some(Some(_))) {
                let history = histories.entry(&delta.path).or_default();
                history.push((&delta.after, is_undo(step)));
            }
        }
    }
    let repositories = match histories.keys().any(|path| is_git_state(path)) {
        true => committed_repositories(log, end),
        false => BTreeSet::new(),
    };
    for (path, history) in histories {
        let Some(entry) = target.entries.get_mut(path) else {
            continue;
        };
        if is_git_state(path) {
            entry.take_if(|_| git_dir_of(path).is_some_and(|it| repositories.contains(it)));
        } else if inert_class(path).is_none() && !target.ignored.contains(path) {
            let commits = entry.as_ref().map(|then| commits(then, &history, trees));
            for committed in commits.into_iter().flatten() {
                *entry = (entry.take())
                    .map(|then| rebase(path, &then, &committed, trees).unwrap_or(then))
                    .filter(Entry::is_changed);
            }
        }
    }
}

fn is_undo(step: &Step) -> bool {
    (step.label.as_ref()).is_some_and(|label| label.cause == Cause::Undo)
}

/// The bases that commits gave a path, oldest first, but for those that were undone.
fn commits(then: &Entry, history: &[(&Entry, bool)], trees: &Trees) -> Vec<Base> {
    let (mut last, mut commits) = (then, Vec::<(&Entry, &Base)>::new());
    for &(next, is_undo) in history {
        // The undo of a commit of some hunks changes nothing that a run sees, and so has no label.
        let is_back = |it: &Entry| it.base.is_alike(&next.base) && it.own.is_alike(&next.own);
        if next.is_changed() && (is_undo || commits.last().is_some_and(|it| is_back(it.0))) {
            commits.pop();
        } else if is_commit(last, &next.base, trees) {
            commits.push((last, &next.base));
        }
        last = next;
    }
    commits.into_iter().map(|(_, base)| base.clone()).collect()
}

/// Whether `base` has all of the box's change, perhaps beside the host's, or nothing but part of it.
fn is_commit(last: &Entry, base: &Base, trees: &Trees) -> bool {
    if !last.is_changed() || base.is_alike(&last.base) {
        return false;
    }
    let has_all_of = |a: &Option<Side>, b: &Option<Side>| {
        let text = |it: &Version| it.contents(&trees.contents);
        let merged = three_way(&last.base, text, a.as_ref(), b.as_ref());
        matches!(merged, Resolution::Keep)
    };
    base.is_alike(&last.own)
        || (side_of(&last.own, trees).zip(side_of(base, trees)))
            .is_some_and(|(own, base)| has_all_of(&base, &own) || has_all_of(&own, &base))
}

/// `then` on top of what was `committed`, which wins where they conflict. `None` if a version that
/// this needs was not stored.
fn rebase(path: &Path, then: &Entry, committed: &Base, trees: &Trees) -> Option<Entry> {
    if then.own.is_alike(committed) {
        return Some(Entry::unchanged(committed.clone()));
    }
    let (own, host) = (side_of(&then.own, trees)?, side_of(committed, trees)?);
    let text = |it: &Version| it.contents(&trees.contents);
    let made = |side| trees.record_made(path, Some(side)).base;
    let own = match three_way(&then.base, text, own.as_ref(), host.as_ref()) {
        Resolution::Keep => then.own.clone(),
        Resolution::Merged(merged) => made(merged),
        Resolution::Conflict(Conflict::Lines) => {
            let (base, own, host) = (then.base.version()?, own?, host?);
            let texts = (host.snapshot(MERGED_SIZE)?, own.snapshot(MERGED_SIZE)?);
            let mode = merged_mode(base.node.mode, own.mode, host.mode)?;
            let merged = merge_favouring_host(&text(base)?, &texts.0, &texts.1);
            made(Side::file(mode, merged))
        }
        Resolution::Take | Resolution::TakeMode | Resolution::Conflict(_) => committed.clone(),
    };
    let base = committed.clone();
    Some(Entry { own, base })
}

fn side_of(version: &Base, trees: &Trees) -> Option<Option<Side>> {
    trees.recall(version.clone()).map(|it| it.side)
}

/// The git directories that were committed after `end` steps. HEAD, the refs and the index have to
/// fit one another, so all of them stay.
fn committed_repositories(log: &Log, end: usize) -> BTreeSet<&Path> {
    let mut pending: HashMap<&Path, BTreeMap<&Path, &Base>> = HashMap::new();
    let mut commits: HashMap<&Path, usize> = HashMap::new();
    for (place, step) in log.steps.iter().enumerate() {
        let deltas: Vec<_> = (step.deltas.iter())
            .filter(|delta| is_local_state(&delta.path))
            .filter_map(|delta| Some((git_dir_of(&delta.path)?, &*delta.path, &delta.after)))
            .collect();
        let (mut arrived, mut undone) = (BTreeSet::new(), BTreeSet::new());
        for &(git_dir, path, after) in &deltas {
            let pending = pending.entry(git_dir).or_default();
            let has_arrived = (pending.get(path)).is_some_and(|own| own.is_alike(&after.base));
            arrived.extend(has_arrived.then_some(git_dir));
            if has_arrived || !after.is_changed() {
                pending.remove(path);
            }
        }
        // The host may have come by one ref on its own, but a commit takes them all.
        arrived.retain(|git_dir| {
            let left = pending.get(git_dir).into_iter().flatten();
            left.map(|(path, _)| inert_class(path))
                .all(|class| class == Some(Class::Index))
        });
        for &(git_dir, path, after) in deltas.iter().filter(|it| it.2.is_changed()) {
            pending.entry(git_dir).or_default().insert(path, &after.own);
            undone.extend(is_undo(step).then_some(git_dir));
        }
        if place >= end {
            for git_dir in arrived {
                *commits.entry(git_dir).or_default() += 1;
            }
            for git_dir in undone {
                (commits.entry(git_dir)).and_modify(|count| *count = count.saturating_sub(1));
            }
        }
    }
    commits.retain(|_, count| *count > 0);
    commits.into_keys().collect()
}

/// HEAD, the index, or a branch. Both sides can fetch the other refs.
fn is_local_state(path: &Path) -> bool {
    match inert_class(path) {
        Some(Class::Index) => true,
        Some(Class::State) => path.ends_with("HEAD"),
        Some(Class::Ref) => path
            .ancestors()
            .skip(1)
            .any(|it| it.ends_with("refs/heads")),
        _ => false,
    }
}
