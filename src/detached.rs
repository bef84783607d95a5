//! What is kept of a run for `attach` and `wait`: how it ended, its output, and safebox's messages.
//!
//! Each such run has a directory, which its supervisor keeps locked until it exits.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};

use crate::common::atomic::Draft;
use crate::common::channel::{As, Channel, Fd};
use crate::common::dirs::{self, Dirs};
use crate::common::error::{Context, OrLog, Result};
use crate::common::stored;
use crate::common::text::show;
use crate::overlay::BoxName;
use crate::sys::link_to;

const FORMAT: u32 = 1;
/// Of runs that have ended.
const MOST_KEPT: usize = 50;

/// From `safebox attach`.
#[derive(Serialize, Deserialize)]
pub enum Visit {
    Attach(#[serde(with = "As::<Fd>")] OwnedFd),
    Resized,
}

/// To the process that the user's shell waits for.
#[derive(Serialize, Deserialize)]
pub enum Told {
    Attached,
    Released(Released),
    /// The supervisor is about to exit with this status, and nobody need wait for it to.
    Ended(u8),
}

/// The run no longer has the terminal.
#[derive(Serialize, Deserialize)]
pub struct Released {
    pub run: String,
    /// Whether another `attach` took the run.
    pub is_taken_over: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub id: String,
    #[serde(with = "stored::path")]
    pub project: PathBuf,
    #[serde(rename = "box")]
    pub box_name: BoxName,
    pub supervisor: i32,
    /// Nanoseconds since the epoch.
    pub made: i64,
    /// Absent while the run is live, and for good if its supervisor was killed.
    pub status: Option<u8>,
    /// The rows and columns that the output was drawn for.
    pub size: (u16, u16),
}

#[derive(Clone)]
pub struct KeptRun {
    directory: PathBuf,
    pub record: Record,
}

impl KeptRun {
    /// For the calling supervisor, which holds the lock from now until it exits.
    pub fn create(dirs: &Dirs, id: &str, project: &Path, box_name: &BoxName) -> Result<Self> {
        let ended = Self::all(dirs)
            .into_iter()
            .rev()
            .filter(|run| !run.is_live());
        for old in ended.skip(MOST_KEPT - 1) {
            fs::remove_dir_all(&old.directory).or_log("an old run's output stays");
        }
        let directory = dirs.state.join("runs").join(id);
        dirs::create_private(&directory)?;
        let lock = File::open(&directory).and_then(|lock| lock.lock().map(|()| lock));
        std::mem::forget(lock.with_context(|| format!("cannot lock {}", show(&directory)))?);
        let record = Record {
            version: FORMAT,
            id: id.into(),
            project: project.into(),
            box_name: box_name.clone(),
            supervisor: rustix::process::getpid().as_raw_pid(),
            made: crate::common::tree::now(),
            status: None,
            size: (0, 0),
        };
        let run = Self { directory, record };
        run.save().map(|()| run)
    }

    /// Oldest first.
    pub fn all(dirs: &Dirs) -> Vec<Self> {
        let entries = dirs::entries(&dirs.state.join("runs"));
        let read = |entry: fs::DirEntry| Self::read(entry.path()).or_log("a run is left out")?;
        let mut runs: Vec<_> = entries.filter_map(read).collect();
        runs.sort_by_key(|run| run.record.made);
        runs
    }

    fn read(directory: PathBuf) -> Result<Option<Self>> {
        let record = stored::read(&directory.join("run.json"), FORMAT)?;
        Ok(record.map(|record| Self { directory, record }))
    }

    pub fn reload(self) -> Result<Self> {
        Ok(Self::read(self.directory.clone())?.unwrap_or(self))
    }

    pub fn save(&self) -> Result<()> {
        stored::write(&self.directory.join("run.json"), &self.record)
    }

    pub fn is_live(&self) -> bool {
        let lock = File::open(&self.directory);
        lock.is_ok_and(|it| matches!(it.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Whether the run has left the terminal that it was started on, if any.
    pub fn is_detached(&self) -> bool {
        self.directory.join("socket").exists()
    }

    /// The supervisor's standard error while no terminal is attached.
    pub fn messages(&self) -> io::Result<File> {
        File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(self.directory.join("messages"))
    }

    pub fn output(&self) -> Vec<u8> {
        fs::read(self.directory.join("output")).unwrap_or_default()
    }

    pub fn keep_output(&self, output: &[u8]) -> io::Result<()> {
        Draft::with(&self.directory.join("output"), output)?.publish()
    }

    pub fn listen(&self) -> io::Result<OwnedFd> {
        let socket = self.socket(|socket, address| rustix::net::bind(socket, address))?;
        rustix::net::listen(&socket, 8)?;
        rustix::io::ioctl_fionbio(&socket, true)?;
        Ok(socket)
    }

    pub fn connect(&self) -> io::Result<Channel<Visit, Told>> {
        self.socket(|socket, address| rustix::net::connect(socket, address))
            .map(Channel::from)
    }

    /// By way of a descriptor, since an address holds only 107 bytes.
    fn socket(
        &self,
        open: fn(&OwnedFd, &SocketAddrUnix) -> rustix::io::Result<()>,
    ) -> io::Result<OwnedFd> {
        let (directory, kind) = (File::open(&self.directory)?, SocketType::SEQPACKET);
        let socket =
            rustix::net::socket_with(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC, None)?;
        open(
            &socket,
            &SocketAddrUnix::new(link_to(&directory) + "/socket")?,
        )?;
        Ok(socket)
    }
}

/// What a supervisor has for `wait` so far.
#[derive(Default)]
pub struct Results {
    /// There once the run has detached, or somebody waits for it.
    pub kept: Option<KeptRun>,
    pub status: Option<u8>,
}
