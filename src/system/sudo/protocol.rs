//! What passes between the run's `sudo` and the sibling, and the socket that carries it.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};

use crate::common::channel::{As, Channel, Fd};
use crate::common::error::Error;

/// What `sudo` was asked for.
#[derive(Debug, Serialize, Deserialize)]
pub struct Invocation {
    pub command: Vec<OsString>,
    pub shell: Option<Shell>,
    pub variables: Vec<(OsString, OsString)>,
    pub user: Option<String>,
    pub group: Option<String>,
    pub directory: Option<OsString>,
    pub keeps_environment: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Shell {
    /// The caller's.
    Own,
    Login,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Call {
    pub invocation: Invocation,
    pub environment: Vec<(OsString, OsString)>,
    pub directory: OsString,
    pub umask: u32,
    #[serde(with = "As::<[Fd; 3]>")]
    pub streams: [OwnedFd; 3],
}

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Run(Box<Call>),
    Signal(i32),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Reply {
    Ended(u8),
    Failed(Error),
}

/// The socket at which the run calls. It has yet to listen. Landlock lets the run connect only if
/// it is made behind the same rules.
pub fn bind() -> io::Result<OwnedFd> {
    let socket = socket()?;
    rustix::net::bind(&socket, &address()?)?;
    Ok(socket)
}

/// Tells the next caller why there is no `sudo`. Nothing that it sent is read.
pub fn turn_away(socket: &OwnedFd, why: Error) -> io::Result<()> {
    let caller = rustix::net::accept_with(socket, SocketFlags::CLOEXEC)?;
    Channel::<Reply, ()>::from(caller).offer(&Reply::Failed(why));
    Ok(())
}

pub(super) fn socket() -> io::Result<OwnedFd> {
    let (kind, flags) = (SocketType::SEQPACKET, SocketFlags::CLOEXEC);
    Ok(rustix::net::socket_with(
        AddressFamily::UNIX,
        kind,
        flags,
        None,
    )?)
}

/// An abstract name, which each run has to itself.
pub(super) fn address() -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(b"safebox-sudo")?)
}
