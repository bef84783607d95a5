//! The commands that look back on a box's steps, and return to one.

mod bisect;
mod blame;
mod checkpoint;
mod fork;
mod hook;
mod log;
mod rewind;
mod show;

use std::path::{Path, PathBuf};

pub use self::rewind::rewind;
pub use self::show::{differences, plan_of, print_own_status};
use super::{Invocation, Status, review};
use crate::changes::steps::{self, Answer, Log, Query};
use crate::changes::{self, BaseContents, ChangePlan};
use crate::common::error::{Error, OrLog, Result};
use crate::common::machine::OVERLAYFS;
use crate::common::text::{age, show};
use crate::common::tree::{Time, now};
use crate::overlay::{self, BoxName, StagedBox};
use crate::supervisor::inside::{self, Reply, Request};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// List a box's steps, runs and commits
    Log(log::Log),
    /// Show what one step changed
    Show(show::Show),
    /// Name the step that wrote each changed line of a file
    Blame(blame::Blame),
    /// Return the box to a step, even under a live run
    Rewind(rewind::Rewind),
    /// Name the box's current state, or list the checkpoints
    Checkpoint(checkpoint::Checkpoint),
    /// Make a new box from this one, as it is or was
    Fork(fork::Fork),
    /// Find the first step at which a command fails
    Bisect(bisect::Bisect),
    /// Read an agent's hook event from standard input; profiles set this up
    #[command(hide = true)]
    Hook,
}

impl Command {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        // Bisect starts runs, which need to see the machine as it is.
        if !matches!(self, Self::Bisect(_)) && !inside::is_reachable() {
            changes::gain_access();
        }
        match self {
            Self::Log(command) => command.run(invocation),
            Self::Show(command) => command.run(invocation),
            Self::Blame(command) => command.run(invocation),
            Self::Rewind(command) => command.run(invocation),
            Self::Checkpoint(command) => command.run(invocation),
            Self::Fork(command) => command.run(invocation),
            Self::Bisect(command) => command.run(invocation),
            Self::Hook => Ok(hook::run()),
        }
    }
}

impl Invocation {
    /// Whether the command is about the box of the run that it was started in.
    pub fn is_about_own_run(&self) -> bool {
        let has_box = |project| overlay::exists(&self.dirs, project, &self.box_name);
        self.named_box().is_none() && inside::is_reachable() && !self.cwd.ancestors().any(has_box)
    }

    /// Whether this is in a directory that a run around this process has staged, and where no
    /// safebox nested in that run has had a box.
    pub(super) fn is_in_outer_box(&self) -> bool {
        let is_staged = match super::is_in_a_run() {
            true => rustix::fs::statfs(&self.cwd).is_ok_and(|it| it.f_type as u32 == OVERLAYFS),
            // A run without namespaces.
            false => inside::is_reachable(),
        };
        is_staged
            && self.project_with_steps().is_none()
            && changes::project_with_history(&self.dirs, &self.cwd, None).is_none()
    }

    /// The nearest project at or above this directory that has steps, which outlast their box.
    fn project_with_steps(&self) -> Option<&Path> {
        let has_steps =
            |project: &&Path| overlay::steps_dir(&self.dirs, project, &self.box_name).exists();
        self.cwd.ancestors().find(has_steps)
    }

    /// The box, made anew if it is gone but has steps.
    fn box_with_steps(&self) -> Result<StagedBox> {
        let create = || {
            let project = self.project_with_steps().unwrap_or(&self.cwd);
            StagedBox::open_or_create(&self.dirs, project, &self.box_name, None, &self.ui)
        };
        self.find_synced_box()?.map_or_else(create, Ok)
    }

    /// The project, and its steps up to this moment.
    fn read_steps(&self) -> Result<(PathBuf, Log, BaseContents)> {
        let staged = self.find_synced_box()?;
        let project = staged
            .as_ref()
            .map(StagedBox::project)
            .or(self.project_with_steps());
        let project = project.unwrap_or(&self.cwd).to_owned();
        let current = staged.and_then(|it| {
            steps::record_idle(&it, None).or_log("the newest changes are in no step")
        });
        let log = match current {
            Some(recorder) => recorder.log,
            None => Log::load(&overlay::steps_dir(&self.dirs, &project, &self.box_name))?,
        };
        let contents = BaseContents::of_project(&self.dirs, &project);
        Ok((project, log, contents))
    }

