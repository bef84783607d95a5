//! `sudo`, `--nested` and `--containers`, each tried in a real run.

use super::check::{Check, Status};
use super::trial::{in_child, run_command};
use crate::system::subordinate;

/// Asks the engine whether it is there, with nothing that safebox does not bring along.
const PING: &[&str] = &[
    "podman",
    "--remote",
    "--url",
    "unix:///var/run/docker.sock",
    "info",
];

/// `fuse` is the check of that name.
pub fn examine(can_run: bool, fuse: &Check) -> [Check; 4] {
    let check = |name, lost, try_it: &dyn Fn() -> _| match can_run {
        true => Check::optional(name, try_it(), lost),
        false => Check::skipped(name),
    };
    let runs =
        |flags, command, detail: &str| run_command(flags, command).map(|()| detail.to_owned());
    let mut sudo = check("sudo", "`sudo` in a run", &|| {
        runs(&[], &["sudo", "true"], "`sudo true` ran")
    });
    if sudo.status == Status::Limited && fuse.status == Status::Limited {
        sudo.cure.clone_from(&fuse.cure);
    }
    let nest = &["unshare", "--map-root-user", "--mount", "true"];
    [
        sudo,
        check("nested", "`--nested`", &|| {
            runs(&["--nested"], nest, "a run made a user namespace")
        }),
        check("containers", "`--containers`", &|| {
            runs(&["--containers"], PING, "Podman answers")
        }),
        check(
            "subordinate-ids",
            "users other than root in containers",
            &|| in_child(|| subordinate::enter_namespace().map(|()| "mapped".into())),
        ),
    ]
}
