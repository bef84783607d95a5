//! What a box and its project hand on to the next run.

use std::path::{Path, PathBuf};

use super::attempts::Attempt;
use super::kept::Kept;
use super::name::BoxName;
use super::saved::{add_to_list, read_list};
use super::staged_box::{StagedBox, is_empty};
use crate::common::dirs::Dirs;
use crate::common::error::Result;
use crate::policy::{Carried, CarriedAttempt};

/// The paths that were granted. A root may be wider: that of a single file is its directory.
const GRANTED: &str = "granted.json";

pub fn carried(dirs: &Dirs, project: &Path, name: &BoxName, staged: Option<&StagedBox>) -> Carried {
    let kept = Kept::of(dirs, project);
    let attempt = Attempt::of(dirs, project, name).map(|attempt| CarriedAttempt {
        name: attempt.name.to_string(),
        number: attempt.number,
        ports: attempt.ports,
    });
    let mut carried = Carried {
        attempt,
        ..Carried::default()
    };
    if kept.dir().exists() {
        (carried.layered, carried.saved) = (kept.places(), kept.restorable(name, &dirs.home));
    }
    if let Some(staged) = staged {
        carried.layered.extend(staged.cached_places());
        // A run that joins has its own grants.
        if staged.roots().len() > 1 && !staged.is_live() {
            carried.staged = staged.grants_with_changes();
            for root in &staged.roots()[1..] {
                (carried.hidden).extend(root.hidden.iter().map(|path| root.host.join(path)));
            }
        }
    }
    carried
        .layered
        .retain(|place| place != super::caches::SYSTEM_LAYER);
    carried
}

impl StagedBox {
    /// Notes that the user let a run stage this path.
    pub fn note_grant(&self, path: &Path) -> Result<()> {
        add_to_list(&self.dir().join(GRANTED), path)
    }

    fn grants_with_changes(&self) -> Vec<PathBuf> {
        let has_changes = |path: &PathBuf| {
            self.roots()[1..].iter().any(|root| {
                let pending = path
                    .strip_prefix(&root.host)
                    .map(|rest| root.upper.join(rest));
                pending.is_ok_and(|it| it.symlink_metadata().is_ok() && !is_empty(&it))
            })
        };
        let granted = read_list(&self.dir().join(GRANTED)).into_iter();
        granted.filter(has_changes).collect()
    }
}
