//! Making a box what it was at a step. What the host has changed since is merged in, as by a sync.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ignored;
use super::lifecycle::{record_idle, stage_roots};
use super::log::{Cause, Entry, Label, Log};
use super::names::StepName;
use super::recorder::Recorder;
use super::walk::Dirty;
use crate::changes::base::base_index::Layer;
use crate::changes::base::runs::Runs;
use crate::changes::plan::units::database;
use crate::changes::side::Side;
use crate::changes::sync::live_writer::{LiveWriter, Mount};
use crate::changes::sync::trees::Trees;
use crate::changes::sync::writer::{BoxWriter, IdleWriter, Refusal, Slot};
use crate::changes::three_way::{Resolution, three_way};
use crate::changes::tidy::tidy;
use crate::changes::upper::Seen;
use crate::common::error::{Context, Error, Result};
use crate::common::tree::{FileKind, Time, now};
use crate::git::layout::{Class, in_git_dir, inert_class};
use crate::overlay::StagedBox;

/// A file that a run has open is tried again this often, in case it is only being read.
const RETRIES: [Duration; 3] = [
    Duration::from_millis(10),
    Duration::from_millis(50),
    Duration::from_millis(200),
];
const MOST_LISTED: usize = 50;
const NOT_STORED: &str = "its contents then are not in the store";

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
    pub files: usize,
    pub has_git_state: bool,
    /// The first of the paths that are not as they were then.
    pub left: Vec<Left>,
    pub unlisted: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Left {
    pub path: OsString,
    pub reason: String,
    /// Whether it is only an ignored directory, which no step stores.
    pub is_ignored: bool,
}

impl Rewound {
    pub(super) fn leave(&mut self, path: &Path, reason: impl Into<String>, is_ignored: bool) {
        if self.left.len() == MOST_LISTED {
            self.unlisted += 1;
        } else if self.left.iter().all(|left| left.path != path) {
            let (path, reason) = (path.into(), reason.into());
            self.left.push(Left {
                path,
                reason,
                is_ignored,
            });
        }
    }
}

/// For each path that has changed since a step, what the box had of its own there then.
pub(super) struct Target {
    pub entries: BTreeMap<PathBuf, Option<Entry>>,
    /// Those of them that are ignored directories.
    pub ignored: BTreeSet<PathBuf>,
    pub time: Time,
    /// Only what is at or beneath these counts.
    pub within: Vec<PathBuf>,
}

impl Target {
    fn of(log: &Log, end: usize, paths: &[OsString]) -> Self {
        let (earlier, later) = log.steps.split_at(end);
        let mut target = Self {
            entries: BTreeMap::new(),
            ignored: BTreeSet::new(),
            time: earlier.last().map_or(Time::MIN, |step| step.time),
            within: paths
                .iter()
                .flat_map(|path| whole_of(path.as_ref()))
                .collect(),
        };
        target.within.extend(paths.is_empty().then(|| "/".into()));
        for delta in later.iter().flat_map(|step| &step.deltas) {
            if target.covers(&delta.path) {
                target.entries.insert(delta.path.clone(), None);
                target
                    .ignored
                    .extend(delta.is_ignored.then(|| delta.path.clone()));
            }
        }
        // Newest first, and no further back than it takes. Most paths of a large box are not asked.
        let mut open: std::collections::HashSet<_> = target
            .entries
            .keys()
            .map(|path| path.clone().into_os_string())
            .collect();
        for delta in earlier.iter().rev().flat_map(|step| &step.deltas) {
            if open.is_empty() {
                break;
            } else if open.remove(delta.path.as_os_str()) && delta.after.is_changed() {
                target
                    .entries
                    .insert(delta.path.clone(), Some(delta.after.clone()));
                target
                    .ignored
                    .extend(delta.is_ignored.then(|| delta.path.clone()));
            }
        }
        target
    }

