//! Commands in a mount namespace that a test has prepared.

use std::ffi::OsStr;
use std::process::Command;

use super::{World, ids, is_root};

/// Many machines keep /dev/fuse for root, so the namespace gets a node of its own.
pub const OWN_FUSE_NODE: &str = "mount -t tmpfs none /mnt; mknod -m 666 /mnt/fuse c 10 229
    mount --bind /mnt/fuse /dev/fuse; umount /mnt";

impl World {
    /// `program` as the test user, once the shell script `prepare` has run with the power to mount.
    pub fn command_after_mounting(&self, prepare: &str, program: impl AsRef<OsStr>) -> Command {
        let (uid, gid) = ids();
        let (namespaces, become_user) = match is_root() {
            true => (
                "-m",
                format!("setpriv --reuid {uid} --regid {gid} --clear-groups"),
            ),
            false => (
                "-Urm",
                format!("unshare --map-user {uid} --map-group {gid}"),
            ),
        };
        let mut command = self.command_as_caller("unshare");
        let script = format!("{prepare}\nexec {become_user} \"$@\"");
        command
            .args([namespaces, "bash", "-ec", &script, "bash"])
            .arg(program);
        command
    }

    /// `program` where the test user can open /dev/fuse.
    pub fn command_with_fuse(&self, program: impl AsRef<OsStr>) -> Command {
        match is_root() {
            true => self.command_after_mounting(OWN_FUSE_NODE, program),
            false => self.command(program),
        }
    }
}
