//! The user and a live run take turns on one file.

use super::{WORDS, play_in, repository};
use crate::harness::World;

fn play(turns: &[&str]) -> World {
    let world = repository();
    play_in(&world, turns).finish().ok();
    world
}

#[track_caller]
fn commits(turns: &[&str], check: &str, expected: &str) {
    let world = play(turns);
    world.commit(&[]).ok();
    world.sh(check).prints(expected);
}

#[track_caller]
fn holds(turns: &[&str], change: &str, reason: &str) -> World {
    let world = play(turns);
    assert_eq!(world.changes(), [format!("{change} (conflict)")]);
    let before = world.snapshot();
    world.commit(&[]).exits(4).says(reason);
    assert_eq!(world.snapshot(), before);
    world
}

const UNDOES: &str = "undoes an edit that the host made";

#[test]
fn an_edit_that_the_host_took_back_stays_gone() {
    let turns = [
        "host: echo DEBUG >> f",
        "in: sed -i 1s/.*/BOX/ f",
        "host: git checkout -q f",
    ];
    commits(&turns, WORDS, "BOX\n");
    let turns = ["host: echo notes > n", "in: echo box >> n", "host: rm n"];
    holds(&turns, "added n", "the host deleted it");
}

#[test]
fn undoing_the_hosts_edit_is_held() {
    holds(
        &["host: echo DEBUG >> f", "in: sed -i /DEBUG/d f"],
        "modified f",
        UNDOES,
    );
    holds(
        &["host: echo DEBUG >> f", "in: git checkout -- ."],
        "modified f",
        UNDOES,
    );
    holds(&["host: chmod +x f", "in: chmod -x f"], "mode f", UNDOES);
    holds(&["host: echo tmp > n", "in: rm n"], "deleted n", UNDOES);
    holds(&["host: rm f", "in: seq 30 > f"], "added f", UNDOES);
    holds(
        &["host: mkdir d; echo tmp > d/n", "in: rm -r d"],
        "deleted d/n",
        UNDOES,
    );
}

