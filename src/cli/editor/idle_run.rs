//! The run that keeps a box's files at hand for `open`, and does nothing itself.

use std::ffi::{OsStr, OsString};
use std::io::{Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use rustix::fs::{Mode, OFlags};

use super::view::BoxView;
use crate::cli::interrupts::run_in;
use crate::cli::{Invocation, isolation};
use crate::common::dir::Dir;
use crate::common::dirs::Dirs;
use crate::common::error::{Context, Error, Result};
use crate::overlay::{CopyPlace, StagedBox};
use crate::policy::Isolation;
use crate::supervisor::OPEN_TITLE;

const FAILURE: &str = "cannot open the box";
/// It is told its status. With none, this process has died.
const SCRIPT: &str = "echo; read -r status; exit ${status:-125}";

/// It ends when this process closes its input, or dies.
pub struct IdleRun(Child);

impl Drop for IdleRun {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// A box takes runs of one kind at a time, so with no flag this one is like those that are live.
pub fn isolation_flag(named: Option<Isolation>, invocation: &Invocation) -> Result<Option<String>> {
    let live = invocation
        .find_box()?
        .map(|it| it.live_runs())
        .transpose()?;
    let theirs = live
        .iter()
        .flatten()
        .next()
        .map(|run| match run.is_in_copy {
            true => Isolation::Landlock,
            false => Isolation::Namespaces,
        });
    isolation::flag_for_runs(named.or(theirs), invocation)
}

impl IdleRun {
    pub fn start(
        invocation: &Invocation,
        project: &Path,
        isolation_flag: Option<String>,
        editor: Option<&OsStr>,
    ) -> Result<(Self, BoxView)> {
        let Invocation {
            ui, dirs, box_name, ..
        } = invocation;
        let mut messages = tempfile::tempfile().context(FAILURE)?;
        let title = OPEN_TITLE.map(OsStr::new).into_iter().chain(editor);
        let mut command = run_in(box_name);
        command
            .args(title.map(|word| OsString::from_iter(["--title=".as_ref(), word])))
            .args(isolation_flag)
            .args(["--profile", "none", "--", "/bin/sh", "-c", SCRIPT])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(messages.try_clone().context(FAILURE)?);
        let mut run = Self(command.spawn().context(FAILURE)?);
        if (run.0.stdout.take()).is_none_or(|mut output| output.read_exact(&mut [0]).is_err()) {
            drop(run);
            let mut text = String::new();
            let _ = messages
                .rewind()
                .and_then(|()| messages.read_to_string(&mut text));
            let cause = text.trim().trim_start_matches("error: ");
            return Err(Error::new(format!("{FAILURE}: {cause}")));
        }
        let staged =
            StagedBox::open(dirs, project, box_name)?.ok_or_else(|| Error::new(FAILURE))?;
        let view = BoxView::new(&staged, files_of(&staged, run.0.id(), dirs)?, dirs, ui)?;
        Ok((run, view))
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }

    /// `log` and `wait` then have the status of `open`.
    pub fn end_with(mut self, status: u8) {
        if let Some(mut input) = self.0.stdin.take() {
            let _ = writeln!(input, "{status}");
        }
    }
}

/// The top of the project as runs see it, and the work copy if that is where it is.
fn files_of(
    staged: &StagedBox,
    supervisor: u32,
    dirs: &Dirs,
) -> Result<(OwnedFd, Option<CopyPlace>)> {
    let runs = staged.live_runs()?;
    if runs.iter().any(|run| run.is_in_copy) {
        let copy = CopyPlace::of(dirs, staged.project(), staged.name());
        let top = Dir::HOST.open(&copy.inside(staged.project()), OFlags::PATH);
        return Ok((top.context(FAILURE)?, Some(copy)));
    }
    let path = runs
        .iter()
        .filter(|run| run.supervisor as u32 == supervisor)
        .find_map(|run| {
            let mut mounts = run.mounts.iter();
            let own = mounts
                .find(|it| it.upper == staged.roots()[0].upper && it.part.as_os_str().is_empty())?;
            Some(run.proc_path(&format!("fd/{}", own.fd)))
        });
    let path: PathBuf =
        path.ok_or_else(|| Error::new("cannot open the box: its run has not staged the project"))?;
    rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        .map(|top| (top, None))
        .context(FAILURE)
}
