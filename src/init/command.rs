//! The command's process, between the fork and `exec`.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::process::{DumpableBehavior, Pid};

use super::channel::{Report, ToSupervisor};
use super::pty::Pty;
use super::{FAILED, Launch};
use crate::error::{Context, Error, Result, cause};
use crate::isolation::seccomp;
use crate::sys;
use crate::text::{quote, show};

const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

pub fn spawn(launch: &Launch<'_>, pty: Option<&Pty>, supervisor: &ToSupervisor) -> Result<Pid> {
    let command = sys::process::spawn(|| {
        let (status, error) = match prepare(launch, pty, supervisor) {
            Ok(()) => execute(launch),
            Err(error) => (FAILED, error),
        };
        let _ = supervisor.send(&Report::Failed(error));
        status
    })
    .context("cannot start the command")?;
    // Both sides do this, so that the group exists whichever runs first.
    let _ = rustix::process::setpgid(Some(command), Some(command));
    Ok(command)
}

fn prepare(launch: &Launch<'_>, pty: Option<&Pty>, supervisor: &ToSupervisor) -> Result<()> {
    rustix::process::setpgid(None, None).context("cannot start a process group")?;
    // The supervisor may have to read this process's first `exec`. No other process exists yet.
    rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)
        .context("cannot start the command")?;
    install_filter(launch, supervisor).context("cannot install the seccomp filter")?;
    launch.trace.step("seccomp");
    pty.map_or(Ok(()), Pty::adopt)
        .context("cannot attach the run's terminal")?;
    launch.signal_mask.restore();
    launch.limits.confine()
}

fn install_filter(launch: &Launch<'_>, supervisor: &ToSupervisor) -> io::Result<()> {
    match sys::seccomp::install_with_listener(&seccomp::filter(&launch.paused_calls)) {
        Ok(listener) => supervisor.send_with(&Report::Listening, &[listener.as_fd()]),
        Err(error) if error.raw_os_error() == Some(libc::EBUSY) => {
            let reason = "a program outside safebox holds the seccomp listener";
            if launch.paused_calls.contains(&libc::SYS_execve) {
                return Err(io::Error::other(format!(
                    "{reason}, which rules on programs need"
                )));
            }
            sys::seccomp::install(&seccomp::filter(&[]))?;
            let warning = Error::new(format!(
                "renaming existing directories and offers to publish ports are off: {reason}"
            ))
            .hint("`mv` still works, by copying; use it in place of `git mv`");
            supervisor.send(&Report::Missing(warning))
        }
        Err(error) => Err(error),
    }
}

/// Returns only on failure.
fn execute(launch: &Launch<'_>) -> (u8, Error) {
    let Some((program, arguments)) = launch.policy.command.split_first() else {
        return (FAILED, Error::usage("no command was given"));
    };
    let error = Command::new(program)
        .args(arguments)
        .env_clear()
        .envs(launch.env.iter().cloned())
        .exec();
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
            cause(&error),
            "it must be an executable file (`chmod +x`) that no rule on programs denies".into(),
        ),
    };
    (
        status,
        Error::new(format!("cannot run {}: {cause}", show(program))).hint(hint),
    )
}
