//! Building the run's view, and making it init's root.

use std::os::fd::OwnedFd;

use super::messages::{Report, ToSupervisor, ViewSpec};
use crate::common::error::{Context, Result};
use crate::common::text::show;
use crate::gate;
use crate::isolation::{ScratchMounts, View};
use crate::system::mirror::{self, Scope};

pub fn enter(spec: &mut ViewSpec, supervisor: &ToSupervisor) -> Result<View> {
    let mirrors = |host: &std::path::Path| {
        let (mount, unserved) = mirror::mount(Scope::of(host, &[]))?;
        supervisor.send(&Report::Mirror(unserved)).map(|()| mount)
    };
    let scratch = ScratchMounts::open(&spec.scratch_mount_point)?.with(&mirrors);
    let gate = match spec.plan.has_gate() {
        true => mount_gate(&scratch, supervisor)?,
        false => None,
    };
    let view = View::build(&spec.plan, &mut spec.staging, &scratch, gate)?;
    view.enter()?;
    std::env::set_current_dir(&spec.cwd)
        .with_context(|| format!("cannot start in {}", show(&spec.cwd)))
        .map_err(|error| {
            let project = show(&spec.project);
            error.hint(format!(
                "it is hidden, or an earlier run removed it; start in {project}"
            ))
        })?;
    Ok(view)
}

fn mount_gate(scratch: &ScratchMounts, supervisor: &ToSupervisor) -> Result<Option<OwnedFd>> {
    let (report, mount) = match gate::mount(scratch) {
        Ok((mount, device)) => (Report::Gate(device), Some(mount)),
        Err(error) => (Report::Missing(gate::is_off(&error)), None),
    };
    supervisor
        .send(&report)
        .context("cannot hand over the gate")?;
    Ok(mount)
}
