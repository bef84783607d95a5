//! The network, against real servers in a namespace that has no way out.

mod backends;
mod gateway;
mod helpers;
pub mod internet;
mod machines;
mod questions;
mod secrets;
pub mod ssh;

use std::process::Command;

use crate::harness::Live;

/// Shell functions for scripts on either side of the sandbox. `tcp` and `udp` print `open` or
/// `closed`; a third argument binds the socket to an interface. `serve` tells one client its port.
const PROBES: &str = r#"
    probe() { /usr/bin/python3 -c '
import socket, sys
kind, host, port, *interface = sys.argv[1:]
try:
    s = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, int(kind))
    for name in interface:
        s.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, name.encode())
        s.settimeout(1)
    s.connect((host, int(port)))
    if s.type == socket.SOCK_DGRAM:
        s.send(host.encode())
        s.recv(99)
    print("open")
except OSError:
    print("closed")' "$@"; }
    tcp() { probe 1 "$@"; }
    udp() { probe 2 "$@"; }
    serve() { /usr/bin/python3 -c '
import os, socket, sys
host, port = sys.argv[1:]
s = socket.create_server((host, int(port)), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
if os.fork() == 0:
    s.accept()[0].sendall(f"{port}\n".encode())' "$@"; }
"#;

fn with_probes(script: &str) -> String {
    format!("{PROBES}{script}")
}

/// A run that takes one script after another, and knows the probes.
fn start(safebox: Command, flags: &[&str]) -> Live {
    let mut run = Live::start(safebox, flags);
    run.sh(PROBES).ok();
    run
}
