//! Finishes what a killed commit or undo left, or clears it away if it never touched the host.

use std::fs;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use super::apply::Hand;
use super::update_box::{discard_if_unused, return_unapplied, return_undone, settle};
use super::{Ending, Header, Journal, Transaction, clear};
use crate::changes::apply::history::{History, pending_dir};
use crate::changes::{format, gain_access};
use crate::common::dirs::Dirs;
use crate::common::error::{Error, Result};
use crate::common::report::Reporter;
use crate::common::text::{quote, show};
use crate::overlay::{StagedBox, StoreKind};

/// For the start of every command, with no box locked. What cannot be finished yet is a warning,
/// since it may be another project's.
pub fn recover(dirs: &Dirs, reporter: &dyn Reporter) -> Result<()> {
    for entry in fs::read_dir(pending_dir(dirs))
        .into_iter()
        .flatten()
        .flatten()
    {
        if let Err(error) = recover_at(dirs, &entry.path(), reporter) {
            let hint = format!(
                "an interrupted commit or undo is waiting in {}",
                quote(entry.path())
            );
            reporter.warn_of(&error.hint(hint));
        }
    }
    Ok(())
}

fn recover_at(dirs: &Dirs, directory: &Path, reporter: &dyn Reporter) -> Result<()> {
    let Some(history) = History::unless_busy(dirs, directory)? else {
        return Ok(());
    };
    gain_access();
    if !directory.join("journal").exists() {
        return clear_unsealed(directory, reporter);
    }
    let header = read::<Header>(directory, "header")?;
    // A box is always locked before its history.
    drop(history);
    let store = header.was_on_disk.then_some(StoreKind::Disk);
    let mut staged =
        StagedBox::open_or_create(dirs, &header.project, &header.name, store, reporter)?;
    let recovered = recover_box(dirs, &mut staged, reporter);
    discard_if_unused(staged).and(recovered)
}

/// The same for one box, which another command may have been killed in while this one waited.
pub fn recover_box(dirs: &Dirs, staged: &mut StagedBox, reporter: &dyn Reporter) -> Result<()> {
    let directory = History::pending_of(dirs, staged);
    if !directory.exists() {
        return Ok(());
    }
    let history = History::lock(dirs, staged)?;
    let Some(journal) = format::read::<Journal>(&directory.join("journal"))? else {
        return clear_unsealed(&directory, reporter);
    };
    let header = read::<Header>(&directory, "header")?;
    let what = describe(Some(&header));
    let outcome = format::read::<Vec<bool>>(&directory.join("outcome"))?;
    let has_slots = header.own_slots().all(|slots| slots.exists());
    if outcome.is_none() && !has_slots && header.roots.iter().all(|root| root.path.exists()) {
        let transaction = Transaction::open(history, directory, header, false)?;
        Hand::new(&transaction).unlock_all(&journal.steps)?;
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
                return_undone(staged, &transaction, &journal, &applied)?;
            } else {
                settle(staged, &transaction, &journal, &applied)?;
                return_unapplied(staged, &transaction, &journal, &applied)?;
            }
            transaction.close(&journal, &applied)?;
            reporter.note(format!("finished {what}"));
        }
        Ending::RolledBack(cause) => {
            if !is_undo {
                return_unapplied(
                    staged,
                    &transaction,
                    &journal,
                    &vec![false; journal.steps.len()],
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
        let header = read::<Header>(directory, "header").ok();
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
