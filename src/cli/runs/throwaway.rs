//! `run --rm`: a run in a copy of the box, so that what is pending there is neither missed nor lost.

use crate::changes;
use crate::cli::Invocation;
use crate::cli::derived::derive_box;
use crate::common::error::{Context, Error, Result};
use crate::common::tree::now;
use crate::overlay::{BoxName, Kept, StagedBox, remove_tree, steps_dir};
use crate::policy::{Access, Isolation, Origin, Policy};

/// Dropping it discards the box.
pub struct Throwaway<'a> {
    pub name: BoxName,
    kept: Kept,
    invocation: &'a Invocation,
}

impl<'a> Throwaway<'a> {
    /// Leaves `policy` with no way to write to what the user's box has saved.
    pub fn new(invocation: &'a Invocation, policy: &mut Policy) -> Result<Self> {
        let Invocation {
            ui, dirs, box_name, ..
        } = invocation;
        let name = format!("rm-{}-{:x}", std::process::id(), now() & 0xff_ffff)
            .parse()
            .map_err(Error::new)?;
        let throwaway = Self {
            name,
            kept: Kept::of(dirs, &policy.project),
            invocation,
        };
        let Self { name, kept, .. } = &throwaway;
        let pending = StagedBox::open(dirs, &policy.project, box_name)?;
        derive_box(invocation, policy, pending, name)?;
        for grant in policy
            .files
            .iter_mut()
            .filter(|it| it.origin == Origin::SAVED)
        {
            let host = kept.place_of_saved(name, &grant.inside);
            grant.access = Access::Write { host };
        }
        if policy.isolation == Isolation::Landlock {
            let progress = ui.progress("copying", None);
            kept.lend_plain(name, |from, to| changes::copy_tree(from, to, &*progress))?;
        }
        Ok(throwaway)
    }

    fn discard(&self) -> Result<()> {
        let (dirs, project) = (&self.invocation.dirs, self.kept.project());
        if let Some(staged) = StagedBox::open(dirs, project, &self.name)? {
            staged.require_idle("discard the run's box")?;
            staged.discard()?;
        }
        self.kept.remove_box(&self.name)?;
        remove_tree(&steps_dir(dirs, project, &self.name)).context("cannot remove the run's steps")
    }
}

impl Drop for Throwaway<'_> {
    fn drop(&mut self) {
        (self.discard()).unwrap_or_else(|error| self.invocation.ui.warn_of(&error));
    }
}
