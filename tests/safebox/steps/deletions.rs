//! After a live rewind past `rm -rf`, a box is as after an idle one.

use super::repository;
use crate::harness::{Live, World};

const ISOLATIONS: [&[&str]; 2] = [&[], &["--isolation", "landlock"]];
const LOOK: &str = "git log --format=%s; git status --short; git fsck --no-dangling";

/// A run that has made a commit, then done `harm`, and has been rewound.
fn rewound(world: &World, flags: &[&str], harm: &str) -> Live {
    let mut run = world.start_scanned(flags);
    run.sh("echo work >> f; git commit -qam work").ok();
    let good = world.last_step();
    run.sh(harm).ok();
    // A plan records what the box has deleted.
    world.safebox(&["status"]).ok();
    world.safebox(&["rewind", &good]).ok();
    run
}

#[test]
fn the_repository_can_be_committed() {
    for flags in ISOLATIONS {
        for harm in ["rm -rf .git", "rm -rf * .git", "rm -rf .git; git init -q"] {
            let world = repository();
            let mut run = rewound(&world, flags, harm);
            run.sh(LOOK).ok().prints("work\nstart\n");
            let status = world.safebox(&["status"]).ok().stdout;
            assert!(
                status.contains("1 commit on main") && !status.contains("held"),
                "{harm}: {status}"
            );
            run.finish().ok();
            world.commit(&[]).ok();
            world.sh(LOOK).ok().prints("work\nstart\n");
        }
    }
}

#[test]
fn the_box_follows_the_host_and_goes_on_a_branch() {
    for flags in ISOLATIONS {
        let world = repository();
        let mut run = rewound(&world, flags, "rm -rf * .git");
        world
            .sh("echo host > src/a; echo new > src/c; git tag -am later later")
            .ok();
        world.safebox(&["status"]).ok();
        let look = "cat src/a src/c; git cat-file -t later; rm src/b";
        run.sh(look).ok().prints("host\nnew\ntag\n");
        run.finish().ok();
        world.commit(&["--branch", "x"]).ok();
        let look = "git diff --name-status main x";
        world.sh(look).ok().prints("M\tf\nD\tsrc/b\n");
    }
}

#[test]
fn what_was_deleted_before_the_step_stays_deleted() {
    for flags in ISOLATIONS {
        let world = repository();
        world.sh("mkdir out src/out; touch out/x src/out/y").ok();
        world.run("rm src/a").ok();
        let mut run = rewound(&world, flags, "rm -rf * .git");
        run.sh("echo out/* src/* src/out/*")
            .ok()
            .prints("out/x src/b src/out src/out/y\n");
        run.finish().ok();
        world.commit(&[]).ok();
        world
            .sh("echo out/* src/* src/out/*")
            .ok()
            .prints("out/x src/b src/out src/out/y\n");
    }
}

#[test]
fn a_directory_that_a_process_holds_stays_usable_and_is_mended_when_the_run_ends() {
    for harm in [
        "exec 7< .git; rm -rf .git",
        "rm -rf .git; mkdir .git; exec 7< .git",
    ] {
        let world = repository();
        let mut run = rewound(&world, &[], harm);
        run.sh(LOOK).ok().prints("work\nstart\n");
        run.sh("git commit -q --allow-empty -m more").ok();
        run.finish().ok();
        world.commit(&[]).ok();
        world.sh(LOOK).ok().prints("more\nwork\nstart\n");
    }
}

#[test]
fn the_next_run_sees_the_hosts_own_files() {
    let world = repository();
    world.run("echo work >> src/a").ok();
    rewound(&world, &[], "rm -rf src").finish().ok();
    world.sh("mkdir src/out; echo built > src/out/x").ok();
    world.run("cat src/out/x").ok().prints("built\n");
}

#[test]
fn a_box_that_does_not_follow_gains_nothing_of_the_hosts() {
    let world = repository();
    let mut run = world.start_scanned(&["--no-follow"]);
    run.sh("rm -rf src").ok();
    world
        .sh("mkdir src/d; touch src/c src/d/e; safebox rewind 0")
        .ok();
    run.sh("ls src").ok().prints("a\nb\n");
    run.finish().ok();
    assert_eq!(world.changes(), [""; 0]);
}
