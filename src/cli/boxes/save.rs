//! `safebox save`.

use serde_json::json;

use crate::changes::{self, steps};
use crate::cli::{Invocation, Status, output};
use crate::common::error::Result;
use crate::common::text::show;
use crate::overlay::StoreKind;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let Invocation { ui, dirs, .. } = invocation;
        let (found, mut step) = (invocation.find_box()?, None);
        let name = found.as_ref().map(|staged| staged.name().clone());
        match found {
            None => ui.say("nothing to save"),
            Some(staged) if staged.is_live() && steps::is_recording(&staged) => {
                let last = steps::save(&staged)?;
                step = Some(last);
                ui.say(format!(
                    "the box is on disk as of step {last}; after a reboot it is restored to that step"
                ));
                ui.hint(
                    "once the run has ended, `safebox save` moves all of it, with what git ignores",
                );
            }
            Some(staged) => {
                staged.require_idle("save the box")?;
                let place = format!("the box {} of {}", staged.name(), show(staged.project()));
                if staged.store_kind() == StoreKind::Memory {
                    let progress = ui.progress("copying", None);
                    staged
                        .move_to_disk(dirs, |from, to| changes::copy_tree(from, to, &*progress))?;
                }
                ui.say(format!("{place} is on disk"));
            }
        }
        if self.json {
            return output::object(json!({"box": name, "step": step}));
        }
        Ok(Status::Done)
    }
}
