//! A directory of the cgroup v2 tree.

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

pub const TREE: &str = "/sys/fs/cgroup";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cgroup {
    pub path: PathBuf,
}

impl Cgroup {
    /// This process's. `None` unless cgroup v2 is what the machine has mounted.
    pub fn own() -> Option<Self> {
        let table = fs::read("/proc/self/cgroup").ok()?;
        let mut lines = table.split(|&byte| byte == b'\n');
        let relative = lines.find_map(|line| line.strip_prefix(b"0::/"))?;
        let tree = Path::new(TREE);
        tree.join("cgroup.controllers").exists().then(|| Self {
            path: tree.join(OsStr::from_bytes(relative)),
        })
    }

    /// This one, then each above it.
    pub fn lineage(&self) -> impl Iterator<Item = Self> {
        let within = self.path.ancestors().filter(|path| path.starts_with(TREE));
        within.map(|path| Self { path: path.into() })
    }

    pub fn child(&self, name: &str) -> Self {
        Self {
            path: self.path.join(name),
        }
    }

    pub fn children(&self) -> Vec<Self> {
        let entries = self.path.read_dir().into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .map(|entry| Self { path: entry.path() })
            .collect()
    }

    pub fn name(&self) -> &str {
        self.path.file_name().and_then(OsStr::to_str).unwrap_or("")
    }

    /// A file that is missing reads as empty.
    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path.join(file)).unwrap_or_default()
    }

    /// The number after `key` in a file of such lines.
    pub fn counter(&self, file: &str, key: &str) -> u64 {
        let text = self.read(file);
        let mut pairs = text.lines().filter_map(|line| line.split_once(' '));
        let value = pairs.find(|(name, _)| *name == key);
        value.and_then(|(_, value)| value.parse().ok()).unwrap_or(0)
    }

    pub fn open(&self, file: &str) -> io::Result<File> {
        File::options().write(true).open(self.path.join(file))
    }

    pub fn write(&self, file: &str, value: impl Display) -> io::Result<()> {
        self.open(file)?.write_all(value.to_string().as_bytes())
    }

    /// Held until it is dropped.
    pub fn lock(&self) -> io::Result<File> {
        let directory = File::open(&self.path)?;
        directory.lock()?;
        Ok(directory)
    }

    pub fn is_locked(&self) -> bool {
        File::open(&self.path).is_ok_and(|directory| directory.try_lock().is_err())
    }

    pub fn is_writable(&self) -> bool {
        ["", "cgroup.procs", "cgroup.subtree_control"]
            .iter()
            .all(|file| rustix::fs::access(self.path.join(file), Access::WRITE_OK).is_ok())
    }

    pub fn has_controller(&self, name: &str) -> bool {
        let available = self.read("cgroup.controllers");
        available.split_whitespace().any(|it| it == name)
    }

    /// Only the machine's root cgroup, which has no type, may both hold processes and limit
    /// its children.
    pub fn can_limit_children(&self) -> bool {
        self.read("cgroup.type").is_empty() || self.read("cgroup.procs").is_empty()
    }

    pub fn has_limits(&self) -> bool {
        let is_set = |file| self.read(file).starts_with(|c: char| c.is_ascii_digit());
        ["memory.max", "memory.high", "cpu.max"]
            .into_iter()
            .any(is_set)
    }

    pub fn move_processes_to(&self, destination: &Self) -> io::Result<()> {
        for process in self.read("cgroup.procs").lines() {
            match destination.write("cgroup.procs", process) {
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                other => other?,
            }
        }
        Ok(())
    }
}
