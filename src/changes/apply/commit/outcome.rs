//! What a commit did and left, and how to go on.

use std::collections::BTreeSet;

use super::choose::{BackupRef, Choice, Choices, Reason};
use super::reasons::{explain, name_in, next_step, those_waiting};
use crate::changes::change::{self, Change};
use crate::changes::plan::ChangePlan;
use crate::changes::plan::symlinks::Links;
use crate::common::report::Reporter;
use crate::common::text::{count, quote, show};
use crate::overlay::StagedBox;

const LISTED: usize = 20;

pub struct Outcome {
    /// Escaped, and ready to print.
    lines: Vec<String>,
    warnings: Vec<String>,
    hints: Vec<String>,
    /// These index `ChangePlan::changes`.
    pub applied: Vec<usize>,
    pub left: Vec<usize>,
}

impl Outcome {
    pub(super) fn new(
        staged: &StagedBox,
        plan: &ChangePlan,
        choices: &Choices,
        is_preview: bool,
    ) -> Self {
        let mut outcome = Self {
            lines: vec![headline(plan, choices, is_preview)],
            warnings: Vec::new(),
            hints: Vec::new(),
            applied: (choices.chosen.iter())
                .filter_map(|(&index, choice)| {
                    (!matches!(choice, Choice::KeepHost)).then_some(index)
                })
                .collect(),
            left: choices.left.keys().copied().collect(),
        };
        outcome.name_widened(plan, choices);
        outcome.list_left(plan, choices, &staged.name().flag());
        if !is_preview {
            outcome.name_refuges(&choices.refuges);
            outcome.warn_of_dangling_links(staged, plan, choices);
        }
        outcome
    }

    /// Whether something that was asked for is still in the box.
    pub fn left_pending(&self) -> bool {
        !self.left.is_empty()
    }

    pub fn report(&self, reporter: &dyn Reporter) {
        reporter.say(self.lines.join("\n"));
        self.warnings
            .iter()
            .for_each(|warning| reporter.warn(warning));
        self.hints.iter().for_each(|hint| reporter.hint(hint));
    }

    fn name_widened(&mut self, plan: &ChangePlan, choices: &Choices) {
        let units = choices.widened.iter().map(|&unit| &plan.units[unit]);
        for unit in units
            .filter(|unit| choices.chosen.contains_key(&unit.members[0]))
            .take(LISTED)
        {
            let name = name_in(plan, &unit.place);
            self.lines.push(format!(
                "that includes the rest of the {} {name}",
                unit.kind
            ));
        }
    }

    fn list_left(&mut self, plan: &ChangePlan, choices: &Choices, flag: &str) {
        let (mut repositories, mut units) = (BTreeSet::new(), BTreeSet::new());
        let mut left: Vec<_> = choices
            .left
            .iter()
            .map(|(&index, &reason)| (index, reason))
            .collect();
        left.retain(|&(index, reason)| {
            reason != Reason::WithUnit
                && plan.changes[index]
                    .repository
                    .is_none_or(|of| repositories.insert(of))
        });
        if !left.is_empty() {
            self.lines
                .push(format!("{} held in the box:", count(left.len(), "change")));
        }
        let mut kinds = Vec::new();
        for (number, &(index, reason)) in left.iter().enumerate() {
            let change = &plan.changes[index];
            let path = plan.place_of(change);
            if number < LISTED {
                let why = explain(plan, choices, index, reason);
                self.lines
                    .push(format!("  {}: {why}", name_in(plan, &path)));
                let unit = change.unit.filter(|&unit| units.insert(unit));
                self.lines
                    .extend(unit.and_then(|unit| those_waiting(plan, choices, &plan.units[unit])));
            }
            let (kind, hint) = next_step(plan, change, reason, flag);
            if !kinds.contains(&kind) {
                kinds.push(kind);
                self.hints.push(hint);
            }
        }
        if left.len() > LISTED {
            self.lines.push(format!(
                "  and {} more, which `safebox status{flag}` lists",
                left.len() - LISTED
            ));
        }
    }

    fn name_refuges(&mut self, refuges: &[BackupRef]) {
        for refuge in refuges {
            let whose = if refuge.is_for_host { "host" } else { "box" };
            let branch = show(refuge.of.strip_prefix("refs/heads").unwrap_or(&refuge.of));
            self.lines.push(match refuge.name == refuge.of {
                true => format!("the box's branch {branch} is now on the host"),
                false => format!(
                    "the {whose}'s commits on {branch} are at {}",
                    show(&refuge.name)
                ),
            });
        }
        if let Some(refuge) = refuges.first() {
            let name = quote(&refuge.name);
            self.hints.push(format!("`git log {name} --` shows them"));
        }
    }

