//! `safebox undo`

use crate::changes;
use crate::cli::{Invocation, Status};
use crate::common::error::Result;
use crate::common::text::{count, show};

const EXAMPLES: &str = "\
Examples:
  safebox undo                 again, for the commit before
  safebox undo --keep-edits    when you have edited some of its files since";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Undo {
    /// Leave files that were edited after the commit as they are, and undo the rest
    #[arg(long)]
    keep_edits: bool,
}

impl Undo {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let Invocation {
            ui,
            dirs,
            cwd,
            box_name,
            ..
        } = invocation;
        let mut project = changes::project_with_history(dirs, cwd, box_name);
        if let Some(staged) = invocation.find_box()? {
            staged.require_idle("undo")?;
            // The commits of a project further up are not this box's.
            project = project.filter(|project| project.starts_with(staged.project()));
        }
        let project = project.ok_or_else(changes::nothing_to_undo)?;
        changes::gain_access();
        let undone = changes::undo(dirs, ui, project, box_name, self.keep_edits)?;
        let commit = format!("a commit of {}", count(undone.changes, "change"));
        ui.say(match (undone.kept.is_empty(), undone.has_returned_some) {
            (true, _) => format!("undid {commit}; what it applied is pending again"),
            (_, true) => format!("undid {commit}; what was not edited since is pending again"),
            _ => format!("{commit} now counts as undone, but no file came off the host"),
        });
        for path in &undone.kept {
            ui.say(format!(
                "  kept as edited: {}",
                show(path.strip_prefix(project).unwrap_or(path))
            ));
        }
        Ok(if undone.kept.is_empty() {
            Status::Done
        } else {
            Status::Held
        })
    }
}
