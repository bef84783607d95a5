//! `safebox log`

use std::io::{self, Write};

use crate::changes::{self, Event};
use crate::cli::{Invocation, Status};
use crate::common::error::{Error, Result};
use crate::common::text::{age, count};
use crate::overlay::{BoxName, StagedBox};

#[derive(clap::Args)]
pub struct Log {}

impl Log {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let Invocation { ui, dirs, cwd, .. } = invocation;
        let staged = invocation.find_box()?;
        let project = staged.as_ref().map(StagedBox::project);
        let project =
            project.or_else(|| changes::project_with_history(dirs, cwd, invocation.named_box()));
        let events = changes::events(
            dirs,
            project.unwrap_or(cwd),
            invocation.named_box(),
            staged.as_ref(),
        )?;
        let live = staged
            .map(|staged| staged.live_runs())
            .transpose()?
            .unwrap_or_default();
        if events.is_empty() {
            ui.say("no runs or commits on record");
        }
        let amount = |name: &BoxName, changes| match *name == invocation.box_name {
            true => count(changes, "change"),
            false => format!("{} from box {name}", count(changes, "change")),
        };
        let mut out = io::stdout().lock();
        for (time, event) in events.into_iter().rev() {
            let (kind, detail) = match event {
                Event::Run(run) => {
                    let ending = match run.status {
                        Some(status) => format!("exit {status}"),
                        None if live.iter().any(|live| live.id == run.id) => "running".to_owned(),
                        None => "no exit recorded".to_owned(),
                    };
                    ("run", format!("{}  ({ending})", run.command))
                }
                Event::Commit {
                    name,
                    changes,
                    is_undone,
                } => {
                    let fate = if is_undone { "  (undone)" } else { "" };
                    ("commit", format!("{}{fate}", amount(&name, changes)))
                }
                Event::Undo { name, changes } => ("undo", amount(&name, changes)),
            };
            let when = age(time.elapsed().unwrap_or_default());
            writeln!(out, "{when:>11} ago  {kind:<6}  {detail}").map_err(Error::output)?;
        }
        Ok(Status::Done)
    }
}
