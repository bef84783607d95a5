//! Checks of a whole run, and of the optional mechanisms.

use std::io;
use std::path::Path;

use super::check::Check;
use super::trial::{in_child, run_with};
use super::walls::in_namespaces;
use crate::common::error::{Context, Error};
use crate::common::machine::Surroundings;
use crate::isolation::{ScratchMounts, seccomp};
use crate::limits::Enforcement;
use crate::policy::{Isolation, Limits};
use crate::{gate, sys};

pub fn run(can_run: bool) -> Check {
    match can_run {
        true => Check::needed("run", run_with(&[]).map(|()| "`true` ran in a box".into())),
        false => Check::skipped("run"),
    }
}

pub fn run_without_namespaces() -> Check {
    let ran = run_with(&["--isolation=landlock"]).map(|()| "`true` ran in a work copy".into());
    Check::optional(super::WITHOUT_NAMESPACES, ran, "`--isolation landlock`")
}

pub fn listener() -> Check {
    let listen = || {
        rustix::thread::set_no_new_privs(true)
            .map_err(io::Error::from)
            .and_then(|()| {
                sys::seccomp::install_with_listener(&seccomp::filter(
                    &[],
                    seccomp::Nesting::Refused,
                ))
            })
            .map(|_| "free".to_owned())
            .context("cannot intercept system calls (seccomp user notification)")
    };
    let cure = match Surroundings::find() {
        Surroundings::Wsl2 => {
            "WSL holds it for mirrored networking: set `networkingMode = NAT` under `[wsl2]` in \
             .wslconfig in your Windows home, then run `wsl --shutdown`"
        }
        _ => "start safebox outside the container or sandbox that holds the listener",
    };
    Check::optional(
        "seccomp-listener",
        in_child(listen).map_err(|error| error.hint(cure)),
        "renaming existing directories (`git mv`), rules on programs, and offers to publish ports",
    )
}

pub fn fuse(can_mount: bool) -> Check {
    if !can_mount {
        return Check::skipped("fuse");
    }
    let mount = || {
        let mounted = gate::mount(&ScratchMounts::open(Path::new("/sys"))?);
        let cure = match (
            Surroundings::find(),
            mounted.as_ref().map_err(io::Error::kind),
        ) {
            (_, Err(io::ErrorKind::PermissionDenied)) => {
                "`sudo chmod 666 /dev/fuse`, the mode that udev gives it"
            }
            (Surroundings::Container, _) => "start the container with `--device /dev/fuse`",
            _ => "`sudo modprobe fuse`",
        };
        let mounted = mounted.context("cannot use /dev/fuse");
        mounted
            .map(|_| "mounts".into())
            .map_err(|error| error.hint(cure))
    };
    Check::optional(
        "fuse",
        in_child(|| in_namespaces(mount)),
        "questions about files during a run, `sudo`, and projects with mounts beneath them or files of other owners",
    )
}

pub fn limits() -> [Check; 3] {
    let none = Limits::default();
    let (memory, pids, cpus) = (Some(1 << 30), Some(100), Some(1.0));
    [
        ("memory-limit", "`--memory`", Limits { memory, ..none }),
        ("pids-limit", "`--pids`", Limits { pids, ..none }),
        ("cpu-limit", "`--cpus`", Limits { cpus, ..none }),
    ]
    .map(|(name, lost, limits)| {
        let enforce = || -> Result<_, Error> {
            let id = format!("doctor-{}", std::process::id());
            let enforcement = Enforcement::prepare(&limits, &[], Isolation::Namespaces, &id)?;
            in_child(|| {
                enforcement
                    .confinement()?
                    .apply()
                    .map(|()| enforcement.walls().concat())
            })
        };
        Check::optional(name, in_child(enforce), lost)
    })
}

pub fn network_back_ends(can_run: bool) -> [Check; 2] {
    [
        (
            "pasta",
            "`--net-backend pasta`; the built-in back end does not need it",
        ),
        (
            "slirp4netns",
            "`--net-backend slirp4netns`; the built-in back end does not need it",
        ),
    ]
    .map(|(name, lost)| {
        if !can_run {
            return Check::skipped(name);
        }
        // A named host brings in nftables too. Nothing is sent to it.
        let tried = run_with(&["--net-backend", name, "--allow-host", "doctor.invalid"]);
        Check::optional(name, tried.map(|()| "starts".into()), lost)
    })
}
