//! A work copy: what an overlay would show, as ordinary files, for a run that can mount nothing.
//!
//! The box keeps its form, so all that reads or commits one is the same for both back ends. `fill`
//! and `live` bring the box and the host into the copy, and `collect` takes a run's changes from
//! the copy into the upper. The `index` tells the two apart. All of it needs the box's lock.

mod collect;
mod compare;
mod entry;
mod fill;
mod index;
mod live;
mod located;
mod sides;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

pub use collect::Reach;
use collect::{Collected, Collector};
use index::Index;
pub use live::LivePart;
use sides::Sides;

use crate::changes::overwrite::finish_interrupted;
use crate::common::dirs::{self, Dirs};
use crate::common::error::{Context, Error, Result};
use crate::common::report::Reporter;
use crate::common::text::show;
use crate::common::tree::innermost;
use crate::overlay::{CopyPlace, Part, StagedBox, remove_tree};

pub struct WorkCopy {
    pub place: CopyPlace,
    index: Index,
    sides: Vec<Sides>,
    /// The programs that were collected with the copy's path in them.
    pub located: BTreeSet<PathBuf>,
}

impl WorkCopy {
    pub fn at(place: CopyPlace) -> Self {
        Self {
            index: Index::at(place.index()),
            place,
            sides: Vec::new(),
            located: BTreeSet::new(),
        }
    }

    pub fn parts(&self) -> &[Part] {
        &self.index.parts
    }

    /// Learns what other commands have done. Call it after each locking of the box.
    pub fn reload(&mut self, staged: &StagedBox) -> Result<()> {
        finish_interrupted(&staged.records_dir());
        self.index.catch_up().with_context(|| self.cannot("read"))?;
        if !(self.sides.iter().map(|it| &it.part)).eq(&self.index.parts) {
            self.sides = Sides::of(staged, &self.place, &self.index.parts)?;
        }
        Ok(())
    }

    /// For the first of a box's runs. Afterwards the copy has `parts`, and nothing else.
    pub fn fill(
        &mut self,
        staged: &StagedBox,
        parts: &[Part],
        reporter: &dyn Reporter,
    ) -> Result<()> {
        self.index.catch_up().with_context(|| self.cannot("read"))?;
        let paths = |parts: &[Part]| parts.iter().map(|it| it.path.clone()).collect::<Vec<_>>();
        let (before, now) = (paths(&self.index.parts), paths(parts));
        // Where a part has come or gone within another, its files have another source.
        for changed in
            (before.iter().chain(&now)).filter(|it| before.contains(it) != now.contains(it))
        {
            if !before.is_empty() {
                self.index.set(changed, None);
                self.remove(changed)
                    .with_context(|| self.cannot("update"))?;
            }
        }
        self.index.set_parts(parts);
        self.clear_scratch()?;
        self.sides = Sides::of(staged, &self.place, parts)?;
        for sides in &self.sides {
            // A run may have put anything in its place. The way to it is sound by now.
            let top = self.place.inside(&sides.part.path);
            if top.symlink_metadata().is_ok_and(|it| !it.is_dir()) {
                remove_tree(&top).with_context(|| format!("cannot remove {}", show(&top)))?;
            }
            dirs::create_private(&top)?;
            fill::fill(&self.place, sides, &mut self.index, reporter)?;
        }
        (self.index.set_updating(false))
            .and_then(|()| self.index.compact())
            .with_context(|| self.cannot("update"))?;
        self.place.set_busy(true)
    }

    /// Moves what the box lacks out of the chosen parts, and says where to. No run may be live.
    pub fn set_aside(
        &mut self,
        is_chosen: fn(&Part) -> bool,
        reporter: &dyn Reporter,
    ) -> Result<()> {
        (self.sides.iter().filter(|it| is_chosen(&it.part)))
            .try_for_each(|sides| {
                let strays = compare::strays(sides, &self.index)?;
                fill::clear(&self.place, sides, &mut self.index, &strays, reporter)
            })
            .with_context(|| self.cannot("clear"))
    }

