//! `undo`, `log`, and the bounds on their records.

use super::git_soundness::{FSCK, PRUNE, repository};
use crate::harness::World;

const RECORDS: &str = "ls -d ~/.local/state/safebox/history/*/*/ 2>/dev/null | wc -l";

#[test]
fn the_very_files_come_back() {
    let world = World::with("echo 1 > f; ln f linked; echo 1 > gone; chmod 4755 gone");
    let look = "stat -c '%n %i %a %y' f gone";
    let before = world.sh(look).stdout;
    world.run("echo 2 > f; rm gone").ok();
    world.commit(&[]).ok();
    world.safebox(&["undo"]).ok();
    world.sh(look).prints(&before);
    world.safebox(&["undo"]).exits(1).says("no commit to undo");
}

#[test]
fn later_edits_are_not_overwritten() {
    let world = World::with("echo 1 > a; echo 1 > b; echo 1 > gone");
    world
        .run("echo 2 > a; echo 2 > b; rm gone; mkdir d; echo 2 > d/new")
        .ok();
    world.commit(&[]).ok();
    world.sh("cp -p a ../a; echo 3 > a; touch -r ../a a; echo host > gone; echo host > d/host; cp b c; mv c b").ok();
    let edited = world.snapshot();
    world
        .safebox(&["undo"])
        .exits(1)
        .says("2 paths changed after the commit\n  a\n  gone");
    assert_eq!((world.snapshot(), world.changes()), (edited, vec![]));
    world.safebox(&["undo", "--keep-edits"]).exits(4);
    world.sh("cat a b gone d/*").prints("3\n1\nhost\nhost\n");
    assert_eq!(world.changes(), ["modified b", "added d/new"]);
}

#[test]
fn work_built_on_a_commit_stays_on_top_when_it_is_undone() {
    let world = World::with("echo 1 > f; mkdir d; echo 1 > d/a; echo 2 > d/b");
    world.run("echo 2 >> f; echo new > new; rm d/a").ok();
    world.commit(&[]).ok();
    world.run("echo 3 >> f; rm -r new d").ok();
    world.safebox(&["undo"]).ok();
    assert_eq!(
        world.changes(),
        ["deleted d/a", "deleted d/b", "modified f"]
    );
    world
        .sh("cat f; safebox commit; ls; cat f")
        .ok()
        .prints("1\nf\n1\n2\n3\n");
}

#[test]
fn a_settled_conflict_comes_back_with_its_base() {
    for take in ["box", "host", "markers"] {
        let world = World::with("seq 20 > f");
        world.run("sed -i '5s/.*/BOX/; 15s/.*/FAR/' f").ok();
        world.sh("sed -i 5s/.*/HOST/ f").ok();
        world.commit(&["--take", take]).ok();
        world.safebox(&["undo"]).ok();
        world.commit(&[]).exits(4).says("changed the same lines");
        world.sh("sed -i '5s/.*/5/; 10s/.*/HOST/' f").ok();
        world.commit(&[]).ok();
        world.sh("grep '[A-Z]' f").prints("BOX\nHOST\nFAR\n");
    }
}

#[test]
fn a_settled_rename_comes_back_as_one_conflict() {
    let world = World::with("seq 20 > f");
    world.run("mv f g; echo box >> g").ok();
    world.sh("echo host >> f").ok();
    world.commit(&["--take", "box"]).ok();
    world.safebox(&["undo"]).ok();
    assert_eq!(world.changes(), ["renamed f -> g (conflict)"]);
}

#[test]
fn a_git_status_on_the_host_does_not_stand_in_the_way() {
    let world = World::with("echo 1 > f");
    world.git_init();
    world.run("echo 2 > f; git commit -qam second").ok();
    world.sh("safebox commit; git status -s; safebox undo; git fsck --no-dangling; git log --format=%s; git status -s").ok().prints("start\n");
    world
        .run("git log --format=%s; git status -s")
        .prints("second\nstart\n");
}

#[test]
fn the_log_lists_runs_commits_and_undos_newest_first() {
    let world = World::with("true");
    world.safebox(&["run", "--", "touch", "a\x1bb"]).ok();
    world.commit(&[]).ok();
    world.safebox(&["undo"]).ok();
    world.safebox(&["run", "--", "false"]).exits(1);
    let log = world.safebox(&["log"]).ok().stdout;
    let lines: Vec<_> = log
        .lines()
        .map(|line| line.split_once("ago  ").unwrap().1)
        .collect();
    let expected = [
        "run     false  (exit 1)",
        "undo    1 change",
        "commit  1 change  (undone)",
        r"run     touch $'a\x1bb'  (exit 0)",
    ];
    assert_eq!(lines, expected);
}

#[test]
fn records_are_bounded_in_number_and_size_and_gc_clears_them() {
    let world = World::with("truncate -s 600M big1 big2");
    world
        .sh("for n in {1..23}; do safebox run -q -- touch $n; safebox commit; done")
        .ok();
    world.sh(RECORDS).prints("20\n");
    world
        .sh("for n in 1 2; do safebox run -q -- rm big$n; safebox commit; done")
        .ok();
    world.sh(RECORDS).prints("1\n");
    world.safebox(&["gc"]).ok().says("1 undo record");
    world.sh(RECORDS).prints("0\n");
}

