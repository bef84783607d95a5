//! Brings the box into line with what a transaction did to the host. All of it can be repeated.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use super::step::{Action, Dropped, Step, is_as_expected, slot_name};
use super::{Journal, Transaction};
use crate::changes::base::base_index::{Base, BaseIndex, Layer, Record};
use crate::changes::base::runs::Runs;
use crate::changes::base::snapshot::Snapshot;
use crate::changes::base::version::{BaseContents, Version};
use crate::changes::change::Role;
use crate::changes::limits::HASHED_SIZE;
use crate::changes::parallel;
use crate::changes::plan::root_holding;
use crate::changes::plan::scan_upper::UpperScan;
use crate::changes::side::Side;
use crate::changes::steps::{Cause, Label, Log, record_command_in};
use crate::changes::tidy::tidy;
use crate::changes::upper::Draft;
use crate::changes::upper_editor::Editor;
use crate::common::error::{Context, Error, Result};
use crate::common::path_map::PathMap;
use crate::common::report::Reporter;
use crate::common::tree::{Node, Tree, parents};
use crate::git::refs::{self, PackedRefs};
use crate::overlay::StagedBox;

const DRAFTS_AT_ONCE: usize = 32 * parallel::BATCH;

/// After a commit: what was committed is the new base. A live box is not touched beyond that.
pub fn settle(
    staged: &StagedBox,
    transaction: &Transaction,
    journal: &Journal,
    applied: &[bool],
) -> Result<()> {
    let live = staged.is_live();
    let mut snapshot = Snapshot::load(&staged.records_dir())?;
    for layer in Layer::all_of(staged) {
        let mut base_index = BaseIndex::load(&layer)?;
        for (step, _) in journal
            .steps
            .iter()
            .zip(applied)
            .filter(|(_, taken)| **taken)
        {
            if let (Some(base), Some(record)) = (&step.base, base_index.records.get_mut(&step.path))
                && transaction.header.roots[step.root].path == layer.root.host
            {
                record.base = base.clone();
                record.committed_live = live;
                snapshot.record_commit(&layer.root.host.join(&step.path), base, live);
            }
        }
        base_index.save()?;
    }
    snapshot.save()?;
    if live {
        Ok(())
    } else {
        tidy(staged, &mut Runs::load(staged)?)
    }
}

/// After an undo: what came off the host is pending again. `log` is the box's, if it has been read.
pub fn return_undone(
    staged: &mut StagedBox,
    transaction: &Transaction,
    (journal, applied): (&Journal, &[bool]),
    log: Option<Log>,
    reporter: &dyn Reporter,
) -> Result<()> {
    let undone = journal
        .steps
        .iter()
        .zip(applied)
        .filter(|(_, taken)| **taken);
    let returns = undone.map(|(step, _)| Return::new(step, step.old(), step.result()));
    // First, since removing the record's links to the restored files changes their ctimes.
    let undoes = transaction.header.undoes.as_deref();
    undoes.map_or(Ok(()), |id| transaction.history.mark_undone(id))?;
    put_back(staged, transaction, returns.collect(), true, reporter).map_err(|error| {
        error.hint("the changes are safe: make room, or move the box to disk with `safebox save`")
    })?;
    // The slots have the only copy on disk, and they go next.
    record_command_in(staged, log, Some(Label::new(Cause::Undo, "undo")));
    staged.note_risk_once();
    transaction.sync()
}

/// After a commit that outlived its box: what did not reach the host is pending again.
pub fn return_unapplied(
    staged: &mut StagedBox,
    transaction: &Transaction,
    journal: &Journal,
    applied: &[bool],
    reporter: &dyn Reporter,
) -> Result<()> {
    let unapplied = journal
        .steps
        .iter()
        .zip(applied)
        .filter(|(_, taken)| !**taken);
    let unapplied = unapplied.filter(|(step, _)| step.role != Role::GitObject);
    let returns = unapplied.map(|(step, _)| Return::new(step, step.result(), step.old()));
    let returns: Vec<_> = returns.collect();
    if returns.is_empty() || staged.is_live() {
        return Ok(());
    }
    put_back(staged, transaction, returns, false, reporter)
}

struct Return<'a> {
    step: &'a Step,
    /// What the box is to have.
    own: Own,
    /// What the host should have, to be its base.
    host: Option<Node>,
}

enum Own {
    Slot(usize),
    /// The host's file, with this mode.
    Mode(u32),
    Deletion,
    Unchanged,
}

impl<'a> Return<'a> {
    fn new(step: &'a Step, own: Option<Node>, host: Option<Node>) -> Self {
        let own = match (step.dropped, &step.action, own) {
            (Some(Dropped::Slot(slot)), ..) => Own::Slot(slot),
            (Some(Dropped::Nothing), ..) | (None, Action::Keep(_), _) => Own::Unchanged,
            (Some(Dropped::Deletion), ..) | (.., None) => Own::Deletion,
            (None, Action::Chmod { .. }, Some(own)) => Own::Mode(own.mode),
            (None, Action::Swap { .. }, Some(_)) => Own::Slot(step.slot),
        };
        Self { step, own, host }
    }
}

