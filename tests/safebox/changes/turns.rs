//! The user and a live run take turns on one file.

use crate::harness::{World, wait_until};

/// `host: SCRIPT` and `in: SCRIPT` in turn, in a repository where `f` has 30 lines. The run is
/// shown each of the host's edits before the next turn.
fn play(turns: &[&str]) -> World {
    let world = World::with("seq 30 > f; mkdir last; echo witnessed > last/seen");
    world.git_init();
    let mut run = world.start(&[]);
    world.wait_for_witness("witnessed");
    for (number, turn) in turns.iter().enumerate() {
        match turn.split_once(": ").unwrap() {
            ("in", script) => run.sh(script).ok(),
            ("look", arguments) => world.sh(&format!("safebox {arguments}")).ok(),
            ("joined", script) => world.run(script).ok(),
            (_, script) => world.sh(script).ok(),
        };
        if turn.starts_with("host") {
            wait_for_chronicle(&world, &format!("turn-{number}"));
        }
    }
    run.finish().ok();
    world
}

/// Edits are recorded in order, so this waits for a later one. It takes two, since the first
/// round does not list deletions, and may overlap an edit.
fn wait_for_chronicle(world: &World, mark: &str) {
    for mark in [format!("{mark}-a"), format!("{mark}-b")] {
        world.write("last/mark", &mark);
        let search = format!(
            "grep -rqsF --include='*.chronicle-*' {mark} {}",
            world.memory.display()
        );
        wait_until("the edit is recorded", || world.sh(&search).status == 0);
    }
}

fn commits(turns: &[&str], check: &str, expected: &str) {
    let world = play(turns);
    world.commit(&[]).ok();
    world.sh(check).prints(expected);
}

fn holds(turns: &[&str], change: &str) -> World {
    let world = play(turns);
    assert_eq!(world.changes(), [format!("{change} (conflict)")]);
    let before = world.snapshot();
    world.commit(&[]).exits(4);
    assert_eq!(world.snapshot(), before);
    world
}

const WORDS: &str = "grep -h '[A-Z]' f";

#[test]
fn an_edit_that_the_host_took_back_stays_gone() {
    let turns = [
        "host: echo DEBUG >> f",
        "in: sed -i 1s/.*/BOX/ f",
        "host: git checkout -q f",
    ];
    commits(&turns, WORDS, "BOX\n");
    holds(
        &["host: echo notes > h", "in: echo box >> h", "host: rm h"],
        "added h",
    );
}

#[test]
fn undoing_the_hosts_edit_is_a_change() {
    holds(
        &["host: echo DEBUG >> f", "in: sed -i /DEBUG/d f"],
        "modified f",
    );
    holds(&["host: echo tmp > h", "in: rm h"], "deleted h");
    holds(&["host: rm f", "in: seq 30 > f"], "added f");
    holds(
        &["host: mkdir d; echo tmp > d/h", "in: rm -r d"],
        "deleted d/h",
    );
}

#[test]
fn the_run_builds_on_what_the_host_wrote() {
    commits(
        &["host: seq 20 > h", "in: sed -i 10s/.*/BOX/ h"],
        "sed -n 9,10p h",
        "9\nBOX\n",
    );
    commits(
        &["host: sed -i 5s/.*/HOST/ f", "in: sed -i 6s/.*/BOX/ f"],
        WORDS,
        "HOST\nBOX\n",
    );
    commits(
        &["host: sed -i 5d f", "in: sed -i 5s/.*/BOX/ f"],
        "sed -n 4,6p f",
        "4\nBOX\n7\n",
    );
    commits(&["host: touch h", "in: echo BOX >> h"], "cat h", "BOX\n");
    let turns = [
        "host: echo ONE >> f",
        "in: sed -i 1s/.*/BOX/ f",
        "host: echo TWO >> f",
    ];
    commits(&turns, WORDS, "BOX\nONE\nTWO\n");
}

#[test]
fn an_edit_beneath_the_runs_own_copy_is_merged() {
    let turns = [
        "in: sed -i 1s/.*/ONE/ f",
        "host: echo HOST >> f",
        "in: sed -i 2s/.*/TWO/ f",
    ];
    commits(&turns, WORDS, "ONE\nTWO\nHOST\n");
}

#[test]
fn text_that_was_read_before_the_hosts_edit_does_not_replace_it() {
    let turns = [
        "in: cp f /tmp/f",
        "host: sed -i 5s/.*/HOST/ f",
        "in: sed 20s/.*/BOX/ /tmp/f > f",
    ];
    holds(&turns, "modified f");
    holds(&["host: echo host > h", "in: echo box > h"], "modified h");
    let turns = [
        "in: cp f /tmp/f",
        r"host: printf '\nhost() {\n}\n' >> f",
        r"in: printf '\nbox() {\n}\n' | cat /tmp/f - > f",
    ];
    holds(&turns, "modified f");
}

#[test]
fn looking_at_a_live_box_decides_no_base() {
    for look in ["look: status", "look: commit other"] {
        let world = play(&[
            "in: cp f /tmp/f; touch other",
            "host: sed -i 5s/.*/HOST/ f",
            "in: sed -i 10s/.*/ONE/ f",
            look,
            "in: sed 20s/.*/BOX/ /tmp/f > f",
        ]);
        world.commit(&[]).exits(4);
        world.sh(WORDS).prints("HOST\n");
    }
    let turns = [
        "host: echo HOST >> f",
        "in: sed 1s/.*/BOX/ f > /tmp/f; : > f",
        "look: status",
        "in: cat /tmp/f > f",
    ];
    commits(&turns, WORDS, "BOX\nHOST\n");
}