#[test]
fn a_record_of_a_newer_format_is_refused() {
    let world = World::with("true");
    world.run("touch f").ok();
    world.commit(&[]).ok();
    world
        .sh("printf 'safebox\\011' | tee ~/.local/state/safebox/history/*/*/journal")
        .ok();
    world.safebox(&["undo"]).exits(1).says("has format 9");
    assert!(world.exists("f"));
}

#[test]
fn the_projects_last_commit_is_undone_whichever_box_it_came_from() {
    let world = World::with("true");
    world.sh("safebox run -q -- touch a; safebox run -q --box b -- touch b; safebox commit; safebox commit --box b").ok();
    let log = world.safebox(&["log"]).ok().stdout;
    assert!(
        log.contains("commit  1 change\n") && log.contains("commit  1 change from box b\n"),
        "{log}"
    );
    world.safebox(&["undo"]).ok().says("from box b");
    world.sh("ls").prints("a\n");
    world.commit(&["--box", "b"]).ok();
    world
        .safebox(&["undo", "--box", "default"])
        .ok()
        .says("from box default");
    world.sh("ls").prints("b\n");
}

#[test]
fn refs_that_git_has_only_packed_are_undone() {
    const STATE: &str = "git fsck --no-dangling; git for-each-ref; git status -sb";
    for before in [
        "true",
        "git gc -q",
        "git config core.splitIndex true; git update-index --split-index",
    ] {
        let world = repository();
        world.sh(&format!("git branch deep/doomed; {before}")).ok();
        let first = world.sh(STATE).ok().stdout;
        world.run("echo 2 > f; git commit -qam second; git branch -qD deep/doomed; git checkout -qb new/one").ok();
        world.commit(&[]).ok();
        let second = world.sh(&format!("git gc -q; {STATE}")).ok().stdout;
        world.safebox(&["undo"]).ok();
        world.sh(STATE).ok().prints(&first);
        world.run(STATE).ok().prints(&second);
        world.commit(&[]).ok();
        world.sh(STATE).ok().prints(&second);
    }
}

#[test]
fn no_ref_goes_back_to_what_git_has_pruned_or_from_under_a_work_tree() {
    for (in_box, on_host, obstacle) in [
        ("git commit -q --amend -am better", PRUNE, "git has pruned"),
        (
            "git branch new",
            "git worktree add -q ../new new",
            "a work tree is on this branch",
        ),
    ] {
        let world = repository();
        world.run(&format!("echo 2 > f; touch file; {in_box}")).ok();
        let refs = world
            .sh(&format!("safebox commit; {on_host}; git for-each-ref"))
            .ok()
            .stdout;
        world.safebox(&["undo"]).exits(1).says(obstacle);
        world.safebox(&["undo", "--keep-edits"]).exits(4);
        world
            .sh(&format!("{FSCK}; test ! -e file; git for-each-ref"))
            .ok()
            .prints(&refs);
    }
}

#[test]
fn a_file_too_large_to_hash_is_committed_again_after_an_undo() {
    let world = World::with("truncate -s 65M big");
    world.run("echo more >> big").ok();
    world
        .sh("safebox commit; safebox undo; safebox commit; tail -c 5 big")
        .ok()
        .prints("more\n");
}

fn undo_killed_midway() -> World {
    let world = World::with("echo 1 | tee a b > c; mkdir ../elsewhere");
    world.run("echo 2 | tee a b > c").ok();
    world.commit(&[]).ok();
    world
        .injecting("renameat2", "signal=KILL", "3", &["undo"])
        .unwrap();
    world
}

#[test]
fn a_killed_undo_finishes_around_later_edits() {
    let world = undo_killed_midway();
    world
        .sh("echo host | tee a > c; cd ../elsewhere; safebox status")
        .ok()
        .never_says("undo");
    world
        .safebox(&["log"])
        .ok()
        .says("finished an interrupted undo")
        .says("kept as edited: a");
    world.sh("cat a b c").prints("host\n1\nhost\n");
    assert_eq!(world.changes(), ["modified b", "modified c (conflict)"]);
    world.commit(&["b"]).ok();
}

#[test]
fn a_journal_that_cannot_be_finished_is_set_aside_and_blocks_nothing() {
    for damage in [
        "echo junk > journal",
        "rm header",
        "rm -r slots",
        "echo junk > outcome",
        "echo junk > guards",
    ] {
        let world = undo_killed_midway();
        world
            .sh(&format!("cd ~/.local/state/safebox/journal/*; {damage}"))
            .ok();
        world
            .sh("cd ../elsewhere; safebox status")
            .ok()
            .never_says("warning");
        world
            .safebox(&["status"])
            .ok()
            .says("cannot be finished")
            .says("safebox/unfinished/");
        world.run("touch new").ok().never_says("warning");
        world
            .sh("safebox commit; safebox undo; safebox undo --keep-edits || cat a b c")
            .ok()
            .prints("1\n1\n1\n");
    }
}
