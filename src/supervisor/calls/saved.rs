//! Letting a run remove or move a saved directory, which is a mount point in its view.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{OFlags, StatxAttributes};
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};

use super::caller::Caller;
use super::messages::Notice;
use crate::common::dir::Dir;
use crate::common::dirs;
use crate::common::error::OrLog;
use crate::common::sync::lock;
use crate::isolation::in_mount_namespace;
use crate::isolation::seccomp::RENAMES;
use crate::policy::{FileGrant, Origin};
use crate::supervisor::session::Session;
use crate::sys::seccomp::Verdict;

/// For a call that removes or renames a directory. `None` unless that is a mount point.
pub fn notice(caller: &Caller<'_>) -> Option<Notice> {
    let (number, [first, second, ..]) = (caller.call.number, caller.call.arguments);
    let (base, path) = match [libc::SYS_unlinkat, RENAMES[0], RENAMES[1]].contains(&number) {
        true => (first, second),
        false => (libc::AT_FDCWD as u64, first),
    };
    let path = PathBuf::from(caller.string_at(path)?);
    let attributes = caller.glance_at(base, &path).ok()?.stx_attributes;
    // The kernel refuses `.` and `..` for other reasons.
    let is_named =
        !path.as_os_str().as_encoded_bytes().ends_with(b"/.") && path.file_name().is_some();
    if !is_named || !attributes.contains(StatxAttributes::MOUNT_ROOT) {
        return None;
    }
    let opened = caller.open_with(base, &path, OFlags::NOFOLLOW | OFlags::DIRECTORY)?;
    Some(Notice::MountPoint {
        call_id: caller.call.id,
        path: caller.path_of(&opened)?.into(),
        is_rename: RENAMES.contains(&number),
    })
}

/// An emptied directory is unmounted, and the kernel then removes its mount point. A rename gets
/// the error on which `mv` copies and removes.
pub fn answer(session: &Session, path: &Path, is_rename: bool) -> Option<Verdict> {
    let namespace = session.mount_namespace().ok()?;
    let open = || Ok(File::from(Dir::HOST.open(path, OFlags::DIRECTORY)?));
    let mount = in_mount_namespace(&namespace, open).ok()?;
    // The run can change where a path leads, and other mounts are walls.
    let identity = |it: std::fs::Metadata| (it.dev(), it.ino());
    let own = mount.metadata().map(identity).ok()?;
    let is_it = |grant: &FileGrant| {
        let stored = grant.host().filter(|_| grant.origin == Origin::SAVED);
        stored.is_some_and(|it| it.metadata().is_ok_and(|it| identity(it) == own))
    };
    let stored = lock(&session.files)
        .iter()
        .find(|it| is_it(it))?
        .host()?
        .to_owned();
    if is_rename {
        return Some(Verdict::Fail(Errno::XDEV));
    } else if dirs::entries(&stored).next().is_some() {
        return Some(Verdict::Fail(Errno::NOTEMPTY));
    }
    let detach = || {
        rustix::process::fchdir(&mount)?;
        Ok(unmount(".", UnmountFlags::DETACH)?)
    };
    in_mount_namespace(&namespace, detach).or_log("a saved directory stays mounted")?;
    lock(&session.files).retain(|it| !is_it(it));
    None
}
