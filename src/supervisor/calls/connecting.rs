//! For `--explain`: noticing that a run looks for one of the host's own servers. The kernel
//! refuses that by itself, so nothing else would hear of it.

use std::ffi::{CStr, OsStr};
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use super::caller::Caller;
use super::messages::Notice;
use crate::sys::process::read_memory;

/// The C library and most programs try these in passing, and do as well without.
const TRIED_IN_PASSING: [&str; 6] = ["nscd", "log", "systemd", "dbus", "bus", "sss"];

pub fn notice(caller: &Caller<'_>) -> Option<Notice> {
    let [_, address, length, ..] = caller.call.arguments;
    // One more than the longest address, so that a path ends in a NUL.
    let mut bytes = [0; size_of::<libc::sockaddr_un>() + 1];
    let length = (length as u32 as usize).min(bytes.len() - 1);
    read_memory(caller.call.thread, address, &mut bytes[..length]).ok()?;
    let host = match i32::from(u16::from_ne_bytes([bytes[0], bytes[1]])) {
        libc::AF_INET => IpAddr::from(*bytes[4..].first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(*bytes[8..].first_chunk::<16>()?).to_canonical(),
        libc::AF_UNIX => {
            let path = OsStr::from_bytes(CStr::from_bytes_until_nul(&bytes[2..]).ok()?.to_bytes());
            let is_absent =
                Path::new(path).is_absolute() && caller.open(0, path.as_ref()).is_none();
            return is_absent.then(|| Notice::AbsentSocket(path.to_owned()));
        }
        _ => return None,
    };
    let port = u16::from_be_bytes([bytes[2], bytes[3]]);
    (host.is_loopback() || host.is_unspecified()).then_some(Notice::Loopback(port))
}

/// By the kernel's tables, so that no server is disturbed.
pub fn host_listens_on(port: u16) -> bool {
    const LISTENING: &str = "0A";
    let end = format!(":{port:04X}");
    ["/proc/net/tcp", "/proc/net/tcp6"].iter().any(|table| {
        let sockets = std::fs::read_to_string(table).unwrap_or_default();
        sockets.lines().any(|socket| {
            let fields: Vec<_> = socket.split_whitespace().take(4).collect();
            matches!(fields[..], [_, local, _, LISTENING] if local.ends_with(&end))
        })
    })
}

pub fn is_hosts_socket(path: &Path) -> bool {
    !(path.iter()).any(|name| TRIED_IN_PASSING.iter().any(|it| name == *it))
        && path.metadata().is_ok_and(|it| it.file_type().is_socket())
}
