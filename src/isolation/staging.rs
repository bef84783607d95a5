//! Which overlay backs each staged directory and cache of a plan: a new one, or a live run's.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use super::namespace::in_mount_namespace;
use super::patch::Patch;
use super::plan::{MountPlan, Source};
use super::scratch::{self, ScratchMounts};
use crate::common::channel::{As, Fd, RawPath, Same};
use crate::common::error::{Context, Error, Result};
use crate::common::text::{quote, show};
use crate::overlay::{Layers, LiveMount, RunRecord, StagedBox, marks};

#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Staging {
    /// By upper.
    #[serde(with = "As::<BTreeMap<RawPath, Same>>")]
    overlays: BTreeMap<PathBuf, Overlay>,
    /// By path in the view.
    #[serde(with = "As::<BTreeMap<RawPath, Same>>")]
    parts: BTreeMap<PathBuf, Part>,
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Overlay {
    layers: Layers,
    patch: Patch,
    /// Attached out of sight, once parts of it have been needed.
    #[serde(with = "As::<Option<Fd>>")]
    held: Option<OwnedFd>,
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Part {
    #[serde(with = "As::<RawPath>")]
    upper: PathBuf,
    #[serde(with = "As::<RawPath>")]
    within: PathBuf,
    #[serde(with = "As::<Option<Fd>>")]
    borrowed: Option<OwnedFd>,
}

/// A staged directory or cache in a view.
pub struct Exposure {
    pub host: PathBuf,
    pub is_cache: bool,
    upper: PathBuf,
    part: PathBuf,
    hidden: Vec<PathBuf>,
}

impl Exposure {
    /// `None` for a path of the host's that lies outside this.
    pub fn shows(&self, path: &Path) -> Option<bool> {
        let within = self.part.join(path.strip_prefix(&self.host).ok()?);
        Some(!self.hidden.iter().any(|it| within.starts_with(it)))
    }

    pub fn mounted_at(&self, fd: RawFd, namespace: RawFd) -> LiveMount {
        LiveMount {
            upper: self.upper.clone(),
            part: self.part.clone(),
            hidden: self.hidden.clone(),
            fd,
            namespace,
        }
    }
}

impl Staging {
    /// Adds to the box what `plan` stages. The exposures are in the order of its steps.
    pub fn prepare(
        plan: &MountPlan,
        staged: &mut StagedBox,
        live: &[RunRecord],
    ) -> Result<(Self, Vec<Exposure>)> {
        let (mut staging, mut exposures) = (Self::default(), Vec::new());
        for (inside, source) in &plan.steps {
            let Source::Overlay {
                host,
                patch,
                is_cache,
            } = source
            else {
                continue;
            };
            let layers = match is_cache {
                true => staged.cache(host)?,
                false => stage(staged, host, patch)?,
            };
            let upper = layers.upper.clone();
            let within = relative(host, if *is_cache { host } else { &layers.host });
            let hidden: Vec<PathBuf> = patch.hidden.iter().map(|path| within.join(path)).collect();
            let (borrowed, hidden) = match borrow(live, &layers, &within, &hidden)? {
                Some((mount, hidden_there)) => (Some(mount), hidden_there),
                None => (None, hidden),
            };
            let overlay = staging.overlays.entry(upper.clone()).or_insert(Overlay {
                layers,
                patch: Patch::default(),
                held: None,
            });
            overlay.patch.absorb(&within, patch);
            exposures.push(Exposure {
                host: host.clone(),
                is_cache: *is_cache,
                upper: upper.clone(),
                part: within.clone(),
                hidden,
            });
            staging.parts.insert(
                inside.clone(),
                Part {
                    upper,
                    within,
                    borrowed,
                },
            );
        }
        Ok((staging, exposures))
    }

    /// Puts a mirror beneath each staged directory that `has_other_owners`.
    pub fn mirror_where(&mut self, has_other_owners: impl Fn(&Path) -> bool) {
        for Overlay { layers, .. } in self.overlays.values_mut() {
            layers.has_other_owners = has_other_owners(&layers.host);
        }
    }

    /// The detached mount for the step at `inside`.
    pub(super) fn take(&mut self, inside: &Path, scratch: &ScratchMounts) -> Result<OwnedFd> {
        let failure = || format!("cannot stage {}", show(inside));
        let unplanned = || Error::new(failure());
        let part = self.parts.remove(inside).ok_or_else(unplanned)?;
        if let Some(borrowed) = part.borrowed {
            return Ok(borrowed);
        }
        let overlay = self.overlays.get_mut(&part.upper).ok_or_else(unplanned)?;
        let whole = match &mut overlay.held {
            Some(held) => held,
            unmounted => {
                let whole = scratch.overlay(&overlay.layers, &overlay.patch)?;
                if part.within == Path::new("")
                    && self.parts.values().all(|other| other.upper != part.upper)
                {
                    return Ok(whole);
                }
                scratch.hold(&whole).with_context(failure)?;
                unmounted.insert(whole)
            }
        };
        scratch::clone_part(whole, &part.within)
            .with_context(failure)
            .map_err(|error| {
                error.hint("an earlier run removed or replaced it: commit or revert the box first")
            })
    }
}

fn stage(staged: &mut StagedBox, host: &Path, patch: &Patch) -> Result<Layers> {
    let hidden_before = |path: &Path| {
        let mut roots = staged.roots().iter();
        roots.any(|root| {
            root.hidden
                .iter()
                .any(|hidden| root.host.join(hidden) == path)
        })
    };
    let hidden: Vec<_> = patch.hidden.iter().map(|path| host.join(path)).collect();
    let hidden_before: Vec<bool> = hidden.iter().map(|path| hidden_before(path)).collect();
    // Only a directory can be staged. Of a file's directory, that file alone is then shown.
    let host = host.parent().filter(|_| !host.is_dir()).unwrap_or(host);
    let root = staged.stage(host, &[])?;
    for (path, hidden_before) in hidden.iter().zip(hidden_before) {
        let pending = root.upper.join(relative(path, &root.host));
        if may_hold_hosts_bytes(&pending, hidden_before) {
            let (flag, quoted) = (staged.name().flag(), quote(path));
            let hint = match hidden_before {
                // No commit would replace it.
                true => format!(
                    "copy what you need from `safebox diff{flag} {quoted}`, then `safebox revert{flag} {quoted}`"
                ),
                false => format!(
                    "`safebox commit{flag} {quoted}` or `safebox revert{flag} {quoted}` first"
                ),
            };
            let problem = format!("cannot hide {}: the box has a version of it", show(path));
            return Err(Error::new(problem).hint(hint));
        }
    }
    let root = staged.stage(host, &patch.hidden)?;
    Ok(staged.layers_of(&root))
}

/// Hiding happens beneath the upper. What a run made in place of a hidden file is its own, but
/// what one copied up while it could see the file is not.
fn may_hold_hosts_bytes(pending: &Path, hidden_before: bool) -> bool {
    let is_present = pending
        .symlink_metadata()
        .is_ok_and(|it| !it.file_type().is_char_device());
    is_present && (!hidden_before || marks::has_origin_at(pending))
}

/// A clone of what a live run has mounted, with what is hidden in it, if one has this overlay.
fn borrow(
    live: &[RunRecord],
    layers: &Layers,
    part: &Path,
    hidden: &[PathBuf],
) -> Result<Option<(OwnedFd, Vec<PathBuf>)>> {
    let mounts = live
        .iter()
        .flat_map(|run| run.mounts.iter().map(move |mount| (run, mount)));
    let mut mounts = mounts
        .filter(|(_, mount)| mount.upper == layers.upper)
        .peekable();
    if mounts.peek().is_none() {
        return Ok(None);
    }
    let in_the_way = |cause: String| {
        Error::live(format!(
            "cannot share {} with the live run: {cause}",
            show(layers.host.join(part))
        ))
        .hint("let it finish, or use another box with `--box NAME`")
    };
    let (run, mount) = mounts
        .find(|(_, mount)| part.starts_with(&mount.part))
        .ok_or_else(|| in_the_way("it has only a part of that directory".into()))?;
    let is_hidden_there =
        |path: &&PathBuf| mount.hidden.iter().any(|there| path.starts_with(there));
    if let Some(shown) = hidden.iter().find(|path| !is_hidden_there(path)) {
        return Err(in_the_way(format!("it does not hide {}", show(shown))));
    }
    let clone = || {
        let namespace = File::open(run.proc_path(&format!("fd/{}", mount.namespace)))?;
        let path = run.proc_path(&format!("fd/{}", mount.fd));
        let theirs = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        in_mount_namespace(&namespace, || {
            scratch::clone_part(&theirs, &relative(part, &mount.part))
        })
    };
    match clone() {
        Ok(clone) => Ok(Some((clone, mount.hidden.clone()))),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Err(Error::live(
            "the run that this one was joining has just been killed",
        )
        .hint("try again")),
        Err(error) => Err(in_the_way(crate::common::error::cause(&error))),
    }
}

fn relative(path: &Path, base: &Path) -> PathBuf {
    path.strip_prefix(base).unwrap_or(path).to_owned()
}
