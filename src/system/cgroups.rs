//! Whether a run that can mount may also have cgroup namespaces.
//!
//! With one it can mount the cgroup that it is in. If the user owns that cgroup, the run could lift
//! its own limits there, or freeze and kill the host's processes beside it.

use std::fs;
use std::io;

use rustix::fs::AtFlags;

use crate::isolation::{PLAIN, new_mount_with};

/// Call it with the power to mount, in the run's cgroup namespace, while the host's mounts show.
/// `joins_own_cgroup` is whether the command will move to one that safebox made.
pub fn namespaces_are_harmless(joins_own_cgroup: bool) -> io::Result<bool> {
    // With this option, the kernel keeps a namespace from writing to the cgroup at its root.
    let mounts = String::from_utf8_lossy(&fs::read("/proc/self/mountinfo")?).into_owned();
    let is_guarded = mounts.lines().any(|line| {
        let (_, file_system) = line.split_once(" - cgroup2 ").unwrap_or_default();
        (file_system.split([' ', ','])).any(|option| option == "nsdelegate")
    });
    for line in fs::read_to_string("/proc/self/cgroup")?.lines() {
        let is_exposed = match line.split(':').nth(1).unwrap_or_default() {
            "" => !is_guarded && (joins_own_cgroup || is_the_users("cgroup2", "")?),
            controllers => is_the_users("cgroup", controllers)?,
        };
        if is_exposed {
            return Ok(false);
        }
    }
    Ok(true)
}

fn is_the_users(kind: &str, controllers: &str) -> io::Result<bool> {
    let options = controllers.split_terminator(',');
    let options = options.map(|it| it.split_once('=').map_or((it, None), |(k, v)| (k, Some(v))));
    let mount = new_mount_with(kind, options, PLAIN)?;
    let may_write = |name| {
        rustix::fs::accessat(&mount, name, rustix::fs::Access::WRITE_OK, AtFlags::EACCESS).is_ok()
    };
    Ok(may_write(".") || may_write("cgroup.procs"))
}
