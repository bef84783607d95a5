//! The first process of the `sudo` sibling. Its walls are up before it reads anything from the run.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command};

use rustix::event::PollFlags;
use rustix::fs::Mode;
use rustix::net::SocketFlags;
use rustix::process::{
    Gid, Pid, PidfdFlags, Signal, Uid, WaitOptions, kill_process_group, pidfd_open, umask, wait,
};
use rustix::thread::{set_thread_gid, set_thread_groups, set_thread_uid};

use super::accounts::Account;
use super::protocol::{Call, Invocation, Reply, Request, Shell};
use crate::common::channel::Channel;
use crate::common::error::{Context, Error, Result};
use crate::common::exit;
use crate::common::text::{command_line, show};
use crate::common::wait::wait_for_any;
use crate::sys;
use crate::sys::signal::{Mask, Signals, use_default_action};

/// Comes before the caller's PATH, so that install scripts find the system's own interpreters.
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// These would lead the same scripts to the project's libraries.
const DROPPED_PREFIXES: [&str; 6] = ["LD_", "PYTHON", "PERL", "RUBY", "GEM_", "VIRTUAL_ENV"];

type Environment = BTreeMap<OsString, OsString>;

/// `user` is the run's user and group.
pub fn serve(socket: &OwnedFd, user: (u32, u32)) -> io::Result<()> {
    use_default_action(Signal::CHILD);
    let ended = Mask::of(&[Signal::CHILD]);
    ended.block();
    let children = Signals::new(&ended)?;
    loop {
        let interests = [socket.as_fd(), children.as_fd()].map(|fd| Some((fd, PollFlags::IN)));
        let [callers, _] = wait_for_any(interests, None);
        children.take();
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
        if !callers.is_empty() {
            let caller = Channel::from(rustix::net::accept_with(socket, SocketFlags::CLOEXEC)?);
            let forked = sys::process::fork(|| {
                caller.offer(&attend(&caller, user).map_or_else(Reply::Failed, Reply::Ended));
                0
            });
            if let Err(error) = forked.context("cannot start a process") {
                caller.offer(&Reply::Failed(error));
            }
        }
    }
}

/// Runs one caller's command, and passes its signals on.
fn attend(caller: &Channel<Reply, Request>, user: (u32, u32)) -> Result<u8> {
    let Ok(Some(Request::Run(call))) = caller.receive() else {
        return Err(Error::new("`sudo` sent a malformed request"));
    };
    let Call {
        invocation,
        environment,
        directory,
        umask: mask,
        streams: [input, output, errors],
    } = *call;
    let name = invocation.user.as_deref().unwrap_or("#0");
    let account = Account::find(name, invocation.group.as_deref())?;
    let environment = compose(environment, &invocation, &account, user);
    let mut command = command_for(&invocation, &account, &environment, directory.as_ref())?;
    command.env_clear().envs(environment).process_group(0);
    command.stdin(input).stdout(output).stderr(errors);

    umask(Mode::from_raw_mode(mask) & (Mode::RWXG | Mode::RWXO));
    Mask::of(&[]).restore();
    let groups: Vec<_> = account
        .groups
        .iter()
        .map(|&id| Gid::from_raw_unchecked(id))
        .collect();
    set_thread_groups(&groups)
        .and_then(|()| set_thread_gid(Gid::from_raw_unchecked(account.gid)))
        .and_then(|()| set_thread_uid(Uid::from_raw_unchecked(account.uid)))
        .with_context(|| format!("cannot become {}", show(&account.name)))?;
    let child = command.spawn().map_err(|error| {
        let program = show(command.get_program());
        match error.kind() {
            io::ErrorKind::NotFound => Error::new(format!("{program}: command not found")),
            _ => Error::caused(format!("cannot run {program}"), error),
        }
    })?;
    // From here only the command keeps a pipe open.
    drop(command);
    follow(child, caller).context("cannot wait for the command")
}

