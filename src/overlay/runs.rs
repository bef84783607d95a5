//! Which runs are going on in a box. Each holds the lock of a file, so a killed one leaves no claim.
//!
//! Which runs have died is found out once, as the box is locked. So a box never turns idle under a
//! command that has already read from it.

use std::fs::{self, File};
use std::io;
use std::os::fd::RawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::filled::FILLED;
use super::staged_box::{MOUNT_LOCK, StagedBox};
use crate::common::error::{Context, Error, OrAbsent, OrLog, Result, is_absence};
use crate::common::processes::ProcessIdentity;
use crate::common::text::show;
use crate::common::{dirs, stored};

const FORMAT: u32 = 1;
/// How long a command waits for the processes of a killed run. Until they end, the box is live.
const DYING: Duration = Duration::from_secs(3);

/// What other commands know of a live run. Descriptors are its supervisor's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunRecord {
    version: u32,
    pub id: String,
    pub supervisor: i32,
    /// Quoted for a shell.
    pub command: String,
    /// Seconds since the epoch.
    pub started: u64,
    pub mounts: Vec<LiveMount>,
    /// Whether it works in the box's copy, and has mounted nothing.
    #[serde(default)]
    pub is_in_copy: bool,
    /// Once these have exited, the run has no process left.
    #[serde(default)]
    inits: Vec<ProcessIdentity>,
}

/// A part of an overlay that a live run has mounted. An upper must not be mounted twice.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LiveMount {
    #[serde(with = "stored::path")]
    pub upper: PathBuf,
    /// This and `hidden` are relative to the top of the overlay.
    #[serde(with = "stored::path")]
    pub part: PathBuf,
    #[serde(with = "stored::paths")]
    pub hidden: Vec<PathBuf>,
    pub fd: RawFd,
    /// The mount namespace in which it is attached.
    pub namespace: RawFd,
}

impl RunRecord {
    pub fn new(id: String, command: String) -> Self {
        Self {
            version: FORMAT,
            id,
            supervisor: rustix::process::getpid().as_raw_pid(),
            command,
            started: crate::common::clock::now(),
            mounts: Vec::new(),
            is_in_copy: false,
            inits: Vec::new(),
        }
    }

    pub fn add_init(&mut self, init: Option<Pid>) {
        self.inits.extend(init.and_then(ProcessIdentity::of));
    }

    /// Opens something of the supervisor's under `/proc`. The box's lock keeps a run from
    /// ending, so only a kill can have freed its process id.
    pub fn proc_path(&self, entry: &str) -> PathBuf {
        format!("/proc/{}/{entry}", self.supervisor).into()
    }
}

/// Makes a box live for as long as it is held.
pub struct Claim {
    pub record: RunRecord,
    file: File,
}

impl Claim {
    /// Publishes the record. Readers hold the box's lock, and so must the caller.
    pub fn publish(&self, _locked: &StagedBox) -> Result<()> {
        serde_json::to_vec(&self.record)
            .map_err(io::Error::from)
            .and_then(|bytes| self.file.write_all_at(&bytes, 0))
            .context("cannot record the run in its box")
    }
}

impl StagedBox {
    /// True also if that cannot be told.
    pub fn is_live(&self) -> bool {
        let files = self.run_files().or_log("the box counts as live");
        files.is_none_or(|files| files.iter().any(|path| !self.dead_runs.contains(path)))
    }

    /// The files of killed runs that can write no more.
    pub(super) fn await_dead_runs(&self) -> Vec<PathBuf> {
        let deadline = Instant::now() + DYING;
        let is_dead = |path: &PathBuf| {
            // With no record, the run was killed before its command could start.
            let record = stored::read::<RunRecord>(path, FORMAT).ok().flatten();
            record.is_none_or(|run| run.inits.iter().all(|init| init.exits_by(deadline)))
        };
        let files = self.run_files().into_iter().flatten();
        files
            .filter(|path| !is_claimed(path) && is_dead(path))
            .collect()
    }

