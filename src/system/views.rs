//! The view of each sibling: the run's own, with a few mounts on top.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use super::engine;
use super::extent::{self, Contents, Extent};
use super::layer::{self, SystemLayer, relative};
use super::mirror::{self, Scope};
use super::packages::WORK_DIRECTORIES;
use super::program::SYSTEMS_SUDO;
use crate::common::error::{Context, Error, Result};
use crate::isolation::{
    Covers, DEVICE, Entry, MountPlan, PLAIN, Patch, ScratchMounts, Source, clone_part, clone_tree,
};
use crate::overlay::{Layers, SYSTEM_LAYER, StagedBox};
use crate::policy::{DOCKER_SOCKET, Policy};
use crate::sys;

/// Where servers keep their sockets and process ids. A sibling has them to itself.
const RUNTIME_DIRECTORIES: [&str; 3] = ["/run", "/var/run", "/var/lock"];

/// A live run's view.
pub struct RunView<'a> {
    pub plan: &'a MountPlan,
    /// The mounts that were granted since, each with the kind of its mount point.
    pub granted: Vec<(PathBuf, Entry)>,
    pub namespace: &'a OwnedFd,
    /// A directory that may be covered, out of the host's sight.
    pub scratch_mount_point: &'a Path,
}

/// The layer's files in a box, of which one run at a time can have the use.
pub struct Writable {
    layers: Layers,
    lock: File,
}

impl Writable {
    pub fn take(staged: &StagedBox) -> Result<Self> {
        let layers = staged.cache(SYSTEM_LAYER.as_ref())?;
        // It has the mode of `/`, which may allow nobody to write.
        std::fs::set_permissions(
            &layers.upper,
            std::os::unix::fs::PermissionsExt::from_mode(0o755),
        )
        .context("cannot make the system layer")?;
        let lock = File::create(layers.upper.with_file_name("mounted"))
            .context("cannot lock the system layer")?;
        let is_alone = staged.live_runs()?.len() == 1;
        // Alone, it waits only for the kernel to take down what an earlier run has left.
        let locked = if is_alone {
            lock.lock().is_ok()
        } else {
            lock.try_lock().is_ok()
        };
        if !locked {
            return Err(Error::new(
                "another run of this box is using `sudo`, and keeps it until it ends",
            )
            .hint("install it there, or start this run in a box of its own with `--box NAME`"));
        }
        SystemLayer::of(&staged.kept(), Some(staged)).record_host(&layers.upper)?;
        Ok(Self { layers, lock })
    }
}

