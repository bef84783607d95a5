//! Keys that a run can use but never see, and method and path rules.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::internet::Internet;
use crate::harness::{Finish, Outcome};

const REAL: &str = "sk-real-0123456789abcdef";
const SECRET: [&str; 2] = ["--secret", "KEY@api.test"];
const HELLO: &str = "hello from 203.0.113.10\n";
/// `status` prints the status of a curl request. `raw` sends its input over TLS, and does too.
const CLIENTS: &str = r#"
    status() { curl -s -o /dev/null -w '%{http_code} ' --path-as-is "$@"; }
    raw() { python3 -c 'import socket, ssl, sys
s = socket.create_connection(("api.test", 443))
s = ssl.create_default_context().wrap_socket(s, server_hostname="api.test")
s.sendall(sys.stdin.buffer.read()); print(s.recv(12).split()[1].decode(), end=" ")'; }
"#;

fn run(net: &Internet, flags: &[&str], script: &str) -> Outcome {
    let mut command = net.sandboxed(flags, &format!("{CLIENTS}{script}"));
    let outcome = command.env("KEY", REAL).finish();
    assert!(!outcome.stdout.contains(REAL) && !outcome.stderr.contains(REAL));
    outcome
}

fn headers_seen(net: &Internet, name: &str) -> Vec<String> {
    let requests = net.events("http");
    let values = requests.iter().flat_map(|it| it["headers"][name].as_str());
    values.map(str::to_owned).collect()
}

#[test]
fn ordinary_clients_use_the_key_with_no_set_up() {
    let net = Internet::new();
    let git = net.directory.join("git/private");
    net.sh(&format!(
        "git init -q --bare {0}; git -C {0} update-server-info",
        git.display()
    ));
    let script = r#"
        curl -sS -H "Authorization: Bearer $KEY" https://api.test
        python3 -c 'import os, ssl, urllib.request as u
strict = ssl.create_default_context(); strict.verify_flags |= ssl.VERIFY_X509_STRICT
request = u.Request("https://api.test", headers={"X-Api-Key": os.environ["KEY"]})
print(u.urlopen(request, context=strict).read().decode(), end="")'
        node -e 'fetch("https://api.test", {headers: {"x-goog-api-key": process.env.KEY}})
            .then(r => r.text()).then(t => process.stdout.write(t))'
        git ls-remote https://ada:$KEY@api.test/git/private"#;
    run(&net, &SECRET, script).ok().prints(&HELLO.repeat(3));
    let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("ada:{REAL}")));
    assert_eq!(
        headers_seen(&net, "authorization")[..2],
        [format!("Bearer {REAL}"), basic]
    );
    assert_eq!(headers_seen(&net, "x-api-key"), [REAL]);
    assert_eq!(headers_seen(&net, "x-goog-api-key"), [REAL]);
}

#[test]
fn the_real_value_is_nowhere_that_the_run_or_a_log_has_it() {
    let net = Internet::new();
    let script = r#"echo "$KEY"; cat /proc/*/environ /proc/*/cmdline /run/safebox/* 2>&1 || true
        curl -sSi -H "X-Api-Key: $KEY" https://api.test/echo"#;
    let flags = [&SECRET[..], &["--keep-env"]].concat();
    let [first, second] = [(); 2].map(|()| run(&net, &flags, script).ok().stdout);
    assert_ne!(first.lines().next(), second.lines().next());
    let blanked = "*".repeat(REAL.len());
    assert!(first.contains(&format!("X-Echo: {blanked}")), "{first}");
    assert!(first.contains(&format!("X-Api-Key: {blanked}")) && !first.contains("PRIVATE"));
    assert!(net.sh("safebox audit").ok().stdout.contains("KEY"));
    (net.sh(&format!("grep -r {REAL} ~ $SAFEBOX_MEMORY_DIR"))
        .exits(1))
    .prints("");
}

