//! The run's PATH. What runs have installed comes last, and never stands in for the command.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use crate::common::error::{Error, Result};
use crate::common::text::show;
use crate::policy::view::{View, is_within};

/// `of_runs` are the directories whose contents runs choose.
pub fn arrange(search_path: &OsStr, last: &[PathBuf], of_runs: &[&Path]) -> OsString {
    let is_of_runs = |entry: &PathBuf| {
        last.contains(entry) || of_runs.iter().any(|place| is_within(entry, place))
    };
    let (mut late, mut entries): (Vec<_>, Vec<_>) =
        std::env::split_paths(search_path).partition(is_of_runs);
    let filled = of_runs.iter().filter(|place| place.ends_with("bin"));
    for entry in last.iter().cloned().chain(filled.map(PathBuf::from)) {
        if !late.contains(&entry) && !entry.as_os_str().as_bytes().contains(&b':') {
            late.push(entry);
        }
    }
    entries.append(&mut late);
    std::env::join_paths(entries).unwrap_or_else(|_| search_path.to_owned())
}

/// A login shell takes its PATH from /etc/profile, and the user's own profile, which would add to
/// it again, is not in the run.
pub fn keep_in_login_shells(view: &mut View, search_path: &OsStr) {
    let quoted = search_path.as_bytes().split(|&byte| byte == b'\'');
    let quoted = quoted.collect::<Vec<_>>().join(&b"'\\''"[..]);
    let script = [b"export PATH='", &quoted[..], b"'\n"].concat();
    let has_zsh = view.resolver.find("/bin/zsh".as_ref()).is_some();
    for name in [".profile"]
        .into_iter()
        .chain(has_zsh.then_some(".zprofile"))
    {
        let path = view.dirs.home.join(name);
        if view.showing(&path).is_none() || view.resolver.find(&path).is_none() {
            view.generate(&path, script.clone(), "PATH");
        }
    }
}

/// Makes the command the host's own program, where a layer of the box could hold another by its
/// name. An agent gets keys and a login, so it must be the host's.
pub fn pin_command(
    view: &mut View,
    command: &mut OsString,
    search_path: &OsStr,
    is_agent: bool,
    of_runs: &[&Path],
) -> Result<()> {
    if command.as_bytes().contains(&b'/') {
        view.pin(Path::new(command));
        return Ok(());
    }
    let mut is_contested = false;
    for directory in std::env::split_paths(search_path) {
        let program = directory.join(&*command);
        is_contested |= view.is_in_cache(&directory)
            || of_runs.iter().any(|place| is_within(&directory, place));
        if !directory.is_absolute() || view.resolver.is_untrusted(&directory) {
            if program.is_file() {
                return Ok(());
            }
        } else if view.resolver.find(&program).is_some_and(|it| it.is_file())
            && rustix::fs::access(&program, Access::EXEC_OK).is_ok()
        {
            view.pin(&program);
            if is_contested {
                *command = program.into();
            }
            return Ok(());
        }
    }
    if is_agent && is_contested {
        let name = show(&*command);
        return Err(Error::new(format!(
            "cannot run {name}: it is not installed on the host"
        ))
        .hint(
            "a program that a run installed gets no agent's keys or login; install it on the \
                 host, or add `--profile none`",
        ));
    }
    Ok(())
}
