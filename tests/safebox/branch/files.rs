//! What the commit of a box's uncommitted files holds. Git in the box is the oracle.

use super::{commit_apart, in_box, on_host, repository, subjects};
use crate::harness::World;

/// The branch has the tree that `git add -A` would have made in the box.
#[track_caller]
fn assert_as_git_add(world: &World, script: &str) {
    let oracle = "t=$(mktemp -d); mkdir $t/o; cp .git/index $t/i; export GIT_INDEX_FILE=$t/i GIT_OBJECT_DIRECTORY=$t/o
        export GIT_ALTERNATE_OBJECT_DIRECTORIES=$PWD/.git/objects; git add -A; git ls-tree -rt $(git write-tree)";
    let expected = in_box(world, &format!("{script}\n{oracle}"));
    commit_apart(world, &["--branch", "x"]).ok();
    assert_eq!(on_host(world, "git ls-tree -rt x"), expected);
}

#[test]
fn every_shape_of_change_is_committed_as_git_would() {
    let world = repository();
    on_host(
        &world,
        "mkdir -p d/e gone; seq 50 | tee d/e/f gone/f m > t; git add .; git commit -qm more",
    );
    assert_as_git_add(
        &world,
        "rm -r d gone t; echo file > d; mkdir t a.d; echo in > t/f; touch a.d/x a-b a.d0; chmod +x a; mv m moved
         ln -s a link; echo odd > $'n\\xff \\n'; head -c 9000000 /dev/urandom > big; git mv b staged",
    );
    assert_eq!(world.all_changes(&[]), [""; 0]);
}

#[test]
fn line_endings_are_converted_as_git_would() {
    let write = "mkdir sub; for f in new new.bat new.bin new.lf sub/new.bat old; do printf 'x\\r\\ny\\r\\n' > $f; done
        printf 'x\\r\\n\\0' > nul; printf 'x\\r\\ny\\r' | tee lone > lone.bat; echo '*.bat -text' > sub/.gitattributes";
    for setting in [
        "git config core.autocrlf true",
        "git config --global core.autocrlf input",
        "printf '* text=auto\\n*.bin binary\\n' > .gitattributes; git add .; git commit -qm rules",
        "printf '*.bat text\\n*.lf eol=lf\\n' > .git/info/attributes",
        "git config core.filemode false",
    ] {
        let world = repository();
        on_host(
            &world,
            &format!("printf 'x\\r\\n' > old; git add old; git commit -qm crlf; {setting}"),
        );
        assert_as_git_add(&world, &format!("{write}; chmod +x new"));
    }
}

#[test]
fn a_file_that_goes_through_a_filter_is_never_committed_raw() {
    let world = repository();
    on_host(
        &world,
        "git config filter.rot.clean 'tr a-z n-za-m'; edit .gitattributes '*.key filter=rot'",
    );
    in_box(&world, "echo secret > 'my one.key'");
    let refusal = commit_apart(&world, &["--branch", "x"])
        .exits(1)
        .says("goes through a filter");
    world.sh(refusal.stderr.split('`').nth(1).unwrap()).ok();
    commit_apart(&world, &["--branch", "x"]).ok();
    assert_eq!(on_host(&world, "git show 'x:my one.key'"), "frperg\n");
}

#[test]
fn what_a_branch_cannot_have_stays_in_the_box() {
    let world = repository();
    on_host(
        &world,
        "edit .gitignore .env; echo host > .env; echo notes > untracked",
    );
    in_box(
        &world,
        "echo box > .env; echo out/ >> .gitignore; mkdir -p new/out empty; echo o | tee new/out/o > new/f
         chmod 600 b; rm untracked",
    );
    commit_apart(&world, &["--branch", "x"])
        .ok()
        .says("2 files that git ignores");
    assert_eq!(
        on_host(&world, "git diff --name-only main x"),
        ".gitignore\nnew/f\n"
    );
    let left = [
        "modified .env",
        "mode b",
        "added empty",
        "added new/out/o",
        "deleted untracked",
    ];
    assert_eq!(world.all_changes(&[]), left);
    world.safebox(&["undo"]).ok();
    assert_eq!(world.changes().len(), left.len() + 2);
}

