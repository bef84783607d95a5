//! The key that detaches, and `attach`.

use super::{DETACH_KEYS, UNTIL_TOLD, world};
use crate::harness::wait_until;

const KEEPS_MODES: &str =
    r#"modes=$(stty -g); trap '[ "$modes" = "$(stty -g)" ] && echo restored' EXIT"#;
const ECHO: &str =
    "echo ready; while read -r line; do [ $line = end ] && exit 6; echo got $line; done";

#[test]
fn an_ordinary_run_detaches_by_its_key_and_attaches_elsewhere() {
    let world = world();
    let mut first = world.terminal(&format!(
        "{KEEPS_MODES}; safebox run -- sh -c '{ECHO}'; echo status $?"
    ));
    first.wait_for("ready");
    world
        .terminal("safebox attach")
        .wait_for("has not detached");
    first.press("one\r");
    first.wait_for("got one");
    first.press(DETACH_KEYS);
    first.wait_for("status 0\nrestored");
    first.wait_for("the run is detached");
    drop(first);

    let mut second = world.terminal(&format!("{KEEPS_MODES}; safebox attach; echo status $?"));
    second.wait_for("ready\none\ngot one");
    second.press("two\rend\r");
    second.wait_for("got two");
    second.wait_for("no changes\nstatus 6\nrestored");
}

#[test]
fn the_first_key_alone_reaches_the_run() {
    let world = world();
    let mut terminal = world
        .terminal("safebox run -q -- sh -c 'stty raw -echo; echo ready; head -c 3 | od -An -tx1'");
    terminal.wait_for("ready");
    terminal.press("\x1dx\x1d");
    terminal.wait_for("1d 78 1d");
}

#[test]
fn a_full_screen_program_is_redrawn_at_the_new_size() {
    let world = world();
    world.write("text", "first line\n");
    let status_line =
        "vim -u NONE -i NONE -n -N -c 'set ls=2 mouse=a stl=size=%{&columns}x%{&lines}' text";
    world.detach(
        &["--env", "TERM=xterm-256color"],
        &format!("echo before; {status_line}"),
    );
    let mut first = world.terminal("safebox attach; echo left; read");
    first.wait_for("size=80x24");
    first.press("otyped\x1b");
    first.wait_for("typed");
    first.press(DETACH_KEYS);
    first.wait_for("left");
    let screen = first.screen();
    assert!(
        !screen.alternate_screen()
            && screen.mouse_protocol_mode() == vt100::MouseProtocolMode::None
    );

    let mut second = world.terminal("read; safebox attach");
    second.resize(30, 100);
    second.press("\r");
    second.wait_for("size=100x30");
    second.wait_for("first line\ntyped");
    assert!(second.screen().alternate_screen());
    second.resize(20, 60);
    second.wait_for("size=60x20");
    second.press(":wq\r");
    assert_eq!(second.finish(), 0);
    second.wait_for("before");
    world
        .safebox(&["cat", "text"])
        .prints("first line\ntyped\n");
}

#[test]
fn a_screen_that_its_program_never_redraws_is_restored() {
    let world = world();
    world.detach(
        &[],
        r"printf '\e[?1049h\e[5;10Hdrawn once'; touch ~/signals/drawn; sleep 600",
    );
    wait_until("it has drawn", || world.exists("../signals/drawn"));
    let terminal = world.terminal("safebox attach");
    terminal.wait_for("drawn once");
    assert_eq!(terminal.screen().cursor_position(), (4, 19));
}

#[test]
fn no_end_of_a_client_harms_the_run() {
    let world = world();
    world.detach(&[], ECHO);
    for signal in ["KILL", "TERM", "HUP"] {
        let mut terminal = world.terminal("echo $$ > ~/client; exec safebox attach");
        terminal.wait_for("ready");
        terminal.press(&format!("{signal}\r"));
        terminal.wait_for(&format!("got {signal}"));
        world.sh(&format!("kill -{signal} $(cat ~/client)")).ok();
        terminal.finish();
    }
    let older = world.terminal("safebox attach; read");
    older.wait_for("got HUP");
    let mut newer = world.terminal("safebox attach");
    older.wait_for("attached to another terminal");
    newer.wait_for("got KILL");
    newer.press("end\r");
    assert_eq!(newer.finish(), 6);
}

#[test]
fn a_question_waits_for_whoever_attaches() {
    let world = world();
    world.detach(&["--ask", "--ask-exec", "uname"], "uname");
    wait_until("it asks", || {
        world.safebox(&["requests"]).stdout.contains("uname")
    });
    let mut terminal = world.terminal("safebox attach");
    terminal.wait_for("safebox asks");
    std::thread::sleep(std::time::Duration::from_secs(1));
    terminal.press("y\r");
    assert_eq!(terminal.finish(), 0);
    terminal.wait_for("Linux");
}

#[test]
fn a_run_ends_with_its_terminal_unless_it_is_set_to_detach() {
    for detaches in [false, true] {
        let world = world();
        world.mkdir("../signals");
        if detaches {
            world.write(
                "../.config/safebox/config.toml",
                "[run]\non_hangup = \"detach\"\n",
            );
        }
        let run = format!(
            "safebox run --allow-write ~/signals -- sh -c 'echo ready; {UNTIL_TOLD}; exit 9'"
        );
        let terminal = world.terminal(&format!("{run}; true"));
        terminal.wait_for("ready");
        drop(terminal);
        if detaches {
            wait_until("it detaches", || world.live_runs()[0]["detached"] == true);
            world.tell_run_to_go_on();
            world.safebox(&["wait"]).exits(9);
        }
        wait_until("it ends", || world.live_runs().is_empty());
    }
}

#[test]
fn a_signal_for_the_job_reaches_the_command_once() {
    let world = world();
    let count = "perl -e '$| = 1; $SIG{USR1} = sub { $n++ }; $SIG{USR2} = sub { sleep 1; print qq(got $n\\n); exit };
        print qq(ready\\n); sleep 1 while 1'";
    let terminal = world.terminal(&format!("echo $$ > ~/job; exec safebox run -- {count}"));
    terminal.wait_for("ready");
    world.sh("job=$(cat ~/job); kill -USR1 -- -$job; sleep 1; kill -USR1 $job; sleep 1; kill -USR2 $job").ok();
    terminal.wait_for("got 2");
}
