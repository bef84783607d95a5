//! `safebox export`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::changes::{self, ChangePlan, Clearance};
use crate::cli::{Invocation, Status, output, review};
use crate::common::dirs::{self, resolve_existing};
use crate::common::error::{Context, Error, Result};
use crate::common::text::{count, show, some_of};
use crate::common::tree::Tree;
use crate::overlay::remove_tree;

const MOST_NAMED: usize = 5;

const EXAMPLES: &str = "\
Examples:
  safebox export /tmp/app
  safebox export --no-ignored --box try-2 ../second

The copy has no .git. Where commit would hold a file that the host would run, it has the host's.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A directory that is empty, or not there yet
    #[arg(value_name = "DIR")]
    target: PathBuf,
    /// Also take the box's version of what the host would run, at or beneath this path
    #[arg(long, value_name = "PATH")]
    accept: Vec<PathBuf>,
    /// Leave out what git ignores
    #[arg(long)]
    no_ignored: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let Invocation {
            ui, cwd, box_name, ..
        } = invocation;
        changes::gain_access();
        let staged = invocation.find_box()?.ok_or_else(|| {
            Error::new(format!("the box `{box_name}` has no pending changes"))
                .hint("`safebox list` shows every box")
        })?;
        let target = resolve_existing(&cwd.join(&self.target));
        if let Some(root) = staged
            .roots()
            .iter()
            .find(|root| target.starts_with(&root.host))
        {
            let problem = format!(
                "cannot export into {}, which the box stages",
                show(&root.host)
            );
            return Err(Error::new(problem).hint("name a directory outside it"));
        }
        let plan = ChangePlan::of(&staged)?;
        let accepted: Vec<_> = self
            .accept
            .iter()
            .map(|path| changes::locate(&plan.project, cwd, path))
            .collect();
        let is_held = |(path, clearance): &(PathBuf, Clearance)| {
            *clearance == Clearance::Held
                && path.iter().all(|name| name != ".git")
                && !accepted
                    .iter()
                    .any(|place| plan.project.join(path).starts_with(place))
        };
        let held: BTreeSet<_> = plan
            .clearances()
            .into_iter()
            .filter(is_held)
            .map(|(path, _)| path)
            .collect();
        let is_new = prepare(&target)?;
        let progress = ui.progress("copying", None);
        let (files, unreadable) = plan
            .export(&*Tree::open(&target)?, &held, self.no_ignored, &*progress)
            .inspect_err(|_| {
                let entries = dirs::entries(&target);
                entries.for_each(|entry| drop(remove_tree(&entry.path())));
                let _ = is_new.then(|| fs::remove_dir(&target));
            })?;
        drop((progress, staged));
        ui.say(format!(
            "exported {} to {}",
            count(files, "file"),
            show(&target)
        ));
        if !held.is_empty() {
            let paths: Vec<_> = held.iter().map(|path| plan.project.join(path)).collect();
            ui.note(format!(
                "the host would run these, so the copy has its version or none: {}",
                review::some_names(&plan, &paths)
            ));
        }
        if !unreadable.is_empty() {
            ui.warn(format!(
                "you cannot read these, so the copy lacks their contents: {}",
                some_of(unreadable.iter().map(show), MOST_NAMED)
            ));
        }
        if self.json {
            let [held, unreadable] = [&held, &unreadable]
                .map(|paths| Vec::from_iter(paths.iter().map(|path| path.to_string_lossy())));
            output::object(json!({
                "directory": target.to_string_lossy(), "files": files, "held": held,
                "unreadable": unreadable,
            }))?;
        }
        Ok(Status::Done)
    }
}

/// Says whether it had to be made.
fn prepare(target: &Path) -> Result<bool> {
    let failure = || format!("cannot export to {}", show(target));
    if target.symlink_metadata().is_err() {
        return fs::create_dir_all(target)
            .with_context(failure)
            .map(|()| true);
    }
    match fs::read_dir(target).with_context(failure)?.next() {
        None => Ok(false),
        Some(_) => {
            Err(Error::new(format!("{}: it is not empty", failure())).hint("name a new directory"))
        }
    }
}
