//! The audit log.

use serde_json::Value;

use super::{CANARY, assert_no_canary};
use crate::harness::World;

const LOG: &str = ".local/state/safebox/audit/audit.jsonl";

fn records(world: &World, arguments: &[&str]) -> Vec<Value> {
    let printed = world
        .safebox(&[&["audit", "--json"], arguments].concat())
        .ok()
        .stdout;
    printed
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn a_run_is_recorded_out_of_its_own_reach() {
    let world = World::new();
    world
        .run_with(
            &["--allow-read", "~", "--hide", ".env"],
            &format!("test ! -e ~/{LOG}; exit 7"),
        )
        .exits(7);
    let records = records(&world, &[]);
    let events: Vec<_> = records
        .iter()
        .map(|record| record["event"].as_str().unwrap())
        .collect();
    assert_eq!(events, ["start", "enforced", "exit"]);
    assert_eq!(records[0]["command"][0], "bash");
    assert_eq!(records[0]["policy"]["rules"][0], "files.read ~");
    assert_eq!(records[2]["status"], 7);
    assert!(records.iter().all(|record| record["version"] == 1));
}

#[test]
fn no_secret_value_is_recorded() {
    let world = World::new();
    let script = format!(
        "export MY_TOKEN={CANARY}-1; safebox run --env MY_TOKEN --env PLAIN={CANARY}-2 \
         -- true \"Bearer $MY_TOKEN\" https://me:{CANARY}-3@example.com --api-key {CANARY}-4 \
         'DB_PASSWORD={CANARY}-5 curl -H \"Authorization: Bearer {CANARY}-6\"'"
    );
    world.sh(&script).ok();
    let log = world.read_home(LOG);
    assert!(
        log.contains("MY_TOKEN") && log.contains("Bearer [redacted]"),
        "{log}"
    );
    assert_no_canary(&log);
}

#[test]
fn the_log_is_read_by_project_and_stays_text() {
    let world = World::new();
    world.mkdir("../other");
    world.mkdir("deep");
    world.safebox(&["run", "--", "true", "\x1b[2J"]).ok();
    world.safebox(&["run", "--no-audit", "--", "true"]).ok();
    world.safebox(&["-C", "../other", "run", "--", "true"]).ok();
    assert_eq!(records(&world, &["-C", "deep"]).len(), 3);
    assert_eq!(records(&world, &["--all"]).len(), 6);
    let printed = world.safebox(&["audit"]).ok().stdout;
    assert!(
        printed.contains(r"\x1b[2J") && !printed.contains('\x1b'),
        "{printed}"
    );
}

#[test]
fn the_log_is_bounded_and_survives_damage() {
    let world = World::new();
    for _ in 0..6 {
        world.run("true").ok();
        world.sh(&format!("truncate -s 9M ~/{LOG}")).ok();
    }
    world
        .sh(&format!("ls $(dirname ~/{LOG}) | wc -l"))
        .ok()
        .prints("4\n");
    assert_eq!(records(&world, &[]).len(), 4 * 3);
    world.safebox(&["audit"]).ok().says("skipped 1 line");
}

#[test]
fn a_log_that_cannot_be_written_is_reported() {
    let world = World::new();
    world.mkdir(world.home.join(LOG));
    world
        .run("echo ran")
        .ok()
        .prints("ran\n")
        .says("this run is not audited");
}

#[test]
fn the_recorded_status_is_the_one_returned() {
    let world = World::new();
    world.write("file", "");
    let _live = world.start(&[]);
    world.run_with(&["--hide", "file"], "true").exits(3);
    assert_eq!(records(&world, &["-n", "1"]).pop().unwrap()["status"], 3);
    world
        .safebox(&["audit", "-n", "0"])
        .ok()
        .prints("")
        .never_says("no run");
}
