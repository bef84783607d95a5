//! The cgroup of one run, from its making to its removal.

use std::fs::File;
use std::io;

use super::cgroup::Cgroup;
use super::delegation::{Delegation, tidy};
use super::{Limit, processes};
use crate::common::error::{Context, Error, Result};
use crate::common::text::size;

/// In microseconds. The kernel's default, and a hundred times its smallest quota.
const CPU_PERIOD: f64 = 100_000.0;

pub struct RunGroup {
    pub limits: Vec<Limit>,
    /// `cgroup.procs`, opened while the tree is still in reach.
    pub members: File,
    held: Held,
}

/// A cgroup that is removed when this is dropped.
struct Held {
    group: Cgroup,
    lock: File,
    delegation: Delegation,
}

impl RunGroup {
    pub fn make(limits: &[Limit], run_id: &str) -> Result<Self> {
        let controllers: Vec<_> = limits.iter().map(|limit| limit.controller()).collect();
        let delegation = Delegation::find(&controllers, run_id)?;
        if !delegation.is_scope {
            delegation
                .leave_janitor(run_id)
                .context("cannot start a process")?;
        }
        let (group, lock) = delegation.make_child(&controllers, run_id)?;
        let held = Held {
            group,
            lock,
            delegation,
        };
        for &limit in limits {
            set(&held.group, limit)
                .with_context(|| format!("cannot set the {} controller", limit.controller()))?;
        }
        let members = held.group.open("cgroup.procs");
        Ok(Self {
            limits: limits.to_vec(),
            members: members.context("cannot open the run's cgroup")?,
            held,
        })
    }

    pub fn mechanism(&self) -> &'static str {
        match self.held.delegation.is_scope {
            true => "cgroup v2, in a systemd scope",
            false => "cgroup v2, in a delegated subtree",
        }
    }

    /// What the limit did to the run, if anything.
    pub fn fired(&self, limit: Limit) -> Option<Error> {
        let group = &self.held.group;
        match limit {
            Limit::Memory(bytes) => {
                (group.counter("memory.events", "oom") > 0).then(|| out_of_memory(group, bytes))
            }
            Limit::Pids(count) => {
                (group.counter("pids.events", "max") > 0).then(|| processes::reached(count))
            }
            Limit::Cpus(count) => (group.counter("cpu.stat", "nr_throttled") > 0)
                .then(|| Error::new(format!("the run was slowed by its limit of --cpus {count}"))),
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir(&self.group.path);
        let _ = self.lock.unlock();
        if !self.delegation.is_scope {
            tidy(&self.delegation.parent);
        }
    }
}

fn set(group: &Cgroup, limit: Limit) -> io::Result<()> {
    match limit {
        Limit::Memory(bytes) => {
            group.write("memory.max", bytes)?;
            // Otherwise the excess goes to swap. A kernel that counts no swap lacks the file.
            match group.write("memory.swap.max", 0) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                other => other,
            }
        }
        Limit::Pids(count) => group.write("pids.max", count),
        Limit::Cpus(count) => {
            let quota = (count * CPU_PERIOD).round();
            group.write("cpu.max", format!("{quota} {CPU_PERIOD}"))
        }
    }
}

fn out_of_memory(group: &Cgroup, limit: u64) -> Error {
    let killed = match group.counter("memory.events", "oom_kill") {
        0 => String::new(),
        1 => ", and a process was killed".into(),
        many => format!(", and {many} processes were killed"),
    };
    let warning = Error::new(format!(
        "the run reached its memory limit of {}{killed}; its changes are kept",
        size(limit)
    ))
    .hint("raise it with `--memory SIZE`");
    match group.counter("memory.stat", "shmem") {
        files if files > limit / 2 => warning.hint(format!(
            "{} of that was files in /tmp, HOME or a box in memory; `safebox save` moves the box to disk",
            size(files)
        )),
        _ => warning,
    }
}
