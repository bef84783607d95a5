//! A box that is a snapshot.

use super::{WORDS, comes_to_print, repository};
use crate::harness::World;

const LOOK: &str = "find . -path ./.git -prune -o -printf '%p %y %m %l\\n' | sort; \
    find . -path ./.git -prune -o -type f -print | sort | xargs cksum; git status -s; git log --all --format=%s";
const UPHEAVAL: &str = "sed -i 20s/.*/HOST/ f; echo HOST >> g; rm h; chmod 700 d/x; rm -r d/sub; \
    ln -sfn g link; mkdir -p n/ew; echo 1 > n/ew/file; printf '\\0\\2' > binary; git add -A; git commit -qm host";

fn project() -> World {
    let world = repository();
    let more = "mkdir -p d/sub; echo 1 | tee d/x > d/sub/y; ln -s f link; printf '\\0\\1' > binary";
    world
        .sh(&format!("{more}; git add -A; git commit -qm more"))
        .ok();
    world
}

#[test]
fn it_keeps_the_project_as_it_was_until_it_is_synced() {
    for is_live in [true, false] {
        let world = project();
        let mut run = world.start(&["--no-follow"]);
        let before = run.sh(&format!("sed -i 1s/.*/BOX/ f; {LOOK}")).ok().stdout;
        if !is_live {
            run.finish().ok();
        }
        world.sh(UPHEAVAL).ok();
        if is_live {
            comes_to_print(&mut run, LOOK, &before);
        }
        let said = world.safebox(&["status"]).ok().stderr;
        assert!(
            said.contains("does not follow the host, and is 1 commit and 8 files behind"),
            "{said}"
        );
        assert_eq!(
            world.safebox(&["status", "--json"]).ok().json()["following"],
            false
        );
        world.run(LOOK).prints(&before);
        assert_eq!(world.changes(), ["modified f"]);

        world.safebox(&["sync", "g"]).ok().says("synced 1 file");
        world.run("grep -h '[A-Z]' f g").prints("BOX\nHOST\n");
        world.safebox(&["sync"]).ok().says("and git's state");
        let synced = world.run(LOOK).ok().stdout;
        world.safebox(&["status"]).ok().says("is not behind");
        world.commit(&[]).ok();
        world.sh(LOOK).prints(&synced);
    }
}

#[test]
fn a_box_with_no_changes_remembers_it_and_can_be_told_to_follow_again() {
    let world = repository();
    world.write("../.config/safebox/config.toml", "[run]\nfollow = false\n");
    world.run("true").ok();
    world
        .sh("rm ../.config/safebox/config.toml; echo HOST >> f")
        .ok();
    world.run("tail -1 f").prints("30\n");
    world.run_with(&["--follow"], "tail -1 f").prints("HOST\n");
    world.sh("echo MORE >> f").ok();
    world.run("tail -1 f").prints("MORE\n");
}

#[test]
fn its_commit_merges_with_what_it_never_saw() {
    let world = repository();
    world.run_with(&["--no-follow"], "true").ok();
    world.sh("sed -i 20s/.*/HOST/ f; rm g").ok();
    world.run("sed -i 1s/.*/BOX/ f; test -e g").ok();
    world.commit(&[]).ok().says("committed 1 change, 1 merged");
    world
        .sh(&format!("{WORDS}; ls"))
        .prints("BOX\nHOST\nf\nh\n");
}

#[test]
fn committing_another_box_never_shows_in_it() {
    let world = project();
    let mut run = world.start(&["--no-follow", "--box", "still"]);
    let look = "cat f g h d/sub/y; ls . d; cat .git/refs/heads/main";
    run.sh(&format!("({look}) > $SCRATCH/before; touch $SCRATCH/disturbed
        while test ! -e $SCRATCH/stop; do ({look}) 2>&1 | diff $SCRATCH/before - >> $SCRATCH/disturbed; done &")).ok();
    world.run(UPHEAVAL).ok();
    world.commit(&[]).ok();
    world.sh("git log -1 --format=%s").prints("host\n");
    run.sh(&format!(
        "touch $SCRATCH/stop; wait; ({look}) | cmp - $SCRATCH/before; cat $SCRATCH/disturbed"
    ))
    .prints("");
    run.sh("mkdir n; echo own > n/own; ls n; git status -s")
        .prints("own\n?? n/\n");
    assert_eq!(world.all_changes(&["--box", "still"]), ["added n/own"]);
}
