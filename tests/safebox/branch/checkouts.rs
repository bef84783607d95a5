//! The host changes branch between a run and its commit, or between a commit and its undo.

use super::{commit_apart, in_box, on_host, repository, subjects};
use crate::harness::World;

const ON_FEAT: &str = "git checkout -q feat; edit a one; git checkout -q main";
const DIRT: &str = "git worktree list --porcelain | sed -n 's/^worktree //p' |
    while read -r top; do git -C \"$top\" status --porcelain; done";

fn with_feat() -> World {
    let world = repository();
    on_host(&world, "git branch feat");
    world
}

/// The box is on `feat`, and the host has a later commit on `next`.
fn on_feat_until_the_host_does(change: &str) -> World {
    let world = with_feat();
    on_host(
        &world,
        "git checkout -qb next; edit b two; git checkout -q main",
    );
    in_box(&world, "git checkout -q feat");
    on_host(&world, change);
    world
}

#[test]
fn a_branch_that_the_host_has_since_checked_out_is_held_until_it_is_left() {
    let sibling = (
        "git worktree add -q ../w feat",
        "git -C ../w checkout -q --detach",
    );
    for (script, (come, leave)) in [
        (ON_FEAT, ("git checkout -q feat", "git checkout -q main")),
        (ON_FEAT, sibling),
        (
            "git branch -qD feat",
            ("git checkout -q feat", "git checkout -q main"),
        ),
        ("git branch -qD feat", sibling),
        ("git checkout -q feat", sibling),
    ] {
        let world = with_feat();
        in_box(&world, script);
        on_host(&world, come);
        for arguments in [&[][..], &["--take", "box"]] {
            let outcome = commit_apart(&world, arguments);
            outcome
                .exits(4)
                .says("one of your work trees has checked out");
        }
        assert_eq!(subjects(&world, "feat"), ["start"]);
        on_host(&world, &format!("{leave}; safebox commit"));
        assert_eq!(on_host(&world, DIRT), "", "{script}");
        assert_eq!(world.changes(), [""; 0]);
    }
}

#[test]
fn a_live_box_does_not_follow_the_host_onto_a_branch_that_it_has_moved() {
    let world = with_feat();
    let mut run = world.start_scanned(&[]);
    run.sh("git checkout -q feat; echo 1 >> a; git commit -qam one; git checkout -q main")
        .ok();
    on_host(&world, "git checkout -q feat; safebox status");
    run.sh("git status -sb").prints("## main\n");
    commit_apart(&world, &[]).exits(4);
}

#[test]
fn commits_on_a_branch_that_the_host_has_left_move_only_that_branch() {
    for switch in [
        "git checkout -qb mine",
        "git checkout -q feat",
        "git checkout -q --detach; git checkout -qb x",
    ] {
        let world = with_feat();
        in_box(&world, "edit a one");
        on_host(&world, switch);
        commit_apart(&world, &[]).ok();
        assert_eq!(subjects(&world, "main"), ["one", "start"]);
        assert_eq!(world.changes(), [""; 0]);
    }
}

#[test]
fn a_switch_to_a_branch_that_the_host_has_since_moved_or_deleted_is_held() {
    for change in ["git branch -f feat next", "git branch -qD feat"] {
        let world = on_feat_until_the_host_does(change);
        commit_apart(&world, &[]).exits(4);
    }
}

#[test]
fn a_ref_in_the_way_cannot_be_overridden() {
    for (own, hosts) in [("x/y", "x"), ("x", "x/y")] {
        for packing in ["true", "git pack-refs --all"] {
            let world = repository();
            in_box(&world, &format!("git checkout -qb {own}; edit a one"));
            on_host(&world, &format!("git branch {hosts}; {packing}"));
            world
                .commit(&[".git", "--take", "box"])
                .exits(4)
                .says("rename your branch");
            on_host(
                &world,
                &format!("git gc -q; git branch -m {hosts} z; safebox commit"),
            );
            assert_eq!(subjects(&world, own), ["one", "start"]);
        }
    }
}

#[test]
fn an_undo_waits_until_each_work_tree_is_back_on_its_branch() {
    for (script, switch, back, obstacle) in [
        (
            "edit a one",
            "git checkout -qb mine",
            "git checkout -q main",
            "you have left",
        ),
        (
            "edit a one",
            "git checkout -q --detach",
            "git checkout -q main",
            "you have left",
        ),
        (
            "git branch -f feat $(git commit-tree -p HEAD -m one HEAD^{tree})",
            "git checkout -q feat",
            "git checkout -q main",
            "is on this branch",
        ),
        (
            ON_FEAT,
            "git worktree add -q ../w feat",
            "git worktree remove ../w",
            "is on this branch",
        ),
    ] {
        let world = with_feat();
        in_box(&world, script);
        on_host(&world, &format!("safebox commit; {switch}"));
        world.safebox(&["undo"]).exits(1).says(obstacle);
        assert_eq!(on_host(&world, DIRT), "");
        on_host(&world, &format!("{back}; safebox undo"));
        assert_eq!(subjects(&world, "main feat"), ["start"]);
        assert_eq!(on_host(&world, DIRT), "");
    }
}

