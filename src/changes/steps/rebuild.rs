//! Boxes that are made from steps: a fork, and a box that was lost in a reboot.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::frozen;
use super::lifecycle::{discard_if_unused, record_idle};
use super::log::{Cause, Entry, Label, Log};
use super::names::{StepName, names};
use super::recorder::{Recorder, set_token};
use super::rewind::{RewindRequest, Rewound, Target, rewind_idle, stage_roots, write_idle};
use super::walk::Dirty;
use crate::changes::base::runs::Runs;
use crate::changes::base::version::BaseContents;
use crate::changes::copy::copy_tree;
use crate::changes::sync::{LeftKind, Summary};
use crate::common::dirs::Dirs;
use crate::common::error::{Context, Error, Result};
use crate::common::report::Reporter;
use crate::common::text::show;
use crate::common::tree::{FileKind, Time};
use crate::overlay::{BoxName, StagedBox, remove_tree, steps_dir};

/// Makes the box `name` from `source`, as that was at a step or is now.
pub fn fork(
    dirs: &Dirs,
    source: StagedBox,
    name: &BoxName,
    at: Option<&StepName>,
    reporter: &dyn Reporter,
) -> Result<Rewound> {
    let project = source.project().to_owned();
    let mut log = record_idle(&source, None)?.log;
    let step = at.map(|step| step.find(&log)).transpose()?;
    let exists = || {
        Error::new(format!("there is already a box named {name}")).hint(format!(
            "choose another name, or drop it with `safebox revert{}`",
            name.flag()
        ))
    };
    if name == source.name() || crate::overlay::exists(dirs, &project, name) {
        return Err(exists());
    }
    let mut copy =
        StagedBox::open_or_create(dirs, &project, name, Some(source.store_kind()), reporter)?;
    if copy.is_live() || !copy.is_untouched() {
        return Err(exists());
    }
    let directory = copy.steps_dir();
    let mut build = || {
        let progress = reporter.progress("copying", None);
        copy.copy_from(&source, |from, to| copy_tree(from, to, &*progress))?;
        drop(progress);
        crate::changes::keep::copy_saved(dirs, source.name(), &copy, reporter)?;
        remove_tree(&directory).with_context(|| format!("cannot remove {}", show(&directory)))?;
        log.rewrite(&directory, log.steps.clone())
    };
    if let Err(error) = build() {
        return copy.drop_newly_saved().and(copy.discard()).and(Err(error));
    }
    discard_if_unused(source)?;
    let mut rewound = Rewound {
        to: log.last_id,
        ..Rewound::default()
    };
    let mut runs = Runs::load(&copy)?;
    crate::changes::tidy::tidy(&copy, &mut runs)?;
    record_idle(&copy, Some(Label::new(Cause::Work, "unrecorded changes")))?;
    if let Some((id, _)) = step {
        let step = StepName::Id(id);
        rewound = rewind_idle(
            &mut copy,
            &RewindRequest {
                step,
                paths: Vec::new(),
            },
        )?;
    }
    copy.note_risk();
    Ok(rewound)
}

pub struct Restored {
    /// When its last step was made.
    pub time: Time,
    pub rewound: Rewound,
    /// Whether it does not follow the host, and yet has the host's edits up to now.
    pub has_lost_snapshot: bool,
}

/// Makes a box again from its last step, if it was in memory and that was cleared.
pub fn restore_lost(
    dirs: &Dirs,
    project: &Path,
    name: &BoxName,
    reporter: &dyn Reporter,
) -> Result<Option<Restored>> {
    let log = Log::load(&steps_dir(dirs, project, name))?;
    if log.changed.is_empty() && names(&log.directory)?.is_empty() {
        return Ok(None);
    }
    let mut staged = StagedBox::open_or_create(dirs, project, name, None, reporter)?;
    // Another command may have been quicker.
    if staged.is_live() || !staged.is_untouched() {
        return Ok(None);
    }
    let mut restore = || {
        stage_roots(&mut staged, &log)?;
        staged.set_follows(log.shape.follows)?;
        let has_lost_snapshot = !log.shape.follows && !frozen::restore(&staged)?;
        let mut rewound = Rewound {
            to: log.last_id,
            ..Rewound::default()
        };
        let target = last_state(&log, &BaseContents::of(&staged), &mut rewound.summary);
        write_idle(&staged, &target, &Log::default(), &mut rewound.summary)?;
        set_token(&staged, log.shape.token)?;
        let label = Label::new(Cause::Rewind, "restored after a reboot");
        Recorder::open(&staged)?.record(&staged, &mut Dirty::all(), Some(label))?;
        Ok(Restored {
            time: log.steps.last().map_or(0, |step| step.time),
            rewound,
            has_lost_snapshot,
        })
    };
    match restore() {
        Ok(restored) => Ok(Some(restored)),
        Err(error) => staged.discard_as_lost().and(Err(error)),
    }
}

/// A crash can lose the contents of the last steps. Each such file then has its latest that is kept.
fn last_state(log: &Log, contents: &BaseContents, summary: &mut Summary) -> Target {
    let is_kept = |entry: &Entry| {
        let version = entry
            .own
            .version()
            .filter(|it| matches!(it.node.kind, FileKind::File | FileKind::Symlink));
        version.is_none_or(|version| version.contents(contents).is_some())
    };
    let mut entries: BTreeMap<_, _> = (log.changed.iter())
        .map(|(path, entry)| (path.to_path_buf(), Some(entry.clone())))
        .collect();
    let deltas = || log.steps.iter().rev().flat_map(|step| &step.deltas);
    for (path, entry) in entries
        .iter_mut()
        .filter(|(_, entry)| !entry.as_ref().is_some_and(is_kept))
    {
        let earlier = deltas()
            .filter(|delta| delta.path == *path)
            .map(|delta| &delta.after)
            .find(|it| is_kept(it));
        *entry = earlier.filter(|it| it.is_changed()).cloned();
        summary.leave(
            path,
            "its last version was too large to store, or had not reached the disk",
            LeftKind::Failed,
        );
    }
    let ignored = deltas().filter(|delta| delta.is_ignored && entries.contains_key(&delta.path));
    Target {
        ignored: ignored.map(|delta| delta.path.clone()).collect(),
        entries,
        time: Time::MAX,
        lost: BTreeSet::new(),
        within: ["/".into()].into(),
    }
}
