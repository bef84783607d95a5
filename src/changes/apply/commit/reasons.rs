//! Why a change was held, in words, and what the user can do about it.

use std::path::Path;

use super::choose::{Choices, Reason};
use crate::changes::change::{self, Change, Conflict, UnitKind};
use crate::changes::plan::ChangePlan;
use crate::changes::plan::units::Unit;
use crate::common::text::{argument, count, show};
use crate::common::tree::is_top;
use crate::git::layout::UNFINISHED;

pub(super) fn name_in(plan: &ChangePlan, path: &Path) -> String {
    let within = path.strip_prefix(&plan.project).unwrap_or(path);
    show(if is_top(within) {
        Path::new(".")
    } else {
        within
    })
}

/// A line for the changes that are held only because they are of this unit.
pub(super) fn those_waiting(plan: &ChangePlan, choices: &Choices, unit: &Unit) -> Option<String> {
    let waiting = unit
        .members
        .iter()
        .filter(|index| choices.left.get(index) == Some(&Reason::WithUnit));
    let mut waiting = waiting.map(|&index| &plan.changes[index]).peekable();
    let first = *waiting
        .peek()
        .filter(|_| unit.kind != UnitKind::Repository)?;
    Some(match (unit.kind, change::count(waiting)) {
        (UnitKind::Move, 1) => format!(
            "    and with it {}, the other end of a move",
            name_in(plan, &first.absolute())
        ),
        (kind, number) => format!(
            "    and with it {} of the {kind} {}",
            count(number, "more change"),
            name_in(plan, &unit.place)
        ),
    })
}

pub(super) fn explain(
    plan: &ChangePlan,
    choices: &Choices,
    index: usize,
    reason: Reason,
) -> String {
    let change = &plan.changes[index];
    match reason {
        Reason::Conflict(conflict) => match change.from() {
            Some(from) => format!("conflict: renamed from {}, but {conflict}", show(&**from)),
            None => format!("conflict: {conflict}"),
        },
        Reason::RunsOnHost(what) => format!("runs on the host: {what}"),
        Reason::NewerThanDiff => "the run has changed it since the last diff".to_owned(),
        Reason::BoxChanged => "the run changed it just now".to_owned(),
        Reason::HostChanged if change.repository.is_some() => {
            "the host's git changed it just now, or left a .lock file in it".to_owned()
        }
        Reason::HostChanged => "the host changed it just now".to_owned(),
        Reason::Damaged => "a git object in it is damaged".to_owned(),
        Reason::NeedsAnother => "a file or directory that stays is in its way".to_owned(),
        Reason::Split(missing) if missing == index => {
            "it is part of a whole, and cannot go by hunks".to_owned()
        }
        Reason::Split(missing) => {
            let kind = change
                .unit
                .map_or(UnitKind::Move, |unit| plan.units[unit].kind);
            let other = name_in(plan, &plan.place_of(&plan.changes[missing]));
            format!("it is one {kind} with {other}, which was left out")
        }
        Reason::OpenForWriting => format!("{} has it open for writing", choices.writers[&index]),
        Reason::GitAtWork | Reason::WithUnit => "the run is still at work on it".to_owned(),
    }
}

impl Conflict {
    /// How to settle it, and a number that conflicts with the same advice share. The command names
    /// one side and one path, since it will be pasted.
    pub fn hint(self, flag: &str, path: &str) -> (u8, String) {
        let take = |side| format!("`safebox commit{flag} {path} --take {side}`");
        let (host, own) = (take("host"), take("box"));
        match self {
            Self::Unwritable(_) => (
                13,
                format!("once you can write there, commit again; or drop the box's with {host}"),
            ),
            Self::Hidden => (
                0,
                format!("a hidden file is never replaced; drop the box's with {host}"),
            ),
            Self::Reftable | Self::TooManyObjects => (
                7,
                format!(
                    "get the box's commits out with `safebox run{flag} -- git bundle create box.bundle --branches` \
                     and `safebox commit{flag} box.bundle`; {host} then drops its refs"
                ),
            ),
            Self::CheckedOut => (
                14,
                format!(
                    "switch that work tree to another branch and commit again; {host} drops the box's refs"
                ),
            ),
            Self::RefInTheWay => (
                15,
                format!("rename your branch or tag and commit again; {host} drops the box's refs"),
            ),
            Self::Database => (
                12,
                format!(
                    "a database does not merge: {host} drops the box's writes to it, and {own} yours"
                ),
            ),
            Self::LoneLog => (13, format!("drop the box's with {host}")),
            Self::MissingObjects => (
                8,
                format!("{host} drops the box's commits, and leaves its files as they are"),
            ),
            Self::Repository => (
                1,
                format!(
                    "{host} keeps your refs and index, and drops the box's; taking box does the reverse"
                ),
            ),
            Self::Type
            | Self::Contents
            | Self::TooLarge
            | Self::Mode
            | Self::HostDeleted
            | Self::HostChanged
            | Self::CutShort => (
                17,
                format!(
                    "in a conflict, {own} replaces your version with the box's; --take host keeps yours and discards the box's"
                ),
            ),
            _ => (
                2,
                format!(
                    "in a conflict, {own} replaces your version with the box's; --take host keeps yours and discards the box's; --take markers puts both in the file"
                ),
            ),
        }
    }
}

/// How to commit a change that the host would run. `typed` makes an argument of an absolute path.
pub fn accepting_hint(
    plan: &ChangePlan,
    change: &Change,
    flag: &str,
    typed: &dyn Fn(&Path) -> String,
) -> String {
    if change.runs_on_host == Some(UNFINISHED) {
        return format!(
            "finish or abort the rebase or bisection in `safebox shell{flag}`, then commit"
        );
    }
    let paths: Vec<_> = plan.to_accept(change).iter().map(|it| typed(it)).collect();
    format!(
        "read it with `safebox diff{flag} {}`, then `safebox commit{flag} --accept {}`",
        paths.join(" "),
        paths.join(" --accept ")
    )
}

/// A hint, and a number for its kind, since one of each kind is enough.
pub(super) fn next_step(
    plan: &ChangePlan,
    change: &Change,
    reason: Reason,
    flag: &str,
) -> (u8, String) {
    let directory = std::env::current_dir().unwrap_or_default();
    let typed = |path: &Path| argument(path, &directory);
    let (commit, path) = (
        format!("safebox commit{flag}"),
        &typed(&plan.place_of(change)),
    );
    match reason {
        Reason::Conflict(conflict) => conflict.hint(flag, path),
        Reason::RunsOnHost(what) => (
            if what == UNFINISHED { 16 } else { 3 },
            accepting_hint(plan, change, flag, &typed),
        ),
        Reason::NewerThanDiff => (
            4,
            format!("see it with `safebox diff{flag}`, then commit again"),
        ),
        Reason::Damaged => (
            9,
            format!(
                "`safebox run{flag} -- git fsck` names it; `safebox revert{flag} {path}` drops the box's commits"
            ),
        ),
        Reason::Split(_) => (10, format!("`{commit} {path}` applies all of it")),
        Reason::OpenForWriting => (
            11,
            format!(
                "stop that process and commit again; with `{commit} {path} --even-if-open`, what it writes later is lost"
            ),
        ),
        Reason::NeedsAnother => (
            5,
            "commit it together with the changes above and beneath it".to_owned(),
        ),
        _ => (6, format!("run `{commit}` again")),
    }
}
