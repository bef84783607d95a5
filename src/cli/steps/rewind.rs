//! `safebox rewind`

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{name_in, wrong_reply};
use crate::changes::steps::{self, Cause, Label, RewindRequest, Rewound, StepName};
use crate::changes::sync::LeftKind;
use crate::changes::{self, Event};
use crate::cli::runs::LiveRun;
use crate::cli::ui::Ui;
use crate::cli::{Invocation, Status, output};
use crate::common::error::{Error, OrLog, Result};
use crate::control;
use crate::overlay::{BoxName, StagedBox};
use crate::supervisor::inside::{self, Reply, Request};

const EXAMPLES: &str = "\
Examples:
  safebox rewind 13            the box as it was after step 13
  safebox rewind green src     only src, as it was at that checkpoint
  safebox rewind 0             before the first step
  safebox rewind @2            step 2, even if a checkpoint is named 2

A rewind is a step, so it can be rewound. The exit status is 4 if a file could not be restored.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Rewind {
    /// A number from `safebox log`, or a checkpoint's name
    step: StepName,
    /// Only what is at or beneath these paths
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Rewind {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        rewind(invocation, &self.step, &self.paths, self.json)
    }
}

pub fn rewind(
    invocation: &Invocation,
    step: &StepName,
    paths: &[PathBuf],
    is_json: bool,
) -> Result<Status> {
    let Invocation {
        ui, cwd, box_name, ..
    } = invocation;
    let request = |project: &Path| RewindRequest {
        step: step.clone(),
        paths: paths
            .iter()
            .map(|path| changes::locate(project, cwd, path).into())
            .collect(),
    };
    let is_inside = invocation.is_about_own_run();
    let (project, rewound) = if is_inside {
        match inside::request(&Request::Rewind(request(cwd)))? {
            Reply::Rewound(rewound) => (cwd.clone(), rewound),
            _ => return Err(wrong_reply()),
        }
    } else {
        let mut staged = invocation.box_with_steps()?;
        changes::recover_box(&invocation.dirs, &mut staged, ui)?;
        if let Some(name) = (step.word()).filter(|it| changes::is_copied_checkpoint(&staged, it)) {
            to_copy(&staged, name, paths, ui)?;
            return match is_json {
                true => output::object(
                    json!({"step": null, "files": null, "git": null, "left": [], "unlisted": 0, "previous": null}),
                ),
                false => Ok(Status::Done),
            };
        }
        let project = staged.project().to_owned();
        let rewound = of_box(invocation, staged, request(&project))?;
        (project, rewound)
    };
    let what = rewound.summary.written();
    let unit = (rewound.unit.as_ref()).map_or_else(String::new, |(kind, place)| {
        format!(", with the rest of the {kind} {}", name_in(&project, place))
    });
    ui.say(match &what {
        Some(what) => format!("rewound {what} to step {}{unit}", rewound.to),
        None => format!("nothing to rewind since step {}", rewound.to),
    });
    list_left(&rewound, &project, ui);
    if what.is_some() {
        ui.hint(format!(
            "`safebox rewind{} {}` undoes this",
            box_name.flag(),
            steps::spell(rewound.from, rewound.is_from_shadowed)
        ));
    }
    if !is_inside {
        tell_of_commit(invocation, &project, &rewound).or_log("the box's commits are unknown");
    }
    if is_json {
        let mut fields = as_json(&rewound, &project);
        fields["previous"] = rewound.from.into();
        output::object(fields)?;
    }
    Ok(
        match rewound
            .summary
            .left
            .iter()
            .all(|left| left.kind == LeftKind::Ignored)
        {
            true => Status::Done,
            false => Status::Held,
        },
    )
}

/// A rewind never touches the host, so what was committed since the step is still there.
fn tell_of_commit(invocation: &Invocation, project: &Path, rewound: &Rewound) -> Result<()> {
    let Invocation {
        ui, dirs, box_name, ..
    } = invocation;
    let is_later_commit = |(time, event): &(_, Event)| {
        *time > rewound.time
            && matches!(
                event,
                Event::Commit {
                    is_undone: false,
                    ..
                }
            )
    };
    if !(changes::events(dirs, project, Some(box_name), None)?.iter()).any(is_later_commit) {
        return Ok(());
    }
    // With no `--box`, `undo` takes the last commit of any box.
    let flag = match changes::last_committed_box(dirs, project).as_ref() == Some(box_name) {
        true => box_name.flag(),
        false => format!(" --box {box_name}"),
    };
    let is_live = StagedBox::open(dirs, project, box_name)?.is_some_and(|it| it.is_live());
    let when = if is_live {
        "once the run has ended, "
    } else {
        ""
    };
    ui.note(format!(
        "what was committed after step {} stays on the host",
        rewound.to
    ));
    ui.hint(format!(
        "{when}`safebox undo{flag}` takes the last commit back"
    ));
    Ok(())
}

fn of_box(
    invocation: &Invocation,
    mut staged: StagedBox,
    request: RewindRequest,
) -> Result<Rewound> {
    let Some(run) = LiveRun::of(&staged)?.pop() else {
        let rewound = steps::rewind_idle(&mut staged, &request);
        return changes::discard_if_unused(staged).and(rewound);
    };
    drop(staged);
    match run.request_unless_ended(&control::Request::Rewind(request.clone()))? {
        Some(reply) => reply.rewound.ok_or_else(wrong_reply),
        None => of_box(invocation, invocation.box_with_steps()?, request),
    }
}

/// A checkpoint from before there were steps is a copy of the whole box.
fn to_copy(staged: &StagedBox, name: &BoxName, paths: &[PathBuf], ui: &Ui) -> Result<Status> {
    if !paths.is_empty() {
        return Err(Error::new(format!(
            "an older safebox made checkpoint {name}, so it cannot be restored in part"
        ))
        .hint(format!(
            "`safebox rewind{} {name}` does that",
            staged.name().flag()
        )));
    }
    steps::record_idle(staged, None)?;
    changes::revert_to(staged, name)?;
    steps::record_idle(
        staged,
        Some(Label::new(
            Cause::Rewind,
            format!("rewind to checkpoint {name}"),
        )),
    )?;
    ui.say(format!("the box is as it was at checkpoint {name}"));
    Ok(Status::Done)
}

pub fn list_left(rewound: &Rewound, project: &Path, ui: &Ui) {
    for left in &rewound.summary.left {
        ui.say(format!(
            "  not restored: {}: {}",
            name_in(project, &left.path),
            left.reason
        ));
    }
    if rewound.summary.unlisted > 0 {
        ui.say(format!("  and {} more", rewound.summary.unlisted));
    }
}

pub fn as_json(rewound: &Rewound, project: &Path) -> Value {
    let mut fields =
        output::summary_json(&rewound.summary, project, ("ignored", LeftKind::Ignored));
    fields["step"] = rewound.to.into();
    fields
}
