//! Putting a mount over a directory of a live view, while the mounts beneath it stay in sight: in
//! the run's own view, or in a copy of it for a sibling of the run.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::thread::UnshareFlags;

use super::live::place_for;
use super::namespace::{enter_mount_namespace, in_mount_namespace};
use super::proc;
use super::scratch::{self, ScratchMounts};
use super::tree::{Place, relative};
use crate::common::dir::Dir;
use crate::common::error::{Context, Result};
use crate::sys;

/// Detached mounts, and where each goes.
#[derive(Default)]
pub struct Covers {
    pub mounts: Vec<(PathBuf, OwnedFd)>,
    /// The mounts that go back on top. None is beneath another.
    pub lifted: Vec<PathBuf>,
}

impl Covers {
    /// The lifted mounts are moved, not copied, since processes have their directories open.
    pub fn put_on(&self, namespace: impl AsFd + Sync) -> io::Result<()> {
        in_mount_namespace(namespace, || self.attach_all(Ok))
    }

    /// Returns a new mount namespace. What is added to it later also reaches its own copies.
    pub fn put_on_copy_of(&self, namespace: impl AsFd + Sync) -> io::Result<OwnedFd> {
        let proc = File::open("/proc")?;
        in_mount_namespace(namespace, || {
            // In the copy, the root is locked read-only.
            let root = open_root()?;
            (self.mounts.iter())
                .try_for_each(|(inside, mount)| place_for(&root, inside, mount).map(drop))?;
            sys::process::enter_new(UnshareFlags::NEWNS)?;
            self.attach_all(scratch::clone_whole)?;
            mount_change(
                "/",
                MountPropagationFlags::SHARED | MountPropagationFlags::REC,
            )?;
            Ok(rustix::fs::openat(
                &proc,
                "thread-self/ns/mnt",
                OFlags::CLOEXEC,
                Mode::empty(),
            )?)
        })
    }

    fn attach_all(&self, take: fn(OwnedFd) -> io::Result<OwnedFd>) -> io::Result<()> {
        let root = open_root()?;
        for (inside, mount) in &self.mounts {
            let beneath = self.lifted.iter().filter(|path| path.starts_with(inside));
            let lifted = beneath.map(|path| {
                Ok((
                    path,
                    take(Dir::beneath(&root).open(&relative(path), OFlags::PATH)?)?,
                ))
            });
            let lifted: Vec<_> = lifted.collect::<io::Result<_>>()?;
            place_for(&root, inside, mount)?.attach(mount)?;
            (lifted.iter())
                .try_for_each(|(path, mount)| Place::make(&root, path)?.attach(mount))?;
        }
        Ok(())
    }
}

/// Moves a sibling's first process from its own copy of the host's mounts into `namespace`, with
/// a `/proc` that shows the sibling's processes.
pub fn enter_with_own_proc(namespace: impl AsFd, scratch_mount_point: &Path) -> Result<()> {
    let scratch = ScratchMounts::open_in_copy(scratch_mount_point)?;
    let enter = || {
        let proc = proc::mount()?;
        scratch.hold(&proc)?;
        proc::protect_from_owner(&proc, &scratch)?;
        let proc = scratch::clone_whole(proc)?;
        enter_mount_namespace(&namespace)?;
        Place::make(&open_root()?, Path::new("/proc"))?.attach(&proc)
    };
    enter().context("cannot enter the run's view")
}

fn open_root() -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(
        "/",
        OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
    )?)
}
