//! Running checks in a child process, so that they cannot affect this one.

use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::process::{WaitOptions, waitpid};

use crate::common::dirs::Dirs;
use crate::common::error::{Context, Error, OrLog, Result};
use crate::common::text::{command_line, show};
use crate::overlay::remove_tree;
use crate::sys;
use crate::system::images;

pub fn in_child(work: impl FnOnce() -> Result<String>) -> Result<String> {
    let (mut reader, mut writer) = std::io::pipe().context("cannot make a pipe")?;
    let child = sys::process::fork(|| {
        let report = serde_json::to_string(&work()).unwrap_or_default();
        u8::from(writer.write_all(report.as_bytes()).is_err())
    });
    let child = child.context("cannot start a process")?;
    drop(writer);
    let mut report = String::new();
    let _ = reader.read_to_string(&mut report);
    let _ = waitpid(Some(child), WaitOptions::empty());
    serde_json::from_str(&report).unwrap_or_else(|_| {
        Err(Error::new("the process that tried it was killed").hint(
            "a seccomp filter around safebox, such as a service's `SystemCallFilter=`, does that",
        ))
    })
}

/// A real run of `true`, with the user's own policy.
pub fn run_with(flags: &[&str]) -> Result<()> {
    run_command(flags, &["true"])
}

pub fn run_command(flags: &[&str], command: &[&str]) -> Result<()> {
    let project = EmptyProject::new()?;
    let output = Command::new(std::env::current_exe().context("cannot find safebox")?)
        .args(["--silent", "--color=never", "run", "--no-audit"])
        .args(flags)
        .arg("--")
        .args(command)
        .current_dir(&project.0)
        .stdin(Stdio::null())
        .output()
        .context("cannot start safebox")?;
    if let Ok(dirs) = Dirs::from_env() {
        images::of(&dirs, &project.0).try_for_each(|store| images::remove(&store).map(drop))?;
    }
    if output.status.success() {
        return Ok(());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    let Some(said) = said.trim_end().strip_prefix("error: ") else {
        return Err(Error::new(format!(
            "`{}` ended with {}: {}",
            command_line(command),
            output.status,
            show(said.lines().last().unwrap_or_default())
        )));
    };
    let mut parts = said.split("\nhint: ");
    let error = Error::new(parts.next().unwrap_or(said));
    Err(parts.fold(error, Error::hint))
}

/// A directory that is removed when this is dropped.
pub struct EmptyProject(pub PathBuf);

impl EmptyProject {
    pub fn new() -> Result<Self> {
        let base = crate::common::dirs::resolve_existing(&std::env::temp_dir());
        let now = rustix::time::clock_gettime(rustix::time::ClockId::Realtime);
        let path = base.join(format!(
            "safebox-doctor-{}-{}",
            std::process::id(),
            now.tv_nsec
        ));
        rustix::fs::mkdir(&path, rustix::fs::Mode::RWXU)
            .with_context(|| format!("cannot make a directory in {}", show(&base)))
            .map_err(|error| error.hint("set TMPDIR to a directory that you can write to"))?;
        Ok(Self(path))
    }
}

impl Drop for EmptyProject {
    fn drop(&mut self) {
        remove_tree(&self.0).or_log("a trial's directory stays");
    }
}