#[test]
fn what_the_host_would_run_is_held_or_named() {
    let world = repository();
    in_box(
        &world,
        "mkdir sub; edit sub/.envrc committed; echo loose > .envrc",
    );
    commit_apart(&world, &["--branch", "x"])
        .exits(4)
        .says(".envrc: runs on the host")
        .says("once they are checked out: sub/.envrc");
    assert_eq!(
        on_host(&world, "git diff --name-only main x"),
        "sub/.envrc\n"
    );
    assert_eq!(world.all_changes(&[]), ["added .envrc (runs-on-host)"]);
    commit_apart(&world, &["--branch", "y", "--accept", ".envrc"]).ok();
    assert_eq!(on_host(&world, "git show y:.envrc"), "loose\n");
}

#[test]
fn the_hosts_own_uncommitted_edits_stay_off_the_branch() {
    let world = repository();
    on_host(
        &world,
        "seq 9 > c; git add c; git commit -qm c; sed -i 1s/.*/host/ a b c; echo notes > untracked",
    );
    in_box(&world, "sed -i 9s/.*/box/ a; sed -i 1s/$/+box/ c");
    on_host(&world, "sed -i 9s/.*/conflict/ a");
    commit_apart(&world, &["--branch", "x"])
        .ok()
        .says("since the box built on them: c");
    let added = on_host(&world, "git diff -U0 main x | grep '^+'");
    assert_eq!(added, "+++ b/a\n+box\n+++ b/c\n+host+box\n");
}

#[test]
fn a_file_that_was_reverted_is_taken_back_and_one_that_was_committed_is_not() {
    let world = repository();
    in_box(&world, "edit a one; edit b two; edit c three; edit d four");
    world.safebox(&["revert", "--yes", "a", "c"]).ok();
    world.commit(&["b"]).ok();
    on_host(&world, "sed -i 1s/.*/host/ b");
    commit_apart(&world, &["--branch", "x"])
        .ok()
        .says("no longer has: a, c");
    assert_eq!(on_host(&world, "git diff --name-only main x"), "b\nd\n");
    assert_eq!(subjects(&world, "main..x").len(), 5);
}

#[test]
fn a_box_with_nothing_for_a_branch_makes_none() {
    let world = repository();
    on_host(&world, "edit .gitignore out");
    in_box(&world, "echo o > out");
    commit_apart(&world, &["--branch", "x"])
        .ok()
        .says("nothing to put on a branch");
    assert_eq!(
        (super::branches(&world), world.changes()),
        ("main\n".into(), vec!["added out".into()])
    );
}

#[test]
fn a_box_that_does_not_follow_is_back_at_its_start_but_for_what_stays() {
    for arguments in [&["--branch", "x"][..], &["--no-git"]] {
        let world = repository();
        let script = "git checkout -qb feat; echo one >> a; mkdir d; touch d/f; git add .; git commit -qm one; touch .envrc";
        world.run_with(&["--no-follow"], script).ok();
        on_host(&world, "edit b hosted");
        world.commit(arguments).exits(4);
        let loose = if arguments.len() == 1 {
            " M a\n?? .envrc\n?? d/\n"
        } else {
            "?? .envrc\n"
        };
        let seen = in_box(
            &world,
            "git fsck --strict >&2; git log --format=%s; git status --short",
        );
        assert_eq!(seen, format!("start\n{loose}"));
        assert_eq!(world.changes(), ["added .envrc (runs-on-host)"]);
    }
}

#[test]
fn a_database_is_not_parted_from_its_log() {
    let world = repository();
    on_host(&world, "edit .gitignore '*-wal'; edit .gitignore '*-shm'");
    let script = "import os, sqlite3; d = sqlite3.connect('d.db'); d.executescript('pragma journal_mode=wal; create table t(x)'); os._exit(0)";
    in_box(&world, &format!("echo one >> a; python3 -c \"{script}\""));
    commit_apart(&world, &["--branch", "x"])
        .exits(4)
        .says("d.db: the database is complete only with its log");
    assert_eq!(on_host(&world, "git diff --name-only main x"), "a\n");
    assert_eq!(
        world.changes(),
        ["added d.db", "added d.db-shm", "added d.db-wal"]
    );
}
