//! The network, against real servers in a namespace that has no way out.

mod backends;
pub mod internet;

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
