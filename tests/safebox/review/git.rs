//! Git at work inside the box leaves a sound repository on the host.

use super::{assert_has, assert_lacks, pending};
use crate::harness::World;

/// Fixed dates give a bare run and a boxed one the same object ids.
const SETTINGS: &str =
    "export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000'
    edit() { echo $2 >> $1; git add $1; git commit -qm \"$2\"; }";
const STATE: &str = "git fsck --strict --no-dangling; git for-each-ref; git rev-parse --symbolic-full-name HEAD HEAD^{}
    git rev-parse HEAD; git ls-files --stage; git status --porcelain=v2; git stash list; git diff";

fn repository() -> World {
    let world = World::new();
    world.write("a", "a\n");
    world.git_init();
    on_host(&world, "edit b first; git branch old; git tag v0");
    world
}

#[track_caller]
fn on_host(world: &World, script: &str) -> String {
    world.sh(&format!("{SETTINGS}\n{script}")).ok().stdout
}

#[track_caller]
fn in_box(world: &World, script: &str) {
    world.run(&format!("{SETTINGS}\n{script}")).ok();
}

/// Commits what `script` did, expects what a bare run leaves, and then undoes it.
#[track_caller]
fn assert_as_bare(prepare: &str, script: &str) {
    let world = repository();
    on_host(&world, prepare);
    let before = on_host(&world, STATE);
    on_host(&world, &format!("cp -a . ../bare; cd ../bare; {script}"));
    in_box(&world, script);
    assert_eq!(on_host(&world, STATE), before);
    world.safebox(&["commit"]).ok();
    assert_eq!(
        on_host(&world, STATE),
        on_host(&world, &format!("cd ../bare; {STATE}"))
    );
    assert_eq!(pending(&world), [""; 0]);
    world.safebox(&["undo"]).ok();
    assert_eq!(on_host(&world, STATE), before);
}

#[test]
fn commits() {
    assert_as_bare(
        "true",
        "edit a one; edit c two; echo staged > d; git add d; echo loose >> a",
    );
}

#[test]
fn branches_and_tags() {
    let script = "git checkout -qb feature/x; edit a one; git tag -am note v1; git branch -qD old; git tag -d v0";
    assert_as_bare("true", script);
    assert_as_bare("git pack-refs --all", script);
}

#[test]
fn a_rebase_an_amend_and_a_detached_head() {
    let prepare = "git checkout -qb topic; edit c one; git checkout -q main; edit a two";
    assert_as_bare(
        prepare,
        "git rebase -q main topic; git commit -q --amend -m better; git checkout -q --detach",
    );
}

#[test]
fn a_rebase_that_stopped_at_a_conflict_goes_on_on_the_host() {
    let world = repository();
    on_host(
        &world,
        "git checkout -qb topic; edit a one; git checkout -q main; edit a two",
    );
    in_box(&world, "! git rebase -q main topic");
    world.safebox(&["commit", "--accept", ".git"]).ok();
    on_host(
        &world,
        "echo both > a; git add a; GIT_EDITOR=true git rebase --continue; git fsck --strict",
    );
    assert_eq!(
        on_host(&world, "git log --format=%s"),
        "one\ntwo\nfirst\nstart\n"
    );
}

#[test]
fn stashes() {
    assert_as_bare(
        "echo host >> a; git stash -q",
        "echo one >> a; git stash -q; echo two >> b; git stash -q",
    );
}

#[test]
fn packing_and_pruning() {
    let script = "edit a one; git branch -qD old; git gc -q --prune=now; edit a two";
    assert_as_bare("true", script);
    assert_as_bare("git gc -q; edit b loose", script);
}

#[test]
fn pruning_in_the_box_takes_nothing_that_the_host_has_come_to_need() {
    let world = repository();
    let lost = on_host(
        &world,
        "edit a lost; git rev-parse HEAD; git reset -q --hard HEAD^",
    );
    in_box(
        &world,
        "git reflog expire --expire=now --all; git gc -q --prune=now",
    );
    on_host(&world, &format!("git branch rescued {lost}"));
    assert!([0, 4].contains(&world.safebox(&["commit"]).status));
    assert_eq!(
        on_host(
            &world,
            "git fsck --strict --no-dangling; git log -1 --format=%s rescued"
        ),
        "lost\n"
    );
}

#[test]
fn status_names_commits_and_not_objects() {
    for packing in ["true", "git gc -q"] {
        let world = repository();
        in_box(
            &world,
            &format!(
                "edit a Fix; edit a $'Test\\e[2J'; git branch -qD old; git branch new v0; {packing}"
            ),
        );
        let status = world.safebox(&["status"]).ok().stdout;
        for part in [
            "modified  a\n",
            "2 commits on main\n",
            " Fix\n",
            " Test\\x1b[2J\n",
            "deletes old",
            "creates new at",
        ] {
            assert_has(&status, part);
        }
        assert_lacks(&status, "objects");
        assert!(
            pending(&world)
                .iter()
                .any(|path| path.starts_with(".git/objects/"))
        );
    }
}

#[test]
fn git_status_on_either_side_is_no_change_and_no_conflict() {
    let world = repository();
    in_box(&world, "touch a; git status");
    assert_eq!(pending(&world), [""; 0]);
    in_box(&world, "edit c one");
    on_host(&world, "touch -d yesterday b; git status");
    world.safebox(&["commit"]).ok();
    assert_eq!(
        on_host(
            &world,
            "git fsck --strict; git status --short; git log -1 --format=%s"
        ),
        "one\n"
    );
}

#[test]
fn a_branch_that_both_moved_stays_and_the_box_s_commits_arrive_under_another_ref() {
    for packing in ["true", "git pack-refs --all"] {
        let world = repository();
        in_box(&world, "edit a boxed");
        on_host(&world, &format!("edit b hosted; {packing}"));
        assert_has(
            &world.safebox(&["status"]).ok().stdout,
            "the host moved it too",
        );
        let message = world.safebox(&["commit"]).exits(4).stderr;
        assert_eq!(
            on_host(&world, "git fsck --strict; git log -1 --format=%s main"),
            "hosted\n"
        );
        let refs = on_host(&world, "git for-each-ref --format='%(subject) %(refname)'");
        let name = refs
            .lines()
            .find_map(|line| line.strip_prefix("boxed refs/"))
            .unwrap();
        assert_has(&message, name.trim_start_matches("heads/"));
    }
}

#[test]
fn each_side_may_move_a_branch_of_its_own() {
    let world = repository();
    in_box(&world, "edit a boxed; git pack-refs --all");
    on_host(
        &world,
        "git branch hosted $(git commit-tree -m hosted -p old old^{tree}); git branch -qD old",
    );
    world.safebox(&["commit"]).ok();
    let branches = on_host(
        &world,
        "git fsck --strict; git branch --format='%(refname:short) %(subject)'",
    );
    assert_eq!(branches, "hosted hosted\nmain boxed\n");
}

#[test]
fn a_repository_that_the_run_made_arrives_whole() {
    let world = World::new();
    in_box(
        &world,
        "git init -q -b main; git config user.name T; git config user.email t@example.com; edit a one",
    );
    assert_has(&world.safebox(&["status"]).ok().stdout, "1 commit on main");
    world.safebox(&["commit", "--accept", ".git"]).ok();
    assert_eq!(
        on_host(
            &world,
            "git fsck --strict; git status --short; git log --format=%s"
        ),
        "one\n"
    );
}

#[test]
fn damaged_git_data_neither_blocks_status_nor_hides_a_change() {
    let world = repository();
    in_box(&world, "edit a one; id=$(git rev-parse HEAD); object=.git/objects/${id::2}/${id:2}
        rm $object; mkfifo $object .git/objects/pack/x.{idx,pack}; echo junk | tee .git/index > .git/refs/heads/junk");
    assert_has(&world.safebox(&["status"]).ok().stdout, "modified  a\n");
}
