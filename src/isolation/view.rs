//! Carrying out a plan: a fresh root that holds only what is granted.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags};
use rustix::mount::UnmountFlags;

use super::landlock::{Rights, Rules};
use super::mounts::{Mounts, in_order};
use super::plan::{DEVICES, MountPlan, Source};
use super::proc;
use super::scratch::{self, ScratchMounts};
use super::tree::Place;
use crate::common::error::{Context, Result};
use crate::common::text::show;
use crate::sys;
use crate::sys::mount::set_read_only;

/// Top-level directories in which no later grant can be written to.
const SYSTEM_TREES: [&str; 5] = ["/dev", "/etc", "/proc", "/sys", "/usr"];
/// How many new top-level directories the grants to a live run can bring.
pub const SPARE_TREES: usize = 4;

pub struct View {
    root: OwnedFd,
    pub rules: Rules,
    /// The mount of each overlay step, in order.
    pub overlays: Vec<OwnedFd>,
}

impl View {
    pub fn build(plan: &MountPlan, mounts: Mounts, scratch: &ScratchMounts) -> Result<Self> {
        let root = scratch::tmpfs(0o755)
            .and_then(|root| scratch.hold(&root).map(|()| root))
            .context("cannot make the run's root")?;
        let mut view = Self {
            root,
            rules: Rules::deny_all()?,
            overlays: Vec::new(),
        };
        view.prepare_for_later_grants(plan)?;
        let mut previous: Option<Place<'_>> = None;
        for (inside, source) in in_order(plan) {
            let failure = || format!("cannot put {} in the run's view", show(inside));
            let sibling = previous.take().and_then(|place| place.sibling(inside));
            let place = sibling.map_or_else(|| Place::make(&view.root, inside), Ok).with_context(failure).map_err(|error| {
                error.hint("if an earlier run replaced a directory above it, commit or revert the box first")
            })?;
            let place = previous.insert(place);
            let Some(mount) = mounts.next(inside, source, scratch)? else {
                create(place, source).with_context(failure)?;
                continue;
            };
            place.attach(&mount).with_context(failure)?;
            // A rule takes a question to the gate, and the directory above has one already.
            let has_rule =
                matches!(source, Source::Gate { .. }) && top_level(inside) != Some(inside);
            if let Some(rights) = rights_of(source).filter(|_| !has_rule) {
                view.rules.allow(&mount, rights)?;
            }
            match source {
                Source::Proc => proc::protect_from_owner(&mount, scratch).with_context(failure)?,
                Source::Overlay { .. } => view.overlays.push(mount),
                _ => {}
            }
        }
        Ok(view)
    }

    /// Landlock admits a later mount only beneath a directory that has a rule already. So all of
    /// the view may be read, and each top-level directory may be written as far as its mounts
    /// allow. Spare ones wait under `/proc`, to be renamed when a grant needs another.
    fn prepare_for_later_grants(&mut self, plan: &MountPlan) -> Result<()> {
        self.rules.allow(&self.root, Rights::Read)?;
        let mut trees: Vec<_> = plan
            .steps
            .keys()
            .filter_map(|path| top_level(path))
            .collect();
        trees.dedup();
        trees.retain(|tree| !plan.steps.contains_key(*tree) && !is_system_tree(tree));
        let trees = trees
            .into_iter()
            .filter_map(Path::file_name)
            .map(PathBuf::from);
        let failure = "cannot make the run's top-level directories";
        rustix::fs::mkdirat(&self.root, "proc", Mode::RWXU).context(failure)?;
        for tree in trees.chain((0..SPARE_TREES).map(spare_tree)) {
            let directory =
                rustix::fs::mkdirat(&self.root, &tree, Mode::from(0o755)).and_then(|()| {
                    rustix::fs::openat(
                        &self.root,
                        &tree,
                        OFlags::PATH | OFlags::CLOEXEC,
                        Mode::empty(),
                    )
                });
            self.rules
                .allow(directory.context(failure)?, Rights::Write)?;
        }
        Ok(())
    }

    /// Makes this the root, and lets go of the host's mounts.
    pub fn enter(&self) -> Result<()> {
        let enter = || -> io::Result<()> {
            set_read_only(&self.root, true)?;
            rustix::process::fchdir(&self.root)?;
            rustix::process::pivot_root(".", ".")?;
            Ok(rustix::mount::unmount(".", UnmountFlags::DETACH)?)
        };
        enter().context("cannot enter the run's root")
    }

    /// Lets `/dev/stdout` and its kin open a redirected file again, for what it was opened for.
    /// A device is swapped for the view's own, whose mode not even its owner can change.
    pub fn admit_stream(&mut self, number: usize, stream: BorrowedFd<'_>) -> io::Result<()> {
        let (stat, mode) = (
            rustix::fs::fstat(stream)?,
            rustix::fs::fcntl_getfl(stream)? & OFlags::RWMODE,
        );
        let is_same_device =
            |path: &String| rustix::fs::stat(path).is_ok_and(|own| own.st_rdev == stat.st_rdev);
        if FileType::from_raw_mode(stat.st_mode).is_char_device()
            && let Some(own) = DEVICES
                .iter()
                .map(|name| format!("/dev/{name}"))
                .find(is_same_device)
        {
            let own = rustix::fs::open(own, mode | OFlags::CLOEXEC, Mode::empty())?;
            return sys::replace_streams(std::array::from_fn(|index| index == number), &own);
        }
        self.rules.admit_stream(stream)
    }
}

/// Whether Landlock will admit writes to a mount added at `path`. That takes a rule on the
/// top-level directory above it, which a read-only mount there lacks or has covered.
pub fn can_become_writable(path: &Path, is_read_only_mount: impl Fn(&Path) -> bool) -> bool {
    top_level(path)
        .is_some_and(|tree| tree != path && !is_system_tree(tree) && !is_read_only_mount(tree))
}

fn is_system_tree(tree: &Path) -> bool {
    SYSTEM_TREES.iter().any(|system| tree == *system)
}

pub fn top_level(path: &Path) -> Option<&Path> {
    path.ancestors()
        .find(|above| above.parent() == Some(Path::new("/")))
}

pub fn spare_tree(number: usize) -> PathBuf {
    format!("proc/{number}").into()
}

/// What a mount may be used for beyond reading.
fn rights_of(source: &Source) -> Option<Rights> {
    match source {
        Source::Scratch { .. }
        | Source::Write { .. }
        | Source::Overlay { .. }
        | Source::Gate { .. } => Some(Rights::Write),
        Source::Proc => Some(Rights::Edit),
        Source::Terminals | Source::Device { .. } => Some(Rights::Device),
        Source::Socket { .. } => Some(Rights::Socket),
        _ => None,
    }
}

/// Makes what is no mount.
fn create(place: &Place<'_>, source: &Source) -> io::Result<()> {
    match source {
        Source::Directory => place.create(FileType::Directory),
        Source::Symlink { target } => {
            match rustix::fs::symlinkat(target, &place.parent, place.name) {
                Err(rustix::io::Errno::EXIST) => Ok(()),
                other => Ok(other?),
            }
        }
        Source::File { contents } => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let file = rustix::fs::openat(&place.parent, place.name, flags, Mode::from(0o644))?;
            File::from(file).write_all(contents)
        }
        _ => Ok(()),
    }
}
