//! Offering to publish a port that the run listens on.

use std::io::Read;
use std::net::SocketAddr;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::{Caller, Inside};
use crate::common::sync::lock;
use crate::questions::Subject;

/// From here up, ports are picked by the kernel, for servers that only the run itself looks for.
const FIRST_EPHEMERAL: u16 = 32768;

/// The call does not wait for the answer.
pub fn offer(caller: &Caller<'_>, inside: &Inside) {
    if let Some(port @ 1..FIRST_EPHEMERAL) = port_of(caller)
        && !lock(&inside.session.published).contains(&port)
    {
        let name = caller.name();
        inside.on_the_host(move |session| {
            session.ask(Subject::Listen(port), || name, Box::new(drop))
        });
    }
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
