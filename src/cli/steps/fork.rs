//! `safebox fork`

use super::rewind::{as_json, list_left};
use crate::changes::steps::{self, StepName};
use crate::cli::{Invocation, Status, output};
use crate::common::error::{Error, Result};
use crate::overlay::BoxName;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  safebox fork other\n  safebox fork before-refactor --at 13")]
pub struct Fork {
    /// The new box
    name: BoxName,
    /// Start from this step or checkpoint, and not from the box as it is
    #[arg(long, value_name = "STEP")]
    at: Option<StepName>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Fork {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let (Invocation { ui, dirs, .. }, name) = (invocation, &self.name);
        if invocation.is_about_own_run() {
            return Err(Error::new("a run cannot fork its own box").hint("use another terminal"));
        }
        let source = invocation.box_with_steps()?;
        let project = source.project().to_owned();
        let rewound = steps::fork(dirs, source, name, self.at.as_ref(), ui)?;
        if self.json {
            let mut fields = as_json(&rewound, &project);
            fields["box"] = name.as_str().into();
            return output::object(fields);
        }
        ui.say(format!("made box {name} from step {}", rewound.to));
        list_left(&rewound, &project, ui);
        ui.hint(format!(
            "work in it with `safebox run{} -- CMD`",
            name.flag()
        ));
        Ok(Status::Done)
    }
}
