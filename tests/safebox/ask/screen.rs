//! Questions on the terminal.

use std::time::Duration;

use super::{answer, open_questions, world_with_notes};
use crate::harness::{Terminal, World, wait_until};

fn terminal(world: &World, script: &str) -> Terminal {
    let mut command = world.command_with_fuse("setsid");
    command.args(["--ctty", "bash", "-c", script]);
    Terminal::start(command)
}

/// Types as a person would: after a pause, and again if the keys came too soon.
fn reply(terminal: &mut Terminal, letter: &str) {
    terminal.wait_for("safebox asks");
    wait_until("the letter shows", || {
        std::thread::sleep(Duration::from_millis(700));
        terminal.press(&format!("\x7f{letter}"));
        std::thread::sleep(Duration::from_millis(100));
        terminal.text().trim_end().ends_with(&format!(": {letter}"))
    });
    terminal.press("\r");
}

#[test]
fn a_question_covers_a_full_screen_program_and_leaves_it_as_it_was() {
    let world = world_with_notes();
    world.write("file", "first line\nsecond line\n");
    let mut terminal = terminal(
        &world,
        "echo before; safebox run -q -- vim -u NONE -N -n file",
    );
    terminal.wait_for("second line");
    terminal.press(":call append(2, readfile($HOME . '/notes/todo'))\r");
    terminal.wait_for("vim wants to read");
    assert!(!terminal.text().contains("first line"));
    reply(&mut terminal, "y");
    terminal.wait_for("first line\nsecond line\nmilk");
    terminal.press(":wq\r");
    assert_eq!(terminal.finish(), 0);
    assert_eq!(terminal.text().trim(), "before");
    world
        .run("cat file")
        .prints("first line\nsecond line\nmilk\n");
}

#[test]
fn the_run_can_neither_draw_over_a_question_nor_see_the_answer() {
    let world = world_with_notes();
    let noise = r#"while true; do printf "\033[2J\033[Hnoise\033[?1049l"; sleep 0.01; done"#;
    let script = format!(
        "{noise} & cat ~/notes/todo > got; kill $!; echo; echo over; read line; echo \"read $line $(cat got)\""
    );
    let mut terminal = terminal(&world, &format!("safebox run -q -- bash -c '{script}'"));
    terminal.wait_for("cat wants to read");
    std::thread::sleep(Duration::from_millis(300));
    assert!(terminal.text().contains("cat wants to read") && !terminal.text().contains("noise"));
    reply(&mut terminal, "o");
    terminal.wait_for("over");
    terminal.press("later\r");
    terminal.wait_for("read later milk");
}

#[test]
fn keys_typed_ahead_do_not_answer() {
    let world = world_with_notes();
    let mut terminal = terminal(&world, "read go; safebox run -q -- cat ~/notes/todo");
    terminal.press("go\ry\ry\r");
    terminal.wait_for("safebox asks");
    std::thread::sleep(Duration::from_secs(1));
    terminal.press("\x1b[200~y\r\x1b[201~");
    answer(&world, "read", "/todo", &["no"]);
    assert_eq!(terminal.finish(), 1);
    assert!(!terminal.text().contains("safebox asks"));
}

#[test]
fn no_to_all_ends_a_flood_and_names_are_escaped() {
    let world = world_with_notes();
    world.write("../notes/\x1b[2Jfirst", "");
    let script = "safebox run -q -- sh -c 'for name in \"\x1b[2Jfirst\" todo done; do cat ~/notes/$name 2>/dev/null; done'";
    let mut terminal = terminal(&world, script);
    terminal.wait_for_screen("the name", |screen| {
        screen.replace(['\n', ' '], "").contains("\\x1b[2Jfirst")
    });
    reply(&mut terminal, "x");
    assert_eq!(terminal.finish(), 1);
    assert_eq!(
        terminal.text().matches("time)").count(),
        3,
        "{}",
        terminal.text()
    );
}

#[test]
fn in_a_pipeline_a_question_goes_to_another_terminal() {
    let world = world_with_notes();
    let terminal = terminal(&world, "safebox run -q --ask -- cat ~/notes/todo | cat");
    terminal.wait_for("note: cat wants to read");
    assert_eq!(open_questions(&world).len(), 1);
    answer(&world, "read", "/todo", &["run"]);
    terminal.wait_for("milk");
}
