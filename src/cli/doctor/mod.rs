//! Trying each mechanism that a run needs, and saying what to do about those that fail.

mod check;
mod cures;
mod extras;
mod storage;
mod trial;
mod walls;

pub use check::{Check, Status};
pub use cures::APPARMOR_PROFILE;

use std::path::Path;

use crate::common::dirs::Dirs;
use crate::common::error::{Error, Kind};
use crate::common::machine::{NESTED, Surroundings};
use crate::overlay::StoreKind;

/// No other thread may be running.
pub fn examine(dirs: &Dirs, directory: &Path) -> Vec<Check> {
    let mut checks = walls::examine();
    let can_mount = all_work(&checks);
    checks.extend([walls::landlock(), walls::seccomp()]);
    checks.extend(storage::examine(dirs, directory, can_mount));
    checks.push(extras::run(all_work(&checks)));
    let can_run = all_work(&checks);
    checks.extend([extras::listener(), extras::fuse(can_mount)]);
    checks.extend(extras::limits());
    checks.extend(extras::network_back_ends(can_run));
    // The run's walls are the cause, and nothing is wrong with the machine.
    if Surroundings::find() == Surroundings::Safebox {
        let cured = checks.iter_mut().filter(|check| check.lost.is_some());
        cured.for_each(|check| check.cure = vec![NESTED.into()]);
    }
    checks
}

/// Whether runs can start.
pub fn all_work(checks: &[Check]) -> bool {
    checks.iter().all(|check| check.status != Status::Failed)
}

/// Gives a run that failed to start the cure that `doctor` would.
pub fn diagnose(mut error: Error, dirs: &Dirs, store: StoreKind) -> Error {
    if error.kind != Kind::Failed {
        return error;
    }
    if let Some(failed) = walls::examine()
        .into_iter()
        .find(|it| it.status == Status::Failed)
    {
        error.hints = failed.cure;
    }
    if error.hints.is_empty() && store == StoreKind::Disk {
        error.hints.extend(storage::cure_for_disk(dirs));
    }
    match error.hints.is_empty() {
        true => error.hint("`safebox doctor` tries each mechanism that a run needs"),
        false => error,
    }
}
