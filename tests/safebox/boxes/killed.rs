//! A command or run that is killed while another is about to use its box.

use rustix::process::Signal;

use crate::harness::{World, wait_until};

#[test]
fn a_box_is_live_until_the_last_process_of_a_killed_run_is_gone() {
    let world = World::new();
    let mut run = world.start(&[]);
    run.sh("echo work > file").ok();
    // A namespace cannot end while a stopped parent outside it has a child there to reap.
    let linger = format!(
        "shell=$(pgrep -P \"$(pgrep -d, -P {})\" -x bash)
        setsid nsenter -t $shell -U -p --preserve-credentials sh -c 'touch ~/in; exec sleep 600' >/dev/null 2>&1 &
        until test -e ~/in; do sleep 0.01; done; kill -STOP $!; echo $!",
        run.pid().as_raw_pid()
    );
    let parent = world.sh(&linger).ok().stdout;
    run.signal(Signal::KILL);
    run.finish();

    let refused = world.safebox(&["revert", "--yes"]);
    world.sh(&format!("kill -KILL {parent}")).ok();
    refused.exits(3).says("a killed run is still ending");
    wait_until("the box is idle", || world.safebox(&["save"]).status == 0);
    world.safebox(&["commit"]).ok();
    assert_eq!(world.read("file"), "work\n");
}

#[test]
fn a_run_finishes_a_commit_that_was_killed_while_it_waited() {
    let world = World::new();
    world.run("touch a b c").ok();
    let race = "strace -D -o /dev/null -e inject=renameat2:signal=STOP:when=2 safebox commit &
        commit=$!
        until test -e a -o -e b -o -e c; do sleep 0.01; done
        safebox run -- true &
        run=$!
        until grep -q -- \"-> FLOCK .* $run \" /proc/locks; do sleep 0.01; done
        kill -KILL $commit; wait $run; ls";
    (world.sh(race).says("finished an interrupted commit")).prints("a\nb\nc\n");
}
