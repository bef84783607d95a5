//! Which refs the host gets, and how they are taken back.

use super::{TOOLS, branches, commit_apart, in_box, on_host, repository, subjects};
use crate::harness::{World, wait_until};

const IN_BOX: &str = "git symbolic-ref HEAD; git log --format='%H %s'; git status --short; cat a b";

#[test]
fn commits_and_uncommitted_files_arrive_as_a_branch_and_go_back_on_undo() {
    for (format, packing) in [("sha1", "true"), ("sha256", "true"), ("sha1", "git gc -q")] {
        let world = World::with(&format!(
            "seq 9 | tee a > b; git init -q -b main --object-format={format}"
        ));
        world.git_init();
        on_host(&world, packing);
        in_box(
            &world,
            &format!("edit a one; edit c two; {packing}; echo loose >> b; mkdir d; echo new > d/e"),
        );
        let (pending, seen) = (world.changes(), in_box(&world, IN_BOX));

        commit_apart(&world, &["--branch", "work/x", "-m", "The rest"])
            .ok()
            .says("put 2 commits and one more of 2 uncommitted files on branch work/x");
        assert_eq!(
            subjects(&world, "work/x"),
            ["The rest", "two", "one", "start"]
        );
        let last = on_host(&world, "git show --format='%an %ce' --name-status work/x");
        assert_eq!(last, "Test test@example.com\n\nM\tb\nA\td/e\n");
        assert_eq!(world.all_changes(&[]), [""; 0]);

        world.safebox(&["undo"]).ok();
        assert_eq!(branches(&world), "main\n");
        assert_eq!((world.changes(), in_box(&world, IN_BOX)), (pending, seen));
        world.commit(&[]).ok();
        assert_eq!(
            (branches(&world), subjects(&world, "main").len()),
            ("main\n".into(), 3)
        );
    }
}

#[test]
fn a_branch_that_only_the_box_has_arrives_under_its_name_and_leaves_no_loose_files() {
    for packing in ["true", "git pack-refs --all"] {
        let world = repository();
        in_box(
            &world,
            &format!("git checkout -qb feat; edit a one; edit c two; {packing}"),
        );
        on_host(&world, &format!("edit b hosted; {packing}"));
        commit_apart(&world, &[])
            .ok()
            .says("put 2 commits on branch feat");
        assert_eq!(world.all_changes(&[]), [""; 0]);

        world.safebox(&["undo"]).ok();
        assert_eq!(branches(&world), "main\n");
        commit_apart(&world, &[]).ok();
        assert_eq!(
            on_host(&world, "git merge -q --no-edit feat; tail -qn1 a b c"),
            "one\nhosted\ntwo\n"
        );
    }
}

#[test]
fn other_branches_and_tags_keep_their_names_and_no_commit_is_left_behind() {
    let world = repository();
    on_host(&world, "git branch old");
    in_box(
        &world,
        "git checkout -q old; edit c moved; git checkout -qb side main; edit d aside; git tag -am note v1
         git checkout -q main; edit a one; echo wip >> b; git stash -q",
    );
    on_host(&world, "edit b hosted");
    commit_apart(&world, &["--branch", "x"])
        .ok()
        .says("tag v1 was written too");
    assert_eq!(subjects(&world, "side v1 ^main"), ["aside"]);
    assert_eq!(subjects(&world, "old"), ["start"]);
    assert!(subjects(&world, "--glob=refs/safebox/old-*").contains(&"moved".into()));
    assert!(subjects(&world, "--glob=refs/safebox/stash-*")[0].starts_with("WIP on main"));

    world.safebox(&["undo"]).ok();
    world.commit(&[]).exits(4);
    assert_eq!(subjects(&world, "side ^main"), ["aside"]);
}

#[test]
fn work_on_a_branch_that_the_run_has_left_is_found() {
    let world = repository();
    in_box(
        &world,
        "git checkout -qb feat; edit a one; git checkout -q main",
    );
    commit_apart(&world, &["--branch", "x"]).ok();
    assert_eq!(
        (branches(&world), subjects(&world, "main..x")),
        ("main x\n".into(), vec!["one".into()])
    );
}

#[test]
fn a_name_that_is_taken_or_invalid_changes_nothing() {
    let world = repository();
    on_host(
        &world,
        "git branch packed/x; git pack-refs --all; git branch loose",
    );
    in_box(&world, "edit a one");
    let before = (world.snapshot(), world.all_changes(&[]));
    for name in ["main", "loose", "loose/x", "packed", "packed/x"] {
        world
            .commit(&["--branch", name])
            .exits(1)
            .says("already has a branch");
    }
    for name in [
        "",
        "a..b",
        "a b",
        "-x",
        "HEAD",
        "x.lock",
        "/x",
        "../../config",
        "a\x1b[2J",
        &"x".repeat(300),
    ] {
        (world.commit(&[&format!("--branch={name}")]).exits(2))
            .says("not a valid branch name")
            .never_says("\x1b");
    }
    world
        .commit(&["--branch", "x", "-n"])
        .ok()
        .says("would put 1 commit on branch x");
    assert_eq!((world.snapshot(), world.all_changes(&[])), before);
}

