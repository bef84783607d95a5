//! Working in another mount namespace, which only a thread with its own root can enter.

use std::io;
use std::os::fd::AsFd;

use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use crate::sys;

/// Gives the calling thread the mounts and the root of a run, for good.
pub fn enter_mount_namespace(namespace: impl AsFd) -> io::Result<()> {
    sys::process::separate_thread(UnshareFlags::empty())?;
    Ok(move_into_link_name_space(
        namespace.as_fd(),
        Some(LinkNameSpaceType::Mount),
    )?)
}

/// Runs `work` with the mounts and the root of a run.
pub fn in_mount_namespace<T: Send>(
    namespace: impl AsFd + Sync,
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    let namespace = &namespace;
    on_own_thread(UnshareFlags::empty(), move || {
        enter_mount_namespace(namespace)?;
        work()
    })
}

pub fn on_own_thread<T: Send>(
    namespaces: UnshareFlags,
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, || {
            sys::process::separate_thread(namespaces)?;
            work()
        })?;
        thread
            .join()
            .unwrap_or_else(|_| Err(io::Error::other("its thread failed")))
    })
}
