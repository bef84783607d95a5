//! Git inside a box stays coherent, whatever the host's git does.

use super::{WORDS, comes_to_print, play_in, repository};
use crate::harness::World;

const STATE: &str = "git status -s; git branch --show-current; git log --format=%s";
const SOUND: &str = "git fsck --no-dangling 2>&1; git status -s; git log --format=%s";

/// Plays the turns under one live run, and again with a run for each turn inside. Each time,
/// `inside` must then print `expected`, and `after` is given the world with no live run.
#[track_caller]
fn check(setup: &str, turns: &[&str], inside: &str, expected: &str, after: impl Fn(&World)) {
    let world = repository();
    world.sh(setup).ok();
    let mut run = play_in(&world, turns);
    run.sh(inside).prints(expected);
    run.finish().ok();
    world.run(inside).prints(expected);
    after(&world);

    let world = repository();
    world.sh(setup).ok();
    for turn in turns {
        match turn.split_once(": ").unwrap() {
            ("in", script) => world.run(script).ok(),
            (_, script) => world.sh(script).ok(),
        };
    }
    world.run(inside).prints(expected);
    after(&world);
}

#[track_caller]
fn commits(log: &str) -> impl Fn(&World) {
    move |world| {
        world.commit(&[]).ok();
        world.sh(SOUND).prints(log);
    }
}

#[test]
fn if_only_the_host_has_moved_the_box_takes_its_state() {
    for own in [
        "in: touch g; git status; sed -i 1s/.*/BOX/ f",
        "in: sed -i 1s/.*/BOX/ f; git pack-refs --all",
    ] {
        let turns = [
            own,
            "host: echo HOST >> f; git commit -qam host; git checkout -qb next; echo DIRTY >> g",
        ];
        let expected = " M f\n M g\nnext\nhost\nstart\n";
        check(
            "true",
            &turns,
            STATE,
            expected,
            commits(" M f\n M g\nhost\nstart\n"),
        );
    }
}

#[test]
fn what_each_side_has_staged_stays_staged() {
    let turns = [
        "in: echo BOX >> f; git add f",
        "host: echo 1 > new; git add new; git rm -q g; git commit -qm host",
        "in: git commit -qm box",
    ];
    let inside = format!("{SOUND}; git show --name-status --format=");
    check(
        "true",
        &turns,
        &inside,
        "box\nhost\nstart\nM\tf\n",
        commits("box\nhost\nstart\n"),
    );
}

#[test]
fn a_commit_on_top_of_the_hosts_arrives() {
    let turns = [
        "host: echo HOST >> f; git commit -qm host f",
        "in: echo BOX >> f; git commit -qm box f",
    ];
    check(
        "true",
        &turns,
        STATE,
        "main\nbox\nhost\nstart\n",
        commits("box\nhost\nstart\n"),
    );
}

#[test]
fn the_hosts_checkout_stays_out_of_the_boxs_commit() {
    let wip = "git checkout -qb wip; mkdir w; echo 1 > w/ip; echo WIP >> g; git rm -q h; git add -A; git commit -qm wip; git checkout -q main";
    let turns = [
        "in: git checkout -qb feat",
        "host: git checkout -q wip",
        "in: echo BOX >> f; git add -A; git commit -qm box",
    ];
    let inside = format!("{STATE}; git show --name-status --format=; ls");
    check(
        wip,
        &turns,
        &inside,
        "feat\nbox\nstart\nM\tf\nf\ng\nh\n",
        |world| {
            assert_eq!(world.changes(), ["modified f"]);
            world
                .safebox(&["status"])
                .ok()
                .says("both have moved in git: it is 1 commit behind");
            world.sh("git checkout -q main").ok();
            world.run(STATE).prints("feat\nbox\nstart\n");
            commits("box\nstart\n")(world);
        },
    );
}

#[test]
fn once_both_have_moved_the_hosts_commits_wait_for_a_rebase_and_its_edits_arrive() {
    for (branch, upstream) in [
        ("git checkout -qb feat", "main"),
        ("true", "safebox/host/main"),
    ] {
        let own = format!("in: {branch}; sed -i 1s/.*/BOX/ f; git commit -qam box");
        let turns = [
            &own,
            "host: sed -i 10s/.*/HOST/ f g; echo 1 > new",
            "host: git add -A; git commit -qm host; git tag v1",
            "host: echo DIRTY >> g",
        ];
        let inside =
            format!("git status -s; git tag; git log --format=%s {upstream}; grep -h '[A-Z]' f g");
        check(
            "true",
            &turns,
            &inside,
            " M g\nv1\nhost\nstart\nBOX\nDIRTY\n",
            |world| {
                let said = world.safebox(&["status"]).ok().stderr;
                let hint = said
                    .split('`')
                    .find(|part| part.contains("git rebase"))
                    .unwrap();
                assert!(hint.ends_with(upstream), "{said}");
                world.sh(hint).ok();
                world
                    .run("git status -s; grep -h '[A-Z]' f g")
                    .prints(" M g\nBOX\nHOST\nHOST\nDIRTY\n");
                commits(" M g\nbox\nhost\nstart\n")(world);
                world.sh("git for-each-ref refs/safebox").prints("");
            },
        );
    }
}