#[test]
fn the_real_value_goes_only_to_its_host_in_a_credential_header_over_tls() {
    let net = Internet::new();
    let script = r#"
        status -H "X-Api-Key: $KEY" https://other.test
        status -A "$KEY" -H "X-Goog-Meta-Token: $KEY" -d "$KEY" "https://api.test/$KEY"
        status -H "X-Api-Key: $KEY" http://api.test
        status -H "X-Api-Key: $KEY" -H "Host: other.test" https://api.test
        status -H "X-Api-Key: $KEY" -X TRACE https://api.test
        curl -sv https://other.test 2>&1 | grep -o 'issuer: .*'"#;
    (run(
        &net,
        &[&SECRET[..], &["--allow-host", "other.test"]].concat(),
        script,
    ))
    .prints("200 200 403 403 403 issuer: CN=Test CA\n")
    .says("KEY is never sent in clear text");
    assert!(!net.read(net.directory.join("events")).contains(REAL));
}

#[test]
fn any_other_credential_is_refused() {
    let net = Internet::new();
    let script = r#"
        status -H "Authorization: Bearer sk-stranger" https://api.test
        status -H "X-Api-Key: $KEY" -H "Authorization: Bearer sk-stranger" https://api.test
        status -H "X-Api-Key: $KEY" -H "X-Api-Key: sk-stranger" https://api.test
        status -H "Authorization: Bearer sk-stranger $KEY" https://api.test
        status -u "$KEY:sk-stranger" https://api.test
        status -b session=stranger https://api.test
        status "https://api.test/?api%5Fkey=sk-stranger"
        status -H "X-Api-Key: sk-stranger" http://api.test
        status -H "X-Api-Key: sk-stranger" https://api.test:8443
        status -H "X-Api-Key: sk-stranger" -H "Host: api.test" http://other.test
        status -H "X-Api-Key: sk-stranger" --connect-to ::other.test: https://api.test || true"#;
    let more = [
        "--allow-host",
        "other.test",
        "--allow-host",
        "api.test:8443",
    ];
    (run(&net, &[&SECRET[..], &more].concat(), script))
        .prints(&format!("{}000 ", "403 ".repeat(10)))
        .says("the authorization header holds a credential other than KEY");
    assert!(net.events("http").is_empty());
    let unprotected = [&["--allow-host", "api.test", "--env", "KEY=x"][..], &more].concat();
    run(&net, &unprotected, script).prints(&"200 ".repeat(11));
}

#[test]
fn requests_without_a_credential_and_other_protocols_pass() {
    let net = Internet::new();
    let script = "curl -sS -c jar -H 'Idempotency-Key: 1' https://api.test https://api.test
        head -1 < /dev/tcp/api.test/7000";
    (run(
        &net,
        &[&SECRET[..], &["--allow-host", "api.test:7000"]].concat(),
        script,
    ))
    .prints(&format!("{HELLO}{HELLO}ready\n"));
}

#[test]
fn rules_apply_to_the_normal_path_of_every_request_on_a_connection() {
    let net = Internet::new();
    let flags = [
        "--allow-http=GET api.test/repos/**",
        "--allow-http=POST,PUT api.test/repos/*/issues",
    ];
    let script = r#"
        curl -s -w '%{stderr}%{num_connects}:%{http_code} ' --path-as-is 2>&1 >/dev/null \
            https://api.test/{repos/a,admin,repos/../admin,repos/%2e%2e/admin,x/..//repos/b?c=d}
        for path in repos/..%2fadmin 'repos/..;/admin' 'repos/a\..\..\admin' repos/%252e%252e/admin
        do status "https://api.test/$path"; done
        status -X DELETE http://api.test/repos/a
        status -H 'X-HTTP-Method-Override: DELETE' https://api.test/repos/a
        status -H 'X_HTTP_Method_Override: DELETE' https://api.test/repos/a
        status 'https://api.test/repos/a?%5Fmethod=DELETE'
        status -d x https://api.test/repos/a/b/issues
        status -d x https://api.test/repos/a/issues"#;
    (run(&net, &flags, script))
        .prints(&format!(
            "1:200 0:403 0:403 0:403 0:200 {}200 ",
            "403 ".repeat(9)
        ))
        .says("(3 times): no rule allows GET /admin; allow with --allow-http 'GET api.test/admin'");
    assert_eq!(
        net.seen("http", "path"),
        ["/repos/a", "/repos/b?c=d", "/repos/a/issues"]
    );
}

