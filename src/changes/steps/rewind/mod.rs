//! Making a box what it was at a step. What the host has changed since is merged in, as by a sync.

mod committed;
mod directories;
mod ignored;
mod target;
mod units;
mod write;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use self::target::Target;
use self::write::write;
use super::lifecycle::record_idle;
use super::log::{Cause, Frame, Label, Log, Step};
use super::names::{StepName, checkpoints, is_shadowed};
use super::recorder::Recorder;
use super::walk::Dirty;
use crate::changes::base::base_index::Layer;
use crate::changes::base::runs::Runs;
use crate::changes::side::Side;
use crate::changes::sync::live::{show_host, writer_for};
use crate::changes::sync::trees::Trees;
use crate::changes::sync::writer::{BoxWriter, IdleWriter, Refusal};
use crate::changes::sync::{Mount, Summary};
use crate::changes::tidy::tidy;
use crate::changes::upper::Seen;
use crate::common::error::{Context, Error, Result};
use crate::common::text::show;
use crate::common::tree::{Time, now};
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
    /// When that step was made.
    pub time: Time,
    /// The step that leads back to how the box was just before.
    pub from: u64,
    /// Whether a checkpoint has that step's number for its name.
    pub is_from_shadowed: bool,
    /// The kind and the place of the first unit that took the rewind beyond the named paths.
    pub unit: Option<(String, OsString)>,
    pub summary: Summary,
}

pub fn rewind_idle(staged: &mut StagedBox, request: &RewindRequest) -> Result<Rewound> {
    // A box that was reverted or committed whole has lost its other roots.
    stage_roots(staged, &Log::load(&staged.steps_dir())?)?;
    let recorder = record_idle(staged, None)?;
    let (target, mut rewound) = aim(staged, &recorder, request, None)?;
    let mut log = recorder.log;
    write_idle(staged, &target, &log, &mut rewound.summary)?;
    keep_way_back(staged, &mut log, &mut rewound)?;
    Recorder::with_log(staged, Some(log))?.record(
        staged,
        &mut Dirty::all(),
        Some(label(&rewound, request)),
    )?;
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
    let mut trees = Trees::open(staged)?;
    let written = write(&mut trees, &mut writer, target, log, summary)
        .map(|()| drop(ignored::put_back(&trees, &mut writer, target, summary)));
    writer.finish().and(written)?;
    tidy(staged, &mut runs).inspect(|()| staged.note_risk())
}

/// The same through the overlays of a live run, which `refresh` makes forget their caches. `by` is
/// the run, if it asked for this itself. It also returns the paths for a sync to look at again.
pub fn rewind_live(
    staged: &StagedBox,
    recorder: &mut Recorder,
    (mounts, refresh): (&[Mount], &dyn Fn() -> io::Result<()>),
    request: &RewindRequest,
    by: Option<String>,
) -> Result<(Rewound, Vec<PathBuf>)> {
    let (target, mut rewound) = aim(staged, recorder, request, by.as_ref().map(|_| mounts))?;
    let (trees, summary) = (&mut recorder.trees, &mut rewound.summary);
    let writer = || writer_for(mounts, staged, Box::new(|_, _| ()));
    write(trees, &mut *writer(), &target, &recorder.log, summary)?;
    let reopened = directories::reopen_all(staged, trees, &target, (mounts, refresh))?;
    let uncovered = ignored::put_back(trees, &mut *writer(), &target, summary);
    if !uncovered.is_empty() {
        refresh().context("cannot show the restored files to the run")?;
    }
    show_host(
        mounts,
        reopened.iter().chain(&uncovered).map(|it| (&**it, true)),
    );
    keep_way_back(staged, &mut recorder.log, &mut rewound)?;
    let mut dirty = Dirty {
        is_all: false,
        paths: (target.entries.keys().map(|path| (path.clone(), false))).collect(),
    };
    let label = Label {
        run: by,
        ..label(&rewound, request)
    };
    recorder.record(staged, &mut dirty, Some(label))?;
    let paths = target.entries.into_keys();
    Ok((
        rewound,
        paths.filter(|it| !target.ignored.contains(it)).collect(),
    ))
}

/// With `mounts`, nothing outside them is touched or named.
fn aim(
    staged: &StagedBox,
    recorder: &Recorder,
    request: &RewindRequest,
    mounts: Option<&[Mount]>,
) -> Result<(Target, Rewound)> {
    let Recorder { log, trees, .. } = recorder;
    let (to, end) = request.step.find(log)?;
    let named: BTreeSet<_> = request.paths.iter().map(PathBuf::from).collect();
    if let Some(path) = named.iter().find(|it| !is_known(it, recorder, mounts)) {
        let name = show(path.strip_prefix(&trees.project).unwrap_or(path));
        let problem = format!("cannot rewind {name}: it is not in the box, nor in any step");
        let flag = mounts.map_or_else(|| staged.name().flag(), |_| String::new());
        return Err(Error::new(problem).hint(format!("`safebox log{flag}` lists the steps")));
    }
    let units = units::reached(staged, trees, &log.steps[end..], &named);
    let mut within = named.clone();
    within.extend(units.iter().flat_map(|unit| unit.extent.clone()));
    within.extend(named.is_empty().then(|| "/".into()));
    let mut target = Target::of(log, end, within);
    mounts.inspect(|mounts| target.confine_to(mounts));
    committed::leave_out(&mut target, log, end, trees);
    let is_unnamed = |path: &PathBuf| !path.ancestors().any(|above| named.contains(above));
    let adds_something = |top: &PathBuf| {
        let paths = target.entries.range(top.clone()..).map(|(path, _)| path);
        paths.take_while(|it| it.starts_with(top)).any(is_unnamed)
    };
    let unit = (units.iter())
        .filter(|unit| recorder.is_visible(&unit.place, mounts))
        .find(|unit| unit.extent.iter().any(adds_something));
    let rewound = Rewound {
        to,
        time: target.time,
        unit: unit.map(|unit| (unit.kind.to_string(), unit.place.clone().into())),
        ..Rewound::default()
    };
    Ok((target, rewound))
}

/// To a run, a path that is hidden or outside its `mounts` is like one that never was.
fn is_known(path: &Path, recorder: &Recorder, mounts: Option<&[Mount]>) -> bool {
    let Recorder { log, trees, .. } = recorder;
    let is_visible = |path: &Path| recorder.is_visible(path, mounts);
    let exists = || !matches!(trees.view(path), Ok((_, None)));
    let roots = trees.roots.iter().map(|root| &*root.host.path);
    let recorded = log.steps.iter().rev().flat_map(|step| &step.deltas);
    (is_visible(path) && (exists() || matches!(trees.host_node(path), Ok(Some(_)))))
        || (roots.chain(recorded.map(|delta| &*delta.path)))
            .any(|it| it.starts_with(path) && is_visible(it))
}

/// Says which step undoes the rewind, which is not recorded yet. It makes one if none would.
fn keep_way_back(staged: &StagedBox, log: &mut Log, rewound: &mut Rewound) -> Result<()> {
    if rewound.summary.written().is_some() && log.is_past_last_step() {
        log.add(&[Frame::Step(Step {
            id: 0,
            label: Some(Label::new(Cause::Rewind, "before the rewind")),
            time: now(),
            deltas: Vec::new(),
        })])?;
    }
    rewound.from = log.last_id;
    rewound.is_from_shadowed = is_shadowed(&checkpoints(staged)?, log.last_id);
    Ok(())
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
