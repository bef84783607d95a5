//! `safebox save`.

use crate::changes;
use crate::cli::{Invocation, Status};
use crate::common::error::Result;
use crate::common::text::show;
use crate::overlay::StoreKind;

pub fn run(invocation: &Invocation) -> Result<Status> {
    let Invocation { ui, dirs, .. } = invocation;
    match invocation.find_box()? {
        None => ui.say("nothing to save"),
        Some(staged) => {
            staged.require_idle("save the box")?;
            let place = format!("the box {} of {}", staged.name(), show(staged.project()));
            if staged.store_kind() == StoreKind::Memory {
                staged.move_to_disk(dirs, changes::copy_tree)?;
            }
            ui.say(format!("{place} is on disk"));
        }
    }
    Ok(Status::Done)
}
