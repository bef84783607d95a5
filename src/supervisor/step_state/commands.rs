//! Guessing which command of a run is writing, since inotify does not say. It is taken to be the
//! youngest command that a shell has started, and that has written something since the last look.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::audit::Redactor;
use crate::common::dirs;
use crate::common::text::command_line;
use crate::overlay::RunRecord;

const SHELLS: [&str; 6] = ["bash", "dash", "fish", "ksh", "sh", "zsh"];
/// These change files without writing a byte.
const SILENT_WRITERS: [&str; 6] = ["chmod", "cp", "find", "mv", "rm", "rmdir"];
const MOST_PROCESSES: usize = 200;

pub struct Command {
    /// Escaped, and cleaned of secrets.
    pub line: String,
    /// Readable once it has ended.
    pub ended: OwnedFd,
}

pub struct Commands {
    init: Pid,
    /// By command: the bytes that it and its descendants had written.
    written: HashMap<i32, u64>,
    /// The same by run, while the box has several.
    written_by_runs: HashMap<String, u64>,
}

impl Commands {
    pub fn beneath(init: Pid) -> Self {
        Self {
            init,
            written: HashMap::new(),
            written_by_runs: HashMap::new(),
        }
    }

    /// What the box's other runs wrote before this one began says nothing about its steps.
    pub fn note_other_runs(&mut self, own: &str, runs: &[RunRecord]) {
        self.written_by_runs = runs
            .iter()
            .filter(|run| run.id != own)
            .map(total_of)
            .collect();
    }

    /// Whether `own` is the only one of `runs` that has written anything since the last call.
    pub fn is_only_writer(&mut self, own: &str, runs: &[RunRecord]) -> bool {
        let before = std::mem::replace(
            &mut self.written_by_runs,
            runs.iter().map(total_of).collect(),
        );
        (self.written_by_runs.iter())
            .all(|(id, bytes)| (*bytes != before.get(id).copied().unwrap_or(0)) == (id == own))
    }

    pub fn writer(&mut self, redactor: &Redactor) -> Option<Command> {
        let mut written: HashMap<i32, u64> = HashMap::new();
        let first = children(self.init.as_raw_pid()).into_iter();
        let mut pending: Vec<_> = first.map(|pid| (pid, false, None)).collect();
        for _ in 0..MOST_PROCESSES {
            let Some((pid, is_from_shell, command)) = pending.pop() else {
                break;
            };
            let name = read(pid, "comm");
            let is_shell = SHELLS.contains(&name.trim_end());
            let command = command.or((is_from_shell && !is_shell).then_some(pid));
            if let Some(command) = command {
                *written.entry(command).or_default() +=
                    bytes_written(pid) + u64::from(SILENT_WRITERS.contains(&name.trim_end()));
            }
            pending.extend(
                children(pid)
                    .into_iter()
                    .map(|child| (child, is_shell, command)),
            );
        }
        let has_written =
            |(pid, bytes): &(&i32, &u64)| **bytes > self.written.get(pid).copied().unwrap_or(0);
        let youngest = written
            .iter()
            .filter(has_written)
            .map(|(pid, _)| *pid)
            .max();
        self.written = written;
        let ended = pidfd_open(Pid::from_raw(youngest?)?, PidfdFlags::empty()).ok()?;
        let arguments = fs::read(format!("/proc/{}/cmdline", youngest?)).ok()?;
        let line = super::clean(redactor, &command_line(&words(&arguments)?));
        Some(Command { line, ended })
    }
}

/// Splits a `cmdline`. A program that sets its title, as npm does, pads it with NULs.
fn words(cmdline: &[u8]) -> Option<Vec<&OsStr>> {
    let text = cmdline.strip_suffix(b"\0")?;
    let last = text.iter().rposition(|&c| c != 0)?;
    let words = text[..=last].split(|&c| c == 0);
    Some(words.map(OsStr::from_bytes).collect())
}

/// To any file, pipe or terminal. The children that it has reaped count too.
fn bytes_written(pid: i32) -> u64 {
    let counters = read(pid, "io");
    let counter = counters
        .lines()
        .find_map(|line| line.strip_prefix("wchar: ")?.parse().ok());
    counter.unwrap_or(0)
}

/// A run's id, and what its processes have written.
fn total_of(run: &RunRecord) -> (String, u64) {
    let mut pending = children(run.supervisor);
    let descendants =
        std::iter::from_fn(|| pending.pop().inspect(|&it| pending.extend(children(it))));
    let total = descendants.take(MOST_PROCESSES).map(bytes_written).sum();
    (run.id.clone(), total)
}

fn read(pid: i32, name: &str) -> String {
    fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default()
}

fn children(pid: i32) -> Vec<i32> {
    let threads = dirs::entries(format!("/proc/{pid}/task").as_ref());
    let lists = threads
        .take(MOST_PROCESSES)
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    lists
        .flat_map(|list| {
            list.split_whitespace()
                .flat_map(str::parse)
                .collect::<Vec<_>>()
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::words;

    #[test]
    fn the_padding_of_a_title_is_no_argument() {
        assert_eq!(words(b"npm run build\0\0\0").unwrap(), ["npm run build"]);
        assert_eq!(words(b"grep\0\0file\0").unwrap(), ["grep", "", "file"]);
        assert_eq!(words(b""), None);
    }
}
