//! A database that both sides use, under a live run.

use super::comes_to_print;
use crate::changes::units::{CLOSE, DIE, database, sqlite};
use crate::harness::World;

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
