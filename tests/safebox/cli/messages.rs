//! Messages say what happened, and their commands can be pasted.

use crate::harness::{Finish, World, binary, is_root};

#[test]
fn the_hints_of_status_settle_their_own_conflicts_and_no_more() {
    let world = World::new();
    world.write("file", "base\n");
    world.git_init();
    world
        .run("echo box > file; touch other; git commit -qam box")
        .ok();
    world.sh("echo host > file; git commit -qam host").ok();
    let hints = world.safebox(&["status"]).ok().stderr;
    let commands: Vec<_> = hints.split('`').skip(1).step_by(2).collect();
    assert_eq!(
        commands,
        [
            "safebox commit --branch safebox",
            "safebox commit .git --take host",
            "safebox commit file --take box",
            "safebox run -- git rebase --autostash safebox/host/main"
        ]
    );
    world.sh(commands[1]).ok();
    assert_eq!(world.read("file"), "host\n");
    world.sh(commands[2]).ok();
    world.safebox(&["status"]).prints("added     other\n");
}

#[test]
fn undo_says_how_much_is_pending_again() {
    for (files, claim) in [
        ("a", "no file on the host was changed"),
        ("a b", "not edited since is pending"),
    ] {
        let world = World::new();
        world
            .sh(&format!(
                "safebox run touch {files}; safebox commit; echo edit > a"
            ))
            .ok();
        world
            .safebox(&["undo", "--keep-edits"])
            .exits(4)
            .says(claim);
    }
}

#[test]
fn revert_and_gc_say_what_went() {
    let world = World::new();
    world.sh("safebox run touch a; safebox checkpoint one").ok();
    world
        .safebox(&["checkpoint", "one"])
        .exits(1)
        .says("`safebox checkpoint --delete one`");
    world
        .safebox(&["revert", "-y"])
        .ok()
        .says("discarded the pending changes and 1 checkpoint in");
    world
        .sh("safebox run touch a; safebox checkpoint one; safebox commit")
        .ok();
    world
        .safebox(&["revert", "-y"])
        .ok()
        .says("discarded 1 checkpoint in");
    world
        .safebox(&["gc"])
        .ok()
        .says("1 undo record")
        .never_says("0 boxes");
}

#[test]
fn a_stash_is_not_told_as_commits() {
    let world = World::new();
    world.write("file", "base\n");
    world.git_init();
    world.run("echo box > file; git stash -q").ok();
    let status = world.safebox(&["status"]).ok().stdout;
    assert!(
        status.contains("stashes changes") && status.contains("WIP on main"),
        "{status}"
    );
    assert!(!status.contains("index on main"), "{status}");
}

#[test]
fn profiles_are_suggested_and_listed_for_what_they_are() {
    let world = World::new();
    world
        .run_with(&["--profile", "zz"], "true")
        .exits(125)
        .never_says("did you mean");
    world
        .sh("safebox profile list | grep '^providers .* a base for other profiles'")
        .ok();
}

#[test]
#[ignore = "needs root; scripts/test runs it where it can"]
fn with_root_a_mount_of_roots_is_not_to_be_chowned() {
    assert!(is_root());
    let world = World::new();
    world.mkdir("data");
    world
        .command_after_mounting(
            "mount -t tmpfs none data; mount --bind /dev/null /dev/fuse",
            binary(),
        )
        .args(["run", "true"])
        .finish()
        .exits(125)
        .says("separate mount")
        .never_says("chown");
}

#[test]
fn doctor_in_a_run_blames_the_run_alone() {
    let report = World::new().run("safebox doctor --json").exits(1).json();
    let checks = report["checks"].as_array().unwrap().iter();
    for cure in checks.flat_map(|check| check["cure"].as_array().unwrap()) {
        assert!(cure.as_str().unwrap().contains("do not nest"), "{cure}");
    }
}

#[test]
fn a_commit_from_inside_a_run_says_where_the_box_is() {
    let world = World::new();
    world.run("touch f; safebox commit").says("inside a run");
    world
        .sh("safebox revert --yes; SAFEBOX=1 safebox commit")
        .ok()
        .never_says("inside a run");
}
