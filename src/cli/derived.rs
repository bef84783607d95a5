//! Starting a box for `run --rm` or an attempt from all that the user's box has.

use super::Invocation;
use crate::changes;
use crate::common::error::Result;
use crate::overlay::{BoxName, Kept, StagedBox};
use crate::policy::Policy;

/// Makes the box `name`, unless there is nothing to start it from. `source` is the user's box.
pub fn derive_box(
    invocation: &Invocation,
    policy: &Policy,
    source: Option<StagedBox>,
    name: &BoxName,
) -> Result<()> {
    let Invocation {
        ui, dirs, box_name, ..
    } = invocation;
    if let Some(source) = source {
        return changes::steps::fork(dirs, source, name, None, ui).map(drop);
    } else if !has_saved_work(invocation, policy) {
        return Ok(());
    }
    let staged =
        StagedBox::open_or_create(dirs, &policy.project, name, policy.store_for_new_box(), ui)?;
    changes::copy_saved(dirs, box_name, &staged, ui)
}

/// It outlasts a commit, and so the box.
pub fn has_saved_work(invocation: &Invocation, policy: &Policy) -> bool {
    let Invocation { dirs, box_name, .. } = invocation;
    !(Kept::of(dirs, &policy.project).restorable(box_name, &dirs.home)).is_empty()
}
