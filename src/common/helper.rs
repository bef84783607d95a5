//! Work that needs a process of its own, done by a fresh copy of safebox. `cli` knows each by its title.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::event::PollFlags;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use rustix::thread::UnshareFlags;
use serde::{Serialize, de::DeserializeOwned};

use super::channel::{As, Channel, Fd};
use super::wait::ready_by;
use crate::sys;

pub const ACP: &str = "safebox-acp";
pub const INIT: &str = "safebox-init";
/// Not named after safebox, so that it outlasts `pkill safebox` and ends the run's processes.
pub const SUBREAPER: &str = "run-init";
pub const CHGRP: &str = "safebox-chgrp";
pub const DIAGNOSE: &str = "safebox-diagnose";
pub const EXEC: &str = "safebox-exec";
pub const LINGER: &str = "safebox-linger";
pub const MIRROR: &str = "safebox-mirror";
pub const REMOVE_IMAGES: &str = "safebox-remove-images";
pub const RELAY: &str = "safebox-relay";
pub const SIBLING: &str = "safebox-sibling";
pub const WAIT: &str = "safebox-wait";
pub const REMOVE: &str = "safebox-remove";
pub const SYNC: &str = "safebox-syncfs";
pub const TIDY_CGROUP: &str = "safebox-tidy-cgroup";

pub fn start_detached(title: &str, arguments: &[&OsStr]) -> io::Result<()> {
    start(title, arguments).map(drop)
}

/// For a caller that lives on, and so must reap it.
pub fn start(title: &str, arguments: &[&OsStr]) -> io::Result<Pid> {
    if cfg!(any(test, fuzzing)) {
        return Err(io::Error::other("this program is not safebox"));
    }
    let null = File::options().read(true).write(true).open("/dev/null")?;
    sys::process::reexec(title, arguments, [null.as_fd(); 3], UnshareFlags::empty())
}

/// Has a helper hold descriptors until this process is gone, and so be the last to close them. They
/// wait in a message that nobody reads.
pub fn close_after_exit(descriptors: Vec<OwnedFd>) -> io::Result<()> {
    #[derive(Serialize)]
    struct Unread(#[serde(with = "As::<Vec<Fd>>")] Vec<OwnedFd>);

    let (channel, socket) = Channel::<Unread, ()>::new()?;
    channel.send(&Unread(descriptors))?;
    let this = pidfd_open(rustix::process::getpid(), PidfdFlags::empty())?;
    let streams = [this.as_fd(), socket.as_fd(), socket.as_fd()];
    sys::process::reexec(LINGER, &[], streams, UnshareFlags::empty()).map(drop)
}

/// That helper.
pub fn linger() -> io::Result<()> {
    std::env::set_current_dir("/")?;
    let [starter, ..] = sys::standard_streams();
    while ready_by(starter, PollFlags::IN, None).is_empty() {}
    Ok(())
}

/// Starts a helper that calls `channel`.
pub fn start_with_channel<Sent: Serialize, Received: DeserializeOwned>(
    title: &str,
    namespaces: UnshareFlags,
) -> io::Result<(Pid, Channel<Sent, Received>)> {
    let (channel, theirs) = Channel::new()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    let streams = [theirs.as_fd(), null.as_fd(), null.as_fd()];
    Ok((
        sys::process::reexec(title, &[], streams, namespaces)?,
        channel,
    ))
}

/// In such a helper, its end of the channel. No program that it starts inherits that.
pub fn channel<Sent, Received>() -> io::Result<Channel<Sent, Received>> {
    let [input, null, _] = sys::standard_streams();
    // Out of the way of the numbers that programs are given.
    let socket = rustix::io::fcntl_dupfd_cloexec(input, 10)?;
    sys::replace_streams([true, false, false], &null)?;
    Ok(socket.into())
}
