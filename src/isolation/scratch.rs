//! Making detached mounts out of host paths, in a mount namespace that still shows the host.

use std::cell::Cell;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, OFlags};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, fsconfig_create,
    fsconfig_set_string, fsmount, fsopen, move_mount, open_tree,
};

use super::patch::{Patch, directory_mode};
use crate::common::dir::Dir;
use crate::common::error::{Context, Result};
use crate::common::text::show;
use crate::overlay::{self, Layers};
use crate::sys::mount::restrict_tree;

pub const NO_SUID: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID;
pub const PLAIN: MountAttrFlags = NO_SUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
pub const READ_ONLY: MountAttrFlags = PLAIN.union(MountAttrFlags::MOUNT_ATTR_RDONLY);
/// A device can be written through a read-only mount, but its node's mode cannot be changed.
pub const DEVICE: MountAttrFlags = NO_SUID.union(MountAttrFlags::MOUNT_ATTR_RDONLY);

/// A tmpfs for what must be attached somewhere before the kernel will use it: an overlay's
/// layers, and any mount that is to be cloned.
pub struct ScratchMounts {
    path: PathBuf,
    places: Cell<usize>,
}

impl ScratchMounts {
    /// Covers `path`, in this mount namespace alone.
    pub fn open(path: &Path) -> Result<Self> {
        tmpfs(0o700)
            .and_then(|mount| attach(&mount, path))
            .context("cannot mount a tmpfs")?;
        Ok(Self {
            path: path.to_owned(),
            places: Cell::new(0),
        })
    }

    /// Attaches `mount` where no run sees it.
    pub fn hold(&self, mount: &OwnedFd) -> io::Result<()> {
        attach(mount, &self.directory()?)
    }

    pub fn file(&self, contents: &[u8]) -> io::Result<OwnedFd> {
        let path = self.place();
        fs::write(&path, contents)?;
        clone_tree(&path, READ_ONLY)
    }

    pub fn read_only(&self, host: &Path, patch: &Patch, sealed: bool) -> io::Result<OwnedFd> {
        if !patch.is_empty() || sealed {
            let mut layers = self.layers(patch, host)?;
            if layers.is_empty() {
                layers.push(File::open(self.directory_like(host)?)?.into());
            }
            // This fails where mounts lie beneath, as they do in a container's /etc.
            match overlay::mount_read_only(&layers, host) {
                Ok(mount) => return Ok(mount),
                Err(_) if !patch.is_empty() => return self.rebuild(host, patch),
                Err(_) => {}
            }
        }
        clone_tree(host, READ_ONLY)
    }

    pub fn overlay(&self, layers: &Layers, patch: &Patch) -> Result<OwnedFd> {
        let patches = self.layers(patch, &layers.host);
        layers.mount(
            &patches.with_context(|| format!("cannot hide files in {}", show(&layers.host)))?,
        )
    }

    fn layers(&self, patch: &Patch, host: &Path) -> io::Result<Vec<OwnedFd>> {
        let mut layers = Vec::new();
        if !patch.added.is_empty() {
            let layer = self.directory_like(host)?;
            patch.write_additions(&layer, host)?;
            layers.push(File::open(layer)?.into());
        }
        if !patch.hidden.is_empty() {
            let layer = self.directory_like(host)?;
            patch.write_whiteouts(&layer, host)?;
            layers.push(File::open(layer)?.into());
        }
        Ok(layers)
    }

    /// The patched directory without an overlay: a mount for each entry that stays.
    fn rebuild(&self, host: &Path, patch: &Patch) -> io::Result<OwnedFd> {
        let copy = self.directory_like(host)?;
        patch.write_additions(&copy, host)?;
        mirror(host, &copy, Path::new(""), patch)?;
        clone_tree(&copy, READ_ONLY)
    }

    fn directory_like(&self, host: &Path) -> io::Result<PathBuf> {
        let path = self.directory()?;
        if let Some(mode) = directory_mode(host) {
            fs::set_permissions(&path, mode)?;
        }
        Ok(path)
    }

    fn directory(&self) -> io::Result<PathBuf> {
        let path = self.place();
        fs::create_dir(&path)?;
        Ok(path)
    }

    fn place(&self) -> PathBuf {
        let number = self.places.replace(self.places.get() + 1);
        self.path.join(number.to_string())
    }
}

fn mirror(host: &Path, copy: &Path, within: &Path, patch: &Patch) -> io::Result<()> {
    let entries = match fs::read_dir(host.join(within)) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(()),
        other => other?,
    };
    for entry in entries {
        let entry = entry?;
        let (kind, path) = (entry.file_type()?, within.join(entry.file_name()));
        let place = copy.join(&path);
        let added = place.symlink_metadata().ok();
        if patch.hides(&path) {
            continue;
        } else if let Some(added) = added {
            if added.is_dir() && kind.is_dir() {
                mirror(host, copy, &path, patch)?;
            }
        } else if kind.is_symlink() {
            symlink(fs::read_link(entry.path())?, place)?;
        } else if kind.is_dir() && patch.hidden.iter().any(|hidden| hidden.starts_with(&path)) {
            fs::create_dir(place)?;
            mirror(host, copy, &path, patch)?;
        } else if kind.is_dir() || kind.is_file() {
            if kind.is_dir() {
                fs::create_dir(&place)
            } else {
                fs::write(&place, "")
            }?;
            attach(&clone_tree(&entry.path(), READ_ONLY)?, &place)?;
        }
    }
    Ok(())
}

pub fn tmpfs(mode: u32) -> io::Result<OwnedFd> {
    new_mount("tmpfs", &[("mode", &format!("{mode:o}"))], PLAIN)
}

pub fn new_mount(
    kind: &str,
    options: &[(&str, &str)],
    flags: MountAttrFlags,
) -> io::Result<OwnedFd> {
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in options {
        fsconfig_set_string(&context, *key, *value)?;
    }
    fsconfig_create(&context)?;
    Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)?)
}

/// A copy of `path` and the mounts beneath it. Policy has resolved every symlink, so one that
/// shows up now was put there since.
pub fn clone_tree(path: &Path, flags: MountAttrFlags) -> io::Result<OwnedFd> {
    let source = Dir::HOST.open(path, OFlags::PATH)?;
    let tree = clone_mount(source, OpenTreeFlags::AT_RECURSIVE)?;
    restrict_tree(&tree, flags)?;
    Ok(tree)
}

/// A copy of one file or directory of an attached mount, without the mounts beneath it.
pub fn clone_part(mount: impl AsFd, part: &Path) -> io::Result<OwnedFd> {
    let source = Dir::beneath(&mount)
        .on_one_mount()
        .open(&super::tree::relative(part), OFlags::PATH)?;
    clone_mount(source, OpenTreeFlags::empty())
}

fn clone_mount(source: OwnedFd, scope: OpenTreeFlags) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    Ok(open_tree(source, "", flags | scope)?)
}

fn attach(mount: &OwnedFd, place: &Path) -> io::Result<()> {
    Ok(move_mount(
        mount,
        "",
        CWD,
        place,
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
    )?)
}
