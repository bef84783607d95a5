//! Checks of the mechanisms that every run needs.

use std::io;
use std::path::Path;

use rustix::mount::MountAttrFlags;
use rustix::process::{getegid, geteuid};
use rustix::thread::UnshareFlags;

use super::check::{Check, Status};
use super::cures::{MachineFacts, Step};
use super::trial::in_child;
use crate::common::error::{Context, Error, Result, cause};
use crate::isolation::{Abi, ScratchMounts, new_mount, seccomp};
use crate::sys;

/// Each with its name in `user.max_*_namespaces`.
const NAMESPACES: [(UnshareFlags, &str); 6] = [
    (UnshareFlags::NEWNS, "mnt"),
    (UnshareFlags::NEWPID, "pid"),
    (UnshareFlags::NEWNET, "net"),
    (UnshareFlags::NEWIPC, "ipc"),
    (UnshareFlags::NEWUTS, "uts"),
    (UnshareFlags::NEWCGROUP, "cgroup"),
];

/// Namespaces and mounts. Each check needs those before it.
pub fn examine() -> Vec<Check> {
    let found = |detail: &str| Ok(detail.to_owned());
    let trials: [(_, &dyn Fn() -> Result<String>); 4] = [
        ("user-namespaces", &|| {
            enter_user_namespace().and_then(|()| found("can be made and nested"))
        }),
        ("namespaces", &|| {
            in_namespaces(|| found("mount, PID, network, IPC, UTS and cgroup"))
        }),
        ("mounts", &|| {
            in_namespaces(|| change_root().and_then(|()| found("tmpfs and pivot_root")))
        }),
        ("proc", &|| {
            in_namespaces(|| mount_proc().and_then(|()| found("a private /proc")))
        }),
    ];
    let mut checks: Vec<Check> = Vec::new();
    for (name, trial) in trials {
        checks.push(match checks.last() {
            Some(last) if last.status != Status::Ok => Check::skipped(name),
            _ => Check::needed(name, in_child(trial)),
        });
    }
    checks
}

pub fn landlock() -> Check {
    match Abi::probe() {
        Ok(abi) if !abi.allows_moves() => Check::optional(
            "landlock",
            Err(Error::new("ABI 1").hint("use Linux 5.19 or later")),
            "hard links between directories",
        ),
        other => Check::needed("landlock", other.map(|abi| format!("ABI {}", abi.0))),
    }
}

pub fn seccomp() -> Check {
    let install = || {
        rustix::thread::set_no_new_privs(true)
            .map_err(io::Error::from)
            .and_then(|()| sys::seccomp::install(&seccomp::filter(&[], seccomp::Nesting::Refused)))
            .context("cannot install a filter")
            .map_err(|error| error.hint("use a kernel built with CONFIG_SECCOMP_FILTER"))?;
        Ok("the filter loads".into())
    };
    Check::needed("seccomp", in_child(install))
}

/// Runs `work` as a run's init would be. Only for a child process, which it changes for good.
pub fn in_namespaces(work: impl FnOnce() -> Result<String>) -> Result<String> {
    enter_user_namespace()?;
    for (flag, kind) in NAMESPACES {
        sys::process::separate_thread(flag)
            .map_err(|error| explain(Step::Namespace(kind), &error))?;
    }
    in_child(work)
}

fn enter_user_namespace() -> Result<()> {
    let ids = (geteuid(), getegid());
    sys::gain_owner_access()
        .and_then(|()| sys::process::separate_thread(UnshareFlags::NEWUSER))
        .and_then(|()| sys::map_ids(ids, ids))
        .map_err(|error| explain(Step::Namespace("user"), &error))
}

fn change_root() -> Result<()> {
    let root = Path::new("/dev");
    ScratchMounts::open(root).map_err(|mut error| {
        error.hints = MachineFacts::find().cure(Step::Mount, None);
        error
    })?;
    rustix::process::pivot_root(root, root).map_err(|error| explain(Step::Pivot, &error.into()))
}

fn mount_proc() -> Result<()> {
    let flags = MountAttrFlags::MOUNT_ATTR_NOSUID
        | MountAttrFlags::MOUNT_ATTR_NODEV
        | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    let mounted = new_mount("proc", &[], flags);
    mounted
        .map(drop)
        .map_err(|error| explain(Step::Proc, &error))
}

fn explain(step: Step, error: &io::Error) -> Error {
    let action = match step {
        Step::Namespace(kind) => &format!("make a new {kind} namespace"),
        Step::Mount => "mount",
        Step::Pivot => "change the root",
        Step::Proc => "mount /proc",
    };
    let cure = MachineFacts::find().cure(step, error.raw_os_error());
    let error = Error::new(format!("cannot {action}: {}", cause(error)));
    cure.into_iter().fold(error, Error::hint)
}
