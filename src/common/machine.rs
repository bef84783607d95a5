//! Signs of where safebox is running. They decide which fix to suggest, and never what is tried.

use std::fs;
use std::path::Path;

/// What `statfs` calls an overlay.
pub const OVERLAYFS: u32 = 0x794c_7630;

/// The cure for whatever fails in `Surroundings::Safebox`.
pub const NESTED: &str = "this is already a run of safebox, and runs do not nest";

/// What stands between safebox and the hardware.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Surroundings {
    Native,
    Safebox,
    Container,
    Wsl1,
    Wsl2,
}

impl Surroundings {
    pub fn find() -> Self {
        let release = kernel_release();
        let marks = ["/.dockerenv", "/run/.containerenv"];
        let variables = ["container", "KUBERNETES_SERVICE_HOST"];
        if fs::read("/proc/1/cmdline").is_ok_and(|line| line.starts_with(b"safebox-")) {
            Self::Safebox
        } else if marks.iter().any(|mark| Path::new(mark).exists())
            || variables.iter().any(|it| std::env::var_os(it).is_some())
        {
            Self::Container
        } else if release.contains("Microsoft") {
            Self::Wsl1
        } else if release.contains("microsoft") {
            Self::Wsl2
        } else {
            Self::Native
        }
    }
}

pub fn kernel_release() -> String {
    let names = rustix::system::uname();
    names.release().to_string_lossy().into_owned()
}

pub fn this_boot() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id")
        .unwrap_or_default()
        .trim()
        .into()
}

/// A kernel setting, named as `sysctl` names it.
pub fn sysctl(name: &str) -> Option<u64> {
    let text = fs::read_to_string(Path::new("/proc/sys").join(name.replace('.', "/")));
    text.ok()?.trim().parse().ok()
}

pub fn runs_systemd() -> bool {
    Path::new("/run/systemd/system").is_dir()
}
