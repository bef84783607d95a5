//! `safebox checkpoint`

use std::io::{self, Write};

use crate::changes;
use crate::cli::{Invocation, Status};
use crate::common::error::{Error, Result};
use crate::overlay::{BoxName, StagedBox};

const EXAMPLES: &str = "\
Examples:
  safebox checkpoint green
  safebox diff --since green
  safebox checkpoint --delete green";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Checkpoint {
    /// The name for `diff --since` and `revert --to`; without one, list the checkpoints
    name: Option<BoxName>,
    /// Forget this checkpoint
    #[arg(long, requires = "name")]
    delete: bool,
}

impl Checkpoint {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let Invocation {
            ui,
            dirs,
            cwd,
            box_name,
            ..
        } = invocation;
        changes::gain_access();
        match (&self.name, invocation.find_box()?) {
            (None, staged) => {
                for name in staged
                    .as_ref()
                    .map(changes::checkpoints)
                    .unwrap_or_default()
                {
                    writeln!(io::stdout(), "{name}").map_err(Error::output)?;
                }
            }
            (Some(name), staged) if self.delete => {
                let staged = staged.ok_or_else(|| changes::no_such_checkpoint(name, &[]))?;
                changes::delete_checkpoint(&staged, name)?;
                ui.say(format!("forgot checkpoint {name}"));
            }
            (Some(name), staged) => {
                let create = || StagedBox::open_or_create(dirs, cwd, box_name, None, ui);
                changes::create_checkpoint(&staged.map_or_else(create, Ok)?, name)?;
                let flag = box_name.flag();
                ui.say(format!(
                    "made checkpoint {name}; `safebox diff{flag} --since {name}` shows what follows"
                ));
            }
        }
        Ok(Status::Done)
    }
}
