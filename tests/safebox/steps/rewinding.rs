//! `rewind` and `fork`.

use super::repository;

#[test]
fn a_live_run_carries_on_with_its_files_and_commits_back() {
    let world = repository();
    let mut run = world.start_scanned(&[]);
    run.sh("echo work >> src/a; git commit -qam work; echo more > src/new")
        .ok();
    let good = world.last_step();
    run.sh("git reset -q --hard HEAD~; rm -rf src").ok();
    let bad = world.last_step();
    world
        .safebox(&["rewind", &good])
        .ok()
        .says("rewound 3 files and git's state");
    let look = "git log -1 --format=%s; git status --short; git fsck --no-dangling";
    run.sh(look).ok().prints("work\n?? src/new\n");
    world.safebox(&["rewind", &bad]).ok();
    run.sh("ls").ok().prints("f\n");
    world.safebox(&["rewind", &good]).ok();
    run.finish().ok();
    world.commit(&[]).ok();
    world.sh(look).ok().prints("work\n?? src/new\n");
}

#[test]
fn paths_limit_a_rewind() {
    let world = repository();
    world.run("rm -r f src").ok();
    world
        .safebox(&["rewind", "0", "src/a"])
        .ok()
        .says("rewound 1 file");
    assert_eq!(world.changes(), ["deleted f", "deleted src/b"]);
}

#[test]
fn the_hosts_later_edits_stay() {
    let world = repository();
    world.run("sed -i s/^3$/Three/ f").ok();
    world.run("sed -i s/^10$/Ten/ f").ok();
    world
        .sh("sed -i s/^20$/Host/ f; safebox sync; safebox rewind 1")
        .ok();
    world.commit(&[]).ok();
    world.sh("grep [A-Z] f").ok().prints("Three\nHost\n");
}

#[test]
fn a_revert_can_be_rewound() {
    let world = repository();
    world.run("echo work > f; echo new > g").ok();
    world.sh("safebox revert -y g; safebox revert -y").ok();
    assert_eq!(world.labels()[1..], ["revert, in part", "revert"]);
    world.safebox(&["rewind", "1"]).ok();
    assert_eq!(world.changes(), ["modified f", "added g"]);
}

#[test]
fn ignored_directories_are_named_and_the_hosts_come_back() {
    let world = repository();
    world.sh("mkdir out src/out; echo built > src/out/x").ok();
    world.run("rm -r src; echo new > out/y").ok();
    let rewound = world.safebox(&["rewind", "0"]).ok();
    rewound.says("not restored: out: git ignores it");
    world.run("cat src/out/x out/y").ok().prints("built\nnew\n");
}

#[test]
fn a_file_too_large_to_store_is_named_and_never_overwritten() {
    let world = repository();
    world.run("echo small > big; touch a").ok();
    world.run("truncate -s 70M big; rm a").ok();
    world
        .safebox(&["rewind", "1"])
        .exits(4)
        .says("not restored: big");
    world.run("stat -c %s a big").ok().prints("0\n73400320\n");
}

#[test]
fn a_file_that_the_run_has_open_is_named() {
    let world = repository();
    let mut run = world.start_scanned(&[]);
    run.sh("echo 1 > a; echo 1 > held").ok();
    let step = world.last_step();
    run.sh("echo 2 > a; echo 2 > held").ok();
    world.last_step();
    run.sh("exec 7>> held").ok();
    world
        .safebox(&["rewind", &step])
        .exits(4)
        .says("held: the run has it open");
    run.sh("cat a held").ok().prints("1\n2\n");
}

#[test]
fn a_fork_starts_from_any_step_and_goes_its_own_way() {
    let world = repository();
    world.run("echo 1 > f").ok();
    let mut run = world.start_scanned(&[]);
    run.sh("echo 2 > f; rm -r src").ok();
    world.sh("safebox fork now; safebox fork then --at 1").ok();
    world
        .safebox(&["fork", "now"])
        .exits(1)
        .says("already a box named now");
    world
        .run_with(&["--box", "now"], "cat f; ls; echo 3 > f")
        .ok()
        .prints("2\nf\n");
    world
        .run_with(&["--box", "then"], "cat f; ls")
        .ok()
        .prints("1\nf\nsrc\n");
    run.sh("cat f").ok().prints("2\n");
    world
        .sh("safebox --box then commit; cat f; ls src")
        .ok()
        .prints("1\na\nb\n");
}

