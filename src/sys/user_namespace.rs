//! User namespaces that map one id.

use std::io;

use rustix::process::{Gid, Uid, getegid, geteuid};
use rustix::thread::{CapabilitySet, UnshareFlags};

use super::id_maps::IdMaps;

/// Gives this process every capability over the user's own files, whatever their modes, by
/// entering a user namespace that maps the user alone. Fails once a thread has been started.
pub fn gain_owner_access() -> io::Result<()> {
    let needed = CapabilitySet::SYS_ADMIN | CapabilitySet::DAC_OVERRIDE;
    if rustix::thread::capabilities(None)?
        .effective
        .contains(needed)
    {
        return Ok(());
    }
    // A process cannot leave a namespace that it was allowed to make and not to map, as on Ubuntu.
    super::process::try_user_namespace()?;
    enter_user_namespace()
}

/// The same for real root too, who gives up all power over other users' files.
pub fn enter_user_namespace() -> io::Result<()> {
    let ids = (geteuid(), getegid());
    super::process::enter_new(UnshareFlags::NEWUSER)?;
    map_ids(ids, ids)
}

/// Maps one user and group into the user namespace that this process has just entered.
pub fn map_ids(inside: (Uid, Gid), outside: (Uid, Gid)) -> io::Result<()> {
    IdMaps::new(inside, outside).write()
}
