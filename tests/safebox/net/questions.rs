//! A connection that waits for the user's answer.

use serde_json::Value;

use super::internet::Internet;
use super::{Paused, with_probes};
use crate::harness::wait_until;

fn start(net: &Internet, flags: &[&str], script: &str) -> Paused {
    let script = with_probes(&format!("echo; {script}"));
    Paused::after_a_line(net.sandboxed(&[&["--ask"], flags].concat(), &script))
}

/// Waits for the one open question, which must be about `target`, and returns its id.
fn question(net: &Internet, target: &str) -> Value {
    let mut requests = Value::Null;
    wait_until("there is a question", || {
        requests = net.sh("safebox requests --json").json()["requests"].take();
        !requests[0].is_null()
    });
    assert!(
        requests[1].is_null() && requests[0].to_string().contains(target),
        "{requests}"
    );
    requests[0]["id"].take()
}

fn answer(net: &Internet, target: &str, answer: &str) {
    let id = question(net, target);
    net.sh(&format!("safebox answer {id} {answer}")).ok();
}

#[test]
fn once_is_one_connection_and_other_answers_last() {
    for backend in ["builtin", "pasta"] {
        let net = Internet::new();
        let script = "for _ in 1 2 3; do tcp api.test 7000; done
            for _ in 1 2 3; do tcp other.test 443; done";
        let run = start(&net, &["--net-backend", backend], script);
        question(&net, "api.test:7000");
        assert!(net.events("dns").is_empty() && net.events("tcp").is_empty());
        answer(&net, "api.test:7000", "once");
        answer(&net, "api.test:7000", "no");
        answer(&net, "other.test", "run");
        (run.resume().ok())
            .prints("open\nclosed\nclosed\nopen\nopen\nopen\n")
            .says("api.test:7000 (2 times): declined");
    }
}

#[test]
fn waiting_connections_share_a_question_and_hold_up_no_other() {
    let net = Internet::new();
    let script = "for _ in 1 2 3; do tcp other.test 80 & done; curl -s api.test >/dev/null; wait";
    let run = start(&net, &["--allow-host", "api.test"], script);
    question(&net, "other.test");
    wait_until("the allowed host is reached", || {
        !net.events("http").is_empty()
    });
    net.sh("safebox allow --host other.test").ok();
    run.resume().ok().prints("open\nopen\nopen\n");
}

#[test]
fn a_private_address_is_asked_about_but_not_a_denied_or_link_local_one() {
    let net = Internet::new();
    let flags = ["--allow-host", "intranet.test", "--deny-host", "other.test"];
    let script = "tcp other.test 80; tcp 169.254.7.7 80; tcp intranet.test 80";
    let run = start(&net, &flags, script);
    answer(&net, "10.9.0.5", "run");
    run.resume().ok().prints("closed\nclosed\nopen\n");
}
