//! Writing an earlier state into a box, merged with what the host has changed since.

use std::path::Path;
use std::time::Duration;

use super::{Target, put};
use crate::changes::side::Side;
use crate::changes::steps::log::{Entry, Log};
use crate::changes::sync::trees::Trees;
use crate::changes::sync::writer::{BoxWriter, Refusal};
use crate::changes::sync::{LeftKind, Summary};
use crate::changes::three_way::{Resolution, three_way};
use crate::changes::upper::Seen;
use crate::common::error::{Error, Result};
use crate::common::tree::FileKind;
use crate::git::layout::{Class, in_git_dir, inert_class};

/// A file that a run has open is tried again this often, in case it is only being read.
const RETRIES: [Duration; 3] = [
    Duration::from_millis(10),
    Duration::from_millis(50),
    Duration::from_millis(200),
];

const NOT_STORED: &str = "its contents at that step were not stored";

pub fn write(
    trees: &mut Trees,
    writer: &mut dyn BoxWriter,
    target: &Target,
    log: &Log,
    summary: &mut Summary,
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
            Err(Refusal::Failed(error)) => summary.leave(path, error.message, LeftKind::Failed),
            Err(_) => summary.leave(path, "it is changing just now", LeftKind::Failed),
        }
    }
    // An older base loses nothing, so the bases go first.
    trees.snapshot.save()?;
    // Deletions come before additions, and git's state comes after the objects that it names.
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
                Err(Refusal::InUse) => summary.leave(path, "the run has it open", LeftKind::Failed),
                Err(Refusal::NotEmpty) if side.is_none() => {}
                Err(Refusal::NotEmpty) => summary.leave(
                    path,
                    "a file or directory that stays is in its way",
                    LeftKind::Failed,
                ),
                Err(Refusal::Failed(error)) => summary.leave(path, error.message, LeftKind::Failed),
                Ok(_) if in_git_dir(Path::new(""), path) => summary.has_git_state = true,
                Ok(was_directory) => summary.files += usize::from(!was_directory),
            }
            false
        });
        match pause.filter(|_| !pending.is_empty()) {
            Some(pause) => std::thread::sleep(pause),
            None => break,
        }
    }
    Ok(())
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
            "no step has its current contents, so rewinding would lose them",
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

impl Trees {
    fn is_directory(&self, path: &Path) -> bool {
        matches!(self.seen(path), Ok(Seen::Own(node)) if node.is_directory())
    }
}
