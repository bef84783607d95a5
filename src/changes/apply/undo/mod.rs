//! Takes the last commit off the host and puts it back in the box, as a transaction of its own.

mod obstacle;
mod refs;
mod sort_out;

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use rustix::fs::AtFlags;

pub use self::obstacle::Obstacle;
use self::sort_out::{Sorted, Taken, is_passing};
use super::history::{History, last_record, summary_of};
use super::journal::git_state::GitValues;
use super::journal::step::{Action, Step, reserve};
use super::journal::{Header, Journal, Transaction, recover_box, return_undone};
use crate::changes::base::base_index::{Base, Layer};
use crate::changes::base::runs::Runs;
use crate::changes::base::version::Version;
use crate::changes::change::Role;
use crate::changes::copy::copy_entry;
use crate::changes::format;
use crate::changes::keep_objects::copy_from_host;
use crate::changes::parallel;
use crate::changes::steps::{Log, catch_up, discard_if_unused};
use crate::changes::tidy::tidy;
use crate::common::dirs::Dirs;
use crate::common::error::{Context, Error, OrLog, Result};
use crate::common::report::Reporter;
use crate::common::text::{count, show};
use crate::common::tree::Node;
use crate::git::layout::loose_object_id;
use crate::overlay::{BoxName, StagedBox, StoreKind};

const NAMED_OBSTACLES: usize = 10;

#[derive(Clone, Copy, Default)]
pub struct UndoOptions {
    /// Undo the rest where some of the commit cannot be.
    pub keep_edits: bool,
    pub even_if_open: bool,
}

pub struct Undone {
    pub changes: usize,
    /// What stays as it is, by absolute path. The rest of its unit stays with it.
    pub kept: Vec<(PathBuf, Obstacle)>,
    /// Whether anything came off the host.
    pub has_returned_some: bool,
}

pub fn undo(
    dirs: &Dirs,
    reporter: &dyn Reporter,
    project: &Path,
    name: &BoxName,
    options: UndoOptions,
) -> Result<Undone> {
    let store = last_was_on_disk(dirs, project, name).then_some(StoreKind::Disk);
    let mut staged = StagedBox::open_or_create(dirs, project, name, store, reporter)?;
    let undone = undo_in(dirs, reporter, &mut staged, options);
    discard_if_unused(staged).and(undone)
}

pub fn nothing_to_undo() -> Error {
    Error::new("there is no commit to undo")
        .hint("a commit can be undone for 30 days, or until `safebox gc`")
}

