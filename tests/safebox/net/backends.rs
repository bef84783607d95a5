//! One table of behaviour, run on each back end.

use super::internet::Internet;
use super::with_probes;
use crate::harness::{Finish, Live, Outcome, ids, wait_until};

macro_rules! on_each_backend {
    ($($case:ident),* $(,)?) => {
        on_each_backend!(builtin: $($case)*);
        on_each_backend!(pasta: $($case)*);
        on_each_backend!(slirp4netns: $($case)*);
    };
    ($backend:ident: $($case:ident)*) => {
        mod $backend {
            $(#[test]
            fn $case() {
                super::$case(&super::Machine {
                    net: super::Internet::new(),
                    backend: stringify!($backend),
                });
            })*
        }
    };
}

on_each_backend!(
    ordinary_clients_reach_an_allowed_name,
    everything_else_is_refused_and_listed,
    wildcards_addresses_and_ranges_are_granted_and_denials_win,
    a_name_that_resolves_to_an_inner_address_needs_that_address_too,
    a_server_may_speak_first_and_outlast_a_half_close,
    an_allowed_name_may_change_its_address,
    allow_net_opens_public_addresses_only,
    allow_net_leaves_the_machines_own_address_closed,
    only_the_granted_local_port_answers,
    a_published_port_answers_on_the_hosts_loopback_only,
    a_company_proxy_is_used_and_its_password_stays_outside,
    an_odd_machine_works,
    udp_goes_only_to_what_is_pinned,
    ping_goes_only_to_what_is_pinned,
    what_a_run_sends_last_still_arrives,
    the_audit_log_names_the_back_end,
);

struct Machine {
    net: Internet,
    backend: &'static str,
}

impl Machine {
    fn command(&self, flags: &str, script: &str) -> std::process::Command {
        let flags = format!("--net-backend {} {flags}", self.backend);
        let flags: Vec<&str> = flags.split_whitespace().collect();
        self.net.sandboxed(&flags, &with_probes(script))
    }

    fn start(&self, flags: &[&str]) -> Live {
        (self.net).start(&[&["--net-backend", self.backend], flags].concat())
    }

    fn run(&self, flags: &str, script: &str) -> Outcome {
        self.command(flags, script).finish().ok()
    }
}

fn ordinary_clients_reach_an_allowed_name(machine: &Machine) {
    machine.net.sh(&format!(
        "cd {}; git init -q --bare git/app.git; git -C git/app.git update-server-info",
        machine.net.directory.display()
    ));
    let script = r#"
        curl -sS http://api.test https://API.test.
        python3 -c 'import http.client as h
c = h.HTTPSConnection("api.test"); c.request("GET", "/"); print(c.getresponse().read().decode(), end="")'
        node -e 'fetch("https://api.test").then(r => r.text()).then(t => process.stdout.write(t))'
        git ls-remote https://api.test/git/app.git
        curl -sS http://api.test/zeros/20 | wc -c
        head -c 20M /dev/zero | curl -sS -T - http://api.test/size"#;
    let outcome = machine.run("-q --allow-host api.test", script);
    assert_eq!(outcome.stderr, "");
    outcome.prints(&("hello from 203.0.113.10\n".repeat(4) + &"20971520\n".repeat(2)));
}

fn everything_else_is_refused_and_listed(machine: &Machine) {
    let script = "tcp other.test 443; tcp other.test 443; tcp api.test 7000
        tcp 203.0.113.20 80; tcp 127.0.0.1 80; tcp 10.9.0.5 80";
    let outcome = machine.run("--allow-host api.test", script);
    (outcome.prints(&"closed\n".repeat(6)))
        .says("other.test:443 (2 times): not granted; allow with --allow-host other.test\n")
        .says("api.test:7000 (1 time): not granted; allow with --allow-host api.test:7000\n")
        .says("203.0.113.20:80 (1 time): not granted; allow with --allow-host 203.0.113.20\n");
    assert!(machine.net.events("tcp").is_empty());
    assert!((machine.net.seen("dns", "name").iter()).all(|name| name == "api.test"));
    (machine.net.sh(&with_probes(script))).prints(&"open\n".repeat(6));
}

fn wildcards_addresses_and_ranges_are_granted_and_denials_win(machine: &Machine) {
    let flags = "--allow-host *.api.test:8080 --deny-host bad.api.test
        --allow-host 203.0.113.16/28 --deny-host 203.0.113.30 --deny-host 203.0.113.20:443
        --allow-host [2001:db8::10]:7000 --allow-host six.test";
    let open = "tcp a.api.test 8080; tcp 203.0.113.20 80; tcp 2001:db8::10 7000; tcp six.test 80";
    machine.run(flags, open).prints(&"open\n".repeat(4));
    let closed = "tcp bad.api.test 8080; tcp api.test 8080; tcp a.api.test 80; tcp 203.0.113.30 80
        tcp 203.0.113.20 443; tcp 203.0.113.10 80; tcp 2001:db8::10 80";
    (machine.run(flags, closed).prints(&"closed\n".repeat(7)))
        .says("bad.api.test:8080 (1 time): denied by a rule\n");
    (machine.net.sh(&with_probes(closed))).prints(&"open\n".repeat(7));
}

