//! Bounds on steps. An evicted step is folded into the next that stays, so every step that is left
//! still leads to the same tree.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::path::Path;

use super::log::{Log, Step, sum};
use super::names::names;
use crate::changes::base::base_index::Base;
use crate::changes::base::snapshot::Snapshot;
use crate::changes::base::store::Hash;
use crate::common::dirs::{self, Dirs};
use crate::common::error::{Context, OrLog, Result};
use crate::common::text::show;
use crate::common::tree::{SECOND, Time, now};
use crate::overlay::{
    BoxName, StagedBox, contents_dir, exists, is_lost, records_dirs, remove_tree,
};

const MAX_AGE: Time = 30 * 24 * 3600 * SECOND;
const MAX_BYTES: u64 = 1 << 30;
const MAX_STEPS: usize = 10_000;

/// The contents that the steps themselves wrote, each with its size.
fn written<'a>(steps: impl IntoIterator<Item = &'a Step>) -> impl Iterator<Item = (Hash, u64)> {
    let deltas = steps.into_iter().flat_map(|step| &step.deltas);
    let versions = deltas
        .filter(|delta| delta.after.is_changed())
        .filter_map(|delta| delta.after.own.version());
    versions.filter_map(|version| Some((version.digest?.hash(), version.node.size)))
}

/// What the steps in this directory take.
pub fn bytes_of(steps_dir: &Path) -> u64 {
    let own = fs::metadata(Log::file_in(steps_dir)).map_or(0, |file| file.len());
    let contents = |log: Log| {
        written(&log.steps)
            .collect::<HashMap<_, _>>()
            .values()
            .sum()
    };
    own + Log::load(steps_dir).map_or(0, contents)
}

/// All that they need of the content store.
pub fn hashes_in(steps_dir: &Path) -> Result<Vec<Hash>> {
    let (log, frozen) = (Log::load(steps_dir)?, Snapshot::load(steps_dir)?);
    let deltas = log.steps.iter().flat_map(|step| &step.deltas);
    let sides = deltas.flat_map(|delta| [&delta.before, &delta.after.own, &delta.after.base]);
    Ok(sides
        .chain(frozen.entries().map(|(_, entry)| &entry.base))
        .filter_map(Base::likely_version)
        .filter_map(|it| Some(it.digest?.hash()))
        .collect())
}

impl Log {
    /// Evicts the oldest steps until the rest are within bounds. Those since `spared` stay, so that
    /// a run cannot push out the record of what it did.
    pub fn trim(&mut self, spared: Time) -> Result<()> {
        let (mut seen, mut bytes) = (HashSet::new(), 0);
        let is_past = |(age, step): &(usize, &Step)| {
            bytes += written([*step])
                .filter(|(hash, _)| seen.insert(*hash))
                .map(|(_, size)| size)
                .sum::<u64>();
            step.time < spared
                && (*age >= MAX_STEPS || bytes > MAX_BYTES || now() - step.time > MAX_AGE)
        };
        let past = self.steps.iter().rev().enumerate().find(is_past);
        self.evict(past.map_or(0, |(age, _)| self.steps.len() - age))
            .map(drop)
    }

    /// Evicts the first `count`, but for the named ones and the newest. Returns how many went.
    fn evict(&mut self, count: usize) -> Result<usize> {
        let mut kept: BTreeSet<_> = names(&self.directory)?.into_values().collect();
        kept.insert(self.last_id);
        let goes = |place: usize, step: &Step| {
            place < count && step.label.is_some() && !kept.contains(&step.id)
        };
        let evicted = self
            .steps
            .iter()
            .enumerate()
            .filter(|(place, step)| goes(*place, step))
            .count();
        if evicted == 0 {
            return Ok(0);
        }
        let (mut steps, mut start) = (Vec::new(), 0);
        for (place, step) in self.steps.iter().enumerate() {
            if place >= count || kept.contains(&step.id) {
                let mut deltas = sum(&self.steps[start..place]);
                deltas.retain(|delta| delta.after.is_changed() || !steps.is_empty());
                let time = self.steps[place.saturating_sub(1)].time;
                steps.extend((!deltas.is_empty()).then_some(Step {
                    id: 0,
                    label: None,
                    time,
                    deltas,
                }));
                steps.push(step.clone());
                start = place + 1;
            }
        }
        let (deltas, time) = (sum(&self.steps[start..]), now());
        steps.extend((!deltas.is_empty()).then_some(Step {
            id: 0,
            label: None,
            time,
            deltas,
        }));
        self.rewrite(&self.directory.clone(), steps)
            .map(|()| evicted)
    }
}

