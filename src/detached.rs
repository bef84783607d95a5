//! What is kept of a run for `attach` and `wait`: how it ended, its output, and safebox's messages.
//!
//! Each such run has a directory, which its supervisor keeps locked until it exits.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};

use crate::common::atomic::Draft;
use crate::common::channel::{As, Channel, Fd};
use crate::common::dirs::{self, Dirs};
use crate::common::error::{Context, OrAbsent, OrLog, Result};
use crate::common::stored;
use crate::common::text::show;
use crate::overlay::BoxName;
use crate::sys::link_to;

const FORMAT: u32 = 1;
/// Of detached runs that have ended, and as many again of the others.
const MOST_KEPT: usize = 50;
/// How much output is appended before the file is cut back to the run's history.
const MOST_APPENDED: usize = 1 << 20;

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
    /// For `--rm`, the box that `box_name` is a copy of.
    #[serde(default)]
    copy_of: Option<BoxName>,
    pub supervisor: i32,
    /// Nanoseconds since the epoch.
    pub made: i64,
    /// Absent while the run is live, and for good if its supervisor was killed.
    pub status: Option<u8>,
    /// The rows and columns that the output was drawn for.
    pub size: (u16, u16),
}

impl Record {
    /// The box that the run was started in, as its user named it.
    pub fn origin(&self) -> &BoxName {
        self.copy_of.as_ref().unwrap_or(&self.box_name)
    }

    pub fn is_of(&self, project: &Path, name: &BoxName) -> bool {
        self.project == project && self.origin() == name
    }
}

#[derive(Clone)]
pub struct KeptRun {
    directory: PathBuf,
    pub record: Record,
}

impl KeptRun {
    /// For the calling supervisor, which holds the lock from now until it exits.
    pub fn create(
        dirs: &Dirs,
        id: &str,
        project: &Path,
        box_name: &BoxName,
        copy_of: Option<&BoxName>,
    ) -> Result<Self> {
        Self::remove_old(dirs);
        let directory = dirs.state.join("runs").join(id);
        dirs::create_private(&directory)?;
        let lock = File::open(&directory).and_then(|lock| lock.lock().map(|()| lock));
        std::mem::forget(lock.with_context(|| format!("cannot lock {}", show(&directory)))?);
        let record = Record {
            version: FORMAT,
            id: id.into(),
            project: project.into(),
            box_name: box_name.clone(),
            copy_of: copy_of.cloned(),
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

    /// Those of a box, in the nearest project at or above `directory` that has any. An empty box is
    /// removed with its last run, so only the records can say which project that is.
    pub fn of_box(dirs: &Dirs, directory: &Path, name: &BoxName) -> Vec<Self> {
        let mut runs = Self::all(dirs);
        runs.retain(|run| {
            run.record.origin() == name && directory.starts_with(&run.record.project)
        });
        let nearest = runs.iter().map(|run| run.record.project.clone()).max();
        runs.retain(|run| Some(&run.record.project) == nearest.as_ref());
        runs
    }

    /// Which of a box's runs decide its result: the live ones, those whose end nobody was told, and
    /// the latest with all that were reported along with it. So when one asks makes no difference.
    pub fn current(mut runs: Vec<Self>) -> Vec<Self> {
        let latest = runs.last().map(|run| (run.record.id.clone(), run.report()));
        let (id, report) = latest.unwrap_or_default();
        runs.retain(|run| {
            run.is_live()
                || run.is_unreported()
                || run.record.id == id
                || (report.is_some() && run.report() == report)
        });
        runs
    }

    /// A run that never detached gives its status to whoever started it.
    pub fn is_unreported(&self) -> bool {
        self.is_detached() && self.report().is_none()
    }

    /// Notes that the user has been told how these ended, together.
    pub fn set_reported(runs: &[Self]) {
        let report = crate::common::tree::now().to_string();
        let is_news = runs.iter().any(|run| run.report().is_none());
        for run in runs.iter().filter(|_| is_news) {
            Draft::with(&run.directory.join("reported"), report.as_bytes())
                .and_then(Draft::publish)
                .or_log("a run will be reported again");
        }
    }

    fn report(&self) -> Option<Vec<u8>> {
        fs::read(self.directory.join("reported")).ok()
    }

    /// A box's first unreported failure outlasts the limit, without its output.
    fn remove_old(dirs: &Dirs) {
        let mut ended = Self::all(dirs);
        ended.retain(|run| !run.is_live());
        let (detached, others): (Vec<_>, Vec<_>) = ended.into_iter().partition(Self::is_detached);
        let mut failed = BTreeSet::new();
        for runs in [&detached, &others] {
            for run in &runs[..runs.len().saturating_sub(MOST_KEPT - 1)] {
                let Record {
                    project, status, ..
                } = &run.record;
                let has_failed = run.is_unreported() && *status != Some(0);
                match has_failed && failed.insert((project, run.record.origin())) {
                    true => fs::remove_file(run.output_path()),
                    false => fs::remove_dir_all(&run.directory),
                }
                .or_absent(&run.directory);
            }
        }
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
        fs::read(self.output_path()).unwrap_or_default()
    }

    /// Replaces what was kept.
    pub fn keep_output(&mut self, output: &[u8], size: (u16, u16)) -> Result<OutputFile> {
        if std::mem::replace(&mut self.record.size, size) != size {
            self.save()?;
        }
        let path = self.output_path();
        let file = (Draft::with(&path, output).and_then(Draft::publish))
            .and_then(|()| File::options().append(true).open(&path))
            .with_context(|| format!("cannot write {}", show(&path)))?;
        Ok(OutputFile {
            file,
            appended: 0,
            size,
        })
    }

    fn output_path(&self) -> PathBuf {
        self.directory.join("output")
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

/// A detached run's output, written as it comes, since a supervisor that is killed saves nothing.
pub struct OutputFile {
    file: File,
    appended: usize,
    /// As in the record.
    pub size: (u16, u16),
}

impl OutputFile {
    pub fn has_room_for(&self, output: &[u8]) -> bool {
        self.appended + output.len() <= MOST_APPENDED
    }

    pub fn append(&mut self, output: &[u8]) -> io::Result<()> {
        self.appended += output.len();
        self.file.write_all(output)
    }
}

/// What a supervisor has for `wait` so far.
#[derive(Default)]
pub struct Results {
    /// There once the run has detached, or `wait` may have to report it.
    pub kept: Option<KeptRun>,
    pub status: Option<u8>,
}
