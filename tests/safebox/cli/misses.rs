//! A command that finds nothing says what the user may have meant, and a choice what it loses.

use crate::harness::World;

#[test]
fn an_empty_status_names_the_boxes_that_have_changes() {
    let world = World::new();
    world
        .sh("for box in a b; do safebox run --box $box touch f; done")
        .ok();
    let status = world.safebox(&["status"]).ok();
    status
        .says("`safebox --box a status`")
        .says("`safebox --box b status`");
    (world.safebox(&["status", "--box", "typo"]).ok())
        .says("no box named typo")
        .says("box a has pending changes");
    world
        .safebox(&["status", "--box", "a"])
        .ok()
        .never_says("note");
    (world.safebox(&["commit", "--box", "a"]).ok()).never_says("no box named");

    let moved = world.sh("cd; mv app renamed; cd renamed; safebox status --box b");
    moved
        .ok()
        .says("app is gone, but its box b has pending changes");
    let back = world
        .command("sh")
        .current_dir(&world.home)
        .args(["-c", "mv renamed app"])
        .status();
    assert!(back.unwrap().success());
    world
        .safebox(&["status", "--box", "b"])
        .ok()
        .never_says("is gone");
}

#[test]
fn a_program_in_place_of_a_command_gets_the_line_that_runs_it() {
    let world = World::new();
    (world
        .safebox(&["--box", "b", "claude", "-p", "a task"])
        .exits(2))
    .says("safebox --box b run -- claude -p 'a task'")
    .never_says("audit");
    world
        .safebox(&["git", "log"])
        .exits(2)
        .says("safebox run -- git log");
    world.safebox(&["stauts"]).exits(2).says("'status'");
}

#[test]
fn each_side_of_a_conflict_says_what_it_loses() {
    let world = World::new();
    world.write("f", "old\n");
    world.run("echo box > f").ok();
    world.write("f", "host\n");
    (world.safebox(&["commit"]).exits(4))
        .says("replaces your version with the box's")
        .says("keeps yours and discards the box's");
    (world.safebox(&["commit", "--take", "host"]).ok())
        .says("your version stays, and the box's is discarded (`safebox undo`");
    world.sh("safebox undo; safebox cat f").prints("box\n");
}
