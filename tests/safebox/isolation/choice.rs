//! The weaker walls are never used unasked.

use super::{Contained, LANDLOCK};
use crate::harness::{Terminal, World};

fn on_terminal(user: &Contained, script: &str) -> Terminal {
    let mut command = user.command("setsid");
    command.args(["--ctty", "bash", "-c", script]);
    Terminal::start(command)
}

#[test]
fn without_a_terminal_nothing_runs_and_the_flag_is_named() {
    let user = Contained::new();
    (user.sh("safebox run echo ran").exits(125).prints("")).says("`--isolation landlock`");
    user.sh("inside 'echo ran'").ok().prints("ran\n");
    // Neither the flag nor a project's own file stands for the user's consent.
    user.write(".safebox.toml", "[run]\nisolation = \"landlock\"\n");
    user.sh("safebox run echo ran").exits(125).prints("");
}

#[test]
fn a_terminal_is_asked_until_it_agrees() {
    let user = Contained::new();
    for (answer, status) in [("n\r", 125), ("y\r", 7)] {
        let mut terminal = on_terminal(&user, "safebox run sh -c 'exit 7'");
        terminal.wait_for("[y/N]");
        assert!(terminal.text().contains("names and sizes of your files"));
        terminal.press(answer);
        assert_eq!(terminal.finish(), status);
    }
    user.sh("safebox run -q echo ran").ok().prints("ran\n");
    user.sh("safebox run --isolation namespaces echo ran")
        .exits(125)
        .prints("");
    // Where namespaces work, the answer does not count.
    let project = format!("{}\n", user.project.display());
    user.run("pwd").ok().prints(&project);
}

#[test]
fn doctor_says_which_will_work() {
    let report = Contained::new().sh("safebox doctor --json").exits(1).json();
    assert_eq!(report["isolation"], serde_json::json!(["landlock"]));
}

#[test]
fn what_needs_namespaces_stops_the_run() {
    let user = Contained::new();
    user.write("../shared/.env", "");
    user.write("src/file", "");
    for flags in [
        "--nested",
        "--containers",
        "--root",
        "--net-backend pasta",
        "--allow-read src",
        "--allow-write ../shared --hide ../shared/.env",
    ] {
        let outcome = user.sh(&format!("inside 'echo ran' {flags}"));
        outcome.exits(125).prints("").says("needs user namespaces");
    }
}

#[test]
fn a_live_box_takes_runs_of_one_kind() {
    let world = World::new();
    for (first, second) in [
        (LANDLOCK, "--isolation=namespaces"),
        ("--isolation=namespaces", LANDLOCK),
    ] {
        let mut run = world.start(&[first]);
        world
            .run_with(&[second], "true")
            .exits(3)
            .says("has a live run with");
        world.run_with(&[first], "true").ok();
        run.finish().ok();
    }
}

#[test]
fn open_and_bisect_take_the_flag_that_they_name() {
    let user = Contained::new();
    user.sh("inside 'touch fine'; inside 'touch broken'").ok();
    let bisect = "-- test ! -e broken";
    for (command, rest, output) in [
        ("open", "ls", "broken\nfine\n"),
        ("bisect", bisect, "step 2 is"),
    ] {
        let refused = user.sh(&format!("safebox {command} {rest}"));
        refused.exits(1).prints("").says("`--isolation landlock`");
        let done = user
            .sh(&format!("safebox {command} {LANDLOCK} {rest}"))
            .ok();
        assert!(done.stdout.starts_with(output), "{}", done.stdout);
    }
    user.sh("ls ~/.local/state/safebox/copies/*.json | wc -l")
        .prints("1\n");
    let named = user.sh(&format!("safebox bisect --isolation namespaces {bisect}"));
    named
        .exits(1)
        .says("could not start")
        .says("`--isolation landlock`");
}
