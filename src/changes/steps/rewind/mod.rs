//! Making a box what it was at a step. What the host has changed since is merged in, as by a sync.

mod ignored;
mod target;
mod write;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use self::target::Target;
use self::write::write;
use super::lifecycle::record_idle;
use super::log::{Cause, Label, Log};
use super::names::StepName;
use super::recorder::Recorder;
use super::walk::Dirty;
use crate::changes::base::base_index::Layer;
use crate::changes::base::runs::Runs;
use crate::changes::side::Side;
use crate::changes::sync::live::writer_for;
use crate::changes::sync::trees::Trees;
use crate::changes::sync::writer::{BoxWriter, IdleWriter, Refusal};
use crate::changes::sync::{Mount, Summary};
use crate::changes::tidy::tidy;
use crate::changes::upper::Seen;
use crate::common::error::Result;
use crate::common::tree::now;
use crate::overlay::StagedBox;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RewindRequest {
    pub step: StepName,
    /// Only what is at and beneath these absolute paths, if there are any.
    pub paths: Vec<OsString>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Rewound {
    pub to: u64,
    /// The step that leads back to how the box was just before.
    pub from: u64,
    pub summary: Summary,
}

pub fn rewind_idle(staged: &mut StagedBox, request: &RewindRequest) -> Result<Rewound> {
    // A box that was reverted or committed whole has lost its other roots.
    stage_roots(staged, &Log::load(&staged.steps_dir())?)?;
    let log = record_idle(staged, None)?.log;
    let (target, mut rewound) = aim(&log, request)?;
    write_idle(staged, &target, &log, &mut rewound.summary)?;
    Recorder::open(staged)?.record(staged, &mut Dirty::all(), Some(label(&rewound, request)))?;
    Ok(rewound)
}

pub(super) fn write_idle(
    staged: &StagedBox,
    target: &Target,
    log: &Log,
    summary: &mut Summary,
) -> Result<()> {
    let mut runs = Runs::load(staged)?;
    if !runs.settled {
        tidy(staged, &mut runs)?;
    }
    runs.begin(staged);
    runs.save(staged)?;
    let layers = Layer::all_of(staged);
    let mut writer = IdleWriter::new(staged, &layers);
    let written = write(
        &mut Trees::open(staged)?,
        &mut writer,
        target,
        log,
        summary,
        &|| Ok(()),
    );
    writer.finish().and(written)?;
    tidy(staged, &mut runs).inspect(|()| staged.note_risk())
}

/// The same through the overlays of a live run, which `refresh` makes forget their caches. `by` is
/// the run, if it asked for this itself.
pub fn rewind_live(
    staged: &StagedBox,
    recorder: &mut Recorder,
    (mounts, refresh): (&[Mount], &dyn Fn() -> io::Result<()>),
    request: &RewindRequest,
    by: Option<String>,
) -> Result<Rewound> {
    let (mut target, mut rewound) = aim(&recorder.log, request)?;
    if by.is_some() {
        target.confine_to(mounts);
    }
    write(
        &mut recorder.trees,
        &mut *writer_for(mounts, staged, Box::new(|_, _| ())),
        &target,
        &recorder.log,
        &mut rewound.summary,
        refresh,
    )?;
    let mut dirty = Dirty {
        is_all: false,
        paths: target
            .entries
            .into_keys()
            .map(|path| (path, false))
            .collect(),
    };
    let label = Label {
        run: by,
        ..label(&rewound, request)
    };
    recorder
        .record(staged, &mut dirty, Some(label))
        .map(|_| rewound)
}

fn aim(log: &Log, request: &RewindRequest) -> Result<(Target, Rewound)> {
    let (to, end) = request.step.find(log)?;
    let rewound = Rewound {
        to,
        from: log.last_id,
        ..Rewound::default()
    };
    Ok((Target::of(log, end, &request.paths), rewound))
}

fn label(rewound: &Rewound, request: &RewindRequest) -> Label {
    let part = if request.paths.is_empty() {
        ""
    } else {
        ", in part"
    };
    Label::new(
        Cause::Rewind,
        format!("rewind to step {}{part}", rewound.to),
    )
}

impl Trees {
    /// What a run sees.
    pub(super) fn view(&self, path: &Path) -> io::Result<(Seen, Option<Side>)> {
        let (seen, (root, within)) = (
            self.seen(path)?,
            self.locate(path).ok_or(io::ErrorKind::NotFound)?,
        );
        let side = match (seen, self.host_node(path)?) {
            (Seen::Host, Some(node)) => Some(Side::stored(&root.host, &within.into(), node)?),
            _ => self.own_side(path, seen)?,
        };
        Ok((seen, side))
    }
}

/// Writes one path, and returns whether it is or was a directory.
pub(super) fn put(
    trees: &Trees,
    writer: &mut dyn BoxWriter,
    path: &Path,
    side: Option<&Side>,
) -> Result<bool, Refusal> {
    let (root, within) = trees.locate(path).ok_or(Refusal::NotEmpty)?;
    let (seen, old) = trees.view(path)?;
    let slot = root.slot(within, seen);
    // Dated now, so that a build notices.
    writer.write(slot, side, now())?;
    Ok(old.iter().chain(side).all(Side::is_directory))
}

pub(super) fn stage_roots(staged: &mut StagedBox, log: &Log) -> Result<()> {
    for (root, hidden) in log
        .shape
        .roots
        .iter()
        .filter(|(root, _)| Path::new(root).exists())
    {
        staged.stage(
            root.as_ref(),
            &hidden.iter().map(PathBuf::from).collect::<Vec<_>>(),
        )?;
    }
    Ok(())
}
