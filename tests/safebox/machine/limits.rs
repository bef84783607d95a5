//! Limits on a machine that delegates no cgroup.

use super::{COUNT_CHILDREN, in_namespace};
use crate::harness::{Finish, World, is_root};

const NO_CGROUPS: &str = "mount -t tmpfs none /sys/fs/cgroup";

#[test]
fn pids_are_limited_without_a_cgroup() {
    let world = World::new();
    world.write("count.pl", COUNT_CHILDREN);
    let run = |flags| format!("{NO_CGROUPS}; safebox run -q {flags} -- perl count.pl 12");
    in_namespace(&world, &run("")).ok().prints("12\n");
    in_namespace(&world, &run("--pids 8"))
        .exits(1)
        .prints("7\n")
        .says("reached its limit of 8 processes");
}

#[test]
fn processes_outside_the_run_do_not_count() {
    let world = World::new();
    let script = format!(
        "{NO_CGROUPS}; trap 'kill $(jobs -p)' EXIT
         for _ in 1 2 3 4 5 6; do sleep 600 & done
         safebox run -q --pids 3 -- sh -c '/bin/echo forked; true'"
    );
    let outcome = in_namespace(&world, &script).ok().prints("forked\n");
    assert!(!outcome.stderr.contains("limit"), "{}", outcome.stderr);
}

#[test]
fn the_default_cap_on_processes_cannot_be_lifted() {
    let world = World::new();
    let inherited = world.sh("ulimit -Hu").stdout.trim().parse();
    let cap = inherited.unwrap_or(u64::MAX).min(8193);
    world
        .run_with(&["--root"], &format!("ulimit -Hu; ulimit -u {}", cap + 1))
        .exits(1)
        .prints(&format!("{cap}\n"));
}

#[test]
fn a_limit_that_cannot_be_enforced_stops_the_run() {
    let world = World::new();
    for flag in ["--memory", "--cpus"] {
        let script = format!("{NO_CGROUPS}; safebox run {flag} 1000 --pids 9 -- echo ran");
        in_namespace(&world, &script)
            .exits(125)
            .prints("")
            .says("error: cannot enforce")
            .says(flag)
            .says("is not cgroup v2\nhint: ");
    }
}

#[test]
fn an_rlimit_is_not_trusted_to_bind_real_root() {
    let world = World::new();
    let script = format!("{NO_CGROUPS}; exec safebox run --no-audit --pids 5 -- echo ran");
    let mut command = world.command_as_caller("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-ec", &script]);
    let owns_the_machine = is_root() && world.sh("stat -c %u /proc/version").stdout == "0\n";
    match owns_the_machine {
        true => command.finish().exits(125).says("cannot enforce --pids"),
        false => command.finish().ok().prints("ran\n"),
    };
}
