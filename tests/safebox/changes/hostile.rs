//! Boxes made to exhaust the reader. Each command has 500 MB of address space.

use crate::harness::{Finish, Outcome, World};

fn bounded(world: &World, arguments: &str) -> Outcome {
    world.sh(&format!("ulimit -v 500000; safebox {arguments}"))
}

#[test]
fn a_tree_too_deep_to_show_is_refused_and_can_be_dropped_alone() {
    let world = World::with("echo 1 > f");
    world.run("echo 2 > f; python3 -c 'import os\nfor _ in range(10000): os.mkdir(\"d\"); os.chdir(\"d\")'").ok();
    for command in ["status", "commit", "checkpoint c"] {
        bounded(&world, command).exits(1).says("nested directories");
    }
    world.run("cat f").prints("2\n");
    bounded(&world, "revert -y d").ok();
    assert_eq!(world.changes(), ["modified f"]);
}

#[test]
fn a_directory_with_too_many_files_is_refused_and_can_be_dropped() {
    let world = World::with("true");
    world.run("mkdir many; touch f").ok();
    // Links are the quickest way to many names, and straight into the upper quicker still.
    let fill = "import os\nfor n in range(1000001): os.link('../f', str(n))";
    world
        .sh(&format!(
            "cd {}/*/roots/*/upper/many; python3 -c \"{fill}\"",
            world.memory.display()
        ))
        .ok();
    bounded(&world, "status")
        .exits(1)
        .says("more than 1000000 entries");
    bounded(&world, "revert -y many").ok();
    assert_eq!(world.changes(), ["added f"]);
}

#[test]
fn a_huge_sparse_file_stays_sparse() {
    let world = World::with("true");
    world
        .run("truncate -s 100G huge; echo end >> huge; mkfifo pipe")
        .ok();
    for command in [
        "status",
        "checkpoint c",
        "diff --since c",
        "commit",
        "undo",
        "commit",
    ] {
        bounded(&world, command).ok();
    }
    world
        .sh("tail -c 4 huge; test -p pipe; test $(stat -c %b huge) -lt 10000")
        .ok()
        .prints("end\n");
}

#[test]
fn a_file_too_large_to_merge_is_held() {
    let world = World::with("{ echo first; head -c 9M /dev/zero | tr '\\0' x; echo; } > line");
    world.run("echo box >> line").ok();
    world.sh("sed -i 1s/first/host/ line").ok();
    bounded(&world, "commit --take markers")
        .exits(4)
        .says("cannot be merged");
}

#[test]
fn symlinks_in_circles_are_held() {
    let world = World::with("true");
    world
        .run("ln -s $(printf 'a/%.0s' {1..2000}) a; ln -s c b; ln -s b c")
        .ok();
    bounded(&world, "commit").exits(4).says("3 changes held");
}

#[test]
fn a_file_that_a_full_store_emptied_is_held() {
    let world = World::with("echo precious > f; mkdir ../small");
    let script = "mount -t tmpfs -o size=1m none ../small; export SAFEBOX_MEMORY_DIR=~/small/boxes
        safebox run -q -- sh -c 'mkdir d; cat /dev/zero > d/fill; echo new > f' || true
        safebox revert -y d; safebox commit || cat f";
    let outcome = world
        .command("unshare")
        .args(["-Urm", "bash", "-ec", script])
        .finish();
    outcome.ok().says("cut short").prints("precious\n");
}
