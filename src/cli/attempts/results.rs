//! What each attempt did, how they differ, and which to keep.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde_json::{Value, json};

use super::race::{AttemptRun, Race, clock, last_line};
use crate::changes::{Change, ChangePlan};
use crate::cli::{Invocation, output, review};
use crate::common::error::{OrLog, Result};
use crate::common::text::{command_line, quote, show, some_of};
use crate::overlay::{Kept, StagedBox};
use crate::policy::spelling::abbreviate;

const NAMED: usize = 2;

/// An attempt's changes, but for git's data and what git ignores.
#[derive(Default)]
struct Work {
    /// What each path would become, as a mode and a hash. A path that goes has none.
    files: BTreeMap<PathBuf, Option<(u32, blake3::Hash)>>,
    changes: usize,
    lines: (usize, usize),
    is_pending: bool,
    is_unreadable: bool,
    /// Set if the host has moved too.
    branch: Option<String>,
}

impl Work {
    fn of(entrant: &AttemptRun, invocation: &Invocation) -> Result<Self> {
        let attempt = &entrant.attempt;
        let Some(staged) = StagedBox::open(&invocation.dirs, &attempt.project, &attempt.name)?
        else {
            return Ok(Self::default());
        };
        let plan = ChangePlan::of(&staged)?;
        drop(staged);
        let is_work = |change: &&Change| change.ignored.is_none() && change.repository.is_none();
        let changes: Vec<_> = plan.changes.iter().filter(is_work).collect();
        let mut files = BTreeMap::new();
        for change in &changes {
            let name = |path: PathBuf| {
                path.strip_prefix(&plan.project)
                    .map_or(path.clone(), PathBuf::from)
            };
            let new = change.new.as_ref().map(|new| {
                let mut hasher = blake3::Hasher::new();
                new.open()
                    .and_then(|source| hasher.update_reader(source).map(drop))
                    .or_log("a file of an attempt is compared as empty");
                (new.mode, hasher.finalize())
            });
            files.extend(
                change
                    .from()
                    .map(|from| (name(change.root.join(from)), None)),
            );
            files.insert(name(change.absolute()), new);
        }
        Ok(Self {
            files,
            changes: changes.len(),
            lines: review::count_lines(&plan, &changes),
            is_pending: !plan.changes.is_empty(),
            is_unreadable: false,
            branch: plan
                .have_both_moved()
                .then(|| plan.free_branch_name(&attempt.name))
                .flatten(),
        })
    }

    fn differences<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a PathBuf> {
        let paths = self.files.keys().chain(other.files.keys());
        paths
            .filter(|path| self.files.get(*path) != other.files.get(*path))
            .collect()
    }
}

