//! The network, against real servers in a namespace that has no way out.

mod backends;
mod gateway;
mod helpers;
pub mod internet;
mod questions;
mod secrets;

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};

use crate::harness::Outcome;

/// Shell functions for scripts on either side of the sandbox. `tcp` and `udp` print `open` or
/// `closed`; a third argument binds the socket to an interface.
const PROBES: &str = r#"
    probe() { /usr/bin/python3 -c '
import socket, sys
kind, host, port, *interface = sys.argv[1:]
s = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, int(kind))
try:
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
"#;

fn with_probes(script: &str) -> String {
    format!("{PROBES}{script}")
}

/// A run that has printed its first line, and waits in `read`.
struct Paused {
    child: Child,
    line: String,
}

impl Paused {
    fn after_a_line(mut command: Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let (mut line, mut byte) = (String::new(), [0]);
        while !line.ends_with('\n') && child.stdout.as_mut().unwrap().read(&mut byte).unwrap() > 0 {
            line.push(byte[0].into());
        }
        Self { child, line }
    }

    /// The outcome has the output that follows the first line.
    fn resume(mut self) -> Outcome {
        let _ = writeln!(self.child.stdin.take().unwrap());
        self.child.wait_with_output().unwrap().into()
    }
}
