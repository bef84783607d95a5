//! Moves bytes between a socket in the run and one outside.

use std::cell::RefCell;
use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::net::{RecvFlags, sockopt};
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::splice;
use crate::net::lock;

const BATCH: usize = 256 * 1024;
/// A stream that has this much waiting is worth a pipe.
const FAST_BATCH: usize = 16 * 1024;
/// After the run, a server has this long to take each further piece of what was sent to it.
const DRAIN_STEP: Duration = Duration::from_secs(1);
const MAX_DRAIN_STEPS: u32 = 30;
const KEEPALIVE: Duration = Duration::from_secs(60);

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; BATCH]);
}

/// The connections on which the run may still have something to send.
#[derive(Default)]
pub struct Outbound {
    open: Mutex<usize>,
    closed: Condvar,
    progress: AtomicU64,
}

pub struct Sending<'a>(&'a Outbound);

impl Outbound {
    pub fn begin(&self) -> Sending<'_> {
        *lock(&self.open) += 1;
        Sending(self)
    }

    pub fn drain(&self) {
        for _ in 0..MAX_DRAIN_STEPS {
            let before = self.progress.load(Ordering::Relaxed);
            let waited = (self.closed).wait_timeout_while(lock(&self.open), DRAIN_STEP, |n| *n > 0);
            let (open, _) = waited.unwrap_or_else(PoisonError::into_inner);
            if *open == 0 || self.progress.load(Ordering::Relaxed) == before {
                return;
            }
        }
    }
}

/// Does for a NAT helper's connections what `Outbound::drain` does for the gateway's.
pub fn drain_queues(unsent: impl Fn() -> io::Result<u64>) -> io::Result<()> {
    const GLANCE: Duration = Duration::from_millis(5);
    let (start, mut moved, mut left) = (Instant::now(), Instant::now(), unsent()?);
    while left > 0 && moved.elapsed() < DRAIN_STEP && start.elapsed() < DRAIN_STEP * MAX_DRAIN_STEPS
    {
        std::thread::sleep(GLANCE);
        if std::mem::replace(&mut left, unsent()?) != left {
            moved = Instant::now();
        }
    }
    Ok(())
}

impl Sending<'_> {
    pub fn advance(&self) {
        self.0.progress.fetch_add(1, Ordering::Relaxed);
    }

    /// Sends the rest of the stream as it is.
    pub async fn pass_all(self, inner: &TcpStream, outer: &TcpStream) -> io::Result<()> {
        pump(inner, outer, || self.advance()).await
    }
}

impl Drop for Sending<'_> {
    fn drop(&mut self) {
        let mut open = lock(&self.0.open);
        *open -= 1;
        if *open == 0 {
            self.0.closed.notify_all();
        }
    }
}

/// Relays both ways until both have ended; `send` is the way out of the run. An end of stream is
/// passed on as such, and a failure as a reset.
pub async fn relay(
    inner: &TcpStream,
    outer: &TcpStream,
    send: impl Future<Output = io::Result<()>>,
) {
    for stream in [inner, outer] {
        let _ = stream.set_nodelay(true);
        // Finds peers that have vanished, and keeps NAT routers from forgetting idle streams.
        let _ = sockopt::set_tcp_keepidle(stream, KEEPALIVE);
        let _ = sockopt::set_socket_keepalive(stream, true);
    }
    let (mut send, mut receive) = (pin!(send), pin!(pump(outer, inner, || ())));
    let ended = tokio::select! {
        sent = &mut send => match sent {
            Ok(()) => tokio::select! {
                received = receive => received,
                _ = inner.ready(Interest::ERROR) => Ok(()),
            },
            failed => failed,
        },
        received = &mut receive => match received {
            Ok(()) => send.await,
            failed => failed,
        },
    };
    if ended.is_err() {
        [inner, outer].into_iter().for_each(reset_on_close);
    }
}

pub fn reset_on_close(stream: &TcpStream) {
    let _ = sockopt::set_socket_linger(stream, Some(Duration::ZERO));
}

/// Fails only if reading does. A peer that takes no more may still have an answer to give.
async fn pump(from: &TcpStream, to: &TcpStream, on_progress: impl Fn()) -> io::Result<()> {
    let mut is_fast = false;
    loop {
        from.readable().await?;
        to.writable().await?;
        if !is_fast || splice::pass_batch(from, to).await? == 0 {
            match BUFFER.with_borrow_mut(|buffer| pass_batch(from, to, buffer)) {
                Ok(0) => return Ok(()),
                Ok(length) => is_fast = length >= FAST_BATCH,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                Err(error) => return Err(error),
            }
        }
        on_progress();
        // A fast stream takes turns with the others.
        tokio::task::coop::consume_budget().await;
    }
}

/// Bytes leave the first socket's queue only once the second has taken them, so one buffer
/// serves every connection. Returns how many passed, which is zero only at the end.
fn pass_batch(from: &TcpStream, to: &TcpStream, buffer: &mut [u8]) -> io::Result<usize> {
    let peek = || Ok(rustix::net::recv(from, &mut *buffer, RecvFlags::PEEK)?.0);
    let length = from.try_io(Interest::READABLE, peek)?;
    if length == 0 {
        let _ = rustix::net::shutdown(to, rustix::net::Shutdown::Write);
        return Ok(0);
    }
    match to.try_write(&buffer[..length]) {
        Ok(written) => {
            rustix::net::recv(from, &mut buffer[..written], RecvFlags::TRUNC)?;
            Ok(written)
        }
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(error),
        Err(_) => Ok(0),
    }
}

/// Writes to a stream that is being read elsewhere.
pub async fn write_all(stream: &TcpStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        stream.writable().await?;
        match stream.try_write(bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Appends what has arrived, and returns how much that is. An idle stream holds no buffer.
pub async fn read_more(stream: &TcpStream, bytes: &mut Vec<u8>, most: usize) -> io::Result<usize> {
    loop {
        stream.readable().await?;
        let read = BUFFER.with_borrow_mut(|buffer| {
            let length = stream.try_read(&mut buffer[..most])?;
            bytes.extend(&buffer[..length]);
            io::Result::Ok(length)
        });
        match read {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            read => {
                tokio::task::coop::consume_budget().await;
                return read;
            }
        }
    }
}
