//! `--gpu`: the devices of every vendor, and what their drivers read.

use std::path::Path;

use crate::common::error::Result;
use crate::common::report::Reporter;
use crate::policy::Origin;
use crate::policy::view::{Mode, View, entries};

/// Beginnings of names in /dev. `dxg` is WSL2's.
const DEVICES: [&str; 5] = ["dri", "kfd", "nvidia", "accel", "dxg"];

const DRIVER_FILES: [&str; 6] = [
    "/sys/bus",
    "/sys/class",
    "/sys/dev",
    "/sys/devices",
    "/sys/module",
    "/run/opengl-driver",
];

pub fn grant_gpus(view: &mut View, origin: &Origin, reporter: &dyn Reporter) -> Result<()> {
    let is_gpu = |path: &Path| {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        DEVICES
            .iter()
            .any(|device| name.starts_with(device.as_bytes()))
    };
    let devices: Vec<_> = entries("/dev".as_ref())
        .into_iter()
        .filter(|(path, _)| is_gpu(path))
        .collect();
    if devices.is_empty() {
        reporter.warn(format!(
            "{origin}: this machine has no GPU device in /dev, so the run has none"
        ));
        return Ok(());
    }
    for (path, _) in devices {
        view.grant(Mode::Device, &path, origin)?;
    }
    for path in DRIVER_FILES {
        view.offer_read(path.as_ref(), "gpu");
    }
    Ok(())
}
