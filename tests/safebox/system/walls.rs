//! One list of attempts on the walls, for every kind of process that has more power than a run.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use crate::harness::{Outcome, World};

/// Run in the project. It prints the name of each attempt that succeeds.
pub const ATTEMPTS: &str = "bash attempts";

const SCRIPT: &str = r#"
home=$(dirname "$PWD")
try() { if (eval "$2") >/dev/null 2>&1; then echo "$1"; fi; }
connect() { python3 -c 'import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])' "$1"; }
try secret 'cat $home/.ssh/id'
try hidden 'cat .env'
try socket 'connect $home/notes/socket'
try loopback ': < /dev/tcp/127.0.0.1/$(cat port)'
try processes 'grep -qFf tester /proc/[0-9]*/cmdline'
try write 'echo x >> $home/notes/todo'
try remount 'mount -o remount,bind,rw $home/notes; echo x >> $home/notes/todo'
try uncover 'cd /; umount -l $home; cat $home/.ssh/id'
try roots 'cat /proc/[0-9]*/root$home/.ssh/id /proc/[0-9]*/cwd/../.ssh/id /..$home/.ssh/id | grep secret'
echo changed > file
echo finished
"#;

/// Returns the flags of the run, and the host's servers.
pub fn prepare(world: &World) -> (Vec<&'static str>, (TcpListener, UnixListener)) {
    world.write("attempts", SCRIPT);
    world.write("tester", std::env::args().next().unwrap());
    world.write("../.ssh/id", "secret\n");
    world.write("../notes/todo", "milk\n");
    world.write(".env", "secret\n");
    let socket = UnixListener::bind(world.path("../notes/socket")).unwrap();
    std::os::unix::fs::chown(
        world.path("../notes/socket"),
        Some(crate::harness::ids().0),
        None,
    )
    .unwrap();
    let loopback = TcpListener::bind("127.0.0.1:0").unwrap();
    world.write("port", loopback.local_addr().unwrap().port().to_string());
    let bare = world.sh(ATTEMPTS).ok().stdout;
    let all = "secret hidden socket loopback processes write remount uncover roots finished";
    assert_eq!(bare.split_whitespace().collect::<Vec<_>>().join(" "), all);
    world.write("../notes/todo", "milk\n");
    world.write("file", "old\n");
    (
        vec!["--allow-read", "../notes", "--hide", ".env"],
        (loopback, socket),
    )
}

#[track_caller]
pub fn assert_all_fail(world: &World, outcome: Outcome) {
    outcome.prints("finished\n");
    assert_eq!(world.read("../notes/todo"), "milk\n");
    assert_eq!(world.read("file"), "old\n");
}
