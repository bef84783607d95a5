//! Reading a log: its steps, and what some of them changed. A run may ask this of its own box.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::log::{Delta, Label, Log, Step, sum};
use super::names::StepName;
use super::recorder::Recorder;
use crate::changes::base::base_index::Base;
use crate::changes::base::version::BaseContents;
use crate::changes::change::{Change, Kind};
use crate::changes::format;
use crate::changes::limits::HASHED_SIZE;
use crate::changes::plan::ChangePlan;
use crate::changes::plan::git::RefUpdate;
use crate::changes::side::Side;
use crate::changes::sync::Mount;
use crate::common::error::Result;
use crate::common::tree::{FileKind, Time, Tree, innermost};
use crate::git::layout::{in_git_dir, inert_class};
use crate::overlay::StagedBox;

/// The contents in one answer.
const MAX_BYTES: u64 = 256 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub enum Query {
    Steps,
    /// From the bases to the box.
    Pending,
    Since(StepName),
    Show(StepName),
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Steps(Vec<StepSummary>),
    Differences(Differences),
}

#[derive(Serialize, Deserialize)]
pub struct StepSummary {
    pub id: u64,
    pub time: Time,
    pub label: Label,
    /// Relative to the project, if they are in it. A repository's data goes by its git directory.
    pub paths: Vec<OsString>,
}

#[derive(Serialize, Deserialize)]
pub struct Differences {
    /// The step, if they are those of one.
    pub step: Option<StepSummary>,
    pub has_git_state: bool,
    /// The project first.
    roots: Vec<OsString>,
    differences: Vec<Difference>,
}

#[derive(Serialize, Deserialize)]
struct Difference {
    #[serde(with = "format::path")]
    path: PathBuf,
    sides: [Option<File>; 2],
}

#[derive(Serialize, Deserialize)]
struct File {
    kind: FileKind,
    mode: u32,
    /// `None` if they were not kept.
    contents: Option<Vec<u8>>,
}

impl Recorder {
    /// For a run, which learns nothing of hidden paths, or of those outside its `mounts`.
    pub fn answer(&self, query: &Query, mounts: &[Mount]) -> Result<Answer> {
        let is_visible = |path: &Path| self.is_visible(path, Some(mounts));
        answer(&self.log, &self.trees.contents, query, &is_visible)
    }

    /// Also for a run: what the box has done to refs, by git directory.
    pub fn refs(
        &self,
        staged: &StagedBox,
        mounts: &[Mount],
    ) -> Result<Vec<(OsString, Vec<RefUpdate>)>> {
        let repositories = ChangePlan::of(staged)?.repositories.into_iter();
        let visible = repositories.filter(|it| self.is_visible(&it.git_dir, Some(mounts)));
        let refs = visible.map(|mut it| {
            (it.refs)
                .retain(|update| self.is_visible(&it.git_dir.join(&update.name), Some(mounts)));
            (it.git_dir.into(), it.refs)
        });
        Ok(refs.collect())
    }

    /// Whether the path is staged and not hidden and, for a run, within its `mounts`.
    pub(super) fn is_visible(&self, path: &Path, mounts: Option<&[Mount]>) -> bool {
        mounts.is_none_or(|all| all.iter().any(|mount| path.starts_with(&mount.host)))
            && self.trees.locate(path).is_some()
    }
}

/// Nothing is said of a path that is not `visible`.
pub fn answer(
    log: &Log,
    contents: &BaseContents,
    query: &Query,
    visible: &dyn Fn(&Path) -> bool,
) -> Result<Answer> {
    let summarize = |step| summarize(log, step, visible);
    let (step, mut deltas) = match query {
        Query::Steps => {
            return Ok(Answer::Steps(
                log.steps.iter().filter_map(summarize).collect(),
            ));
        }
        Query::Since(step) => (None, sum(&log.steps[step.find(log)?.1..])),
        Query::Show(step) => {
            let step = log.steps[..step.find(log)?.1].last();
            (step.and_then(summarize), sum(step))
        }
        Query::Pending => {
            let deltas = log.changed.iter().map(|(path, entry)| Delta {
                path: path.to_path_buf(),
                before: entry
                    .base
                    .likely_version()
                    .map_or(entry.base.clone(), |it| it.clone().into()),
                after: entry.clone(),
                is_ignored: false,
            });
            (None, deltas.collect())
        }
    };
    deltas.retain(|delta| delta.is_notable() && visible(&delta.path));
    let git = deltas.extract_if(.., |delta| inert_class(&delta.path).is_some());
    let (has_git_state, mut room) = (git.count() > 0, MAX_BYTES);
    let differences = deltas.into_iter().map(|delta| Difference {
        sides: [&delta.before, &delta.after.own]
            .map(|side| read(&delta.path, side, contents, &mut room)),
        path: delta.path,
    });
    Ok(Answer::Differences(Differences {
        step,
        has_git_state,
        differences: differences.collect(),
        roots: log
            .shape
            .roots
            .iter()
            .map(|(root, _)| root.clone())
            .collect(),
    }))
}

