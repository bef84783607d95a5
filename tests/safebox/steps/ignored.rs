//! Directories that git ignores: steps keep the tracked files in them, and name the rest.

use super::{clear_memory, repository};
use crate::harness::World;

/// `out/v` and `out/deep/w` are tracked, and the rest of `out` is not.
fn with_tracked_files() -> World {
    let world = repository();
    let script = "mkdir -p out/deep out/junk; seq 30 | tee out/v > out/deep/w
        git add -f out; git commit -qm vendored; touch out/x out/junk/y";
    world.sh(script).ok();
    world
}

#[test]
fn tracked_files_are_in_the_steps_and_nothing_beside_them() {
    let world = with_tracked_files();
    world
        .run("echo good | tee -a out/v out/deep/w out/built out/junk/z")
        .ok();
    assert_eq!(
        world.steps()[0]["paths"],
        serde_json::json!(["out/deep/w", "out/v"])
    );
    world.run("echo bad >> out/v; rm out/deep/w").ok();
    world
        .safebox(&["rewind", "1"])
        .ok()
        .never_says("not restored");
    let look = "tail -qn1 out/v out/deep/w";
    world.run(look).ok().prints("good\ngood\n");
    let rewound = world.sh("safebox revert -y; safebox rewind 1").ok();
    rewound.says("not restored: out/junk");
    assert_eq!(world.changes(), ["modified out/deep/w", "modified out/v"]);
}

#[test]
fn a_box_that_memory_lost_has_its_tracked_files() {
    let world = with_tracked_files();
    world.run("echo good >> out/v").ok();
    clear_memory(&world);
    assert_eq!(world.changes(), ["modified out/v"]);
}

#[test]
fn a_live_run_gets_them_back_with_the_hosts_other_files() {
    let world = with_tracked_files();
    let mut run = world.start_scanned(&[]);
    run.sh("echo good >> out/v; safebox checkpoint good; rm -r out")
        .ok();
    world.safebox(&["rewind", "good"]).ok();
    let look = "tail -1 out/v; find out -type f | sort";
    run.sh(look)
        .ok()
        .prints("good\nout/deep/w\nout/junk/y\nout/v\nout/x\n");
    run.finish().ok();
    assert_eq!(world.changes(), ["modified out/v"]);
}

#[test]
fn the_hosts_edit_of_a_tracked_file_merges() {
    let world = with_tracked_files();
    let mut run = world.start_scanned(&[]);
    run.sh("sed -i s/^3$/Box/ out/v").ok();
    world.sh("sed -i s/^20$/Live/ out/v; safebox status").ok();
    run.sh("grep [A-Z] out/v").ok().prints("Box\nLive\n");
    run.finish().ok();
    world.sh("sed -i s/^28$/Idle/ out/v").ok();
    world
        .run("grep [A-Z] out/v")
        .ok()
        .prints("Box\nLive\nIdle\n");
    world.commit(&[]).ok();
    world
        .sh("grep [A-Z] out/v")
        .ok()
        .prints("Box\nLive\nIdle\n");
}

#[test]
fn a_rewind_names_the_output_that_is_gone() {
    for loss in [
        "safebox run rm -r out",
        "safebox run rm out/z",
        "safebox revert -y out",
        "safebox revert -y",
    ] {
        let world = repository();
        world.sh("mkdir out").ok();
        world.run("echo 1 >> f; touch out/z").ok();
        world.sh(loss).ok();
        let rewound = world.safebox(&["rewind", "1", "--json"]).ok().json();
        assert_eq!(rewound["left"][0]["path"], "out", "{loss}");
    }
}

#[test]
fn but_not_the_output_that_was_committed() {
    for paths in [&[][..], &["out"]] {
        let world = repository();
        world.sh("mkdir out").ok();
        world.run("echo 1 >> f; touch out/z").ok();
        world.commit(paths).ok();
        world.sh("safebox run touch g; safebox run rm -r out").ok();
        world
            .safebox(&["rewind", "2"])
            .ok()
            .never_says("not restored");
        world.run("ls out").ok().prints("z\n");
    }
}
