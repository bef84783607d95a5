//! `run --rm`: a run in a copy of the box, so that what is pending there is neither missed nor lost.

use crate::changes;
use crate::cli::Invocation;
use crate::common::error::{Context, Error, Result};
use crate::common::tree::now;
use crate::overlay::{BoxName, StagedBox, remove_tree, steps_dir};
use crate::policy::Policy;

/// Dropping it discards the box.
pub struct Throwaway<'a> {
    pub name: BoxName,
    project: std::path::PathBuf,
    invocation: &'a Invocation,
}

impl<'a> Throwaway<'a> {
    pub fn new(invocation: &'a Invocation, policy: &Policy) -> Result<Self> {
        let Invocation {
            ui, dirs, box_name, ..
        } = invocation;
        let name = format!("rm-{}-{:x}", std::process::id(), now() & 0xff_ffff)
            .parse()
            .map_err(Error::new)?;
        let project = policy.project.clone();
        if let Some(pending) = StagedBox::open(dirs, &project, box_name)? {
            changes::steps::fork(dirs, pending, &name, None, ui)?;
        }
        Ok(Self {
            name,
            project,
            invocation,
        })
    }
}

impl Drop for Throwaway<'_> {
    fn drop(&mut self) {
        let discard = || match StagedBox::open(&self.invocation.dirs, &self.project, &self.name)? {
            Some(staged) => {
                staged.require_idle("discard the run's box")?;
                staged.drop_newly_saved().and_then(|()| staged.discard())
            }
            None => Ok(()),
        };
        let steps = steps_dir(&self.invocation.dirs, &self.project, &self.name);
        discard()
            .and_then(|()| remove_tree(&steps).context("cannot remove the run's steps"))
            .unwrap_or_else(|error| self.invocation.ui.warn_of(&error));
    }
}
