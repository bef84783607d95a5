//! A Python virtualenv, which works only with all of its packages and its link to the interpreter.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::{Unit, UnitKind};
use crate::changes::plan::ChangePlan;
use crate::changes::plan::outline::Outline;
use crate::common::tree::{is_top, split};

const MARKER: &str = "pyvenv.cfg";
/// All that is the environment's in a project that is one itself.
const PARTS: [&str; 6] = [MARKER, "bin", "include", "lib", "lib64", "share"];

pub fn note(outline: &mut Outline) {
    let mut found = Vec::new();
    for item in &outline.scan.items {
        let (directory, name) = split(item.path());
        let marker = || directory.join(MARKER);
        let has_marker = || {
            outline.scan.item(&marker()).is_some()
                || matches!(outline.scan.host_node(&marker()), Ok(Some(_)))
        };
        if (name == "bin" || name == "lib") && has_marker() {
            found.push(directory.into());
        }
    }
    found.sort();
    found.dedup();
    (outline.wholes).extend(found.into_iter().map(|path| (UnitKind::Virtualenv, path)));
}

impl Outline {
    pub fn virtualenvs(&self) -> Vec<PathBuf> {
        let found = self
            .wholes
            .iter()
            .filter(|(kind, _)| *kind == UnitKind::Virtualenv);
        found.map(|(_, path)| path.to_path_buf()).collect()
    }
}

/// Whether a symlink is that of one of `virtualenvs` to a Python that the host has at `end`.
pub fn is_interpreter(virtualenvs: &[PathBuf], link: &Path, end: &Path) -> bool {
    let is_python = |path: &Path| {
        ["python", "pypy", "graalpy"]
            .iter()
            .any(|name| split(path).1.as_bytes().starts_with(name.as_bytes()))
    };
    virtualenvs
        .iter()
        .any(|top| split(link).0 == top.join("bin"))
        && is_python(end)
        && (end.metadata())
            .is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

pub(super) fn unit(plan: &ChangePlan, place: PathBuf, path: &Path) -> Unit {
    let parts = if is_top(path) { &PARTS[..] } else { &[""] };
    // Both sides write compiled modules, and Python replaces any that is stale.
    let matters = |&index: &usize| {
        let change = &plan.changes[index];
        (change.conflict.is_none() && change.ignored.is_none())
            || !split(&change.path).0.ends_with("__pycache__")
    };
    let members = parts
        .iter()
        .flat_map(|part| plan.beneath(&place.join(part)));
    Unit::new(UnitKind::Virtualenv, place.clone(), members.filter(matters))
}