#[test]
fn review_walks_through_the_steps_and_rewinds() {
    let world = repository();
    world.run("echo early > a").ok();
    world.run("echo late > b").ok();
    let mut terminal = world.terminal("safebox review");
    for (sign, key) in [
        ("c commit", "t"),
        ("+late", "j"),
        ("+early", "r"),
        ("after step 1", "y"),
    ] {
        terminal.wait_for(sign);
        terminal.press(key);
    }
    assert_eq!(terminal.finish(), 0);
    assert_eq!(world.changes(), ["added a"]);
}

#[test]
fn review_opens_the_timeline_of_a_box_that_a_rewind_emptied() {
    let world = repository();
    world.run("echo work > a").ok();
    world.safebox(&["rewind", "0"]).ok();
    let mut terminal = world.terminal("safebox review");
    terminal.wait_for("-work");
    terminal.press("q");
    terminal.wait_for("no changes");
    assert_eq!(terminal.finish(), 0);
    let mut terminal = world.terminal("safebox review");
    for (sign, key) in [("-work", "j"), ("+work", "r"), ("after step 1", "y")] {
        terminal.wait_for(sign);
        terminal.press(key);
    }
    assert_eq!(terminal.finish(), 0);
    assert_eq!(world.changes(), ["added a"]);
}

#[test]
fn a_mistyped_path_is_refused_and_nothing_is_rewound() {
    let world = repository();
    world
        .sh("safebox run touch a gone; safebox run rm gone")
        .ok();
    (world.safebox(&["rewind", "0", "a", "nope"]).exits(1)).says("cannot rewind nope");
    (world.run("safebox rewind 0 nope").exits(1)).says("cannot rewind nope");
    (world.safebox(&["rewind", "0", "src", "gone"]).ok()).says("nothing to rewind");
    assert_eq!(world.changes(), ["added a"]);
}

#[test]
fn a_runs_own_rewind_leaves_the_roots_that_it_was_not_given() {
    let world = repository();
    world
        .sh("mkdir -p ../lib/out; cd ../lib; git init -q; echo out > .gitignore; touch out/x")
        .ok();
    let mut wider = world.start_scanned(&["--allow", "../lib"]);
    wider.sh("rm -r f ../lib/out; touch ../lib/new").ok();
    world.run("safebox rewind 0; test -e f").ok();
    wider.sh("ls ../lib").ok().prints("new\n");
}

#[test]
fn a_live_rewind_swaps_a_symlink_and_knows_its_own_drafts_by_their_exact_names() {
    let world = repository();
    let mut run = world.start(&[]);
    run.sh("ln -s one link; echo 1 > .safebox-sync-notes; safebox checkpoint before")
        .ok();
    run.sh("ln -sfn two link; echo 2 > .safebox-sync-notes")
        .ok();
    world.safebox(&["rewind", "before"]).ok();
    run.sh("readlink link; cat .safebox-sync*")
        .ok()
        .prints("one\n1\n");
    run.finish().ok();
    assert_eq!(world.changes(), ["added .safebox-sync-notes", "added link"]);
}

#[test]
fn after_a_commit_it_points_to_undo() {
    let world = repository();
    world
        .sh("safebox run touch a; safebox run touch b; safebox commit")
        .ok();
    (world.safebox(&["rewind", "1"]).ok()).says("`safebox undo` takes the last commit back");
    world
        .sh("safebox undo; safebox rewind 1")
        .ok()
        .never_says("stays on the host");
    assert_eq!(world.changes(), ["added a"]);
}

#[test]
fn after_a_commit_to_a_branch_its_hint_still_undoes_it() {
    let world = repository();
    world.run("echo work >> f").ok();
    world.commit(&["--branch", "x"]).ok();
    let rewound = world.safebox(&["rewind", "1", "--json"]).ok().json();
    assert_eq!(world.changes(), ["modified f"]);
    world
        .safebox(&["rewind", &rewound["previous"].to_string()])
        .ok();
    assert_eq!(world.changes(), [""; 0]);
}

#[test]
fn a_checkpoint_of_digits_hides_no_step() {
    let world = repository();
    world.sh("safebox run touch a; safebox run touch b").ok();
    world.safebox(&["checkpoint", "1"]).ok().says("write @1");
    world.sh("safebox checkpoint 5; safebox run touch c").ok();
    (world.safebox(&["rewind", "@1"]).ok()).says("`safebox rewind @5` undoes this");
    assert_eq!(world.changes(), ["added a"]);
    world.safebox(&["rewind", "1"]).ok();
    let look = "safebox diff --since @1 --name-status; safebox show @1 --name-status";
    world.sh(look).ok().prints("A\tb\nA\ta\n");
    world.sh("safebox fork early --at @1").ok();
    world
        .run_with(&["--box", "early"], "ls")
        .ok()
        .prints("a\nf\nsrc\n");
}
