//! What only the built-in gateway does.

use super::internet::Internet;
use super::with_probes;
use crate::harness::Finish;

const API: [&str; 2] = ["--allow-host", "api.test"];

fn python(program: &str) -> String {
    format!("python3 - <<'END'\nimport socket, ssl\n{program}\nEND")
}

#[test]
fn a_run_with_no_grants_lists_what_it_tried() {
    let net = Internet::new();
    let script = "tcp api.test 443; tcp 203.0.113.10 7000; getent hosts data.other.test >/dev/null";
    (net.run_with(&["-q"], &with_probes(script)).ok())
        .prints("closed\nclosed\n")
        .says("api.test:443 (1 time): not granted; allow with --allow-host api.test\n")
        .says("allow with --allow-host 203.0.113.10:7000\n")
        .says("data.other.test (1 time): looked up, and not granted");
    assert!(net.events("dns").is_empty() && net.events("tcp").is_empty());
}

#[test]
fn hosts_are_taken_as_people_type_them() {
    let net = Internet::new();
    for (typed, name) in [
        ("API.Test.", "api.test"),
        ("https://api.test/v1/models?x=1", "api.test"),
        ("Bücher.test", "xn--bcher-kva.test"),
        ("http://localhost:80/", "localhost"),
    ] {
        let script = with_probes(&format!("tcp {name} 80"));
        (net.run_with(&["--allow-host", typed], &script)).prints("open\n");
    }
}

#[test]
fn an_ambiguous_host_is_refused_by_name() {
    let net = Internet::new();
    for typed in [
        "127.1",
        "api.*.test",
        "10.0.0.5/8",
        "api.test:0",
        "a.test,b.test",
    ] {
        let outcome = net.run_with(&["--allow-host", typed], "true");
        assert_ne!(outcome.says(typed).status, 0);
    }
}

#[test]
fn a_server_name_or_host_header_must_be_allowed_too() {
    let net = Internet::new();
    let script = "curl -sS --connect-to ::api.test: https://other.test 2>/dev/null || echo failed
        curl -sS -H 'Host: other.test' http://api.test
        curl -sS --request-target http://other.test/ http://api.test
        curl -sS http://api.test/first --next -sS -H 'Host: other.test' http://api.test/second";
    let refusal = "safebox refused other.test:80: named in a request to api.test:80, \
                   and not granted; allow with --allow-host other.test\n";
    (net.run_with(&API, script).ok())
        .prints(&format!(
            "failed\n{refusal}{refusal}hello from 203.0.113.10\n{refusal}"
        ))
        .says("other.test:443 (1 time): named in a request to api.test:443");
    assert_eq!(net.seen("http", "path"), ["/first"]);
    assert!(net.events("tls").is_empty());
    (net.run_with(
        &[&API[..], &["--allow-host", "other.test"]].concat(),
        script,
    ))
    .prints(&"hello from 203.0.113.10\n".repeat(5));
}

#[test]
fn a_hello_in_many_records_and_packets_is_still_read() {
    let net = Internet::new();
    let program = r#"
for name in "other.test", "api.test":
    out = ssl.MemoryBIO()
    try:
        ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), out, server_hostname=name).do_handshake()
    except ssl.SSLWantReadError:
        hello = out.read()[5:]
    s = socket.create_connection(("api.test", 443))
    s.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for at in range(0, len(hello), 7):
        s.send(b"\x16\x03\x01\x00" + bytes([len(hello[at:at + 7])]) + hello[at:at + 7])
    print({0x15: "alert", 0x16: "handshake"}[s.recv(1)[0]])"#;
    (net.run_with(&API, &python(program)).ok()).prints("alert\nhandshake\n");
    assert_eq!(net.seen("tls", "name"), ["api.test"]);
}

