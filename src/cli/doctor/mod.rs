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
use crate::isolation::Abi;
use crate::overlay::StoreKind;
use crate::policy::Isolation;

const WITHOUT_NAMESPACES: &str = "no-namespaces";

pub fn examine(dirs: &Dirs, directory: &Path) -> Vec<Check> {
    let mut checks = walls::examine();
    let can_mount = all_work(&checks);
    checks.extend([walls::landlock(), walls::seccomp()]);
    checks.extend(storage::examine(dirs, directory, can_mount));
    checks.push(extras::run(all_work(&checks)));
    let can_run = all_work(&checks);
    let fuse = extras::fuse(can_mount);
    let features = features::examine(can_run, &fuse);
    checks.extend([extras::run_without_namespaces(), extras::listener(), fuse]);
    if isolations(&checks) == [Isolation::Landlock] {
        for check in checks.iter_mut().filter(|it| it.status == Status::Failed) {
            check.lost = Some("every run but those with `--isolation landlock`");
        }
    }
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

/// Those that runs can start with.
pub fn isolations(checks: &[Check]) -> Vec<Isolation> {
    let has_other =
        (checks.iter()).any(|it| it.name == WITHOUT_NAMESPACES && it.status == Status::Ok);
    let found = [
        all_work(checks).then_some(Isolation::Namespaces),
        has_other.then_some(Isolation::Landlock),
    ];
    found.into_iter().flatten().collect()
}

fn all_work(checks: &[Check]) -> bool {
    checks.iter().all(|check| check.status != Status::Failed)
}

/// Gives a run that failed to start the cure that `doctor` would.
pub fn diagnose(mut error: Error, dirs: &Dirs, store: StoreKind) -> Error {
    if error.kind != Kind::Failed {
        return error;
    }
    if let Some(refusal) = refusal_of_namespaces() {
        error.hints = refusal.hints;
        error.hints.extend(without_namespaces());
    }
    if error.hints.is_empty() && store == StoreKind::Disk {
        error.hints.extend(storage::cure_for_disk(dirs));
    }
    match error.hints.is_empty() {
        true => error.hint("`safebox doctor` tries each mechanism that a run needs"),
        false => error,
    }
}

/// The other way to run, if this machine has it.
pub fn without_namespaces() -> Option<String> {
    let has_it =
        Surroundings::find() != Surroundings::Safebox && Abi::probe().is_ok_and(Abi::allows_moves);
    has_it.then(|| {
        "`--isolation landlock` needs no namespaces, and lets a run see the names of your files"
            .into()
    })
}

/// The trials fork, which a supervisor that has started threads cannot, so a fresh process does them.
pub fn refusal_of_namespaces() -> Option<Error> {
    let output = Command::new("/proc/self/exe")
        .arg0(helper::DIAGNOSE)
        .output();
    serde_json::from_slice(&output.or_log("no diagnosis")?.stdout).ok()?
}

pub fn print_cure() -> serde_json::Result<()> {
    let failed = walls::examine()
        .into_iter()
        .find(|it| it.status == Status::Failed);
    serde_json::to_writer(
        std::io::stdout(),
        &failed.map(|it| it.cure.into_iter().fold(Error::new(it.detail), Error::hint)),
    )
}
