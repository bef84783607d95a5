//! Adding to the view of a live run, from the supervisor. No handle to the host ever enters it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use super::plan::{Plan, Source};
use super::staging::Staging;
use super::tree::{Place, kind_of};
use super::view::{SPARE_TREES, make_mount, spare_tree, top_level};
use super::workshop::{self, Workshop};
use crate::error::{Context, Error, Result};
use crate::sys;
use crate::text::{quote, show};

/// A mount that is ready for a live view.
pub struct Addition {
    pub inside: PathBuf,
    pub mount: OwnedFd,
    pub is_overlay: bool,
}

impl Addition {
    /// Makes the mounts of `plan`, parents first, using `workshop` as a mount point out of the
    /// host's sight.
    pub fn make(plan: &Plan, mut staging: Staging, workshop: &Path) -> Result<Vec<Self>> {
        let mut make = || {
            let workshop = Workshop::open(workshop)?;
            let mut additions = Vec::new();
            for (inside, source) in &plan.steps {
                let is_overlay = matches!(source, Source::Overlay { .. });
                if is_overlay && top_level(inside) == Some(inside) {
                    return Err(Error::new(format!(
                        "cannot let a live run write to all of {}",
                        show(inside)
                    ))
                    .hint(format!(
                        "name a directory within it, or start again with `--allow {}`",
                        quote(inside)
                    )));
                }
                let mount = make_mount(inside, source, &mut staging, &workshop)?;
                additions.extend(mount.map(|mount| Self {
                    inside: inside.clone(),
                    mount,
                    is_overlay,
                }));
            }
            Ok(additions)
        };
        on_own_thread(UnshareFlags::NEWNS, || {
            mount_change(
                "/",
                MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
            )?;
            Ok(make())
        })
        .context("cannot prepare a mount")?
    }

    pub fn attach(&self, namespace: impl AsFd + Sync) -> Result<()> {
        in_mount_namespace(namespace, || {
            let root = rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            let attach = || Place::make(&root, &self.inside)?.attach(&self.mount);
            match attach() {
                Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => {
                    self.make_mount_point(&root)?;
                    attach()
                }
                other => other,
            }
        })
        .with_context(|| format!("cannot add {} to the run's view", show(&self.inside)))
    }

    /// The run's root is read-only, so this goes through a writable clone of it.
    fn make_mount_point(&self, root: &OwnedFd) -> io::Result<()> {
        let root = workshop::clone_part(root, Path::new(""))?;
        sys::mount::set_read_only(&root, false)?;
        if let Some(tree) = top_level(&self.inside)
            .filter(|tree| *tree != self.inside)
            .and_then(Path::file_name)
        {
            let take = |spare| {
                rustix::fs::renameat_with(
                    &root,
                    spare_tree(spare),
                    &root,
                    tree,
                    RenameFlags::NOREPLACE,
                )
            };
            let is_there =
                rustix::fs::statat(&root, tree, rustix::fs::AtFlags::SYMLINK_NOFOLLOW).is_ok();
            if !is_there
                && (0..SPARE_TREES)
                    .map(take)
                    .all(|taken| taken == Err(Errno::NOENT))
            {
                return Err(io::Error::other(format!(
                    "a live run takes grants in at most {SPARE_TREES} new top-level directories"
                )));
            }
        }
        Place::make(&root, &self.inside)?.create(kind_of(&self.mount)?)
    }
}

/// Runs `work` with the mounts and the root of a run.
pub fn in_mount_namespace<T: Send>(
    namespace: impl AsFd + Sync,
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    let namespace = &namespace;
    on_own_thread(UnshareFlags::empty(), move || {
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount))?;
        work()
    })
}

fn on_own_thread<T: Send>(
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
