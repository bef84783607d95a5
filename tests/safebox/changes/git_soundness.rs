//! No commit or undo leaves a repository naming what it does not have.

use crate::harness::World;

pub const FSCK: &str = "git fsck --strict --no-dangling";
pub const PRUNE: &str = "git reflog expire --expire=now --all; git gc -q --prune=now";
/// Reftables came with git 2.45, which Debian 12 has only under /usr/local.
const NEW_GIT: &str = "PATH=/usr/local/bin:$PATH";

pub fn repository() -> World {
    let world = World::with("echo 1 > f; echo 1 > g");
    world.git_init();
    world
}

#[track_caller]
fn assert_history(world: &World, revision: &str, subjects: &str) {
    let look = format!("{NEW_GIT}; {FSCK}; git log --format=%s {revision}");
    world.sh(&look).ok().prints(subjects);
}

#[test]
fn a_box_keeps_its_objects_through_undo_and_pruning() {
    for packing in ["true", "git gc -q"] {
        let world = repository();
        world
            .run("echo 2 > f; git commit -qam second; echo 3 > g; git add g")
            .ok();
        world
            .sh(&format!(
                "safebox commit; {packing}; safebox undo; {PRUNE}; {FSCK}"
            ))
            .ok();
        world
            .run(&format!("{FSCK}; git show HEAD:f :g"))
            .ok()
            .prints("2\n3\n");
        world.commit(&[]).ok();
        assert_history(&world, "HEAD", "second\nstart\n");
    }
}

#[test]
fn a_blob_that_the_host_staged_and_then_pruned_arrives_with_the_boxs_commit() {
    for packing in ["true", "git gc -q"] {
        let world = repository();
        world
            .sh(&format!("echo staged > n; git add n; {packing}"))
            .ok();
        world.run("git commit -qm boxed").ok();
        world
            .sh(&format!("echo later > n; git commit -qam hosted; {PRUNE}"))
            .ok();
        world.commit(&[]).exits(4).says("refs/safebox/main-");
        let look = format!("{PRUNE}; {FSCK}; git show $(git rev-parse --glob=refs/safebox):n");
        world.sh(&look).ok().prints("staged\n");
    }
}

#[test]
fn refs_whose_history_was_pruned_are_held_and_the_files_commit() {
    let world = repository();
    world
        .sh("git branch doomed $(git commit-tree -m doomed HEAD^{tree})")
        .ok();
    world
        .run("git branch new $(git commit-tree -m new -p doomed HEAD^{tree}); echo 2 > f")
        .ok();
    world.sh(&format!("git branch -qD doomed; {PRUNE}")).ok();
    for take in [&[][..], &["--take", "box"]] {
        world.commit(take).exits(4).says("`git gc` has pruned");
        let look = format!("{FSCK}; git for-each-ref --format='%(refname)'; cat f");
        world.sh(&look).ok().prints("refs/heads/main\n2\n");
    }
    world.commit(&[".git", "--take", "host"]).ok();
    assert_eq!(world.all_changes(&[]), [""; 0]);
}

#[test]
fn pruning_between_a_kill_and_the_recovery_stops_the_refs() {
    let world = repository();
    world.run("echo 2 > f; git commit -qam second").ok();
    // Three objects, their directories and the file come before git's state.
    world
        .injecting("renameat2", "signal=KILL", "7", &["commit"])
        .unwrap();
    world
        .sh("git count-objects | grep -q '^6 objects'; git prune")
        .ok();
    world.safebox(&["log"]).ok().says("finished");
    assert_history(&world, "HEAD", "start\n");
    world.commit(&[]).ok();
    assert_history(&world, "HEAD", "second\nstart\n");
}

