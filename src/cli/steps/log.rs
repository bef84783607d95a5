//! `safebox log`

use std::fmt::Write;

use serde_json::{Value, json};

use super::{age_of, wrong_reply};
use crate::changes::steps::{Answer, Cause, Query, StepSummary};
use crate::changes::{self, Event};
use crate::cli::{Invocation, Status, output, review};
use crate::common::error::Result;
use crate::common::text::{count, show, some_of};
use crate::common::tree::{SECOND, Time};
use crate::overlay::{BoxName, StagedBox};

const NAMED_PATHS: usize = 3;
const SHOWN_CHARACTERS: usize = 70;

#[derive(clap::Args)]
#[command(
    after_help = "The number before a line is a step, for `show`, `diff --since` and `rewind`."
)]
pub struct Log {
    /// Print JSON, oldest first
    #[arg(long)]
    json: bool,
}

struct Line {
    time: Time,
    step: Option<u64>,
    kind: &'static str,
    detail: String,
}

impl Log {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let Answer::Steps(steps) = invocation.query(Query::Steps)? else {
            return Err(wrong_reply());
        };
        let (events, live) = match invocation.is_about_own_run() {
            true => Default::default(),
            false => events(invocation)?,
        };
        if self.json {
            return review::print_value(&as_json(&steps, &events)).map(|()| Status::Done);
        }
        let mut lines = lines(&steps, events, &live, &invocation.box_name);
        if lines.is_empty() {
            invocation.ui.say("no runs or commits on record");
        }
        lines.sort_by_key(|line| line.time);
        let (width, mut text) = (
            steps.last().map_or(0, |step| step.id.to_string().len()),
            String::new(),
        );
        for Line {
            time,
            step,
            kind,
            detail,
        } in lines.into_iter().rev()
        {
            let step = step.map(|id| id.to_string()).unwrap_or_default();
            let _ = writeln!(
                text,
                "{step:>width$}{:>12} ago  {kind:<6}  {detail}",
                age_of(time)
            );
        }
        output::print(&text)
    }
}

type Events = Vec<(Time, Event)>;

/// With the ids of the live runs.
fn events(invocation: &Invocation) -> Result<(Events, Vec<String>)> {
    let Invocation { dirs, cwd, .. } = invocation;
    let (staged, only) = (invocation.find_box()?, invocation.named_box());
    let project = staged.as_ref().map(StagedBox::project);
    let project = project.or_else(|| changes::project_with_history(dirs, cwd, only));
    let events = changes::events(dirs, project.unwrap_or(cwd), only, staged.as_ref())?;
    let live = staged.map(|staged| staged.live_runs()).transpose()?;
    Ok((
        events,
        live.into_iter().flatten().map(|run| run.id).collect(),
    ))
}

/// A step that says no more than its run or its undo shares that one's line, if nothing came between.
fn lines(steps: &[StepSummary], events: Events, live: &[String], own: &BoxName) -> Vec<Line> {
    let (mut lines, mut steps) = (Vec::new(), steps.iter().collect::<Vec<_>>());
    let amount = |name: &BoxName, changes| match name == own {
        true => count(changes, "change"),
        false => format!("{} from box {name}", count(changes, "change")),
    };
    let mut moments: Vec<Time> = events.iter().map(|(time, _)| *time).collect();
    let work = steps.iter().filter(|step| step.label.cause == Cause::Work);
    moments.extend(work.map(|step| step.time));
    for (time, event) in events.into_iter().rev() {
        let (kind, detail, place) = match event {
            Event::Run(run) => {
                let ending = match run.status {
                    Some(status) => format!("exit {status}"),
                    None if live.contains(&run.id) => "running".to_owned(),
                    None => "no exit recorded".to_owned(),
                };
                let mut its = (0..steps.len())
                    .filter(|&place| steps[place].label.run.as_ref() == Some(&run.id));
                let only = its.next().filter(|&place| {
                    let step = steps[place];
                    its.next().is_none()
                        && step.label.text == run.command
                        && !moments.iter().any(|it| time < *it && *it < step.time)
                });
                ("run", format!("{}  ({ending})", run.command), only)
            }
            Event::Commit {
                name,
                changes,
                is_undone,
            } => {
                let fate = if is_undone { "  (undone)" } else { "" };
                ("commit", format!("{}{fate}", amount(&name, changes)), None)
            }
            Event::Undo { name, changes } => {
                let next = steps.iter().position(|step| step.time >= time);
                (
                    "undo",
                    amount(&name, changes),
                    next.filter(|&place| steps[place].label.cause == Cause::Undo),
                )
            }
        };
        let step = place.map(|place| steps.remove(place));
        lines.push(Line {
            time: step.map_or(time, |step| step.time),
            step: step.map(|step| step.id),
            kind,
            detail,
        });
    }
    // The newest comes first, so a prompt is put just after its last step to stand above them all.
    for group in steps.chunk_by(|a, b| a.label.prompt == b.label.prompt) {
        lines.extend(group.iter().map(|step| Line {
            time: step.time,
            step: Some(step.id),
            kind: match step.label.cause {
                Cause::Sync => "sync",
                _ => "step",
            },
            detail: describe(step),
        }));
        lines.extend(group.last().and_then(|last| {
            let detail = last.label.prompt.clone()?;
            Some(Line {
                time: last.time,
                step: None,
                kind: "prompt",
                detail,
            })
        }));
    }
    lines
}

/// The start of its label, and some of its paths.
pub fn describe(step: &StepSummary) -> String {
    let text = &step.label.text;
    match text.char_indices().nth(SHOWN_CHARACTERS) {
        Some((end, _)) => format!("{}...{}", &text[..end], some_paths(step)),
        None => format!("{text}{}", some_paths(step)),
    }
}

fn some_paths(step: &StepSummary) -> String {
    match step.paths.is_empty() {
        true => String::new(),
        false => format!("  ({})", some_of(step.paths.iter().map(show), NAMED_PATHS)),
    }
}

fn as_json(steps: &[StepSummary], events: &Events) -> Value {
    let steps = steps.iter().map(|step| {
        json!({
            "id": step.id, "time": step.time / SECOND, "run": step.label.run, "label": step.label.text,
            "kind": <&str>::from(step.label.cause), "prompt": step.label.prompt,
            "paths": step.paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>(),
        })
    });
    let (mut runs, mut commits) = (Vec::new(), Vec::new());
    for (time, event) in events {
        let time = time / SECOND;
        match event {
            Event::Run(run) => runs.push(
                json!({"id": run.id, "time": time, "command": run.command, "status": run.status}),
            ),
            Event::Commit {
                name,
                changes,
                is_undone,
            } => {
                commits.push(
                    json!({"time": time, "box": name, "changes": changes, "undone": is_undone}),
                );
            }
            Event::Undo { .. } => {}
        }
    }
    json!({"version": 1, "steps": steps.collect::<Vec<_>>(), "runs": runs, "commits": commits})
}
