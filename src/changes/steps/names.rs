//! Checkpoints: steps with names. Each name is a file beside the log that holds the step's number.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::log::{Cause, Label, Log};
use super::recorder::Recorder;
use super::walk::Dirty;
use crate::changes::format::{self, Found};
use crate::common::dirs::{self, create_private};
use crate::common::error::{Error, OrLog, Result};
use crate::overlay::{BoxName, StagedBox};

/// A named step is never evicted.
const MOST_NAMES: usize = 200;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum StepName {
    /// A checkpoint's name, or else a number from `log`.
    Word(BoxName),
    /// `@` and a number, which no checkpoint can be called.
    Id(u64),
}

impl FromStr for StepName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_prefix('@') {
            Some(id) => (id.parse().map(Self::Id)).map_err(|_| "`@` takes a step's number"),
            None => text.parse().map(Self::Word),
        }
    }
}

/// Whether a step's bare number means one of these checkpoints.
pub fn is_shadowed<'a>(checkpoints: impl IntoIterator<Item = &'a BoxName>, id: u64) -> bool {
    let number = id.to_string();
    checkpoints.into_iter().any(|name| name.as_str() == number)
}

/// A step as a hint must write it.
pub fn spell(id: u64, is_shadowed: bool) -> impl fmt::Display {
    format!("{}{id}", if is_shadowed { "@" } else { "" })
}

/// The same for the box that has these steps.
pub fn spell_in(steps_dir: &Path, id: u64) -> impl fmt::Display + use<> {
    let names = names(steps_dir).or_log("the checkpoints are unknown");
    spell(id, names.is_none_or(|names| is_shadowed(names.keys(), id)))
}

impl StepName {
    /// What may be a checkpoint's name.
    pub fn word(&self) -> Option<&BoxName> {
        match self {
            Self::Word(word) => Some(word),
            Self::Id(_) => None,
        }
    }

    /// The step's id, and how many of the log's steps lead up to and include it.
    pub fn find(&self, log: &Log) -> Result<(u64, usize)> {
        let id = match self {
            Self::Id(id) => *id,
            Self::Word(word) => {
                let known = names(&log.directory)?;
                let id = (known.get(word).copied()).or_else(|| word.as_str().parse().ok());
                id.ok_or_else(|| no_such_checkpoint(word, &Vec::from_iter(known.into_keys())))?
            }
        };
        let fate = if id <= log.last_id {
            "is no longer kept"
        } else {
            "does not exist"
        };
        let missing =
            || Error::new(format!("step {id} {fate}")).hint("`safebox log` lists the steps");
        Ok((id, log.end_of(id).ok_or_else(missing)?))
    }
}

pub(super) fn directory_in(steps_dir: &Path) -> PathBuf {
    steps_dir.join("names")
}

/// One that a crash has damaged is left out.
pub fn names(steps_dir: &Path) -> Result<BTreeMap<BoxName, u64>> {
    let mut names = BTreeMap::new();
    for file in dirs::list(&directory_in(steps_dir))? {
        if let (Some(name), Found::Value(id)) = (name_of(&file), format::find(&file)?) {
            names.insert(name, id);
        }
    }
    Ok(names)
}

fn name_of(path: &Path) -> Option<BoxName> {
    path.file_name()?.to_str()?.parse().ok()
}

pub fn checkpoints(staged: &StagedBox) -> Result<Vec<BoxName>> {
    let mut all = BTreeSet::from_iter(names(&staged.steps_dir())?.into_keys());
    all.extend(
        dirs::list(&copies_dir(staged))?
            .iter()
            .filter_map(|it| name_of(it)),
    );
    Ok(all.into_iter().collect())
}

/// True also if that cannot be told.
pub fn has_checkpoints(staged: &StagedBox) -> bool {
    (checkpoints(staged).or_log("the box is kept")).is_none_or(|names| !names.is_empty())
}

/// Makes a step of that name, whether or not anything is `dirty`. `run` is the one that asks.
pub fn checkpoint(
    staged: &StagedBox,
    recorder: &mut Recorder,
    dirty: &mut Dirty,
    name: &BoxName,
    run: Option<String>,
) -> Result<u64> {
    let (known, flag) = (checkpoints(staged)?, staged.name().flag());
    if known.contains(name) {
        return Err(
            Error::new(format!("there is already a checkpoint named {name}")).hint(format!(
                "choose another name, or remove it with `safebox checkpoint{flag} --delete {name}`"
            )),
        );
    } else if known.len() >= MOST_NAMES {
        return Err(
            Error::new(format!("a box can have {MOST_NAMES} checkpoints")).hint(format!(
                "remove one with `safebox checkpoint{flag} --delete NAME`"
            )),
        );
    }
    let label = Label {
        run,
        ..Label::new(Cause::Checkpoint, format!("checkpoint {name}"))
    };
    recorder.record(staged, dirty, Some(label))?;
    let (directory, id) = (directory_in(&staged.steps_dir()), recorder.log.last_id);
    create_private(&directory)?;
    format::write(&directory.join(name.as_str()), &id).map(|()| id)
}

/// The step stays, under its number.
pub fn forget_name(staged: &StagedBox, name: &BoxName) -> Result<()> {
    format::remove(&directory_in(&staged.steps_dir()).join(name.as_str()))
}

/// Where an older safebox kept its checkpoints, each a copy of the box.
pub fn copies_dir(staged: &StagedBox) -> PathBuf {
    staged.records_dir().join("checkpoints")
}

pub fn is_copied_checkpoint(staged: &StagedBox, name: &BoxName) -> bool {
    copies_dir(staged).join(name.as_str()).exists()
}

pub fn no_such_checkpoint(name: &BoxName, known: &[BoxName]) -> Error {
    let known: Vec<_> = known.iter().map(BoxName::as_str).collect();
    let error = Error::new(format!("this box has no checkpoint named {name}"));
    match known.is_empty() {
        true => {
            error.hint("`safebox checkpoint NAME` makes one, and `safebox log` lists the steps")
        }
        false => error.hint(format!("it has: {}", known.join(", "))),
    }
}