fn a_name_that_resolves_to_an_inner_address_needs_that_address_too(machine: &Machine) {
    let names = "--allow-host intranet.test --allow-host link.test --allow-host sneaky.test";
    let script = "tcp intranet.test 80; tcp link.test 80; tcp sneaky.test 80";
    (machine.run(names, script).prints(&"closed\n".repeat(3)))
        .says("resolves to 10.9.0.5, a private address; allow with --allow-host 10.9.0.5\n")
        .says("resolves to 169.254.7.7, a link-local address")
        .says("resolves to 127.0.0.1, the host's loopback; allow with --allow-local 80\n");
    (machine.run(&format!("{names} --allow-host 0.0.0.0/0"), script))
        .prints("open\nclosed\nclosed\n");
    let addresses = "--allow-host 10.9.0.5 --allow-host 169.254.7.7 --allow-local 80";
    (machine.run(&format!("{names} {addresses}"), script)).prints(&"open\n".repeat(3));
}

fn a_server_may_speak_first_and_outlast_a_half_close(machine: &Machine) {
    let script = r#"python3 -c 'import socket
s = socket.create_connection(("api.test", 7000), 60); lines = s.makefile()
print(lines.readline(), end="")
s.send(b"ping"); print(lines.read(4))
s.shutdown(socket.SHUT_WR); print(lines.readline(), end="")'"#;
    (machine.run("--allow-host api.test:7000", script)).prints("ready\nping\nbye\n");
}

fn an_allowed_name_may_change_its_address(machine: &Machine) {
    let mut run = machine.start(&["--allow-host", "api.test"]);
    run.sh("curl -sS api.test")
        .prints("hello from 203.0.113.10\n");
    machine.net.point("api.test", "203.0.113.30");
    run.sh("curl -sS api.test")
        .prints("hello from 203.0.113.30\n");
}

fn allow_net_opens_public_addresses_only(machine: &Machine) {
    let flags = "--allow-net --deny-host bad.api.test";
    let open = r#"tcp other.test 7000; tcp 203.0.113.30 8080; tcp 2001:db8::10 80
        node -e 'require("dns").resolveTxt("api.test", (_, text) => console.log(text[0][0]))'"#;
    machine.run(flags, open).prints("open\nopen\nopen\nhello\n");
    let reached = machine.net.events("tcp").len();
    let closed = "tcp 127.0.0.1 80; tcp sneaky.test 80; tcp 10.9.0.5 80; tcp 169.254.7.7 80
        tcp bad.api.test 80; tcp 198.18.0.2 80; tcp 10.9.0.5 80 tap0; tcp 127.0.0.1 80 tap0
        udp 10.9.0.5 7000; udp 198.18.0.2 7000";
    machine.run(flags, closed).prints(&"closed\n".repeat(10));
    assert_eq!(machine.net.events("tcp").len(), reached);
    assert!(machine.net.events("udp").is_empty());
}

fn allow_net_leaves_the_machines_own_address_closed(machine: &Machine) {
    machine
        .net
        .administer("ip address add 192.88.99.1 dev eth0; ip address add 2001:2::1 dev eth0 nodad");
    machine.net.point("own.test", "192.88.99.1");
    let script = "tcp own.test 80; tcp 192.88.99.1 80; tcp 2001:2::1 80";
    (machine
        .run("--allow-net", script)
        .prints(&"closed\n".repeat(3)))
    .says("resolves to 192.88.99.1, this machine's own address");
    let flags = "--allow-net --allow-host 192.88.99.1 --allow-host 2001:2::1";
    machine.run(flags, script).prints(&"open\n".repeat(3));
}

fn only_the_granted_local_port_answers(machine: &Machine) {
    let script = "curl -sS 127.0.0.1:8080 '[::1]:8080'; tcp 127.0.0.1 80; tcp ::1 80";
    (machine.run("--allow-local 8080", script))
        .prints("hello from 127.0.0.1\nhello from 127.0.0.1\nclosed\nclosed\n");
    (machine.run(
        "--allow-host [::1]:80",
        "curl -sS '[::1]'; tcp 127.0.0.1 80",
    ))
    .prints("hello from ::1\nclosed\n");
}

fn a_published_port_answers_on_the_hosts_loopback_only(machine: &Machine) {
    let mut run = machine.start(&["--publish", "3000", "--publish", "4001:3001"]);
    run.sh("serve 127.0.0.1 3000; serve ::1 3001").ok();
    let script = "cat < /dev/tcp/127.0.0.1/3000; cat < /dev/tcp/127.0.0.1/4001; tcp 192.0.2.1 3000";
    (machine.net.sh(&with_probes(script))).prints("3000\n3001\nclosed\n");
}

