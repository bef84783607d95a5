//! `safebox undo`

use serde_json::json;

use crate::changes::{self, Obstacle, UndoOptions};
use crate::cli::{Invocation, Status, output};
use crate::common::error::Result;
use crate::common::text::{count, show};

const EXAMPLES: &str = "\
Examples:
  safebox undo                 the project's last commit; again, for the one before
  safebox undo --box b         the last commit of that box
  safebox undo --keep-edits    when you have edited some of its files since";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Undo {
    /// Leave files that were edited after the commit as they are, and undo the rest
    #[arg(long)]
    keep_edits: bool,
    /// Also replace files that a process has open for writing; what it writes later is lost
    #[arg(long)]
    even_if_open: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Undo {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let Invocation { ui, dirs, cwd, .. } = invocation;
        let mut project = changes::project_with_history(dirs, cwd, invocation.named_box());
        if let Some(staged) = invocation.find_box()? {
            if project.is_none() {
                staged.require_idle("undo")?;
            }
            // The commits of a project further up are not this box's.
            project = project.filter(|project| project.starts_with(staged.project()));
        }
        let project = project.ok_or_else(changes::nothing_to_undo)?;
        let name = (invocation.named_box().cloned())
            .or_else(|| changes::last_committed_box(dirs, project))
            .unwrap_or_else(|| invocation.box_name.clone());
        changes::look_for_writers();
        changes::prepare_to_keep_groups();
        changes::gain_access();
        let options = UndoOptions {
            keep_edits: self.keep_edits,
            even_if_open: self.even_if_open,
        };
        let undone = changes::undo(dirs, ui, project, &name, options)?;
        let commit = format!(
            "a commit of {} from box {name}",
            count(undone.changes, "change")
        );
        ui.say(match (undone.kept.is_empty(), undone.has_returned_some) {
            (true, _) => format!("undid {commit}; what it applied is pending again"),
            (_, true) => format!("undid {commit}; what was not edited since is pending again"),
            _ => format!("{commit} now counts as undone, but no file on the host was changed"),
        });
        for (path, obstacle) in &undone.kept {
            let path = show(path.strip_prefix(project).unwrap_or(path));
            ui.say(match obstacle {
                Obstacle::Edited => format!("  kept as edited: {path}"),
                other => format!("  kept {path}{}", other.remark()),
            });
        }
        if self.json {
            let kept = undone
                .kept
                .iter()
                .map(|(path, _)| path.strip_prefix(project).unwrap_or(path).to_string_lossy());
            output::object(
                json!({"box": name, "changes": undone.changes, "kept": Vec::from_iter(kept)}),
            )?;
        }
        Ok(if undone.kept.is_empty() {
            Status::Done
        } else {
            Status::Held
        })
    }
}
