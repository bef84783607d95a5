//! Working beside a live run.

use crate::harness::{World, wait_until};

#[test]
fn a_second_run_joins_with_its_own_grants() {
    let world = World::new();
    world.write("../notes/todo", "milk\n");
    world.write("dir/file", "");
    let mut first = world.start(&[]);
    first
        .sh("echo first > shared; touch ${TMPDIR:-/tmp}/private")
        .ok();
    let mut second = world.start(&["--allow-read", "../notes"]);
    second
        .sh("cat shared ~/notes/todo; echo second >> shared; test ! -e ${TMPDIR:-/tmp}/private")
        .ok()
        .prints("first\nmilk\n");
    first
        .sh("cat shared; test ! -e ~/notes")
        .ok()
        .prints("first\nsecond\n");

    first.finish().ok();
    world
        .run("echo third >> shared; python3 -c 'import os; os.rename(\"dir\", \"moved\")'")
        .ok();
    second
        .sh("cat shared; ls moved")
        .prints("first\nsecond\nthird\nfile\n");
}

#[test]
fn a_run_that_hides_more_cannot_join() {
    let world = World::new();
    world.write(".env", "secret");
    let _live = world.start(&[]);
    world
        .run_with(&["--hide", ".env"], "cat .env")
        .exits(3)
        .says("does not hide .env");
}

#[test]
fn a_file_that_the_box_has_copied_cannot_be_hidden() {
    let world = World::new();
    world.write(".env", "secret\n");
    world.write("key", "secret\n");
    for _ in 0..2 {
        world
            .run_with(&["--hide", ".env", "--hide", "key"], "echo own > key")
            .ok();
    }
    world.run("echo more >> .env").ok();
    world
        .run_with(&["--hide", ".env"], "cat .env")
        .exits(125)
        .says("the box has a version of it");
}

#[test]
fn named_boxes_are_separate() {
    let world = World::new();
    let mut runs = ["a", "b"].map(|name| (name, world.start(&["--box", name])));
    for (name, live) in &mut runs {
        live.sh(&format!("echo {name} >> file; cat file"))
            .prints(&format!("{name}\n"));
    }
    world.run("ls").prints("");
    world.safebox(&["run", "--box", "../x", "true"]).exits(2);
}

#[test]
fn the_hosts_edits_show_in_a_live_run() {
    let world = World::new();
    world.write("src/saved", "old\n");
    world.write("src/deleted", "");
    let mut live = world.start(&[]);
    let look = "cat src/saved src/new/deep/file; ls src/deleted";
    for round in 1..=3 {
        live.sh(look);
        world.sh(&format!("echo {round} > tmp; mv tmp src/saved; rm -f src/deleted; mkdir -p src/new/deep; echo {round} > tmp; mv tmp src/new/deep/file")).ok();
        wait_until("the run sees the edits", || {
            live.sh(look)
                .stdout
                .starts_with(&format!("{round}\n{round}\nls: cannot"))
        });
    }
}

#[test]
fn a_command_does_the_work_itself_if_the_run_that_it_found_has_ended() {
    for (command, expected) in [("sync", "box\nhost\n"), ("rewind 0", "1\nhost\n")] {
        let world = World::with("seq 9 > f");
        let mut run = world.start(&[]);
        run.sh("sed -i 1s/.*/box/ f").ok();
        // It stops just before it connects to the run.
        let stopping = format!(
            "strace -o ~/log -e trace=socket -e inject=socket:signal=STOP:when=1 sh -c 'echo $$ > ~/pid; exec safebox {command}'"
        );
        std::thread::scope(|scope| {
            let asking = scope.spawn(|| world.sh(&stopping));
            wait_until("it stops", || {
                world.sh("grep 'stopped by' ~/log").status == 0
            });
            run.finish().ok();
            world
                .sh("sed -i 9s/.*/host/ f; kill -CONT $(cat ~/pid)")
                .ok();
            asking.join().unwrap().ok();
        });
        world.sh("safebox cat f | sed -n '1p;9p'").prints(expected);
    }
}

#[test]
fn an_idle_run_does_not_wake() {
    let world = World::new();
    let live = world.start(&[]);
    let switches = || {
        world
            .sh(&format!(
                "cat /proc/{}/task/*/status | grep ctxt_switches",
                live.pid().as_raw_pid()
            ))
            .stdout
    };
    wait_until("a whole second passes in silence", || {
        let before = switches();
        std::thread::sleep(std::time::Duration::from_secs(1));
        before == switches()
    });
}

#[test]
fn ps_lists_runs_and_kill_ends_them_with_their_changes_kept() {
    let world = World::new();
    let (mut here, mut other) = (world.start(&[]), world.start(&["--box", "other"]));
    here.sh("echo kept > file").ok();
    let runs = world.safebox(&["ps", "--json"]).ok().json()["runs"].clone();
    assert_eq!(runs.as_array().unwrap().len(), 2);
    world.safebox(&["undo"]).exits(3).says("safebox kill");

    world.safebox(&["kill"]).ok();
    here.finish().exits(143);
    other.sh("true").ok();
    world.safebox(&["kill"]).exits(1).says("no run is going on");
    world
        .safebox(&["kill", &other.pid().as_raw_pid().to_string()])
        .ok();
    world.safebox(&["ps"]).prints("").says("no live runs");
    world.run("cat file").prints("kept\n");
}
