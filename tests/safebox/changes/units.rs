//! What is valid only together is applied, held, reverted and undone together.

use super::git_soundness::{FSCK, repository};
use crate::harness::World;

const NOTHING: [&str; 0] = [];

/// Runs SQL in WAL mode, and then `end`, which decides whether the database is closed.
pub fn sqlite(file: &str, sql: &str, end: &str) -> String {
    format!(
        "python3 -c 'import os, sqlite3, sys; db = sqlite3.connect(sys.argv[1], isolation_level=None)
db.executescript(\"pragma journal_mode = wal; pragma synchronous = off;\" + sys.argv[2]); {end}' {file} \"{sql}\""
    )
}
pub const CLOSE: &str = "db.close()";
pub const DIE: &str = "os._exit(0)";

/// Prints the result of the integrity check, and the values in `t`. It reads a copy.
pub fn rows(file: &str) -> String {
    format!(
        "rm -rf ~/copy; mkdir ~/copy; cp {file}* ~/copy; python3 -c 'import sqlite3, sys; db = sqlite3.connect(sys.argv[1])
print(*(row[0] for sql in (\"pragma integrity_check\", \"select * from t\") for row in db.execute(sql)))' ~/copy/{file}"
    )
}

pub fn database(file: &str) -> World {
    World::with(&sqlite(
        file,
        "create table t(x); insert into t values (0)",
        CLOSE,
    ))
}

fn insert(file: &str, value: u32, end: &str) -> String {
    sqlite(file, &format!("insert into t values ({value})"), end)
}

#[test]
fn a_database_that_both_sides_wrote_to_is_one_conflict() {
    for (file, in_box, on_host) in [
        ("d.db", DIE, CLOSE),
        ("state", CLOSE, DIE),
        ("d.db", DIE, DIE),
    ] {
        let world = database(file);
        world.run(&insert(file, 1, in_box)).ok();
        world.sh(&insert(file, 2, on_host)).ok();
        // Another run must neither lose the base, nor pair the box's log with the host's file.
        world.run(&rows(file)).ok().prints("ok 0 1\n");
        world
            .commit(&[])
            .exits(4)
            .says("the host changed this database too");
        world.commit(&["--take", "markers"]).exits(4);
        world.sh(&rows(file)).prints("ok 0 2\n");
        world
            .commit(&[&format!("{file}-wal"), "--take", "box"])
            .ok();
        world.sh(&rows(file)).prints("ok 0 1\n");
        world.safebox(&["undo"]).ok();
        world.sh(&rows(file)).prints("ok 0 2\n");
        world.commit(&[]).exits(4);
        world.commit(&["--take", "host"]).ok();
        world.sh(&rows(file)).prints("ok 0 2\n");
        assert_eq!(world.changes(), NOTHING);
    }
}

#[test]
fn no_way_of_selecting_splits_a_database() {
    let world = database("d.db");
    world.sh("echo '*-wal' > .gitignore; echo 1 > other").ok();
    world.git_init();
    let both = format!(
        "{}; {}; echo 2 > other",
        insert("d.db", 1, CLOSE),
        insert("d.db", 2, DIE)
    );
    world.run(&both).ok();
    let before = world.changes();
    world
        .commit(&["--no-ignored", "d.db"])
        .exits(4)
        .says("one database with d.db-wal");
    let asked = world.sh("yes n | safebox commit -p").ok().stdout;
    assert_eq!(
        asked.matches("Commit the database d.db").count(),
        1,
        "{asked}"
    );
    assert_eq!(world.changes(), before);
    world
        .commit(&["d.db-shm"])
        .ok()
        .says("the rest of the database d.db");
    world.sh(&rows("d.db")).prints("ok 0 1 2\n");
    world.safebox(&["undo"]).ok();
    world
        .safebox(&["revert", "--yes", "d.db-wal"])
        .ok()
        .says("3 changes");
    assert_eq!(world.changes(), ["modified other"]);
}

#[test]
fn undo_leaves_a_database_whose_log_has_grown() {
    let world = database("d.db");
    world.run(&insert("d.db", 1, CLOSE)).ok();
    world.commit(&[]).ok();
    world.sh(&insert("d.db", 2, DIE)).ok();
    world.safebox(&["undo"]).exits(1).says("d.db-wal");
    world.safebox(&["undo", "--keep-edits"]).exits(4);
    world.sh(&rows("d.db")).prints("ok 0 1 2\n");
}

#[test]
fn a_log_that_appears_while_commit_waits_stops_its_database() {
    let world = database("d.db");
    world.run(&insert("d.db", 1, CLOSE)).ok();
    let mut terminal = world.terminal("safebox commit -p");
    terminal.wait_for("Commit ");
    world.sh(&insert("d.db", 2, DIE)).ok();
    terminal.press("y\n");
    assert_eq!(terminal.finish(), 4);
    world.sh(&rows("d.db")).prints("ok 0 2\n");
}

#[test]
fn files_that_are_only_named_like_a_database_are_apart() {
    let world = World::with("echo 1 | tee notes > notes-journal");
    world.run("echo 2 > notes-journal").ok();
    world
        .sh("echo 2 > notes; safebox commit; cat notes-journal")
        .ok()
        .prints("2\n");
}

#[test]
fn no_source_of_a_move_goes_unless_its_contents_arrive() {
    for (target, on_host, flags) in [
        ("new", "echo host > new", &[][..]),
        ("other", "echo host >> other", &[]),
        (".envrc", "true", &[]),
        ("build/new", "true", &["--no-ignored"]),
    ] {
        let world =
            World::with("seq 20 > old; echo 1 > other; mkdir build; echo build > .gitignore");
        world.run(&format!("mv old {target}")).ok();
        world.sh(on_host).ok();
        world.commit(flags).exits(4).says(target);
        assert!(world.exists("old"), "{target}");
        if on_host == "true" {
            world.safebox(&["revert", "--yes", target]).ok();
        } else {
            world.commit(&[target, "--take", "host"]).ok();
        }
        assert_eq!(
            (world.exists("old"), world.changes()),
            (true, vec![]),
            "{target}"
        );
    }
}

#[test]
fn a_rename_stays_whole_if_the_host_takes_its_new_name_at_the_last_moment() {
    let world = World::with("mkdir d; seq 20 > d/old");
    world.run("mv d/old new; rmdir d").ok();
    // The source and its directory are gone by then.
    world
        .injecting("renameat2", "signal=KILL", "3", &["commit"])
        .unwrap();
    world
        .sh("test ! -e d; echo host > new; safebox log; wc -l < d/old; cat new")
        .ok()
        .says("finished");
    world.sh("wc -l < d/old; cat new").prints("20\nhost\n");
    assert_eq!(
        world.changes(),
        ["deleted d/old (conflict)", "modified new (conflict)"]
    );
}

#[test]
fn a_new_work_tree_is_held_whole_and_then_works() {
    let world = repository();
    world.run("git worktree add -q .wt/fix; cd .wt/fix; echo 2 > f; git commit -qam fixed; echo 3 > g").ok();
    let status = world.safebox(&["status"]).ok().stdout;
    assert!(
        status.contains("work tree fix is on fix") && !status.contains("switches"),
        "{status}"
    );
    world.commit(&[]).exits(4).says("--accept .wt/fix/.git");
    world
        .sh(&format!(
            "{FSCK}; test ! -e .wt; git worktree list | wc -l; git log -1 --format=%s fix"
        ))
        .ok()
        .prints("1\nfixed\n");
    world.commit(&["--accept", ".wt/fix/.git"]).ok();
    world
        .sh(&format!("cd .wt/fix; {FSCK}; git status -sb"))
        .ok()
        .prints("## fix\n M g\n");
    world.run("git worktree remove --force .wt/fix").ok();
    world.commit(&[".wt/fix/f"]).exits(4);
    world
        .sh(&format!("cd .wt/fix; {FSCK}; git status -sb"))
        .ok()
        .prints("## fix\n M g\n");
    world.commit(&["--accept", ".wt"]).ok();
    world
        .sh("test ! -e .wt/fix; git worktree list | wc -l")
        .ok()
        .prints("1\n");
    world.safebox(&["undo"]).ok();
    world
        .sh(&format!("cd .wt/fix; {FSCK}; git status -sb"))
        .ok()
        .prints("## fix\n M g\n");
}

#[test]
fn the_records_of_a_work_tree_that_still_exists_are_held_whole() {
    let world = repository();
    world.sh("git worktree add -q ../other").ok();
    world
        .run("rm -r .git/worktrees; echo 2 > f; git commit -qam second")
        .ok();
    world
        .commit(&[])
        .exits(4)
        .says("a work tree that still exists");
    world
        .sh(&format!(
            "git log -1 --format=%s; cd ../other; {FSCK}; git status -sb"
        ))
        .ok()
        .prints("second\n## other\n");
}

#[test]
fn a_sparse_checkout_crosses_with_its_configuration() {
    for option in ["--no-sparse-index", "--sparse-index"] {
        let world = World::with("mkdir d e; echo 1 | tee d/f e/f > f");
        world.git_init();
        for (script, before, after) in [
            (
                &*format!("git sparse-checkout set {option} d"),
                "d\ne\nf\n",
                "d\nf\n",
            ),
            ("git sparse-checkout disable", "d\nf\n", "d\ne\nf\n"),
        ] {
            world.run(script).ok();
            world.commit(&[]).exits(4).says("sparse checkout");
            world
                .sh("git --no-optional-locks status -s; ls")
                .ok()
                .prints(before);
            world.commit(&["--accept", ".git"]).ok();
            world
                .sh("git status -s; git checkout -q .; ls")
                .ok()
                .prints(after);
        }
    }
}

#[test]
fn a_deleted_repository_cannot_be_accepted_in_part() {
    let world = repository();
    world.run("rm -rf .git").ok();
    world.commit(&["--accept", ".git/objects"]).exits(4);
    world
        .sh(&format!("{FSCK}; git show HEAD:f"))
        .ok()
        .prints("1\n");
}

#[test]
fn a_virtualenv_that_no_rule_ignores_works_after_one_commit() {
    let world = repository();
    let uv = std::path::PathBuf::from(
        std::env::var_os("SAFEBOX_TEST_TOOLS").unwrap_or("/var/tmp/safebox-test-tools".into()),
    )
    .join("uv")
    .display()
    .to_string();
    world
        .run_with(
            &["--allow-read", &uv],
            &format!("{uv}/bin/uv venv -q --offline -p /usr/bin/python3"),
        )
        .ok();
    world.commit(&[".venv/pyvenv.cfg"]).ok();
    world
        .sh(".venv/bin/python -c 'import sys; assert sys.prefix != sys.base_prefix'")
        .ok();
    assert_eq!(world.changes(), NOTHING);
}

#[test]
fn a_virtualenv_whose_interpreter_is_no_python_is_held_whole() {
    let world = World::with("echo secret > ../python-notes");
    world
        .run("mkdir -p v/bin v/lib; touch v/pyvenv.cfg v/lib/a; ln -s ~/python-notes v/bin/python")
        .ok();
    world
        .commit(&[])
        .exits(4)
        .says("v/bin/python: runs on the host")
        .says("2 more changes of the virtualenv v");
    assert!(!world.exists("v"));
}

#[test]
fn rules_that_a_commit_brings_change_no_verdict() {
    let world = repository();
    world
        .run("mkdir -p out node_modules/p; printf 'out\\nnode_modules\\n' > .gitignore; ln -s /etc out/link; touch node_modules/p/.envrc")
        .ok();
    for _ in 0..2 {
        world.commit(&[]).exits(4);
        assert_eq!(
            world.changes(),
            [
                "added node_modules/p/.envrc (runs-on-host)",
                "added out/link (runs-on-host)"
            ]
        );
    }
}
