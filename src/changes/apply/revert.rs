//! Dropping part of a box. It needs no plan, so it works on a box that is too large to show.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::changes::base::base_index::Layer;
use crate::changes::base::runs::Runs;
use crate::changes::plan::{ChangePlan, root_holding};
use crate::changes::tidy::tidy;
use crate::changes::upper::Upper;
use crate::changes::upper_editor::Editor;
use crate::common::error::{Context, Error, OrLog, Result};
use crate::common::text::{quote, show};
use crate::common::tree::is_top;
use crate::overlay::StagedBox;

/// Drops all that the box has at and beneath these absolute paths.
pub fn revert_paths(staged: &StagedBox, paths: &[PathBuf]) -> Result<()> {
    staged.require_idle("revert")?;
    let mut runs = Runs::load(staged)?;
    if !runs.settled {
        // What a deleted directory covered has to be recorded before a part of it is uncovered.
        tidy(staged, &mut runs).or_log("the box is not tidied");
    }
    runs.unsettle(staged);
    for layer in Layer::all_of(staged) {
        let own = within_root(staged, &layer, paths)?;
        if own.is_empty() {
            continue;
        }
        let mut editor = Editor::open(staged, &layer)?;
        for path in &own {
            if let Some(file) = editor.file_above(path) {
                let file = layer.root.host.join(file);
                let problem = format!("the box has a file in place of {}", show(&file));
                return Err(Error::new(format!(
                    "{}: {problem}",
                    editor.host.cannot("revert", path)
                ))
                .hint(format!("revert that too: {}", quote(&file))));
            }
        }
        editor.release(&own)?;
        own.iter()
            .try_for_each(|path| editor.release_empty_parents(path))?;
        editor.finish()?;
    }
    // The rest may still be too large to read, which is no failure of this command.
    tidy(staged, &mut runs).or_log("the box is not tidied");
    staged.note_risk();
    Ok(())
}

impl ChangePlan {
    /// The changes that have to go if those within `paths` do.
    pub fn inseparable_from(&self, paths: &[PathBuf]) -> BTreeSet<usize> {
        let is_named = |index: &usize| {
            paths
                .iter()
                .any(|path| self.changes[*index].is_within(path))
        };
        let named: Vec<_> = (0..self.changes.len()).filter(is_named).collect();
        let units: BTreeSet<_> = named
            .iter()
            .filter_map(|&index| self.changes[index].unit)
            .collect();
        let is_of_git = |index: &usize| {
            self.changes[*index].repository.is_some() && !self.is_of_work_tree(*index)
        };
        let members = units.into_iter().flat_map(|unit| &self.units[unit].members);
        let found: BTreeSet<_> = members.chain(&named).copied().collect();
        // A work tree can go without the branch that it is on.
        match found.iter().any(is_of_git) {
            true => self.with_units(found),
            false => found,
        }
    }

    /// The absolute paths to revert, to be rid of these changes.
    pub fn places_of(&self, indexes: &BTreeSet<usize>) -> Vec<PathBuf> {
        let mut found = BTreeSet::new();
        for &index in indexes {
            let change = &self.changes[index];
            match change.repository.filter(|_| !self.is_of_work_tree(index)) {
                Some(repository) => _ = found.insert(self.repositories[repository].git_dir.clone()),
                None => found.extend(change.paths().map(|path| change.root.join(path))),
            }
        }
        found.into_iter().collect()
    }
}

/// The parts of `paths` that are this layer's, sorted, with its top given as what it holds.
fn within_root(staged: &StagedBox, layer: &Layer, paths: &[PathBuf]) -> Result<Vec<Arc<Path>>> {
    let host = &layer.root.host;
    if paths.iter().any(|path| host.starts_with(path)) {
        let upper = Upper::open(&layer.root)?;
        let top = Path::new("");
        let names = upper
            .names(top)
            .with_context(|| upper.cannot("read", top))?;
        let recorded = layer
            .read_records()?
            .into_iter()
            .flatten()
            .map(|record| record.path);
        let recorded = recorded.filter(|path| path.parent().is_some_and(is_top));
        let all = names
            .iter()
            .map(|name| Path::new(name).into())
            .chain(recorded);
        return Ok(all.collect::<BTreeSet<_>>().into_iter().collect());
    }
    let holding = paths.iter().filter_map(|path| root_holding(staged, path));
    let own = holding.filter(|(root, _)| root.host == *host);
    let mut own: Vec<Arc<Path>> = own.map(|(_, path)| path.into()).collect();
    own.sort();
    own.dedup_by(|later, earlier| later.starts_with(earlier));
    Ok(own)
}
