//! Finding one's way in many changes.

use super::screen::{end_with, open};
use super::{assert_has, assert_lacks, pending};
use crate::harness::World;

#[test]
fn review_finds_text_marks_what_was_read_and_asks_before_it_forgets() {
    let world = World::new();
    let script = "for n in {10..49}; do seq 3 > f$n; done
        seq 100 | sed 's/^80$/a Needle/' > f20; echo needle >> f45";
    world.run(script).ok();
    let mut terminal = open(&world);
    terminal.wait_for("39 unread");
    assert_lacks(&terminal.text(), "f10 •");
    assert_has(&terminal.text(), "f11 •");

    for (keys, place, line) in [
        ("/needle\r", " 11/40", "+a Needle"),
        ("n", " 36/40", "+needle"),
        ("N", " 11/40", "+a Needle"),
        ("/f33\r", " 24/40", "added     f33"),
        ("/nowhere\r", " 24/40", "Not found"),
    ] {
        terminal.press(keys);
        terminal.wait_for_screen(line, |screen| {
            screen.contains(place) && screen.contains(line)
        });
    }
    // f20 is too long to have been read to its end.
    terminal.wait_for("40 kept  37 unread");
    terminal.press("/\rgu");
    terminal.wait_for(" 2/40");
    terminal.press("nq");
    terminal.wait_for("forget 1 choice");
    terminal.press("c");
    terminal.wait_for("You have not read");
    end_with(terminal, "y", 0);
    assert_eq!(pending(&world), ["f11"]);
}

#[test]
fn a_large_new_directory_folds_and_what_is_held_or_marked_in_it_does_not() {
    let world = World::new();
    world.write(".gitignore", "__pycache__\n");
    world.write("old/file", "");
    world.git_init();
    let script = "mkdir -p vendor/{a,b}/__pycache__ small; touch small/{1..3} old/{1..60}
        for n in {1..30}; do echo text | tee vendor/{a,b}/$n vendor/{a,b}/__pycache__/c; done >/dev/null
        ln -s ~/.bashrc vendor/link; git init -q vendor/a; echo x > vendor/a/.git/hooks/pre-commit";
    world.run(script).ok();
    let status = world.safebox(&["status"]).ok().stdout;
    for line in [
        "added     vendor/  62 files",
        "small/3",
        "old/60",
        "vendor/link",
        "pre-commit  held",
    ] {
        assert_has(&status, line);
    }
    assert_lacks(&status, "ignored");
    assert_has(&world.safebox(&["status", "vendor"]).stdout, "vendor/b/30");
    assert_has(&world.safebox(&["diff"]).stdout, "+++ b/vendor/b/30");

    let mut terminal = open(&world);
    terminal.press("/vendor/  62\r/\r");
    terminal.wait_for("o open");
    terminal.press("o ");
    terminal.wait_for("1 dropped");
    end_with(terminal, "cy", 4);
    assert!(!world.exists("vendor/a/1") && world.exists("vendor/a/2"));
}

#[test]
fn the_projects_own_less_is_not_the_pager() {
    let world = World::new();
    world.write_script("app/bin/less", "touch ~/ran");
    world.run("echo new > f").ok();
    for setting in ["PATH=$PWD/bin:$PATH", "PATH=bin:$PATH PAGER=less"] {
        let mut terminal = world.terminal(&format!("{setting} safebox diff"));
        terminal.wait_for("+new");
        assert_eq!(terminal.finish(), 0);
        assert!(!world.exists("../ran"));
    }
}