fn undo_in(
    dirs: &Dirs,
    reporter: &dyn Reporter,
    staged: &mut StagedBox,
    options: UndoOptions,
) -> Result<Undone> {
    staged.require_idle("undo")?;
    recover_box(dirs, staged, reporter)?;
    // What a killed run left gets its bases while the host is still as that run saw it.
    let mut runs = Runs::load(staged)?;
    if !runs.settled {
        catch_up(staged);
        tidy(staged, &mut runs).or_log("the box is not tidied");
    }
    let history = History::lock(dirs, staged)?;
    let (id, record) = history.last_commit().ok_or_else(nothing_to_undo)?;
    let header: Header = format::read(&record.join("header"))?.ok_or_else(nothing_to_undo)?;
    let commit = Journal::load(&record)?.ok_or_else(nothing_to_undo)?;
    let applied: Vec<bool> = format::read(&record.join("outcome"))?.ok_or_else(nothing_to_undo)?;
    let values: GitValues = format::read(&record.join("git"))?.unwrap_or_default();
    let taken = commit.steps.iter().zip(applied).enumerate().rev();
    let taken: Vec<_> = taken
        .filter(|(_, (_, is_taken))| *is_taken)
        .map(|(number, (step, _))| Taken {
            step,
            unit: commit.guards.units.get(&number).copied(),
        })
        .collect();

    let is_used = |root| (taken.iter()).any(|it| it.step.root == root && it.step.can_be_undone());
    let roots = header.roots.iter().enumerate();
    let roots: Vec<_> = roots
        .map(|(index, root)| (&*root.path, is_used(index)))
        .collect();
    let transaction = Transaction::begin(dirs, staged, history, &roots, Some(id))?.reach(
        taken
            .iter()
            .filter(|it| it.step.is_swap())
            .map(|it| (it.step.root, crate::common::tree::split(&it.step.path).0)),
    )?;
    let mut sorted = Sorted::new(
        &transaction,
        &taken,
        &values,
        options.even_if_open,
        reporter,
    )?;
    if !sorted.obstacles.is_empty() && !options.keep_edits {
        return Err(refusal(staged, &sorted.obstacles));
    }
    let mut journal = reversal(&transaction, &record, &commit, &mut sorted)?;
    if !sorted.obstacles.is_empty() && !options.keep_edits {
        return Err(refusal(staged, &sorted.obstacles));
    }
    journal.is_all_or_nothing = !options.keep_edits;
    return_packs(staged, &header, &taken).or_log("the box relies on the host's packs");
    let mut kept = sorted.obstacles;
    drop(commit);
    let changes = summary_of(&record).map_or(0, |summary| summary.changes);
    let steps_dir = staged.steps_dir();
    let (applied, log) = parallel::join(
        || transaction.carry_out(&journal, reporter),
        || Log::load(&steps_dir),
    );
    let applied = applied?;
    let log = log.and_then(Result::ok);
    return_undone(staged, &transaction, (&journal, &applied), log, reporter)?;
    transaction.close(&journal, &applied)?;
    let steps = journal.steps.iter().zip(applied);
    let (returned, skipped): (Vec<_>, Vec<_>) = steps
        .filter(|(step, _)| step.can_be_undone() && !step.is_incidental())
        .partition(|(_, is_taken)| *is_taken);
    let absolute = |step: &Step| header.roots[step.root].path.join(&step.path);
    kept.extend(
        skipped
            .iter()
            .map(|(step, _)| (absolute(step), Obstacle::Edited)),
    );
    Ok(Undone {
        changes,
        has_returned_some: !returned.is_empty(),
        kept,
    })
}

/// Fills the slots. Git's state stays too if it would go back to objects that are gone.
fn reversal(
    transaction: &Transaction,
    record: &Path,
    commit: &Journal,
    sorted: &mut Sorted,
) -> Result<Journal> {
    let kept = File::open(record.join("slots"))
        .with_context(|| format!("cannot read {}", show(record)))?;
    let slots = (commit.steps.iter())
        .flat_map(|step| std::iter::once(step.slot).chain(step.dropped_slot()));
    let mut free_slot = slots.max().unwrap_or(0) + 1;
    let mut steps = Vec::new();
    for refs in &sorted.repacked {
        steps.extend(
            refs.reversal(&mut free_slot)?
                .into_iter()
                .map(|step| (step, None)),
        );
    }
    for &(Taken { step, unit }, now) in &sorted.reversible {
        let host = transaction.host(step.root)?;
        let reversed = reverse(
            step,
            now,
            kept.as_fd(),
            transaction.slots(step.root, &step.path),
        );
        steps.push((
            reversed.with_context(|| host.cannot("restore", &step.path))?,
            unit,
        ));
    }
    let state = steps.iter().map(|(step, _)| step);
    let state: Vec<_> = state.filter(|step| step.role == Role::GitState).collect();
    let (mut unwanted, mut git_stays) = (BTreeSet::new(), false);
    for (step, gap) in transaction.gaps(&state)? {
        unwanted.insert(step.slot);
        if !is_passing(transaction, step)? {
            git_stays = true;
            let path = transaction.host(step.root)?.path.join(&step.path);
            sorted.obstacles.push((path, Obstacle::Pruned(gap)));
        }
    }
    if git_stays {
        sorted.leave(BTreeSet::new(), true);
        let wanted: BTreeSet<_> = sorted
            .reversible
            .iter()
            .map(|(taken, _)| taken.step.slot)
            .collect();
        steps.retain(|(step, _)| wanted.contains(&step.slot));
    }
    steps.retain(|(step, _)| !unwanted.contains(&step.slot));
    let units = steps.iter().enumerate();
    let units = units
        .filter_map(|(number, (_, unit))| Some((number, (*unit)?)))
        .collect();
    let mut journal = Journal::new(steps.into_iter().map(|(step, _)| step).collect());
    journal.guards.units = units;
    Ok(journal)
}