    /// Fails with "a live run is in the way" if one is.
    pub fn require_idle(&self, action: &str) -> Result<()> {
        if !self.is_live() {
            return Ok(());
        }
        if self.live_runs().is_ok_and(|runs| runs.is_empty()) {
            let cause = format!("cannot {action}: a killed run is still ending in this box");
            return Err(Error::live(cause).hint("try again in a moment"));
        }
        let flag = self.name().flag();
        Err(
            Error::live(format!("cannot {action}: a run is going on in this box")).hint(format!(
                "let it finish, or end it with `safebox kill{flag}`"
            )),
        )
    }

    /// Those that have a supervisor, oldest first.
    pub fn live_runs(&self) -> Result<Vec<RunRecord>> {
        let mut runs: Vec<RunRecord> = Vec::new();
        for path in self
            .run_files()?
            .into_iter()
            .filter(|path| is_claimed(path))
        {
            runs.extend(stored::read(&path, FORMAT)?);
        }
        runs.sort_by_key(|run| (run.started, run.supervisor));
        Ok(runs)
    }

    pub fn forget_dead_runs(&self) {
        self.dead_runs.iter().for_each(|path| remove_claim(path));
    }

    pub fn claim(&self, record: RunRecord) -> Result<Claim> {
        self.forget_dead_runs();
        dirs::create_private(&self.runs_dir())?;
        let path = self.runs_dir().join(&record.id);
        let file = File::create_new(&path)
            .and_then(|file| file.lock().map(|()| file))
            .with_context(|| format!("cannot create {}", show(&path)))?;
        // The command may have filled the store by the time that the record is published.
        let room = record.command.len() as u64 + 2048;
        let _ = rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::KEEP_SIZE, 0, room);
        Ok(Claim { record, file })
    }

    /// For a run's own supervisor, once the run has no process, or has failed to start.
    pub fn release_claim(&self, run_id: &str) {
        remove_claim(&self.runs_dir().join(run_id));
    }

    /// A lock for a run's init to hold until the kernel has torn its mounts down, which goes on
    /// after the run has ended. Taking it waits for that, unless this run joins others.
    pub fn mount_lock(&self, is_joining: bool) -> Result<File> {
        let path = self.dir().join(MOUNT_LOCK);
        let lock = || {
            if !is_joining {
                self.await_unmount()?;
            }
            let file = File::create(&path)?;
            file.lock_shared().map(|()| file)
        };
        lock().with_context(|| format!("cannot lock {}", show(&path)))
    }

    /// For an idle box. Until its last overlay is gone, that keeps deleted files in the store.
    pub fn await_unmount(&self) -> io::Result<()> {
        // A full store gives the lock its other name.
        for name in [MOUNT_LOCK, FILLED] {
            match File::open(self.dir().join(name)) {
                Err(error) if is_absence(&error) => {}
                opened => opened?.lock()?,
            }
        }
        Ok(())
    }

    pub fn runs_dir(&self) -> PathBuf {
        self.dir().join("runs")
    }

    /// Where a live run takes requests.
    pub fn socket_of(&self, run_id: &str) -> PathBuf {
        socket_beside(&self.runs_dir().join(run_id))
    }

    /// Where it takes those of its own processes.
    pub fn inner_socket_of(&self, run_id: &str) -> PathBuf {
        inner_socket_beside(&self.runs_dir().join(run_id))
    }

    fn run_files(&self) -> Result<Vec<PathBuf>> {
        let mut files = dirs::list(&self.runs_dir())?;
        files.retain(|path| path.extension().is_none());
        Ok(files)
    }
}

/// True also if that cannot be told.
fn is_claimed(path: &Path) -> bool {
    match File::open(path) {
        Ok(file) => file.try_lock_shared().is_err(),
        Err(error) => !is_absence(&error),
    }
}

fn remove_claim(path: &Path) {
    for file in [
        socket_beside(path),
        inner_socket_beside(path),
        path.to_owned(),
    ] {
        fs::remove_file(&file).or_absent(&file);
    }
}

/// It is outside the claims' directory, which init covers with its scratch space.
fn inner_socket_beside(claim: &Path) -> PathBuf {
    let runs = claim.parent().unwrap_or(claim);
    runs.with_file_name(socket_beside(claim).file_name().unwrap_or_default())
}

fn socket_beside(claim: &Path) -> PathBuf {
    claim.with_extension("socket")
}
