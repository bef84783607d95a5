//! Detecting that pending changes were lost in a reboot or a logout. While a box's changes are only in memory,
//! a note under the state directory says so.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::store::notes_dir;
use super::{BoxName, StagedBox, store};
use crate::common::atomic::DRAFT_EXTENSION;
use crate::common::dirs::{self, Dirs, StoreKind};
use crate::common::error::{Error, OrLog, Result};
use crate::common::helper;
use crate::common::machine::this_boot;
use crate::common::text::{age, show};
use crate::common::{clock, stored};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Note {
    version: u32,
    boot: String,
    written: u64,
}

impl StagedBox {
    /// Brings the note up to date. A box on disk is mounted without syncing, so it has one too,
    /// until a sync in the background is done.
    pub fn note_risk(&self) {
        let (path, is_live) = (self.risk_note(), self.is_live());
        if !is_live && self.is_untouched() {
            dirs::remove_if_possible(path);
            return;
        }
        let note = Note {
            version: FORMAT,
            boot: this_boot(),
            written: clock::now(),
        };
        // A fresh file, since replacing one makes some file systems write it out at once.
        dirs::remove_if_possible(&path);
        (path.parent().map_or(Ok(()), dirs::create_private))
            .and_then(|()| stored::write(&path, &note))
            .or_log("a reboot may take the box unnoticed");
        if self.store_kind() == StoreKind::Disk && !is_live {
            helper::start_detached(helper::SYNC, &[self.dir().as_ref(), path.as_ref()])
                .or_log("the box is not synced to disk");
        }
    }

    /// For a live box, which is at risk from its first change on.
    pub fn note_risk_once(&self) {
        if !self.risk_note().exists() {
            self.note_risk();
        }
    }

    /// Drops the box and leaves its note, so that it still counts as lost.
    pub fn discard_as_lost(self) -> Result<()> {
        self.throw_away(self.dir())
    }
}

/// Whether the box had changes in memory, and is gone.
pub fn is_lost(dirs: &Dirs, project: &Path, name: &BoxName) -> bool {
    notes_dir(dirs)
        .join(store::entry_name(project, name))
        .exists()
        && !super::exists(dirs, project, name)
}

/// The project's boxes that have a note, and so may be lost.
pub fn boxes_at_risk(dirs: &Dirs, project: &Path) -> Vec<BoxName> {
    let prefix = format!("{}-", store::key(project));
    let name = |note: fs::DirEntry| {
        note.file_name()
            .to_str()?
            .strip_prefix(&prefix)?
            .parse()
            .ok()
    };
    let is_note = |it: &fs::DirEntry| it.path().extension() != Some(DRAFT_EXTENSION.as_ref());
    let notes = dirs::entries(&notes_dir(dirs)).filter(is_note);
    notes.filter_map(name).collect()
}

/// The process that `note_risk` starts. A note that was written meanwhile stays.
pub fn sync_and_clear(dir: &Path, note: &Path) -> io::Result<()> {
    let written = || fs::metadata(note)?.modified();
    let before = written()?;
    rustix::fs::syncfs(File::open(dir)?)?;
    match written()? == before {
        true => fs::remove_file(note),
        false => Ok(()),
    }
}

/// What became of the changes that `directory` had pending, if they are gone or in doubt. Each
/// loss is reported once.
pub fn take_loss(
    dirs: &Dirs,
    directory: &Path,
    name: &BoxName,
    found: Option<&StagedBox>,
) -> Option<Error> {
    let (project, path) = match found {
        Some(staged) if staged.store_kind() == StoreKind::Memory => return None,
        Some(staged) => (staged.project(), staged.risk_note()),
        None => (directory.ancestors())
            .map(|project| {
                (
                    project,
                    notes_dir(dirs).join(store::entry_name(project, name)),
                )
            })
            .find(|(_, path)| path.exists())?,
    };
    // A note that the crash itself has damaged counts as one from an earlier boot.
    let note = match stored::read::<Note>(&path, FORMAT) {
        Ok(None) => return None,
        other => other.ok().flatten(),
    };
    let has_rebooted = note.as_ref().is_none_or(|note| note.boot != this_boot());
    // The box may exist and be unfound because it is untouched, or be a moment old.
    let exists = found.is_some()
        || StagedBox::open(dirs, project, name).is_ok_and(|staged| staged.is_some());
    if exists && !has_rebooted {
        return None;
    }
    dirs::remove_if_possible(path);
    let of_box = format!("the box {name} of {}", show(project));
    if exists {
        return Some(
            Error::new(format!(
                "the machine stopped before {of_box} was synced: its files may be cut short"
            ))
            .hint("check them with `safebox diff` before you commit"),
        );
    }
    let when = note.map_or_else(String::new, |note| {
        format!(" from {} ago", age(clock::since(note.written)))
    });
    let cause = if has_rebooted {
        "a reboot"
    } else {
        "a logout or a clean-up"
    };
    Some(
        Error::new(format!("{of_box} is gone, and its uncommitted changes{when} are lost: it was in memory, which {cause} cleared"))
            .hint("`safebox audit` lists the runs; `safebox save` or `--store disk` keeps a box on disk"),
    )
}

/// Removes the notes that nobody has come back for.
pub fn forget_old_losses(dirs: &Dirs) {
    const LONG_AGO: Duration = Duration::from_secs(90 * 86_400);
    for note in dirs::entries(&notes_dir(dirs)) {
        let is_old = note
            .metadata()
            .and_then(|it| it.modified())
            .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > LONG_AGO));
        if is_old
            && !dirs
                .memory
                .as_ref()
                .is_some_and(|memory| memory.join(note.file_name()).exists())
        {
            dirs::remove_if_possible(note.path());
        }
    }
}