    /// A run has no say in the roots that only other runs were given.
    fn confine_to(&mut self, mounts: &[Mount]) {
        let tops = mounts.iter().map(|mount| mount.host.clone());
        let is_mounted = |path: &PathBuf| mounts.iter().any(|it| path.starts_with(&it.host));
        let named = self.within.iter().filter(|path| is_mounted(path)).cloned();
        self.within = tops.filter(|top| self.covers(top)).chain(named).collect();
        self.entries.retain(|path, _| is_mounted(path));
        self.ignored.retain(is_mounted);
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.within.iter().any(|top| path.starts_with(top))
    }
}

/// A database goes back with its logs, and a repository's state all together.
fn whole_of(path: &Path) -> Vec<PathBuf> {
    match path.ancestors().find(|above| above.ends_with(".git")) {
        Some(git_dir) if inert_class(path).is_some() => vec![git_dir.to_owned()],
        _ => database::files_of(database::main_of(path))
            .map(|file| file.to_path_buf())
            .collect(),
    }
}

pub fn rewind_idle(staged: &mut StagedBox, request: &RewindRequest) -> Result<Rewound> {
    // A box that was reverted or committed whole has lost its other roots.
    stage_roots(staged, &Log::load(&staged.steps_dir())?)?;
    let log = record_idle(staged, None)?.log;
    let (target, mut rewound) = aim(&log, request)?;
    write_idle(staged, &target, &log, &mut rewound)?;
    Recorder::open(staged)?.record(staged, &mut Dirty::all(), Some(label(&rewound, request)))?;
    Ok(rewound)
}

