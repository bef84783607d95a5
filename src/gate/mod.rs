//! The gate: a FUSE file system in place of ungranted host paths, through which a run asks.
//!
//! Until a path is granted, the gate shows only its metadata. A grant is a mount over the gate,
//! which then has no part in it. The exception is a call that had reached the gate already, or
//! starts from a descriptor that did: the gate completes it through the granted mount.

mod entries;
pub mod files;
mod filesystem;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod handles;
pub mod nodes;
mod passage;
pub mod replies;

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use entries::add_to;
pub use passage::Gate;
use rustix::fs::Access;

use crate::common::error::{Error, cause};
use crate::isolation::{Granted, PLAIN, ScratchMounts, new_mount};
use crate::questions::{FileAccess, Waiter};

const DEVICE: &str = "/dev/fuse";

/// Decides which calls the gate allows.
pub trait Authorizer: Send + Sync {
    /// Whether the run may learn that a host path exists.
    fn may_offer(&self, path: &Path) -> bool;
    fn granted(&self, path: &Path) -> Option<Granted>;
    /// Must not wait for the answer. `pid` is as the run has it.
    fn ask(&self, pid: u32, path: PathBuf, access: FileAccess, waiter: Waiter);
}

pub fn probe() -> io::Result<()> {
    Ok(rustix::fs::access(
        DEVICE,
        Access::READ_OK | Access::WRITE_OK,
    )?)
}

pub fn is_off(why: &io::Error) -> Error {
    Error::new(format!(
        "file questions are off: cannot use {DEVICE}: {}",
        cause(why)
    ))
    .hint("ungranted files are absent; `safebox allow PATH` still grants one to a live run")
}

/// A mount that mirrors the host's `/`, and the device that serves it. The kernel wants both
/// made in one user namespace.
pub fn mount(scratch: &ScratchMounts) -> io::Result<(OwnedFd, File)> {
    let (mount, device) = mount_fuse()?;
    scratch.hold(&mount)?;
    Ok((mount, device))
}

/// A detached FUSE mount for the user alone, and its device.
pub fn mount_fuse() -> io::Result<(OwnedFd, File)> {
    let device = File::options().read(true).write(true).open(DEVICE)?;
    let options = [
        ("fd", &*device.as_raw_fd().to_string()),
        ("rootmode", "40000"),
        ("user_id", &rustix::process::geteuid().as_raw().to_string()),
        ("group_id", &rustix::process::getegid().as_raw().to_string()),
    ];
    Ok((new_mount("fuse", &options, PLAIN)?, device))
}

/// Serves until the last mount is gone. If it fails, the device closes and every call fails.
pub fn serve(gate: Arc<Gate>, device: OwnedFd) -> io::Result<()> {
    fuser::Session::from_fd(
        filesystem::Served(gate),
        device,
        fuser::SessionACL::All,
        fuser::Config::default(),
    )?
    .run()
}