    /// Takes in what runs have changed at each path, and with `Reach::Tree` beneath it.
    pub fn collect<'a>(
        &mut self,
        paths: impl IntoIterator<Item = (&'a Path, Reach)>,
    ) -> Result<()> {
        let paths: Vec<_> = (paths.into_iter())
            .filter_map(|(path, reach)| Some((self.part_of(path)?, path, reach)))
            .collect();
        let mut collected = Collected::default();
        for (number, sides) in self.sides.iter().enumerate() {
            let mut paths = paths.iter().filter(|(part, ..)| *part == number).peekable();
            let mut collect = || {
                let collector = paths
                    .peek()
                    .map(|_| Collector::new(sides, &mut self.index, &mut collected));
                let Some(mut collector) = collector.transpose()?.flatten() else {
                    return Ok(());
                };
                paths.try_for_each(|(_, path, reach)| collector.collect(path, *reach))
            };
            if let Err(error) = collect() {
                collected
                    .failure
                    .get_or_insert((sides.part.path.clone(), error));
            }
        }
        self.located.append(&mut collected.located);
        let saved = self.save();
        let Some((path, error)) = collected.failure else {
            return saved;
        };
        Err(Error::caused(
            format!(
                "cannot copy {} from the work copy into the box",
                show(&path)
            ),
            error,
        )
        .hint(format!("it is still in {}", show(self.place.inside(&path)))))
    }

    pub fn collect_all(&mut self) -> Result<()> {
        let tops: Vec<_> = self.parts().iter().map(|it| it.path.clone()).collect();
        self.collect(tops.iter().map(|top| (&**top, Reach::Tree)))
    }

    pub fn save(&mut self) -> Result<()> {
        self.index.save().with_context(|| self.cannot("record"))
    }

    /// `None` outside every part.
    pub fn part_holding(&mut self, path: &Path) -> Option<LivePart<'_>> {
        Some(LivePart {
            sides: &self.sides[self.part_of(path)?],
            place: &self.place,
            index: &mut self.index,
        })
    }

    /// Removes all but the parts, such as a run's HOME. No run may be live.
    pub fn clear_scratch(&self) -> Result<()> {
        self.clear_around_parts(Path::new("/"))
            .with_context(|| self.cannot("clear"))
    }

    fn clear_around_parts(&self, directory: &Path) -> io::Result<()> {
        let own = self.place.inside(directory);
        rustix::fs::chmod(&own, rustix::fs::Mode::RWXU)?;
        for entry in own.read_dir()? {
            let entry = entry?;
            let path = directory.join(entry.file_name());
            let leads_to_part = self.parts().iter().any(|it| it.path.starts_with(&path));
            if !leads_to_part || !entry.file_type()?.is_dir() {
                remove_tree(&entry.path())?;
            } else if !self.index.is_part(&path) {
                self.clear_around_parts(&path)?;
            }
        }
        Ok(())
    }

    /// A run may have left a symlink on the way.
    fn remove(&self, path: &Path) -> io::Result<()> {
        let own = self.place.inside(path);
        match dirs::resolve_existing(&own) == own {
            true => remove_tree(&own),
            false => Ok(()),
        }
    }

    fn part_of(&self, path: &Path) -> Option<usize> {
        let parts = self.sides.iter().map(|it| &it.part.path);
        innermost((0..).zip(parts), path).map(|(at, _)| at)
    }

    fn cannot(&self, verb: &str) -> String {
        format!("cannot {verb} the work copy {}", show(&self.place.tree))
    }
}

/// Brings up to date each box whose run was killed, and those of the project at `directory` whose
/// runs are live, so that a command finds all their work in the box.
pub fn collect_work_copies(dirs: &Dirs, directory: &Path, reporter: &dyn Reporter) {
    for place in CopyPlace::each_busy(dirs) {
        let collect = || {
            let Some(staged) = StagedBox::open(dirs, &place.project, &place.name)? else {
                // A reboot may have taken the box. The next run then sets the copy's work aside.
                return if place.is_busy() {
                    place.set_busy(false)
                } else {
                    Ok(())
                };
            };
            let is_live = staged.is_live();
            if is_live && !directory.starts_with(&place.project) {
                return Ok(());
            } else if !is_live {
                place.await_last_process()?;
            }
            let mut copy = WorkCopy::at(place.clone());
            if place.may_hold_work() {
                copy.reload(&staged)?;
            }
            if place.is_busy() {
                copy.collect_all()?;
            }
            match is_live {
                true => Ok(()),
                false => (copy.set_aside(|_| true, reporter)).and_then(|()| place.set_busy(false)),
            }
        };
        collect().unwrap_or_else(|error| reporter.warn_of(&error));
    }
}

/// Removes the copies that hold nothing but what their boxes have, and says how many.
pub fn gc(dirs: &Dirs) -> Result<usize> {
    let mut removed = 0;
    for place in CopyPlace::each(dirs) {
        // A run that starts has its box locked until the copy is marked as busy.
        let staged = StagedBox::open(dirs, &place.project, &place.name)?;
        if !place.may_hold_work() && !staged.as_ref().is_some_and(StagedBox::is_live) {
            place.remove()?;
            removed += 1;
        }
    }
    Ok(removed)
}
