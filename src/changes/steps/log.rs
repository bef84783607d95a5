//! The file of a box's steps: checksummed frames, only ever appended to, under the box's lock.
//!
//! A frame that a crash tore is skipped, so appending never needs to read what is there.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::changes::base::base_index::Base;
use crate::changes::format;
use crate::changes::tail::Position;
use crate::common::dirs::create_private;
use crate::common::error::{Context, Error, Result};
use crate::common::path_map::PathMap;
use crate::common::path_order;
use crate::common::text::show;
use crate::common::tree::Time;
use crate::git::layout::{Class, in_git_dir, inert_class};

/// Starts each frame. The version, the length and a checksum follow.
const MAGIC: &[u8] = b"\0safebox-step";
const VERSION: u8 = 1;

/// What a run sees at a path, and the host's version that this was made from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub own: Base,
    pub base: Base,
}

impl Entry {
    pub fn unchanged(base: Base) -> Self {
        let own = base.clone();
        Self { own, base }
    }

    pub fn is_changed(&self) -> bool {
        !self.own.is_alike(&self.base) && !matches!(self.own, Base::Unknown | Base::Doubtful(_))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delta {
    /// Absolute.
    #[serde(with = "format::path")]
    pub path: PathBuf,
    /// What a run saw there until now.
    pub before: Base,
    pub after: Entry,
    /// Whether it is a directory that git ignores, of whose contents nothing is recorded.
    pub is_ignored: bool,
}

impl Delta {
    /// Whether it deserves a step. Git's objects and build output come with other changes.
    pub fn is_notable(&self) -> bool {
        let is_incidental = in_git_dir(Path::new(""), &self.path)
            && (self.is_directory() || inert_class(&self.path) == Some(Class::Object));
        !self.before.is_alike(&self.after.own)
            && !is_incidental
            && (!self.is_ignored || self.after.own.is_absent())
    }

    /// Whether it says that the box has something of its own in an ignored directory.
    pub fn marks_writes(&self) -> bool {
        let is_own = self.after.is_changed() || self.before.is_alike(&self.after.own);
        self.is_ignored && is_own && !self.after.own.is_absent()
    }

    /// Whether it says that what the box had in a directory is gone, and not by a commit.
    pub fn discards_writes(&self) -> bool {
        let is_emptied = self.is_ignored && matches!(self.before, Base::Unknown);
        self.is_directory() && (is_emptied || self.after.own.is_absent())
    }

    pub fn deletes_file(&self) -> bool {
        self.after.own.is_absent() && !self.before.is_absent() && !self.is_directory()
    }

    pub fn is_directory(&self) -> bool {
        let sides = [&self.before, &self.after.own].into_iter();
        sides
            .filter_map(Base::version)
            .all(|version| version.node.is_directory())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Cause {
    Work,
    Sync,
    Rewind,
    Revert,
    Undo,
    Checkpoint,
}

/// Its texts are escaped, and cleaned of secrets.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Label {
    pub cause: Cause,
    pub text: String,
    /// The run that did it. What the user does from outside has none.
    pub run: Option<String>,
    /// What the agent had been asked.
    pub prompt: Option<String>,
}

impl Label {
    pub fn new(cause: Cause, text: impl Into<String>) -> Self {
        Self {
            cause,
            text: text.into(),
            run: None,
            prompt: None,
        }
    }

    pub fn of_sync() -> Self {
        Self::new(Cause::Sync, "the host's edits")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    /// Zero, and no label, for changes that no run can see, such as a commit's to the bases.
    pub id: u64,
    pub label: Option<Label>,
    pub time: Time,
    pub deltas: Vec<Delta>,
}

impl Step {
    pub fn delta_at(&self, path: &Path) -> Option<&Delta> {
        (self.deltas).get(path_order::position(&self.deltas, |it| &it.path, path)?)
    }
}

/// What it takes to make the box again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// Tells a box from an earlier one of its name.
    pub token: Time,
    pub project: OsString,
    /// Each with its hidden paths.
    pub roots: Vec<(OsString, Vec<OsString>)>,
    pub follows: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Frame {
    /// With another token than before, the box starts empty.
    Shape(Shape),
    /// A labelled one with no id gets the next.
    Step(Step),
    /// A step that drops every change.
    Reverted(Time, Label),
    /// A commit took these paths out of the box, and left the host's files as they were.
    SetAside(Time, BTreeSet<OsString>),
}

#[derive(Default)]
pub struct Log {
    pub directory: PathBuf,
    pub shape: Shape,
    pub steps: Vec<Step>,
    /// Each path at which the box now differs from its base.
    pub changed: PathMap<Entry>,
    /// The ignored directories in which runs have written. Steps have nothing else of that.
    pub written_in: BTreeMap<PathBuf, Entry>,
    pub last_id: u64,
    read: Position,
}

impl Log {
    pub fn load(directory: &Path) -> Result<Self> {
        let mut log = Self {
            directory: directory.to_owned(),
            ..Self::default()
        };
        log.catch_up().map(|()| log)
    }

    pub fn file_in(directory: &Path) -> PathBuf {
        directory.join("log")
    }

    /// Reads what others have added.
    pub fn catch_up(&mut self) -> Result<()> {
        let file = Self::file_in(&self.directory);
        let bytes =
            (self.read.read_on(&file)).with_context(|| format!("cannot read {}", show(&file)))?;
        if self.read.offset == 0 {
            *self = Self {
                directory: std::mem::take(&mut self.directory),
                read: self.read,
                ..Self::default()
            };
        }
        let mut rest = &bytes[..];
        while let Some(start) = memchr::memmem::find(rest, MAGIC) {
            rest = &rest[start + MAGIC.len()..];
            match unframe(rest) {
                Some((VERSION, body, after)) => {
                    postcard::from_bytes(body)
                        .into_iter()
                        .for_each(|frame| self.apply(frame));
                    rest = after;
                }
                Some((version, ..)) => {
                    let problem = format!("{} has format {version}", show(&file));
                    return Err(Error::new(problem).hint("use the newer safebox that wrote it"));
                }
                None => log::debug!("a step in {} is torn", show(&file)),
            }
        }
        self.read.offset += bytes.len() as u64;
        Ok(())
    }

    pub fn add(&mut self, frames: &[Frame]) -> Result<()> {
        append(&Self::file_in(&self.directory), frames)?;
        self.catch_up()
    }

    /// Replaces the file with one of these steps.
    pub fn rewrite(&mut self, directory: &Path, steps: Vec<Step>) -> Result<()> {
        let file = Self::file_in(directory);
        let frames = std::iter::once(Frame::Shape(self.shape.clone()))
            .chain(steps.into_iter().map(Frame::Step));
        let draft = file.with_extension("new");
        format::remove(&draft)?;
        append(&draft, &frames.collect::<Vec<_>>())?;
        (File::open(&draft).and_then(|draft| draft.sync_data()))
            .and_then(|()| fs::rename(&draft, &file))
            .with_context(|| format!("cannot write {}", show(&file)))?;
        self.catch_up()
    }

    fn apply(&mut self, frame: Frame) {
        let mut step = match frame {
            Frame::Step(step) => step,
            Frame::Reverted(time, label) => self.clear(time, Some(label), |entry| &entry.base),
            Frame::SetAside(time, paths) => {
                let mut step = self.clearing(time, None, |entry| &entry.base);
                (step.deltas).retain(|delta| paths.contains(delta.path.as_os_str()));
                step
            }
            Frame::Shape(shape) => {
                let (time, is_same) = (shape.token, shape.token == self.shape.token);
                self.shape = shape;
                if is_same || (self.changed.is_empty() && self.written_in.is_empty()) {
                    return;
                }
                // The earlier box was committed.
                self.clear(time, None, |entry| &entry.own)
            }
        };
        if step.label.is_some() {
            step.id = step.id.max(self.last_id + 1);
            self.last_id = step.id;
        }
        for delta @ Delta { path, after, .. } in &step.deltas {
            match delta.marks_writes() {
                true => self.written_in.insert(path.clone(), after.clone()),
                false => self.written_in.remove(path),
            };
        }
        self.update_changed(&step.deltas);
        self.steps.push(step);
    }

    fn update_changed(&mut self, deltas: &[Delta]) {
        let same_path = |a: &Delta, b: &Delta| a.path.as_os_str() == b.path.as_os_str();
        let latest = deltas.chunk_by(same_path).filter_map(<[Delta]>::last);
        if self.changed.is_empty() {
            // Every command reads every step, and a map is built much faster than it is filled.
            let changed = latest.filter(|it| it.after.is_changed());
            self.changed = changed.map(|it| (&*it.path, it.after.clone())).collect();
            return;
        }
        for Delta { path, after, .. } in latest {
            match after.is_changed() {
                true => self.changed.insert(&**path, after.clone()),
                false => self.changed.remove(path),
            };
        }
    }

    /// The same as `clearing`, but it drops the changes at once, which is faster than one by one.
    fn clear(&mut self, time: Time, label: Option<Label>, left: fn(&Entry) -> &Base) -> Step {
        let step = self.clearing(time, label, left);
        self.changed = PathMap::default();
        step
    }

    fn clearing(&self, time: Time, label: Option<Label>, left: fn(&Entry) -> &Base) -> Step {
        let written_in = self.written_in.iter().map(|(path, entry)| (&**path, entry));
        let written_in = written_in.filter(|(path, _)| self.changed.get(path).is_none());
        let deltas = self
            .changed
            .iter()
            .map(|(path, entry)| (&**path, entry))
            .chain(written_in)
            .map(|(path, entry)| Delta {
                path: path.to_owned(),
                before: entry.own.clone(),
                after: Entry::unchanged(left(entry).clone()),
                is_ignored: false,
            });
        let mut deltas: Vec<_> = deltas.collect();
        path_order::sort(&mut deltas, |it| &it.path);
        Step {
            id: 0,
            label,
            time,
            deltas,
        }
    }

    /// How many of `steps` lead up to and include step `id`. Step 0 is before them all.
    pub fn end_of(&self, id: u64) -> Option<usize> {
        match id {
            0 => Some(0),
            _ => Some(self.steps.iter().rposition(|step| step.id == id)? + 1),
        }
    }

    /// Whether a commit has changed the box since its last step, which then does not lead back here.
    pub fn is_past_last_step(&self) -> bool {
        let unlabelled = self.steps.iter().rev().take_while(|it| it.label.is_none());
        (unlabelled.flat_map(|step| &step.deltas))
            .any(|it| !it.is_directory() && inert_class(&it.path) != Some(Class::Object))
    }

    /// Whether the last thing that happened to the box is a rewind that left it no changes.
    pub fn ends_rewound_to_nothing(&self) -> bool {
        let label = self.steps.iter().rev().find_map(|it| it.label.as_ref());
        label.is_some_and(|it| it.cause == Cause::Rewind)
            && self.changed.is_empty()
            && !self.is_past_last_step()
    }

    pub fn project(&self) -> &Path {
        self.shape.project.as_ref()
    }
}

/// What some steps add up to: for each path, its first `before` and its last `after`.
pub fn sum<'a>(steps: impl IntoIterator<Item = &'a Step>) -> Vec<Delta> {
    let mut total: BTreeMap<&Path, (&Base, &Delta)> = BTreeMap::new();
    for delta in steps.into_iter().flat_map(|step| &step.deltas) {
        total.entry(&delta.path).or_insert((&delta.before, delta)).1 = delta;
    }
    let joined = total.into_values().map(|(before, last)| Delta {
        before: before.clone(),
        ..last.clone()
    });
    joined.collect()
}

pub fn append(file: &Path, frames: &[Frame]) -> Result<()> {
    let write = || {
        let mut bytes = Vec::new();
        for frame in frames {
            let body = postcard::to_stdvec(frame).map_err(io::Error::other)?;
            let length = (body.len() as u64).to_le_bytes();
            bytes.extend([MAGIC, &[VERSION], &length, &checksum(&body), &body].concat());
        }
        File::options()
            .append(true)
            .create(true)
            .open(file)?
            .write_all(&bytes)
    };
    file.parent().map(create_private).transpose()?;
    write().with_context(|| format!("cannot write {}", show(file)))
}

/// A frame's version and body, and what follows it.
fn unframe(bytes: &[u8]) -> Option<(u8, &[u8], &[u8])> {
    let (&version, rest) = bytes.split_first()?;
    let (length, rest) = rest.split_first_chunk()?;
    let (stated, rest) = rest.split_first_chunk()?;
    let (body, rest) = rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
    (checksum(body) == *stated).then_some((version, body, rest))
}

fn checksum(body: &[u8]) -> [u8; 8] {
    let mut short = [0; 8];
    blake3::Hasher::new()
        .update(body)
        .finalize_xof()
        .fill(&mut short);
    short
}
