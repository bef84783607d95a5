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
    /// Runs as `safebox ps` names them [default: this box's live, unreported and latest runs]
    #[arg(value_name = "RUN")]
    ids: Vec<String>,
    /// Print each run's exit status as JSON
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let (ui, runs) = (&invocation.ui, chosen(invocation, &self.ids)?);
        let runs = match self.ids.is_empty() {
            true => KeptRun::current(runs),
            false => runs,
        };
        let (mut entries, mut failure) = (Vec::new(), None);
        for run in &runs {
            let run = wait_for(run.clone(), Some(ui))?;
            let (id, status) = (&run.record.id, status_of(&run, ui));
            if self.ids.len() != 1 && run.record.status.is_some_and(|it| it != 0) {
                ui.say(format!("run {id} exited with {status}"));
            }
            entries.push(json!({"id": id, "box": run.record.box_name, "status": status}));
            failure = failure.or((status != 0).then_some(status));
        }
        KeptRun::set_reported(&runs);
        if self.json {
            output::json("runs", entries)?;
        }
        Ok(failure.map_or(Status::Done, Status::Exit))
    }
}

/// The named runs, or else all that are kept of the box, oldest first. There is at least one.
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
    if !ids.is_empty() {
        let runs = KeptRun::all(dirs);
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
    let runs = KeptRun::of_box(dirs, cwd, box_name);
    match runs.is_empty() {
        true => Err(Error::new("no run is going on here, and none was detached")
            .hint("`safebox ps` lists the live runs of every box")),
        false => Ok(runs),
    }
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

/// Says so if the run left none.
pub fn status_of(ended: &KeptRun, ui: &Ui) -> u8 {
    let record = &ended.record;
    record.status.unwrap_or_else(|| {
        let error = format!("run {} was killed, or the machine went down", record.id);
        ui.error(&Error::new(error).hint(format!(
            "`safebox status{}` shows what its box still has",
            record.box_name.flag()
        )));
        exit::FAILED
    })
}
