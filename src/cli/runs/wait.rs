//! `safebox wait`, and finding the runs that it and `attach` are meant for.

use std::io::Read;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde_json::json;

use super::live::LiveRun;
use crate::cli::ui::Ui;
use crate::cli::{Invocation, Status, output};
use crate::common::error::{Error, Result};
use crate::common::exit;
use crate::common::text::show;
use crate::common::wait::wait_for_any;
use crate::control::Request;
use crate::detached::KeptRun;

/// How soon a detached run's question or warning is passed on.
const MESSAGE_CHECK: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(
    after_help = "The exit status is that of the first run that failed, or 0. Ctrl-C leaves the runs going."
)]
pub struct Arguments {
    /// Runs as `safebox ps` names them [default: this box's live runs, or else its latest]
    #[arg(value_name = "RUN")]
    ids: Vec<String>,
    /// Print each run's exit status as JSON
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let (mut entries, mut failure) = (Vec::new(), None);
        for run in chosen(invocation, &self.ids)? {
            let run = wait_for(run, Some(&invocation.ui))?;
            let (id, box_name) = (run.record.id.clone(), run.record.box_name.clone());
            let status = status_of(run).unwrap_or_else(|error| {
                invocation.ui.error(&error);
                exit::FAILED
            });
            entries.push(json!({"id": id, "box": box_name, "status": status}));
            failure = failure.or((status != 0).then_some(status));
        }
        if self.json {
            output::json("runs", entries)?;
        }
        Ok(failure.map_or(Status::Done, Status::Exit))
    }
}

/// At least one run, oldest first.
pub fn chosen(invocation: &Invocation, ids: &[String]) -> Result<Vec<KeptRun>> {
    let Invocation {
        dirs,
        cwd,
        box_name,
        ..
    } = invocation;
    let live = match ids {
        [] => LiveRun::here(invocation)?,
        _ => ids
            .iter()
            .filter_map(|id| LiveRun::with_id(invocation, id).ok())
            .collect(),
    };
    let is_kept = |id: &str| KeptRun::all(dirs).iter().any(|run| run.record.id == id);
    for run in live.iter().filter(|run| !is_kept(&run.record.id)) {
        run.request_unless_ended(&Request::KeepResults)?;
    }
    let mut runs = KeptRun::all(dirs);
    if !ids.is_empty() {
        let find = |id: &String| {
            let is_meant =
                |run: &&KeptRun| run.record.id == *id || run.record.supervisor.to_string() == *id;
            runs.iter().rfind(is_meant).cloned().ok_or_else(|| {
                Error::new(format!("there is no run {}", show(id)))
                    .hint("`safebox ps` lists the live runs")
            })
        };
        return ids.iter().map(find).collect();
    }
    // An empty box is removed with its last run, so the records say which project this is.
    runs.retain(|run| run.record.box_name == *box_name && cwd.starts_with(&run.record.project));
    let nearest = runs.iter().map(|run| run.record.project.clone()).max();
    runs.retain(|run| Some(&run.record.project) == nearest.as_ref());
    let latest = runs.last().cloned().ok_or_else(|| {
        Error::new("no run is going on here, and none was detached")
            .hint("`safebox ps` lists the live runs of every box")
    })?;
    runs.retain(KeptRun::is_live);
    Ok(if runs.is_empty() { vec![latest] } else { runs })
}

/// Returns once the run's supervisor has gone. What it had to say meanwhile goes to `ui`.
pub fn wait_for(run: KeptRun, ui: Option<&Ui>) -> Result<KeptRun> {
    let process = Pid::from_raw(run.record.supervisor)
        .and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
    let mut messages = ui.zip(run.messages().ok());
    loop {
        let (is_live, mut said) = (run.is_live(), Vec::new());
        if let Some((ui, file)) = &mut messages
            && let Ok(1..) = file.read_to_end(&mut said)
        {
            ui.say(String::from_utf8_lossy(&said).trim_end());
        }
        if !is_live {
            return run.reload();
        }
        let exit = process
            .as_ref()
            .map(|it| (std::os::fd::AsFd::as_fd(it), PollFlags::IN));
        wait_for_any([exit], Some(Instant::now() + MESSAGE_CHECK));
    }
}

pub fn status_of(ended: KeptRun) -> Result<u8> {
    ended.record.status.ok_or_else(|| {
        Error::new(format!(
            "run {} was killed, or the machine went down",
            ended.record.id
        ))
        .hint(format!(
            "`safebox status{}` shows what its box still has",
            ended.record.box_name.flag()
        ))
    })
}
