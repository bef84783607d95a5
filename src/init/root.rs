//! Building the run's view, and making it init's root.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use super::channel::{Report, ToSupervisor};
use super::report;
use crate::common::error::{Context, Result};
use crate::common::text::show;
use crate::gate;
use crate::isolation::{MountPlan, ScratchMounts, Staging, View};
use crate::policy::Policy;

pub fn enter(
    policy: &Policy,
    plan: &MountPlan,
    staging: &mut Staging,
    scratch: &Path,
    supervisor: &ToSupervisor,
) -> Result<View> {
    let scratch = ScratchMounts::open(scratch)?;
    let gate = match plan.has_gate() {
        true => mount_gate(&scratch, supervisor)?,
        false => None,
    };
    let view = View::build(plan, staging, &scratch, gate)?;
    view.enter()?;
    std::env::set_current_dir(&policy.cwd)
        .with_context(|| format!("cannot start in {}", show(&policy.cwd)))
        .map_err(|error| {
            let project = show(&policy.project);
            error.hint(format!(
                "it is hidden, or an earlier run removed it; start in {project}"
            ))
        })?;
    Ok(view)
}

fn mount_gate(scratch: &ScratchMounts, supervisor: &ToSupervisor) -> Result<Option<OwnedFd>> {
    match gate::mount(scratch) {
        Ok((mount, device)) => {
            report(supervisor, &Report::Gate, &[device.as_fd()]).map(|()| Some(mount))
        }
        Err(error) => {
            report(supervisor, &Report::Missing(gate::is_off(&error)), &[]).map(|()| None)
        }
    }
}
