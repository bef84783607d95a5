//! Work on many files: several threads, deletions in the background, and progress on a terminal.

use crate::harness::{World, wait_until};

#[test]
fn an_undo_of_many_files_returns_each_and_leaves_no_copy() {
    let world = World::with("mkdir d; for n in {1..200}; do echo old$n > d/$n; done");
    let edit = "rm d/1?; for n in {100..700}; do echo new$n > d/$n; done";
    let list = "grep -r . d | sort";
    let before = world.sh(list).ok().stdout;
    let after = world.run(&format!("{edit}; {list}")).ok().stdout;
    world.commit(&[]).ok();
    world.sh("cp -p d/650 ..; echo mine >> d/650").ok();
    world.safebox(&["undo"]).exits(1).says("1 path changed");
    world.sh("cat ../650 > d/650; safebox undo").ok();
    world.sh(list).prints(&before);
    world.run(list).prints(&after);
    wait_until("the undone files are deleted", || {
        let left = world.sh("find ~/.local/state/safebox/history -name 'leftover*' -o -name slots");
        left.ok().stdout.is_empty()
    });
}

/// Holds `command` up at its first `call`, on a terminal. A bar must appear, and vanish again.
#[track_caller]
fn shows_progress(world: &World, command: &str, call: &str, label: &str) {
    let delay = format!("-e{call} -einject={call}:delay_enter=350ms:when=1");
    shows_progress_under(world, command, &delay, label);
}

#[track_caller]
fn shows_progress_under(world: &World, command: &str, delays: &str, label: &str) {
    let script =
        format!("script -qec 'strace -o /dev/null {delays} safebox {command}' ../typescript");
    let mut terminal = world.terminal(&script);
    assert_eq!(terminal.finish(), 0, "{}", terminal.text());
    let written = world.read("../typescript");
    assert!(written.contains(&format!("{label} ")), "{written}");
    assert!(!terminal.text().contains(label), "{}", terminal.text());
}

#[test]
fn a_long_commit_and_a_long_undo_show_progress() {
    let world = World::new();
    world.run("touch a b c").ok();
    shows_progress(&world, "commit", "fchmod", "copying");
    shows_progress(&world, "undo", "fchmod", "restoring");
}

/// Each thread is held up at its first file, and again as it looks at the terminal.
#[test]
fn a_bar_that_two_threads_show_at_once_vanishes_too() {
    let world = World::new();
    world.run("seq 300 | xargs touch").ok();
    let delays = "-f -eutimensat,ioctl -einject=utimensat:delay_enter=350ms:when=1 -einject=ioctl:delay_enter=30ms:when=1..16";
    shows_progress_under(&world, "commit", delays, "copying");
}

#[test]
fn a_long_copy_of_a_box_shows_progress() {
    let world = World::new();
    world.run("touch a b c").ok();
    shows_progress(&world, "fork other", "fchmod", "copying");
    world.sh("safebox fork third").ok().never_says("copying");
}

#[test]
fn keeping_many_installed_files_shows_progress() {
    let world = World::new();
    world.mkdir("../.npm/_cacache");
    world.run("touch a ~/.npm/_cacache/package").ok();
    shows_progress(&world, "commit", "utimensat", "keeping installs");
}

#[test]
fn a_long_copy_of_the_project_shows_progress() {
    let world = World::with("touch a b c");
    let run = "run --isolation landlock -- true </dev/null";
    shows_progress(&world, run, "fchmod", "copying the project");
}
