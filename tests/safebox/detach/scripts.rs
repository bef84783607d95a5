//! `--events`, Ctrl-C in a loop, and the clipboard.

use super::world;
use crate::harness::World;

fn events(world: &World) -> Vec<serde_json::Value> {
    let lines = world.read("../events");
    lines
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn events_arrive_while_the_run_is_live_and_a_script_can_answer_them() {
    let world = World::new();
    let script = r#"safebox run -q --no-audit --events 3 --ask --ask-exec uname --deny-exec id -- \
            sh -c 'id; echo forged >&3; uname; exit 3' 3>&1 >~/out 2>/dev/null |
        while read -r line; do
            echo "$line" >> ~/events
            if [[ $line == *'"question"'* ]]; then safebox answer 1 once; fi
        done; cat ~/out"#;
    world.sh(script).prints("Linux\n");
    let events = events(&world);
    let kinds: Vec<_> = events
        .iter()
        .map(|it| it["event"].as_str().unwrap())
        .collect();
    assert_eq!(
        kinds,
        ["start", "enforced", "refusal", "question", "answer", "exit"]
    );
    assert!(events.iter().all(|it| it["version"] == 1));
    assert_eq!(events[5]["status"], 3);
    assert!(!world.exists("../.local/state/safebox/audit"));
}

#[test]
fn a_start_that_fails_ends_the_events_too() {
    let world = World::new();
    for (flags, status) in [
        ("--allow-read /nosuch", 125),
        ("--allow-read /nosuch --detach", 125),
        ("--isolation landlock --root", 125),
        ("--env =x", 2),
    ] {
        let script = format!("safebox run --events 3 {flags} -- true 3> ~/events");
        world.sh(&script).exits(status);
        let mut events = events(&world);
        let last = events.pop().unwrap();
        assert!(
            last["event"] == "exit" && last["status"] == status,
            "{last}"
        );
        assert!(events.iter().all(|it| it["event"] != "exit"));
    }
}

#[test]
fn a_bad_descriptor_is_refused_and_a_reader_may_leave() {
    let world = World::new();
    for redirection in ["", "7</dev/null"] {
        let script = format!("safebox run --events 7 -- touch file {redirection}");
        world.sh(&script).exits(2).says("--events 7");
    }
    world
        .sh("safebox run -q --events 3 -- sh -c 'sleep 0.2; echo ran' 3> >(true)")
        .prints("ran\n");
}

#[test]
fn ctrl_c_stops_a_loop_around_safebox() {
    let world = world();
    for redirection in ["", "</dev/null >/dev/null 2>&1", "| cat"] {
        // Not a shell: dash drops a SIGINT that comes while it starts a command.
        let run = format!("safebox run -- perl -e 'open F, q(>started); sleep 600' {redirection}");
        let mut terminal = world.terminal(&format!("for _ in 1 2; do {run}; echo again; done"));
        crate::harness::wait_until("it runs", || world.safebox(&["cat", "started"]).status == 0);
        terminal.press("\x03");
        terminal.finish();
        assert!(!terminal.text().contains("again"), "{redirection}");
        crate::harness::wait_until("it has ended", || world.live_runs().is_empty());
        world.safebox(&["revert", "--yes"]).ok();
    }
}

#[test]
fn a_run_cannot_interrupt_its_caller_by_itself() {
    let world = World::new();
    let terminal = world.terminal("safebox run -q -- sh -c 'kill -INT $$'; echo status $?");
    terminal.wait_for("status 130");
}

#[test]
fn the_clipboard_is_out_of_reach_unless_granted() {
    let world = World::new();
    world.write(
        "copy",
        "a\x1b]52;c;c2VjcmV0\x07b\x1b]52;c;?\x1b\\c\x1b]0;title\x07",
    );
    let shown = |flag| {
        world
            .sh(&format!(
                "script -qec 'safebox run {flag} -- cat copy' /dev/null"
            ))
            .ok()
            .stdout
    };
    assert!(shown("--allow-clipboard").contains(&world.read("copy")));
    let refused = shown("");
    assert!(
        !refused.contains("]52") && refused.contains("c\x1b]0;title\x07"),
        "{refused:?}"
    );
    assert!(refused.contains("--allow-clipboard"), "{refused:?}");
}
