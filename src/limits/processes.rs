//! A cap on processes that needs no cgroup. The kernel counts RLIMIT_NPROC for each user
//! namespace, and a run has its own.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, WaitOptions, getrlimit, setrlimit, waitpid};

use crate::common::error::Error;
use crate::sys;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum ProcessCap {
    Default,
    Asked(u64),
}

impl ProcessCap {
    /// Far above any build or browser, and a quarter of the smallest common `pid_max`.
    pub const DEFAULT: u64 = 8192;

    fn count(self) -> u64 {
        match self {
            Self::Default => Self::DEFAULT,
            Self::Asked(count) => count,
        }
    }

    /// Lowers the hard limit too, which nothing in a run can raise.
    pub(super) fn impose(self) -> io::Result<()> {
        let with_init = self.count() + 1;
        let lowered = |inherited: Option<u64>| Some(inherited.unwrap_or(u64::MAX).min(with_init));
        let inherited = getrlimit(Resource::Nproc);
        let limit = Rlimit {
            current: lowered(inherited.current),
            maximum: lowered(inherited.maximum),
        };
        Ok(setrlimit(Resource::Nproc, limit)?)
    }
}

/// The machine's real root is exempt, whatever its uid looks like from here.
pub fn rlimit_binds() -> bool {
    let can_fork_with_no_allowance = || {
        let none = Rlimit {
            current: Some(0),
            maximum: Some(0),
        };
        let forks = setrlimit(Resource::Nproc, none).is_err() || run(|| 0).is_some();
        u8::from(forks)
    };
    run(can_fork_with_no_allowance) == Some(0)
}

/// The exit status of `work` in a child, or `None` if there can be no child.
fn run(work: impl FnOnce() -> u8) -> Option<i32> {
    let child = sys::process::fork(work).ok()?;
    let ended = waitpid(Some(child), WaitOptions::empty()).ok().flatten();
    Some(ended.and_then(|(_, it)| it.exit_status()).unwrap_or(-1))
}

pub fn reached(count: u64) -> Error {
    Error::new(format!(
        "the run reached its limit of {count} processes and threads; its changes are kept"
    ))
    .hint("raise it with `--pids N`")
}

/// The kernel keeps no record of an rlimit's refusals, so init counts the run's processes now and
/// then. It can miss a brief peak.
pub struct Census {
    /// `None` once the cap has been reached.
    cap: Option<ProcessCap>,
    last_count: Instant,
}

impl Census {
    pub fn new(cap: Option<ProcessCap>) -> Self {
        Self {
            cap,
            last_count: Instant::now(),
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let period = match self.cap? {
            ProcessCap::Default => Duration::from_secs(5),
            ProcessCap::Asked(_) => Duration::from_millis(100),
        };
        Some(self.last_count + period)
    }

    /// A warning, the first time that the run is found at its cap.
    pub fn take_if_due(&mut self) -> Option<Error> {
        self.deadline().filter(|due| *due <= Instant::now())?;
        self.take(0)
    }

    /// The same once the command has been reaped, in case the cap is why it failed.
    pub fn take_after(&mut self, status: u8) -> Option<Error> {
        (status != 0).then(|| self.take(1))?
    }

    fn take(&mut self, reaped: u64) -> Option<Error> {
        self.last_count = Instant::now();
        let is_reached = |cap: &mut ProcessCap| threads_but_init() + reaped >= cap.count();
        self.cap.take_if(is_reached).map(|cap| reached(cap.count()))
    }
}

fn threads_but_init() -> u64 {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    pids.filter(|&pid| pid != 1)
        .filter_map(|pid| fs::metadata(format!("/proc/{pid}/task")).ok())
        .map(|threads| threads.nlink().saturating_sub(2))
        .sum()
}
