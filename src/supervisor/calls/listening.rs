//! Offering to publish a port that the run listens on.

use std::net::SocketAddr;

use super::caller::Caller;
use super::messages::Notice;

/// The call does not wait for the answer.
pub fn notice(caller: &Caller<'_>) -> Option<Notice> {
    let port = port_of(caller).filter(|&port| port != 0)?;
    let process = caller.name();
    Some(Notice::Listening { process, port })
}

fn port_of(caller: &Caller<'_>) -> Option<u16> {
    let socket = caller.descriptor(caller.call.arguments[0])?;
    Some(
        SocketAddr::try_from(rustix::net::getsockname(socket).ok()?)
            .ok()?
            .port(),
    )
}
