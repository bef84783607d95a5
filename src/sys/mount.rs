//! The one mount call that rustix lacks.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use rustix::mount::MountAttrFlags;

use super::checked;

/// Restricts a mount and all beneath it, and cuts them off from mounts that the host makes later.
pub fn restrict_tree(mount: impl AsFd, flags: MountAttrFlags) -> io::Result<()> {
    set_attributes(mount, libc::AT_RECURSIVE, flags, MountAttrFlags::empty())
}

/// Changes one mount, and none of those beneath it.
pub fn set_read_only(mount: impl AsFd, read_only: bool) -> io::Result<()> {
    let (flag, none) = (MountAttrFlags::MOUNT_ATTR_RDONLY, MountAttrFlags::empty());
    let (set, clear) = if read_only {
        (flag, none)
    } else {
        (none, flag)
    };
    set_attributes(mount, 0, set, clear)
}

fn set_attributes(
    mount: impl AsFd,
    scope: libc::c_int,
    set: MountAttrFlags,
    clear: MountAttrFlags,
) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: set.bits().into(),
        attr_clr: clear.bits().into(),
        propagation: libc::MS_PRIVATE,
        userns_fd: 0,
    };
    // SAFETY: the kernel only reads the empty path, and as much of `attributes` as its size.
    checked(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_fd().as_raw_fd(),
            c"".as_ptr(),
            libc::AT_EMPTY_PATH | scope,
            &attributes,
            size_of_val(&attributes),
        )
    })
    .map(drop)
}
