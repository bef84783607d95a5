//! The run's own ptys and shared memory. The host's lie in the same directories, so Landlock
//! allows neither, and every other call that is paused for their sake goes on to meet Landlock.

use std::ffi::OsString;
use std::fs;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::scope::{Broker, Reply};
use crate::common::dir::Dir;
use crate::isolation::broker_filter::legacy;
use crate::supervisor::calls::caller::Caller;

/// A process with more is not searched for the master of a pty.
const MOST_DESCRIPTORS: usize = 4096;

pub fn open(broker: &Broker, caller: &Caller<'_>) -> Result<Reply> {
    let arguments = &caller.call.arguments[usize::from(caller.call.number != legacy::OPEN)..];
    let flags = OFlags::from_bits_retain(arguments[1] as u32);
    let path = caller.string_at(arguments[0]).unwrap_or_default();
    let pty = name_in("/dev/pts", &path).and_then(|name| name.to_str()?.parse().ok());
    let opened = if let Some(name) = name_in("/dev/shm", &path) {
        let passed = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::TRUNC;
        let mode = if flags.contains(OFlags::CREATE) {
            Mode::RUSR | Mode::WUSR
        } else {
            Mode::empty()
        };
        Dir::beneath(&shared_memory(broker)?).open_with_mode(&name, flags & passed, mode)?
    } else if let Some(pty) = pty
        && let Some(master) = descriptors(caller).find(|&it| pty_of(caller, it) == Some(pty))
    {
        open_slave(caller, master, flags)?
    } else {
        return Reply::CONTINUE;
    };
    Ok(Reply::Descriptor(
        opened,
        None,
        flags.contains(OFlags::CLOEXEC),
    ))
}

pub fn open_pty_peer(caller: &Caller<'_>) -> Result<Reply> {
    let [master, _, flags, ..] = caller.call.arguments;
    let flags = OFlags::from_bits_retain(flags as u32);
    let slave = open_slave(caller, master as u32, flags)?;
    Ok(Reply::Descriptor(
        slave,
        None,
        flags.contains(OFlags::CLOEXEC),
    ))
}

/// The C library makes a named semaphore under another name, and then links it.
pub fn link_or_unlink(broker: &Broker, caller: &Caller<'_>) -> Result<Reply> {
    let name = |at: usize| name_in("/dev/shm", &caller.string_at(caller.call.arguments[at])?);
    let (old, new) = match caller.call.number {
        legacy::UNLINK => (0, None),
        legacy::LINK => (0, Some(1)),
        libc::SYS_unlinkat => (1, None),
        _ => (1, Some(3)),
    };
    let Some(old) = name(old) else {
        return Reply::CONTINUE;
    };
    let directory = shared_memory(broker)?;
    match new.map(name) {
        None => rustix::fs::unlinkat(&directory, old, AtFlags::empty())?,
        Some(new) => rustix::fs::linkat(
            &directory,
            old,
            &directory,
            new.ok_or(Errno::XDEV)?,
            AtFlags::empty(),
        )?,
    }
    Reply::DONE
}

fn name_in(directory: &str, path: &OsString) -> Option<OsString> {
    let path = Path::new(path);
    let name = path
        .file_name()
        .filter(|_| path.parent() == Some(directory.as_ref()));
    name.map(OsString::from)
}

fn shared_memory(broker: &Broker) -> Result<OwnedFd> {
    Dir::HOST.open(
        &broker.scope.shared_memory,
        OFlags::PATH | OFlags::DIRECTORY,
    )
}

fn open_slave(caller: &Caller<'_>, master: u32, flags: OFlags) -> Result<OwnedFd> {
    let pty = pty_of(caller, master).ok_or(Errno::NOTTY)?;
    let flags = (flags & (OFlags::RWMODE | OFlags::NONBLOCK)) | OFlags::NOCTTY;
    let slave = Dir::HOST.open(&format!("/dev/pts/{pty}"), flags)?;
    // While the slave is open its number goes to no other pty, so this one is the caller's.
    match pty_of(caller, master) == Some(pty) && caller.is_waiting() {
        true => Ok(slave),
        false => Err(Errno::IO),
    }
}

fn descriptors(caller: &Caller<'_>) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(format!("/proc/{}/fd", caller.call.thread.as_raw_pid()));
    let entries = entries
        .into_iter()
        .flatten()
        .flatten()
        .take(MOST_DESCRIPTORS);
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The number of the pty whose master the caller has under `descriptor`.
fn pty_of(caller: &Caller<'_>, descriptor: u32) -> Option<u32> {
    let thread = caller.call.thread.as_raw_pid();
    let facts = fs::read_to_string(format!("/proc/{thread}/fdinfo/{descriptor}")).ok()?;
    let number = facts
        .lines()
        .find_map(|line| line.strip_prefix("tty-index:"));
    number?.trim().parse().ok()
}
