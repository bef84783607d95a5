//! Finishes what a killed commit or undo left, or clears it away if it never touched the host.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, io};

use super::apply::Executor;
use super::update_box::{return_unapplied, return_undone, settle};
use super::{Ending, Header, Journal, Transaction, clear};
use crate::changes::apply::history::{History, boxes_in, pending_dir};
use crate::changes::steps::discard_if_unused;
use crate::changes::{format, gain_access};
use crate::common::dirs::{Dirs, create_private};
use crate::common::error::{Context, Error, Kind, OrLog, Result};
use crate::common::report::Reporter;
use crate::common::text::{quote, show};
use crate::common::tree::now;
use crate::overlay::{BoxName, StagedBox, StoreKind};

const NAMED_EDITS: usize = 20;

/// For the start of every command, with no box locked. It is for the projects that `cwd` is in.
pub fn recover(dirs: &Dirs, cwd: &Path, reporter: &dyn Reporter) {
    let pending = pending_dir(dirs);
    if fs::read_dir(&pending)
        .into_iter()
        .flatten()
        .next()
        .is_none()
    {
        return;
    }
    for project in cwd.ancestors() {
        for (name, directory) in boxes_in(&pending, project, None) {
            if let Err(error) = recover_at(dirs, &directory, (project, &name), reporter) {
                let hint = format!(
                    "an interrupted commit or undo is waiting in {}",
                    quote(directory)
                );
                reporter.warn_of(&error.hint(hint));
            }
        }
    }
}

fn recover_at(
    dirs: &Dirs,
    directory: &Path,
    (project, name): (&Path, &BoxName),
    reporter: &dyn Reporter,
) -> Result<()> {
    let Some(history) = History::unless_busy(dirs, directory)? else {
        return Ok(());
    };
    gain_access();
    if !directory.join("journal").exists() {
        return clear_unsealed(directory, reporter);
    }
    // A box is always locked before its history.
    drop(history);
    let was_on_disk = read::<Header>(directory, "header").is_ok_and(|header| header.was_on_disk);
    let store = was_on_disk.then_some(StoreKind::Disk);
    let mut staged = StagedBox::open_or_create(dirs, project, name, store, reporter)?;
    let recovered = recover_box(dirs, &mut staged, reporter);
    discard_if_unused(staged).and(recovered)
}

/// The same for one box, which another command may have been killed in while this one waited.
pub fn recover_box(dirs: &Dirs, staged: &mut StagedBox, reporter: &dyn Reporter) -> Result<()> {
    let directory = History::pending_of(dirs, staged);
    if !directory.exists() {
        return Ok(());
    }
    gain_access();
    // A newer safebox can still finish its own.
    format::find::<Header>(&directory.join("header"))?;
    match finish(dirs, directory.clone(), staged, reporter) {
        Err(error) if directory.exists() && !will_pass(&error) => {
            set_aside(dirs, &directory, staged, &error, reporter)
        }
        other => other,
    }
}

/// Whether it is for a live run or for lack of room, which the user can see to.
fn will_pass(error: &Error) -> bool {
    let cause =
        std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<io::Error>());
    error.kind == Kind::Live
        || cause.is_some_and(|cause| {
            matches!(
                cause.kind(),
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
            )
        })
}

/// Moves a transaction that can be neither finished nor rolled back out of every command's way.
fn set_aside(
    dirs: &Dirs,
    directory: &Path,
    staged: &StagedBox,
    cause: &Error,
    reporter: &dyn Reporter,
) -> Result<()> {
    let history = History::lock(dirs, staged)?;
    let header =
        read::<Header>(directory, "header").or_log("an interrupted transaction has no header");
    let (what, shelf) = (describe(header.as_ref()), dirs.state.join("unfinished"));
    let place = shelf.join(history.next_id(now()));
    let in_project: Vec<_> = header
        .iter()
        .flat_map(Header::own_slots)
        .filter(|slots| slots.exists())
        .collect();
    create_private(&shelf)?;
    let steps = format::read::<Journal>(&directory.join("journal"));
    // Kept until the move, since it holds the lock.
    let transaction =
        header.map(|header| Transaction::open(history, directory.to_owned(), header, false));
    if let (Some(Ok(transaction)), Ok(Some(journal))) = (&transaction, steps) {
        Executor::new(transaction)
            .unlock_all(&journal.steps)
            .or_log("git's locks stay");
    }
    fs::rename(directory, &place).with_context(|| format!("cannot move {}", show(directory)))?;
    reporter.warn(format!(
        "{what} cannot be finished, and may be half done: {cause}"
    ));
    let places: Vec<_> = in_project.iter().chain([&place]).map(quote).collect();
    reporter.hint(format!(
        "the files that it was moving are kept, with numbers for names, in {}; `safebox status{}` shows what is pending",
        places.join(" and "),
        staged.name().flag()
    ));
    Ok(())
}

