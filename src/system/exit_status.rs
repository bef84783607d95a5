//! Keeping the exit status of `docker run --rm`.
//!
//! The client waits for the container's removal, and Podman before 4.6 answers that wait with 0,
//! so that failing tests would seem to pass. A relay asks it to wait for the exit instead. It runs
//! beside Podman, behind the same walls.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Stdio;
use std::thread;

use super::program;
use crate::common::helper;

const PODMANS_SOCKET: &str = "/run/engine/podman.sock";
const FIRST_THAT_KEEPS_IT: (u32, u32) = (4, 6);

/// The socket that `podman` should serve, given the one at which the run calls.
pub(super) fn keep(socket: OwnedFd, podman: &OsStr) -> io::Result<OwnedFd> {
    let told = (program::command(podman).arg("--version").env_clear())
        .stdin(Stdio::null())
        .output()?;
    if version(&String::from_utf8_lossy(&told.stdout)) >= Some(FIRST_THAT_KEEPS_IT) {
        return Ok(socket);
    }
    let behind = UnixListener::bind(PODMANS_SOCKET)?;
    let mut relay = program::helper(helper::RELAY);
    relay
        .env_clear()
        .stdin(socket)
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    // It ends with the engine's PID namespace.
    relay.spawn().map(|_| behind.into())
}

fn version(line: &str) -> Option<(u32, u32)> {
    let mut numbers = line.split_whitespace().last()?.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

/// The helper's process, whose standard input is the listening socket.
pub fn relay() -> io::Result<()> {
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(false)?;
    for client in listener.incoming() {
        let serve = |client| thread::Builder::new().spawn(move || serve(&client));
        // Out of descriptors or threads, for now.
        if client.and_then(serve).is_err() {
            thread::sleep(std::time::Duration::from_millis(100));
        }
    }
    Ok(())
}

fn serve(client: &UnixStream) -> io::Result<()> {
    let podman = &UnixStream::connect(PODMANS_SOCKET)?;
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || {
            let sent = pass_requests(client, podman);
            // A client ends a container's input this way, and still reads its output.
            podman.shutdown(Shutdown::Write).and(sent)
        })?;
        let (mut from, mut to) = (podman, client);
        let answered = io::copy(&mut from, &mut to);
        client.shutdown(Shutdown::Both).and(answered.map(drop))
    })
}

/// A client writes a request's head at once, and only when the last request has been answered.
fn pass_requests(mut client: impl Read, mut podman: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = client.read(&mut buffer)?;
        match around_condition(&buffer[..length]) {
            _ if length == 0 => return Ok(()),
            Some((before, after)) => podman.write_all(&[before, b"next-exit", after].concat())?,
            None => podman.write_all(&buffer[..length])?,
        }
    }
}

/// What comes before and after `removed`, if `bytes` begin with a request to wait for that.
fn around_condition(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let target = bytes
        .strip_prefix(b"POST /")?
        .split(|&byte| byte == b' ')
        .next()?;
    let (line, after) = bytes.split_at(b"POST /".len() + target.len());
    (target.ends_with(b"/wait?condition=removed") && after.starts_with(b" HTTP/1."))
        .then(|| (&line[..line.len() - b"removed".len()], after))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_wait_for_removal_is_changed() {
        let passed = |request: &str| {
            let mut passed = Vec::new();
            pass_requests(request.as_bytes(), &mut passed).unwrap();
            String::from_utf8(passed).unwrap()
        };
        let wait =
            |what| format!("POST /v1.41/containers/a/wait?condition={what} HTTP/1.1\r\n\r\n");
        assert_eq!(passed(&wait("removed")), wait("next-exit"));
        for other in [
            wait("not-running"),
            format!("x{}", wait("removed")),
            "POST /".into(),
        ] {
            assert_eq!(passed(&other), other);
        }
    }

    #[test]
    fn versions_compare_by_number() {
        assert_eq!(version("podman version 4.10.1-dev\n"), Some((4, 10)));
        assert_eq!(version(""), None);
    }
}
