//! What a person sees: colour, escapes and the pager.

use vt100::Color;

use super::{assert_has, assert_lacks, pending};
use crate::harness::{World, wait_until};

#[test]
fn control_characters_are_shown_escaped_on_a_terminal_and_exact_in_a_pipe() {
    let world = World::new();
    world
        .run(r"printf 'evil\r\033[2Kfine \342\200\256\377\\n\n' > $'a\e[2Jb'")
        .ok();
    let shown = r"evil\r\x1b[2Kfine \xe2\x80\xae\xff\n";
    for command in [
        "diff --no-pager",
        "diff --no-pager --color never",
        "cat $'a\\e[2Jb'",
    ] {
        let mut terminal = world.terminal(&format!("echo before; safebox {command}"));
        assert_eq!(terminal.finish(), 0);
        assert_has(&terminal.text(), "before");
        assert_has(&terminal.text(), shown);
    }
    let exact = world.safebox(&["diff"]).ok();
    assert!(
        exact
            .stdout_bytes
            .ends_with(b"+evil\r\x1b[2Kfine \xe2\x80\xae\xff\\n\n")
    );
    assert_has(&exact.stdout, r#"+++ "b/a\033[2Jb""#);
    assert_lacks(
        &world.safebox(&["diff", "--color", "always"]).ok().stdout,
        "\x1b[2K",
    );
}

#[test]
fn changed_words_are_highlighted() {
    let world = World::new();
    world.write("a", "let total = price * count;\n");
    world.run("sed -i s/count/amount/ a").ok();
    let mut terminal = world.terminal("safebox diff --no-pager");
    assert_eq!(terminal.finish(), 0);
    let screen = terminal.screen();
    let inverted = |row, color| -> String {
        let cells = (0..80).filter_map(|column| screen.cell(row, column));
        cells
            .filter(|cell| cell.inverse() && cell.fgcolor() == color)
            .map(|cell| cell.contents())
            .collect()
    };
    assert_eq!(inverted(5, Color::Idx(1)), "count");
    assert_eq!(inverted(6, Color::Idx(2)), "amount");
}

#[test]
fn ignored_output_folds_on_a_terminal_until_it_is_named() {
    let world = World::new();
    world.write(".gitignore", "out/\n");
    world
        .run("mkdir out; echo built > out/a; echo written > b")
        .ok();
    for (arguments, is_shown) in [("", false), ("out", true), ("--all", true)] {
        let mut terminal = world.terminal(&format!("safebox diff --no-pager {arguments}"));
        assert_eq!(terminal.finish(), 0);
        assert_eq!(terminal.text().contains("+built"), is_shown);
        assert_eq!(
            terminal.text().contains("ignored   out/  1 file"),
            !is_shown
        );
    }
}

#[test]
fn an_open_pager_holds_up_no_run_and_outlives_ctrl_c() {
    let world = World::new();
    world.run("seq 100000 > long").ok();
    let mut terminal = world.terminal("trap : INT; safebox diff; echo status $?");
    terminal.wait_for("+17");
    assert_lacks(&terminal.text(), "+100000");
    world.run("touch second").ok();
    assert_eq!(pending(&world), ["long", "second"]);
    terminal.press("\x03");
    // The pager drops what is typed while it handles the interrupt.
    wait_until("the pager quits", || {
        terminal.press("q");
        terminal.text().contains("status ")
    });
    assert_has(&terminal.text(), "status 0");
}

#[test]
fn the_pager_is_the_user_s_choice() {
    let world = World::new();
    world.run("echo text > a").ok();
    let mut terminal = world.terminal("PAGER=false SAFEBOX_PAGER='sed s/text/paged/' safebox diff");
    assert_eq!(terminal.finish(), 0);
    assert_has(&terminal.text(), "+paged");
    let mut terminal = world.terminal("PAGER=no-such-pager safebox diff");
    assert_eq!(terminal.finish(), 1);
    assert_has(&terminal.text(), "cannot start the pager no-such-pager");
}
