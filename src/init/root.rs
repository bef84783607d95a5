//! Building the run's view on two threads, and making it init's root.

use std::os::fd::OwnedFd;
use std::path::Path;

use super::messages::{Report, ToSupervisor, ViewSpec};
use crate::common::error::{Context, Result};
use crate::common::text::show;
use crate::gate;
use crate::isolation::{MountMaker, Mounts, ScratchMounts, Staging, View};
use crate::system::mirror::{self, Scope};

/// Both threads use it, and it lasts as long as init.
pub fn open_scratch(
    spec: &ViewSpec,
    supervisor: &'static ToSupervisor,
) -> Result<&'static ScratchMounts<'static>> {
    let mirrors = Box::leak(Box::new(|host: &Path| {
        let (mount, unserved) = mirror::mount(Scope::of(host, &[]))?;
        supervisor.send(&Report::Mirror(unserved)).map(|()| mount)
    }));
    let scratch = ScratchMounts::open(&spec.scratch_mount_point)?.with(mirrors);
    Ok(Box::leak(Box::new(scratch)))
}

/// One thread's part.
pub fn make_mounts(
    spec: &ViewSpec,
    (maker, staging): (MountMaker, Staging),
    scratch: &ScratchMounts,
    supervisor: &ToSupervisor,
) -> Result<()> {
    let gate = (spec.plan.has_gate()).then(|| mount_gate(scratch, supervisor));
    maker.make(&spec.plan, staging, scratch, gate.transpose()?.flatten());
    Ok(())
}

/// The other's. It takes the host's mounts away from both, once the first has made its last.
pub fn enter(spec: &ViewSpec, mounts: Mounts, scratch: &ScratchMounts) -> Result<View> {
    let view = View::build(&spec.plan, mounts, scratch)?;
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
