//! Pending changes, a line each.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use super::canvas::{Canvas, LABEL_WIDTH, Style};
use super::describe::Describer;
use super::git_advice::{branch_hint, commit_warnings, commits_hint};
use super::new_directories::fold;
use super::outline::{Item, Scope};
use super::output::{reader_of, to_stdout};
use super::repository::write_refs;
use crate::changes::accepting_hint;
use crate::changes::{ChangePlan, RefUpdate};
use crate::cli::ui::Ui;
use crate::common::error::Result;
use crate::common::text::quote;
use crate::git::layout::UNFINISHED;
use crate::overlay::BoxName;

/// Lines for one repository's refs, and as many again for the subjects of their commits.
pub const MAX_SUBJECTS: usize = 50;
pub const FULL_STORE: &str = "a run filled the box's store, so files may be cut short or empty";

pub fn print_status(
    plan: &ChangePlan,
    scope: &Scope,
    name: &BoxName,
    filled_store: bool,
    ui: &Ui,
) -> Result<()> {
    let items = fold(plan, scope.indexes(plan), scope);
    let describer = Describer::new(plan);
    let mut only_in_commits = plan.only_in_commits();
    only_in_commits.paths.retain(|path| scope.has(path));
    to_stdout(reader_of(&io::stdout(), ui), |out| {
        write_items(out, &describer, &items)?;
        commit_warnings(plan, &only_in_commits).try_for_each(|warning| warn(out, &warning))?;
        if filled_store {
            warn(out, FULL_STORE)?;
        }
        Ok(())
    })?;
    if plan.live {
        ui.note("a run is going on in this box, and may change more");
    }
    let of_commits = (!only_in_commits.paths.is_empty()).then(|| commits_hint(&name.flag()));
    let of_git = branch_hint(plan, name).into_iter().chain(of_commits);
    for hint in of_git.chain(held_hints(&describer, &items, name)) {
        ui.hint(hint);
    }
    Ok(())
}

/// The lines of `status` for some of a plan's changes.
pub fn list(plan: &ChangePlan, indexes: &[usize], ui: &Ui) -> Result<()> {
    let scope = &Scope::default();
    let items = fold(plan, indexes.iter().copied(), scope);
    to_stdout(reader_of(&io::stdout(), ui), |out| {
        write_items(out, &Describer::new(plan), &items)
    })
}

/// The lines of `status` for one repository's refs. `place` is escaped.
pub fn list_refs(place: &str, refs: &[RefUpdate], ui: &Ui) -> Result<()> {
    to_stdout(reader_of(&io::stdout(), ui), |out| {
        out.line(&format!("{:LABEL_WIDTH$}{place}/", "git"), Style::Plain)?;
        write_refs(out, refs, MAX_SUBJECTS)
    })
}

pub fn print_no_changes(ui: &Ui) -> Result<()> {
    to_stdout(reader_of(&io::stdout(), ui), write_no_changes)
}

pub fn warn_of_full_store(ui: &Ui) {
    ui.warn(FULL_STORE);
}

fn write_no_changes(canvas: &mut impl Canvas) -> Result<()> {
    canvas.line("no changes", Style::Plain)
}

fn write_items(canvas: &mut impl Canvas, describer: &Describer, items: &[Item]) -> Result<()> {
    if items.is_empty() {
        return write_no_changes(canvas);
    }
    for item in items {
        describer.write(canvas, item, MAX_SUBJECTS)?;
    }
    describer
        .mass_deletion(items)
        .map_or(Ok(()), |deletion| warn(canvas, &deletion))
}

pub fn warn(canvas: &mut impl Canvas, message: &str) -> Result<()> {
    canvas.put("warning: ", Style::Alarm)?;
    canvas.line(message, Style::Bold)
}

/// How to settle each kind of held change, with the first path of the kind.
fn held_hints(describer: &Describer, items: &[Item], name: &BoxName) -> Vec<String> {
    let (plan, flag) = (describer.plan, name.flag());
    let argument = |place: &Path| {
        let path = describer.typed(place);
        match path.as_os_str().as_encoded_bytes().starts_with(b"-") {
            true => quote(Path::new(".").join(path)),
            false => quote(path),
        }
    };
    let mut conflicts = BTreeMap::new();
    for item in items {
        if let Some(conflict) = item.conflict(plan) {
            let (kind, _) = conflict.hint("", "");
            conflicts.entry(kind).or_insert((conflict, item));
        }
    }
    let mut hints: Vec<_> = (conflicts.values())
        .map(|(conflict, item)| conflict.hint(&flag, &argument(&describer.place(item))).1)
        .collect();
    let changes = items.iter().filter_map(|item| item.change(plan));
    let (unfinished, others): (Vec<_>, Vec<_>) = changes
        .filter(|change| change.runs_on_host.is_some())
        .partition(|change| change.runs_on_host == Some(UNFINISHED));
    let firsts = unfinished.first().into_iter().chain(others.first());
    hints.extend(firsts.map(|change| accepting_hint(plan, change, &flag, &argument)));
    hints
}
