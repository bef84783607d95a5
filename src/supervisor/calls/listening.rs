//! Offering to publish a port that the run listens on.

use std::io::Read;
use std::net::SocketAddr;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::caller::Caller;
use super::messages::Notice;

/// The call does not wait for the answer.
pub fn notice(caller: &Caller<'_>) -> Option<Notice> {
    let port = port_of(caller).filter(|&port| port != 0)?;
    let process = caller.name();
    Some(Notice::Listening { process, port })
}

fn port_of(caller: &Caller<'_>) -> Option<u16> {
    let process = pidfd_open(process_of(caller)?, PidfdFlags::empty()).ok()?;
    let socket = pidfd_getfd(
        process,
        caller.call.arguments[0] as i32,
        PidfdGetfdFlags::empty(),
    )
    .ok()?;
    Some(
        SocketAddr::try_from(rustix::net::getsockname(socket).ok()?)
            .ok()?
            .port(),
    )
}

fn process_of(caller: &Caller<'_>) -> Option<Pid> {
    let path = format!("{}/status", caller.call.thread.as_raw_pid());
    let mut status = Vec::new();
    let file = rustix::fs::openat(caller.proc, path, OFlags::CLOEXEC, Mode::empty()).ok()?;
    std::fs::File::from(file).read_to_end(&mut status).ok()?;
    let status = String::from_utf8_lossy(&status);
    Pid::from_raw(
        status
            .lines()
            .find_map(|line| line.strip_prefix("Tgid:"))?
            .trim()
            .parse()
            .ok()?,
    )
}
