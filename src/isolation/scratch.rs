//! Making detached mounts out of host paths, in a mount namespace that still shows the host.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::fs::{CWD, OFlags};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags,
    OpenTreeFlags, fsconfig_create, fsconfig_set_flag, fsconfig_set_string, fsmount, fsopen,
    mount_change, move_mount, open_tree,
};
use rustix::thread::UnshareFlags;

use super::namespace::on_own_thread;
use super::patch::{Patch, directory_mode};
use crate::common::dir::Dir;
use crate::common::error::{Context, Result};
use crate::overlay;
use crate::sys::mount::restrict_tree;

pub const NO_SUID: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID;
pub const PLAIN: MountAttrFlags = NO_SUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
pub const READ_ONLY: MountAttrFlags = PLAIN.union(MountAttrFlags::MOUNT_ATTR_RDONLY);
/// A device can be written through a read-only mount, but its node's mode cannot be changed.
pub const DEVICE: MountAttrFlags = NO_SUID.union(MountAttrFlags::MOUNT_ATTR_RDONLY);

/// A tmpfs for what must be attached somewhere before the kernel will use it: an overlay's
/// layers, and any mount that is to be cloned.
pub struct ScratchMounts<'a> {
    path: PathBuf,
    places: AtomicUsize,
    pub(super) mirrors: Mirrors<'a>,
}

/// Makes a detached mount that shows a host directory, and all beneath it, as the user's.
pub type Mirrors<'a> = &'a (dyn Fn(&Path) -> io::Result<OwnedFd> + Sync);

impl<'a> ScratchMounts<'a> {
    pub const NO_MIRRORS: Mirrors<'static> = &|_| Err(io::ErrorKind::Unsupported.into());

    pub fn with(self, mirrors: Mirrors<'a>) -> Self {
        Self { mirrors, ..self }
    }

    /// Runs `work` in a copy of the host's mounts, in which `path` is covered.
    pub fn on_own_thread<T: Send>(
        path: &Path,
        mirrors: Mirrors<'a>,
        work: impl FnOnce(&Self) -> Result<T> + Send,
    ) -> Result<T> {
        let prepared = || Ok(Self::open_in_copy(path).and_then(|it| work(&it.with(mirrors))));
        on_own_thread(UnshareFlags::NEWNS, prepared).context("cannot prepare a mount")?
    }

    /// The same as `open`, in a copy of the host's mounts. Real root's is still shared with them.
    pub(super) fn open_in_copy(path: &Path) -> Result<Self> {
        let private = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
        mount_change("/", private).context("cannot prepare a mount")?;
        Self::open(path)
    }

    /// Covers `path`, in this mount namespace alone.
    pub fn open(path: &Path) -> Result<Self> {
        tmpfs(0o700)
            .and_then(|mount| attach(&mount, path))
            .context("cannot mount a tmpfs")?;
        Ok(Self {
            path: path.to_owned(),
            places: AtomicUsize::new(0),
            mirrors: Self::NO_MIRRORS,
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
            match overlay::open_layer(host)
                .and_then(|host| overlay::mount_read_only(&layers, &host))
            {
                Ok(mount) => return Ok(mount),
                Err(_) if !patch.is_empty() => return self.rebuild(host, patch),
                Err(_) => {}
            }
        }
        clone_tree(host, READ_ONLY)
    }

    /// An empty directory to write in, but for what `patch` adds.
    pub fn writable(&self, patch: &Patch) -> io::Result<OwnedFd> {
        let mount = tmpfs(0o755)?;
        let place = self.directory()?;
        attach(&mount, &place)?;
        patch.write_additions(&place, &place)?;
        clone_tree(&place, PLAIN)
    }

    pub(super) fn layers(&self, patch: &Patch, host: &Path) -> io::Result<Vec<OwnedFd>> {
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
        bind_entries(host, &copy, Path::new(""), patch)?;
        clone_tree(&copy, READ_ONLY)
    }

    fn directory_like(&self, host: &Path) -> io::Result<PathBuf> {
        let path = self.directory()?;
        if let Some(mode) = directory_mode(host) {
            fs::set_permissions(&path, mode)?;
        }
        Ok(path)
    }

    pub(super) fn directory(&self) -> io::Result<PathBuf> {
        let path = self.place();
        fs::create_dir(&path)?;
        Ok(path)
    }

    fn place(&self) -> PathBuf {
        let number = self.places.fetch_add(1, Relaxed);
        self.path.join(number.to_string())
    }
}

fn bind_entries(host: &Path, copy: &Path, within: &Path, patch: &Patch) -> io::Result<()> {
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
                bind_entries(host, copy, &path, patch)?;
            }
        } else if kind.is_symlink() {
            symlink(fs::read_link(entry.path())?, place)?;
        } else if kind.is_dir() && patch.hidden.iter().any(|hidden| hidden.starts_with(&path)) {
            fs::create_dir(place)?;
            bind_entries(host, copy, &path, patch)?;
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
    new_mount_with(
        kind,
        options.iter().map(|&(key, value)| (key, Some(value))),
        flags,
    )
}

/// The same with options that may have no value.
pub fn new_mount_with<'a>(
    kind: &str,
    options: impl Iterator<Item = (&'a str, Option<&'a str>)>,
    flags: MountAttrFlags,
) -> io::Result<OwnedFd> {
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in options {
        match value {
            Some(value) => fsconfig_set_string(&context, key, value),
            None => fsconfig_set_flag(&context, key),
        }?;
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

/// A copy of an attached mount and those beneath it, as they are.
pub fn clone_whole(mount: OwnedFd) -> io::Result<OwnedFd> {
    clone_mount(mount, OpenTreeFlags::AT_RECURSIVE)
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
