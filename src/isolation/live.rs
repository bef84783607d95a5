//! Adding to the view of a live run, from the supervisor. No handle to the host ever enters it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::granted::Granted;
use super::mounts::make_mount;
use super::namespace::{enter_mount_namespace, in_mount_namespace};
use super::plan::{MountPlan, Source};
use super::scratch::{self, Mirrors, ScratchMounts};
use super::staging::Staging;
use super::tree::{Place, kind_of};
use super::view::{SPARE_TREES, spare_tree, top_level};
use crate::common::channel::{As, Channel, Fd, RawPath};
use crate::common::dir::Dir;
use crate::common::error::{Context, Result, cause};
use crate::common::text::show;
use crate::sys;

/// Mounts that are ready for a live view.
pub struct Additions {
    /// Detached, parents first.
    pub mounts: Vec<Granted>,
    /// The whole of each overlay step, attached in `namespace`, where more of it can be cloned.
    pub overlays: Vec<OwnedFd>,
    pub namespace: Arc<OwnedFd>,
}

impl Additions {
    /// Makes the mounts of `plan`, or of the one staged file `only`. `scratch` is a directory
    /// to cover, out of the host's sight.
    pub fn make(
        plan: &MountPlan,
        staging: Staging,
        scratch: &Path,
        mirrors: Mirrors<'_>,
        only: Option<&Path>,
    ) -> Result<Self> {
        ScratchMounts::on_own_thread(scratch, mirrors, |scratch| {
            let namespace =
                File::open("/proc/thread-self/ns/mnt").context("cannot prepare a mount")?;
            let empty = Self {
                mounts: Vec::new(),
                overlays: Vec::new(),
                namespace: Arc::new(namespace.into()),
            };
            empty.fill(plan, staging, scratch, only)
        })
    }

    /// Once they are attached in the run's `namespace`, copies for another.
    pub fn copy_from(&self, namespace: &OwnedFd) -> Result<Self> {
        let is_topmost = |it: &&Granted| {
            !(self.mounts.iter())
                .any(|above| above.inside != it.inside && it.inside.starts_with(&above.inside))
        };
        let copy = |granted: &Granted| {
            let mount = Arc::new(scratch::clone_whole(granted.mount.try_clone()?)?);
            Ok(Granted {
                mount,
                ..granted.clone()
            })
        };
        let mounts = in_mount_namespace(namespace, || {
            self.mounts.iter().filter(is_topmost).map(copy).collect()
        });
        Ok(Self {
            mounts: mounts.context("cannot copy a mount")?,
            overlays: Vec::new(),
            namespace: self.namespace.clone(),
        })
    }

    fn fill(
        mut self,
        plan: &MountPlan,
        mut staging: Staging,
        scratch: &ScratchMounts,
        only: Option<&Path>,
    ) -> Result<Self> {
        let holder_of_only =
            only.and_then(|only| plan.steps.keys().rfind(|step| only.starts_with(step)));
        for (inside, source) in &plan.steps {
            let Some(mut mount) = make_mount(inside, source, &mut staging, scratch)? else {
                continue;
            };
            let shown = only.unwrap_or(inside);
            if let Source::Overlay { .. } = source {
                let part = shown.strip_prefix(inside).unwrap_or(Path::new(""));
                let clone = scratch
                    .hold(&mount)
                    .and_then(|()| scratch::clone_part(&mount, part));
                let clone = clone.with_context(|| format!("cannot stage {}", show(shown)))?;
                self.overlays.push(std::mem::replace(&mut mount, clone));
            }
            if holder_of_only.is_none_or(|holder| holder == inside) {
                let writable = matches!(source, Source::Overlay { .. } | Source::Write { .. });
                self.mounts.push(Granted {
                    inside: shown.to_owned(),
                    mount: Arc::new(mount),
                    writable,
                });
            }
        }
        Ok(self)
    }

    /// Making a mount point can wait on the gate, so a thread with its own descriptors does it.
    pub fn attach(&self, namespace: impl AsFd) -> Result<()> {
        let attach = || {
            let (thread, socket) = Channel::<Attach, Result<(), String>>::new()?;
            sys::process::spawn_with_own_descriptors(socket, attach_each)?;
            self.mounts.iter().try_for_each(|granted| {
                thread.send(&Attach {
                    namespace: namespace.as_fd().try_clone_to_owned()?,
                    inside: granted.inside.clone(),
                    mount: granted.mount.try_clone()?,
                })?;
                thread
                    .receive()?
                    .ok_or(Errno::PIPE)?
                    .map_err(io::Error::other)
            })
        };
        attach()
        .context("cannot add the path to the run's view")
        .map_err(|error| error.hint("the run may have put something else in its place; grant it when you start the next run"))
    }
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Attach {
    #[serde(with = "As::<Fd>")]
    namespace: OwnedFd,
    #[serde(with = "As::<RawPath>")]
    inside: PathBuf,
    #[serde(with = "As::<Fd>")]
    mount: OwnedFd,
}

fn attach_each(socket: OwnedFd) {
    let requests = Channel::<Result<(), String>, Attach>::from(socket);
    while let Ok(Some(request)) = requests.receive() {
        let _ = requests.send(&attach(&request).map_err(|error| cause(&error)));
    }
}

fn attach(
    Attach {
        namespace,
        inside,
        mount,
    }: &Attach,
) -> io::Result<()> {
    enter_mount_namespace(namespace)?;
    let root = &rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    place_for(root, inside, mount)?.attach(mount)
}

/// Finds or makes the point for `mount` in the view whose root is `root`.
pub(super) fn place_for<'a>(
    root: &OwnedFd,
    inside: &'a Path,
    mount: &OwnedFd,
) -> io::Result<Place<'a>> {
    let make = || {
        let place = Place::make(root, inside)?;
        place.create(kind_of(mount)?).map(|()| place)
    };
    match make() {
        Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => {
            make_mount_point(root, inside, mount)?;
            make()
        }
        other => other,
    }
}

/// The run's root is read-only, so this goes through a writable clone of it.
fn make_mount_point(root: &OwnedFd, inside: &Path, mount: &OwnedFd) -> io::Result<()> {
    let root = scratch::clone_part(root, Path::new(""))?;
    sys::mount::set_read_only(&root, false)?;
    if let Some(tree) = top_level(inside)
        .filter(|tree| *tree != inside)
        .and_then(Path::file_name)
        && rustix::fs::statat(&root, tree, AtFlags::SYMLINK_NOFOLLOW).is_err()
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
        if (0..SPARE_TREES)
            .map(take)
            .all(|taken| taken == Err(Errno::NOENT))
        {
            return Err(io::Error::other(format!(
                "it has room for {SPARE_TREES} new top-level directories"
            )));
        }
    }
    Place::make(&root, inside)?.create(kind_of(mount)?)
}

/// A detached copy of one mount of a run's view. It outlasts the run.
pub fn clone_without_submounts(namespace: &OwnedFd, path: &Path) -> io::Result<OwnedFd> {
    in_mount_namespace(namespace, || {
        let root = File::open("/")?;
        let mount = Dir::beneath(&root).open(&super::tree::relative(path), OFlags::PATH)?;
        scratch::clone_part(mount, Path::new(""))
    })
}
