//! What the tests of this module share.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::harness::{Finish, Outcome, World, binary};

pub type Snapshot = BTreeMap<PathBuf, String>;

/// Every path beneath `top`, with its type, mode and contents.
pub fn snapshot(top: &Path) -> Snapshot {
    let mut found = Snapshot::new();
    let mut pending = vec![top.to_owned()];
    while let Some(directory) = pending.pop() {
        for entry in fs::read_dir(&directory).unwrap() {
            let path = entry.unwrap().path();
            let metadata = path.symlink_metadata().unwrap();
            let mode = metadata.mode() & 0o7777;
            let description = if metadata.is_dir() {
                pending.push(path.clone());
                format!("directory {mode:o}")
            } else if metadata.is_symlink() {
                format!("symlink {:?}", path.read_link().unwrap())
            } else if metadata.file_type().is_fifo() {
                format!("fifo {mode:o}")
            } else {
                format!("file {mode:o} {}", fs::read(&path).unwrap().escape_ascii())
            };
            found.insert(path.strip_prefix(top).unwrap().to_owned(), description);
        }
    }
    found
}

/// Lines 1 to `count`, one number on each.
pub fn numbers(count: usize) -> String {
    (1..=count).map(|number| format!("{number}\n")).collect()
}

impl World {
    /// A world that `script` has set up, all in memory: a commit syncs its file systems, and a
    /// shared disk can take long over that.
    pub fn with(script: &str) -> Self {
        let mut world = Self::new();
        world.home = world.memory.with_file_name("home");
        world.project = world.home.join("app");
        world.furnish();
        world.sh(script).ok();
        world
    }

    pub fn snapshot(&self) -> Snapshot {
        snapshot(&self.project)
    }

    /// `KIND PATH`, with ` (HELD)` if it is, for each change outside `.git`.
    pub fn changes(&self) -> Vec<String> {
        let mut all = self.all_changes(&[]);
        all.retain(|line| !line.contains(" .git/"));
        all
    }

    pub fn all_changes(&self, flags: &[&str]) -> Vec<String> {
        let status = self
            .safebox(&[&["status", "--json"], flags].concat())
            .ok()
            .json();
        let describe = |change: &serde_json::Value| {
            let text = |key: &str| change[key].as_str();
            let from = text("from")
                .map(|from| format!("{from} -> "))
                .unwrap_or_default();
            let held = text("held")
                .map(|held| format!(" ({held})"))
                .unwrap_or_default();
            format!(
                "{} {from}{}{held}",
                text("kind").unwrap(),
                text("path").unwrap()
            )
        };
        status["changes"]
            .as_array()
            .unwrap()
            .iter()
            .map(describe)
            .collect()
    }

    pub fn commit(&self, arguments: &[&str]) -> Outcome {
        self.safebox(&[&["commit"], arguments].concat())
    }

    /// Runs safebox under strace, with `fault` at the `nth` of each of `calls`. `None` if it made
    /// fewer calls than that.
    pub fn injecting(
        &self,
        calls: &str,
        fault: &str,
        nth: &str,
        arguments: &[&str],
    ) -> Option<Outcome> {
        let log = self.root.join("strace.log");
        let mut strace = self.command("strace");
        strace.arg("-o").arg(&log);
        strace.arg(format!("-etrace={calls}"));
        strace.arg(format!("-einject={calls}:{fault}:when={nth}"));
        let outcome = strace.arg(binary()).args(arguments).finish();
        let log = fs::read_to_string(log).unwrap();
        (log.contains("(INJECTED)") || log.contains("killed by SIGKILL")).then_some(outcome)
    }
}