/// Removes the steps of boxes that are long gone. It takes no box's lock. `own` is spared.
pub fn gc_abandoned(dirs: &Dirs, own: &Path) {
    let collect = |directory: &Path| {
        let written = fs::metadata(Log::file_in(directory)).and_then(|file| file.modified());
        (written.ok()?.elapsed().ok()?.as_nanos() > MAX_AGE as u128).then_some(())?;
        let (log, name) = (
            Log::load(directory).or_log("old steps stay")?,
            box_of(directory)?,
        );
        // `exists` would take a store that cannot be read for an empty one.
        records_dirs(dirs, &contents_dir(dirs, log.project())).or_log("old steps stay")?;
        let is_gone = !exists(dirs, log.project(), &name) && !is_lost(dirs, log.project(), &name);
        is_gone.then(|| remove_tree(directory).or_log("old steps stay"))?
    };
    for directory in dirs::entries(&dirs.steps())
        .map(|it| it.path())
        .filter(|directory| directory != own)
    {
        collect(&directory);
    }
}

fn box_of(steps_dir: &Path) -> Option<BoxName> {
    steps_dir
        .file_name()?
        .to_str()?
        .split_once('-')?
        .1
        .parse()
        .ok()
}

/// Removes the steps of boxes that are gone, and all that an idle box can do without. Returns how
/// many steps went.
pub fn gc(dirs: &Dirs) -> usize {
    let collect = |directory: &Path| -> Result<usize> {
        let mut log = Log::load(directory)?;
        let name = box_of(directory);
        let staged = name
            .as_ref()
            .map(|name| StagedBox::open(dirs, log.project(), name));
        match staged.transpose()?.flatten() {
            Some(staged) if staged.is_live() => Ok(0),
            Some(_locked) => log.catch_up().and_then(|()| log.evict(log.steps.len())),
            None if name.is_some_and(|name| is_lost(dirs, log.project(), &name)) => Ok(0),
            None => {
                remove_tree(directory)
                    .with_context(|| format!("cannot remove {}", show(directory)))?;
                Ok(log.steps.iter().filter(|step| step.label.is_some()).count())
            }
        }
    };
    (dirs::entries(&dirs.steps()).filter_map(|it| collect(&it.path()).or_log("old steps stay")))
        .sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::changes::base::version::{Digest, Version};
    use crate::changes::format;
    use crate::changes::steps::log::{Cause, Delta, Entry, Frame, Label};
    use crate::changes::steps::names::directory_in;
    use crate::common::tree::{FileKind, Node};

    const DAY: Time = 24 * 3600 * SECOND;

    /// Each step adds a file, so many days ago and of so many MiB. Returns the ids that a trim
    /// leaves, which must still lead to every file.
    fn kept(steps: &[(Time, u64)], named: Option<u64>, spared: Time) -> Vec<u64> {
        let directory = tempfile::tempdir().unwrap();
        let mut log = Log::load(directory.path()).unwrap();
        for (number, &(days, mebibytes)) in steps.iter().enumerate() {
            let node = Node {
                kind: FileKind::File,
                mode: 0o644,
                size: mebibytes << 20,
                inode: 1,
                mtime: 0,
                ctime: 0,
            };
            let own = Version::new(node, Some(Digest::of_bytes(&number.to_le_bytes()))).into();
            let delta = Delta {
                path: format!("/{number}").into(),
                before: Base::Absent,
                after: Entry {
                    own,
                    base: Base::Absent,
                },
                is_ignored: false,
            };
            let step = Step {
                id: 0,
                label: Some(Label::new(Cause::Work, "work")),
                time: now() - days * DAY,
                deltas: vec![delta],
            };
            log.add(&[Frame::Step(step)]).unwrap();
        }
        if let Some(id) = named {
            fs::create_dir(directory_in(directory.path())).unwrap();
            format::write(&directory_in(directory.path()).join("name"), &id).unwrap();
        }
        log.trim(spared).unwrap();
        let log = Log::load(directory.path()).unwrap();
        assert_eq!(log.changed.iter().count(), steps.len());
        let ids: Vec<_> = (log.steps.iter().map(|step| step.id).filter(|&id| id > 0)).collect();
        for &id in &ids {
            assert_eq!(sum(&log.steps[..log.end_of(id).unwrap()]).len() as u64, id);
        }
        ids
    }

    #[test]
    fn steps_of_over_thirty_days_go_but_for_the_named_and_the_newest() {
        let steps = [(50, 1), (40, 1), (31, 1), (29, 1), (1, 1)];
        assert_eq!(kept(&steps, None, Time::MAX), [4, 5]);
        assert_eq!(kept(&steps, Some(2), Time::MAX), [2, 4, 5]);
        assert_eq!(kept(&steps[..3], None, Time::MAX), [3]);
    }

    #[test]
    fn the_oldest_steps_go_past_a_gibibyte_but_none_of_the_present_run() {
        let steps = [(4, 1), (3, 500), (2, 500), (1, 500)];
        assert_eq!(kept(&steps[..3], None, Time::MAX), [1, 2, 3]);
        assert_eq!(kept(&steps, None, Time::MAX), [3, 4]);
        assert_eq!(kept(&steps, None, now() - 7 * DAY / 2), [2, 3, 4]);
    }
}
