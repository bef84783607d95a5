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