#[test]
fn what_the_host_staged_and_then_committed_leaves_the_boxs_index_again() {
    let (stage, branch) = (
        "host: echo HOST >> g; echo 1 > new; git add -A",
        "in: git checkout -qb feat",
    );
    for [first, second] in [[stage, branch], [branch, stage]] {
        let turns = [
            first,
            second,
            "in: git status",
            "host: git commit -qm host",
            "in: echo BOX >> f; git commit -qm box f",
        ];
        check("true", &turns, STATE, "feat\nbox\nstart\n", |world| {
            world.commit(&[]).ok();
            world.sh(STATE).prints("main\nhost\nstart\n");
        });
    }
}

#[test]
fn a_conflict_that_a_live_rebase_resolved_is_none_at_the_commit() {
    let world = repository();
    let mut run = play_in(
        &world,
        &[
            "in: sed -i 5s/.*/BOX/ f; git commit -qam box",
            "host: sed -i 5s/.*/HOST/ f; git commit -qam host",
            "in: git rebase safebox/host/main || true",
            "host: echo 1 > untracked",
            "in: seq 30 | sed 5s/.*/BOTH/ > f; git add f; GIT_EDITOR=true git rebase --continue",
        ],
    );
    world.commit(&[]).ok();
    world
        .sh(&format!("{SOUND}; {WORDS}"))
        .prints("?? untracked\nbox\nhost\nstart\nBOTH\n");
    world.sh("echo MORE >> f; git commit -qam more").ok();
    comes_to_print(
        &mut run,
        STATE,
        "?? untracked\nmain\nmore\nbox\nhost\nstart\n",
    );
}

#[test]
fn cleaning_up_inside_never_removes_what_the_host_committed() {
    let turns = [
        "in: git checkout -qb feat; echo BOX >> f; git commit -qam box",
        "host: echo HOST >> g; git commit -qam host",
        "in: git checkout -- .; git clean -qfd",
    ];
    check("true", &turns, "git status -s", "", |world| {
        world.commit(&[]);
        world
            .sh("tail -1 g; git log -1 --format=%s main")
            .prints("HOST\nhost\n");
    });
}

#[test]
fn a_commit_that_would_drop_the_hosts_is_held() {
    let world = repository();
    let turns = [
        "in: git tag old",
        "host: sed -i 20s/.*/HOST/ f; git commit -qm host f",
        "in: git reset -q --soft old; git commit -qm box",
    ];
    play_in(&world, &turns).finish().ok();
    world.commit(&[]).exits(4).says("refs/safebox/");
    world.sh("git log -1 --format=%s").prints("host\n");
}

#[test]
fn a_commit_of_a_file_that_could_not_be_synced_is_held() {
    let world = repository();
    world.run("sed -i 1s/.*/BOX/ f").ok();
    world.sh("sed -i 1s/.*/HOST/ f; git commit -qam host").ok();
    world.run("git commit -qam box").ok();
    world.commit(&[]).exits(4);
    world
        .sh(&format!("git log -1 --format=%s; {WORDS}"))
        .prints("host\nHOST\n");
}

#[test]
fn a_stash_that_the_host_made_during_the_run_stays() {
    for drop in ["in: git stash clear", "in: git stash drop -q stash@{1}"] {
        let world = repository();
        let stash = "host: echo HOST >> f; git stash -q; echo MORE >> f; git stash -q";
        play_in(&world, &[stash, drop]).finish().ok();
        world.commit(&[]);
        world.sh("git stash list | wc -l").prints("2\n");
    }
}

#[test]
fn a_linked_work_tree_and_a_subdirectory_keep_the_hosts_commits_out_too() {
    for (setup, project) in [
        ("git worktree add -q ../linked", "linked"),
        (
            "mkdir sub; git mv f g sub; git commit -q --amend -m start",
            "app/sub",
        ),
    ] {
        let mut world = repository();
        world.sh(setup).ok();
        world.project = world.home.join(project);
        let mut run = play_in(
            &world,
            &[
                "in: echo BOX >> f; git commit -qam box",
                "host: echo HOST >> g; git commit -qam host",
            ],
        );
        run.sh(SOUND).prints("box\nstart\n");
        run.sh("git rebase -q $(git for-each-ref --format='%(refname)' refs/safebox)")
            .ok();
        commits("box\nhost\nstart\n")(&world);
    }
}

