//! What `--explain` claims, and what it admits that it cannot see.

use super::world_with_notes;
use crate::harness::{Finish, World, binary};

#[test]
fn it_names_what_it_cannot_see() {
    world_with_notes()
        .command_with_fuse(binary())
        .args([
            "run",
            "--explain",
            "--allow-read",
            "../notes",
            "touch",
            "../notes/new",
        ])
        .finish()
        .exits(1)
        .says("a write to a read-only path: --allow PATH")
        .says("/var, /run, /sys or /tmp: --allow-read PATH")
        .never_says("nothing was refused")
        .never_says("not watched");
}

#[test]
fn it_says_when_files_were_not_watched() {
    // One cannot be opened, and the other cannot be mounted.
    for stand_in in ["/proc/version", "/dev/null"] {
        world_with_notes()
            .command_after_mounting(&format!("mount --bind {stand_in} /dev/fuse"), binary())
            .args(["run", "--explain", "cat", "../notes/todo"])
            .finish()
            .exits(1)
            .says("files were not watched");
    }
}

#[test]
fn a_port_is_unpublished_and_not_refused() {
    let listen = "python3 -c 'import socket; socket.create_server((\"127.0.0.1\", 8000))'";
    World::new()
        .run_with(&["--explain"], listen)
        .ok()
        .says("port 8000, which was not published: allow with --publish 8000")
        .never_says("was refused");
}

#[test]
fn it_names_dropped_variables_the_hosts_servers_and_a_port_that_the_kernel_picked() {
    let world = World::new();
    let servers = [(); 3].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let [closed, granted, own] = servers.each_ref().map(|it| it.local_addr().unwrap().port());
    let socket = world.root.join("db.sock");
    let _server = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    world.write(
        "try.py",
        format!(
            "from socket import *
servers = [create_server(('127.0.0.1', port)) for port in ({own}, 0)]
print(servers[1].getsockname()[1], end='')
for port in {closed}, {granted}, {own}: socket().connect_ex(('localhost', port))
socket(AF_UNIX).connect_ex({socket:?})"
        ),
    );
    let outcome = world.sh(&format!(
        "DATABASE_URL=hush safebox run --explain --allow-local {granted} -- python3 try.py"
    ));
    let picked = format!("--publish {}", outcome.stdout);
    (outcome.ok().says(&picked))
        .says("--env DATABASE_URL")
        .never_says("hush")
        .says(&format!("--allow-local {closed}"))
        .says(&format!("--allow-socket {}", socket.display()))
        .never_says(&format!("--allow-local {granted}"))
        .never_says(&format!("--allow-local {own}"))
        .never_says("no refusal");
}
