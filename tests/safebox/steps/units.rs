//! `rewind PATH` splits no unit.

use super::repository;

#[test]
fn either_end_of_a_move_brings_the_other() {
    for (moving, named) in [
        ("mv own new", "new"),
        ("mv own new", "own"),
        ("mv own f", "f"),
    ] {
        let world = repository();
        world.write("own", "precious\n");
        world.run(&format!("{moving}; touch other")).ok();
        let rewound = world.safebox(&["rewind", "0", named]).ok();
        rewound.says("rewound 2 files to step 0, with the rest of the move");
        assert_eq!(world.changes(), ["added other"]);
    }
}

#[test]
fn so_does_a_move_of_the_boxs_own_file_under_a_live_run() {
    let world = repository();
    let mut run = world.start_scanned(&[]);
    run.sh("seq 100 200 > own; safebox checkpoint before; mv own new; echo more >> new")
        .ok();
    let said = run.sh("safebox rewind before new").ok().stdout;
    assert!(said.contains("the rest of the move"), "{said}");
    run.sh("ls; tail -1 own").ok().prints("f\nown\nsrc\n200\n");
}

#[test]
fn a_database_and_a_repository_go_whole_and_say_so() {
    let world = repository();
    world.run("printf 'SQLite format 3\\0' > db; echo log > db-wal; echo 1 >> f; git commit -qam work").ok();
    (world.safebox(&["rewind", "0", "db-wal"]).ok()).says("the rest of the database db");
    (world.safebox(&["rewind", "0", ".git/index"]).ok()).says("the rest of the repository .git");
    world.run("git status --short").ok().prints(" M f\n");
    world
        .safebox(&["rewind", "0", "f"])
        .ok()
        .never_says("the rest");
}

#[test]
fn a_linked_work_tree_goes_with_its_records() {
    let world = repository();
    world.run("git worktree add -q side").ok();
    (world.safebox(&["rewind", "0", "side"]).ok()).says("the rest of the work tree");
    world
        .run("git worktree list | wc -l; ls")
        .ok()
        .prints("1\nf\nsrc\n");
}
