//! The words for a change or a fold. Everything returned is safe on a terminal.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::canvas::{Canvas, LABEL_WIDTH, Remark, Style};
use super::outline::Item;
use super::repository;
use crate::changes::{Change, ChangePlan, Conflict, Kind, Side, Wait};
use crate::common::error::Result;
use crate::common::text::{self, count, show};
use crate::common::tree::FileKind;

/// From this many deleted files on, the deletion gets a warning of its own.
const MASS_DELETION: usize = 10;
const MAX_NAMED_PLACES: usize = 3;

/// Names paths as the user would type them in the working directory.
pub struct Describer<'a> {
    pub plan: &'a ChangePlan,
    cwd: PathBuf,
}

impl<'a> Describer<'a> {
    pub fn new(plan: &'a ChangePlan) -> Self {
        let cwd = std::env::current_dir()
            .ok()
            .filter(|cwd| cwd.starts_with(&plan.project));
        let cwd = cwd.unwrap_or_else(|| plan.project.clone());
        Self { plan, cwd }
    }

    pub fn typed(&self, absolute: &Path) -> PathBuf {
        if absolute.starts_with(&self.plan.project) {
            relative(absolute, &self.cwd)
        } else {
            absolute.to_owned()
        }
    }

    pub fn path(&self, absolute: &Path) -> String {
        show(self.typed(absolute))
    }

    pub fn place(&self, item: &Item) -> PathBuf {
        match item {
            Item::Change(index) => self.plan.changes[*index].absolute(),
            Item::Ignored { place, .. } | Item::Added { place, .. } => place.clone(),
            Item::Git { repository, .. } => self.plan.repositories[*repository].git_dir.clone(),
        }
    }

    pub fn name(&self, item: &Item) -> String {
        let is_directory = match item {
            Item::Change(index) => {
                let change = &self.plan.changes[*index];
                (change.new.as_ref().or(change.old.as_ref())).is_some_and(Side::is_directory)
            }
            Item::Ignored { is_directory, .. } => *is_directory,
            Item::Added { .. } | Item::Git { .. } => true,
        };
        self.path(&self.place(item)) + if is_directory { "/" } else { "" }
    }

    /// The line of `status` for an item, and beneath a repository its commits.
    pub fn write(&self, canvas: &mut dyn Canvas, item: &Item, max_subjects: usize) -> Result<()> {
        let (word, style) = label(self.plan, item);
        canvas.put(&format!("{word:LABEL_WIDTH$}"), style)?;
        if let Some(change) = item.change(self.plan)
            && let Some(from) = change.from()
        {
            canvas.put(
                &format!("{} -> ", self.path(&change.root.join(from))),
                Style::Plain,
            )?;
        }
        canvas.put(&self.name(item), Style::Plain)?;
        for (position, (remark, style)) in self.remarks(item).iter().enumerate() {
            canvas.put(if position == 0 { "  " } else { "; " }, Style::Plain)?;
            canvas.put(remark, *style)?;
        }
        canvas.end_line()?;
        match item {
            Item::Git { repository, .. } => repository::write_refs(
                canvas,
                &self.plan.repositories[*repository].refs,
                max_subjects,
            ),
            _ => Ok(()),
        }
    }

    pub fn remarks(&self, item: &Item) -> Vec<Remark> {
        match item {
            Item::Change(index) => {
                let change = &self.plan.changes[*index];
                [details(change), cautions(change), self.wait(change)].concat()
            }
            Item::Ignored { members, .. } => self.tally(members),
            Item::Added { members, .. } => {
                let marked = members
                    .iter()
                    .filter(|&&it| stands_out(&self.plan.changes[it]))
                    .count();
                let marks =
                    (marked > 0).then(|| (format!("! {marked} worth a look"), Style::Attention));
                self.tally(members).into_iter().chain(marks).collect()
            }
            Item::Git {
                repository,
                members,
            } => {
                let files = Some(count(members.len(), "file"));
                let held = item
                    .conflict(self.plan)
                    .map(|why| (held_for(why), Style::Alarm));
                let facts = repository::facts(&self.plan.repositories[*repository]).chain(files);
                facts.map(|text| (text, Style::Faint)).chain(held).collect()
            }
        }
    }

    fn wait(&self, change: &Change) -> Vec<Remark> {
        let held_with = |wait: &Wait| {
            (
                format!("held with {}", self.path(&wait.path)),
                Style::Attention,
            )
        };
        change
            .waits_for
            .as_deref()
            .map(held_with)
            .into_iter()
            .collect()
    }

    fn tally(&self, members: &[usize]) -> Vec<Remark> {
        let changes = || members.iter().map(|&index| &self.plan.changes[index]);
        let sizes = changes().filter_map(|change| Some(change.new.as_ref()?.size));
        let size = text::size(sizes.fold(0, u64::saturating_add));
        let deleted = changes().filter(|change| change.new.is_none()).count();
        let overwritten = changes().filter(|change| change.old.is_some()).count() - deleted;
        let mut remarks = vec![(
            format!("{}, {size}", count(members.len(), "file")),
            Style::Faint,
        )];
        for (number, fate) in [(overwritten, "overwritten"), (deleted, "deleted")] {
            remarks.extend((number > 0).then(|| (format!("! {number} {fate}"), Style::Attention)));
        }
        remarks
    }