#[test]
fn what_cannot_become_a_branch_is_refused_with_the_cause() {
    let world = World::with("true");
    world.run("echo x > f").ok();
    world
        .commit(&["--branch", "x"])
        .exits(1)
        .says("is in no git repository");

    let cases = [
        (
            "git checkout -qb t; edit a one; git checkout -q main; edit a two; ! git merge t",
            "a merge is unfinished",
        ),
        (
            "edit c one; id=$(git rev-parse :c); rm .git/objects/${id::2}/${id:2}",
            "are incomplete",
        ),
        ("rm -rf .git", "deleted or recreated the repository"),
    ];
    for (script, cause) in cases {
        let world = repository();
        in_box(&world, script);
        let before = (world.snapshot(), world.all_changes(&[]));
        world.commit(&["--branch", "x"]).exits(1).says(cause);
        assert_eq!((world.snapshot(), world.all_changes(&[])), before);
    }
}

#[test]
fn no_program_that_the_run_set_up_is_run() {
    let world = repository();
    let trace = world.root.join("ran");
    in_box(
        &world,
        &format!(
            "edit a one; echo loose >> b; printf '#!/bin/sh\\ntouch {}\\n' > hook; chmod +x hook
             cp hook .git/hooks/reference-transaction; git config core.fsmonitor $PWD/hook",
            trace.display()
        ),
    );
    let outcome = commit_apart(&world, &["--branch", "x"]).exits(4);
    outcome.says(".git/hooks/reference-transaction: runs on the host");
    assert_eq!(subjects(&world, "main..x").len(), 2);
    assert!(!trace.exists() && !world.exists(".git/hooks/reference-transaction"));
}

#[test]
fn a_linked_work_tree_and_a_subdirectory_are_projects_too() {
    for (place, file) in [("../linked", "f"), ("sub", "sub/f")] {
        let mut world = repository();
        on_host(
            &world,
            "mkdir sub; edit sub/s sub; git worktree add -q ../linked",
        );
        world.project = world.path(place).canonicalize().unwrap();
        for script in ["echo loose > f", "edit g one"] {
            in_box(&world, script);
            let pending = world.changes();
            commit_apart(&world, &["--branch", "x"]).ok();
            assert_eq!(on_host(&world, &format!("git show x:{file}")), "loose\n");
            assert_eq!(world.all_changes(&[]), [""; 0]);
            world.safebox(&["undo"]).ok();
            let files =
                |all: Vec<String>| Vec::from_iter(all.into_iter().filter(|it| it.len() < 9));
            assert_eq!(files(world.changes()), files(pending));
        }
        commit_apart(&world, &["--branch", "x"]).ok();
        assert_eq!(subjects(&world, "HEAD..x")[1], "one");
    }
}

#[test]
fn a_live_box_keeps_its_work_and_its_branch_advances() {
    let world = repository();
    let mut live = world.start_scanned(&[]);
    live.sh(&format!(
        "{TOOLS}; git checkout -qb feat; edit a one; echo loose > c"
    ))
    .ok();
    on_host(&world, "edit b hosted");
    for (step, expected) in [("true", vec!["one"]), ("edit a two", vec!["two", "one"])] {
        live.sh(step).ok();
        wait_until("git is at rest", || commit_apart(&world, &[]).status == 0);
        assert_eq!(subjects(&world, "main..feat"), expected);
    }
    commit_apart(&world, &["--branch", "x"])
        .ok()
        .says("the box keeps");
    assert_eq!(on_host(&world, "git show x:c"), "loose\n");
    live.sh("git log -1 --format=%s; cat c")
        .prints("two\nloose\n");

    world.safebox(&["diff"]).ok();
    live.sh("echo unseen >> c").ok();
    world
        .commit(&["--branch", "y"])
        .exits(3)
        .says("since the last diff");
}

#[test]
fn undo_never_overwrites_what_the_host_did_meanwhile_or_deletes_its_current_branch() {
    let world = repository();
    in_box(&world, "sed -i 1s/.*/boxed/ a");
    commit_apart(&world, &["--branch", "x"]).ok();
    on_host(&world, "git checkout -q x");
    world.safebox(&["undo"]).exits(1).says("refs/heads/x");
    on_host(&world, "git checkout -q main; edit a hosted");
    world.safebox(&["undo"]).ok();
    world.commit(&[]).ok();
    assert_eq!(on_host(&world, "sed -n '1p;$p' a"), "boxed\nhosted\n");
}

#[test]
fn a_killed_commit_leaves_the_work_on_the_branch_or_in_the_box() {
    let world = repository();
    in_box(&world, "edit a one; echo loose > c");
    let (pending, mut stops) = (world.changes(), 0);
    for calls in ["renameat2", "?rename,?renameat", "syncfs"] {
        for nth in 1.. {
            let stopped = world.injecting(
                calls,
                "signal=KILL",
                &nth.to_string(),
                &["commit", "--branch", "x"],
            );
            let left = world.changes();
            on_host(
                &world,
                "git fsck --strict; [ -z \"$(find .git -name '*.lock')\" ]",
            );
            if branches(&world) == "main x\n" {
                assert_eq!(
                    (on_host(&world, "git show x:c"), left),
                    ("loose\n".into(), vec![])
                );
                world.safebox(&["undo"]).ok();
            }
            assert_eq!(world.changes(), pending, "{calls} {nth}");
            assert_eq!(in_box(&world, "git log -1 --format=%s"), "one\n");
            if stopped.is_none() {
                break;
            }
            stops += 1;
        }
    }
    assert!(stops >= 8, "only {stops} stops");
}