/// Gives the box its packs and LFS objects back. It finds the loose objects that it needs itself.
fn return_packs(staged: &mut StagedBox, header: &Header, taken: &[Taken]) -> Result<()> {
    let is_pack = |step: &&Step| {
        step.role == Role::GitObject
            && loose_object_id(&step.path).is_none()
            && !step.involves_directory()
            && !step.shelters_commits()
    };
    for (number, host) in header.roots.iter().enumerate() {
        let packs = taken.iter().map(|it| it.step).filter(is_pack);
        let packs: Vec<_> = packs
            .filter(|step| step.root == number)
            .map(|step| host.path.join(&step.path))
            .collect();
        if !packs.is_empty() {
            let root = staged.stage(&host.path, &[])?;
            let paths = packs
                .iter()
                .filter_map(|pack| pack.strip_prefix(&root.host).ok());
            copy_from_host(
                staged,
                &Layer::of(staged, &root),
                &paths.map(Path::to_owned).collect::<Vec<_>>(),
            )?;
        }
    }
    Ok(())
}

fn refusal(staged: &StagedBox, obstacles: &[(PathBuf, Obstacle)]) -> Error {
    let has =
        |wanted: fn(&Obstacle) -> bool| obstacles.iter().any(|(_, obstacle)| wanted(obstacle));
    let problem = match has(|it| *it != Obstacle::Edited) {
        true => "cannot be put back",
        false => "changed after the commit",
    };
    let mut message = format!("cannot undo: {} {problem}", count(obstacles.len(), "path"));
    for (path, obstacle) in obstacles.iter().take(NAMED_OBSTACLES) {
        let name = show(path.strip_prefix(staged.project()).unwrap_or(path));
        message += &format!("\n  {name}{}", obstacle.remark());
    }
    let flag = staged.name().flag();
    let mut error = Error::new(message);
    if has(|it| matches!(it, Obstacle::Open(_))) {
        error = error.hint(format!(
            "stop that process first; with `safebox undo{flag} --even-if-open`, what it writes later is lost"
        ));
    }
    error.hint(format!(
        "`safebox undo{flag} --keep-edits` leaves those as they are and undoes the rest"
    ))
}

fn reverse(
    step: &Step,
    now: Option<Node>,
    kept: BorrowedFd,
    slots: BorrowedFd,
) -> io::Result<Step> {
    reserve(slots, step.slot)?;
    if let Some(slot) = step.dropped_slot() {
        fetch(slot, kept, slots)?;
    }
    let action = match (&step.action, now) {
        (Action::Swap { old, .. }, _) => {
            let restored = old.map(|_| fetch(step.slot, kept, slots)).transpose()?;
            let new = restored.map(|node| Box::new(Version::new(node, None)));
            Action::Swap { old: now, new }
        }
        (Action::Chmod { old, .. }, Some(now)) => Action::Chmod {
            old: now,
            mode: old.mode,
        },
        _ => Action::Keep(now),
    };
    // What a later run that touched the path has as its base.
    let left = match &step.action {
        Action::Swap { new, .. } => Some(new.clone().map_or(Base::Absent, Base::Known)),
        _ => step.base.clone(),
    };
    Ok(Step {
        path: step.path.clone(),
        action,
        base: left,
        contested: step.contested.clone(),
        ..*step
    })
}

/// A link brings back the very inode that the commit replaced.
fn fetch(slot: usize, kept: BorrowedFd, slots: BorrowedFd) -> io::Result<Node> {
    let name = reserve(slots, slot)?;
    let node =
        |directory| Node::at(directory, &name)?.ok_or(io::Error::from(io::ErrorKind::NotFound));
    if rustix::fs::linkat(kept, &name, slots, &name, AtFlags::empty()).is_err() {
        copy_entry((kept, &name), (slots, &name), &node(kept)?)?;
    }
    node(slots)
}

/// Whether the last commit came from a box on disk, and so may not fit in memory.
fn last_was_on_disk(dirs: &Dirs, project: &Path, name: &BoxName) -> bool {
    let header = |record: PathBuf| {
        format::read::<Header>(&record.join("header"))
            .or_log("cannot tell where the last commit's box was")?
    };
    (last_record(dirs, project, name).and_then(header)).is_some_and(|header| header.was_on_disk)
}
