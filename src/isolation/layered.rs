//! Overlays on a host directory: on the directory itself where the kernel allows, else on a mirror.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use super::patch::Patch;
use super::scratch::ScratchMounts;
use crate::common::error::{Context, Error, Result};
use crate::common::text::show;
use crate::overlay::{self, Layers, first_mount_beneath, open_layer};

impl ScratchMounts<'_> {
    pub fn overlay(&self, layers: &Layers, patch: &Patch) -> Result<OwnedFd> {
        let host = &layers.host;
        let patches = (self.layers(patch, host))
            .with_context(|| format!("cannot hide files in {}", show(host)))?;
        let refusal = match (!layers.has_other_owners).then(|| layers.mount(&patches)) {
            Some(Err(refusal)) if first_mount_beneath(host).is_some() => Some(refusal),
            Some(other) => return other,
            None => None,
        };
        let Ok(mirror) = self.mirror(host) else {
            // The user's own files can still be staged, if the kernel allows.
            return refusal.map_or_else(|| layers.mount(&patches), Err);
        };
        (layers.mount_over(&mirror, &patches))
            .with_context(|| format!("cannot stage {}", show(host)))
    }

    /// The system layer, to write to. What the project keeps of it lies above `patch`, as it does
    /// in `layered`.
    pub fn system_overlay(&self, layers: &Layers, patch: &Patch) -> Result<OwnedFd> {
        let mirror = self.mirror(&layers.host)?;
        let mount = || {
            let lower = self.layers_above(layers.kept.as_slice(), patch, &layers.host)?;
            Layers {
                kept: None,
                ..layers.clone()
            }
            .mount_over(&mirror, &lower)
        };
        mount().context("cannot mount the system layer")
    }

    /// The system layer's directories at `inside`, read-only.
    pub(super) fn layered(
        &self,
        inside: &Path,
        layers: &[PathBuf],
        host: Option<&Path>,
        patch: &Patch,
    ) -> Result<OwnedFd> {
        let failure = || format!("cannot mount what `sudo` installed over {}", show(inside));
        let over = |lowest: io::Result<OwnedFd>| {
            overlay::mount_read_only(&self.layers_above(layers, patch, inside)?, &lowest?)
        };
        let mounted =
            match host {
                None => over(self.directory().and_then(|empty| open_layer(&empty)))
                    .with_context(failure),
                Some(host) => match over(open_layer(host)) {
                    Err(_) if first_mount_beneath(host).is_some() => (self.mirror(host))
                        .and_then(|mirror| over(Ok(mirror)).with_context(failure)),
                    other => other.with_context(failure),
                },
            };
        mounted.map_err(|error| error.hint("`--no-sudo` runs without what `sudo` installed"))
    }

    fn layers_above(
        &self,
        above: &[PathBuf],
        patch: &Patch,
        host: &Path,
    ) -> io::Result<Vec<OwnedFd>> {
        let mut layers: Vec<_> =
            (above.iter().map(|it| open_layer(it))).collect::<io::Result<_>>()?;
        layers.extend(self.layers(patch, host)?);
        Ok(layers)
    }

    fn mirror(&self, host: &Path) -> Result<OwnedFd> {
        let mirror = (self.mirrors)(host).and_then(|mirror| self.hold(&mirror).map(|()| mirror));
        mirror.map_err(|error| {
            Error::caused(
                format!("cannot use /dev/fuse for a layer on {}", show(host)),
                error,
            )
            .hint("run `safebox doctor` on the host to see how to fix that")
        })
    }
}
