//! A connection that waits for the user's answer, and a port that is offered for publishing.

use super::internet::Internet;
use super::with_probes;
use crate::ask::{answer, open_questions};
use crate::harness::wait_until;

#[test]
fn once_is_one_connection_and_other_answers_last() {
    let pasta = (!crate::harness::is_without_namespaces()).then_some("pasta");
    for backend in ["builtin"].into_iter().chain(pasta) {
        let net = Internet::new();
        let mut run = net.start(&["--ask", "--net-backend", backend]);
        run.begin("for _ in 1 2 3; do tcp api.test 7000; done");
        wait_until("there is a question", || !open_questions(&net).is_empty());
        assert!(net.events("dns").is_empty() && net.events("tcp").is_empty());
        let question = answer(&net, "connect", "api.test:7000", &["once"]);
        assert!(question.to_string().contains("python3"), "{question}");
        answer(&net, "connect", "api.test:7000", &["no"]);
        run.result().prints("open\nclosed\nclosed\n");

        run.begin("for _ in 1 2 3; do tcp other.test 443; done");
        answer(&net, "connect", "other.test:443", &["run"]);
        run.result().prints("open\nopen\nopen\n");
        run.finish().says("api.test:7000 (2 times): declined");
    }
}

#[test]
fn always_holds_for_later_runs() {
    let net = Internet::new();
    let mut run = net.start(&["--ask"]);
    run.begin("tcp api.test 443");
    answer(&net, "connect", "api.test:443", &["always"]);
    run.result().prints("open\n");
    run.finish().ok();
    (net.run_with(&[], &with_probes("tcp api.test 443; tcp other.test 443")))
        .prints("open\nclosed\n");
}

#[test]
fn once_is_kept_for_a_client_that_gave_up_and_tries_again() {
    let net = Internet::new();
    let mut run = net.start(&["--ask"]);
    run.sh("curl -s api.test:7001 & first=$!").ok();
    wait_until("there is a question", || !open_questions(&net).is_empty());
    run.sh("kill $first; wait");
    answer(&net, "connect", "api.test:7001", &["once"]);
    wait_until("the gateway hangs up", || !net.events("sink").is_empty());
    run.sh("tcp api.test 7001").prints("open\n");
}

#[test]
fn waiting_connections_share_a_question_and_hold_up_no_other() {
    let net = Internet::new();
    let mut run = net.start(&["--ask", "--allow-host", "api.test"]);
    run.begin("for _ in 1 2 3; do tcp other.test 80 & done; curl -s api.test >/dev/null; wait");
    wait_until("there is a question", || !open_questions(&net).is_empty());
    wait_until("api.test is reached", || !net.events("http").is_empty());
    assert_eq!(open_questions(&net).len(), 1);
    net.sh("safebox allow --host other.test").ok();
    run.result().prints("open\nopen\nopen\n");
}

#[test]
fn a_private_address_is_asked_about_but_not_a_denied_or_link_local_one() {
    let net = Internet::new();
    let mut run = net.start(&[
        "--ask",
        "--allow-host=intranet.test",
        "--deny-host=other.test",
    ]);
    run.begin("tcp other.test 80; tcp 169.254.7.7 80; tcp intranet.test 80");
    answer(&net, "connect", "10.9.0.5:80", &["run"]);
    run.result().prints("closed\nclosed\nopen\n");
}

#[test]
fn a_port_that_the_run_listens_on_is_published_on_a_yes() {
    let net = Internet::new();
    let mut run = net.start(&["--ask"]);
    run.sh("serve ::1 3000").ok();
    net.sh(&with_probes("tcp 127.0.0.1 3000"))
        .prints("closed\n");
    answer(&net, "listen", "3000", &["run"]);
    net.sh("cat < /dev/tcp/127.0.0.1/3000").prints("3000\n");
}

#[test]
fn on_a_terminal_a_host_is_asked_about_by_default() {
    let net = Internet::new();
    let mut terminal = net.terminal("safebox run -- curl -s api.test");
    terminal.wait_for("api.test:80");
    answer(&net, "connect", "api.test:80", &["once"]);
    terminal.wait_for("hello from 203.0.113.10");
    assert_eq!(terminal.finish(), 0);
}
