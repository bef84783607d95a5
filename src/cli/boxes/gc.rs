//! `safebox gc`.

use std::io::ErrorKind;

use serde_json::json;

use crate::cli::{Invocation, Status, editor, kept, output};
use crate::common::error::Result;
use crate::common::text::{count, show, size};
use crate::overlay::{self, StagedBox};
use crate::{changes, limits};

#[derive(clap::Args)]
#[command(
    after_help = "Pending changes stay, with each box's last step and its checkpoints. gc asks before it removes those of a deleted project, and what a project keeps of its runs' installations."
)]
pub struct Arguments {
    /// Also remove what runs installed, and the boxes of deleted projects, without asking
    #[arg(short, long)]
    yes: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let Invocation { ui, dirs, .. } = invocation;
        let images = kept::gc_images(invocation, self.yes)?;
        changes::gain_access();
        let leftovers = overlay::remove_leftovers(dirs)? + limits::gc();
        let (mut boxes, mut orphans, mut with_installs) = (0, Vec::new(), Vec::new());
        for staged in StagedBox::each(dirs)? {
            match staged {
                Err(error) => ui.warn_of(&error),
                Ok(staged) if staged.is_live() => {}
                Ok(staged) if is_spent(&staged) && staged.filled_caches().next().is_none() => {
                    staged.discard()?;
                    boxes += 1;
                }
                Ok(staged) if is_spent(&staged) => {
                    let what = kept::pending_installs(&staged, &dirs.home);
                    with_installs.push((staged.project().to_owned(), staged.name().clone(), what))
                }
                Ok(staged) if is_orphaned(&staged) => {
                    orphans.push((staged.project().to_owned(), staged.name().clone()))
                }
                Ok(staged) => staged.forget_dead_runs(),
            }
        }
        // No box is locked while a person thinks.
        for (project, name) in orphans {
            let what = format!(
                "{} is gone, but its box {name} has pending changes",
                show(&project)
            );
            if !self.yes && !ui.confirm(format!("{what}. Discard them?")) {
                ui.note(format!("{what}; they are kept"));
                ui.hint(
                    "recreate the directory to see them, or discard them with `safebox gc --yes`",
                );
            } else if let Some(staged) = StagedBox::open(dirs, &project, &name)?
                .filter(|staged| is_orphaned(staged) && !staged.is_live())
            {
                staged.discard()?;
                boxes += 1;
            }
        }
        for (project, name, what) in with_installs {
            let what = format!("the box {name} of {} has only {what}", show(&project));
            if !self.yes && !ui.confirm(format!("{what}. Remove that?")) {
                ui.note(format!("{what}; `safebox gc --yes` removes that"));
            } else if let Some(staged) = StagedBox::open(dirs, &project, &name)?
                .filter(|staged| is_spent(staged) && !staged.is_live())
            {
                staged.discard()?;
                boxes += 1;
            }
        }
        overlay::Attempt::sweep(overlay::Attempt::all(dirs, None), dirs);
        overlay::forget_old_losses(dirs);
        let (projects, installed) = kept::gc(invocation, self.yes)?;
        let copies = changes::work_copy::gc(dirs)?;
        let opened = editor::gc(invocation, self.yes)?;
        let (records, bytes) = changes::gc(dirs)?;
        let steps = changes::steps::gc(dirs);
        let bases = changes::collect_all_contents(dirs);
        if self.json {
            return output::object(json!({
                "boxes": boxes, "leftovers": leftovers, "installations": projects,
                "container_stores": images, "steps": steps, "undo_records": records,
                "work_copies": copies, "open_copies": opened,
                "bytes": installed + bytes + bases,
            }));
        }
        let removed = [
            (boxes > 0).then(|| count(boxes, "box")),
            (leftovers > 0).then(|| count(leftovers, "leftover")),
            (projects > 0).then(|| {
                let projects = count(projects, "project");
                format!("what runs installed in {projects} ({})", size(installed))
            }),
            (images > 0).then(|| count(images, "container store")),
            (copies > 0).then(|| count(copies, "work copy")),
            (opened > 0).then(|| format!("{} from `open`", count(opened, "copy"))),
            (steps > 0).then(|| count(steps, "step")),
            (records > 0).then(|| format!("{} ({})", count(records, "undo record"), size(bytes))),
        ];
        ui.say(match &Vec::from_iter(removed.into_iter().flatten())[..] {
            [] if bases > 0 => "removed no box".to_owned(),
            [] => "nothing to remove".to_owned(),
            [only] => format!("removed {only}"),
            [others @ .., last] => format!("removed {} and {last}", others.join(", ")),
        });
        if bases > 0 {
            ui.say(format!(
                "freed {} of old file versions that no box needs",
                size(bases)
            ));
        }
        Ok(Status::Done)
    }
}

fn is_spent(staged: &StagedBox) -> bool {
    staged.is_untouched() && !changes::has_checkpoints(staged)
}

fn is_orphaned(staged: &StagedBox) -> bool {
    staged
        .project()
        .metadata()
        .is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory))
}