#[test]
fn the_run_builds_on_what_the_host_wrote() {
    commits(
        &["host: seq 20 > n", "in: sed -i 10s/.*/BOX/ n"],
        "sed -n 9,10p n",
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
    commits(&["host: touch n", "in: echo BOX >> n"], "cat n", "BOX\n");
    commits(
        &["host: echo HOST >> f", "in: echo BOX >> f"],
        WORDS,
        "HOST\nBOX\n",
    );
    let turns = [
        "host: echo ONE >> f",
        "in: sed -i 1s/.*/BOX/ f",
        "host: echo TWO >> f",
    ];
    commits(&turns, WORDS, "BOX\nONE\nTWO\n");
}

#[test]
fn a_line_that_the_run_has_read_may_be_replaced_and_is_marked() {
    for before in ["in: true", "in: sed -i 1s/.*/one/ f"] {
        for (save, other) in [
            ("echo TODO >> f", "true"),
            ("sed -i '9a TODO' f", "touch other; rm other"),
        ] {
            let (save, other) = (format!("host: {save}"), format!("host: {other}"));
            let world = play(&[before, &save, &other, "in: sed -i s/TODO/DONE/ f"]);
            let status = world.safebox(&["status"]).ok().stdout;
            assert!(
                status.contains("replaces lines that you edited"),
                "{status}"
            );
            world.commit(&[]).ok();
            world.sh(WORDS).prints("DONE\n");
        }
    }
    let edit = "host: sed -i 5s/.*/HOST/ f";
    commits(&[edit, "joined: sed -i 5s/.*/BOX/ f"], WORDS, "BOX\n");
}

#[test]
fn text_that_was_read_before_the_hosts_edit_is_merged_from_what_was_read() {
    let (read, edit) = ("in: cp f $SCRATCH/f", "host: sed -i 5s/.*/HOST/ f");
    commits(
        &[read, edit, "in: sed 20s/.*/BOX/ $SCRATCH/f > f"],
        WORDS,
        "HOST\nBOX\n",
    );
    let by_rename = "in: sed 20s/.*/BOX/ $SCRATCH/f > t; mv t f";
    commits(&[read, edit, by_rename], WORDS, "HOST\nBOX\n");
    let same_line = [
        read,
        edit,
        "joined: true",
        "in: sed 5s/.*/BOX/ $SCRATCH/f > f; cat f",
    ];
    let world = holds(&same_line, "modified f", "the same lines");
    world.commit(&["--take", "markers"]).ok();
    world.sh("sed -n 4,6p f").prints("4\n<<<<<<< host\nHOST\n");
    holds(
        &["host: echo host > n", "in: echo box > n"],
        "modified n",
        "added it too",
    );
    holds(
        &[read, edit, "in: cat f; sed 20s/.*/BOX/ $SCRATCH/f > f"],
        "modified f",
        UNDOES,
    );
}

#[test]
fn text_from_before_a_commit_still_keeps_the_hosts_edit() {
    let turns = [
        "in: sed 20s/.*/ONE/ f > $SCRATCH/f",
        "host: sed -i 5s/.*/HOST/ f",
        "in: cat $SCRATCH/f > f",
        "host: safebox commit",
        "in: sed 25s/.*/TWO/ $SCRATCH/f > f",
    ];
    commits(&turns, WORDS, "HOST\nONE\nTWO\n");
}

#[test]
fn a_file_that_was_read_during_a_stash_does_not_cost_the_uncommitted_line() {
    for pause in ["0", "0.1"] {
        let world = repository();
        world.sh("sed -i 5s/.*/MINE/ f").ok();
        let mut run = world.start_scanned(&[]);
        world.sh("git stash -q").ok();
        run.sh("sed 20s/.*/BOX/ f > $SCRATCH/f").ok();
        world.sh(&format!("sleep {pause}; git stash pop -q")).ok();
        run.sh("cat $SCRATCH/f > f").ok();
        run.finish().ok();
        let is_applied = world.commit(&[]).status == 0;
        world
            .sh(WORDS)
            .prints(if is_applied { "MINE\nBOX\n" } else { "MINE\n" });
        assert!(world.run("cat f").stdout.contains("BOX"));
    }
}

#[test]
fn a_version_that_came_and_went_unseen_makes_a_hold() {
    let world = repository();
    let mut run = world.start_scanned(&[]);
    run.signal(rustix::process::Signal::STOP);
    world.sh("cp f ../f; sed 5d ../f > f").ok();
    run.sh("sed 20s/.*/BOX/ f > $SCRATCH/f").ok();
    world.sh("cat ../f > f").ok();
    run.signal(rustix::process::Signal::CONT);
    world.catch_up(&[]);
    run.sh("cat $SCRATCH/f > f").ok();
    run.finish().ok();
    world.commit(&[]).exits(4);
    world.sh("seq 30 | cmp - f").ok();
}

#[test]
fn looking_at_a_live_box_decides_no_base() {
    for look in ["look: safebox status", "look: safebox commit other"] {
        let world = play(&[
            "in: cp f $SCRATCH/f; touch other",
            "host: sed -i 5s/.*/HOST/ f",
            "in: sed -i 10s/.*/ONE/ f",
            look,
            "in: sed 20s/.*/BOX/ $SCRATCH/f > f",
        ]);
        world.commit(&[]).exits(4);
        world.sh(WORDS).prints("HOST\n");
    }
    let turns = [
        "host: echo HOST >> f",
        "in: sed 1s/.*/BOX/ f > $SCRATCH/f; : > f",
        "look: safebox status",
        "in: cat $SCRATCH/f > f",
    ];
    commits(&turns, WORDS, "BOX\nHOST\n");
}

#[test]
fn saving_the_same_bytes_does_not_age_an_edit() {
    let mut turns = vec![
        "host: printf '%s\\n' ONE TWO BUG FOUR >> f",
        "in: cp f $SCRATCH/f",
        "host: sed -i s/BUG/FIXED/ f",
    ];
    turns.extend(["host: touch f"; 9]);
    turns.push("in: sed 1s/.*/BOX/ $SCRATCH/f > f");
    commits(&turns, WORDS, "BOX\nONE\nTWO\nFIXED\nFOUR\n");
    commits(&["in: echo BOX >> f", "host: touch f"], WORDS, "BOX\n");
}

#[test]
fn renaming_a_version_that_the_host_then_takes_back_follows_the_host() {
    let turns = [
        "host: cp f ../f; sed -i 5d f",
        "in: mv f new",
        "host: cp ../f f",
    ];
    commits(&turns, "seq 30 | cmp - new; ls", "g\nh\nnew\n");
}

#[test]
fn large_files_and_other_line_ends_merge() {
    let world = World::with("seq 30 > f; git init -q; git config core.autocrlf true");
    world.git_init();
    world
        .sh("rm f; git checkout -q f; grep -q $'\\r' f; seq 120000 > big")
        .ok();
    let turns = [
        "in: sed -i 1s/^/BOX/ f big",
        "host: sed -i 25s/^/HOST/ f; sed -i 900s/^/HOST/ big",
    ];
    play_in(&world, &turns).finish().ok();
    world.commit(&[]).ok();
    world
        .sh("grep -h '[A-Z]' f big")
        .prints("BOX1\r\nHOST25\r\nBOX1\nHOST900\n");
}

#[test]
fn a_version_that_a_killed_run_saw_in_passing_makes_a_hold() {
    let world = repository();
    world.sh("sed -i 5s/.*/MINE/ f").ok();
    let mut run = world.start_scanned(&[]);
    run.signal(rustix::process::Signal::STOP);
    world.sh("git stash -q").ok();
    run.sh("sed 20s/.*/BOX/ f > $SCRATCH/f; cat $SCRATCH/f > f")
        .ok();
    world.sh("git stash pop -q").ok();
    run.signal(rustix::process::Signal::KILL);
    run.finish();
    world.commit(&[]).exits(4);
    world.sh(WORDS).prints("MINE\n");
}

#[test]
fn undoing_the_hosts_edit_of_an_ignored_file_is_held_too() {
    for (edit, undoing, change) in [
        ("echo HOST >> local", "seq 30 > local", "modified local"),
        ("rm local", "seq 30 > local", "added local"),
        ("echo HOST > local2", "rm local2", "deleted local2"),
    ] {
        let world = repository();
        world.sh("echo 'local*' > .gitignore; seq 30 > local").ok();
        let turns = [format!("host: {edit}"), format!("in: {undoing}")];
        play_in(&world, &[&turns[0], &turns[1]]).finish().ok();
        assert_eq!(world.changes(), [format!("{change} (conflict)")]);
    }
}

#[test]
fn other_edits_of_an_ignored_file_merge() {
    let (host, own) = ("host: sed -i 1s/.*/HOST/ local", "in: echo BOX >> local");
    for turns in [
        [host, own, "host: true"],
        [host, own, "host: sed -i 1s/HOST/HOST/ local"],
        [own, host, "in: true"],
    ] {
        let world = repository();
        world.sh("echo local > .gitignore; seq 30 > local").ok();
        play_in(&world, &turns).finish().ok();
        world.commit(&[]).ok();
        world.sh("grep '[A-Z]' local").prints("HOST\nBOX\n");
    }
}

#[test]
fn a_file_that_the_box_had_all_along_keeps_its_base_through_unseen_versions() {
    use rustix::process::Signal;
    let passing = "git stash -q; git stash pop -q; sed -i 10s/.*/HOST/ f";
    for ending in [Signal::KILL, Signal::CONT] {
        let world = repository();
        world.sh("sed -i 5s/.*/MINE/ f").ok();
        // A file's birth is known only to a tick of the clock.
        let mut run = play_in(
            &world,
            &["in: sed -i 20s/.*/BOX/ f; sleep .05", "host: touch f"],
        );
        if ending == Signal::CONT {
            run.sh("cp f $SCRATCH/f").ok();
        }
        run.signal(Signal::STOP);
        world.sh(passing).ok();
        if ending == Signal::CONT {
            run.sh("rm f; cp $SCRATCH/f f").ok();
        }
        run.signal(ending);
        run.finish();
        world.commit(&[]).ok();
        world.sh(WORDS).prints("MINE\nHOST\nBOX\n");
    }
}

#[test]
fn keeping_out_a_file_that_was_seen_half_saved_undoes_nothing() {
    let world = repository();
    let turns = [
        "in: git checkout -qb feat; echo BOX >> f; git commit -qam box",
        "host: exec 3>>g; echo HOST >&3; safebox status; git commit -qam host; exec 3>&-",
    ];
    let mut run = play_in(&world, &turns);
    super::comes_to_print(&mut run, "git status -s", "");
    run.finish().ok();
    assert!(
        !world.changes().iter().any(|it| it.contains(" g")),
        "{:?}",
        world.changes()
    );
}
