//! Which step wrote each line of a file.

use std::path::Path;

use similar::{Algorithm, DiffOp, capture_diff_slices_deadline};

use super::log::{Delta, Log, Step};
use super::query::bytes_of;
use crate::changes::base::base_index::Base;
use crate::changes::base::version::BaseContents;
use crate::changes::merge::has_lines;
use crate::changes::plan::renames;
use crate::common::error::{Error, Result};
use crate::common::text::show;
use crate::common::tree::FileKind;

/// Past this, a diff settles for a longer result.
const DIFF_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(2);

/// Of the files that one step deleted, in search of a former name.
const MAX_BYTES_COMPARED: u64 = 256 << 20;

pub struct BlamedLine {
    /// From 1.
    pub number: usize,
    pub step: u64,
    pub text: Vec<u8>,
}

/// The lines of the box's file that the host's did not have when the box first changed it.
pub fn blame(log: &Log, contents: &BaseContents, path: &Path) -> Result<Vec<BlamedLine>> {
    let refusal = |why: &str| Error::new(format!("cannot blame {}: {why}", show(path)));
    let text_of = |path: &Path, side: &Base| match side
        .version()
        .filter(|version| !version.node.is_directory())
    {
        Some(_) => bytes_of(path, side, contents).filter(|text| has_lines(text)),
        None => Some(Vec::new()),
    };
    let mut lines: Option<Vec<(Vec<u8>, u64)>> = None;
    // Each text with who wrote it, since a rewind or an undo brings an earlier one back.
    let mut earlier = std::collections::HashMap::new();
    let mut is_readable = true;
    for (id, from, to) in history(log, contents, path) {
        for (path, side, id) in [(&from.path, &from.before, 0), (&to.path, &to.after.own, id)] {
            let text = text_of(path, side);
            is_readable = text.is_some();
            let text = text.unwrap_or_default();
            let known = earlier.entry(blake3::hash(&text));
            lines = Some(
                known
                    .or_insert_with(|| advance(lines.as_deref().unwrap_or_default(), &text, id))
                    .clone(),
            );
        }
    }
    let lines = lines
        .ok_or_else(|| refusal("no step has changed it").hint("`safebox log` lists the steps"))?;
    if !is_readable {
        return Err(refusal("it is not text, or is too large"));
    }
    let numbered = (1..).zip(lines).filter(|(_, (_, step))| *step != 0);
    Ok(numbered
        .map(|(number, (text, step))| BlamedLine { number, step, text })
        .collect())
}

/// The steps that changed the file, oldest first, each with the deltas of its old and its new name.
fn history<'a>(
    log: &'a Log,
    contents: &BaseContents,
    mut path: &'a Path,
) -> Vec<(u64, &'a Delta, &'a Delta)> {
    let mut history = Vec::new();
    for step in log.steps.iter().rev() {
        if let Some(to) = step.delta_at(path) {
            let from = moved_from(step, to, contents).unwrap_or(to);
            history.push((step.id, from, to));
            path = &from.path;
        }
    }
    history.reverse();
    history
}

fn moved_from<'a>(step: &'a Step, to: &Delta, contents: &BaseContents) -> Option<&'a Delta> {
    let mut room = MAX_BYTES_COMPARED;
    let mut file = |it: &Base| {
        let version = it.version().filter(|it| it.node.kind == FileKind::File)?;
        room = room.checked_sub(version.node.size)?;
        version.side(contents)
    };
    let arrived = file(&to.after.own).filter(|_| to.is_notable())?;
    let gone: Vec<_> = (step.deltas.iter().filter(|delta| delta.deletes_file()))
        .filter_map(|delta| Some((delta, file(&delta.before)?)))
        .collect();
    let sources: Vec<_> = gone.iter().map(|(it, side)| (&*it.path, side)).collect();
    let (from, _, similarity) = renames::pair(&sources, &[(&to.path, &arrived)]).pop()?;
    renames::is_move(similarity, to.before.is_absent()).then_some(gone[from].0)
}

fn advance(old: &[(Vec<u8>, u64)], text: &[u8], step: u64) -> Vec<(Vec<u8>, u64)> {
    let new: Vec<_> = text.split_inclusive(|&c| c == b'\n').collect();
    let before: Vec<&[u8]> = old.iter().map(|(line, _)| &line[..]).collect();
    let mut lines: Vec<_> = new.iter().map(|line| (line.to_vec(), step)).collect();
    let deadline = Some(std::time::Instant::now() + DIFF_TIMEOUT);
    for operation in capture_diff_slices_deadline(Algorithm::Myers, &before, &new, deadline) {
        if let DiffOp::Equal {
            old_index,
            new_index,
            len,
        } = operation
        {
            (0..len).for_each(|offset| lines[new_index + offset].1 = old[old_index + offset].1);
        }
    }
    lines
}
