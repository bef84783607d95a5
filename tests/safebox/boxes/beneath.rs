//! Boxes of runs that were started in a subdirectory.

use crate::harness::World;

fn world_with_a_box_in_src() -> World {
    let world = World::new();
    world.sh("mkdir 'my src' ../app2; (cd 'my src'; safebox run touch c); cd ../app2; safebox run touch d").ok();
    world
}

#[test]
fn commands_above_name_the_box_and_leave_it_alone() {
    let world = world_with_a_box_in_src();
    let advice = format!("safebox -C '{}' status", world.path("my src").display());
    for command in ["status", "diff", "commit", "revert --yes"] {
        for before in ["", "safebox run touch own;"] {
            let outcome = world.sh(&format!("{before} safebox {command}"));
            outcome.ok().says(&advice).never_says("app2");
        }
    }
    world
        .safebox(&["commit", "my src/c"])
        .exits(1)
        .says(&advice);
    let report = world.safebox(&["status", "--json"]).ok().json();
    assert_eq!(report["changes"], serde_json::json!([]));
    world
        .safebox(&["--silent", "status"])
        .ok()
        .never_says("src");
    world
        .sh(&advice)
        .ok()
        .prints("added     c\n")
        .never_says("note");
}

#[test]
fn only_boxes_with_changes_are_named_and_only_a_few() {
    let world = World::new();
    world
        .sh("mkdir idle; safebox -C idle checkpoint start")
        .ok();
    world.safebox(&["status"]).ok().never_says("idle");
    world
        .sh("mkdir d; for n in 1 2 3 4 5 6 7; do safebox -C d --box b$n run touch f; done")
        .ok();
    world
        .safebox(&["status"])
        .ok()
        .says("/d --box b1 status`")
        .says("and 2 more");
}

#[test]
fn review_names_it_too() {
    let world = world_with_a_box_in_src();
    let mut terminal = world.terminal("exec safebox review");
    terminal.wait_for("my src has a box of its own");
    assert_eq!(terminal.finish(), 0);
}