#[test]
fn saving_the_same_bytes_does_not_age_an_edit() {
    let mut turns = vec![
        "host: printf '%s\\n' ONE TWO BUG FOUR >> f",
        "in: cp f /tmp/f",
        "host: sed -i s/BUG/FIXED/ f",
    ];
    turns.extend(["host: touch f"; 9]);
    turns.push("in: sed 1s/.*/BOX/ /tmp/f > f");
    holds(&turns, "modified f");
}

#[test]
fn a_file_that_the_host_only_touches_is_no_conflict() {
    let world = World::with("seq 30 > f; mkdir last; echo witnessed > last/seen");
    let mut run = world.start(&[]);
    world.wait_for_witness("witnessed");
    run.sh("echo BOX >> f").ok();
    world.sh("touch f").ok();
    run.finish().ok();
    world.commit(&[]).ok();
    world.sh(WORDS).prints("BOX\n");
}

#[test]
fn renaming_a_version_that_the_host_then_takes_back_is_held() {
    let world = play(&[
        "host: cp f ../f; sed -i 5d f",
        "in: mv f g",
        "host: cp ../f f",
    ]);
    world.commit(&[]).exits(4);
    world.sh("seq 30 | cmp - f").ok();
}

#[test]
fn only_a_run_that_began_after_an_edit_may_replace_it() {
    let edit = "host: sed -i 5s/.*/HOST/ f";
    commits(&[edit, "joined: sed -i 5s/.*/BOX/ f"], WORDS, "BOX\n");
    let world = holds(
        &[edit, "joined: true", "in: sed -i 5s/.*/BOX/ f"],
        "modified f",
    );
    world.commit(&["--take", "markers"]).ok();
    world.sh("sed -n 4,6p f").prints("4\n<<<<<<< host\nHOST\n");
}

#[test]
fn a_commit_on_top_of_the_hosts_arrives() {
    let turns = [
        "host: echo HOST >> f; git commit -qm host f",
        "in: echo BOX >> f; git commit -qm box f",
    ];
    let check = "git fsck --no-dangling; git status -s f; git log -2 --format=%s";
    commits(&turns, check, "box\nhost\n");
}

#[test]
fn a_commit_from_an_index_older_than_the_hosts_commit_is_held() {
    let world = play(&[
        "in: touch f; git status",
        "host: echo 1 > g; git add g; git commit -qm host",
        "in: git commit -qm box",
    ]);
    world.commit(&[]).exits(4);
    world.sh("git log -1 --format=%s").prints("host\n");
}

#[test]
fn a_later_runs_commit_from_a_stale_index_is_held() {
    let world = World::with("echo 1 > f");
    world.git_init();
    world.run("touch f; git status; git tag pending").ok();
    world.sh("echo 1 > g; git add g; git commit -qm host").ok();
    world.run("git commit -qm box").ok();
    world.commit(&[]).exits(4).says("refs/safebox/");
    world.sh("git log -1 --format=%s").prints("host\n");
}

#[test]
fn a_commit_that_would_drop_or_undo_the_hosts_is_held() {
    let host = "host: sed -i 20s/.*/HOST/ f; git commit -qm host f";
    for turns in [
        ["in: sed -i 1s/.*/BOX/ f", host, "in: git commit -qm box f"],
        ["in: touch f", host, "in: git commit -qm box f"],
        [
            "in: git tag old",
            host,
            "in: git reset -q --soft old; git commit -qm box",
        ],
        [
            "in: touch f; git status",
            host,
            "in: git checkout -qb new; git commit -qm box",
        ],
    ] {
        let world = play(&turns);
        world.commit(&[]).exits(4).says("refs/safebox/");
        world.sh("git log -1 --format=%s").prints("host\n");
    }
}

#[test]
fn a_later_runs_commit_of_a_stale_file_is_held_only_if_the_host_committed_too() {
    for (host, status, last) in [("git commit -qam host", 4, "host\n"), ("true", 0, "box\n")] {
        let world = World::with("seq 30 > f");
        world.git_init();
        world.run("sed -i 1s/.*/BOX/ f").ok();
        world.sh(&format!("sed -i 20s/.*/HOST/ f; {host}")).ok();
        world.run("git commit -qam box").ok();
        world.commit(&[]).exits(status);
        world.sh("git log -1 --format=%s").prints(last);
        world.sh(WORDS).prints("BOX\nHOST\n");
    }
}

#[test]
fn a_stash_that_the_host_made_during_the_run_stays() {
    for drop in ["in: git stash clear", "in: git stash drop -q stash@{1}"] {
        let stash = "host: echo HOST >> f; git stash -q; echo MORE >> f; git stash -q";
        let world = play(&[stash, drop]);
        world.commit(&[]);
        world.sh("git stash list | wc -l").prints("2\n");
    }
}

#[test]
fn git_supplies_the_base_of_a_large_file_in_a_small_project() {
    let world = World::with("seq 100000 > f; touch -d @9 f");
    world.git_init();
    let mut run = world.start(&[]);
    world.wait_for_witness(world.sh("git rev-parse HEAD:f").stdout.trim());
    run.sh("echo BOX >> f").ok();
    world.sh("sed -i 1s/.*/HOST/ f").ok();
    run.finish().ok();
    world.commit(&[]).ok();
    world.sh(WORDS).prints("HOST\nBOX\n");
}
