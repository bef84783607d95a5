//! `commit -p`: a question for each hunk, as `git add -p` asks them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, BufRead, IsTerminal, Write};

use super::canvas::{Canvas, Style};
use super::describe::Describer;
use super::lines::LineDiff;
use super::outline::{Item, Scope, outline};
use super::output::{Output, reader_of, to_stdout};
use super::paint;
use super::patch::{Body, FilePatch, Format};
use super::status::MAX_SUBJECTS;
use crate::changes::{Change, ChangePlan, Selection, UnitKind};
use crate::cli::ui::Ui;
use crate::common::error::{Context, Error, Result};

const ANSWERS: [(char, &str); 6] = [
    ('y', "commit this"),
    ('n', "leave this in the box"),
    ('a', "commit this and the rest of the file"),
    ('d', "leave this and the rest of the file in the box"),
    ('s', "split this into smaller hunks"),
    (
        'q',
        "commit what was chosen so far, and leave the rest (Ctrl-C commits nothing)",
    ),
];

/// Narrows `selection` to what the user says yes to. Answers are lines of standard input.
pub fn pick_hunks(plan: &ChangePlan, selection: &mut Selection, ui: &Ui) -> Result<()> {
    if ui.silent {
        return Err(
            Error::usage("`-p` asks questions, and `--silent` forbids them")
                .hint("drop one of the two"),
        );
    }
    let scope = Scope {
        paths: selection.paths.clone(),
        all: false,
    };
    let named =
        (0..plan.changes.len()).filter(|&index| selection.includes(index, &plan.changes[index]));
    let offered = plan.with_units(named).into_iter();
    let offered = offered.filter(|&index| !selection.leaves_out(index, &plan.changes[index]));
    let items = outline(plan, offered, &scope);
    to_stdout(reader_of(&io::stdout(), ui), |out| {
        let mut picker = Picker {
            out,
            describer: Describer::new(plan),
            format: Format::of(plan),
            has_quit: false,
        };
        let mut chosen = BTreeSet::new();
        let mut answers = BTreeMap::new();
        for item in &items {
            let index = item.members()[0];
            let unit = unit_of(plan, item);
            let choice = if stays_held(plan, selection, item) {
                // `commit` goes on holding it, and says so.
                Choice::All
            } else if let Some(unit) = unit {
                let is_chosen = match answers.get(&unit) {
                    Some(&answer) => answer,
                    None => !picker.has_quit && picker.unit(unit, &items)?,
                };
                answers.insert(unit, is_chosen);
                if is_chosen {
                    Choice::All
                } else {
                    Choice::Nothing
                }
            } else if picker.has_quit {
                Choice::Nothing
            } else {
                picker.item(item)?
            };
            match choice {
                Choice::Nothing => continue,
                Choice::Part(contents) => drop(selection.partial.insert(index, contents)),
                Choice::All => {}
            }
            chosen.extend(item.members());
        }
        selection.only = Some(chosen);
        Ok(())
    })
}

fn stays_held(plan: &ChangePlan, selection: &Selection, item: &Item) -> bool {
    let needs_accepting =
        |change: &Change| change.runs_on_host.is_some() && !selection.accepts(change);
    (item.conflict(plan).is_some() && selection.take.is_none())
        || item.change(plan).is_some_and(needs_accepting)
}

/// The unit that all of an item is part of. A repository's data gets a question of its own.
fn unit_of(plan: &ChangePlan, item: &Item) -> Option<usize> {
    let mut changes = item.members().iter().map(|&index| &plan.changes[index]);
    let unit = changes.clone().next()?.unit?;
    (changes.all(|change| change.unit == Some(unit))
        && plan.units[unit].kind != UnitKind::Repository)
        .then_some(unit)
}

enum Choice {
    All,
    Nothing,
    Part(Vec<u8>),
}

