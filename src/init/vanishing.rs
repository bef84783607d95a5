//! Files that a run wrote to its scratch HOME, which end with it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::common::report::Reporter;
use crate::common::text::{count, show};
use crate::isolation::{MountPlan, Source};

const MOST_VISITED: usize = 2_000;
const MOST_NAMED: usize = 3;
const LONGEST_NAME: usize = 80;
/// What programs keep under HOME in passing, and nobody misses.
const INCIDENTAL: [&str; 14] = [
    ".cargo/.package-cache",
    ".cargo/.package-cache-mutate",
    ".cargo/.global-cache",
    ".cache",
    ".npm",
    ".local/state",
    ".lesshst",
    ".viminfo",
    ".wget-hsts",
    ".pki",
    ".dbus",
    ".node-gyp",
    ".config/go/telemetry",
    ".config/configstore",
];

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Vanishing {
    /// Escaped.
    examples: Vec<String>,
    files: usize,
    there_are_more: bool,
}

impl Vanishing {
    pub fn find(home: &Path, plan: &MountPlan) -> Self {
        let mut found = Self::default();
        let (Some(Source::Scratch { .. }), Ok(scratch)) = (plan.steps.get(home), home.metadata())
        else {
            return found;
        };
        let (mut pending, mut visited) = (vec![home.to_owned()], 0);
        while let Some(directory) = pending.pop() {
            for entry in directory.read_dir().into_iter().flatten().flatten() {
                visited += 1;
                if visited > MOST_VISITED {
                    found.there_are_more = true;
                    return found;
                }
                let path = entry.path();
                let name = path.strip_prefix(home).unwrap_or(&path);
                let is_the_runs = matches!(plan.steps.get(&path), None | Some(Source::Directory));
                match (is_the_runs && !is_incidental(name)).then(|| entry.metadata()) {
                    Some(Ok(it)) if it.dev() != scratch.dev() => {}
                    Some(Ok(it)) if it.is_dir() => pending.push(path),
                    Some(Ok(it)) if it.is_file() => found.add(name),
                    _ => {}
                }
            }
        }
        found
    }

    fn add(&mut self, name: &Path) {
        self.files += 1;
        if self.examples.len() < MOST_NAMED {
            self.examples
                .push(format!("~/{:.LONGEST_NAME$}", show(name)));
        }
    }

    pub fn tell(&self, reporter: &dyn Reporter) {
        if self.files == 0 {
            return;
        }
        let bound = if self.there_are_more { "at least " } else { "" };
        let others = if self.files > self.examples.len() {
            ", …"
        } else {
            ""
        };
        reporter.note(format!(
            "{bound}{} written to the run's scratch HOME will vanish: {}{others}",
            count(self.files, "file"),
            self.examples.join(", "),
        ));
        reporter.hint("to keep such files, stage their directory with `--allow PATH`");
    }
}

fn is_incidental(name: &Path) -> bool {
    let bytes = name.as_os_str().as_encoded_bytes();
    INCIDENTAL.iter().any(|incidental| name == *incidental)
        || bytes.starts_with(b".") && bytes.ends_with(b"history")
}
