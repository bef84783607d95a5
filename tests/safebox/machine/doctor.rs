//! `doctor`, and the same diagnosis from a run that fails.

use super::{check, in_namespace, require, with_injection};
use crate::harness::{Finish, Outcome, World};

/// Checks that `doctor` and `run` both give `cure` when started by `start`.
#[track_caller]
fn assert_cure(start: impl Fn(&str) -> Outcome, name: &str, cure: &str) {
    let report = start("doctor --json").exits(1);
    let failed = check(&report, name);
    assert_eq!(failed["status"], "failed");
    assert_eq!(report.json()["ok"], false);
    assert_eq!(check(&report, "run")["status"], "skipped");
    let advice = failed["cure"][0].as_str().unwrap();
    assert!(advice.contains(cure), "{advice}");
    start("run -- echo ran").exits(125).prints("").says(advice);
}

fn after<'a>(world: &'a World, set_up: &'a str) -> impl Fn(&str) -> Outcome + 'a {
    move |arguments| in_namespace(world, &format!("{set_up}; safebox {arguments}"))
}

/// Hides the signs of a container that the tests themselves may be running in.
const NOT_A_CONTAINER: &str = "
    mkdir -p ../root; mount -t tmpfs none ../root
    for name in /*; do
        if [ -L $name ]; then cp -P $name ../root; fi
    done
    for name in /usr /etc /proc /dev /var/tmp; do
        mkdir -p ../root$name; mount --rbind $name ../root$name
    done
    mkdir -p ../root/tmp ../root/old; pivot_root ../root ../root/old; cd $PWD";

#[test]
fn a_working_machine_passes_and_is_left_clean() {
    let world = World::new();
    world.mkdir("../tmp");
    let doctor = |flag| {
        world
            .sh(&format!("TMPDIR=~/tmp safebox doctor {flag}"))
            .ok()
    };
    let report = doctor("--json");
    assert_eq!(report.json()["version"], 1);
    for name in [
        "user-namespaces",
        "proc",
        "seccomp",
        "disk-store",
        "project",
        "run",
    ] {
        assert_eq!(check(&report, name)["status"], "ok", "{}", report.stdout);
    }
    for check in report.json()["checks"].as_array().unwrap() {
        let is_explained = check["lost"].is_string() && check["cure"][0].is_string();
        assert!(check["status"] == "ok" || is_explained, "{check}");
    }
    assert!(doctor("").stdout.ends_with("safebox can run here.\n"));
    let memory = world.memory.display();
    let left = format!("ls -A ~/tmp; ls {memory} ~/.local/state/safebox/boxes | grep -c default");
    world.sh(&left).exits(1).prints("0\n");
}

#[test]
fn a_limit_on_namespaces_is_named() {
    let world = World::new();
    for (kind, name) in [("user", "user-namespaces"), ("net", "namespaces")] {
        let set_up = format!("echo 0 > /proc/sys/user/max_{kind}_namespaces");
        assert_cure(
            after(&world, &set_up),
            name,
            &format!("user.max_{kind}_namespaces="),
        );
    }
}

#[test]
fn a_container_that_masks_proc_is_recognised() {
    let world = World::new();
    let set_up = "mount --bind /dev/null /proc/version; export container=docker";
    assert_cure(after(&world, set_up), "proc", "systempaths=unconfined");
}

#[test]
fn ubuntus_restriction_gets_the_profile() {
    let world = World::new();
    // There `unshare` succeeds, and then no capability works.
    let set_up = format!(
        "{NOT_A_CONTAINER}; mount -t tmpfs none /proc/sys/kernel
         echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
         safebox() {{ strace -fqq -o /dev/null -P /proc/self/setgroups \
             -e inject=openat:error=EACCES safebox \"$@\"; }}"
    );
    assert_cure(
        after(&world, &set_up),
        "user-namespaces",
        "doctor --apparmor-profile | sudo tee",
    );
    let profile = world.safebox(&["doctor", "--apparmor-profile"]).ok().stdout;
    assert_eq!(profile, include_str!("../../../packaging/apparmor-profile"));
}

#[test]
fn a_kernel_without_landlock_is_refused() {
    let world = World::new();
    for (errno, cure) in [
        ("ENOSYS", "CONFIG_SECURITY_LANDLOCK"),
        ("EOPNOTSUPP", "`lsm=`"),
    ] {
        let injection = format!("landlock_create_ruleset:error={errno}");
        let start =
            |line: &str| with_injection(&world, &injection, &Vec::from_iter(line.split(' ')));
        assert_cure(start, "landlock", cure);
    }
}

#[test]
fn a_state_directory_that_cannot_hold_an_overlay_is_named() {
    let world = World::new();
    let set_up = "mkdir -p ~/layers ~/.local/state; mount -t tmpfs none ~/layers
        mkdir ~/layers/{a,b}; mount -t overlay -o lowerdir=$HOME/layers/a:$HOME/layers/b none ~/.local/state
        export SAFEBOX_MEMORY_DIR=/proc/none";
    let report = after(&world, set_up)("doctor --json").exits(1);
    let cure = check(&report, "disk-store")["cure"][0].to_string();
    assert!(
        cure.contains("an overlay") && cure.contains("XDG_STATE_HOME="),
        "{cure}"
    );
}

#[test]
fn where_everything_is_on_an_overlay_the_cure_is_a_volume() {
    let world = World::with("mkdir -p ~/{a,b,.local/state}; touch ~/safebox");
    let set_up = "mount --bind $(type -p safebox) ~/safebox; PATH=~:$PATH
        for place in ~/.local/state /var/tmp; do mount -t overlay -o lowerdir=$HOME/a:$HOME/b none $place; done";
    let report = after(&world, set_up)("doctor --json");
    let cure = check(&report, "disk-store")["cure"][0].to_string();
    assert!(cure.contains("give it a volume"), "{cure}");
}

#[test]
#[ignore = "scripts/test-in-guest runs it"]
fn debians_switch_for_user_namespaces_is_named() {
    require("exclusive-sysctls");
    let world = World::new();
    let switch =
        |value| std::fs::write("/proc/sys/kernel/unprivileged_userns_clone", value).unwrap();
    let start = |line: &str| {
        switch("0");
        let outcome = world.command("safebox").args(line.split(' ')).finish();
        switch("1");
        outcome
    };
    assert_cure(
        start,
        "user-namespaces",
        "kernel.unprivileged_userns_clone=1",
    );
    start("run --isolation landlock touch made").ok();
    assert!(!world.exists("made"));
    start("commit").ok();
    assert!(world.exists("made"));
}