fn finish(
    dirs: &Dirs,
    directory: PathBuf,
    staged: &mut StagedBox,
    reporter: &dyn Reporter,
) -> Result<()> {
    let history = History::lock(dirs, staged)?;
    let Some(journal) = Journal::load(&directory)? else {
        return clear_unsealed(&directory, reporter);
    };
    let header = read::<Header>(&directory, "header")?.with_mounts(&directory)?;
    let what = describe(Some(&header));
    let outcome = format::read::<Vec<bool>>(&directory.join("outcome"))?;
    let has_slots = header.own_slots().all(|slots| slots.exists());
    if outcome.is_none() && !has_slots && header.roots.iter().all(|root| root.path.exists()) {
        let transaction = Transaction::open(history, directory, header, false)?;
        Executor::new(&transaction).unlock_all(&journal.steps)?;
        transaction.is_sealed.store(false, Relaxed);
        reporter.warn(format!(
            "{what} stays half done: its working directory in the project was deleted"
        ));
        reporter.hint("`safebox status` shows what is still pending");
        return Ok(());
    }
    let transaction = Transaction::open(history, directory, header, outcome.is_none())?;
    let is_undo = transaction.header.undoes.is_some();
    let ending = match outcome {
        Some(applied) => Ending::Applied(applied),
        None => transaction.apply(&journal, true, reporter)?,
    };
    match ending {
        Ending::Applied(applied) => {
            if is_undo {
                return_undone(staged, &transaction, (&journal, &applied), None, reporter)?;
            } else {
                settle(staged, &transaction, &journal, &applied)?;
                return_unapplied(staged, &transaction, &journal, &applied, reporter)?;
            }
            transaction.close(&journal, &applied)?;
            reporter.note(format!("finished {what}"));
            let skipped = journal.steps.iter().zip(applied);
            let skipped = skipped
                .filter(|(step, taken)| !taken && step.can_be_undone() && !step.is_incidental());
            for (step, _) in skipped.take(NAMED_EDITS) {
                reporter.say(format!("  kept as edited: {}", show(&*step.path)));
            }
        }
        Ending::RolledBack(cause) => {
            if !is_undo {
                return_unapplied(
                    staged,
                    &transaction,
                    &journal,
                    &vec![false; journal.steps.len()],
                    reporter,
                )?;
            }
            transaction.is_sealed.store(false, Relaxed);
            reporter.note(format!("rolled back {what}: {cause}"));
        }
    }
    Ok(())
}

fn clear_unsealed(directory: &Path, reporter: &dyn Reporter) -> Result<()> {
    if directory.exists() {
        let header =
            read::<Header>(directory, "header").or_log("an interrupted transaction has no header");
        clear(directory)?;
        reporter.note(format!(
            "rolled back {}; the host is as it was",
            describe(header.as_ref())
        ));
    }
    Ok(())
}

fn read<T: serde::de::DeserializeOwned>(directory: &Path, name: &str) -> Result<T> {
    let path = directory.join(name);
    format::read(&path)?.ok_or_else(|| Error::new(format!("{} is missing", show(&path))))
}

fn describe(header: Option<&Header>) -> String {
    match header {
        Some(header) if header.undoes.is_some() => {
            format!("an interrupted undo in {}", show(&header.project))
        }
        Some(header) => format!("an interrupted commit to {}", show(&header.project)),
        None => "an interrupted commit or undo".to_owned(),
    }
}
