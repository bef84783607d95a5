//! Which step wrote each line of a file.

use std::path::Path;

use similar::{Algorithm, DiffOp, capture_diff_slices_deadline};

use super::log::Log;
use super::query::bytes_of;
use crate::changes::base::base_index::Base;
use crate::changes::base::version::BaseContents;
use crate::changes::merge::has_lines;
use crate::common::error::{Error, Result};
use crate::common::text::show;

/// Past this, a diff settles for a longer result.
const DIFF_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(2);

pub struct BlamedLine {
    /// From 1.
    pub number: usize,
    pub step: u64,
    pub text: Vec<u8>,
}

/// The lines of the box's file that the host's did not have when the box first changed it.
pub fn blame(log: &Log, contents: &BaseContents, path: &Path) -> Result<Vec<BlamedLine>> {
    let refusal = |why: &str| Error::new(format!("cannot blame {}: {why}", show(path)));
    let text_of = |side: &Base| match side
        .version()
        .filter(|version| !version.node.is_directory())
    {
        Some(_) => bytes_of(path, side, contents).filter(|text| has_lines(text)),
        None => Some(Vec::new()),
    };
    let changes = log.steps.iter().filter_map(|step| {
        let place = step
            .deltas
            .binary_search_by(|delta| (*delta.path).cmp(path));
        Some((step.id, &step.deltas[place.ok()?]))
    });
    let mut lines: Option<Vec<(Vec<u8>, u64)>> = None;
    // Each text with who wrote it, since a rewind or an undo brings an earlier one back.
    let mut earlier = std::collections::HashMap::new();
    let mut is_readable = true;
    for (id, delta) in changes {
        for (side, id) in [(&delta.before, 0), (&delta.after.own, id)] {
            let text = text_of(side);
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
