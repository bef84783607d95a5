//! Where the gate is mounted: over each ungranted entry of a directory above a grant.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::isolation::{MountPlan, Source};
use crate::policy::{Access, Policy};

const MOST_IN_A_DIRECTORY: usize = 200;
/// The machine's own, which programs probe all the time, and the run's private temporary ones.
const NEVER_ASKED_FOR: [&str; 13] = [
    "/boot",
    "/dev",
    "/etc",
    "/lost+found",
    "/nix",
    "/proc",
    "/run",
    "/snap",
    "/sys",
    "/tmp",
    "/usr",
    "/var",
    "/var/tmp",
];
/// What agents and tools look for in every directory above the project.
const ROUTINE_PROBES: [&str; 24] = [
    "AGENTS.md",
    "AGENTS.override.md",
    "CLAUDE.md",
    "CLAUDE.local.md",
    "GEMINI.md",
    "CONTEXT.md",
    "Cargo.toml",
    "clippy.toml",
    "rustfmt.toml",
    "rust-toolchain",
    "rust-toolchain.toml",
    "package.json",
    "node_modules",
    "pnpm-workspace.yaml",
    "tsconfig.json",
    "jsconfig.json",
    "pyproject.toml",
    "setup.cfg",
    "tox.ini",
    "uv.toml",
    "go.mod",
    "go.work",
    "opencode.json",
    "opencode.jsonc",
];

pub fn add_to(plan: &mut MountPlan, policy: &Policy) {
    for directory in directories_on_the_way(plan, policy) {
        let entries = directory.read_dir().into_iter().flatten().flatten();
        let offered = entries.filter(|entry| {
            let (name, path) = (entry.file_name(), entry.path());
            !is_dotfile(&name)
                && !ROUTINE_PROBES.iter().any(|probe| name == *probe)
                && !is_never_asked_for(&path)
                && !plan.leads_to_a_step(&path)
                && policy.may_offer(&path)
        });
        let steps: Vec<_> = offered
            .filter_map(|entry| {
                let (kind, path) = (entry.file_type().ok()?, entry.path());
                let source = match kind.is_symlink() {
                    true => Source::Symlink {
                        target: path.read_link().ok()?,
                    },
                    false => (kind.is_dir() || kind.is_file()).then_some(Source::Gate {
                        is_directory: kind.is_dir(),
                    })?,
                };
                Some((path, source))
            })
            .take(MOST_IN_A_DIRECTORY)
            .collect();
        plan.steps.extend(steps);
    }
}

/// HOME and the directories above each grant, where the view does not show the host's own.
fn directories_on_the_way(plan: &MountPlan, policy: &Policy) -> BTreeSet<PathBuf> {
    let from_host = policy
        .files
        .iter()
        .filter(|grant| !matches!(grant.access, Access::Directory | Access::File { .. }));
    let above = from_host
        .flat_map(|grant| grant.inside.ancestors().skip(1))
        .chain(policy.home.ancestors());
    let is_scaffolding = |directory: &Path| {
        directory
            .ancestors()
            .find_map(|above| plan.steps.get(above))
            .is_none_or(|source| matches!(source, Source::Scratch { .. }))
    };
    let is_near_the_user = |directory: &Path| {
        policy.project.starts_with(directory) || policy.home.starts_with(directory)
    };
    let is_ordinary = |directory: &Path| {
        let mut below = directory
            .ancestors()
            .take_while(|above| !is_near_the_user(above));
        !below.any(|above| above.file_name().is_some_and(is_dotfile) || is_never_asked_for(above))
    };
    let above: BTreeSet<&Path> = above.collect();
    (above.into_iter())
        .filter(|directory| {
            !is_never_asked_for(directory) && is_scaffolding(directory) && is_ordinary(directory)
        })
        .map(Path::to_owned)
        .collect()
}

fn is_never_asked_for(path: &Path) -> bool {
    NEVER_ASKED_FOR.iter().any(|system| path == *system)
}

pub fn is_dotfile(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}
