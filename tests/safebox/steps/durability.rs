//! Steps outlast a box in memory, and never cost the run anything.

use rustix::process::Signal;

use super::{clear_memory, repository};
use crate::harness::{Finish, wait_until};

#[test]
fn a_box_that_memory_lost_comes_back_with_its_bases() {
    let world = repository();
    world.run("sed -i s/^3$/Box/ f; rm src/a; git commit -qam work; ln -s f link; mkdir out; touch out/x").ok();
    world.safebox(&["checkpoint", "kept"]).ok();
    clear_memory(&world);
    world.sh("sed -i s/^20$/Host/ f").ok();
    world
        .safebox(&["status"])
        .ok()
        .says("back as of step")
        .never_says("are lost");
    world
        .safebox(&["checkpoint"])
        .ok()
        .prints("kept\n")
        .never_says("back as of");
    world.commit(&[]).ok();
    let look = "grep [A-Z] link; ls src; git log -1 --format=%s; git fsck";
    world.sh(look).ok().prints("Box\nHost\nb\nwork\n");
}

#[test]
fn so_does_that_of_a_run_that_was_killed() {
    let world = repository();
    let mut run = world.start(&[]);
    run.sh("echo work > new").ok();
    wait_until("there is a step", || {
        world.safebox(&["audit"]).stdout.contains(" step ")
    });
    run.signal(Signal::KILL);
    run.finish();
    clear_memory(&world);
    world
        .run("cat new")
        .ok()
        .prints("work\n")
        .says("back as of step 1");
}

#[test]
fn what_was_committed_or_reverted_does_not_come_back() {
    for ending in ["commit", "revert -y"] {
        let world = repository();
        world.run("echo work > new").ok();
        world.sh(&format!("safebox {ending}; rm -f new")).ok();
        clear_memory(&world);
        world.safebox(&["status"]).ok().never_says("back as of");
        assert!(world.changes().is_empty());
    }
}

#[test]
fn what_an_undo_took_off_the_host_is_on_disk_before_its_other_copy_goes() {
    let world = repository();
    world.run("echo work > new").ok();
    world.commit(&[]).ok();
    let calls = "strace -qq -y -e trace='write,syncfs,/^rename' safebox undo --silent 2>&1 |
        sed -n 's|^write(.*/steps/.*/log>.*|step|p; s/^syncfs.*/sync/p; s|^rename.*/journal/.*/history/.*|close|p' |
        uniq | tail -3";
    world.sh(calls).prints("step\nsync\nclose\n");
}

#[test]
fn an_undo_that_another_command_finished_outlasts_the_memory() {
    let world = repository();
    world.run("echo work > new").ok();
    world
        .sh("safebox commit; safebox run -- touch later; safebox revert --yes")
        .ok();
    (world.injecting("syncfs", "signal=KILL", "2", &["undo"])).unwrap();
    world.safebox(&["list"]).ok().says("finished");
    clear_memory(&world);
    assert_eq!(world.changes(), ["added new"]);
}

#[test]
fn save_works_on_a_live_box() {
    let world = repository();
    let mut run = world.start(&[]);
    run.sh("echo work > new").ok();
    world.safebox(&["save"]).ok().says("on disk as of step 1");
}

#[test]
fn a_torn_log_loses_only_its_last_step() {
    let world = repository();
    world.sh("safebox run touch a; safebox run touch b").ok();
    world
        .sh("truncate -s -9 ~/.local/state/safebox/steps/*/log; safebox run touch c")
        .ok();
    assert_eq!(world.labels()[0], "touch a");
    world.safebox(&["rewind", "1"]).ok();
    assert_eq!(world.changes(), ["added a"]);
}

#[test]
fn a_full_disk_stops_steps_and_not_the_run() {
    let world = repository();
    world.sh("mkdir -p ~/.local/state").ok();
    let mut shell =
        world.command_after_mounting("mount -t tmpfs -o size=256k small ~/.local/state", "sh");
    let script =
        "safebox run sh -c 'head -c 900000 /dev/urandom > a; sleep .4; touch b; sleep .4; touch c'
        safebox run ls";
    let outcome = shell
        .args(["-ec", script])
        .finish()
        .ok()
        .prints("a\nb\nc\nf\nsrc\n");
    assert!(
        (1..=2).contains(&outcome.stderr.matches("steps have stopped").count()),
        "{outcome:#?}"
    );
}

#[test]
fn a_box_that_memory_lost_still_does_not_follow() {
    let world = repository();
    world.run_with(&["--no-follow"], "echo box > f").ok();
    world.sh("echo host > src/a; echo host > src/new").ok();
    clear_memory(&world);
    world.sh("cd /; safebox gc").ok();
    let status = world.safebox(&["status"]).ok();
    status.says("2 files behind").never_says("snapshot");
    let look = "cat f; tail -1 src/a; ls src";
    world.run(look).ok().prints("box\n30\na\nb\n");
    world.safebox(&["sync"]).ok();
    world.run(look).ok().prints("box\nhost\na\nb\nnew\n");
    assert_eq!(world.changes(), ["modified f"]);
}

#[test]
fn a_box_that_memory_lost_says_if_its_snapshot_is_gone_too() {
    let world = repository();
    world.run_with(&["--no-follow"], "echo box > f").ok();
    clear_memory(&world);
    world.sh("rm ~/.local/state/safebox/steps/*/snapshot").ok();
    let status = world.safebox(&["status"]).ok();
    status.says("not kept: its snapshot of the host");
}

#[test]
fn a_box_that_memory_lost_is_named_by_the_status_of_another() {
    let world = repository();
    world.run_with(&["--box", "kept"], "touch a").ok();
    (world.run_with(&["--box", "gone", "--no-steps"], "touch b")).ok();
    clear_memory(&world);
    (world.safebox(&["status"]).ok())
        .says("cleared the box kept")
        .says("the box kept has pending changes")
        .says("the box gone of");
}

#[test]
fn the_draft_of_a_note_is_no_lost_box() {
    let world = repository();
    world.run("touch new").ok();
    let notes = "find ~/.local/state/safebox -type f -name '*-default'";
    let draft = format!("note=$({notes}); cp $note $note.safebox-new");
    world.sh(&draft).ok();
    world.safebox(&["status"]).ok().never_says("lost");
}