/// Where the box already has something newer, that stays, and takes the new base if `rebases`.
fn put_back(
    staged: &mut StagedBox,
    transaction: &Transaction,
    returns: Vec<Return>,
    rebases: bool,
    reporter: &dyn Reporter,
) -> Result<()> {
    staged.require_idle("return the changes to the box")?;
    let mut runs = Runs::load(staged)?;
    if !runs.settled {
        tidy(staged, &mut runs)?;
    }
    let mut by_root: BTreeMap<_, PathMap<Return>> = BTreeMap::new();
    let mut staged_roots = Vec::new();
    for entry in returns
        .into_iter()
        .filter(|entry| !matches!(entry.own, Own::Unchanged))
    {
        let root = &transaction.host(entry.step.root)?.path;
        if !staged_roots.contains(root) {
            staged.stage(root, &[])?;
            staged_roots.push(root.clone());
        }
        let absolute = root.join(&entry.step.path);
        if let Some((root, path)) = root_holding(staged, &absolute) {
            by_root
                .entry(root.host.clone())
                .or_default()
                .insert(path, entry);
        }
    }
    let base_contents = BaseContents::of(staged);
    for layer in Layer::all_of(staged) {
        let Some(returns) = by_root.remove(&layer.root.host) else {
            continue;
        };
        UpperScan::take(staged, layer.clone(), &runs, &base_contents)?.save_for_good()?;
        let mut editor = Editor::open(staged, &layer)?;
        let mut returns: Vec<_> = returns.into_entries().collect();
        returns.retain(|(path, entry)| record(&mut editor, path, entry, &base_contents, rebases));
        // Records come first: one with no entry is dropped, but an entry with none has no base.
        editor.base_index.save()?;
        let progress = reporter.progress("restoring", Some(returns.len() as u64));
        for part in returns.chunks(DRAFTS_AT_ONCE) {
            let prepared = parallel::map(part, &*progress, |(path, entry)| {
                prepare(&editor, transaction, path, entry)
            })?;
            for ((path, _), prepared) in part.iter().zip(prepared) {
                match prepared {
                    Prepared::Nothing => {}
                    Prepared::Deletion => editor.delete(path)?,
                    Prepared::Directory(mode) => editor.put_directory(path, mode)?,
                    Prepared::Copy(draft) => editor.put_draft(path, draft)?,
                }
            }
        }
        editor.finish()?;
    }
    tidy(staged, &mut runs)
}

/// Says whether the box lacks the path.
fn record(
    editor: &mut Editor,
    path: &Arc<Path>,
    entry: &Return,
    base_contents: &BaseContents,
    rebases: bool,
) -> bool {
    let records = &mut editor.base_index.records;
    let base = match &entry.step.contested {
        // A later run built on how the conflict was settled.
        Some(_) if records.contains_key(path) => Base::Unknown,
        Some(base) => base.unpack(&editor.host.path.join(path), base_contents),
        None => base_on_host(&editor.host, path, entry.host, base_contents),
    };
    if let Some(record) = records.get_mut(path) {
        if rebases && !record.base.is_alike(&base) {
            let was_built_on_it = entry
                .step
                .base
                .as_ref()
                .is_some_and(|left| record.base.is_alike(left));
            record.base = if was_built_on_it { base } else { Base::Unknown };
        }
        return false;
    }
    let sealed = true;
    records.insert(
        path.clone(),
        Record {
            sealed,
            ..Record::new(path, base)
        },
    );
    for parent in parents(path) {
        if records.contains_key(parent) {
            break;
        }
        let base = match editor.host.node(parent) {
            Ok(Some(host)) if host.is_directory() => Version::new(host, None).into(),
            Ok(None) => Base::Absent,
            _ => Base::Unknown,
        };
        records.insert(parent, Record::new(&parent.into(), base));
    }
    true
}

fn base_on_host(
    host: &Arc<Tree>,
    path: &Arc<Path>,
    expected: Option<Node>,
    base_contents: &BaseContents,
) -> Base {
    match host.node(path) {
        Ok(None) if expected.is_none() => absent_base(host, path),
        Ok(Some(node)) if is_as_expected(expected, Some(node)) => {
            match Side::stored(host, path, node) {
                Ok(side) => {
                    Version::capture(node, &side, &host.path.join(path), base_contents).into()
                }
                Err(_) => Base::Unknown,
            }
        }
        _ => Base::Unknown,
    }
}

/// The base, as of now, of a path where the host has no file. A ref may be packed.
fn absent_base(host: &Tree, path: &Path) -> Base {
    let packed = |(git_dir, name): (&Path, _)| {
        let contents = host.small_file(&git_dir.join(refs::PACKED), HASHED_SIZE)?;
        Some(Base::of_packed(&PackedRefs::parse(&contents), name))
    };
    refs::split(host, path)
        .and_then(packed)
        .unwrap_or(Base::Absent)
}

enum Prepared {
    Nothing,
    Deletion,
    Directory(u32),
    Copy(Draft),
}

/// The part of returning a path that needs no order.
fn prepare(
    editor: &Editor,
    transaction: &Transaction,
    path: &Path,
    entry: &Return,
) -> Result<Prepared> {
    let failure = || editor.host.cannot("restore", path);
    let on_host;
    let (directory, name, mode) = match entry.own {
        Own::Unchanged => return Ok(Prepared::Nothing),
        Own::Deletion => return Ok(Prepared::Deletion),
        Own::Slot(slot) => {
            let slots = transaction.slots(entry.step.root, &entry.step.path);
            (slots, slot_name(slot), None)
        }
        Own::Mode(mode) => {
            on_host = editor.host.parent(path).with_context(failure)?;
            let Some((parent, name)) = &on_host else {
                return Ok(Prepared::Nothing);
            };
            (parent.as_fd(), name.into(), Some(mode))
        }
    };
    let found = Node::at(directory, &name).with_context(failure)?;
    let node = found.ok_or_else(|| Error::new(format!("{}: it is gone", failure())))?;
    let node = Node {
        mode: mode.unwrap_or(node.mode),
        ..node
    };
    match node.is_directory() {
        true => Ok(Prepared::Directory(node.mode)),
        false => (editor.draft_copy(path, (directory, &name), &node)).map(Prepared::Copy),
    }
}
