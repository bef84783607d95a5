//! The `sudo` process of the run, which stands for the command until that ends.

use std::os::fd::AsFd;

use rustix::event::PollFlags;
use rustix::fs::Mode;
use rustix::process::{Signal, getpid, kill_process, umask};

use super::protocol::{self, Call, Invocation, Reply, Request};
use crate::common::channel::Channel;
use crate::common::error::{Context, Error, Result};
use crate::common::wait::wait_for_any;
use crate::sys;
use crate::sys::signal::{FORWARDED, Mask, Signals};

/// Returns the command's exit status.
pub fn run(invocation: Invocation) -> Result<u8> {
    let connect = || {
        let socket = protocol::socket()?;
        rustix::net::connect(&socket, &protocol::address()?)?;
        std::io::Result::Ok(Channel::<Request, Reply>::from(socket))
    };
    let server = (connect().context("cannot reach the run's pretended root")).map_err(|error| {
        error.hint("this `sudo` works only in the network of a run of safebox, without `--no-sudo`")
    })?;
    let forwarded = Mask::of(&FORWARDED);
    forwarded.block();
    let signals = Signals::new(&forwarded).context("cannot watch for signals")?;
    let [input, output, errors] = sys::standard_streams().map(|stream| stream.try_clone_to_owned());
    let unsent = "cannot hand the command over";
    let call = Call {
        invocation,
        environment: std::env::vars_os().collect(),
        directory: std::env::current_dir().map_or("/".into(), Into::into),
        umask: umask(Mode::empty()).bits(),
        streams: [
            input.context(unsent)?,
            output.context(unsent)?,
            errors.context(unsent)?,
        ],
    };
    match server.send(&Request::Run(Box::new(call))) {
        // It was turned away, and the reason waits to be read.
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => {}
        Err(error) if error.kind() == std::io::ErrorKind::ConnectionReset => {}
        sent => sent.context(unsent)?,
    }
    loop {
        let interests = [server.as_fd(), signals.as_fd()].map(|fd| Some((fd, PollFlags::IN)));
        let [reply, _] = wait_for_any(interests, None);
        if !reply.is_empty() {
            return match server.receive() {
                Ok(Some(Reply::Ended(status))) => Ok(status),
                Ok(Some(Reply::Failed(error))) => Err(error),
                _ => Err(Error::new("the helper process behind `sudo` has ended")),
            };
        }
        match signals.take().map(|received| received.signal) {
            // The command has no terminal of its own, so the kernel would ignore TSTP.
            Some(Signal::TSTP) => {
                server.offer(&Request::Signal(Signal::STOP.as_raw()));
                kill_process(getpid(), Signal::STOP).context("cannot stop")?;
            }
            Some(signal) => server.offer(&Request::Signal(signal.as_raw())),
            None => {}
        }
    }
}