fn follow(mut child: Child, caller: &Channel<Reply, Request>) -> io::Result<u8> {
    let group = Pid::from_child(&child);
    let ended = pidfd_open(group, PidfdFlags::empty())?;
    let interests = [ended.as_fd(), caller.as_fd()].map(|fd| Some((fd, PollFlags::IN)));
    while let [end, request] = wait_for_any(interests, None)
        && end.is_empty()
    {
        match (!request.is_empty()).then(|| caller.receive()) {
            Some(Ok(Some(Request::Signal(number)))) => {
                Signal::from_named_raw(number).map(|signal| kill_process_group(group, signal));
            }
            // The caller was killed, and the command shares its fate.
            Some(_) => {
                kill_process_group(group, Signal::KILL)?;
                break;
            }
            None => {}
        }
    }
    let status = child.wait()?;
    let by_signal = || status.signal().map_or(exit::FAILED, exit::by_signal);
    Ok(status.code().map_or_else(by_signal, |code| code as u8))
}

fn command_for(
    invocation: &Invocation,
    account: &Account,
    environment: &Environment,
    directory: &Path,
) -> Result<Command> {
    let own_shell = environment.get(OsStr::new("SHELL")).cloned();
    let mut words = match invocation.shell {
        None => Vec::new(),
        Some(Shell::Own) => vec![own_shell.unwrap_or_else(|| "/bin/sh".into())],
        Some(Shell::Login) => vec![account.shell.clone().into(), "-l".into()],
    };
    if !words.is_empty() && !invocation.command.is_empty() {
        words.extend(["-c", r#""$@""#, "sudo"].map(OsString::from));
    }
    words.extend(invocation.command.iter().cloned());
    let (program, arguments) = (words.split_first()).ok_or_else(|| Error::new("no command"))?;
    let home = home_of(account).filter(|_| invocation.shell == Some(Shell::Login));
    let asked = invocation.directory.as_ref().map(Path::new);
    let directory = directory.join(asked.or(home).unwrap_or(Path::new("")));
    std::env::set_current_dir(&directory)
        .with_context(|| format!("cannot enter {}", show(&directory)))?;
    let mut command = Command::new(program);
    command.args(arguments);
    Ok(command)
}

/// Root keeps the caller's. A run that asks can see that `/root` exists, but cannot enter it.
fn home_of(account: &Account) -> Option<&Path> {
    Some(Path::new(&account.home)).filter(|home| account.uid != 0 && home.is_dir())
}

fn compose(
    inherited: Vec<(OsString, OsString)>,
    invocation: &Invocation,
    account: &Account,
    (uid, gid): (u32, u32),
) -> Environment {
    let mut environment = Environment::from_iter(inherited);
    let is_dropped = |name: &OsString| {
        let name = name.as_encoded_bytes();
        DROPPED_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix.as_bytes()))
    };
    environment.retain(|name, _| invocation.keeps_environment || !is_dropped(name));
    let mut path = OsString::from(format!("{}:{SYSTEM_PATH}", crate::policy::OWN_PROGRAMS));
    path.extend(
        (environment.get(OsStr::new("PATH")).iter()).flat_map(|own| [":".as_ref(), &***own]),
    );
    let caller = Account::find(&format!("#{uid}"), None).map(|caller| caller.name);
    let mut own = vec![
        ("PATH", path),
        ("USER", account.name.clone().into()),
        ("LOGNAME", account.name.clone().into()),
        ("SUDO_UID", uid.to_string().into()),
        ("SUDO_GID", gid.to_string().into()),
        ("SUDO_COMMAND", command_line(&invocation.command).into()),
    ];
    own.extend(caller.ok().map(|name| ("SUDO_USER", name.into())));
    let home = home_of(account).filter(|_| !invocation.keeps_environment);
    own.extend(home.map(|home| ("HOME", home.into())));
    environment.extend(own.into_iter().map(|(name, value)| (name.into(), value)));
    environment.extend(invocation.variables.iter().cloned());
    environment
}