    /// `deletes 412 files: 400 in docs/, 12 in src/`, if there are that many.
    pub fn mass_deletion(&self, items: &[Item]) -> Option<String> {
        let mut places: BTreeMap<(&Path, &Path), usize> = BTreeMap::new();
        for &index in items.iter().flat_map(Item::members) {
            let change = &self.plan.changes[index];
            if change.kind == Kind::Deleted && change.repository.is_none() {
                let parent = change.path.parent().and_then(|parent| parent.iter().next());
                *places
                    .entry((&change.root, parent.unwrap_or_default().as_ref()))
                    .or_default() += 1;
            }
        }
        let total: usize = places.values().sum();
        let mut places: Vec<_> = places.into_iter().collect();
        places.sort_by_key(|&(_, number)| std::cmp::Reverse(number));
        let named: Vec<_> = (places.iter().take(MAX_NAMED_PLACES))
            .map(|((root, top), number)| {
                let place: PathBuf = root.join(top).components().collect();
                format!("{number} in {}/", self.path(&place))
            })
            .chain((places.len() > MAX_NAMED_PLACES).then(|| "and more".to_owned()))
            .collect();
        (total >= MASS_DELETION).then(|| format!("deletes {total} files: {}", named.join(", ")))
    }
}

pub fn label(plan: &ChangePlan, item: &Item) -> (&'static str, Style) {
    match item {
        Item::Ignored { .. } => ("ignored", Style::Faint),
        Item::Added { .. } => ("added", Style::Added),
        Item::Git { .. } => ("git", Style::Place),
        Item::Change(index) => match plan.changes[*index].kind {
            Kind::Added => ("added", Style::Added),
            Kind::Modified => ("modified", Style::Modified),
            Kind::Deleted => ("deleted", Style::Removed),
            Kind::Renamed => ("renamed", Style::Place),
            Kind::Mode => ("mode", Style::Modified),
            Kind::Type => ("type", Style::Modified),
        },
    }
}

/// What the kind of a change leaves unsaid.
fn details(change: &Change) -> Vec<Remark> {
    let mut details = Vec::new();
    match (&change.old, &change.new) {
        (Some(old), Some(new)) if old.kind != new.kind => {
            details.push(format!("{} -> {}", noun(old), noun(new)));
        }
        (Some(old), Some(new)) if old.mode != new.mode => {
            details.push(format!("{:o} -> {:o}", old.mode, new.mode));
        }
        (None, Some(only)) | (Some(only), None) if only.kind == FileKind::Fifo => {
            details.push(noun(only).to_owned());
        }
        _ => {}
    }
    if let Some(target) = change.new.as_ref().and_then(Side::link_target) {
        details.push(format!("points to {}", show(target)));
    }
    if let Some(similarity @ ..100) = change.similarity() {
        details.push(format!("edited, {similarity}% the same"));
    }
    if change.ignored.is_some() && change.old.is_none() {
        details.push("ignored".to_owned());
    }
    details
        .into_iter()
        .map(|text| (text, Style::Faint))
        .collect()
}

/// What the user should know before committing a change.
pub fn cautions(change: &Change) -> Vec<Remark> {
    let is_merged = change.merged && change.conflict.is_none();
    let is_unprotected = change.ignored.is_some() && change.old.is_some();
    [
        (change.conflict.map(held_for), Style::Alarm),
        (
            change
                .runs_on_host
                .map(|what| format!("held, runs on the host: {what}")),
            Style::Alarm,
        ),
        (
            change.attention.map(|what| format!("! {what}")),
            Style::Attention,
        ),
        (
            is_unprotected.then(|| "! ignored, so git has no copy".to_owned()),
            Style::Attention,
        ),
        (
            is_merged.then(|| "merged with the host's edits".to_owned()),
            Style::Faint,
        ),
    ]
    .into_iter()
    .filter_map(|(text, style)| Some((text?, style)))
    .collect()
}

fn held_for(conflict: Conflict) -> String {
    format!("held, conflict: {conflict}")
}

/// Whether a reader in a hurry must still see it.
pub fn stands_out(change: &Change) -> bool {
    cautions(change)
        .iter()
        .any(|(_, style)| *style != Style::Faint)
}

pub fn noun(side: &Side) -> &'static str {
    match side.kind {
        FileKind::File => "file",
        FileKind::Directory => "directory",
        FileKind::Symlink => "symlink",
        FileKind::Fifo => "FIFO",
        FileKind::Special => "special file",
    }
}

/// The way from the directory `base` to `path`. Both are absolute.
pub fn relative(path: &Path, base: &Path) -> PathBuf {
    let way = base.ancestors().enumerate().find_map(|(steps, shared)| {
        let down = path.strip_prefix(shared).ok()?;
        Some(
            std::iter::repeat_n("..".as_ref(), steps)
                .chain(down)
                .collect::<PathBuf>(),
        )
    });
    way.filter(|way| !way.as_os_str().is_empty())
        .unwrap_or_else(|| ".".into())
}