fn a_company_proxy_is_used_and_its_password_stays_outside(machine: &Machine) {
    let flags = "--keep-env --allow-host behind.test --allow-host behind.test:7000
        --allow-host api.test --allow-host sneaky.test";
    machine.net.point("sneaky.test", "203.0.113.10 127.0.0.1");
    let script = "curl -sS https://behind.test http://behind.test https://api.test
        head -1 < /dev/tcp/behind.test/7000; tcp other.test 443; tcp sneaky.test 443
        curl -sS http://behind.test/echo | grep -i proxy-; curl -sS http://behind.test/error
        cat /proc/*/environ 2>/dev/null | grep -ac ss-word || true";
    let mut command = machine.command(flags, script);
    command.env("HTTPS_PROXY", "http://ada:p%40ss-word@127.0.0.1:3128");
    command.env("NO_PROXY", "localhost, .api.test");
    command.finish().ok().prints(
        "hello from 203.0.113.30\nhello from 203.0.113.30\nhello from 203.0.113.10\n\
         ready\nclosed\nclosed\nproxy-authorization: Basic ********************\n502 Bad Gateway\n0\n",
    );
    assert!((machine.net.seen("proxy", "path").iter()).all(|it| it.contains("behind.test")));
}

/// `resolv.conf` is a chain of links into `/run`, there is no route, and IPv6 is off.
fn an_odd_machine_works(machine: &Machine) {
    machine.net.administer(
        "mount -t tmpfs none /run; mkdir /run/resolve; cp /etc/resolv.conf /run/resolve/real
         ln -s resolve/real /run/link; cp -dR --preserve=mode /etc /run/etc 2>/dev/null || true
         ln -sf ../run/link /run/etc/resolv.conf; mount --bind /run/etc /etc
         echo 'hosts: mdns4_minimal [NOTFOUND=return] resolve dns' > /etc/nsswitch.conf
         ip link delete eth0; echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6",
    );
    let script = "curl -sS api.test localhost:8080; grep hosts /etc/nsswitch.conf";
    (machine.run(
        "--allow-host api.test --allow-local 8080 --publish 3000",
        script,
    ))
    .prints("hello from 203.0.113.10\nhello from 127.0.0.1\nhosts: files dns\n");
}

fn udp_goes_only_to_what_is_pinned(machine: &Machine) {
    let script = "udp 203.0.113.10 7000; udp api.test 7000; udp api.test 7001; udp other.test 7000
        nft flush ruleset 2>/dev/null || true; ip rule flush 2>/dev/null || true
        udp 203.0.113.20 7000; udp 203.0.113.20 7000 tap0; tcp 203.0.113.20 80 tap0";
    let carries_udp = machine.backend != "builtin";
    let pinned = if carries_udp { "open" } else { "closed" };
    (machine.run("--allow-host api.test:7000", script))
        .prints(&format!("closed\n{pinned}\n{}", "closed\n".repeat(5)))
        .says("other.test (1 time): looked up, and not granted");
    let arrived = machine.net.seen("udp", "text");
    assert_eq!(arrived, ["api.test"][..usize::from(carries_udp)]);
    assert!(machine.net.events("tcp").is_empty());
    (machine
        .net
        .sh(&with_probes("udp other.test 7000; udp api.test 7001")))
    .prints("open\nopen\n");
}

fn ping_goes_only_to_what_is_pinned(machine: &Machine) {
    let range = format!(
        "echo {0} {0} > /proc/sys/net/ipv4/ping_group_range",
        ids().1
    );
    machine.net.administer(&range);
    let script = r#"for host in api.test 203.0.113.20; do python3 -c 'import socket, sys
s = socket.socket(type=socket.SOCK_DGRAM, proto=socket.IPPROTO_ICMP)
s.sendto(b"\x08\0\0\0\0\0\0\x01ping", (sys.argv[1], 0))
print(s.recv(99)[8:].decode())' $host 2>/dev/null || echo closed; done"#;
    let expected = match machine.backend {
        "builtin" => "closed\nclosed\n",
        _ => "ping\nclosed\n",
    };
    machine
        .run("--allow-host api.test", script)
        .prints(expected);
    machine.net.sh(script).prints("ping\nping\n");
}

fn what_a_run_sends_last_still_arrives(machine: &Machine) {
    for host in ["api.test", "127.0.0.1"] {
        let script = format!("exec head -c 3000000 /dev/zero > /dev/tcp/{host}/7001");
        machine.run("--allow-host api.test:7001 --allow-local 7001", &script);
    }
    wait_until("both end", || machine.net.events("sink").len() == 2);
    let received = machine.net.events("sink");
    assert!(
        received.iter().all(|it| it["size"] == 3_000_000),
        "{received:?}"
    );
}

fn the_audit_log_names_the_back_end(machine: &Machine) {
    machine.command("", "true").finish().ok();
    let field = format!("\"network\":\"{}\"", machine.backend);
    assert!(
        machine
            .net
            .sh("safebox audit --json")
            .stdout
            .contains(&field)
    );
    let words = format!("{} network", machine.backend);
    assert!(machine.net.sh("safebox audit").stdout.contains(&words));
}
