//! A box's caches and installations, which no commit puts on the host.

use std::fs;
use std::path::{Path, PathBuf};

use super::kept::{self, Kept, PLACE};
use super::mount::Layers;
use super::staged_box::{StagedBox, create_upper, is_empty};
use super::store;
use crate::common::dirs;
use crate::common::error::Result;

/// The place under which the system layer is kept. It is no toolchain's, and has its own mounts.
pub const SYSTEM_LAYER: &str = "/";

/// What a commit moves from the box to the project.
pub struct Cache {
    /// Holds the upper, and the note that names its place.
    pub dir: PathBuf,
    pub upper: PathBuf,
    pub kept: PathBuf,
}

impl StagedBox {
    /// The layers of the cache at `place`, which the host need not have.
    pub fn cache(&self, place: &Path) -> Result<Layers> {
        let upper = self.cache_upper(place);
        let (kept, is_on_host) = (self.kept().layer(place), place.is_dir());
        if !upper.exists() {
            match is_on_host {
                true => create_upper(&upper, place)?,
                false => dirs::create_private(&upper)?,
            }
        }
        let kept = kept.is_dir().then_some(kept);
        if is_on_host {
            let layers = self.layers(place, upper);
            return Ok(Layers { kept, ..layers });
        }
        // An overlay needs a lower layer.
        let lowest = kept.unwrap_or_else(|| upper.with_file_name("empty"));
        dirs::create_private(&lowest)?;
        Ok(self.layers(&lowest, upper))
    }

    /// It need not exist.
    pub fn cache_upper(&self, place: &Path) -> PathBuf {
        self.dir()
            .join(format!("caches/{}/upper", store::key(place)))
    }

    /// Records where a cache belongs, if a run has written to it.
    pub fn name_cache(&self, place: &Path) -> Result<()> {
        let upper = self.cache_upper(place);
        match upper.exists() && !is_empty(&upper) {
            true => kept::label(&upper.with_file_name(PLACE), place),
            false => Ok(()),
        }
    }

    /// The places of the named caches that hold something.
    pub fn cached_places(&self) -> Vec<PathBuf> {
        let named = kept::labelled(&self.dir().join("caches"), PLACE).into_iter();
        let filled = named.filter(|(_, dir)| !is_empty(&dir.join("upper")));
        filled.map(|(place, _)| place).collect()
    }

    /// Every cache that holds something.
    pub fn filled_caches(&self) -> impl Iterator<Item = Cache> + use<> {
        let kept = self.kept();
        let caches = dirs::entries(&self.dir().join("caches")).map(move |entry| Cache {
            dir: entry.path(),
            upper: entry.path().join("upper"),
            kept: kept.layer_of_key(entry.file_name().as_ref()),
        });
        caches.filter(|cache| cache.upper.exists() && !is_empty(&cache.upper))
    }

    /// Whether the box holds anything that a whole revert would drop, besides changes.
    pub fn has_cache_contents(&self) -> bool {
        self.filled_caches().next().is_some() || !self.newly_saved().is_empty()
    }

    pub fn kept(&self) -> Kept {
        Kept::within(&self.store().kept, self.project())
    }
}

impl Cache {
    /// Gives the project's layer the name that the box's has.
    pub fn pass_name_on(&self) -> std::io::Result<()> {
        match fs::copy(self.dir.join(PLACE), self.kept.with_file_name(PLACE)) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
            other => other.map(drop),
        }
    }
}