/// `feat` and `main` have changed one line, and `feat` is checked out.
fn before_a_rebase() -> World {
    let world = with_feat();
    on_host(&world, "edit a main; git checkout -q feat; edit a feat");
    world
}

#[test]
fn finishing_the_hosts_rebase_or_bisection_ends_it_there() {
    let finish = "git add a; GIT_EDITOR=true git rebase --continue";
    for (begin, end) in [
        ("! git rebase main", finish),
        ("! git rebase --apply main", finish),
        (
            "edit b two; git bisect start HEAD HEAD~2",
            "git bisect reset",
        ),
    ] {
        let world = before_a_rebase();
        on_host(&world, begin);
        let before = on_host(&world, "git status");
        let finished = in_box(&world, &format!("{{ {end}; }} >&2; git status"));
        world.commit(&[]).ok();
        assert_eq!(on_host(&world, "git status"), finished);
        world.safebox(&["undo"]).ok();
        assert_eq!(on_host(&world, "git status"), before);
    }
}

#[test]
fn an_unfinished_rebase_or_bisection_holds_the_refs_and_index_with_it() {
    for (begin, end) in [
        ("! git rebase main", "git rebase --abort"),
        ("git bisect start HEAD HEAD~2", "git bisect reset"),
    ] {
        let world = before_a_rebase();
        on_host(&world, "edit b two");
        in_box(&world, begin);
        world.safebox(&["status"]).says("finish or abort");
        commit_apart(&world, &[".git"])
            .exits(4)
            .says("finish or abort");
        world.commit(&["--accept", ".git"]).ok();
        on_host(&world, end);
        assert_eq!(on_host(&world, "git status -sb"), "## feat\n");
    }
}

#[test]
fn dropping_a_stash_says_how_to_get_the_users_edits_back() {
    let world = repository();
    on_host(&world, "echo mine >> a");
    in_box(&world, "git stash -q; edit b two");
    let (undo, pop) = ("safebox undo", "safebox run -- git stash pop");
    world.commit(&["--no-git"]).ok().says(undo).says(pop);
    on_host(&world, &format!("{undo}; {pop}; safebox commit --no-git"));
    assert_eq!(on_host(&world, "tail -qn1 a b"), "mine\ntwo\n");
}

#[test]
fn the_branch_that_only_the_box_is_on_does_not_move_under_it() {
    for change in ["git branch -f feat next", "git branch -qD feat"] {
        let world = on_feat_until_the_host_does(change);
        let made = in_box(&world, "git status -s; edit a one; git log --format=%s");
        assert_eq!(made, "one\nstart\n");
        if change.contains("next") {
            assert_eq!(subjects(&world, "feat"), ["two", "start"]);
            commit_apart(&world, &[".git"]).exits(4);
            in_box(&world, "git rebase -q safebox/host/feat");
            world.commit(&[]).ok();
            assert_eq!(subjects(&world, "HEAD"), ["one", "two", "start"]);
            assert_eq!(on_host(&world, DIRT), "");
        }
    }
}

#[test]
fn the_boxs_new_branch_does_not_take_the_user_off_their_new_commit() {
    for (switch, then) in [
        ("-c feat", "true"),
        ("-c feat", "safebox sync"),
        ("--detach", "true"),
    ] {
        let world = repository();
        in_box(&world, &format!("git switch -q {switch}"));
        on_host(&world, &format!("edit b two; {then}"));
        commit_apart(&world, &[]).exits(4);
    }
}

#[test]
fn a_host_that_has_pulled_what_the_box_pulled_is_moved_forward() {
    for flags in [&[][..], &["--no-follow"]] {
        let world = repository();
        on_host(
            &world,
            "git checkout -qb upstream; edit b two; git checkout -q main",
        );
        let script = "git merge -q upstream; echo one >> a; git commit -qam one";
        world.run_with(flags, script).ok();
        on_host(&world, "git merge -q upstream; safebox commit");
        assert_eq!(subjects(&world, "main"), ["one", "two", "start"]);
        assert_eq!(on_host(&world, DIRT), "");
    }
}

#[test]
fn an_amend_needs_no_reflog() {
    let world = repository();
    on_host(
        &world,
        "git config core.logAllRefUpdates false; rm -r .git/logs",
    );
    in_box(&world, "git commit -q --amend -m reworded");
    world.commit(&[]).ok();
    assert_eq!(subjects(&world, "main"), ["reworded"]);
}

#[test]
fn the_hinted_rebase_leaves_behind_a_commit_that_the_host_amended() {
    let world = repository();
    on_host(&world, "edit b two");
    in_box(&world, "edit a one");
    on_host(&world, "sed -i s/two/2/ b; git commit -qa --amend -m 2");
    let said = world.safebox(&["status"]).ok().stderr;
    let rebase = said
        .split('`')
        .find(|it| it.contains("git rebase"))
        .unwrap();
    on_host(&world, &format!("{rebase}; safebox commit"));
    assert_eq!(subjects(&world, "main"), ["one", "2", "start"]);
    assert_eq!(on_host(&world, DIRT), "");
}
