//! `run --detach` and `wait`.

use super::{UNTIL_TOLD, world};
use crate::harness::wait_until;

#[test]
fn a_detached_run_goes_on_and_wait_has_its_status_even_afterwards() {
    let world = world();
    let id = world.detach(
        &[],
        &format!("{UNTIL_TOLD}; echo said; echo work > file; exit 7"),
    );
    assert_eq!(world.live_runs()[0]["id"], id);
    assert_eq!(world.live_runs()[0]["detached"], true);
    let script = "(sleep 0.3; touch ~/signals/go) & safebox wait";
    world.sh(script).exits(7).says("1 change pending");
    assert!(world.live_runs().is_empty());
    world.safebox(&["wait", &id]).exits(7);
    assert_eq!(
        world.safebox(&["wait", "--json"]).json()["runs"][0]["status"],
        7
    );
    world.safebox(&["attach"]).exits(7).prints("said\n");
    world.safebox(&["cat", "file"]).prints("work\n");
}

#[test]
fn a_run_that_leaves_no_box_can_be_waited_for_from_a_subdirectory() {
    let world = world();
    world.mkdir("sub");
    world.detach(&[], "exit 3");
    world.safebox(&["wait"]).exits(3);
    world.safebox(&["-C", "sub", "wait"]).exits(3);
    world
        .safebox(&["wait", "--box", "other"])
        .exits(1)
        .says("no run");
    world
        .safebox(&["wait", "../x"])
        .exits(1)
        .says("there is no run ../x");
}

#[test]
fn wait_takes_every_run_of_the_box_attached_or_not() {
    let world = world();
    world.detach(&[], UNTIL_TOLD);
    let mut attached = world.start(&["--allow-write", "~/signals"]);
    attached.begin(&format!("{UNTIL_TOLD}; exit 5"));
    let both_are_kept =
        "until [ $(ls ~/.local/state/safebox/runs | wc -l) = 2 ]; do sleep 0.05; done";
    let script = format!("({both_are_kept}; sleep 0.2; touch ~/signals/go) & safebox wait --json");
    let runs = world.sh(&script).exits(5).json();
    assert_eq!(
        [0, 1].map(|it| runs["runs"][it]["status"].as_u64()),
        [Some(0), Some(5)]
    );
}

#[test]
fn failures_to_start_reach_the_caller() {
    let world = world();
    let detach = |words: &[&str]| world.safebox(&[&["run", "--detach"], words].concat());
    detach(&["--allow", "/missing", "true"])
        .exits(125)
        .prints("")
        .says("/missing");
    detach(&["no-such-program"]).ok();
    world
        .safebox(&["wait"])
        .exits(127)
        .says("command not found");
}

#[test]
fn a_killed_supervisor_is_reported_as_that() {
    let world = world();
    world.detach(&[], "seq 400000; echo last words; sleep 600");
    let is_saved = "grep -q 'last words' ~/.local/state/safebox/runs/*/output";
    wait_until("it has spoken", || world.sh(is_saved).status == 0);
    world
        .sh(&format!("kill -9 {}", world.live_runs()[0]["pid"]))
        .ok();
    wait_until("the run has gone", || world.live_runs().is_empty());
    world.safebox(&["wait"]).exits(125).says("was killed");
    let attached = world.safebox(&["attach"]).exits(125).says("was killed");
    assert!(attached.stdout.ends_with("\n400000\nlast words\n"));
    let lines: Vec<u32> = attached.stdout.lines().flat_map(str::parse).collect();
    assert!(lines.is_sorted_by(|a, b| a + 1 == *b) && attached.stdout.len() <= 2 << 20);
}

#[test]
fn a_file_is_its_input_and_other_input_is_not_dropped_in_silence() {
    let world = world();
    world.write("prompt", "first\nsecond\n");
    let start = "safebox run -d -- sh -c 'test -t 0 && echo terminal || cat'";
    for (script, output, is_warned) in [
        (format!("{start} < prompt"), "first\nsecond\n", false),
        (format!("echo piped | {start}"), "terminal\n", true),
        (format!("(read -r _; {start}) < prompt"), "terminal\n", true),
        (start.into(), "terminal\n", false),
    ] {
        let said = world.sh(&script).ok().stderr;
        assert_eq!(said.contains("does not get this input"), is_warned);
        world.safebox(&["attach"]).prints(output);
    }
}

#[test]
fn only_the_end_of_a_flood_is_kept() {
    let world = world();
    world.detach(&[], "seq 400000");
    let output = world.safebox(&["attach"]).ok().stdout;
    assert!(
        (500_000..=1 << 20).contains(&output.len()),
        "{}",
        output.len()
    );
    let first: usize = output.lines().next().unwrap().parse().unwrap();
    assert_eq!(output.lines().count(), 400_001 - first);
}

#[test]
fn a_program_that_asks_its_terminal_gets_an_answer() {
    let world = world();
    world.detach(&[], r#"read -rs -d R -p $'\e[6n' -t 60 reply && stty size"#);
    let output = world.safebox(&["attach"]).ok().stdout;
    assert!(output.ends_with("24 80\n"), "{output:?}");
}

#[test]
fn it_outlives_the_terminal_that_started_it() {
    let world = world();
    world.mkdir("../signals");
    let run =
        format!("safebox run --detach --allow-write ~/signals -- sh -c '{UNTIL_TOLD}; exit 9'");
    assert_eq!(world.terminal(&run).finish(), 0);
    world.tell_run_to_go_on();
    world.safebox(&["wait"]).exits(9);
}
