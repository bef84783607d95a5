//! The network on machines, and with clients, that are unlike the one that the tests run on.

use super::internet::Internet;

#[test]
fn a_granted_name_has_an_address_that_tools_take_for_public() {
    let check = "python3 -c 'import ipaddress, socket
print(ipaddress.ip_address(socket.gethostbyname(\"api.test\")).is_global)'; curl -sS http://api.test";
    (Internet::new().run_with(&["--allow-host", "api.test"], check))
        .prints("True\nhello from 203.0.113.10\n");
}

#[test]
fn the_systems_authorities_are_found_without_debians_bundle() {
    for place in [
        "pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
        "pki/tls/certs/0a1b2c3d.0",
    ] {
        let net = Internet::new();
        net.administer(&format!(
            "mkdir -p etc/ssl; cp /etc/{{resolv.conf,hosts,nsswitch.conf,passwd,ld.so.cache}} etc
             install -Dm644 ca.pem etc/{place}; chmod -R a+rX etc; mount --bind etc /etc"
        ));
        net.sh("unset SSL_CERT_FILE GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS
            KEY=real-value safebox run -q --secret KEY@api.test -- curl -sS https://api.test")
            .prints("hello from 203.0.113.10\n");
    }
}

#[test]
fn gits_own_authority_works_with_and_without_a_protected_key() {
    let net = Internet::new();
    let directory = net.directory.display();
    net.sh(&format!(
        "git init -q --bare {directory}/git/a; git -C {directory}/git/a update-server-info
         cp {directory}/ca.pem ~/corp.pem; git config --global http.sslCAInfo '~/corp.pem'"
    ))
    .ok();
    for flags in ["", "--secret KEY@other.test"] {
        net.sh(&format!(
            "unset SSL_CERT_FILE GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS
             KEY=real-value safebox run --allow-host api.test {flags} -- git ls-remote https://api.test/git/a"
        ))
        .ok();
    }
}

#[test]
fn an_inspected_host_takes_http_1_0_and_names_a_protocol_that_it_does_not() {
    let script = "curl -sS --http1.0 https://api.test
        ! python3 -c 'import socket, ssl; tls = ssl.create_default_context(); tls.set_alpn_protocols([\"h2\"])
tls.wrap_socket(socket.create_connection((\"api.test\", 443)), server_hostname=\"api.test\")' 2>/dev/null; sleep 0.2";
    (Internet::new().run_with(&["--allow-http", "api.test/**"], script))
        .prints("hello from 203.0.113.10\n")
        .says("spoken to in HTTP/1")
        .never_says("must trust");
}

#[test]
fn a_run_ends_although_its_helper_cannot_be_signalled() {
    // AppArmor's answer. The helper is the only process that the supervisor signals this way.
    let strace = "strace -o /dev/null -e trace=kill -e inject=kill:error=EACCES";
    Internet::new()
        .sh(&format!(
            "{strace} safebox run -q --net-backend pasta --allow-net -- echo ran"
        ))
        .prints("ran\n");
}

#[test]
fn an_old_slirp4netns_is_used_and_a_broken_helper_is_named() {
    let net = Internet::new();
    net.write_script("bin/pasta", "echo out of order >&2; exit 1");
    net.write_script(
        "bin/slirp4netns",
        "case $* in
            --help) /usr/bin/slirp4netns --help | grep -v disable-dns ;;
            *--disable-dns*) echo unrecognized option >&2; exit 1 ;;
            *) exec /usr/bin/slirp4netns \"$@\" ;;
        esac",
    );
    net.sh("PATH=~/bin:$PATH safebox run -q --allow-net true; safebox audit | grep -c slirp4netns")
        .prints("1\n")
        .says("pasta did not start: out of order");
}

#[test]
fn an_answer_that_is_too_long_for_udp_sends_the_client_to_tcp() {
    let net = Internet::new();
    net.write(
        "ask.py",
        r"from socket import *
query = b'id\1\0\0\1' + bytes(6) + b'\4long\3api\4test\0\0\x10\0\1'
udp = socket(AF_INET, SOCK_DGRAM); udp.sendto(query, ('127.0.0.1', 53)); short = udp.recv(4096)
tcp = create_connection(('127.0.0.1', 53)); tcp.sendall(len(query).to_bytes(2, 'big') + query)
print(len(short) <= 512, short[2] & 2, int.from_bytes(tcp.recv(2), 'big') > 800)",
    );
    (net.run_with(
        &["--allow-net", "--net-backend", "builtin"],
        "python3 ask.py",
    ))
    .prints("True 2 True\n");
}