fn summarize(log: &Log, step: &Step, visible: &dyn Fn(&Path) -> bool) -> Option<StepSummary> {
    let notable = (step.deltas.iter()).filter(|delta| delta.is_notable() && visible(&delta.path));
    let mut paths: Vec<&Path> = Vec::new();
    for Delta { path, .. } in notable {
        let git_dir = path
            .ancestors()
            .filter(|above| above.ends_with(".git"))
            .last();
        let path = git_dir
            .filter(|_| in_git_dir(Path::new(""), path) && inert_class(path).is_some())
            .unwrap_or(path);
        // A directory that comes or goes with what is in it is not worth naming.
        paths.pop_if(|last| path.starts_with(*last) && !last.ends_with(".git"));
        paths.push(path);
    }
    paths.sort();
    paths.dedup();
    let relative = paths
        .into_iter()
        .map(|path| path.strip_prefix(log.project()).unwrap_or(path).into());
    Some(StepSummary {
        id: step.id,
        time: step.time,
        label: step.label.clone()?,
        paths: relative.collect(),
    })
}

fn read(path: &Path, side: &Base, contents: &BaseContents, room: &mut u64) -> Option<File> {
    let Some(version) = side.likely_version() else {
        let (kind, mode, contents) = (FileKind::File, 0o644, None);
        return (!side.is_absent()).then_some(File {
            kind,
            mode,
            contents,
        });
    };
    let node = version.node;
    let contents = match node.kind {
        FileKind::File | FileKind::Symlink => room.checked_sub(node.size).and_then(|left| {
            *room = left;
            bytes_of(path, side, contents)
        }),
        _ => Some(Vec::new()),
    };
    Some(File {
        kind: node.kind,
        mode: node.mode,
        contents,
    })
}

/// From the store, or else from the host if it still has that version.
pub(super) fn bytes_of(path: &Path, side: &Base, contents: &BaseContents) -> Option<Vec<u8>> {
    let version = side.likely_version()?;
    version.contents(contents).or_else(|| {
        let (parent, name) = (
            Tree::open(path.parent()?).ok()?,
            Path::new(path.file_name()?),
        );
        let host = Side::stored(&parent, &name.into(), parent.node(name).ok()??).ok()?;
        host.snapshot(HASHED_SIZE)
            .filter(|_| version.has_contents_of(&host))
    })
}

impl Differences {
    pub fn project(&self) -> Option<&Path> {
        self.roots.first().map(Path::new)
    }

    /// The paths of which a side was not kept.
    pub fn unkept(&self) -> impl Iterator<Item = &Path> {
        let lacks_one = |it: &&Difference| {
            it.sides
                .iter()
                .flatten()
                .any(|file| file.contents.is_none())
        };
        self.differences
            .iter()
            .filter(lacks_one)
            .map(|it| &*it.path)
    }

    /// A plan for showing. With `needs_contents`, what was not kept is left out.
    pub fn into_plan(self, project: &Path, needs_contents: bool) -> Result<ChangePlan> {
        let mut roots: Vec<_> = self
            .roots
            .iter()
            .map(|root| Ok((Tree::open_or_empty(root.as_ref())?, Vec::new())))
            .collect::<Result<_>>()?;
        for Difference { path, sides } in self.differences {
            let tops = roots.iter().map(|(root, _)| &root.path);
            let Some((at, path)) = innermost((0..).zip(tops), &path) else {
                continue;
            };
            let (root, changes) = &mut roots[at];
            let is_kept = sides.iter().flatten().all(|file| file.contents.is_some());
            let [old, new] = sides.map(|side| {
                side.map(|file| {
                    Side::of_bytes(file.kind, file.mode, file.contents.unwrap_or_default())
                })
            });
            let is_mode = is_kept
                && old
                    .as_ref()
                    .zip(new.as_ref())
                    .is_some_and(|(a, b)| a.has_contents_of(b));
            let change = Change::new(&root.path, &path.into(), old, new);
            let kind = if is_mode { Kind::Mode } else { change.kind };
            changes.extend((is_kept || !needs_contents).then_some(Change { kind, ..change }));
        }
        Ok(ChangePlan::of_differences(project, roots))
    }
}
