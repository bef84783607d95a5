//! Which side has moved a repository's history, and so which of the host's changes a box can take.
//!
//! If only one side has moved, the other's state is simply taken. Once both have, the box stays at
//! their fork point, as a clone would, until its own history contains the host's.

use std::path::Path;

use super::files::FileSync;
use super::heads::{Histories, merged_index};
use super::hint::{Hint, Hints};
use super::kept_out::KeptOut;
use super::refs::sync_refs;
use super::repository::{Repository, Source};
use super::trees::Trees;
use super::writer::Refusal;
use crate::changes::base::base_index::Base;
use crate::changes::side::Side;
use crate::changes::upper::Seen;
use crate::common::text::show;
use crate::common::tree::now;
use crate::git::Staged;

/// What the files of a work tree get.
pub enum Files {
    Follow,
    /// Git is at work in the box, and its HEAD is about to move.
    Wait,
    KeepOut(KeptOut),
}

/// Syncs the `hints` that lie in a repository's git directory, and adds to `files` the paths of the
/// work tree that this bears on.
pub fn sync_history(
    sync: &mut FileSync,
    repository: &Repository,
    mut hints: Hints,
    files: &mut Hints,
) -> Files {
    let mut histories = Histories::of(repository, sync.trees);
    if is_locked(sync, repository, histories.own.branch.as_deref()) {
        sync.report.in_use.extend(hints.into_keys());
        sync.report.in_use.push(repository.git_dir.join("HEAD"));
        return match &histories.fork_point {
            Some(fork) => Files::KeepOut(KeptOut::since(fork, repository, &histories, sync.trees)),
            None if histories.host != histories.base => Files::Wait,
            None => Files::Follow,
        };
    }
    // Read again now that no lock is held, since git may have finished in between.
    histories = Histories::of(repository, sync.trees);
    let mut kept_out = None;
    if let Some(fork) = histories.fork_point.clone() {
        let behind = KeptOut::since(&fork, repository, &histories, sync.trees);
        let is_new = sync
            .trees
            .snapshot
            .fork_point(&repository.git_dir)
            .is_none();
        let still_behind = rejoin(sync, repository, &mut histories, &behind);
        if is_new || !hints.is_empty() || histories.fork_point != Some(fork) {
            for path in behind.paths() {
                files.entry(path).or_default();
            }
            for name in ["HEAD", "index", "logs/HEAD"] {
                hints.entry(repository.git_dir.join(name)).or_default();
            }
        }
        kept_out = still_behind.then(|| match histories.fork_point.as_deref() {
            Some(now) if now != behind.fork_point => {
                KeptOut::since(now, repository, &histories, sync.trees)
            }
            _ => behind,
        });
    }
    let snapshot = &mut sync.trees.snapshot;
    snapshot.set_fork_point(&repository.git_dir, histories.fork_point.as_deref());
    sync_refs(sync, repository, &histories, &mut hints);
    let index = repository.git_dir.join("index");
    if let Some(kept_out) = kept_out.as_ref().filter(|_| hints.contains_key(&index)) {
        sync.attempt(&index, |sync| {
            unstage_hosts_commits(sync, repository, kept_out)
        });
    }
    // HEAD goes last, so that it never names a state that is not there yet.
    let mut hints: Vec<_> = hints.into_iter().collect();
    hints.sort_by_key(|(path, _)| path.ends_with("HEAD"));
    let is_gone = |path: &Path| matches!(sync.trees.host_node(path), Ok(None));
    let (gone, present): (Vec<_>, Vec<_>) = hints.into_iter().partition(|(it, _)| is_gone(it));
    let conflicts = sync.report.conflicts.len();
    for (path, hint) in gone.into_iter().rev().chain(present) {
        let is_kept_out = kept_out.is_some() && repository.is_checkout_state(&path);
        sync.attempt(&path, |sync| {
            sync_data(sync, (repository, &histories), &path, hint, is_kept_out)
        });
    }
    // Logs and messages that both have changed are for `commit` to settle.
    sync.report.conflicts.truncate(conflicts);
    kept_out.map_or(Files::Follow, Files::KeepOut)
}

/// For a box that does not follow, and has itself taken the host's commits, as by a rebase. It gets
/// nothing new, but its bases must move on, or `commit` would find that both sides have moved.
pub fn notice_rejoining(sync: &mut FileSync, repository: &Repository) {
    let mut histories = Histories::of(repository, sync.trees);
    if !histories.have_joined(repository, sync.trees)
        || is_locked(sync, repository, histories.own.branch.as_deref())
    {
        return;
    }
    let fork = histories.fork_point.clone().unwrap_or_default();
    let behind = KeptOut::since(&fork, repository, &histories, sync.trees);
    if histories.has_caught_up(repository, sync.trees, behind.changes()) {
        rejoin(sync, repository, &mut histories, &behind);
        let snapshot = &mut sync.trees.snapshot;
        snapshot.set_fork_point(&repository.git_dir, histories.fork_point.as_deref());
        sync_refs(sync, repository, &histories, &mut Hints::new());
    }
}

