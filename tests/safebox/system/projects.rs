//! Projects with mounts beneath them, or with files of other owners.

use crate::harness::{Finish, OWN_FUSE_NODE, Outcome, World, ids};

const TEAM: u32 = 54400;

/// A script as the test user, who is in the group `TEAM` too, once root has run `prepare`.
fn after(world: &World, prepare: &str, script: &str) -> Outcome {
    let (uid, gid) = ids();
    let whole = format!(
        "{OWN_FUSE_NODE}; me={uid}:{gid}; team={TEAM}; {prepare}
        exec setpriv --reuid {uid} --regid {gid} --groups {TEAM} bash -ec \"$1\""
    );
    let mut command = world.command_as_caller("unshare");
    command
        .args(["-m", "bash", "-ec", &whole, "bash", script])
        .finish()
}

const VOLUME: &str = "mkdir volume; mount -t tmpfs none volume; mkdir -p volume/lib/deep
    echo old > volume/lib/a; echo gone > volume/lib/deep/b; echo moved > volume/c; chown -R $me volume";

#[test]
#[ignore = "needs root; scripts/test runs it where it can"]
fn with_root_a_mount_beneath_is_staged_committed_and_undone() {
    let world = World::new();
    world.write("top", "old\n");
    let script = "state() { grep -r '' . | sort | xargs; }
        safebox run -q -- sh -ec 'echo new | tee top volume/added >> volume/lib/a; rm -r volume/lib/deep; mv volume/c c'
        state; safebox commit >&2; state; ls -A volume | xargs; safebox undo >&2; state";
    let before = "./top:old ./volume/c:moved ./volume/lib/a:old ./volume/lib/deep/b:gone";
    let committed = "./c:moved ./top:new ./volume/added:new ./volume/lib/a:new ./volume/lib/a:old";
    after(&world, VOLUME, script).prints(&format!("{before}\n{committed}\nadded lib\n{before}\n"));
}

#[test]
#[ignore = "needs root; scripts/test runs it where it can"]
fn with_root_a_commit_into_a_mount_that_is_killed_is_finished() {
    for rename in 1..=6 {
        let world = World::new();
        let script = format!(
            "safebox run -q -- sh -ec 'echo new | tee top volume/added > volume/lib/a; rm volume/c'
            strace -fqq -o /dev/null -e trace=renameat2 -e inject=renameat2:signal=KILL:when={rename} safebox commit >&2 || true
            safebox status >&2; safebox commit >&2; find . -name '.safebox*'; grep -r '' . | sort | xargs"
        );
        after(&world, VOLUME, &script)
            .prints("./top:new ./volume/added:new ./volume/lib/a:new ./volume/lib/deep/b:gone\n");
    }
}

#[test]
#[ignore = "needs root; scripts/test runs it where it can"]
fn with_root_a_mount_point_that_a_run_removed_is_emptied_and_stays() {
    let script = "safebox run -q -- rm -r volume; safebox commit >&2; find .";
    after(&World::new(), VOLUME, script).prints(".\n./volume\n");
}

#[test]
#[ignore = "needs root; scripts/test runs it where it can"]
fn with_root_a_mount_beneath_shows_no_secret_and_no_process_of_the_hosts() {
    let world = World::new();
    world.write("../.ssh/id", "secret\n");
    world.write("../notes", "milk\n");
    let prepare = "mkdir home proc; mount --bind .. home; mount -t proc none proc";
    let look =
        "cat home/notes; cat home/.ssh/id || echo no-key; cat proc/self/comm || echo no-proc";
    let script = format!("sh -c '{look}'; safebox run -q -- sh -c '{look}'");
    after(&world, prepare, &script).prints("milk\nsecret\ncat\nmilk\nno-key\nno-proc\n");
}

#[test]
#[ignore = "needs root; scripts/test runs it where it can"]
fn with_root_a_run_over_a_mirror_follows_the_host_and_outlives_the_run_that_it_joined() {
    let world = World::new();
    world.write("file", "one\n");
    world.write("other", "kept\n");
    std::os::unix::fs::chown(world.path("other"), Some(0), None).unwrap();
    let mut first = super::start(&world, &[]);
    first.sh("cat file").prints("one\n");
    let mut second = super::start(&world, &[]);
    first.finish().ok();
    for (edit, seen) in [
        ("echo two >> file", "one\ntwo\n"),
        (
            "echo replaced by a longer one > new; mv new file",
            "replaced by a longer one\n",
        ),
        ("rm file", "cat: file: No such file or directory\n"),
    ] {
        world.sh(edit).ok();
        crate::harness::wait_until(edit, || second.sh("cat file").stdout == seen);
    }
    second
        .sh("echo more >> other; cat other")
        .prints("kept\nmore\n");
}

#[test]
#[ignore = "needs root; scripts/test runs it where it can"]
fn with_root_a_shared_checkout_keeps_its_group() {
    let world = World::new();
    let prepare = "mkdir shared; echo old | tee mine shared/theirs >/dev/null; chown $me mine
        chown 7 shared shared/theirs; chgrp $team mine shared shared/theirs; chmod g+w shared/theirs; chmod 2775 shared";
    let script = "safebox run -q -- sh -ec 'mkdir shared/sub; echo new | tee -a mine shared/theirs own > shared/sub/added'
        cat mine; safebox commit >&2; cat mine shared/theirs; stat -c %g mine shared/theirs shared/sub shared/sub/added own | xargs";
    (after(&world, prepare, script)).prints(&format!(
        "old\nold\nnew\nold\nnew\n{TEAM} {TEAM} {TEAM} {TEAM} {}\n",
        ids().1
    ));
}

#[test]
#[ignore = "needs root; scripts/test runs it where it can"]
fn with_root_what_the_user_could_not_write_is_held_with_the_reason() {
    let world = World::new();
    let prepare = "mkdir build frozen; echo old | tee roots mode build/out pinned >/dev/null; echo secret > private; chmod 600 private
        mount -t tmpfs -o ro none frozen; chown $me pinned; mount --bind pinned pinned";
    let script = "safebox run -q -- sh -ec 'echo new | tee own roots frozen/new > pinned; rm build/out; chmod +x mode; cat private || echo unreadable'
        safebox commit >&2 || echo $?; cat own roots build/out pinned
        safebox commit roots --take box >&2 || cat roots; safebox commit --take host >&2; safebox status";
    let outcome = after(&world, prepare, script).ok();
    assert!(
        outcome
            .stdout
            .starts_with("unreadable\n4\nnew\nold\nold\nold\nold\n"),
        "{outcome:?}"
    );
    assert!(format!("{outcome:?}").contains("no changes"), "{outcome:?}");
    for reason in [
        "another user's, and you may not write to it",
        "you may not write to its directory",
        "only its owner may do that",
        "on a read-only mount",
        "it is a mount point",
    ] {
        assert!(outcome.stderr.contains(reason), "{reason}: {outcome:?}");
    }
}

#[test]
#[ignore = "needs root; scripts/test runs it where it can"]
fn with_root_a_file_of_another_owner_deep_in_a_project_is_found_for_the_next_run() {
    let prepare = "mkdir -p a/b; touch a/{1..99}; chown -R $me a; echo old > a/b/file";
    let script = "! safebox run -q -- sh -c 'echo new >> a/b/file'; safebox run -q -- sh -c 'echo new >> a/b/file; cat a/b/file'";
    (after(&World::new(), prepare, script).prints("old\nnew\n"))
        .says("a/b/file, which has another owner");
}
