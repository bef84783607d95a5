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
        .says("--allow-local PORT")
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
