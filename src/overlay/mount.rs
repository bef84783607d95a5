//! Mounting an overlay. Layers are named by descriptor, since an option string cannot carry
//! every path.

use std::fs;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, FsPickFlags, MountAttrFlags, fsconfig_create, fsconfig_reconfigure,
    fsconfig_set_flag, fsconfig_set_string, fsmount, fsopen, fspick,
};

use super::mount_table;
use crate::common::channel::{As, RawPath};
use crate::common::dir::Dir;
use crate::common::error::{Error, Result, cause};
use crate::common::text::show;
use crate::sys::link_to;

/// A host directory, and where a box keeps its changes.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Layers {
    #[serde(with = "As::<RawPath>")]
    pub host: PathBuf,
    /// What the project keeps of a cache, just above the host's.
    #[serde(with = "As::<Option<RawPath>>")]
    pub kept: Option<PathBuf>,
    #[serde(with = "As::<RawPath>")]
    pub upper: PathBuf,
    /// On disk, so that a run would otherwise end by syncing the whole file system.
    pub volatile: bool,
    /// Whether the host has files that the kernel could not copy up, so that it needs a mirror.
    pub has_other_owners: bool,
}

impl Layers {
    /// A detached mount, with `patches` between the host and the upper, topmost first.
    pub fn mount(&self, patches: &[OwnedFd]) -> Result<OwnedFd> {
        (open(&self.host).and_then(|host| self.mount_over(&host, patches)))
            .map_err(|error| self.explain(&error))
    }

    /// The same with `host` in place of the host's directory.
    pub fn mount_over(&self, host: &OwnedFd, patches: &[OwnedFd]) -> io::Result<OwnedFd> {
        // A volatile mount leaves a mark in its work directory that blocks the next.
        let work = self.upper.with_file_name("work");
        if let Err(error) = fs::create_dir(&work) {
            super::remove_tree(&work).map_err(|_| error)?;
            fs::create_dir(&work)?;
        }
        let (upper, work) = (open(&self.upper)?, open(&work)?);
        let kept = self.kept.as_deref().map(open).transpose()?;
        let context = begin(patches.iter().chain(&kept), host.as_fd())?;
        fsconfig_set_string(&context, "upperdir", link_to(&upper))?;
        fsconfig_set_string(&context, "workdir", link_to(&work))?;
        if self.volatile {
            fsconfig_set_flag(&context, "volatile")?;
        }
        let mount = finish(&context, MountAttrFlags::empty())?;
        // With no room for its own files, the kernel mounts it read-only and reports success.
        if rustix::fs::fstatvfs(&mount)?
            .f_flag
            .contains(rustix::fs::StatVfsMountFlags::RDONLY)
        {
            return Err(rustix::io::Errno::NOSPC.into());
        }
        Ok(mount)
    }

    fn explain(&self, error: &io::Error) -> Error {
        let refusal = |cause| Error::new(format!("cannot stage {}: {cause}", show(&self.host)));
        if let Some(beneath) = mount_table::first_beneath(&self.host) {
            return refusal(format!("{} is a separate mount", show(beneath))).hint(
                "a directory with mounts beneath it needs /dev/fuse: `safebox doctor` says how to get it; or unmount it, or start from a subdirectory",
            );
        }
        refusal(cause(error))
    }
}

/// A detached, read-only overlay of `host` beneath one or more `patches`.
pub fn mount_read_only(patches: &[OwnedFd], host: &OwnedFd) -> io::Result<OwnedFd> {
    finish(
        &begin(patches, host.as_fd())?,
        MountAttrFlags::MOUNT_ATTR_RDONLY,
    )
}

/// Makes an overlay forget the entries that it has cached, so that the host's edits show.
pub fn refresh(mount: impl AsFd) -> io::Result<()> {
    let flags = FsPickFlags::FSPICK_CLOEXEC | FsPickFlags::FSPICK_EMPTY_PATH;
    Ok(fsconfig_reconfigure(fspick(mount, "", flags)?)?)
}

fn begin<'a>(
    patches: impl IntoIterator<Item = &'a OwnedFd>,
    host: BorrowedFd<'a>,
) -> io::Result<OwnedFd> {
    let context = fsopen("overlay", FsOpenFlags::FSOPEN_CLOEXEC)?;
    let layers = patches.into_iter().map(AsFd::as_fd).chain([host]);
    let lowers: Vec<String> = layers.map(link_to).collect();
    fsconfig_set_flag(&context, "userxattr")?;
    fsconfig_set_string(&context, "index", "off")?;
    fsconfig_set_string(&context, "lowerdir", lowers.join(":"))?;
    Ok(context)
}

fn finish(context: &OwnedFd, flags: MountAttrFlags) -> io::Result<OwnedFd> {
    fsconfig_create(context)?;
    let flags = flags | MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
    Ok(fsmount(context, FsMountFlags::FSMOUNT_CLOEXEC, flags)?)
}

pub fn open(directory: &Path) -> io::Result<OwnedFd> {
    Ok(Dir::HOST.open(directory, OFlags::PATH | OFlags::DIRECTORY)?)
}
