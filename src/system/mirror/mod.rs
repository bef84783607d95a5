//! A mirror: a read-only FUSE view of a host directory in which every file is the user's.
//!
//! The kernel refuses an overlay on a directory with mounts beneath it, and cannot copy up a file
//! of another owner. Over a mirror it does both. The server reads with the user's own rights, and
//! no run sees the mirror but through that overlay.

mod filesystem;
mod inodes;
mod source;

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use rustix::process::{Resource, Rlimit, getegid, geteuid, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, UnshareFlags};
use serde::{Deserialize, Serialize};
pub use source::Scope;

use crate::common::channel::{As, Channel, Fd};
use crate::common::error::OrLog;
use crate::common::helper;
use crate::gate;
use crate::isolation::{Mirrors, privileges};
use crate::sys::signal::Mask;

/// A mirror that is mounted, and still needs its server.
#[derive(Serialize, Deserialize)]
pub struct Unserved {
    pub scope: Scope,
    /// The user and group, as the namespace that made the mount numbers them.
    owner: (u32, u32),
    #[serde(with = "As::<Fd>")]
    device: File,
    /// Stays open for as long as the mirror is mounted.
    #[serde(with = "As::<Option<Fd>>")]
    pub lock: Option<File>,
}

/// Returns the detached mount too.
pub fn mount(scope: Scope) -> io::Result<(OwnedFd, Unserved)> {
    let (mount, device) = gate::mount_fuse()?;
    let owner = (geteuid().as_raw(), getegid().as_raw());
    Ok((
        mount,
        Unserved {
            scope,
            owner,
            device,
            lock: None,
        },
    ))
}

impl Unserved {
    /// Starts the server, which ends with the last mount. A run that joins this one may outlive its
    /// supervisor, so the server is a process. The calling thread must see the host's mounts.
    pub fn serve(self) -> io::Result<()> {
        let (_, channel) =
            helper::start_with_channel::<Self, ()>(helper::MIRROR, UnshareFlags::empty())?;
        channel.send(&self)
    }
}

/// Lets `work` have mirrors made, from threads that have left the host's mounts. `mount` mounts one.
pub fn with_server<T>(
    mount: impl Fn(&Path) -> io::Result<(OwnedFd, Unserved)> + Sync,
    work: impl FnOnce(Mirrors<'_>) -> T,
) -> io::Result<T> {
    let (sender, mounted) = mpsc::channel::<Unserved>();
    let serve_all = move || {
        for mirror in mounted {
            mirror.serve().or_log("a mirror has no server");
        }
    };
    std::thread::scope(|threads| {
        std::thread::Builder::new().spawn_scoped(threads, serve_all)?;
        Ok(work(&move |host| {
            let (mount, unserved) = mount(host)?;
            sender
                .send(unserved)
                .map_err(|_| io::ErrorKind::BrokenPipe)?;
            Ok(mount)
        }))
    })
}

impl Scope {
    pub fn of(host: &Path, withheld: &[PathBuf]) -> Self {
        Self {
            root: host.to_owned(),
            withheld: withheld.to_vec(),
            ..Self::default()
        }
    }
}

/// The server's process. If it fails, the device closes and every call fails.
pub fn main() -> io::Result<()> {
    Mask::of(&[]).restore();
    // Real root would otherwise read what its run cannot.
    privileges::keep(CapabilitySet::empty(), CapabilitySet::empty())?;
    let supervisor: Channel<(), Unserved> = helper::channel()?;
    let request = supervisor.receive()?.ok_or(io::ErrorKind::UnexpectedEof)?;
    // A directory in use could not be unmounted.
    std::env::set_current_dir("/")?;
    // It holds every file that the run has open.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    setrlimit(Resource::Nofile, Rlimit { current, maximum })?;
    let mirror = filesystem::Mirror::new(source::Source::open(request.scope)?, request.owner);
    let (everyone, config) = (fuser::SessionACL::All, fuser::Config::default());
    fuser::Session::from_fd(mirror, request.device.into(), everyone, config)?.run()
}
