//! `watch`.

use std::time::Duration;

use super::{DETACH_KEYS, world};
use crate::harness::wait_until;

#[test]
fn from_one_screen_the_user_answers_attaches_and_reviews() {
    let world = world();
    world
        .run_with(&["--box", "b"], r"echo text > $'odd\e[2Jname'")
        .ok();
    let mut terminal = world.terminal("safebox watch; echo status $?");
    terminal.wait_for(r"odd\x1b[2Jname");

    let flags = ["--box", "a", "--ask", "--ask-exec", "uname"];
    world.detach(&flags, "uname; echo new > file; sleep 600");
    terminal.wait_for("1 asking");
    terminal.press("k");
    terminal.wait_for("asks to run uname");
    // A key counts only once there has been time to read the question.
    wait_until("it is answered", || {
        terminal.press("y");
        std::thread::sleep(Duration::from_millis(200));
        !world
            .safebox(&["requests", "--box", "a"])
            .stdout
            .contains("uname")
    });
    terminal.wait_for("added     file");

    terminal.press("a");
    terminal.wait_for("Linux");
    terminal.press(DETACH_KEYS);
    terminal.wait_for("1 running");

    terminal.press("jr");
    terminal.wait_for("+text");
    terminal.press("q");
    terminal.wait_for("1 running");
    terminal.press("q");
    terminal.wait_for("status 0");
    assert_eq!(world.live_runs().len(), 1);
}

#[test]
fn without_a_terminal_it_lists_this_projects_boxes_once() {
    let world = world();
    world
        .sh("mkdir ~/other; safebox -C ~/other run -q --box elsewhere -- touch file")
        .ok();
    world.detach(&[], "touch one two; exit 1");
    wait_until("it ends", || world.safebox(&["wait"]).status == 1);
    let boxes = &world.safebox(&["watch", "--json"]).ok().json()["boxes"];
    assert_eq!(boxes.as_array().unwrap().len(), 1);
    assert_eq!(
        (&boxes[0]["state"], &boxes[0]["changes"]),
        (&"failed".into(), &2.into())
    );
    assert!(
        world
            .safebox(&["watch"])
            .ok()
            .stdout
            .contains("default  failed  2 changes")
    );
}

#[test]
fn a_run_that_left_no_box_is_shown_until_its_output_has_been_read() {
    let world = world();
    let name = ["--box", "a-box-with-a-very-long-name-number-7"];
    world.detach_until_ended(&name, "echo what went wrong; exit 1");
    world.detach_until_ended(&name, "true");
    let boxes = &world.safebox(&["watch", "--json"]).ok().json()["boxes"];
    assert_eq!([&boxes[0]["box"], &boxes[0]["state"]], [name[1], "failed"]);

    let mut terminal = world.terminal("safebox watch");
    terminal.wait_for("a-box-with-…ame-number-7  failed");
    terminal.press("a");
    terminal.wait_for("press a key");
    assert!(terminal.text().contains("what went wrong"));
    terminal.press(" ");
    terminal.wait_for("number-7  done");
    terminal.press("q");
    assert_eq!(terminal.finish(), 0);
    world.safebox(&["wait", name[0], name[1]]).ok();
    world.safebox(&["watch"]).ok().says("no boxes");
}
