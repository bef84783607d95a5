//! `list`, `save`, `gc`, and boxes that were lost.

use serde_json::Value;

use crate::harness::{Finish, World, binary, wait_until};

fn boxes(world: &World) -> Vec<Value> {
    world.safebox(&["list", "--json"]).ok().json()["boxes"]
        .as_array()
        .unwrap()
        .clone()
}

fn world_with_changes() -> World {
    let world = World::new();
    world.write("dir/old", "");
    world.write("deleted", "");
    world
        .run("rm -r dir deleted; mkdir dir; head -c 1M /dev/zero > dir/new; mkdir -m 0 closed")
        .ok();
    world
}

#[test]
fn list_shows_each_box_and_a_run_without_changes_leaves_none() {
    let world = world_with_changes();
    world.run_with(&["--box", "idle"], "true").ok();
    world
        .run_with(&["--box", "slow", "--store", "disk"], "touch x")
        .ok();
    let listed = boxes(&world);
    let field = |name: &str| {
        listed
            .iter()
            .map(|entry| entry[name].as_str().unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (field("box"), field("store")),
        (vec!["default", "slow"], vec!["memory", "disk"])
    );
    let table = world.sh("cd /; safebox list").stdout;
    assert!(
        table.contains("1.0 MiB") && table.contains(world.project.to_str().unwrap()),
        "{table}"
    );
}

#[test]
fn a_saved_box_outlasts_memory_wherever_the_save_is_killed() {
    for step in 1.. {
        let world = world_with_changes();
        let before = world.safebox(&["status", "--json"]).ok().stdout;
        let mut strace = world.command("strace");
        strace.args([
            "-qq",
            "-o/dev/null",
            &format!("-einject=/^(rename.*|syncfs|fsync)$:signal=KILL:when={step}"),
        ]);
        let was_killed = strace.arg(binary()).arg("save").finish().status != 0;
        world.safebox(&["status", "--json"]).prints(&before);
        world.safebox(&["save"]).ok();
        world
            .sh("mv $SAFEBOX_MEMORY_DIR $SAFEBOX_MEMORY_DIR.gone")
            .ok();
        assert_eq!(
            world.safebox(&["status", "--json"]).prints(&before).stderr,
            ""
        );
        world
            .run("ls . dir")
            .prints(".:\nclosed\ndir\n\ndir:\nnew\n");
        if !was_killed {
            assert!(step > 1);
            break;
        }
    }
}

#[test]
fn another_box_of_the_same_name_on_disk_costs_nothing() {
    let world = World::new();
    world
        .sh("export XDG_STATE_HOME=~/.other; safebox run -q touch old; safebox save")
        .ok();
    world.run("echo work > precious").ok();
    world.sh("XDG_STATE_HOME=~/.other safebox status").ok();
    world.run("cat precious").prints("work\n");
}

#[test]
fn a_lost_box_is_reported_once_and_a_reverted_one_never() {
    let world = World::with("mkdir dir");
    world.run_with(&["--no-steps"], "touch new").ok();
    world
        .sh("mv $SAFEBOX_MEMORY_DIR $SAFEBOX_MEMORY_DIR.gone")
        .ok();
    world
        .sh("cd dir; safebox status")
        .ok()
        .prints("")
        .says("is gone, and its uncommitted changes");
    assert_eq!(world.safebox(&["status"]).prints("no changes\n").stderr, "");
    for ending in ["revert --yes", "commit"] {
        let outcome = world.sh(&format!("safebox run -q touch x; safebox --silent {ending}; mv $SAFEBOX_MEMORY_DIR $SAFEBOX_MEMORY_DIR.$RANDOM; safebox status"));
        assert_eq!(outcome.ok().stderr, "");
    }
}

#[test]
fn a_box_on_disk_that_was_not_synced_before_a_crash_is_flagged() {
    let world = World::new();
    let mut live = world.start(&["--store", "disk"]);
    live.sh("touch x").ok();
    let notes = "~/.local/state/safebox/at-risk";
    wait_until("the risk is noted", || {
        world.sh(&format!("ls {notes}/*-default")).status == 0
    });
    drop(live);
    world
        .sh(&format!(
            "sed -i s/$(cat /proc/sys/kernel/random/boot_id)/earlier/ {notes}/*"
        ))
        .ok();
    world.safebox(&["status"]).says("may be cut short");
    world.run("touch y").ok();
    wait_until("the box is synced", || {
        world.sh(&format!("ls {notes}")).stdout.is_empty()
    });
}

#[test]
fn gc_removes_leftovers_and_pending_work_only_when_told() {
    let world = world_with_changes();
    world.sh("mkdir ~/gone; cd ~/gone; safebox run -q touch x; cd; rmdir gone; mkdir -p $SAFEBOX_MEMORY_DIR/{leftover-1/x,foreign}").ok();
    let mut crashed = world.start(&["--box", "crashed"]);
    crashed.signal(rustix::process::Signal::KILL);
    crashed.finish();
    let _live = world.start(&["--box", "live"]);

    world
        .safebox(&["gc"])
        .ok()
        .says("removed 1 box")
        .says("1 leftover")
        .says("gc --yes");
    assert_eq!(boxes(&world).len(), 3);
    world.safebox(&["gc", "--yes"]).ok();
    let left: Vec<_> = boxes(&world)
        .iter()
        .map(|entry| entry["state"].clone())
        .collect();
    assert_eq!(left, ["pending", "live"]);
    assert!(world.memory.join("foreign").exists());
}
