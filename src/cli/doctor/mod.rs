//! Trying each mechanism that a run needs, and saying what to do about those that fail.

mod check;
mod cures;
mod extras;
mod features;
mod storage;
mod trial;
mod walls;

pub use check::{Check, Status};
pub use cures::APPARMOR_PROFILE;

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crate::common::dirs::Dirs;
use crate::common::error::{Error, Kind, OrLog};
use crate::common::helper;
use crate::common::machine::{NESTED, Surroundings};
use crate::overlay::StoreKind;

pub fn examine(dirs: &Dirs, directory: &Path) -> Vec<Check> {
    let mut checks = walls::examine();
    let can_mount = all_work(&checks);
    checks.extend([walls::landlock(), walls::seccomp()]);
    checks.extend(storage::examine(dirs, directory, can_mount));
    checks.push(extras::run(all_work(&checks)));
    let can_run = all_work(&checks);
    let fuse = extras::fuse(can_mount);
    let features = features::examine(can_run, &fuse);
    checks.extend([extras::listener(), fuse]);
    checks.extend(extras::limits());
    checks.extend(extras::network_back_ends(can_run));
    checks.extend(features);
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
    if let Some(cure) = ask_for_cure() {
        error.hints = cure;
    }
    if error.hints.is_empty() && store == StoreKind::Disk {
        error.hints.extend(storage::cure_for_disk(dirs));
    }
    match error.hints.is_empty() {
        true => error.hint("`safebox doctor` tries each mechanism that a run needs"),
        false => error,
    }
}

/// The trials fork, which a supervisor that has started threads cannot, so a fresh process does them.
fn ask_for_cure() -> Option<Vec<String>> {
    let output = Command::new("/proc/self/exe")
        .arg0(helper::DIAGNOSE)
        .output();
    serde_json::from_slice(&output.or_log("no diagnosis")?.stdout).ok()?
}

pub fn print_cure() -> serde_json::Result<()> {
    let failed = walls::examine()
        .into_iter()
        .find(|it| it.status == Status::Failed);
    serde_json::to_writer(std::io::stdout(), &failed.map(|it| it.cure))
}
