//! A database that both sides use, under a live run.

use super::comes_to_print;
use crate::changes::units::{CLOSE, DIE, database, sqlite};
use crate::harness::{Terminal, World};

const ROWS: &str = "print(*(row[0] for sql in (\"pragma integrity_check\", \"select * from t\") for row in db.execute(sql))); db.close()";

fn insert(file: &str, value: u32, end: &str) -> String {
    sqlite(file, &format!("insert into t values ({value})"), end)
}

#[test]
fn the_hosts_log_stays_out_of_a_database_that_the_box_has_changed() {
    for (ignored, flags) in [
        ("", &[][..]),
        ("d.db*", &[]),
        ("data/", &[]),
        ("", &["--no-follow"]),
    ] {
        let world = World::with(&format!(
            "git init -q; mkdir data; echo '{ignored}' > .gitignore"
        ));
        let file = "data/d.db";
        world
            .sh(&sqlite(
                file,
                "create table t(x); insert into t values (0)",
                CLOSE,
            ))
            .ok();
        let mut run = world.start_scanned(flags);
        run.sh(&insert(file, 1, CLOSE)).ok();
        world.catch_up(flags);
        world.sh(&insert(file, 2, DIE)).ok();
        world.catch_up(flags);
        comes_to_print(&mut run, "ls data", "d.db\n");
        run.sh(&sqlite(file, "", ROWS)).prints("ok 0 1\n");
        run.finish().ok();
        world.commit(&[]).exits(4).says("changed this database too");
        world.commit(&["--take", "box"]).ok();
        world.sh(&sqlite(file, "", ROWS)).prints("ok 0 1\n");
    }
}

#[test]
fn a_sync_names_the_conflict_and_settles_it_whole() {
    for (side, rows) in [("host", "ok 0 2\n"), ("box", "ok 0 1\n")] {
        for (in_box, on_host) in [(DIE, CLOSE), (CLOSE, DIE), (DIE, DIE)] {
            let world = database("d.db");
            world.run(&insert("d.db", 1, in_box)).ok();
            world.sh(&insert("d.db", 2, on_host)).ok();
            world.safebox(&["sync"]).exits(4).says("d.db");
            world.safebox(&["sync", "d.db", "--take", side]).ok();
            world.run(&sqlite("d.db", "", ROWS)).prints(rows);
            world.commit(&[]).ok();
            world.sh(&sqlite("d.db", "", ROWS)).prints(rows);
        }
    }
}

/// Has the database open, and runs each line that it is given.
fn serve(world: &World) -> Terminal {
    let serve = "print(\"serving\")\nfor line in sys.stdin: db.execute(line); print(\"done\")";
    let server = world.terminal(&sqlite("d.db", "select * from t", &format!("\n{serve}")));
    server.wait_for("serving");
    server
}

#[test]
fn a_box_that_has_only_read_goes_on_following_a_server_on_the_host() {
    for is_live in [true, false] {
        let world = database("d.db");
        let mut server = serve(&world);
        let run = is_live.then(|| world.start_scanned(&[]));
        world.run(&sqlite("d.db", "", ROWS)).prints("ok 0\n");
        assert_eq!(world.changes(), [""; 0]);
        server.press("insert into t values (2)\n");
        server.wait_for("done");
        world.safebox(&["sync"]).ok();
        assert_eq!(world.changes(), [""; 0]);
        world.run(&sqlite("d.db", "", ROWS)).prints("ok 0 2\n");
        drop(run);
    }
}

#[test]
fn a_reader_on_the_host_holds_the_boxs_writes_only_while_it_runs() {
    for end in [CLOSE, DIE] {
        let world = database("d.db");
        world.run(&insert("d.db", 1, end)).ok();
        let mut server = serve(&world);
        let held = world.commit(&[]).exits(4);
        held.says("python3 (pid ").never_says("conflict");
        server.press("\x04");
        server.finish();
        world.commit(&[]).ok();
        world.sh(&sqlite("d.db", "", ROWS)).prints("ok 0 1\n");
    }
}

#[test]
fn a_box_that_does_not_follow_keeps_the_database_as_it_was() {
    let world = database("d.db");
    let mut run = world.start_scanned(&["--no-follow"]);
    for (value, end) in [(1, DIE), (2, CLOSE), (3, DIE)] {
        world.sh(&insert("d.db", value, end)).ok();
        world.catch_up(&[]);
    }
    run.sh(&sqlite("d.db", "", ROWS)).prints("ok 0\n");
    assert_eq!(world.changes(), [""; 0]);
}
