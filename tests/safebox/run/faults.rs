//! Each fault gets a message with its cause and its cure, and nothing is lost.

use std::os::unix::fs::chown;

use crate::harness::{Finish, Outcome, World, binary, is_root};

fn sh_after_mounting(world: &World, prepare: &str, script: &str) -> Outcome {
    world
        .command_after_mounting(prepare, "bash")
        .args(["-ec", script])
        .finish()
}

#[test]
fn without_landlock_nothing_runs() {
    for (error, cure) in [
        ("ENOSYS", "CONFIG_SECURITY_LANDLOCK"),
        ("EOPNOTSUPP", "lsm="),
    ] {
        let world = World::new();
        let mut strace = world.command("strace");
        strace.args([
            "-fqq",
            "-o/dev/null",
            &format!("-einject=landlock_create_ruleset:error={error}"),
        ]);
        strace
            .arg(binary())
            .args(["run", "echo", "ran"])
            .finish()
            .exits(125)
            .prints("")
            .says(cure);
    }
}

#[test]
fn without_user_namespaces_nothing_runs() {
    let script = "unshare -Ur sh -c 'echo 0 > /proc/sys/user/max_user_namespaces; exec safebox run echo ran'";
    World::new()
        .sh(script)
        .exits(125)
        .prints("")
        .says("user namespace")
        .says("max_user_namespaces");
}

#[test]
fn without_fuse_a_mount_beneath_the_project_is_named() {
    let world = World::new();
    world.mkdir("node modules");
    let outcome = sh_after_mounting(
        &world,
        "mount -t tmpfs none 'node modules'; mount --bind /dev/null /dev/fuse",
        "safebox run true",
    );
    outcome
        .exits(125)
        .says("node modules is a separate mount")
        .says("unmount it");
}

#[test]
fn a_store_that_others_control_is_refused() {
    let world = World::new();
    world.sh("mkdir -m 777 $SAFEBOX_MEMORY_DIR").ok();
    world
        .run("true")
        .exits(125)
        .says("other users can write to it")
        .says("chmod 700");
    if is_root() {
        chown(&world.memory, Some(1), None).unwrap();
        world
            .run("true")
            .exits(125)
            .says("another user owns it")
            .says("SAFEBOX_MEMORY_DIR");
    }
}

#[test]
fn a_full_store_is_flagged_and_the_box_can_be_saved() {
    for (size, fill) in [
        ("size=1m", "head -c 2M /dev/zero > big"),
        ("nr_inodes=100", "touch $(seq 200)"),
    ] {
        let world = World::new();
        let prepare =
            format!("mount -t tmpfs -o {size},mode=1777 none $(dirname $SAFEBOX_MEMORY_DIR)");
        let script = format!(
            "safebox run -q -- bash -c 'echo kept > file; {fill}' && exit 1
            safebox status --json | grep -c '\"file\"'; safebox status 2>&1 | grep -c 'cut short'
            safebox run -q true || echo refused
            safebox save; safebox run -q cat file"
        );
        let outcome = sh_after_mounting(&world, &prepare, &script);
        outcome
            .ok()
            .prints("1\n1\nrefused\nkept\n")
            .says("nearly full")
            .says("the space for boxes is full");
    }
}

#[test]
#[ignore = "needs root; scripts/test runs it where it can"]
fn with_root_files_of_another_group_are_warned_of() {
    assert!(is_root());
    let world = World::new();
    world.write("shared", "");
    chown(world.path("shared"), None, Some(1)).unwrap();
    world
        .run("true")
        .ok()
        .says("the run cannot change")
        .says("sg daemon");
}
