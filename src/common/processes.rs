//! Distinguishing a run's processes from the user's others, outside a PID namespace.

use std::collections::HashMap;
use std::fs;
use std::time::Instant;

use rustix::event::PollFlags;
use rustix::process::{Pid, PidfdFlags, Signal, WaitOptions, kill_process, pidfd_open, wait};
use serde::{Deserialize, Serialize};

use super::machine::this_boot;
use super::wait::ready_by;

/// No chain of parents is longer, though one that changes while it is read could seem so.
const MOST_GENERATIONS: usize = 1 << 16;

#[derive(Clone, Copy)]
pub struct Process {
    pub id: Pid,
    pub parent: Option<Pid>,
    pub group: Option<Pid>,
    /// Clock ticks since the boot.
    started: u64,
}

impl Process {
    /// It takes a thread's id too.
    pub fn find(id: Pid) -> Option<Self> {
        let stat = fs::read(format!("/proc/{}/stat", id.as_raw_pid())).ok()?;
        // The name comes before these, and may hold anything.
        let fields = str::from_utf8(&stat[memchr::memrchr(b')', &stat)? + 1..]).ok()?;
        let mut fields = fields.split_whitespace().skip(1);
        Some(Self {
            id,
            parent: parse(fields.next()?),
            group: parse(fields.next()?),
            started: fields.nth(16)?.parse().ok()?,
        })
    }
}

/// Names a process for good, whichever one gets its id later.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProcessIdentity {
    boot: String,
    id: i32,
    started: u64,
}

impl ProcessIdentity {
    pub fn of(id: Pid) -> Option<Self> {
        Some(Self {
            started: Process::find(id)?.started,
            boot: this_boot(),
            id: id.as_raw_pid(),
        })
    }

    /// The init of a PID namespace exits after every other process in it.
    pub fn exits_by(&self, deadline: Instant) -> bool {
        let Some(id) = Pid::from_raw(self.id.max(0)) else {
            return true;
        };
        let exit = pidfd_open(id, PidfdFlags::empty());
        if Self::of(id).as_ref() != Some(self) {
            return true;
        }
        exit.is_ok_and(|exit| !ready_by(exit, PollFlags::IN, Some(deadline)).is_empty())
    }
}

fn parse(number: &str) -> Option<Pid> {
    Pid::from_raw(number.parse().ok().filter(|&number| number > 0)?)
}

pub fn is_descendant(process: Pid, ancestor: Pid) -> bool {
    descends(process, ancestor, |id| Process::find(id)?.parent)
}

fn descends(process: Pid, ancestor: Pid, parent_of: impl Fn(Pid) -> Option<Pid>) -> bool {
    let parents = std::iter::successors(parent_of(process), |&id| parent_of(id));
    parents.take(MOST_GENERATIONS).any(|id| id == ancestor)
}

pub fn descendants(ancestor: Pid) -> Vec<Process> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let all = entries.filter_map(|entry| Process::find(parse(entry.file_name().to_str()?)?));
    let all: HashMap<Pid, Process> = all.map(|it| (it.id, it)).collect();
    let is_beneath = |it: &Process| descends(it.id, ancestor, |id| all.get(&id)?.parent);
    all.values().copied().filter(is_beneath).collect()
}

/// For a subreaper: returns once it has no child left, and so no descendant.
pub fn kill_descendants() {
    let this = rustix::process::getpid();
    while reap_all() {
        // An id that is not a child's may have gone to another process, so each round takes one
        // generation. A group is killed at once, however fast its members fork.
        let children = descendants(this)
            .into_iter()
            .filter(|it| it.parent == Some(this));
        for child in children {
            let _ = kill_process(child.id, Signal::KILL);
            if let Some(group) = child.group.filter(|&it| it != rustix::process::getpgrp()) {
                let _ = rustix::process::kill_process_group(group, Signal::KILL);
            }
        }
        std::thread::sleep(std::time::Duration::from_micros(200));
    }
}

/// Says whether a child is left.
fn reap_all() -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            other => return other.is_ok(),
        }
    }
}
