//! Commits that hold more than the diff shows, and leaving them out.

use super::{TOOLS, branches, in_box, on_host, repository, subjects};

const WARNING: &str = "also change what `diff` does not show: ";

#[test]
fn diff_shows_the_commits_as_git_log_does() {
    let world = repository();
    let log = in_box(
        &world,
        "edit a one; ln -s a link; chmod +x b; printf '\\0' > bin; git add .; git commit -qm $'two\\n\\nWhy.'
         git rm -q a; git commit -qm three; echo loose > c; git gc -q
         git log -p --no-renames --decorate-refs=refs/heads --decorate HEAD~3..",
    );
    let shown = world.safebox(&["diff", "--commits"]).ok().stdout;
    assert_eq!(shown.trim_end(), log.trim_end());
    let of_b = world
        .safebox(&["diff", "--commits", "--name-status", "b"])
        .ok()
        .stdout;
    assert!(
        of_b.contains("two") && of_b.contains("M\tb") && !of_b.contains("three"),
        "{of_b}"
    );
}

#[test]
fn a_commit_message_stays_text() {
    let world = repository();
    in_box(
        &world,
        "git commit -q --allow-empty -m $'x\\e[2J\\rcommit 1\\ndiff --git a/f b/f'",
    );
    let shown = world.safebox(&["diff", "--commits"]).ok().stdout;
    assert!(
        shown.contains("\n    x\\x1b[2J\\rcommit 1\n    diff --git"),
        "{shown}"
    );
}

#[test]
fn a_reverted_file_that_is_still_in_a_commit_is_named() {
    let world = repository();
    in_box(&world, "echo x | tee c > d; git add .; git commit -qm two");
    assert!(!world.safebox(&["status"]).ok().stdout.contains(WARNING));
    let named = format!("{WARNING}c\n");
    world.safebox(&["revert", "--yes", "c"]).ok().says(&named);
    assert!(world.safebox(&["status"]).ok().stdout.contains(&named));
    let status = world.safebox(&["status", "--json"]).ok().json();
    assert_eq!(
        status["only_in_commits"],
        serde_json::json!([{"path": "c"}])
    );
    world.safebox(&["diff"]).ok().says(&named);
    world.commit(&[]).ok().says(&named);
}

#[test]
fn whatever_else_only_the_commits_have_is_named() {
    let cases = [
        (
            "true",
            "edit key secret; git rm -q key; git commit -qm gone",
            "key",
        ),
        (
            "echo mine > notes",
            "git add -A; git commit -qm all",
            "notes",
        ),
        (
            "true",
            "git checkout -qb side; edit c aside; git checkout -q main",
            "c",
        ),
        ("true", "echo wip >> a; git stash -q", "a"),
    ];
    for (before, script, path) in cases {
        let world = repository();
        on_host(&world, before);
        in_box(&world, script);
        let status = world.safebox(&["status"]).ok().stdout;
        assert!(status.contains(&format!("{WARNING}{path}\n")), "{status}");
    }
    let world = repository();
    in_box(
        &world,
        "edit c one; id=$(git rev-parse HEAD:); rm .git/objects/${id::2}/${id:2}",
    );
    assert!(
        world
            .safebox(&["status"])
            .ok()
            .stdout
            .contains("commits cannot be read")
    );
    world
        .safebox(&["diff", "--commits"])
        .exits(1)
        .says("cannot read the files of commit");
}

#[test]
fn no_git_applies_the_files_alone_and_undo_brings_the_commits_back() {
    for packing in ["true", "git gc -q"] {
        let world = repository();
        in_box(
            &world,
            &format!(
                "git checkout -qb feat; edit key secret; git rm -q key; edit a one; {packing}"
            ),
        );
        let git = "find .git -type f | sort | xargs md5sum";
        let before = on_host(&world, git);
        world
            .commit(&["--no-git"])
            .ok()
            .says("dropped the box's commits")
            .never_says(WARNING);
        assert_eq!(
            (on_host(&world, git), on_host(&world, "tail -n1 a")),
            (before, "one\n".into())
        );
        assert_eq!(world.all_changes(&[]), [""; 0]);

        world.safebox(&["undo"]).ok();
        assert_eq!(on_host(&world, "tail -n1 a"), "9\n");
        world.commit(&[]).ok();
        assert_eq!(subjects(&world, "HEAD"), ["one", "secret", "start"]);
    }
}

#[test]
fn no_git_leaves_what_is_held_and_an_undo_of_it_never_overwrites_the_hosts_commits() {
    let world = repository();
    in_box(&world, "edit a one; echo x > .envrc");
    world.commit(&["--no-git"]).exits(4);
    assert_eq!(world.all_changes(&[]), ["added .envrc (runs-on-host)"]);
    on_host(&world, "edit b hosted");
    world.safebox(&["undo"]).ok();
    world.commit(&[]).exits(4);
    assert_eq!(subjects(&world, "main"), ["hosted", "start"]);
}

#[test]
fn no_git_leaves_a_live_run_its_commits() {
    let world = repository();
    let mut live = world.start(&[]);
    live.sh(&format!("{TOOLS}; git checkout -qb feat; edit a one"))
        .ok();
    world
        .commit(&["--no-git"])
        .ok()
        .says("its commits stay in the box");
    assert_eq!(
        (branches(&world), on_host(&world, "tail -n1 a")),
        ("main\n".into(), "one\n".into())
    );
    live.sh("git log -1 --format=%s").prints("one\n");
}