const SPLIT: &str = "git config core.splitIndex true; git update-index --split-index";
const SPARSE: &str = "mkdir far; echo 1 > far/away; git add far; git commit -q --amend -m start
    git sparse-checkout set --sparse-index near";

#[track_caller]
fn staged_outlasts_a_rebase(setup: &str) {
    let turns = [
        "in: sed -i 1s/.*/BOX/ f; git commit -qam box",
        "host: echo HOST >> g; git commit -qam host",
        "host: echo STAGED > new; git add new; echo LATER > new",
        "in: git rebase -q safebox/host/main",
    ];
    let log = "box\nhost\nstart\n";
    check(setup, &turns, "git log --format=%s", log, |world| {
        commits(&format!("AM new\n{log}"))(world);
        world.sh("git show :new").prints("STAGED\n");
    });
}

#[test]
fn what_the_host_has_staged_outlasts_a_rebase_in_the_box() {
    staged_outlasts_a_rebase("true");
}

#[test]
fn so_it_does_with_a_split_index() {
    staged_outlasts_a_rebase(SPLIT);
}

#[test]
fn so_it_does_with_a_sparse_index() {
    staged_outlasts_a_rebase(SPARSE);
}

#[test]
fn a_lock_that_nobody_holds_stalls_no_sync() {
    let turns = [
        "in: sed -i 1s/.*/BOX/ f; git add f; touch .git/index.lock",
        "host: echo HOST >> g; git commit -qam host; echo DIRTY >> f",
    ];
    let inside = format!("{WORDS}; {STATE}");
    let expected = "BOX\nDIRTY\nMM f\nmain\nhost\nstart\n";
    check(
        "true",
        &turns,
        &inside,
        expected,
        commits("MM f\nhost\nstart\n"),
    );
}

#[test]
fn a_lock_that_git_holds_stays() {
    let world = repository();
    let mut run = world.start_scanned(&[]);
    let editor = "GIT_EDITOR='touch $SCRATCH/waits; cat $SCRATCH/message >'";
    run.sh(&format!(
        "mkfifo $SCRATCH/message; echo BOX >> f; {editor} git commit -qa &"
    ))
    .ok();
    comes_to_print(&mut run, "ls $SCRATCH", "message\nwaits\n");
    world.sh("git tag v1").ok();
    world
        .safebox(&["sync"])
        .exits(4)
        .says("the run is using it");
    run.sh("echo box > $SCRATCH/message; wait $!").ok();
    comes_to_print(
        &mut run,
        &format!("{STATE}; git tag"),
        "main\nbox\nstart\nv1\n",
    );
}

#[test]
fn a_version_that_the_run_read_while_the_sync_waited_for_git_costs_no_line() {
    let world = repository();
    let mut run = world.start_scanned(&[]);
    run.sh("exec 7> .git/index.lock").ok();
    for edit in ["git commit -qm host --allow-empty", "sed -i 5d f"] {
        world.sh(edit).ok();
        world.catch_up(&[]);
    }
    run.sh("sed s/^20$/BOX/ f > $SCRATCH/f").ok();
    world.sh("git checkout -q f").ok();
    world.catch_up(&[]);
    run.sh("cat $SCRATCH/f > f; rm .git/index.lock").ok();
    run.finish().ok();
    world.commit(&[]).ok();
    world.sh("sed -n '5p; 20p' f").prints("5\nBOX\n");
}

#[test]
fn a_filtered_file_that_the_hosts_commit_changed_never_appears_in_gits_form() {
    let world = repository();
    let filter = "git config filter.rot.clean 'tr a-z n-za-m'; git config filter.rot.smudge 'tr a-z n-za-m'
        echo 'secret filter=rot' > .gitattributes; echo one > secret; git add .; git commit -qm secret";
    world.sh(filter).ok();
    world.run("echo BOX >> f; git commit -qam box").ok();
    world.sh("echo two >> secret; git commit -qam host").ok();
    world.run("head -1 secret").prints("one\n");
    world
        .run("git rebase -q --autostash safebox/host/main")
        .ok();
    world.commit(&[]).ok();
    world.sh("git status -s; cat secret").prints("one\ntwo\n");
}

#[test]
fn objects_that_the_host_packs_after_a_live_commit_are_no_change() {
    let world = repository();
    let turns = [
        "in: echo BOX >> f; git commit -qam box",
        "host: safebox commit; git gc -q",
    ];
    let mut run = play_in(&world, &turns);
    assert_eq!(world.changes(), [""; 0]);
    run.sh("git fsck --no-dangling").prints("");
}
