//! `commit -p`.

use super::{assert_has, numbers, pending};
use crate::harness::{Outcome, World};

/// Three hunks in `a`, the first of which splits in two, and a new file `b`.
fn edited() -> World {
    let world = World::new();
    world.write("a", numbers(&[]));
    world
        .run("sed -i 's/^2$/two/; s/^4$/four/; s/^15$/fifteen/; s/^28$/late/' a; echo new > b")
        .ok();
    world
}

fn answer(world: &World, answers: &str) -> Outcome {
    world.sh(&format!("printf '%s\\n' {answers} | safebox commit -p"))
}

#[test]
fn chosen_hunks_reach_the_host_and_the_rest_stays_pending() {
    let world = edited();
    answer(&world, "s n y n y n").ok();
    assert_eq!(world.read("a"), numbers(&[(4, "four"), (28, "late")]));
    assert_eq!(pending(&world), ["a", "b"]);
    world
        .sh("safebox diff a | grep '^[-+][^-+]'")
        .ok()
        .prints("-2\n+two\n-15\n+fifteen\n");
    world.safebox(&["commit"]).ok();
    assert_eq!(
        world.read("a"),
        numbers(&[(2, "two"), (4, "four"), (15, "fifteen"), (28, "late")])
    );
    assert!(pending(&world).is_empty());
}

#[test]
fn the_rest_of_a_file_can_be_taken_or_left_at_once() {
    let world = edited();
    answer(&world, "d y").ok();
    assert_eq!(
        (world.read("a"), world.read("b")),
        (numbers(&[]), "new\n".to_owned())
    );
    let output = answer(&world, "what n a").ok().stdout;
    assert_has(&output, "s  split this");
    assert_eq!(world.read("a"), numbers(&[(15, "fifteen"), (28, "late")]));
}

#[test]
fn quitting_or_the_end_of_input_commits_only_what_was_chosen() {
    for answers in ["y q y y", "y"] {
        let world = edited();
        answer(&world, answers).ok();
        assert_eq!(world.read("a"), numbers(&[(2, "two"), (4, "four")]));
        assert!(!world.exists("b"));
    }
    let world = edited();
    world.safebox(&["commit", "-p"]).ok();
    assert_eq!(world.read("a"), numbers(&[]));
}

#[test]
fn yes_to_everything_accepts_nothing_that_is_held() {
    let world = World::new();
    world.run("echo x > .envrc; echo y > plain").ok();
    answer(&world, "y y y").exits(4);
    assert_eq!(pending(&world), [".envrc"]);
}

#[test]
fn a_file_that_changes_while_the_question_waits_is_not_committed() {
    let world = World::new();
    world.run("echo shown > a; echo shown > b").ok();
    let mut terminal = world.terminal("safebox commit -p");
    terminal.press("y\n");
    terminal.wait_for("Commit b");
    world.run("echo swapped > a").ok();
    terminal.press("y\n");
    assert_eq!(terminal.finish(), 4, "{}", terminal.text());
    assert_eq!(
        (world.exists("a"), world.read("b")),
        (false, "shown\n".to_owned())
    );
    world.safebox(&["cat", "a"]).ok().prints("swapped\n");
}
