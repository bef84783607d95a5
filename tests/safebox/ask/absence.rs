//! Questions for a user who is looking elsewhere, or has left.

use super::{answer, open_questions};
use crate::harness::{World, wait_until};
use crate::net::internet::Internet;

#[test]
fn a_question_rings_the_bell() {
    let world = World::new();
    let run = "safebox run -q --ask-exec uname -- sh -c 'cat typescript; uname'";
    let mut terminal = world.terminal(&format!("script -qfec \"{run}\" ../typescript"));
    wait_until("there is a question", || !open_questions(&world).is_empty());
    wait_until("the bell rings", || {
        world.read("../typescript").contains('\x07')
    });
    answer(&world, "run", "uname", &["run"]);
    assert_eq!(terminal.finish(), 0);
    assert_eq!(world.read("../typescript").matches('\x07').count(), 1);
}

#[test]
#[ignore = "it waits for questions to run out; scripts/stress runs it"]
fn a_question_that_ran_out_is_asked_again() {
    let net = Internet::new();
    let mut run = net.start(&["--ask", "--ask-exec", "uname"]);
    run.sh("tcp other.test 7000 & tcp other.test 7000 & uname 2>/dev/null; wait")
        .prints("closed\nclosed\n");
    assert!(open_questions(&net).is_empty());
    run.begin("tcp other.test 7000; uname");
    answer(&net, "connect", "other.test:7000", &["run"]);
    answer(&net, "run", "uname", &["run"]);
    run.result().prints("open\nLinux\n");
    run.finish()
        .says("no answer in time")
        .never_says("declined");
}

#[test]
fn a_question_that_outlasts_its_run_was_not_declined() {
    let net = Internet::new();
    let mut run = net.start(&["--ask"]);
    run.sh("tcp other.test 7000 >/dev/null 2>&1 &").ok();
    wait_until("there is a question", || !open_questions(&net).is_empty());
    run.finish().ok().never_says("declined");
}
