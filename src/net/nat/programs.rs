//! Finds the programs that a NAT back end needs. They run outside the sandbox.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{Access, access};

use crate::common::error::{Error, Result};

/// The user's PATH, without the places where a run could have left a program.
pub struct Programs {
    directories: Vec<PathBuf>,
    writable: Vec<PathBuf>,
}

impl Programs {
    pub fn outside(writable: &[PathBuf]) -> Self {
        let mut programs = Self {
            directories: Vec::new(),
            writable: writable.iter().flat_map(|it| it.canonicalize()).collect(),
        };
        let path = std::env::var_os("PATH").unwrap_or_default();
        programs.directories = std::env::split_paths(&path)
            .chain(["/usr/sbin", "/sbin"].map(PathBuf::from))
            .filter(|directory| directory.is_absolute() && programs.is_trusted(directory))
            .collect();
        programs
    }

    pub fn find(&self, name: &str, package: &str) -> Result<Program> {
        let mut candidates = self.directories.iter().map(|it| it.join(name));
        let path = candidates
            .find(|path| access(path, Access::EXEC_OK).is_ok() && self.is_trusted(path))
            .ok_or_else(|| {
                Error::new(format!(
                    "this network back end needs {name}, which is not installed"
                ))
                .hint(format!("install the {package} package"))
            })?;
        let search_path = self.search_path();
        Ok(Program { path, search_path })
    }

    pub fn search_path(&self) -> OsString {
        std::env::join_paths(&self.directories).unwrap_or_default()
    }

    /// Neither the path nor a link on the way to it may lie where a run can write.
    fn is_trusted(&self, path: &Path) -> bool {
        path.ancestors().all(|step| {
            (step.canonicalize())
                .is_ok_and(|real| !self.writable.iter().any(|it| real.starts_with(it)))
        })
    }
}

pub struct Program {
    pub path: PathBuf,
    search_path: OsString,
}

impl Program {
    /// It sees none of the user's variables, and none of the terminal's signals.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.env_clear().env("PATH", &self.search_path);
        command.current_dir("/").process_group(0);
        command
    }
}
