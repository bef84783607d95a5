//! An edit merges with a rename on the other side, as git would merge it.

use super::comes_to_print;
use crate::harness::{World, wait_until};

const SETUP: &str = "mkdir d; seq 40 > d/f; seq 100 140 > d/other";
const LOOK: &str = "grep -r '[A-Z]' . | sort; find . -type f | sort";

/// What the box does, what the host does, and where the file ends up.
const CASES: [(&str, &str, &str); 4] = [
    (
        "mv d/f d/g; sed -i 1s/.*/BOX/ d/g",
        "echo HOST >> d/f",
        "d/g",
    ),
    (
        "mv d e; sed -i 1s/.*/BOX/ e/f",
        "sed -i '$a HOST' d/f",
        "e/f",
    ),
    (
        "sed -i 1s/.*/BOX/ d/f",
        "mv d/f d/g; sed -i '$a HOST' d/g",
        "d/g",
    ),
    ("sed -i 1s/.*/BOX/ d/f", "mv d e; echo HOST >> e/f", "e/f"),
];

fn expected(path: &str) -> String {
    format!(
        "./{path}:BOX\n./{path}:HOST\n./{path}\n./{}/other\n",
        &path[..1]
    )
}

#[test]
fn at_a_commit_and_its_undo() {
    for (in_box, on_host, path) in CASES {
        let world = World::with(SETUP);
        world.run(in_box).ok();
        world.sh(on_host).ok();
        let before = world.snapshot();
        world.commit(&[]).ok().says("1 merged");
        world.sh(LOOK).prints(&expected(path));
        assert_eq!(world.changes(), [""; 0]);
        world.safebox(&["undo"]).ok();
        assert_eq!(world.snapshot(), before);
        world.run(LOOK).prints(&expected(path));
    }
}

#[test]
fn at_the_next_start() {
    for (in_box, on_host, path) in CASES {
        let world = World::with(SETUP);
        world.run(in_box).ok();
        world.sh(on_host).ok();
        world.run(LOOK).prints(&expected(path));
        world.commit(&[]).ok();
        world.sh(LOOK).prints(&expected(path));
    }
}

#[test]
fn in_a_live_run() {
    for (in_box, on_host, path) in CASES {
        let world = World::with(SETUP);
        let mut run = world.start_scanned(&[]);
        run.sh(in_box).ok();
        world.sh(on_host).ok();
        comes_to_print(&mut run, LOOK, &expected(path));
        world.commit(&[]).ok();
        world.sh(LOOK).prints(&expected(path));
    }
}

#[test]
fn the_same_lines_are_still_a_conflict() {
    for (in_box, on_host) in [
        (
            "mv d/f d/g; sed -i 1s/.*/BOX/ d/g",
            "sed -i 1s/.*/HOST/ d/f",
        ),
        (
            "sed -i 1s/.*/BOX/ d/f",
            "mv d/f d/g; sed -i 1s/.*/HOST/ d/g",
        ),
    ] {
        let world = World::with(SETUP);
        world.run(in_box).ok();
        world.sh(on_host).ok();
        world.run("grep -rhx BOX .").prints("BOX\n");
        world.commit(&[]).exits(4);
        world.sh("grep -rh '[A-Z]' .").prints("HOST\n");
    }
}

#[test]
fn a_live_runs_edit_follows_the_file_through_each_of_the_hosts_moves() {
    let turns = [
        ("mv d/f d/f.bak", "d/f.bak"),
        ("cp d/f.bak d/f", "d/f.bak"),
        ("rm d/f.bak", "d/f"),
        ("mv d e", "e/f"),
    ];
    for last in [0, 2, 3] {
        let world = World::with(SETUP);
        let mut run = world.start_scanned(&[]);
        run.sh("sed -i 1s/.*/BOX/ d/f").ok();
        for (script, path) in &turns[..=last] {
            world.sh(script).ok();
            wait_until(script, || world.changes() == [format!("modified {path}")]);
        }
        run.finish().ok();
        let path = turns[last].1;
        assert_eq!(world.changes(), [format!("modified {path}")]);
        world.commit(&[]).ok();
        world.sh("grep -r BOX").prints(&format!("{path}:BOX\n"));
    }
}