struct Picker<'a> {
    out: &'a mut Output,
    describer: Describer<'a>,
    format: Format,
    has_quit: bool,
}

impl Picker<'_> {
    fn item(&mut self, item: &Item) -> Result<Choice> {
        self.describer.write(self.out, item, MAX_SUBJECTS)?;
        if let Some(change) = item.change(self.describer.plan) {
            let patches = FilePatch::of(change, &self.format)?;
            if let Some(diff) = FilePatch::divisible(change, &patches) {
                return self.hunks(diff);
            }
            for patch in &patches {
                match &patch.body {
                    Body::Unchanged => {}
                    _ => patch.write(self.out, &self.format)?,
                }
            }
        }
        let question = format!("Commit {}", self.describer.name(item));
        Ok(match self.ask(&question, "ynadq")? {
            'y' | 'a' => Choice::All,
            _ => Choice::Nothing,
        })
    }

    /// One question for all of a unit's items.
    fn unit(&mut self, number: usize, items: &[Item]) -> Result<bool> {
        let plan = self.describer.plan;
        for item in items
            .iter()
            .filter(|item| unit_of(plan, item) == Some(number))
        {
            self.describer.write(self.out, item, MAX_SUBJECTS)?;
        }
        let unit = &plan.units[number];
        let question = format!(
            "Commit the {} {}, which cannot be split",
            unit.kind,
            self.describer.path(&unit.place)
        );
        Ok(matches!(self.ask(&question, "ynadq")?, 'y' | 'a'))
    }

    fn hunks(&mut self, diff: &LineDiff) -> Result<Choice> {
        let mut waiting = VecDeque::from(diff.hunks(self.format.context));
        let mut chosen = BTreeSet::new();
        let mut number = 1;
        while let Some(hunk) = waiting.pop_front() {
            paint::hunk(self.out, diff, &hunk)?;
            let question = format!("({number}/{}) Commit this hunk", number + waiting.len());
            match self.ask(
                &question,
                if hunk.edits.len() > 1 {
                    "ynadsq"
                } else {
                    "ynadq"
                },
            )? {
                'y' => chosen.extend(hunk.edits),
                'n' => {}
                'a' => {
                    chosen.extend(hunk.edits.start..diff.edit_count());
                    break;
                }
                's' => {
                    let parts = diff.split(&hunk, self.format.context);
                    waiting = parts.into_iter().chain(waiting).collect();
                    continue;
                }
                _ => break,
            }
            number += 1;
        }
        Ok(match chosen.len() {
            0 => Choice::Nothing,
            all if all == diff.edit_count() => Choice::All,
            _ => Choice::Part(diff.apply(|edit| chosen.contains(&edit))),
        })
    }

    /// One of `keys`. The end of input counts as `q`.
    fn ask(&mut self, question: &str, keys: &str) -> Result<char> {
        let offered = || ANSWERS.iter().filter(|(key, _)| keys.contains(*key));
        let list: String = offered().flat_map(|(key, _)| [*key, ',']).collect();
        loop {
            self.out
                .put(&format!("{question} [{list}?]? "), Style::Bold)?;
            self.out.out.flush().map_err(Error::output)?;
            let mut line = Vec::new();
            io::stdin()
                .lock()
                .read_until(b'\n', &mut line)
                .context("cannot read the answer")?;
            if !io::stdin().is_terminal() || line.is_empty() {
                self.out.end_line()?;
            }
            let typed = if line.is_empty() {
                b"q"
            } else {
                line.trim_ascii()
            };
            let first = typed
                .first()
                .map(|byte| char::from(byte.to_ascii_lowercase()));
            if let Some(key) = first.filter(|&key| keys.contains(key)) {
                self.has_quit = key == 'q';
                return self.out.end_line().map(|()| key);
            }
            for (key, meaning) in offered() {
                self.out
                    .line(&format!("{key}  {meaning}"), Style::Attention)?;
            }
        }
    }
}
