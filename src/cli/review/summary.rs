//! The few lines after a run.

use std::collections::BTreeMap;
use std::io;

use super::canvas::{Canvas, Stream, Style};
use super::describe::{Describer, label, stands_out};
use super::new_directories::fold;
use super::outline::{Item, Scope};
use super::output::reader_of;
use super::status::{FULL_STORE, warn};
use crate::changes::{ChangePlan, Kind, Reading};
use crate::cli::ui::Ui;
use crate::common::error::Result;
use crate::common::text::count;
use crate::overlay::StagedBox;

const MAX_ITEMS: usize = 6;
const MAX_SUBJECTS: usize = 3;
const NOTHING: &str = "safebox: no changes";

/// Says on standard error what is pending. A failure here does not fail the run.
pub fn summarize_run(staged: &StagedBox, reading: Reading, ui: &Ui) {
    if ui.silent || staged.is_untouched() {
        return ui.say(NOTHING);
    }
    let reader = reader_of(&io::stderr(), ui);
    let mut text = Stream {
        out: Vec::new(),
        reader,
    };
    let plan = reading.into_plan(staged);
    match plan.and_then(|plan| write_summary(&mut text, &plan, staged)) {
        Ok(()) => ui.say(String::from_utf8_lossy(&text.out).trim_end()),
        Err(error) => ui.warn_of(&error),
    }
}

fn write_summary(canvas: &mut impl Canvas, plan: &ChangePlan, staged: &StagedBox) -> Result<()> {
    let scope = &Scope::default();
    let items = fold(plan, 0..plan.changes.len(), scope);
    if items.is_empty() {
        return canvas.line(NOTHING, Style::Plain);
    }
    let describer = Describer::new(plan);
    canvas.line(&format!("safebox: {}", totals(plan, &items)), Style::Bold)?;
    let shown = most_telling(plan, &items);
    for item in &shown {
        describer.write(canvas, item, MAX_SUBJECTS)?;
    }
    let flag = staged.name().flag();
    if let rest @ 1.. = items.len() - shown.len() {
        canvas.line(
            &format!("and {rest} more: `safebox status{flag}`"),
            Style::Faint,
        )?;
    }
    let full_store = staged.filled_store().then(|| FULL_STORE.to_owned());
    for warning in describer
        .mass_deletion(&items)
        .into_iter()
        .chain(full_store)
    {
        warn(canvas, &warning)?;
    }
    let next = format!("next: `safebox{flag} diff`, `review`, `commit` or `revert`");
    canvas.line(&next, Style::Faint)
}

/// `124 changes pending (1 added, 3 modified, 120 ignored; 1 held)`. As in `commit`'s report, a
/// repository's data is one change.
fn totals(plan: &ChangePlan, items: &[Item]) -> String {
    let mut kinds: BTreeMap<(bool, &str), usize> = BTreeMap::new();
    for item in items {
        let (word, number) = match label(plan, item).0 {
            "mode" | "type" => ("modified", 1),
            "git" => ("in git", 1),
            word => (word, item.members().len()),
        };
        *kinds
            .entry((matches!(word, "ignored" | "in git"), word))
            .or_default() += number;
    }
    let parts: Vec<_> = kinds
        .iter()
        .map(|((_, word), number)| format!("{number} {word}"))
        .collect();
    let held = match items.iter().filter(|item| item.is_held(plan)).count() {
        0 => String::new(),
        number => format!("; {number} held"),
    };
    let total = count(kinds.values().sum(), "change");
    format!("{total} pending ({}{held})", parts.join(", "))
}

/// Chooses what is held or marked, then commits, then what changes the host's own files, and
/// ignored output last. The chosen items stay in their order.
fn most_telling<'a>(plan: &ChangePlan, items: &'a [Item]) -> Vec<&'a Item> {
    let rank = |item: &Item| match (item, item.change(plan)) {
        _ if item.is_held(plan) => 0,
        (_, Some(change)) if stands_out(change) => 1,
        (Item::Git { .. }, _) => 2,
        (Item::Ignored { .. }, _) => 5,
        (_, Some(change)) if change.ignored.is_some() => 5,
        (_, Some(change)) if change.kind != Kind::Added => 3,
        _ => 4,
    };
    let mut chosen: Vec<usize> = (0..items.len()).collect();
    chosen.sort_by_cached_key(|&position| rank(&items[position]));
    // One more takes no more room than saying that there is one more.
    if chosen.len() > MAX_ITEMS + 1 {
        chosen.truncate(MAX_ITEMS);
    }
    chosen.sort_unstable();
    chosen
        .into_iter()
        .map(|position| &items[position])
        .collect()
}
