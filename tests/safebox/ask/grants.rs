//! `safebox allow`, on runs that have no gate.

use super::world_with_notes;
use crate::harness::{Live, World, binary, is_root};

#[test]
fn a_live_run_gains_reading_and_then_staged_writing() {
    let world = world_with_notes();
    let mut live = world.start(&[]);
    live.sh("test ! -e ~/notes").ok();
    world.safebox(&["allow", "--read", "../notes"]).ok();
    live.sh("cat ~/notes/todo; ! touch ~/notes/new 2>/dev/null")
        .ok()
        .prints("milk\n");
    world.sh("cd /; safebox allow ~/notes").ok();
    live.sh("echo x > ~/notes/new; mv ~/notes/sub ~/notes/moved")
        .ok();
    world
        .run_with(
            &["--allow", "../notes"],
            "cat ~/notes/new ~/notes/moved/deep",
        )
        .prints("x\ndeep\n");
    live.finish().ok();
    assert!(!world.exists("../notes/new"));
}

#[test]
fn a_wider_grant_does_not_cover_staged_work() {
    let world = world_with_notes();
    world.write("../notes/other/file", "host\n");
    let mut live = world.start(&["--allow", "../notes/sub"]);
    world.safebox(&["allow", "../notes/other"]).ok();
    live.sh("echo one > ~/notes/sub/deep; echo two > ~/notes/other/file")
        .ok();
    let show = "cat ~/notes/{sub/deep,other/file,todo}";
    world.safebox(&["allow", "--read", "../notes"]).ok();
    live.sh(show).prints("one\ntwo\nmilk\n");
    world.safebox(&["allow", "../notes"]).ok();
    live.sh(show).prints("one\ntwo\nmilk\n");
}

#[test]
fn a_wider_grant_keeps_the_restrictions_beneath_it() {
    let world = world_with_notes();
    world.write(
        "../.cargo/config.toml",
        "[registry]\ntoken = \"hunter2\"\n[build]\njobs = 1\n",
    );
    world.write("../.cargo/other", "visible\n");
    let mut live = world.start(&["--allow-read", "../notes/sub"]);
    world
        .safebox(&["allow", "../notes", "--read", "../.cargo"])
        .ok();
    live.sh("touch ~/notes/new && ! touch ~/notes/sub/new 2>/dev/null")
        .ok();
    live.sh("cat ~/.cargo/other; grep -o -e hunter2 -e jobs ~/.cargo/config.toml")
        .prints("visible\njobs\n");
}

#[test]
#[ignore = "needs root; scripts/test runs it where it can"]
fn with_root_a_path_in_a_new_top_level_directory_can_be_written() {
    assert!(is_root());
    let world = World::new();
    let prepare = "mount -t tmpfs none /srv; install -d -o 54321 -g 54321 /srv/data";
    let mut live = Live::start(world.command_after_mounting(prepare, binary()), &[]);
    live.sh("test ! -e /srv").ok();
    world.safebox(&["allow", "/srv/data"]).ok();
    live.sh("echo x > /srv/data/file; cat /srv/data/file; ! touch /srv/other 2>/dev/null")
        .ok()
        .prints("x\n");
}

#[test]
fn a_symlink_that_the_run_planted_is_not_followed() {
    let world = world_with_notes();
    let mut live = world.start(&[]);
    live.sh("ln -s ~/app ~/notes").ok();
    for _ in 0..2 {
        world
            .safebox(&["allow", "../notes/sub"])
            .exits(1)
            .says("something else in its place");
    }
    live.sh("ls ~/app").prints("");
}

#[test]
fn what_no_flag_could_grant_is_refused() {
    let world = world_with_notes();
    world
        .safebox(&["allow", "../notes"])
        .exits(1)
        .says("no run is going on");
    let mut live = world.start(&[]);
    for path in [
        "..",
        "../missing",
        world.memory.to_str().unwrap(),
        "/",
        "/usr/share",
    ] {
        world.safebox(&["allow", path]).exits(1);
    }
    world.safebox(&["allow"]).exits(2);
    live.sh("ls ~; find / -type s -not -path '/proc/*' -not -path '/usr/*' -not -path '/opt/*' 2>/dev/null").exits(1).prints("app\n");
}

#[test]
fn a_path_that_is_missing_or_granted_already_is_not_called_new() {
    let world = world_with_notes();
    let mut live = world.start(&[]);
    live.sh("touch made").ok();
    world
        .safebox(&["allow", "nope"])
        .exits(1)
        .says("does not exist");
    world
        .safebox(&["allow", "made", "."])
        .ok()
        .says("can already")
        .never_says("may now");
    for claim in ["may now read", "can already read"] {
        world
            .safebox(&["allow", "--read", "../notes"])
            .ok()
            .says(claim);
    }
}