#[test]
fn an_object_that_is_not_what_its_name_says_never_arrives() {
    let world = repository();
    world
        .run("echo 2 > f; git commit -qam second; id=$(git rev-parse HEAD:f); object=.git/objects/${id::2}/${id:2}
              chmod u+w $object; truncate -s 9 $object")
        .ok();
    world.commit(&[]).exits(4).says("damaged");
    assert_history(&world, "HEAD", "start\n");
}

#[test]
fn shallow_partial_and_borrowing_clones_commit() {
    for options in ["--depth 1", "--filter=blob:none --sparse", "--shared"] {
        let world = World::with("mkdir d; echo 1 | tee f > d/f; echo 2 > d/g");
        world.git_init();
        let origin = if options == "--shared" { "" } else { "file://" };
        world
            .sh(&format!(
                "git commit -q --allow-empty -m more; git config uploadpack.allowFilter true
                 mv ~/app ~/origin; cd; git clone -q {options} {origin}$HOME/origin app
                 git config --global user.name T; git config --global user.email t@example.com"
            ))
            .ok();
        let readable = world.home.join("origin").display().to_string();
        world
            .run_with(
                &["--allow-read", &readable],
                "echo 3 > f; git commit -qam boxed",
            )
            .ok();
        world.commit(&[]).ok();
        assert_history(&world, "-1", "boxed\n");
    }
}

fn reftable() -> World {
    World::with(&format!(
        "{NEW_GIT}; git init -q -b main --ref-format=reftable; git config user.name T
         git config user.email t@example.com; echo 1 | tee f > g; git add -A; git commit -qm start
         seq 100 | sed 's,.*,create refs/tags/& HEAD,' | git update-ref --stdin; git gc -q"
    ))
}

#[test]
fn a_reftable_crosses_whole_even_if_the_host_has_compacted_it() {
    for on_host in ["true", "git tag x; git tag -d x; git pack-refs --all"] {
        let world = reftable();
        world
            .run(&format!("{NEW_GIT}; echo 2 > f; git commit -qam boxed"))
            .ok();
        world.sh(&format!("{NEW_GIT}; {on_host}")).ok();
        assert!(
            world
                .safebox(&["status"])
                .stdout
                .contains("1 commit on main")
        );
        world.commit(&[]).ok();
        assert_history(&world, "HEAD", "boxed\nstart\n");
        world.safebox(&["undo"]).ok();
        assert_history(&world, "100 HEAD", "start\n");
    }
}

#[test]
fn a_reftable_in_which_both_moved_refs_is_held() {
    let world = reftable();
    world
        .run(&format!("{NEW_GIT}; echo 2 > f; git commit -qam boxed"))
        .ok();
    world
        .sh(&format!(
            "{NEW_GIT}; echo 2 > g; git commit -qam hosted; git gc -q"
        ))
        .ok();
    world
        .commit(&[".git", "--take", "box"])
        .exits(4)
        .says("git bundle create box.bundle --branches");
    assert_history(&world, "--topo-order 100 HEAD", "hosted\nstart\n");
    world
        .run(&format!(
            "{NEW_GIT}; git bundle create box.bundle --branches"
        ))
        .ok();
    let fetch =
        "safebox commit box.bundle; safebox commit .git --take host; git fetch -q box.bundle main";
    world.sh(&format!("{NEW_GIT}; {fetch}")).ok();
    assert_history(&world, "FETCH_HEAD", "boxed\nstart\n");
}

#[test]
fn other_work_trees_do_not_look_prunable_and_stay_out_of_sight() {
    let world = repository();
    let far = world.root.join("far").display().to_string();
    world
        .sh(&format!(
            "git worktree add -q ../near; git worktree add -q {far}"
        ))
        .ok();
    let look = format!(
        "git worktree prune; git worktree list | grep -vc prunable; ls ../near {far} | grep -c '^f$' || true"
    );
    world.run(&look).ok().prints("3\n0\n");
    assert_eq!(world.all_changes(&[]), [""; 0]);
    world.sh("rm -r ../near").ok();
    world
        .run("git worktree list | grep -c prunable")
        .prints("1\n");
}

#[test]
fn a_commit_outlasts_a_gc_on_each_side() {
    let world = repository();
    world.run("git commit -q --allow-empty -m boxed").ok();
    world.sh("git gc -q").ok();
    world.run("git gc -q").ok();
    world.run("git log -1 --format=%s").ok().prints("boxed\n");
    world
        .sh("safebox commit; git log -1 --format=%s")
        .ok()
        .prints("boxed\n");
}
