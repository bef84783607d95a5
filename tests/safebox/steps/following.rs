//! The host's edits among the steps.

use super::repository;
use crate::sync::comes_to_print;

#[test]
fn those_that_arrive_as_a_run_starts_are_a_sync() {
    let world = repository();
    world.run("sed -i s/^3$/One/ f").ok();
    world.sh("sed -i s/^20$/Host/ f").ok();
    world.run("sed -i s/^10$/Two/ f").ok();
    assert_eq!(world.labels()[1], "the host's edits");
    (world.safebox(&["blame", "f"]).ok()).prints("1   3: One\n3  10: Two\n2  20: Host\n");
    world.safebox(&["rewind", "1"]).ok();
    world.run("grep [A-Z] f").ok().prints("One\nHost\n");
}

#[test]
fn the_work_of_a_run_without_steps_is_no_sync() {
    let world = repository();
    world.run("touch a").ok();
    world.run_with(&["--no-steps"], "sed -i s/^3$/One/ f").ok();
    world.sh("sed -i s/^20$/Host/ f").ok();
    world.run("true").ok();
    assert!(!world.labels().contains(&"the host's edits".to_owned()));
}

#[test]
fn a_live_rewind_brings_in_those_that_a_conflict_kept_out() {
    for conflict in ["rm src/a", "echo run >> src/a", "rm -r src"] {
        let world = repository();
        let mut run = world.start_scanned(&[]);
        run.sh(&format!("safebox checkpoint before; {conflict}"))
            .ok();
        // `status` returns once the run has dealt with the host's edits.
        world
            .sh("echo host | tee ../a ../new; mv ../a ../new src; safebox status")
            .ok();
        world.safebox(&["rewind", "before"]).ok();
        comes_to_print(&mut run, "tail -qn1 src/a src/new", "host\nhost\n");
        run.finish().ok();
        assert_eq!(world.changes(), [""; 0], "{conflict}");
    }
}

#[test]
fn and_the_hosts_commits_once_the_boxs_are_gone() {
    let world = repository();
    let mut run = world.start_scanned(&[]);
    run.sh("safebox checkpoint before; echo run >> f; git commit -qam run")
        .ok();
    world
        .sh("echo host > ../a; mv ../a src; safebox status; git commit -qam host; safebox status")
        .ok();
    world.safebox(&["rewind", "before"]).ok();
    let look = "git log -1 --format=%s; tail -1 src/a";
    comes_to_print(&mut run, look, "host\nhost\n");
}
