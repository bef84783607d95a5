//! Whether boxes can be kept and mounted, and on what file systems.

use std::path::Path;

use super::check::Check;
use super::trial::{EmptyProject, in_child};
use super::walls::in_namespaces;
use crate::cli::ui::Ui;
use crate::common::dirs::Dirs;
use crate::common::error::{Context, Error, Result};
use crate::common::machine::OVERLAYFS;
use crate::common::text::{quote, show, size};
use crate::overlay::{BoxName, Layers, StagedBox, StoreKind};

const MEMORY: &str = "memory-store";
const DISK: &str = "disk-store";
const PROJECT: &str = "project";

/// File systems that cannot hold an overlay's upper layer, by their `statfs` type.
const UNFIT: [(u32, &str); 6] = [
    (0x6969, "NFS"),
    (0xf15f, "ecryptfs"),
    (0x0102_1997, "a Windows drive, or another 9p share"),
    (0xfe53_4d42, "an SMB share"),
    (0x6573_5546, "a FUSE file system"),
    (OVERLAYFS, "an overlay, as a container's root is"),
];

/// A box in memory is of little use below this, and Docker's default is far below.
const LEAST_ROOM: u64 = 256 << 20;

pub fn examine(dirs: &Dirs, directory: &Path, can_mount: bool) -> Vec<Check> {
    if !can_mount {
        return [MEMORY, DISK].map(Check::skipped).into();
    }
    let memory = try_store(dirs, StoreKind::Memory, None).map_err(|error| {
        Error::new(error.message).hint(
            "a tmpfs can hold a box from Linux 6.6; if /dev/shm is missing or read-only, set \
             SAFEBOX_MEMORY_DIR to a directory on another",
        )
    });
    let disk = try_store(dirs, StoreKind::Disk, None).map_err(|error| match cure_for_disk(dirs) {
        Some(cure) => Error::new(error.message).hint(cure),
        None => error,
    });
    let store = [(&memory, StoreKind::Memory), (&disk, StoreKind::Disk)]
        .into_iter()
        .find_map(|(tried, kind)| tried.is_ok().then_some(kind));

    let mut checks = vec![
        match memory {
            Ok(_) => room_in_memory(dirs),
            Err(_) => Check::optional(MEMORY, memory, "speed: boxes are kept on disk"),
        },
        match store {
            Some(_) => Check::optional(DISK, disk, "`--store disk` and `safebox save`"),
            None => Check::needed(DISK, disk),
        },
    ];
    let could_be_project = !dirs.own().any(|own| own.starts_with(directory));
    if let Some(store) = store.filter(|_| could_be_project) {
        let staged = try_store(dirs, store, Some(directory));
        let staged = staged.map(|_| format!("{} can be staged", show(directory)));
        checks.push(Check::optional(PROJECT, staged, "runs in this directory"));
    }
    checks
}

/// What to do, if the state directory's file system is the trouble.
pub fn cure_for_disk(dirs: &Dirs) -> Option<String> {
    let (state, name) = (quote(&dirs.state), unfit_file_system(&dirs.state)?);
    if unfit_file_system("/var/tmp".as_ref()).is_some() {
        return Some(format!(
            "{state} is on {name}; give it a volume or a local disk, and set XDG_STATE_HOME to that"
        ));
    }
    let local = format!("/var/tmp/state-{}", rustix::process::geteuid().as_raw());
    Some(format!(
        "{state} is on {name}; choose a local disk, in your shell's profile:\n  \
         mkdir -m 700 {local}; export XDG_STATE_HOME={local}"
    ))
}

fn unfit_file_system(path: &Path) -> Option<&'static str> {
    let found = path
        .ancestors()
        .find_map(|it| rustix::fs::statfs(it).ok())?;
    let unfit = UNFIT.iter().find(|(kind, _)| *kind == found.f_type as u32);
    unfit.map(|(_, name)| *name)
}

/// Makes a box and mounts it, over `lower` or else an empty directory.
fn try_store(dirs: &Dirs, kind: StoreKind, lower: Option<&Path>) -> Result<String> {
    let project = EmptyProject::new()?;
    let (name, ui) = (BoxName::DEFAULT.parse().map_err(Error::new)?, Ui::default());
    let mut staged = StagedBox::open_or_create(dirs, &project.0, &name, Some(kind), &ui)?;
    let mounted = staged.stage(&project.0, &[]).and_then(|root| {
        let layers = Layers {
            host: lower.unwrap_or(&project.0).to_owned(),
            ..staged.layers_of(&root)
        };
        in_child(|| in_namespaces(|| layers.mount(&[]).map(|_| show(&dirs.state))))
    });
    staged.discard().and(mounted)
}

fn room_in_memory(dirs: &Dirs) -> Check {
    let measure = || {
        let path = dirs.memory.clone().unwrap_or_default();
        let found = rustix::fs::statvfs(&path).context("cannot measure it")?;
        let free = found.f_bavail.saturating_mul(found.f_frsize);
        let detail = format!("{}, with {} free", show(path), size(free));
        match free < LEAST_ROOM {
            true => Err(Error::new(detail).hint(
                "use `--store disk`, or enlarge it: `sudo mount -o remount,size=50% /dev/shm`, \
                 or `--shm-size 4g` for a container",
            )),
            false => Ok(detail),
        }
    };
    Check::optional(MEMORY, measure(), "room for a build's output")
}
