//! Following the symlinks of the host, as they are or as a commit would leave them.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use crate::changes::change::Change;
use crate::changes::limits::MAX_DEPTH;
use crate::changes::side::Side;
use crate::common::tree::FileKind;

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

const MAX_STEPS: usize = 2 * MAX_DEPTH;

/// The symlinks of the host, as they would be once everything is committed.
pub struct Links {
    pub changed: HashMap<PathBuf, Option<PathBuf>>,
}

impl Links {
    pub fn after<'a>(changes: impl Iterator<Item = &'a Change>) -> Self {
        let changed = changes
            .filter(|change| involves_link(change))
            .map(|change| {
                (
                    change.absolute(),
                    change.new.as_ref().and_then(Side::link_target),
                )
            });
        Self {
            changed: changed.collect(),
        }
    }

    pub fn on_host() -> Self {
        let changed = HashMap::new();
        Self { changed }
    }

    /// The symlinks that resolving an absolute path passes, and last where it ends. A chain that is
    /// too long, or loops, ends at the empty path.
    pub fn trail(&self, path: &Path) -> Vec<PathBuf> {
        let (mut trail, mut current) = (Vec::new(), PathBuf::new());
        let mut rest: Vec<_> = path.iter().rev().map(OsStr::to_owned).collect();
        for _ in 0..MAX_STEPS {
            match rest.pop() {
                None => return [trail, vec![current]].concat(),
                Some(name) if name == ".." => drop(current.pop()),
                Some(name) if name == "." => {}
                Some(name) => current.push(name),
            }
            let known = self.changed.get(&current).cloned();
            if let Some(target) = known.unwrap_or_else(|| fs::read_link(&current).ok()) {
                if trail.len() == MAX_LINKS {
                    break;
                }
                trail.push(current.clone());
                current.pop();
                rest.extend(target.iter().rev().map(OsStr::to_owned));
            }
        }
        [trail, vec![PathBuf::new()]].concat()
    }
}

fn involves_link(change: &Change) -> bool {
    (change.old.iter().chain(&change.new)).any(|side| side.kind == FileKind::Symlink)
}
