//! `review`, through a real pty.

use super::{assert_has, assert_lacks, numbers, pending};
use crate::harness::{Terminal, World};

fn edited() -> World {
    let world = World::new();
    world.write("a", numbers(&[]));
    world.write("gone", "precious\n");
    world
        .run("sed -i 's/^2$/two/; s/^4$/four/; s/^28$/late/' a; echo new > b; rm gone")
        .ok();
    world
}

pub fn open(world: &World) -> Terminal {
    let terminal = world.terminal("exec safebox review");
    terminal.wait_for("q quit");
    terminal
}

#[track_caller]
pub fn end_with(mut terminal: Terminal, keys: &str, status: i32) -> String {
    terminal.press(keys);
    assert_eq!(terminal.finish(), status, "{}", terminal.text());
    assert!(!terminal.screen().alternate_screen() && !terminal.screen().hide_cursor());
    terminal.text()
}

#[test]
fn the_list_stands_beside_the_diff_and_quitting_changes_nothing() {
    let world = edited();
    let mut terminal = open(&world);
    let screen = terminal.text();
    for part in [
        "3 kept",
        ">[x] M a ",
        " [x] A b ",
        " [x] D gone ",
        "+two",
        "+late",
    ] {
        assert_has(&screen, part);
    }
    terminal.press("jj ");
    terminal.wait_for("2 kept, 1 dropped");
    terminal.wait_for("-precious");
    terminal.press("q");
    terminal.wait_for("Quit, and forget 1 choice?");
    end_with(terminal, "q", 0);
    assert_eq!(pending(&world), ["a", "b", "gone"]);
    assert_eq!(world.read("a"), numbers(&[]));
}

#[test]
fn kept_files_and_hunks_are_committed_and_dropped_ones_stay_in_the_box() {
    let world = edited();
    end_with(open(&world), "\rsnyyyncy", 0);
    assert_eq!(world.read("a"), numbers(&[(4, "four"), (28, "late")]));
    assert_eq!(world.read("b") + &world.read("gone"), "new\nprecious\n");
    assert_eq!(pending(&world), ["a", "gone"]);
}

#[test]
fn dropped_changes_can_be_discarded() {
    let world = edited();
    assert_has(
        &end_with(open(&world), "\rynnycD", 0),
        "discarded 2 changes",
    );
    assert_eq!(world.read("a"), numbers(&[(2, "two"), (4, "four")]));
    assert!(!world.exists("b") && !world.exists("gone"));
    assert!(pending(&world).is_empty());
}

#[test]
fn what_a_run_does_during_the_review_is_neither_committed_nor_discarded() {
    let world = edited();
    let mut terminal = open(&world);
    terminal.press("yny");
    terminal.wait_for("1 dropped");
    world
        .run("echo unseen >> a; echo unseen >> b; echo unseen > c")
        .ok();
    end_with(terminal, "cD", 4);
    assert_eq!(world.read("a"), numbers(&[]));
    assert_eq!(pending(&world), ["a", "b", "c"]);
    world.safebox(&["cat", "b"]).ok().prints("new\nunseen\n");
}

#[test]
fn escape_leaves_the_question_however_soon_the_next_key_follows() {
    let world = edited();
    end_with(open(&world), "c\x1byq", 0);
    assert_eq!(pending(&world), ["a", "b", "gone"]);
}

#[test]
fn a_repository_is_one_item_and_dropping_a_committed_file_gets_a_note() {
    let world = World::new();
    world.git_init();
    world
        .run("echo a > a; git add a; git commit -qm 'Add a'")
        .ok();
    let mut terminal = open(&world);
    terminal.press("n");
    terminal.wait_for("1 commit on main");
    terminal.press("c");
    terminal.wait_for("The git commits are kept whole");
    end_with(terminal, "xncy", 0);
    world
        .sh("git fsck; git log --format=%s")
        .ok()
        .prints("start\n");
    end_with(open(&world), "cy", 0);
    world
        .sh("git fsck; git status --short; git log --format=%s")
        .ok()
        .prints("Add a\nstart\n");
}

#[test]
fn a_box_that_was_reverted_during_the_review_is_not_committed() {
    let world = edited();
    let terminal = open(&world);
    world.safebox(&["revert", "--yes"]).ok();
    assert_has(&end_with(terminal, "cy", 1), "reverted during the review");
    assert!(world.exists("gone"));
}

#[test]
fn held_paths_stay_held_until_each_is_settled() {
    let world = World::new();
    world
        .sh("for name in x y z; do echo base > $name; done")
        .ok();
    world.git_init();
    world
        .run("echo hook > .envrc; for name in x y z; do echo box > $name; done")
        .ok();
    world
        .sh("for name in x y z; do echo host > $name; done")
        .ok();
    let mut terminal = open(&world);
    terminal.press("Yy");
    terminal.wait_for("Still held");
    end_with(terminal, "cy", 4);
    assert_eq!(pending(&world), [".envrc", "x", "y", "z"]);

    end_with(open(&world), "ajbjhjmcy", 0);
    assert_eq!(
        world.read(".envrc") + &world.read("x") + &world.read("y"),
        "hook\nbox\nhost\n"
    );
    assert_has(&world.read("z"), "<<<<<<<");
    assert!(pending(&world).is_empty());
}

#[test]
fn long_lines_wrap_and_control_characters_stay_text_at_any_size() {
    let world = World::new();
    world
        .run(r"printf '\033[2J日本語%300s\ttail\n' '' > $'a\e[2J'; seq 500 >> a*")
        .ok();
    let mut terminal = open(&world);
    assert_has(&terminal.text(), r"+\x1b[2J日本語");
    assert_has(&terminal.text(), "tail");
    assert_lacks(&terminal.text(), "+500");
    terminal.press("\rG");
    terminal.wait_for("+500");
    for (rows, columns) in [(2, 3), (5, 20), (50, 200)] {
        terminal.resize(rows, columns);
        terminal.press("jk?x\x1b[6~c\t");
    }
    terminal.press("g");
    terminal.wait_for("+40");
    end_with(terminal, "\x03", 0);
}

#[test]
fn a_signal_gives_the_terminal_back() {
    let world = edited();
    let mut terminal = world.terminal("before=$(stty -g); sh -c 'echo $$ > ../pid; exec safebox review'; test $(stty -g) = $before");
    terminal.wait_for("q quit");
    world.sh("kill $(cat ../pid)").ok();
    assert_eq!(terminal.finish(), 0);
    assert!(!terminal.screen().alternate_screen());
    assert_eq!(pending(&world).len(), 3);
}

#[test]
fn without_a_terminal_it_names_the_alternative() {
    World::new()
        .safebox(&["review"])
        .exits(2)
        .says("safebox diff");
}