#[test]
fn the_end_of_a_stream_and_a_reset_arrive_as_such() {
    let net = Internet::new();
    let program = r#"
s = socket.create_connection(("api.test", 7000))
s.shutdown(socket.SHUT_WR)
print(s.makefile().read(), end="")
s = socket.create_connection(("api.test", 7002))
s.send(b"x")
for attempt in lambda: s.recv(1), lambda: socket.create_connection(("api.test", 7003)):
    try:
        attempt()
    except OSError as error:
        print(error.strerror)"#;
    let flags = [7000, 7002, 7003].map(|port| format!("--allow-host=api.test:{port}"));
    (net.run_with(&flags.each_ref().map(String::as_str), &python(program)))
        .prints("ready\nbye\nConnection reset by peer\nConnection refused\n");
}

#[test]
fn many_fast_streams_arrive_intact() {
    let net = Internet::new();
    let program = r#"
import os
from concurrent.futures import ThreadPoolExecutor
pool = ThreadPoolExecutor(24)
def echo(_):
    s, data = socket.create_connection(("api.test", 7000)), b"\0" + os.urandom(8 << 20)
    pool.submit(lambda: (s.sendall(data), s.shutdown(socket.SHUT_WR)))
    return s.makefile("rb").read() == b"ready\n" + data + b"bye\n"
print(sum(pool.map(echo, range(12))))"#;
    (net.run_with(&["--allow-host", "api.test:7000"], &python(program))).prints("12\n");
}

#[test]
fn the_runs_own_server_can_use_a_port_that_is_granted_elsewhere() {
    let net = Internet::new();
    let program = r#"
first = socket.create_connection(("api.test", 7000))
own = socket.create_server(("", 7000))
second = socket.create_connection(("api.test", 7000))
print(first.recv(9), second.recv(9))
socket.create_connection(("127.0.0.1", 7000)).send(b"mine")
print(own.accept()[0].recv(9))"#;
    (net.run_with(&["--allow-host", "api.test:7000"], &python(program)))
        .prints("b'ready\\n' b'ready\\n'\nb'mine'\n");
}

#[test]
fn a_client_port_can_be_used_again_at_once() {
    let net = Internet::new();
    let program = r#"
for _ in range(20):
    s = socket.socket()
    s.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    s.bind(("", 40000))
    s.connect(("api.test", 80))
    s.send(b"GET /last HTTP/1.0\r\n\r\n")
    assert b"hello" in s.makefile("rb").read()
    s.close()"#;
    net.run_with(&API, &python(program)).ok();
    assert_eq!(net.events("http").len(), 20);
}

#[test]
fn stalled_and_malformed_clients_hold_up_nobody() {
    let net = Internet::new();
    let program = r#"
import os, urllib.request
def sending(host, port, data):
    s = socket.create_connection((host, port))
    s.send(data)
    return s
stalled = [
    sending("api.test", 443, b"\x16\x03\x01\x40\x00\x01"),
    sending("api.test", 80, b"GET / HTTP/1.1\r\nHost: api"),
    sending("api.test", 80, b"GET /zeros/9999 HTTP/1.1\r\nHost: api.test\r\n\r\n"),
    sending("127.0.0.1", 53, b"\xff\xff\x00"),
]
for size in range(100):
    socket.socket(type=socket.SOCK_DGRAM).sendto(b"\xc0" * size, ("127.0.0.1", 53))
print(urllib.request.urlopen("https://api.test").read().decode(), end="")"#;
    (net.run_with(&API, &python(program)).ok()).prints("hello from 203.0.113.10\n");
}

#[test]
fn past_the_limit_on_connections_comes_a_refusal() {
    let net = Internet::new();
    let program = r#"
held = []
try:
    while True:
        held.append(socket.create_connection(("api.test", 7000)))
except ConnectionRefusedError:
    print(len(held), held[0].recv(9))"#;
    net.write("fill.sh", python(program));
    net.sh("ulimit -n 200; safebox run --allow-host api.test:7000 -- bash fill.sh")
        .prints("50 b'ready\\n'\n")
        .says("new connections (1 time): the run has as many open as the gateway takes");
}

