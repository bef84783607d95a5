//! The socket through which other commands talk to a live run's supervisor. It lies in the box,
//! which no run can see. A connection carries one request and one reply, in JSON.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::changes::{steps, sync};
use crate::common::error::{Context, Result};
use crate::common::stored;
use crate::questions::{Decision, Listing};

const LONGEST_MESSAGE: u64 = 1 << 20;
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    AllowPath {
        #[serde(with = "stored::path")]
        path: PathBuf,
        writable: bool,
    },
    AllowHost(String),
    Publish(String),
    Questions,
    Answer {
        id: u64,
        decision: Decision,
    },
    End,
    /// Record how the run ends, for `wait`.
    KeepResults,
    Sync(sync::Request),
    Rewind(steps::RewindRequest),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Response {
    /// Those that are open after the request.
    pub questions: Vec<Listing>,
    /// Whether the run had a path before it was asked to be given it.
    pub had_already: bool,
    #[serde(default)]
    pub synced: Option<sync::Summary>,
    #[serde(default)]
    pub rewound: Option<steps::Rewound>,
}

pub type Reply = Result<Response>;

pub fn listen(socket: &Path) -> io::Result<UnixListener> {
    let listener = by_short_path(socket, UnixListener::bind)?;
    listener.set_nonblocking(true).map(|()| listener)
}

pub fn serve(connection: &UnixStream, handle: impl FnOnce(Request) -> Reply) {
    let request = receive(connection)
        .context("the run did not understand the request")
        .map_err(|error| error.hint("use the version of safebox that started it"));
    let _ = send(connection, &request.and_then(handle));
}

pub fn request(socket: &Path, request: &Request) -> io::Result<Reply> {
    let connection = by_short_path(socket, UnixStream::connect)?;
    send(&connection, request)?;
    receive(&connection)
}

fn send(mut connection: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    connection.set_write_timeout(Some(REPLY_TIMEOUT))?;
    connection.write_all(&serde_json::to_vec(message)?)?;
    connection.shutdown(Shutdown::Write)
}

fn receive<T: DeserializeOwned>(connection: &UnixStream) -> io::Result<T> {
    connection.set_read_timeout(Some(REPLY_TIMEOUT))?;
    let mut bytes = Vec::new();
    connection.take(LONGEST_MESSAGE).read_to_end(&mut bytes)?;
    Ok(serde_json::from_slice(&bytes)?)
}

/// A socket's address holds 107 bytes, and a store's path can be longer.
fn by_short_path<T>(socket: &Path, open: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let (parent, name) = socket
        .parent()
        .zip(socket.file_name())
        .ok_or(io::ErrorKind::InvalidInput)?;
    let parent = File::open(parent)?;
    open(Path::new(&crate::sys::link_to(&parent)).join(name))
}