/// Says whether an attempt succeeded.
pub fn report(race: &Race, as_json: bool) -> Result<bool> {
    let Race {
        entrants,
        invocation,
        ..
    } = race;
    let Invocation { ui, dirs, .. } = invocation;
    let work_of = |entrant| {
        let unreadable = |_| Work {
            is_pending: true,
            is_unreadable: true,
            ..Work::default()
        };
        Work::of(entrant, invocation)
            .inspect_err(|error| ui.warn_of(error))
            .unwrap_or_else(unreadable)
    };
    let works: Vec<_> = entrants.iter().map(work_of).collect();
    let succeeded = |&index: &usize| match race.check {
        Some(_) => entrants[index].check == Some(0),
        None => entrants[index].status == Some(0),
    };
    let all = || 0..entrants.len();
    // The smallest change that does the job is the quickest to review.
    let size = |&index: &usize| {
        (
            works[index].is_unreadable,
            entrants[index].status != Some(0),
            works[index].lines.0 + works[index].lines.1,
        )
    };
    let best = all()
        .filter(succeeded)
        .filter(|&index| works[index].is_pending)
        .min_by_key(size);
    let reference = best
        .or(all().find(|&index| works[index].is_pending))
        .unwrap_or(0);
    let twin = |index: usize| {
        let is_same = |&other: &usize| {
            !works[other].is_unreadable && works[other].files == works[index].files
        };
        let first = std::iter::once(reference).chain(all()).find(is_same);
        first
            .filter(|&first| first != index && !works[index].is_unreadable)
            .map(|first| &entrants[first].attempt.name)
    };
    if as_json {
        let entry = |index: usize| -> Value {
            let (entrant, work) = (&entrants[index], &works[index]);
            let ports = entrant
                .attempt
                .ports
                .iter()
                .map(|(wanted, port)| json!({"wanted": wanted, "host_port": port}));
            let paths: Vec<_> = work
                .files
                .keys()
                .map(|path| path.to_string_lossy())
                .collect();
            json!({
                "box": entrant.attempt.name, "attempt": entrant.attempt.number,
                "command": command_line(entrant.command), "status": entrant.status,
                "passed": entrant.check.map(|status| status == 0), "check_status": entrant.check,
                "interrupted": entrant.was_interrupted, "seconds": entrant.took.as_secs_f64(),
                "files": work.changes, "added": work.lines.0, "removed": work.lines.1, "paths": paths,
                "same_as": twin(index), "ports": ports.collect::<Vec<_>>(),
                "log": entrant.attempt.log(dirs).to_string_lossy(),
            })
        };
        output::json("attempts", all().map(entry).collect())?;
        tell_saved(race);
        return Ok(all().any(|index| succeeded(&index)));
    }
    let is_mixed = entrants
        .iter()
        .any(|entrant| entrant.command != entrants[0].command);
    let row = |index: usize| {
        let (entrant, work) = (&entrants[index], &works[index]);
        let difference = match twin(index) {
            _ if work.is_unreadable => "cannot be read".to_owned(),
            _ if !work.is_pending => "no changes".to_owned(),
            Some(twin) => format!("same as {twin}"),
            None if index == reference => some_paths(work.files.keys().collect()),
            None => format!(
                "from {} in {}",
                entrants[reference].attempt.name,
                some_paths(work.differences(&works[reference]))
            ),
        };
        let program = PathBuf::from(&entrant.command[0]);
        let program = program
            .file_name()
            .filter(|_| is_mixed)
            .map(|name| format!(" {}", show(name)));
        [
            format!("{}{}", entrant.attempt.name, program.unwrap_or_default()),
            entrant.outcome(),
            entrant.verdict().to_owned(),
            clock(entrant.took),
            work.changes.to_string(),
            format!("+{} -{}", work.lines.0, work.lines.1),
            difference,
        ]
    };
    let headings = [
        "BOX", "OUTCOME", "CHECK", "TIME", "FILES", "LINES", "DIFFERS",
    ];
    output::table(headings, all().map(row).collect(), || {})?;
    tell_saved(race);
    if let Some(failed) = all().find(|index| !succeeded(index) && !entrants[*index].was_interrupted)
    {
        let (name, log) = (
            &entrants[failed].attempt.name,
            entrants[failed].attempt.log(dirs),
        );
        if let last = last_line(&log)
            && !last.is_empty()
        {
            ui.note(format!("{name} ended with: {last}"));
        }
        ui.hint(format!("read its log: `less {}`", quote(log)));
    }
    if works[reference].is_pending {
        let name = &entrants[reference].attempt.name;
        ui.hint(format!("read one: `safebox diff --box {name}`"));
        let branch = works[reference]
            .branch
            .as_ref()
            .map(|branch| format!(" --branch {}", quote(branch)));
        match best {
            Some(_) => ui.hint(format!(
                "keep it, and discard the rest: `safebox commit --box {name}{} --discard-others`",
                branch.unwrap_or_default()
            )),
            None => ui.hint("the boxes are kept; `safebox list` shows them"),
        }
    }
    Ok(all().any(|index| succeeded(&index)))
}

/// The table counts none of this.
fn tell_saved(race: &Race) {
    let Invocation { ui, dirs, .. } = race.invocation;
    for AttemptRun { attempt, .. } in &race.entrants {
        let (kept, name) = (Kept::of(dirs, &attempt.project), &attempt.name);
        let saved = kept.saved_beyond(name, attempt.origin.as_ref());
        let place = match &saved[..] {
            [] => continue,
            [(_, stored)] => format!("as {}", quote(stored)),
            _ => format!("in {}", quote(kept.work(name))),
        };
        let paths = saved.iter().map(|(path, _)| abbreviate(path, &dirs.home));
        let paths = some_of(paths, NAMED);
        ui.note(format!(
            "{name} left {paths} outside the project; it is saved {place}"
        ));
    }
}

fn some_paths(paths: BTreeSet<&PathBuf>) -> String {
    some_of(paths.iter().map(show), NAMED)
}
