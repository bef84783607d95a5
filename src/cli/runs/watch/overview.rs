//! What `watch` shows, as of one moment. All of its text is escaped.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::json;

use crate::changes::ChangePlan;
use crate::changes::steps::Log;
use crate::cli::review::{ChangeLine, change_lines};
use crate::cli::runs::LiveRun;
use crate::common::dirs::Dirs;
use crate::common::error::{Error, OrLog, Result};
use crate::common::text::{count, show};
use crate::control::Request;
use crate::detached::{KeptRun, Record};
use crate::overlay::{BoxName, StagedBox};
use crate::questions::Listing;

pub const HEADINGS: [&str; 4] = ["BOX", "STATE", "CHANGES", "LATEST"];

#[derive(Default)]
pub struct Overview {
    pub project: PathBuf,
    pub boxes: Vec<BoxView>,
}

pub struct BoxView {
    pub name: BoxName,
    pub runs: Vec<RunView>,
    /// Of the detached runs that have ended and that `wait` would report, the first that failed
    /// or else the last.
    pub ended: Option<Record>,
    pub last_step: Option<String>,
    pub changes: Result<Vec<ChangeLine>, Error>,
}

pub struct RunView {
    pub live: Arc<LiveRun>,
    pub is_detached: bool,
    pub is_suspended: bool,
    pub questions: Vec<Listing>,
}

impl Overview {
    /// The boxes of the nearest project that has any, at or above `cwd`.
    pub fn take(dirs: &Dirs, cwd: &Path) -> Result<Self> {
        let readable =
            StagedBox::each(dirs)?.filter_map(|staged| staged.or_log("a box is not shown"));
        let above = readable.filter(|staged| cwd.starts_with(staged.project()));
        let mut names: Vec<_> = above
            .map(|it| (it.project().to_owned(), it.name().clone()))
            .collect();
        // A run that changes nothing leaves no box, and is shown until its end has been reported.
        let kept = KeptRun::all(dirs);
        let unreported = kept.iter().filter(|run| {
            cwd.starts_with(&run.record.project) && run.is_unreported() && !run.is_live()
        });
        names.extend(
            unreported.map(|run| (run.record.project.clone(), run.record.origin().clone())),
        );
        names.sort();
        names.dedup();
        let project = names.last().map_or(cwd, |(project, _)| project).to_owned();
        let mut boxes = Vec::new();
        for (_, name) in names.iter().filter(|(of, _)| *of == project) {
            boxes.extend(match StagedBox::open(dirs, &project, name)? {
                Some(staged) => Some(BoxView::of(staged, &kept)?),
                None => {
                    Some(BoxView::of_results(&project, name, &kept)).filter(|it| it.ended.is_some())
                }
            });
        }
        Ok(Self { project, boxes })
    }
}

impl BoxView {
    /// What remains of a box that was removed.
    fn of_results(project: &Path, name: &BoxName, kept: &[KeptRun]) -> Self {
        let ours = kept.iter().filter(|run| run.record.is_of(project, name));
        let mut ended = KeptRun::current(ours.cloned().collect());
        ended.retain(|run| run.is_detached() && !run.is_live());
        // It may have ended since its record was read.
        let ended: Vec<_> = ended.into_iter().flat_map(KeptRun::reload).collect();
        let failed = ended.iter().find(|run| run.record.status != Some(0));
        Self {
            name: name.clone(),
            runs: Vec::new(),
            ended: failed.or(ended.last()).map(|run| run.record.clone()),
            last_step: None,
            changes: Ok(Vec::new()),
        }
    }

    fn of(staged: StagedBox, kept: &[KeptRun]) -> Result<Self> {
        let (live, name) = (LiveRun::of(&staged)?, staged.name().clone());
        let changes = ChangePlan::of(&staged).map(|plan| change_lines(&plan));
        let results = Self::of_results(staged.project(), &name, kept);
        let steps = Log::load(&staged.steps_dir())
            .or_log("no steps are shown")
            .map(|log| log.steps);
        let last_step = steps
            .into_iter()
            .flatten()
            .rev()
            .find_map(|step| Some(format!("{}: {:.200}", step.id, show(step.label?.text))));
        // A supervisor may need the box before it can answer.
        drop(staged);
        let view = |live: LiveRun| RunView {
            is_detached: kept
                .iter()
                .any(|run| run.record.id == live.record.id && run.is_detached()),
            is_suspended: live.is_suspended(),
            questions: live
                .request(&Request::Questions)
                .map(|it| it.questions)
                .unwrap_or_default(),
            live: Arc::new(live),
        };
        let runs = live.into_iter().map(view).collect();
        Ok(Self {
            runs,
            last_step,
            changes,
            ..results
        })
    }

    /// The oldest that is open.
    pub fn question(&self) -> Option<(&RunView, &Listing)> {
        let open = self
            .runs
            .iter()
            .flat_map(|run| run.questions.iter().map(move |it| (run, it)));
        open.min_by_key(|(_, question)| question.id)
    }

    pub fn state(&self) -> &'static str {
        match (self.runs.last(), &self.ended) {
            _ if self.question().is_some() => "asking",
            (Some(run), _) if run.is_suspended => "suspended",
            (Some(_), _) => "running",
            (None, None) => "idle",
            (None, Some(ended)) if ended.status == Some(0) => "done",
            (None, Some(_)) => "failed",
        }
    }

    fn totals(&self) -> Option<(usize, usize)> {
        let lines = self.changes.as_ref().ok()?;
        Some((
            lines.iter().map(|it| it.changes).sum(),
            lines.iter().filter(|it| it.is_held).count(),
        ))
    }

    pub fn cells(&self) -> [String; 4] {
        let changes = match self.totals() {
            None => "unreadable".into(),
            Some((0, _)) => "none".into(),
            Some((all, 0)) => count(all, "change"),
            Some((all, held)) => format!("{all}, {held} held"),
        };
        let asks = self
            .question()
            .map(|(_, it)| format!("{} {}?", it.access, it.target));
        let command = || {
            self.runs
                .last()
                .map(|run| format!("{:.200}", run.live.record.command))
        };
        let latest = asks.or(self.last_step.clone()).or_else(command);
        [
            self.name.to_string(),
            self.state().into(),
            changes,
            latest.unwrap_or_default(),
        ]
    }

    pub fn json(&self) -> serde_json::Value {
        let run = |run: &RunView| {
            let record = &run.live.record;
            json!({"id": record.id, "command": record.command, "detached": run.is_detached, "questions": run.questions})
        };
        let (changes, held) = self.totals().unzip();
        json!({
            "box": self.name, "state": self.state(), "changes": changes, "held": held,
            "last_step": self.last_step, "runs": Vec::from_iter(self.runs.iter().map(run)),
        })
    }
}
