//! Getting git work out of a box: as a branch, or as files alone.

mod checkouts;
mod commits;
mod files;
mod hints;
mod refs;

use crate::harness::{Outcome, World};

const TOOLS: &str = "edit() { echo $2 >> $1; git add $1; git commit -qm \"$2\"; }";
/// All that `--branch` must leave alone.
const WORK_TREE: &str = "git symbolic-ref HEAD; git rev-parse HEAD; git ls-files --stage
    git status --porcelain=v2 --ignored; git diff";

/// Files `a` and `b`, of nine lines each, in one commit on main.
fn repository() -> World {
    let world = World::with("seq 9 | tee a > b");
    world.git_init();
    world
}

#[track_caller]
fn on_host(world: &World, script: &str) -> String {
    world.sh(&format!("{TOOLS}\n{script}")).ok().stdout
}

#[track_caller]
fn in_box(world: &World, script: &str) -> String {
    world.run(&format!("{TOOLS}\n{script}")).ok().stdout
}

/// Runs `commit`, and checks that the work tree, the index and HEAD stay, in a sound repository.
#[track_caller]
fn commit_apart(world: &World, arguments: &[&str]) -> Outcome {
    let before = on_host(world, WORK_TREE);
    let outcome = world.commit(arguments);
    assert_eq!(on_host(world, WORK_TREE), before, "{}", outcome.stderr);
    on_host(world, "git fsck --strict");
    outcome
}

#[track_caller]
fn subjects(world: &World, revisions: &str) -> Vec<String> {
    let log = on_host(world, &format!("git log --format=%s {revisions} --"));
    log.lines().map(str::to_owned).collect()
}

fn branches(world: &World) -> String {
    on_host(
        world,
        "git for-each-ref --format='%(refname:short)' | xargs",
    )
}
