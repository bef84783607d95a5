//! Limits on a run's memory, processes and processor time.
//!
//! The command joins a cgroup of its own just before it executes. Init stays outside, so that no
//! limit can keep it from reporting how the run ended.

mod cgroup;
mod dbus;
mod delegation;
mod processes;
mod run_group;
mod systemd;

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

pub use delegation::gc;
pub use processes::{Census, ProcessCap};

use self::run_group::RunGroup;
use crate::common::error::{Context, Error, Result};
use crate::common::report::Reporter;
use crate::common::text::{show, size};
use crate::policy::{Access, FileGrant, Limits};

/// A limit that takes a cgroup controller.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Limit {
    Memory(u64),
    Pids(u64),
    Cpus(f64),
}

impl Limit {
    fn all_of(limits: &Limits) -> Vec<Self> {
        let asked = [
            limits.memory.map(Self::Memory),
            limits.pids.map(Self::Pids),
            limits.cpus.map(Self::Cpus),
        ];
        asked.into_iter().flatten().collect()
    }

    fn controller(self) -> &'static str {
        match self {
            Self::Memory(_) => "memory",
            Self::Pids(_) => "pids",
            Self::Cpus(_) => "cpu",
        }
    }

    fn flag(self) -> &'static str {
        match self {
            Self::Memory(_) => "--memory",
            Self::Pids(_) => "--pids",
            Self::Cpus(_) => "--cpus",
        }
    }

    fn amount(self) -> String {
        match self {
            Self::Memory(bytes) => size(bytes),
            Self::Pids(count) => count.to_string(),
            Self::Cpus(count) => count.to_string(),
        }
    }
}

/// The limits of one run. Dropping it removes the run's cgroup.
pub struct Enforcement {
    group: Option<RunGroup>,
    /// There unless the cgroup counts the processes.
    pub cap: Option<ProcessCap>,
}

impl Enforcement {
    /// Makes no system call unless a limit was asked for. No other thread may be running.
    pub fn prepare(limits: &Limits, grants: &[FileGrant], run_id: &str) -> Result<Self> {
        let asked = Limit::all_of(limits);
        let group = (!asked.is_empty()).then(|| {
            refuse_writable_cgroups(grants)?;
            RunGroup::make(&asked, run_id)
        });
        match (group.transpose(), asked.as_slice()) {
            (Ok(group), _) => Ok(Self {
                group,
                cap: limits.pids.is_none().then_some(ProcessCap::Default),
            }),
            (Err(_), &[Limit::Pids(count)]) if processes::rlimit_binds() => Ok(Self {
                group: None,
                cap: Some(ProcessCap::Asked(count)),
            }),
            (Err(mut error), _) => {
                let flags: Vec<_> = asked.iter().map(|limit| limit.flag()).collect();
                error.message = format!("cannot enforce {}: {error}", flags.join(", "));
                Err(error)
            }
        }
    }

    /// What init must keep open for `confine`.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.group.as_ref().map(|group| group.members.as_fd())
    }

    /// Puts the calling process, and all that it starts, under the limits for good.
    pub fn confine(&self) -> Result<()> {
        if let Some(members) = self.descriptor() {
            rustix::io::write(members, b"0").context("cannot join the run's cgroup")?;
        }
        let capped = self.cap.map_or(Ok(()), ProcessCap::impose);
        capped.context("cannot limit the number of processes")
    }

    /// Each limit that was asked for, and what enforces it.
    pub fn walls(&self) -> Vec<String> {
        let describe = |limit: Limit, by| format!("{} {} by {by}", limit.flag(), limit.amount());
        match (&self.group, self.cap) {
            (Some(group), _) => (group.limits.iter())
                .map(|&limit| describe(limit, group.mechanism()))
                .collect(),
            (None, Some(ProcessCap::Asked(count))) => {
                vec![describe(Limit::Pids(count), "RLIMIT_NPROC")]
            }
            (None, _) => Vec::new(),
        }
    }

    /// Names the limits that the run came up against.
    pub fn tell(&self, reporter: &dyn Reporter, quiet: bool) {
        let Some(group) = &self.group else {
            return;
        };
        for &limit in &group.limits {
            match (group.fired(limit), limit) {
                (Some(slowed), Limit::Cpus(_)) if !quiet => reporter.note(slowed),
                (None, _) | (_, Limit::Cpus(_)) => {}
                (Some(warning), _) => reporter.warn_of(&warning),
            }
        }
    }
}

/// A run that could write to the cgroup tree could raise its own limits.
fn refuse_writable_cgroups(grants: &[FileGrant]) -> Result<()> {
    let tree = Path::new(cgroup::TREE);
    for grant in grants {
        if let Access::Write { host } = &grant.access
            && (host.starts_with(tree) || tree.starts_with(host))
        {
            let cause = format!("the run could lift that through {}", show(host));
            return Err(Error::new(cause).hint("grant it with `--allow-read` instead"));
        }
    }
    Ok(())
}
