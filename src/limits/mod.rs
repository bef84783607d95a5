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

use std::fs::File;
use std::path::Path;

pub use delegation::{gc, tidy_after};
pub use processes::{Census, ProcessCap};

use self::run_group::RunGroup;
use crate::common::channel::{As, Fd};
use crate::common::error::{Context, Error, Result};
use crate::common::report::Reporter;
use crate::common::text::{show, size};
use crate::policy::{Access, FileGrant, Isolation, Limits};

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
    cap: Option<ProcessCap>,
}

/// What the command's process needs to put itself under the limits.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Confinement {
    /// `cgroup.procs`.
    #[serde(with = "As::<Option<Fd>>")]
    members: Option<File>,
    pub cap: Option<ProcessCap>,
}

impl Confinement {
    pub fn try_clone(&self) -> std::io::Result<Self> {
        let members = self.members.as_ref().map(File::try_clone).transpose()?;
        Ok(Self {
            members,
            cap: self.cap,
        })
    }

    pub fn has_cgroup(&self) -> bool {
        self.members.is_some()
    }

    /// Binds the calling process, and all that it starts, for good.
    pub fn apply(&self) -> Result<()> {
        if let Some(members) = &self.members {
            rustix::io::write(members, b"0").context("cannot join the run's cgroup")?;
        }
        let capped = self.cap.map_or(Ok(()), ProcessCap::impose);
        capped.context("cannot limit the number of processes")
    }
}

impl Enforcement {
    /// Makes no system call unless a limit was asked for.
    pub fn prepare(
        limits: &Limits,
        grants: &[FileGrant],
        isolation: Isolation,
        run_id: &str,
    ) -> Result<Self> {
        // Outside a user namespace, RLIMIT_NPROC counts all of the user's processes.
        let can_count = isolation == Isolation::Namespaces;
        let asked = Limit::all_of(limits);
        let group = (!asked.is_empty()).then(|| {
            refuse_writable_cgroups(grants)?;
            RunGroup::make(&asked, run_id)
        });
        match (group.transpose(), asked.as_slice()) {
            (Ok(group), _) => Ok(Self {
                group,
                cap: (can_count && limits.pids.is_none()).then_some(ProcessCap::Default),
            }),
            (Err(error), &[Limit::Pids(count)]) if can_count && processes::rlimit_binds() => {
                log::debug!("limiting processes by RLIMIT_NPROC: {error}");
                Ok(Self {
                    group: None,
                    cap: Some(ProcessCap::Asked(count)),
                })
            }
            (Err(mut error), _) => {
                let flags: Vec<_> = asked.iter().map(|limit| limit.flag()).collect();
                error.message = format!("cannot enforce {}: {error}", flags.join(", "));
                Err(error)
            }
        }
    }

    /// If so, this process may have moved to another cgroup for their sake.
    pub fn were_asked_for(&self) -> bool {
        self.group.is_some() || matches!(self.cap, Some(ProcessCap::Asked(_)))
    }

    pub fn confinement(&self) -> Result<Confinement> {
        let members = self.group.as_ref().map(|group| group.members.try_clone());
        Ok(Confinement {
            members: members
                .transpose()
                .context("cannot open the run's cgroup")?,
            cap: self.cap,
        })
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
            let cause = format!("the run could remove that limit through {}", show(host));
            return Err(Error::new(cause).hint("grant it with `--allow-read` instead"));
        }
    }
    Ok(())
}
