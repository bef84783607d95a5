//! Looking at a live box, at a checkpoint and at another box.

use super::{assert_has, pending};
use crate::harness::World;

#[test]
fn a_live_box_commits_only_what_the_last_diff_showed() {
    let world = World::new();
    let script = "echo shown | tee a > b; echo first; read; echo later >> a; echo second; read";
    let mut run = world.terminal(&format!("safebox run -q -- bash -c '{script}'"));
    run.wait_for("first");
    assert_eq!(
        world.safebox(&["status", "--json"]).ok().json()["live"],
        true
    );
    assert_has(&world.safebox(&["diff"]).ok().stdout, "+shown");
    run.press("\n");
    run.wait_for("second");
    world.safebox(&["cat", "a"]).ok().prints("shown\nlater\n");
    world.safebox(&["diff", "--stat"]).ok();
    world.safebox(&["commit"]).exits(4);
    assert_eq!((world.exists("a"), world.exists("b")), (false, true));

    assert_has(&world.safebox(&["diff", "a"]).ok().stdout, "+later");
    world.safebox(&["commit"]).ok();
    assert_eq!(world.read("a"), "shown\nlater\n");
    run.press("\n");
    assert_eq!(run.finish(), 0);
    assert!(pending(&world).is_empty());
}

#[test]
fn since_shows_what_happened_after_a_checkpoint() {
    let world = World::new();
    world.sh("echo host > kept; echo host > edited").ok();
    world
        .run("echo one >> edited; echo early > early; echo brief > brief")
        .ok();
    world.safebox(&["checkpoint", "first"]).ok();
    world.safebox(&["diff", "--since", "first"]).ok().prints("");
    world.run("echo two >> edited; rm brief kept").ok();
    world
        .sh("safebox diff --since first --name-status")
        .ok()
        .prints("D\tbrief\nM\tedited\nD\tkept\n");
    world
        .sh("safebox diff --since first edited | tail -3")
        .ok()
        .prints(" host\n one\n+two\n");
    world
        .safebox(&["diff", "--since", "other"])
        .exits(1)
        .says("other");
}

#[test]
fn against_leads_from_the_other_box_to_this_one() {
    let world = World::new();
    world.sh("echo host > both; echo host > only-b").ok();
    world
        .run_with(
            &["--box", "a"],
            "echo a > both; echo same > same; echo a > only-a",
        )
        .ok();
    world
        .run_with(
            &["--box", "b"],
            "echo b > both; echo same > same; rm only-b",
        )
        .ok();
    world
        .sh("safebox --box a diff --against b --name-status")
        .ok()
        .prints("M\tboth\nA\tonly-a\nA\tonly-b\n");
    world
        .sh("safebox --box b diff --against a both | tail -2")
        .ok()
        .prints("-a\n+b\n");
    world
        .sh("safebox --box a diff --against c")
        .exits(1)
        .says("no box named `c`");
    world
        .sh("safebox --box a diff --against a")
        .exits(2)
        .says("with itself");
}