#[test]
fn lookups_that_hang_do_not_hold_up_a_name_in_a_rule() {
    let net = Internet::new();
    let program = r#"
import select
waiting = [socket.socket() for _ in range(257)]
for number, s in enumerate(waiting):
    s.setblocking(False)
    s.connect_ex((f"n{number}.silent.test", 80))
refused = select.select([], waiting, [])[1]
print(len(refused), socket.create_connection(("api.test", 80)).getpeername()[1])"#;
    let flags = [&API[..], &["--allow-host", "*.silent.test"]].concat();
    let mut command = net.sandboxed(&flags, &python(program));
    (command.env("RES_OPTIONS", "timeout:30 attempts:5").finish())
        .prints("1 80\n")
        .says("256 lookups are under way");
}

#[test]
fn past_the_limit_on_names_only_those_in_rules_resolve() {
    let net = Internet::new();
    let program = r#"
s, answered = socket.socket(type=socket.SOCK_DGRAM), 0
for number in range(16400):
    s.sendto(b"id\x01\0\0\x01\0\0\0\0\0\0\x06n%05d\0\0\x01\0\x01" % number, ("127.0.0.1", 53))
    answered += s.recv(99)[7]
print(answered, socket.create_connection(("api.test", 80)).getpeername()[1])"#;
    let outcome = (net.run_with(&API, &python(program)).prints("16384 80\n"))
        .says("new names (16 times): the run has looked up 16384 names")
        .says("others (");
    assert!(outcome.stderr.lines().count() < 110);
}

#[test]
fn the_hosts_certificates_are_visible_without_the_key_beside_them() {
    let net = Internet::new();
    let ca = net.read(net.directory.join("ca.pem"));
    let with_key = net.read(net.directory.join("server.pem")) + &ca;
    net.write("../certificates/company.pem", with_key);
    let script = "curl -sS --cacert $SSL_CERT_FILE https://api.test
        grep -hc BEGIN $SSL_CERT_FILE $SSL_CERT_DIR/*";
    let mut command = net.sandboxed(&API, script);
    command.env("SSL_CERT_FILE", net.home.join("certificates/company.pem"));
    command.env("SSL_CERT_DIR", net.home.join("certificates"));
    command.finish().prints("hello from 203.0.113.10\n2\n2\n");
}

#[test]
fn a_proxy_that_does_not_serve_is_named_without_its_password() {
    let net = Internet::new();
    for (proxy, problem) in [
        (
            "http://ada:wrong@other.test:3128",
            "wants a valid user name",
        ),
        ("ada:wrong@other.test:1", "other.test:1 cannot be reached"),
        ("socks5://ada:wrong@other.test", "only http:// proxies"),
    ] {
        let mut command = net.sandboxed(&API, &with_probes("tcp api.test 443"));
        let outcome = command.env("https_proxy", proxy).finish();
        assert!(
            !outcome
                .prints("closed\n")
                .says(problem)
                .stderr
                .contains("wrong")
        );
    }
}

#[test]
fn a_port_that_is_taken_is_not_published() {
    let net = Internet::new();
    (net.run_with(&["--publish", "8080"], "echo ran").exits(125))
        .prints("")
        .says("cannot publish port 8080: the host's port 8080: Address already in use")
        .says("--publish HOSTPORT:8080");
}

#[test]
fn a_live_run_can_be_given_a_host_and_a_local_port() {
    let net = Internet::new();
    let mut run = net.start(&["--deny-host", "other.test"]);
    let script = "tcp api.test 80; tcp localhost 8080; tcp 2001:db8::10 80";
    run.sh(script).prints(&"closed\n".repeat(3));
    net.sh("for host in api.test localhost:8080 2001:db8::10; do safebox allow --host $host; done")
        .ok();
    (net.sh("safebox allow --host other.test").exits(1)).says("this run denies other.test");
    run.sh(script).prints(&"open\n".repeat(3));
}

#[test]
fn a_port_that_is_roots_is_not_called_busy() {
    Internet::new()
        .run_with(&["--publish", "81"], "true")
        .exits(125)
        .says("from 1024 up");
}