impl RunView<'_> {
    /// Mounts the layer: read-only in the run's view, and writable in the namespace that it returns.
    pub fn for_sudo(&self, writable: Writable, policy: &Policy) -> Result<(OwnedFd, Extent)> {
        let (extent, patch, from_host) = self.system(policy);
        let scope = Scope {
            root: "/".into(),
            only: from_host
                .iter()
                .map(|path| relative(path).to_owned())
                .collect(),
            withheld: policy.withheld_paths(),
            omits_unreadable: true,
        };
        if scope.only.is_empty() {
            return Err(Error::new("this run has none of the system's directories"));
        }
        let mount_mirror = |_: &Path| {
            let (mount, mut unserved) = mirror::mount(scope.clone())?;
            unserved.lock = Some(writable.lock.try_clone()?);
            Ok((mount, unserved))
        };
        let make = |scratch: &ScratchMounts| {
            let whole = scratch.system_overlay(&writable.layers, &patch)?;
            let parts = || {
                scratch.hold(&whole)?;
                let (mut own, mut runs) = (
                    self.own_copies(&RUNTIME_DIRECTORIES, scratch)?,
                    Covers::default(),
                );
                // A package must be able to remove its directory there.
                own.lifted.retain(|path| {
                    !matches!(self.plan.steps.get(path), Some(Source::Scratch { .. }))
                        || Path::new(DOCKER_SOCKET).starts_with(path)
                });
                for tree in &extent.trees {
                    own.mounts.push((tree.clone(), clone_part(&whole, tree)?));
                    let read_only = clone_part(&whole, tree)?;
                    sys::mount::set_read_only(&read_only, true)?;
                    runs.mounts.push((tree.clone(), read_only));
                }
                // The package of that name must be able to replace its file.
                own.lifted.extend(
                    extent
                        .others
                        .iter()
                        .filter(|it| *it != SYSTEMS_SUDO)
                        .cloned(),
                );
                runs.lifted.clone_from(&extent.others);
                io::Result::Ok((own, runs))
            };
            parts().context("cannot mount the system layer")
        };
        let made = mirror::with_server(mount_mirror, |mirrors| {
            ScratchMounts::on_own_thread(self.scratch_mount_point, mirrors, make)
        });
        let (own, runs) = made.context("cannot start a thread")??;
        let namespace = own
            .put_on_copy_of(self.namespace)
            .and_then(|own| runs.put_on(self.namespace).map(|()| own));
        Ok((
            namespace.context("cannot mount what `sudo` installed in the run")?,
            extent,
        ))
    }

    /// Returns a namespace with what Podman needs. `storage` is the host's directory for it.
    pub fn for_engine(&self, storage: &Path) -> Result<OwnedFd> {
        let failure = "cannot make the container engine's view";
        let make = |scratch: &ScratchMounts| {
            let covers = || {
                // A privileged container wants /sys writable, whatever is in it.
                let mut covers =
                    self.own_copies(&[&RUNTIME_DIRECTORIES[..], &["/sys"]].concat(), scratch)?;
                covers.mounts.extend([
                    (engine::STORAGE.into(), clone_tree(storage, PLAIN)?),
                    (
                        engine::TUN.into(),
                        clone_tree(engine::TUN.as_ref(), DEVICE)?,
                    ),
                    (
                        "/etc/resolv.conf".into(),
                        scratch.file(engine::resolv_conf().as_bytes())?,
                    ),
                    // Finding no cgroups there, Podman does without.
                    (
                        "/sys/fs/cgroup".into(),
                        scratch.writable(&Patch::default())?,
                    ),
                ]);
                io::Result::Ok(covers)
            };
            covers().context(failure)
        };
        let covers = ScratchMounts::on_own_thread(
            self.scratch_mount_point,
            ScratchMounts::NO_MIRRORS,
            make,
        )?;
        covers.put_on_copy_of(self.namespace).context(failure)
    }

    /// What the layer covers, how that differs from the host's `/`, and what it shows of the host.
    fn system(&self, policy: &Policy) -> (Extent, Patch, Vec<PathBuf>) {
        let (mut extent, mut patch, mut from_host) =
            (Extent::default(), Patch::default(), Vec::new());
        for tree in extent::trees(self.plan) {
            let contents = Contents::of(tree, self.plan, &self.granted);
            patch.add(relative(tree), Entry::Directory);
            patch.absorb(relative(tree), &contents.patch);
            extent.trees.push(tree.to_owned());
            extent.others.extend(contents.others);
            from_host.extend(contents.from_host);
        }
        for (record, hidden) in layer::records(policy).filter(|(record, _)| extent.contains(record))
        {
            patch.absorb(relative(record), &hidden);
            from_host.push(record.to_owned());
        }
        for directory in WORK_DIRECTORIES
            .iter()
            .map(Path::new)
            .filter(|it| extent.contains(it))
        {
            if directory.parent().is_some_and(Path::is_dir) {
                patch.add(relative(directory), Entry::Directory);
            }
        }
        (extent, patch, from_host)
    }

    /// A writable stand-in for each directory, with what the view has in it.
    fn own_copies(&self, directories: &[&str], scratch: &ScratchMounts) -> io::Result<Covers> {
        let mut covers = Covers::default();
        for directory in directories.iter().map(Path::new) {
            // Granted, or a symlink.
            if directory
                .ancestors()
                .any(|path| self.plan.steps.contains_key(path))
            {
                continue;
            }
            let contents = Contents::of(directory, self.plan, &self.granted);
            covers
                .mounts
                .push((directory.to_owned(), scratch.writable(&contents.patch)?));
            covers.lifted.extend(contents.others);
        }
        Ok(covers)
    }
}
