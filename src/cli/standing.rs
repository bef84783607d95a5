//! Saying whether a box follows the host, and having it up to date before it is looked at.

use super::Invocation;
use super::runs::LiveRun;
use super::ui::Ui;
use crate::changes::steps::{self, Label};
use crate::changes::sync::{Request, Standing, Summary};
use crate::changes::{self, ChangePlan};
use crate::common::error::{Error, OrLog, Result};
use crate::common::text::{count, quote};
use crate::control;
use crate::overlay::{BoxName, StagedBox, live_siblings};

impl Invocation {
    /// This directory's box, once its live runs have dealt with all that has happened so far.
    pub fn find_synced_box(&self) -> Result<Option<StagedBox>> {
        let mut found = self.find_box()?;
        let runs = found.as_ref().map_or(Ok(Vec::new()), LiveRun::of)?;
        if !runs.is_empty() {
            drop(found);
            ask(&runs, &Request::default());
            found = self.find_box()?;
        }
        if let Some(staged) = (found.as_mut()).filter(|it| !it.is_live() && changes::needs_sync(it))
        {
            changes::recover_box(&self.dirs, staged, &self.ui)?;
            sync_idle(staged, &Request::default()).or_log("the box is not synced");
        }
        Ok(found)
    }

    /// Has the live runs of the project's other boxes that do not follow cover the paths that
    /// `plan` is about to change on the host. `staged` is let go meanwhile, since they may be
    /// waiting for it to do the same.
    pub fn shield_other_boxes(&self, staged: StagedBox, plan: &ChangePlan) -> Result<StagedBox> {
        /// So many paths fit into one request.
        const BATCH: usize = 200;
        let mut others = live_siblings(&self.dirs, &plan.project);
        others.retain(|name| name != staged.name());
        if others.is_empty() {
            return Ok(staged);
        }
        drop(staged);
        let open = |name| StagedBox::open(&self.dirs, &plan.project, name);
        let still = others.iter().filter_map(|name| {
            open(name)
                .or_log("a box that does not follow may see this commit")?
                .filter(|it| !it.follows())
        });
        let runs: Vec<_> = still
            .flat_map(|it| {
                LiveRun::of(&it)
                    .or_log("a box that does not follow may see this commit")
                    .unwrap_or_default()
            })
            .collect();
        let changes = plan
            .changes
            .iter()
            .filter(|change| change.ignored.is_none());
        let paths = changes.flat_map(|change| change.paths().map(|path| change.root.join(path)));
        for batch in paths.collect::<Vec<_>>().chunks(BATCH) {
            let request = Request {
                to_cover: batch.to_vec(),
                ..Request::default()
            };
            ask(&runs, &request);
        }
        let error = || Error::new("the box was committed or reverted meanwhile");
        open(&self.box_name)?.ok_or_else(error)
    }
}

/// Syncs a box that has no live run, as a step.
pub fn sync_idle(staged: &StagedBox, request: &Request) -> Result<Summary> {
    steps::catch_up(staged);
    let summary = changes::sync_on_request(staged, request)?;
    steps::record_command(staged, Some(Label::of_sync()));
    staged.note_risk();
    Ok(summary)
}

/// A run that cannot answer leaves older bases, which lose nothing.
fn ask(runs: &[LiveRun], request: &Request) {
    for run in runs {
        (run.request(&control::Request::Sync(request.clone()))).or_log("a run has not synced");
    }
}

pub fn tell(standing: &Standing, name: &BoxName, ui: &Ui) {
    let flag = name.flag();
    let behind = [
        (standing.commits_behind, "commit"),
        (standing.files_behind, "file"),
    ];
    let behind = behind.iter().filter(|(number, _)| *number > 0);
    let behind: Vec<_> = behind.map(|&(number, noun)| count(number, noun)).collect();
    let behind = behind.join(" and ");
    ui.say(match (standing.follows, standing.has_diverged, behind.is_empty()) {
        (true, false, _) => "the box follows the host: it gets your edits as you make them".to_owned(),
        (true, true, true) => "the box follows the host's uncommitted edits, but not its checkout".to_owned(),
        (true, true, false) => {
            format!("the box follows the host's uncommitted edits, but both have moved in git: it is {behind} behind")
        }
        (false, _, true) => "the box does not follow the host, and is not behind".to_owned(),
        (false, _, false) => format!("the box does not follow the host, and is {behind} behind"),
    });
    if let Some(rebase) = rebase_command(standing, name) {
        ui.hint(format!("`{rebase}` brings your commits into the box"));
    } else if !standing.follows && !behind.is_empty() {
        ui.hint(format!("`safebox sync{flag}` brings the host's edits in"));
    }
}

/// The command that puts the box's git commits on top of the host's, once both have moved.
pub fn rebase_command(standing: &Standing, name: &BoxName) -> Option<String> {
    let upstream = (standing.upstream.as_ref()).filter(|_| standing.commits_behind > 0)?;
    let mut prefixes = ["refs/heads", "refs"].iter();
    let short = prefixes.find_map(|prefix| upstream.strip_prefix(prefix).ok());
    let short = short.filter(|it| !it.to_string_lossy().starts_with('-'));
    let upstream = quote(short.unwrap_or(upstream));
    let range = match &standing.rewritten_fork {
        Some(fork) => format!("--onto {upstream} {}", quote(fork)),
        None => upstream,
    };
    Some(format!(
        "safebox run{} -- git rebase --autostash {range}",
        name.flag()
    ))
}
