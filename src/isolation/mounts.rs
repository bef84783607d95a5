//! Making the detached mount for each step of a plan.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, SyncSender};

use rustix::fs::OFlags;
use rustix::mount::MountAttrFlags;

use super::plan::{MountPlan, Source};
use super::proc;
use super::scratch::{self, DEVICE, NO_SUID, PLAIN, READ_ONLY, ScratchMounts};
use super::staging::Staging;
use super::tree::relative;
use crate::common::dir::Dir;
use crate::common::error::{Context, Error, Result};
use crate::common::text::show;
use crate::common::tree::split;

/// Each is a descriptor.
const MADE_AHEAD: usize = 64;

type Made = Result<Option<OwnedFd>>;

/// Makes most of a view's mounts, while another thread attaches them.
pub struct MountMaker(SyncSender<Made>);

/// That other thread's source of mounts.
pub struct Mounts(Receiver<Made>);

pub fn share_the_making() -> (MountMaker, Mounts) {
    let (sender, receiver) = mpsc::sync_channel(MADE_AHEAD);
    (MountMaker(sender), Mounts(receiver))
}

impl MountMaker {
    /// `gate` is an attached mount that mirrors the host's `/`. A failure is for `Mounts` to report.
    pub fn make(
        self,
        plan: &MountPlan,
        mut staging: Staging,
        scratch: &ScratchMounts,
        gate: Option<OwnedFd>,
    ) {
        let mut gate = gate.map(GateParts::new);
        for (inside, source) in in_order(plan).filter(|(inside, source)| is_makers(inside, source))
        {
            let made = match (source, &mut gate) {
                (Source::Gate { .. }, Some(gate)) => Ok(gate.clone_part(inside).ok()),
                _ => make_mount(inside, source, &mut staging, scratch),
            };
            let has_failed = made.is_err();
            if self.0.send(made).is_err() || has_failed {
                return;
            }
        }
    }
}

impl Mounts {
    /// Call it once for each step, `in_order`.
    pub(super) fn next(&self, inside: &Path, source: &Source, scratch: &ScratchMounts) -> Made {
        match is_makers(inside, source) {
            true => (self.0.recv()).map_err(|_| Error::new("cannot build the run's view"))?,
            false => make_mount(inside, source, &mut Staging::default(), scratch),
        }
    }
}

/// Parents first, and the gate last: nothing lies beneath it, and its server starts meanwhile.
pub(super) fn in_order(plan: &MountPlan) -> impl Iterator<Item = (&Path, &Source)> {
    let steps = |is_gate| {
        let is_wanted = move |(_, it): &(_, &Source)| matches!(it, Source::Gate { .. }) == is_gate;
        plan.steps.iter().filter(is_wanted)
    };
    (steps(false).chain(steps(true))).map(|(inside, source)| (&**inside, source))
}

/// The other thread has time for those up to `/dev`, while the maker's is busy with the network.
fn is_makers(inside: &Path, source: &Source) -> bool {
    let is_after_dev = inside > Path::new("/dev") && !inside.starts_with("/dev");
    is_after_dev || matches!(source, Source::Overlay { .. } | Source::Gate { .. })
}

/// The detached mount for a step, if it is one.
pub(super) fn make_mount(
    inside: &Path,
    source: &Source,
    staging: &mut Staging,
    scratch: &ScratchMounts,
) -> Result<Option<OwnedFd>> {
    let mount = match source {
        Source::Directory | Source::Symlink { .. } | Source::File { .. } | Source::Gate { .. } => {
            return Ok(None);
        }
        Source::Overlay {
            is_cache: false, ..
        } => return staging.take(inside, scratch).map(Some),
        // A cache that cannot be overlaid is still warm.
        Source::Overlay { host, patch, .. } => staging
            .take(inside, scratch)
            .or_else(|_| scratch.read_only(host, patch, false)),
        Source::Layered {
            layers,
            host,
            patch,
        } => {
            return scratch
                .layered(inside, layers, host.as_deref(), patch)
                .map(Some);
        }
        Source::Proc => {
            return proc::mount().map(Some).context("cannot mount /proc");
        }
        Source::Scratch { mode } => scratch::tmpfs(*mode),
        Source::Cover { contents } => scratch.file(contents),
        Source::Terminals => scratch::new_mount(
            "devpts",
            &[("ptmxmode", "0666"), ("mode", "0620")],
            NO_SUID | MountAttrFlags::MOUNT_ATTR_NOEXEC,
        ),
        Source::Read {
            host,
            patch,
            sealed,
        } => scratch.read_only(host, patch, *sealed),
        Source::Write { host } => scratch::clone_tree(host, PLAIN),
        Source::Socket { host } => scratch::clone_tree(host, READ_ONLY),
        Source::Device { host } => scratch::clone_tree(host, DEVICE),
    };
    mount
        .map(Some)
        .with_context(|| format!("cannot mount {}", show(inside)))
}

/// Each name on the way to a part of the gate is a question to its server, so the way is kept.
struct GateParts<'a> {
    mount: OwnedFd,
    last_parent: Option<(&'a Path, OwnedFd)>,
}

impl<'a> GateParts<'a> {
    fn new(mount: OwnedFd) -> Self {
        let last_parent = None;
        Self { mount, last_parent }
    }

    fn clone_part(&mut self, path: &'a Path) -> io::Result<OwnedFd> {
        let (parent, name) = split(path);
        let directory = match self.last_parent.take().filter(|(last, _)| *last == parent) {
            Some((_, directory)) => directory,
            None => Dir::beneath(&self.mount).open(&relative(parent), OFlags::PATH)?,
        };
        let (_, directory) = self.last_parent.insert((parent, directory));
        scratch::clone_part(directory, name.as_ref())
    }
}
