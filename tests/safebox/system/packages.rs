//! `sudo apt-get install`, with Debian's own packages from a mirror that the test serves.

use super::machine::{ASK_SERVER, Machine, SERVER, USE_MIRROR};

pub const CLIENT: &str = r#"
#include <hiredis/hiredis.h>
#include <stdio.h>
int main(void) {
    redisContext *server = redisConnect("127.0.0.1", 6379);
    redisReply *reply = server->err ? NULL : redisCommand(server, "ECHO hello");
    return !reply || puts(reply->str) < 0;
}"#;

const INSTALL: &str = "sudo DEBIAN_FRONTEND=noninteractive apt-get install -y";

#[test]
#[ignore = "needs root; scripts/test runs it where it can"]
fn with_root_a_library_a_server_and_an_upgrade_are_installed_and_kept() {
    let machine = Machine::new();
    machine.write("client.c", CLIENT);
    let on_host = "sha1sum /var/lib/dpkg/status /usr/bin/hostname; getent passwd redis || true";
    let before = machine.sh(on_host).ok().stdout;
    let script = format!(
        "test ! -e /usr/include/hiredis; {USE_MIRROR}; {INSTALL} libhiredis-dev redis-server hostname >&2
        gcc -o client client.c -lhiredis; sudo service redis-server start >&2
        {ASK_SERVER}; sudo stat -c %U /var/lib/redis"
    );
    machine.run_with(&SERVER, &script).prints("hello\nredis\n");
    assert_eq!(machine.sh(on_host).ok().stdout, before);

    let status = machine.sh("safebox status").ok();
    let said = status.stdout + &status.stderr;
    assert!(
        said.contains("hostname") && said.contains("redis-server"),
        "{said}"
    );
    let packages = &machine.sh("safebox status --json").json()["packages"];
    assert!(
        packages
            .as_array()
            .unwrap()
            .contains(&"redis-server".into()),
        "{packages}"
    );

    machine.sh("safebox commit").ok();
    let later = &format!(
        "cd /tmp; redis-server --daemonize yes >&2; {ASK_SERVER}
        dpkg-query -W hostname; cat /usr/share/hostname-upgraded"
    );
    (machine
        .run_with(&[], later)
        .prints("hello\nhostname\t99\nyes\n"))
    .never_says("have changed");
    let removal = "sudo apt-get purge -y redis-server >&2; ! command -v redis-server";
    machine.run_with(&[], removal).ok();
    let packages = &machine.sh("safebox status --json").json()["packages"];
    assert!(
        !packages
            .as_array()
            .unwrap()
            .contains(&"redis-server".into()),
        "{packages}"
    );
}

#[test]
#[ignore = "needs root; scripts/test runs it where it can"]
fn with_root_a_change_of_the_hosts_packages_brings_an_offer_to_install_again() {
    let machine = Machine::new();
    (machine.run_with(&SERVER, &format!("{USE_MIRROR}; {INSTALL} liblzf1"))).ok();
    machine.administer(
        "cp /var/lib/dpkg/status .; echo >> status; mount --bind status /var/lib/dpkg/status",
    );
    (machine.run_with(&[], "dpkg -s liblzf1").ok())
        .says("the host's packages have changed")
        .says("safebox run --fresh-system -- sh -c 'sudo apt-get update && sudo apt-get install -y liblzf1:amd64'");
    let again = format!("! sudo dpkg -s liblzf1; {USE_MIRROR}; {INSTALL} liblzf1");
    machine
        .run_with(&[&["--fresh-system"], &SERVER[..]].concat(), &again)
        .ok();
    machine
        .run_with(&[], "dpkg -s liblzf1")
        .ok()
        .never_says("have changed");
}

#[test]
#[ignore = "needs root; scripts/test runs it where it can"]
fn with_root_an_ungranted_mirror_is_refused() {
    let machine = Machine::new();
    (machine
        .run_with(&[], &format!("{USE_MIRROR}; {INSTALL} liblzf1"))
        .exits(100))
    .says("allow with --allow-host api.test");
    assert!(machine.events("http").is_empty());
}