/// Whether a git command in the box is about to change HEAD, the index or `branch`. A lock that a
/// killed command left would make every sync wait, so it is removed.
fn is_locked(sync: &mut FileSync, repository: &Repository, branch: Option<&Path>) -> bool {
    let mut is_held = false;
    for (lock, seen) in repository.locks(sync.trees, branch) {
        let Some((root, path)) = sync.trees.locate(&lock) else {
            continue;
        };
        let slot = root.slot(path, seen);
        if !sync.writer.may_hold_lock(slot) && sync.writer.write(slot, None, now()).is_ok() {
            log::debug!("removed {}, which no process holds", show(&lock));
        } else {
            is_held = sync.writer.is_live();
        }
    }
    is_held
}

/// Moves the fork point as far as the box has come, and says whether there still is one.
fn rejoin(
    sync: &mut FileSync,
    repository: &Repository,
    histories: &mut Histories,
    behind: &KeptOut,
) -> bool {
    let has_caught_up = histories.has_caught_up(repository, sync.trees, behind.changes());
    if has_caught_up {
        behind.adopt(sync, repository);
        histories.fork_point.clone_from(&histories.host.commit);
    }
    let is_level = histories.host.commit == histories.fork_point && !histories.has_operation;
    let is_on_branch = [&histories.base, &histories.own].map(|it| &it.branch);
    if !histories.box_has_moved || (is_level && is_on_branch.contains(&&histories.host.branch)) {
        histories.fork_point = None;
    }
    let index = repository.git_dir.join("index");
    if has_caught_up
        && matches!(sync.trees.seen(&index), Ok(Seen::Own(_)))
        && let Some(base) = committed_index(repository, histories, sync.trees)
    {
        sync.trees.snapshot.advance(&index, base, Vec::new());
    }
    histories.fork_point.is_some()
}

/// The host's index without what is staged there, which a rebase does not bring. `None` if that
/// cannot be told, and then the older base must stay.
fn committed_index(repository: &Repository, histories: &Histories, trees: &Trees) -> Option<Base> {
    let path = repository.git_dir.join("index");
    let recorded = trees.record_host(&path).ok()?.base;
    let host = repository.staged(trees, Source::Host)?;
    let files = (repository.objects(trees)).tree_diff(None, histories.host.commit.as_ref()?)?;
    match host.reset(files.iter().map(|it| (&*it.path, it.new.as_ref())), true) {
        committed if committed == host => Some(recorded),
        committed => Some(trees.record_made(&path, Some(as_file(&committed)?)).base),
    }
}

fn as_file(staged: &Staged) -> Option<Side> {
    staged.to_bytes().map(|bytes| Side::file(0o644, bytes))
}

/// Removes from the box's index what the host staged and has since committed.
fn unstage_hosts_commits(
    sync: &mut FileSync,
    repository: &Repository,
    kept_out: &KeptOut,
) -> Result<(), Refusal> {
    let (trees, path) = (&*sync.trees, repository.git_dir.join("index"));
    let seen = trees.seen(&path)?;
    let indexes = || {
        let base = repository.staged(trees, Source::Base)?;
        let reset = base.reset(kept_out.unchanged_by_the_box(repository, trees), false);
        let reset = Some(reset).filter(|reset| *reset != base)?;
        let own = (repository.staged(trees, Source::Own)?).merged(&base, &reset)?;
        Some([as_file(&reset)?, as_file(&own)?])
    };
    let Some([base, own]) = indexes() else {
        return Ok(());
    };
    let base = trees.record_made(&path, Some(base));
    sync.withdraw(&path, &base, |sync| {
        sync.write(&path, seen, Some(&own), None)
    })
}

fn sync_data(
    sync: &mut FileSync,
    (repository, histories): (&Repository, &Histories),
    path: &Path,
    hint: Hint,
    is_kept_out: bool,
) -> Result<(), Refusal> {
    if is_kept_out {
        let base = sync.trees.base(path).and_then(|it| sync.trees.recall(it));
        return base.map_or(Ok(()), |base| sync.bring(path, Hint::default(), &base));
    }
    let (seen, host) = (sync.trees.seen(path)?, sync.trees.record_host(path)?);
    // The host has moved since this sync chose between following it and keeping it out.
    if repository.is_checkout_state(path)
        && repository.head(sync.trees, Source::Host) != histories.host
    {
        return Err(Refusal::InUse);
    }
    let (Seen::Own(own), Some(base)) = (seen, sync.trees.base(path)) else {
        return sync.bring(path, hint, &host);
    };
    if *path != repository.git_dir.join("index") {
        return sync.bring(path, hint, &host);
    }
    if let Ok(merged) = merged_index(repository, sync.trees) {
        if let Some(bytes) = merged {
            sync.write(path, seen, Some(&Side::file(own.mode, bytes)), None)?;
        }
        sync.advance(path, &base, &host, false);
    }
    Ok(())
}
