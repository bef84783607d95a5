//! The command's process, between the fork and `exec`.

use std::ffi::{OsStr, OsString, c_long};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::process::{DumpableBehavior, Pid};

use super::messages::{Report, ToSupervisor};
use super::pty::Pty;
use crate::common::error::{Context, Error, Result, cause};
use crate::common::exit::{FAILED, NOT_EXECUTABLE, NOT_FOUND};
use crate::common::text::{quote, show};
use crate::limits::Confinement;
use crate::sys::{self, signal::Mask};

pub struct Launch<'a> {
    pub command: &'a [OsString],
    pub env: &'a [(OsString, OsString)],
    pub paused_calls: &'a [c_long],
    pub limits: &'a Confinement,
    pub has_landlock: bool,
}

/// Makes them init's own, for the command to inherit.
pub fn adopt_streams(streams: Option<[OwnedFd; 3]>) -> Result<()> {
    let streams = streams.ok_or_else(|| Error::new("the run has no standard streams"))?;
    streams.iter().enumerate().try_for_each(|(number, stream)| {
        sys::replace_streams(std::array::from_fn(|index| index == number), stream)
            .context("cannot pass standard input, output or error to the run")
    })
}

/// `raise_walls` is the child's last step, for walls that init is not behind.
pub fn spawn(
    spec: &Launch,
    pty: Option<&Pty>,
    mask: &Mask,
    raise_walls: impl FnOnce() -> Result<()>,
    supervisor: &ToSupervisor,
) -> Result<Pid> {
    let become_command = || {
        let (status, error) = match prepare(spec, pty, mask).and_then(|()| raise_walls()) {
            Ok(()) => execute(spec),
            Err(error) => (FAILED, error),
        };
        let _ = supervisor.send(&Report::Failed(error));
        status
    };
    let command = sys::process::fork(become_command).context("cannot start the command")?;
    // Both sides do this, so that the group exists whichever runs first.
    let _ = rustix::process::setpgid(Some(command), Some(command));
    Ok(command)
}

impl Launch<'_> {
    fn judges_programs(&self) -> bool {
        self.paused_calls.contains(&libc::SYS_execve)
    }
}

fn prepare(spec: &Launch, pty: Option<&Pty>, mask: &Mask) -> Result<()> {
    rustix::process::setpgid(None, None).context("cannot start a process group")?;
    if spec.judges_programs() {
        // The supervisor must read this first `exec` too. The run has no other process yet.
        rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)
            .context("cannot start the command")?;
    }
    pty.map_or(Ok(()), Pty::adopt)
        .context("cannot attach the run's terminal")?;
    mask.restore();
    spec.limits.apply()
}

/// Returns only on failure.
fn execute(spec: &Launch) -> (u8, Error) {
    let Some((program, arguments)) = spec.command.split_first() else {
        return (FAILED, Error::usage("no command was given"));
    };
    let mut command = match spec.has_landlock {
        true => Command::new(program),
        false => crate::system::program::command(program),
    };
    let error = (command
        .args(arguments)
        .env_clear()
        .envs(spec.env.iter().cloned()))
    .exec();
    explain(&error, program, arguments, spec.judges_programs())
}

/// The second half of `system::program::command`. Returns only on failure.
pub fn execute_from_view(words: &[OsString]) -> (u8, Error) {
    let Some((program, arguments)) = words.split_first() else {
        return (FAILED, Error::usage("no command was given"));
    };
    explain(
        &Command::new(program).args(arguments).exec(),
        program,
        arguments,
        true,
    )
}

fn explain(
    error: &io::Error,
    program: &OsStr,
    arguments: &[OsString],
    may_be_judged: bool,
) -> (u8, Error) {
    if may_be_judged && error.raw_os_error() == Some(libc::EPERM) {
        // The supervisor names the rule.
        let message = format!(
            "cannot run {}: a rule on programs refuses it",
            show(program)
        );
        return (NOT_EXECUTABLE, Error::new(message));
    }
    let has = |byte| program.as_encoded_bytes().contains(&byte);
    let (status, cause, hint): (u8, String, String) = match error.kind() {
        io::ErrorKind::NotFound if has(b'/') && Path::new(program).is_file() => (
            NOT_FOUND,
            "its interpreter was not found".into(),
            "check its `#!` line, or grant the interpreter with `--allow-read PATH`".into(),
        ),
        io::ErrorKind::NotFound if has(b' ') && arguments.is_empty() => (
            NOT_FOUND,
            "command not found".into(),
            format!("for a shell's command line: safebox run -- sh -c {}", quote(program)),
        ),
        io::ErrorKind::NotFound => (
            NOT_FOUND,
            "command not found".into(),
            "check the spelling; if it lies outside the run's view, grant it with `--allow-read PATH`".into(),
        ),
        _ => (
            NOT_EXECUTABLE,
            cause(error),
            "it must be an executable file (`chmod +x`)".into(),
        ),
    };
    (
        status,
        Error::new(format!("cannot run {}: {cause}", show(program))).hint(hint),
    )
}
