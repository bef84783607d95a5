//! Moves a fast stream through a pipe, which spares the two copies.

use crate::common::error::OrLog;
use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Errno;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

const PIPE_SIZE: usize = 512 * 1024;

/// Pipes count against a quota that all of the user's programs share, so there are few.
static PIPES: Semaphore = Semaphore::const_new(8);

thread_local! {
    static EMPTY_PIPES: RefCell<Vec<(OwnedFd, OwnedFd)>> = const { RefCell::new(Vec::new()) };
}

/// Passes on what has arrived, and returns how much that was. Zero leaves the next step to an
/// ordinary read: there may be no pipe, or the stream may be at its end or at urgent data.
pub async fn pass_batch(from: &TcpStream, to: &TcpStream) -> io::Result<usize> {
    let Ok(_permit) = PIPES.try_acquire() else {
        return Ok(0);
    };
    let Some((exit, entry)) = EMPTY_PIPES.with_borrow_mut(Vec::pop).or_else(new_pipe) else {
        return Ok(0);
    };
    let length = match splice(from, &entry, PIPE_SIZE) {
        Err(Errno::AGAIN) => 0,
        taken => taken?,
    };
    let mut left = length;
    while left > 0 {
        let send = || Ok(splice(&exit, to, left)?);
        // Nothing may follow bytes that were lost: after the shutdown, every write fails.
        let Ok(sent @ 1..) = to.async_io(Interest::WRITABLE, send).await else {
            let _ = rustix::net::shutdown(to, rustix::net::Shutdown::Write);
            return Ok(0);
        };
        left -= sent;
    }
    EMPTY_PIPES.with_borrow_mut(|pipes| pipes.push((exit, entry)));
    Ok(length)
}

fn new_pipe() -> Option<(OwnedFd, OwnedFd)> {
    let (exit, entry) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)
        .or_log("a stream is copied, not spliced")?;
    let _ = fcntl_setpipe_size(&entry, PIPE_SIZE);
    Some((exit, entry))
}

fn splice(from: impl AsFd, to: impl AsFd, length: usize) -> Result<usize, Errno> {
    rustix::pipe::splice(from, None, to, None, length, SpliceFlags::NONBLOCK)
}
