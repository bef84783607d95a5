//! Live boxes, named boxes and checkpoints.

use crate::harness::World;

#[test]
fn a_run_loses_nothing_to_a_commit_beneath_it() {
    let world = World::with("seq 20 > f; echo 1 > gone");
    let mut run = world.start(&[]);
    run.sh("exec 3>> f; echo one >&3; rm gone; mkdir d; echo 1 > d/kept; echo 1 > d/temporary")
        .ok();
    world.commit(&[]).ok();
    assert_eq!(world.changes(), [""; 0]);
    world.sh("sed -i s/^1$/host/ f").ok();
    run.sh("echo two >&3; rm d/temporary; echo new > d/new; echo new > new")
        .ok();
    let expected = [
        "added d/new",
        "deleted d/temporary",
        "modified f",
        "added new",
    ];
    assert_eq!(world.changes(), expected);
    for refused in [&["revert", "-y"][..], &["revert", "-y", "f"], &["undo"]] {
        world.safebox(refused).exits(3);
    }
    run.finish().ok();
    assert_eq!(world.changes(), expected);
    world.run("ls d").prints("kept\nnew\n");
    world.commit(&[]).ok();
    world
        .sh("grep '[a-z]' f; ls d")
        .prints("host\none\ntwo\nkept\nnew\n");
}

#[test]
fn deleting_a_directory_that_was_committed_live_spares_what_the_host_put_there() {
    let world = World::with("true");
    let mut run = world.start(&[]);
    run.sh("mkdir d; echo box > d/f").ok();
    world.commit(&[]).ok();
    // This waits for the scan of `d`. A file that came before it would have no base, and be held.
    assert!(world.changes().is_empty());
    run.sh("rm -r d").ok();
    world.sh("echo host > d/mine").ok();
    run.finish().ok();
    world.run("true").ok();
    assert_eq!(world.changes(), ["deleted d/f"]);
}

#[test]
fn what_was_committed_is_pruned_when_the_run_ends() {
    let world = World::with("echo 1 > f");
    let mut run = world.start(&[]);
    run.sh("echo 2 > f").ok();
    world.commit(&[]).ok();
    run.finish().ok();
    world.sh("echo 3 > f").ok();
    world.run("cat f").prints("3\n");
    world
        .sh("echo 2 > f; safebox undo; cat f")
        .ok()
        .prints("1\n");
}

#[test]
fn what_changed_since_the_last_diff_stays_pending() {
    let world = World::with("true");
    let mut run = world.start(&[]);
    run.sh("echo seen > a; echo seen > b").ok();
    world.safebox(&["diff"]).ok();
    run.sh("echo unseen >> a; echo unseen > c").ok();
    world
        .commit(&[])
        .exits(4)
        .says("a: the run has changed it since the last diff");
    assert_eq!(world.changes(), ["added a", "added c"]);
    world.safebox(&["diff", "a"]).ok();
    run.finish().ok();
    world.commit(&[]).exits(4);
    assert_eq!(world.changes(), ["added c"]);
    world.sh("safebox diff > /dev/null; safebox commit").ok();
}

#[test]
fn a_diff_from_before_the_run_binds_only_while_it_is_live() {
    let world = World::with("true");
    world.run("echo seen > a; echo seen > b").ok();
    world.safebox(&["diff"]).ok();
    let mut run = world.start(&[]);
    run.sh("echo unseen >> a; echo unseen > c").ok();
    world.commit(&[]).exits(4).says("since the last diff");
    assert_eq!(world.changes(), ["added a", "added c"]);
    world.sh("echo y | safebox commit -p c").ok();
    assert_eq!(world.changes(), ["added a"]);
    run.finish().ok();
    world.commit(&[]).ok();
    assert_eq!(world.read("a"), "seen\nunseen\n");
}

#[test]
fn a_live_agents_commits_arrive_one_after_another() {
    let world = World::with("echo 0 > f");
    world.git_init();
    let mut run = world.start(&[]);
    for round in 1..4 {
        run.sh(&format!(
            "echo {round} > f; git commit -qam round{round}; git pack-refs --all"
        ))
        .ok();
        world.commit(&[]).ok();
        world
            .sh("git fsck --no-dangling; git status -s; git log -1 --format=%s")
            .ok()
            .prints(&format!("round{round}\n"));
    }
    run.finish().ok();
    assert_eq!(world.all_changes(&[]), [""; 0]);
}

#[test]
fn another_boxs_commit_is_a_host_edit_like_any_other() {
    let world = World::with("seq 20 > f; echo 1 > g");
    world
        .run_with(
            &["--box", "a"],
            "sed -i s/^2$/a/ f; echo a > g; echo a > only",
        )
        .ok();
    world
        .run_with(&["--box", "b"], "sed -i s/^19$/b/ f; echo b > g")
        .ok();
    world
        .safebox(&["--box", "a", "diff", "--against", "b", "--name-status"])
        .prints("M\tf\nM\tg\nA\tonly\n");
    world.commit(&["--box", "a"]).ok();
    world
        .commit(&["--box", "b"])
        .exits(4)
        .says("safebox commit --box b g --take box");
    world.sh("grep -h '[a-z]' f g").prints("a\nb\na\n");
}

#[test]
fn a_checkpoint_is_compared_with_and_returned_to() {
    let world = World::with("seq 20 > f; mkdir d e; echo 1 > d/a; echo 2 > e/b; echo 3 > late");
    world.safebox(&["checkpoint", "empty"]).ok();
    world
        .run("echo first >> f; rm -r d e; mkdir e; mkfifo e/pipe")
        .ok();
    world.safebox(&["checkpoint", "one"]).ok();
    world
        .safebox(&["checkpoint", "one"])
        .exits(1)
        .says("already");
    let then = world.changes();
    world.run("echo second >> f; rm late; echo new > new").ok();
    world
        .safebox(&["diff", "--since", "one", "--name-status"])
        .prints("M\tf\nD\tlate\nA\tnew\n");
    world.sh("sed -i s/^1$/host/ f").ok();
    world
        .safebox(&["revert", "-y", "--to", "two"])
        .exits(1)
        .says("it has: empty, one");
    world.safebox(&["revert", "-y", "--to", "one"]).ok();
    assert_eq!(world.changes(), then);
    world.run("ls . e").prints(".:\ne\nf\nlate\n\ne:\npipe\n");
    world.safebox(&["revert", "-y", "--to", "empty"]).ok();
    assert_eq!(world.changes(), [""; 0]);
    world
        .sh("safebox revert -y --to one; safebox commit; grep '[a-z]' f")
        .ok()
        .prints("host\nfirst\n");
    world
        .sh("safebox checkpoint --delete one; safebox checkpoint")
        .ok()
        .prints("empty\n");
}

#[test]
fn a_checkpoint_can_be_made_under_a_live_run() {
    let world = World::with("echo 1 > f");
    let mut run = world.start(&[]);
    run.sh("echo 2 > f").ok();
    world.safebox(&["checkpoint", "two"]).ok();
    run.sh("echo 3 > f").ok();
    run.finish().ok();
    world
        .sh("safebox revert -y --to two; safebox commit; cat f")
        .ok()
        .prints("2\n");
}
