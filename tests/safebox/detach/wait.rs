//! Which runs `wait` reports.

use super::{UNTIL_TOLD, world};
use crate::harness::World;

fn statuses(world: &World) -> Vec<u64> {
    let report = world.safebox(&["wait", "--json"]).json();
    let runs = report["runs"].as_array().unwrap().iter();
    runs.map(|run| run["status"].as_u64().unwrap()).collect()
}

#[test]
fn a_failure_counts_whenever_it_came_until_it_has_been_reported() {
    let world = world();
    let failed = world.detach_until_ended(&[], "exit 3");
    world.detach(&[], "true");
    (world.safebox(&["wait"]).exits(3)).says(&format!("run {failed} exited with 3"));
    assert_eq!(statuses(&world), [3, 0]);
    world.detach(&[], "true");
    assert_eq!(statuses(&world), [0]);

    let killed = world.detach(&[], "sleep 600");
    world.safebox(&["kill", &killed]).ok();
    world.detach(&[], "true");
    assert_eq!(statuses(&world), [0]);
}

#[test]
fn a_run_in_the_foreground_can_be_the_latest() {
    let world = world();
    world.detach(&[], "echo detached");
    world.safebox(&["wait"]).ok();
    world.run("exit 9").exits(9);
    world.safebox(&["wait"]).exits(9);
    world.safebox(&["attach"]).prints("detached\n");
    world.run("exit 8").exits(8);
    world.detach(&[], "true");
    assert_eq!(statuses(&world), [0]);
}

#[test]
fn an_unreported_failure_outlasts_the_limit_on_results() {
    let world = world();
    world.detach_until_ended(&[], "exit 3");
    let other = world.detach_until_ended(&[], "true");
    let script = format!(
        "cd ~/.local/state/safebox/runs
         for id in $(seq 60); do cp -a {other} $id; sed -i s/{other}/$id/ $id/run.json; done"
    );
    world.sh(&script).ok();
    world.detach(&[], "true");
    let statuses = statuses(&world);
    assert_eq!((statuses[0], statuses.len()), (3, 51));
}

#[test]
fn a_run_with_rm_belongs_to_the_box_that_it_copied() {
    let world = world();
    world.detach(&["--rm"], "sleep 600");
    world.safebox(&["kill"]).ok().says("sleep 600");
    world.detach(&["--rm"], &format!("{UNTIL_TOLD}; echo said; exit 6"));
    (world.sh("safebox wait & touch ~/signals/go; wait $!")).exits(6);
    world.safebox(&["attach"]).exits(6).prints("said\n");
}