pub(super) fn write_idle(
    staged: &StagedBox,
    target: &Target,
    log: &Log,
    rewound: &mut Rewound,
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
        rewound,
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
    let mut writer = LiveWriter {
        mounts,
        records_dir: staged.records_dir(),
        watch: &mut |_, _| (),
    };
    write(
        &mut recorder.trees,
        &mut writer,
        &target,
        &recorder.log,
        &mut rewound,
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

fn write(
    trees: &mut Trees,
    writer: &mut dyn BoxWriter,
    target: &Target,
    log: &Log,
    rewound: &mut Rewound,
    refresh: &dyn Fn() -> io::Result<()>,
) -> Result<()> {
    let mut writes = Vec::new();
    for (path, then) in (target.entries.iter())
        .filter(|(path, _)| trees.locate(path).is_some())
        .collect::<Vec<_>>()
    {
        let is_ignored = target.ignored.contains(path);
        match wanted(trees, path, then.as_ref(), log) {
            Ok(Some(side)) if is_ignored && side.is_some() => {}
            Ok(side) => writes.extend(side.map(|side| (path, side))),
            Err(Refusal::Failed(error)) => rewound.leave(path, error.message, false),
            Err(_) => rewound.leave(path, "it is changing just now", false),
        }
    }
    // An older base loses nothing, so the bases go first.
    trees.snapshot.save()?;
    // What goes makes room for what comes, and git's state comes after the objects that it names.
    let (mut pending, arrivals): (Vec<_>, Vec<_>) =
        writes.into_iter().partition(|(_, side)| side.is_none());
    pending.reverse();
    let (state, others): (Vec<_>, Vec<_>) = arrivals.into_iter().partition(|(path, side)| {
        !side.as_ref().is_some_and(Side::is_directory)
            && inert_class(path).is_some_and(|class| class != Class::Object)
    });
    pending.extend(others.into_iter().chain(state));
    for pause in RETRIES.map(Some).into_iter().chain([None]) {
        pending.retain(|(path, side)| {
            match put(trees, writer, path, side.as_ref()) {
                Err(Refusal::InUse | Refusal::NotEmpty)
                    if pause.is_some() && writer.is_live() && !trees.is_directory(path) =>
                {
                    return true;
                }
                Err(Refusal::InUse) => rewound.leave(path, "the run has it open", false),
                Err(Refusal::NotEmpty) if side.is_none() => {}
                Err(Refusal::NotEmpty) => {
                    rewound.leave(path, "something that stays is in its way", false)
                }
                Err(Refusal::Failed(error)) => rewound.leave(path, error.message, false),
                Ok(_) if in_git_dir(Path::new(""), path) => rewound.has_git_state = true,
                Ok(was_directory) => rewound.files += usize::from(!was_directory),
            }
            false
        });
        match pause.filter(|_| !pending.is_empty()) {
            Some(pause) => std::thread::sleep(pause),
            None => break,
        }
    }
    if ignored::put_back(trees, writer, target, rewound) {
        refresh().context("cannot show the run what was put back")?;
    }
    Ok(())
}

impl Trees {
    fn is_directory(&self, path: &Path) -> bool {
        matches!(self.seen(path), Ok(Seen::Own(node)) if node.is_directory())
    }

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

/// Says whether it was about a directory.
pub(super) fn put(
    trees: &Trees,
    writer: &mut dyn BoxWriter,
    path: &Path,
    side: Option<&Side>,
) -> Result<bool, Refusal> {
    let (root, within) = trees.locate(path).ok_or(Refusal::NotEmpty)?;
    let (seen, old) = trees.view(path)?;
    let slot = Slot {
        root: &root,
        path: within,
        seen,
    };
    // Dated now, so that a build notices.
    writer.write(slot, side, now())?;
    Ok(old.iter().chain(side).all(Side::is_directory))
}

/// What to write at a path, if anything. It gives the path the base that goes with that.
fn wanted(
    trees: &mut Trees,
    path: &Path,
    then: Option<&Entry>,
    log: &Log,
) -> Result<Option<Option<Side>>, Refusal> {
    let refuse = |reason: &str| Refusal::Failed(Error::new(reason));
    let own = match then.and_then(|then| then.own.version()) {
        Some(own) => Some(
            own.side(&trees.contents)
                .ok_or_else(|| refuse(NOT_STORED))?,
        ),
        None => None,
    };
    let (recorded, (seen, view)) = (trees.base(path), trees.view(path)?);
    if inert_class(path) == Some(Class::Object) {
        // Objects are only added: later steps, and the host, may need those that came since.
        let hosts = || {
            trees
                .record_host(path)
                .ok()?
                .side
                .filter(|_| then.is_none())
        };
        return Ok(own.or_else(hosts).filter(|_| view.is_none()).map(Some));
    }
    let (base, side) = match recorded.clone() {
        Some(base) if base.is_absent() => (base, None),
        Some(base) if let Some(found) = trees.recall(base.clone()) => (base, found.side),
        _ => trees.record_host(path).map(|host| (host.base, host.side))?,
    };
    let (side, base) = match then {
        None => (side, base),
        Some(then) if in_git_dir(Path::new(""), path) => (own, then.base.clone()),
        Some(then) if then.base.is_alike(&base) => (own, base),
        Some(then) => match three_way(
            &then.base,
            |it| it.contents(&trees.contents),
            own.as_ref(),
            side.as_ref(),
        ) {
            Resolution::Keep => (own, base),
            Resolution::Take | Resolution::TakeMode => (side, base),
            Resolution::Merged(merged) => (Some(merged), base),
            Resolution::Conflict(_) => (own, then.base.clone()),
        },
    };
    let is_there = Side::are_same(view.as_ref(), side.as_ref());
    let is_unstored = |entry: &Entry| {
        entry
            .own
            .version()
            .is_some_and(|own| own.node.kind == FileKind::File && !own.is_stored(&trees.contents))
    };
    if !is_there && view.is_some() && log.changed.get(path).is_some_and(is_unstored) {
        return Err(refuse(
            "no step has its present contents, so it stays as it is",
        ));
    }
    let is_recorded = recorded.is_some_and(|it| it.is_alike(&base));
    let is_untouched = is_there && seen == Seen::Host && then.is_none();
    if !is_recorded && !is_untouched {
        trees.snapshot.set(path, None);
        trees.snapshot.advance(path, base, Vec::new());
    }
    Ok((!is_there).then_some(side))
}
