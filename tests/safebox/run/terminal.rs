//! A run on a real terminal, under an interactive shell.

use crate::harness::{Terminal, World};

fn shell(world: &World) -> Terminal {
    let terminal = world.terminal("PS1='ready> ' exec bash --norc --noediting -i");
    terminal.wait_for("ready>");
    terminal
}

fn wait_for_prompt(terminal: &Terminal) {
    terminal.wait_for_screen("a prompt", |screen| screen.trim_end().ends_with("ready>"));
}

#[test]
fn the_command_has_a_terminal_of_its_own_that_follows_a_resize() {
    let world = World::new();
    let script = "trap 'stty size; exit' WINCH; tty; stty size; : > /dev/tty; while true; do sleep 0.1; done";
    let mut terminal = world.terminal(&format!("safebox --silent run -- bash -c \"{script}\""));
    terminal.wait_for("/dev/pts/0\n24 80");
    terminal.resize(30, 100);
    terminal.wait_for("30 100");
    assert_eq!(terminal.finish(), 0);
}

#[test]
fn vim_edits_a_file() {
    let world = World::new();
    world.write("file", "first line\n");
    let mut terminal = world.terminal("safebox run -- vim -u NONE -N -n --cmd 'set showmode' file");
    terminal.wait_for("first line");
    terminal.press("osecond");
    terminal.wait_for("INSERT");
    terminal.press("\x1b");
    terminal.wait_for_screen("a bare Esc to end insertion", |screen| {
        !screen.contains("INSERT")
    });
    terminal.press(":wq\r");
    assert_eq!(terminal.finish(), 0);
    world.run("cat file").prints("first line\nsecond\n");
}

#[test]
fn ctrl_c_interrupts_the_command_with_or_without_a_pipeline() {
    let world = World::new();
    let mut terminal = shell(&world);
    for (step, pipe) in [(1, ""), (2, "| (trap '' INT; cat)")] {
        terminal.press(&format!(
            "safebox --silent run -- perl -le '$|++; print q(began ), {step}; sleep 1000' {pipe}\r"
        ));
        terminal.wait_for(&format!("began {step}"));
        terminal.press("\x03");
        wait_for_prompt(&terminal);
        terminal.press(&format!("echo status {step}: ${{PIPESTATUS[0]}}\r"));
        terminal.wait_for(&format!("status {step}: 130"));
    }
}

#[test]
fn ctrl_z_suspends_and_fg_resumes() {
    let world = World::new();
    let mut terminal = shell(&world);
    terminal
        .press("safebox --silent run -- sh -c 'echo began $((1)); read line; echo got $line'\r");
    terminal.wait_for("began 1");
    terminal.press("\x1a");
    terminal.wait_for("Stopped");
    wait_for_prompt(&terminal);
    assert!(world.safebox(&["ps"]).stdout.contains("(suspended)"));
    world.run("echo joined").prints("joined\n");
    terminal.press("fg\rtext\r");
    terminal.wait_for("got text");
}

#[test]
fn a_run_in_the_background_leaves_the_keyboard_to_the_shell() {
    let world = World::new();
    let mut terminal = shell(&world);
    terminal
        .press("safebox --silent run -- sh -c 'echo began $((1)); read line; echo got $line' &\r");
    terminal.wait_for("began 1");
    terminal.press("echo shell $((2))\r");
    terminal.wait_for("shell 2");
    terminal.press("fg\rtext\r");
    terminal.wait_for("got text");
}

#[test]
fn a_pager_after_the_run_keeps_the_keyboard() {
    let world = World::new();
    let mut terminal =
        world.terminal("safebox --silent run -- sh -c 'seq 1000 1100; sleep 1000' | less");
    terminal.wait_for("1022");
    terminal.press(" ");
    terminal.wait_for("1040");
}

#[test]
fn a_command_in_a_pipeline_gets_the_keyboard_when_it_asks() {
    let world = World::new();
    let script = "echo piped | safebox --silent run -- sh -c 'cat; echo asking >&2; read line < /dev/tty; echo got $line' | cat";
    let mut terminal = world.terminal(script);
    terminal.wait_for("asking");
    terminal.press("text\r");
    terminal.wait_for("got text");
    assert_eq!(terminal.finish(), 0);
}

#[test]
fn input_typed_ahead_arrives_with_its_end_of_file() {
    let world = World::new();
    let mut terminal = world.terminal("read line; safebox --silent run -- wc -l");
    terminal.press("go\ra\rb\r\x04");
    assert_eq!(terminal.finish(), 0);
    assert!(
        terminal.text().trim_end().ends_with('2'),
        "{}",
        terminal.text()
    );
}

#[test]
fn the_terminal_is_restored_when_the_command_is_killed() {
    let world = World::new();
    let mess = r#"stty raw -echo; printf "\033[?1049h\033[?25l\033[?1000h"; kill -KILL $$"#;
    let mut terminal = world.terminal(&format!(
        "before=$(stty -g); safebox --silent run -- sh -c '{mess}'; test $before = $(stty -g)"
    ));
    assert_eq!(terminal.finish(), 0);
    let screen = terminal.screen();
    assert!(!screen.alternate_screen() && !screen.hide_cursor());
    assert_eq!(screen.mouse_protocol_mode(), vt100::MouseProtocolMode::None);
}

#[test]
fn all_output_arrives() {
    let world = World::new();
    let mut terminal = world.terminal("script -qec 'safebox --silent run -- seq 100000' /dev/null | tr -d '\\r' | cmp - <(seq 100000)");
    assert_eq!(terminal.finish(), 0, "{}", terminal.text());
}

#[test]
fn a_shell_says_that_it_is_in_the_sandbox() {
    let world = World::new();
    let mut terminal = world.terminal("SHELL=/bin/sh safebox shell --env 'PS1=ready> '");
    terminal.wait_for("this shell is in the sandbox");
    wait_for_prompt(&terminal);
    terminal.press("echo \"[$debian_chroot]\"; exit\r");
    terminal.wait_for("[safebox]");
    assert_eq!(terminal.finish(), 0);
    let piped = world.sh("echo true | SHELL=/bin/sh safebox shell");
    piped.ok().never_says("this shell");
}