    pub(super) fn is_rewound_to_nothing(&self) -> bool {
        let directory = |project| overlay::steps_dir(&self.dirs, project, &self.box_name);
        (self.project_with_steps())
            .and_then(|project| Log::load(&directory(project)).or_log("review has no timeline"))
            .is_some_and(|log| log.ends_rewound_to_nothing())
    }

    fn query(&self, query: Query) -> Result<Answer> {
        if !self.is_about_own_run() {
            let (_, log, contents) = self.read_steps()?;
            return steps::answer(&log, &contents, &query, &|_| true);
        }
        match inside::request(&Request::Query(query))? {
            Reply::Answer(answer) => Ok(answer),
            _ => Err(wrong_reply()),
        }
    }

    /// Brings back this directory's box from its last step, if it was in memory and that is gone.
    /// `with_others` does so for all of the project's boxes.
    pub(super) fn restore_lost_boxes(&self, with_others: bool) {
        for project in self.cwd.ancestors() {
            let names = match with_others {
                true => overlay::boxes_at_risk(&self.dirs, project),
                false => vec![self.box_name.clone()],
            };
            (names.iter())
                .filter(|name| overlay::is_lost(&self.dirs, project, name))
                .for_each(|name| self.restore_lost_box(project, name));
        }
    }

    fn restore_lost_box(&self, project: &Path, name: &BoxName) {
        let Self { dirs, ui, .. } = self;
        match steps::restore_lost(dirs, project, name, ui) {
            Ok(Some(restored)) => {
                ui.note(format!(
                    "a reboot or a logout cleared the box {name} of {}; it is back as of step {}, from {} ago",
                    show(project),
                    restored.rewound.to,
                    age_of(restored.time)
                ));
                ui.say("  not kept: later changes, and what git ignores in directories such as build output");
                if restored.has_lost_snapshot {
                    ui.say("  not kept: its snapshot of the host, so it now has your edits up to this moment");
                }
                rewind::list_left(&restored.rewound, project, ui);
            }
            // `find_box` reports the loss of the command's own box.
            Ok(None) if *name == self.box_name || ui.silent => {}
            Ok(None) => (overlay::take_loss(dirs, project, name, None).iter())
                .for_each(|loss| ui.warn_of(loss)),
            Err(error) => {
                ui.warn_of(&error.hint("its steps are kept; the next command tries again"))
            }
        }
    }

    /// For after a commit, which changes the bases of an idle box and makes no step.
    pub(super) fn record_commit(&self, name: &BoxName) {
        if let Some(Some(staged)) =
            StagedBox::find(&self.dirs, &self.cwd, name).or_log("there is no box")
        {
            steps::record_command(&staged, None);
        }
    }
}

impl review::History for Invocation {
    fn steps(&self) -> Result<Vec<(u64, String)>> {
        let Answer::Steps(steps) = self.query(Query::Steps)? else {
            return Err(wrong_reply());
        };
        let lines = steps.iter().rev().map(|step| {
            let (age, text) = (age_of(step.time), log::describe(step));
            (step.id, format!("{age:>11} ago  {text}"))
        });
        Ok(lines.collect())
    }

    fn changes(&self, step: u64) -> Result<ChangePlan> {
        let found = differences(self, Query::Show(steps::StepName::Id(step)))?;
        let project = found.project().unwrap_or(&self.cwd).to_owned();
        found.into_plan(&project, true)
    }
}

fn wrong_reply() -> Error {
    Error::new("the run's supervisor sent an unexpected reply")
}

fn age_of(time: Time) -> String {
    age(std::time::Duration::from_nanos((now() - time).max(0) as u64))
}

fn name_in(project: &Path, path: impl AsRef<Path>) -> String {
    show(path.as_ref().strip_prefix(project).unwrap_or(path.as_ref()))
}
