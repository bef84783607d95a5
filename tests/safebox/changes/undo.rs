//! `undo`, `log`, and the bounds on their records.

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