#[test]
fn ambiguous_framing_is_refused() {
    let net = Internet::new();
    let script = r#"for framing in \
            'Content-Length: 5\r\nTransfer-Encoding: chunked' \
            'Transfer-Encoding: chunked\r\nContent-Length: 5' \
            'Content-Length: 5\r\nContent-Length: 0' \
            'Content-Length: +5' \
            'Transfer-Encoding: gzip, chunked' \
            'Transfer-Encoding : chunked' \
            'Host: other.test' \
            'Transfer-Encoding: chunked'
        do printf 'POST / HTTP/1.1\r\nHost: api.test\r\n%b\r\n\r\n0\r\n\r\n' "$framing" | raw
        done"#;
    (run(&net, &SECRET, script).prints(&format!("{}200 ", "400 ".repeat(7)))).says("ambiguous");
    assert_eq!(net.events("http").len(), 1);
}

#[test]
fn events_stream_and_large_bodies_pass() {
    let net = Internet::new();
    let script = r#"api() { curl -sSN -H "X-Api-Key: $KEY" "$@"; }
        api https://api.test/events | { read first; echo $first; api https://api.test/release; cat; }
        head -c 20M /dev/zero | api -T - https://api.test/size
        api https://api.test/zeros/20 | wc -c
        api https://api.test/unframed; api -I https://api.test | grep Content-Length"#;
    run(&net, &SECRET, script).ok().prints(&format!(
        "data: 1\n{HELLO}\ndata: 2\n\n20971520\n20971520\nuntil the end\nContent-Length: 24\r\n"
    ));
}

#[test]
fn a_websocket_is_opened_with_the_key() {
    let net = Internet::new();
    let script = r#"python3 -c 'import os, socket, ssl
s = socket.create_connection(("api.test", 443))
s = ssl.create_default_context().wrap_socket(s, server_hostname="api.test")
s.sendall(b"GET /websocket HTTP/1.1\r\nHost: api.test\r\nConnection: Upgrade\r\n"
    b"Upgrade: websocket\r\nSec-WebSocket-Key: abc\r\nX-Api-Key: %s\r\n\r\n" % os.environb[b"KEY"])
print(s.recv(999).split()[1].decode())
for word in b"one", b"two":
    s.sendall(b"\x81\x83\0\0\0\0" + word); print(s.recv(99)[2:].decode())'"#;
    run(&net, &SECRET, script).ok().prints("101\nONE\nTWO\n");
    assert_eq!(headers_seen(&net, "x-api-key"), [REAL]);
}

#[test]
fn a_key_works_on_a_local_port_and_through_a_proxy() {
    let net = Internet::new();
    let flags = [
        "--secret",
        "KEY@localhost:8443",
        "--secret",
        "KEY@behind.test",
    ];
    let script = r#"curl -sS -H "X-Api-Key: $KEY" https://localhost:8443 https://behind.test"#;
    let mut command = net.sandboxed(&flags, script);
    command.env("HTTPS_PROXY", "http://ada:p%40ss-word@other.test:3128");
    (command.env("KEY", REAL).finish()).prints("hello from 127.0.0.1\nhello from 203.0.113.30\n");
    assert_eq!(headers_seen(&net, "x-api-key"), [REAL, REAL]);
}

#[test]
fn a_server_with_a_bad_certificate_gets_nothing() {
    let net = Internet::new();
    net.point("misnamed.test", "203.0.113.10");
    for host in ["api.test:4443", "misnamed.test:443"] {
        let script = format!(r#"status -k -H "X-Api-Key: $KEY" https://{host}"#);
        (run(&net, &["--secret", &format!("KEY@{host}")], &script).prints("502 ")).says(&format!(
            "{host} (1 time): the server's certificate is not valid"
        ));
    }
    assert!(net.events("http").is_empty());
}

#[test]
fn a_secret_that_cannot_be_protected_stops_the_run() {
    let net = Internet::new();
    (run(&net, &["--secret", "UNSET@api.test"], "echo ran").exits(125))
        .prints("")
        .says("cannot protect UNSET: it is not set");
    (run(
        &net,
        &[&SECRET[..], &["--net-backend", "pasta"]].concat(),
        "echo ran",
    )
    .exits(125))
    .prints("")
    .says("--net-backend builtin");
}