    /// A tool that links into its cache, as uv and pnpm can, links into the box's copy of it.
    fn warn_of_dangling_links(&mut self, staged: &StagedBox, plan: &ChangePlan, choices: &Choices) {
        let applied = choices
            .chosen
            .iter()
            .filter(|(_, choice)| matches!(choice, Choice::Apply));
        let links = applied.map(|(&index, _)| &plan.changes[index]);
        let links = links.filter(|change| {
            change
                .new
                .as_ref()
                .is_some_and(|new| new.link_target().is_some())
        });
        let mut dangling = links
            .map(Change::absolute)
            .filter(|link| !link.exists())
            .filter_map(|link| {
                let end = Links::on_host()
                    .trail(&link)
                    .pop()
                    .filter(|end| end.is_absolute() && !staged.stages(end))?;
                Some((link, end))
            });
        if let Some((link, end)) = dangling.next() {
            let others = match dangling.count() {
                0 => String::new(),
                others => format!(", and the same goes for {}", count(others, "more link")),
            };
            self.warnings.push(format!(
                "{} points to {}, which the host does not have{others}",
                show(link.strip_prefix(&plan.project).unwrap_or(&link)),
                show(end)
            ));
            self.hints.push(
                "what a run adds to a cache or to HOME never reaches the host; install again there"
                    .to_owned(),
            );
        }
    }
}

/// The objects of a held repository cross, but its `.git` does not count as committed.
fn is_of_held_repository<'a>(
    plan: &'a ChangePlan,
    choices: &Choices,
) -> impl Fn(&Change) -> bool + 'a {
    let left: BTreeSet<_> = (choices.left.keys())
        .filter(|&&index| !plan.is_of_work_tree(index))
        .filter_map(|&index| plan.changes[index].repository)
        .collect();
    move |change| {
        change.conflict.is_none()
            && (change.repository)
                .is_some_and(|of| plan.repositories[of].held || left.contains(&of))
    }
}

/// The number of changes that leave the box, for `log` and `undo`.
pub(super) fn count_settled(plan: &ChangePlan, choices: &Choices) -> usize {
    let chosen = choices.chosen.keys().map(|&index| &plan.changes[index]);
    let is_held = is_of_held_repository(plan, choices);
    change::count(chosen.filter(|change| !is_held(change)))
}

fn headline(plan: &ChangePlan, choices: &Choices, is_preview: bool) -> String {
    let those = |wanted: &dyn Fn(&Change, &Choice) -> bool| {
        let chosen = choices
            .chosen
            .iter()
            .filter(|(index, choice)| wanted(&plan.changes[**index], choice));
        change::count(chosen.map(|(index, _)| &plan.changes[*index]))
    };
    let is_held = is_of_held_repository(plan, choices);
    let applied = those(&|change, choice| !matches!(choice, Choice::KeepHost) && !is_held(change));
    let mut line = match (applied, is_preview) {
        (0, _) if plan.changes.is_empty() => return "nothing to commit".to_owned(),
        (0, true) => "would commit nothing".to_owned(),
        (0, false) => "committed nothing".to_owned(),
        (_, true) => format!("would commit {}", count(applied, "change")),
        (_, false) => format!("committed {}", count(applied, "change")),
    };
    let details = [
        (
            those(&|change, _| change.merged && change.repository.is_none()),
            "merged with the host's edits",
        ),
        (
            those(&|_, choice| matches!(choice, Choice::Markers(_))),
            "with conflict markers to resolve",
        ),
    ];
    for (number, what) in details.iter().filter(|(number, _)| *number > 0) {
        line += &format!(", {number} {what}");
    }
    if let kept @ 1.. = those(&|_, choice| matches!(choice, Choice::KeepHost)) {
        let (stays, goes) = match is_preview {
            true => ("would stay", "would be discarded"),
            false => ("stays", "is discarded (`safebox undo` brings it back)"),
        };
        let conflicts = count(kept, "conflict");
        line += &format!("; in {conflicts} your version {stays}, and the box's {goes}");
    }
    line
}
