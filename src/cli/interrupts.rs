//! Waiting for child processes, or for Ctrl-C.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rustix::event::PollFlags;

use crate::common::error::{Context, Result};
use crate::common::wait::ready_by;
use crate::overlay::BoxName;

/// From its making on, INT, TERM and HUP no longer end this process.
pub struct Interrupts {
    wake: UnixStream,
    last: Arc<AtomicUsize>,
}

impl Interrupts {
    pub fn catch() -> Result<Self> {
        let register = || -> io::Result<Self> {
            let ((wake, waker), last) = (UnixStream::pair()?, Arc::default());
            wake.set_nonblocking(true)?;
            for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGCHLD] {
                if signal != libc::SIGCHLD {
                    signal_hook::flag::register_usize(signal, Arc::clone(&last), signal as usize)?;
                }
                signal_hook::low_level::pipe::register(signal, waker.try_clone()?)?;
            }
            Ok(Self { wake, last })
        };
        register().context("cannot catch signals")
    }

    /// Returns when a child has ended or the time is up, or with the signal that came.
    pub fn wait(&self, limit: Option<Duration>) -> Option<i32> {
        ready_by(
            &self.wake,
            PollFlags::IN,
            limit.map(|limit| Instant::now() + limit),
        );
        let _ = (&self.wake).read(&mut [0; 64]);
        Some(self.last.swap(0, Ordering::SeqCst) as i32).filter(|&signal| signal != 0)
    }
}

/// `safebox run` in a box, out of reach of the keyboard's signals.
pub fn run_in(name: &BoxName) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("safebox").process_group(0);
    command.args(["run", "--quiet", "--box", name.as_str()]);
    command
}

/// As a shell has it.
pub fn status_of(ended: ExitStatus) -> u8 {
    ended
        .code()
        .or(ended.signal().map(|signal| 128 + signal))
        .unwrap_or(1) as u8
}
