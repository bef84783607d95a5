//! `safebox checkpoint`

use super::wrong_reply;
use crate::changes;
use crate::changes::steps::{self, Dirty};
use crate::cli::{Invocation, Status, output};
use crate::common::error::{Error, Result};
use crate::overlay::BoxName;
use crate::supervisor::inside::{self, Reply, Request};

const EXAMPLES: &str = "\
Examples:
  safebox checkpoint green
  safebox diff --since green
  safebox rewind green
  safebox checkpoint --delete green";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Checkpoint {
    /// The name for `diff --since` and `rewind`; without one, list the checkpoints
    name: Option<BoxName>,
    /// Forget this checkpoint
    #[arg(long, requires = "name")]
    delete: bool,
    /// Print the checkpoints that the box then has, as JSON
    #[arg(long)]
    json: bool,
}

impl Checkpoint {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let lists_afterwards = self.name.is_some() && self.json;
        self.act(invocation)?;
        if lists_afterwards {
            Self {
                name: None,
                delete: false,
                json: true,
            }
            .act(invocation)?;
        }
        Ok(Status::Done)
    }

    fn act(self, invocation: &Invocation) -> Result<Status> {
        let ui = &invocation.ui;
        let names = match (&self.name, invocation.is_about_own_run()) {
            (_, true) if self.delete => {
                return Err(
                    Error::new("a run cannot delete a checkpoint").hint("use another terminal")
                );
            }
            (name, true) => match inside::request(&Request::Checkpoint(name.clone()))? {
                Reply::Checkpoints(names) => names,
                _ => return Err(wrong_reply()),
            },
            (None, _) => invocation
                .find_box()?
                .as_ref()
                .map(changes::checkpoints)
                .transpose()?
                .unwrap_or_default(),
            (Some(name), _) if self.delete => {
                let staged = invocation
                    .find_box()?
                    .ok_or_else(|| changes::no_such_checkpoint(name, &[]))?;
                changes::delete_checkpoint(&staged, name)?;
                ui.say(format!("forgot checkpoint {name}"));
                return Ok(Status::Done);
            }
            (Some(name), _) => {
                let staged = invocation.box_with_steps()?;
                let mut recorder = steps::record_idle(&staged, None)?;
                steps::checkpoint(&staged, &mut recorder, &mut Dirty::all(), name, None)?;
                steps::sync_to_disk(&staged.steps_dir());
                Vec::new()
            }
        };
        let Some(name) = self.name else {
            if self.json {
                return output::object(serde_json::json!({"checkpoints": names}));
            }
            return output::print(
                &names
                    .iter()
                    .map(|name| format!("{name}\n"))
                    .collect::<String>(),
            );
        };
        let flag = invocation.box_name.flag();
        ui.say(format!(
            "made checkpoint {name}; `safebox diff{flag} --since {name}` shows what follows"
        ));
        if (name.as_str().parse::<u64>()).is_ok_and(|id| id.to_string() == name.as_str()) {
            ui.warn(format!(
                "{name} now means this checkpoint; write @{name} for the step of that number"
            ));
        }
        Ok(Status::Done)
    }
}
