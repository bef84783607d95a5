//! Dropping part of a box. It needs no plan, so it works on a box that is too large to show.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::changes::base::base_index::Layer;
use crate::changes::base::runs::Runs;
use crate::changes::plan::{ChangePlan, root_holding};
use crate::changes::tidy::tidy;
use crate::changes::upper::Editor;
use crate::common::error::{Context, Error, Result};
use crate::common::text::{quote, show};
use crate::common::tree::{Tree, is_top};
use crate::overlay::StagedBox;

/// Drops all that the box has at and beneath these absolute paths.
pub fn revert_paths(staged: &StagedBox, paths: &[PathBuf]) -> Result<()> {
    staged.require_idle("revert")?;
    let mut runs = Runs::load(staged)?;
    if !runs.settled {
        // What a deleted directory covered has to be recorded before a part of it is uncovered.
        let _ = tidy(staged, &mut runs);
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
    let _ = tidy(staged, &mut runs);
    staged.note_risk();
    Ok(())
}

impl ChangePlan {
    /// What has to go if `paths` do: the other name of a rename, and all of a repository's data.
    pub fn inseparable_from(&self, paths: &[PathBuf]) -> Vec<PathBuf> {
        let named = self
            .changes
            .iter()
            .filter(|change| paths.iter().any(|path| change.is_within(path)));
        let mut found = BTreeSet::new();
        for change in named {
            if let Some(repository) = change.repository {
                found.insert(self.repositories[repository].git_dir.clone());
            } else if change.from.is_some() {
                found.extend(change.paths().map(|path| change.root.join(path)));
            }
        }
        found.into_iter().collect()
    }
}

/// The parts of `paths` that are this layer's, sorted, with its top given as what it holds.
fn within_root(staged: &StagedBox, layer: &Layer, paths: &[PathBuf]) -> Result<Vec<Arc<Path>>> {
    let host = &layer.root.host;
    if paths.iter().any(|path| host.starts_with(path)) {
        let upper = Tree::open(&layer.root.upper)?;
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
