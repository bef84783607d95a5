//! `status`, and the summary after a run.

use serde_json::json;

use super::{assert_has, assert_lacks, pending};
use crate::harness::World;

#[test]
fn without_a_box_nothing_is_pending() {
    let world = World::new();
    world.safebox(&["status"]).ok().prints("no changes\n");
    world.safebox(&["diff"]).ok().prints("");
    let expected = json!({"version": 1, "project": world.project, "box": "default", "live": false, "following": true, "changes": []});
    assert_eq!(world.safebox(&["status", "--json"]).ok().json(), expected);
}

#[test]
fn every_kind_of_change_has_a_line_and_an_entry() {
    let world = World::new();
    world.sh("echo a > edit; echo b > gone; seq 50 > from; echo c > mode; echo d > type; echo e > touched").ok();
    world.run("echo 1 >> edit; rm gone type; mv from to; echo 51 >> to; chmod +x mode; ln -s edit type
               mkdir -p empty new/deep; echo n > new/deep/file; touch touched; echo x > .envrc").ok();
    let status = world
        .safebox(&["status"])
        .ok()
        .says("safebox commit --accept .envrc")
        .stdout;
    let (plain, held) = status.trim_end().rsplit_once('\n').unwrap();
    insta::assert_snapshot!(plain, @r"
    modified  edit
    added     empty/
    deleted   gone
    mode      mode  644 -> 755
    added     new/deep/file
    renamed   from -> to  edited, 97% the same
    type      type  file -> symlink; points to edit
    ");
    assert!(
        held.starts_with("added     .envrc  held, runs on the host"),
        "{held}"
    );
    let expected = json!([
        {"path": ".envrc", "kind": "added", "held": "runs-on-host"},
        {"path": "edit", "kind": "modified", "held": null},
        {"path": "empty", "kind": "added", "held": null},
        {"path": "gone", "kind": "deleted", "held": null},
        {"path": "mode", "kind": "mode", "held": null},
        {"path": "new/deep/file", "kind": "added", "held": null},
        {"path": "to", "kind": "renamed", "from": "from", "held": null},
        {"path": "type", "kind": "type", "held": null},
    ]);
    assert_eq!(
        world.safebox(&["status", "--json"]).ok().json()["changes"],
        expected
    );
}

#[test]
fn names_are_as_one_would_type_them_and_stay_text() {
    let world = World::new();
    world.sh("mkdir sub ../notes").ok();
    let script = r"touch $'sub/a\nb' $'\e[2J' $'\xff' $'\xc2\x9b' ../notes/n";
    world.run_with(&["--allow", "../notes"], script).ok();
    let notes = world.home.join("notes");
    let status = world.sh("cd sub; safebox status").ok().stdout;
    for name in [
        r"  a\nb",
        r"  ../\x1b[2J",
        r"  ../\xff",
        r"  ../\xc2\x9b",
        &format!("  {}/n", notes.display()),
    ] {
        assert_has(&status, &format!("{name}\n"));
    }
    let report = world.safebox(&["status", "--json"]).ok();
    assert!(!report.stdout.trim_end().contains(char::is_control));
    let changes = report.json()["changes"].as_array().unwrap().clone();
    for entry in [
        json!({"path": "\u{9b}", "kind": "added", "held": null}),
        json!({"path": "\u{fffd}", "path_bytes": "/w==", "kind": "added", "held": null}),
        json!({"path": "n", "root": notes, "kind": "added", "held": null}),
    ] {
        assert!(changes.contains(&entry), "{entry} in {changes:?}");
    }
}

#[test]
fn ignored_output_folds_and_overwritten_ignored_files_stand_out() {
    let world = World::new();
    world.sh(r"printf 'target/\n*.o\n.env\n' > .gitignore; echo key > .env; mkdir target; touch target/old{1..6}").ok();
    world.git_init();
    world.run("mkdir target/debug; for n in 1 2 3 4; do printf 12345 > target/debug/$n; printf 1 > $n.o; done
               for old in target/old*; do printf 1 > $old; done; echo lost > .env").ok();
    insta::assert_snapshot!(world.safebox(&["status"]).ok().stdout, @r"
    modified  .env  ! ignored, so git has no copy
    ignored   *.o  4 files, 4 B
    ignored   target/  10 files, 26 B; ! 6 overwritten
    ");
    assert_eq!(pending(&world).len(), 15);
    assert_eq!(
        world
            .safebox(&["status", "--all"])
            .ok()
            .stdout
            .lines()
            .count(),
        15
    );
    assert_eq!(
        world
            .safebox(&["status", "target"])
            .ok()
            .stdout
            .lines()
            .count(),
        10
    );
}

#[test]
fn a_run_cannot_hide_a_file_with_ignore_rules_of_its_own() {
    let world = World::new();
    world.write(".gitignore", "build/\n");
    world.git_init();
    world.run("mkdir a b c; touch {a,b,c}/{one,two}; echo a >> .gitignore; echo '*' > b/.gitignore; echo c > .git/info/exclude").ok();
    let status = world.safebox(&["status"]).ok().stdout;
    for path in ["a/one", "b/one", "c/one"] {
        assert_has(&status, &format!("added     {path}\n"));
    }
}

#[test]
fn what_counts_as_ignored_is_what_git_ignores() {
    let world = World::new();
    world.write("../.config/git/ignore", "*.swp\n");
    world.write(
        ".gitignore",
        "*.log\n!keep.log\n/part/anchored\nout/\n**/deep/*.tmp\n",
    );
    world.write("part/sub/.gitignore", "!own.log\nlocal\n");
    world.write("part/out/tracked", "a\n");
    world.git_init();
    world.sh("git add -f part/out/tracked; echo excluded >> .git/info/exclude; git init -q part/nested").ok();
    let files = "a.log keep.log anchored sub/anchored sub/own.log sub/x.log sub/local local out/keep.log \
                 out/tracked sub/out x.swp excluded new/deep/a.tmp new/deep/er/a.tmp";
    let script =
        format!("mkdir -p new/deep/er; for f in {files} nested/a.log; do echo $f >> $f; done");
    world
        .safebox(&["-C", "part", "run", "-q", "--", "sh", "-ec", &script])
        .ok();
    let ours = world
        .sh("cd part; safebox status --all | awk '/ignored/ { print $2 }' | sort")
        .ok();
    let expected = world
        .sh(&format!("cd part; git check-ignore {files} | sort"))
        .ok();
    assert_eq!(expected.stdout.lines().count(), 8);
    ours.prints(&expected.stdout);
}

#[test]
fn a_project_beneath_a_repository_that_ignores_it_is_not_folded() {
    let world = World::new();
    world.sh("cd ..; git init -q; echo '*' > .gitignore").ok();
    world.run("mkdir src; touch src/a src/b").ok();
    world
        .safebox(&["status"])
        .ok()
        .prints("added     src/a\nadded     src/b\n");
}

#[test]
fn a_moved_directory_is_renames_and_a_removed_one_a_warning() {
    let world = World::new();
    world
        .sh("mkdir src docs; for n in {1..12}; do seq $n 40 > src/$n; echo doc $n > docs/$n; done")
        .ok();
    world.run("mv src lib").ok();
    let status = world.safebox(&["status"]).ok().stdout;
    assert!(
        status.lines().all(|line| line.starts_with("renamed")),
        "{status}"
    );
    assert_has(&status, "renamed   src/7 -> lib/7\n");
    world.run("rm -r docs").ok();
    assert_has(
        &world.safebox(&["status"]).ok().stdout,
        "warning: deletes 12 files: 12 in docs/\n",
    );
}

#[test]
fn a_conflict_and_an_attention_mark_say_why() {
    let world = World::new();
    world.write("file", "base\n");
    world
        .run(
            "echo box > file; mkdir -p .github/workflows; echo on: push > .github/workflows/ci.yml",
        )
        .ok();
    world.write("file", "host\n");
    let status = world
        .safebox(&["status"])
        .ok()
        .says("`safebox commit file --take box`")
        .stdout;
    assert_has(&status, "modified  file  held, conflict: ");
    assert_has(&status, "added     .github/workflows/ci.yml  ! ");
    assert_has(
        &world.safebox(&["diff", "file"]).ok().stdout,
        "# file: held, conflict: ",
    );
}

#[test]
fn the_summary_after_a_run_is_short_and_keeps_what_matters() {
    let world = World::new();
    world
        .safebox(&["run", "--", "true"])
        .ok()
        .prints("")
        .says("no changes");
    world
        .sh("mkdir docs; for n in {1..20}; do echo $n > docs/$n; done")
        .ok();
    let script = "rm -r docs; touch a{1..100}; mkdir z; echo x > z/.envrc";
    let summary = world
        .safebox(&["run", "--", "bash", "-c", script])
        .ok()
        .prints("")
        .stderr;
    assert_has(
        &summary,
        "safebox: 121 changes pending (101 added, 20 deleted; 1 held)\n",
    );
    assert_has(&summary, "z/.envrc  held");
    assert_has(&summary, "warning: deletes 20 files");
    assert_lacks(&summary, "a99");
    assert!(summary.lines().count() <= 10, "{summary}");
    for quiet in ["-q", "--silent"] {
        assert_eq!(world.safebox(&["run", quiet, "--", "true"]).ok().stderr, "");
    }
}

#[test]
fn a_store_that_a_run_filled_is_flagged() {
    let world = World::new();
    world.mkdir("../small");
    world.write(
        "../script",
        "
        mount -t tmpfs -o size=1m,mode=700 none ../small
        export SAFEBOX_MEMORY_DIR=$HOME/small/boxes
        safebox run -q --store memory -- sh -c 'head -c 2000000 /dev/zero > big' || true
        safebox status; safebox status --json",
    );
    let output = world
        .sh("unshare --map-current-user --keep-caps --mount sh -e ../script")
        .ok()
        .stdout;
    assert_has(&output, "warning: a run filled the box's store");
    assert_has(&output, r#""filled_store":true"#);
}

#[test]
fn the_summary_prefers_an_edit_to_new_files_and_those_to_ignored_output() {
    let world = World::with("echo '*.log' > .gitignore; echo old > z.py");
    world.git_init();
    let script = "touch a.log b{1..9}; echo new > z.py";
    (world.safebox(&["run", "--", "bash", "-c", script]).ok())
        .says("modified  z.py\n")
        .says("added     b1\n")
        .never_says("a.log");
}
