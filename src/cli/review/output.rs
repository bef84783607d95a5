//! Standard output, through a pager when it is a terminal.

use std::collections::BTreeSet;
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use super::canvas::{Reader, Stream};
use crate::changes::ChangePlan;
use crate::cli::ui::Ui;
use crate::common::error::{Context, Error, Kind, Result};
use crate::common::text::show;
use crate::net::Programs;

const BUFFER: usize = 64 * 1024;

pub type Output = Stream<BufWriter<File>>;

/// Colour in a pipe is on its way to a person too, as in `--color always | less -R`.
pub fn reader_of(stream: &impl IsTerminal, ui: &Ui) -> Reader {
    let color = ui.uses_color(stream);
    if color || stream.is_terminal() {
        Reader::Person { color }
    } else {
        Reader::Program
    }
}

pub fn to_stdout(reader: Reader, write: impl FnOnce(&mut Output) -> Result<()>) -> Result<()> {
    let stdout = io::stdout().as_fd().try_clone_to_owned();
    write_to(stdout.map_err(Error::output)?, reader, write)
}

/// The caller holds no lock: a pager waits for a person.
pub fn to_pager(
    plan: &ChangePlan,
    reader: Reader,
    write: impl FnOnce(&mut Output) -> Result<()>,
) -> Result<()> {
    let search_path = trusted_search_path(plan);
    let Some(command) = pager_command(&search_path).filter(|_| io::stdout().is_terminal()) else {
        return to_stdout(reader, write);
    };
    let (from_us, to_pager) = io::pipe().context("cannot make a pipe for the pager")?;
    let mut pager = start(&command, &search_path, from_us.into())?;
    let written = write_to(to_pager.into(), reader, write);
    let status = pager.wait().context("cannot wait for the pager")?;
    if matches!(status.code(), Some(126 | 127)) {
        return Err(
            Error::new(format!("cannot start the pager {}", show(command)))
                .hint("set SAFEBOX_PAGER to another, or use `--no-pager`"),
        );
    }
    match written {
        Err(error) if error.kind == Kind::ClosedPipe => Ok(()),
        other => other,
    }
}

fn write_to(
    target: OwnedFd,
    reader: Reader,
    write: impl FnOnce(&mut Output) -> Result<()>,
) -> Result<()> {
    let out = BufWriter::with_capacity(BUFFER, File::from(target));
    let mut output = Stream { out, reader };
    write(&mut output)?;
    output.out.flush().map_err(Error::output)
}

/// PATH without the directories whose programs a run or a clone could have chosen.
pub fn trusted_search_path(plan: &ChangePlan) -> OsString {
    let mut staged = BTreeSet::from([&*plan.project]);
    staged.extend(plan.changes.iter().map(|change| &*change.root));
    let home = env::home_dir().unwrap_or_default();
    let mut below_home = plan
        .project
        .ancestors()
        .take_while(|it| !home.starts_with(it));
    staged.extend(below_home.find(|it| it.join(".git").exists()));
    Programs::outside(&Vec::from_iter(staged.into_iter().map(Path::to_owned))).search_path()
}

fn pager_command(search_path: &OsStr) -> Option<OsString> {
    match env::var_os("SAFEBOX_PAGER").or_else(|| env::var_os("PAGER")) {
        Some(chosen) if chosen.is_empty() || chosen == "cat" => None,
        Some(chosen) => Some(chosen),
        None if env::var_os("TERM").is_none_or(|term| term == "dumb") => None,
        None => env::split_paths(search_path)
            .any(|directory| directory.join("less").is_file())
            .then(|| "less".into()),
    }
}

fn start(command: &OsString, search_path: &OsStr, input: Stdio) -> Result<Child> {
    // Ctrl-C is the pager's. If it ended this process, the shell would take the terminal from it.
    signal_hook::flag::register(libc::SIGINT, Default::default())
        .context("cannot pass Ctrl-C on to the pager")?;
    let mut pager = Command::new("/bin/sh");
    pager
        .arg("-c")
        .arg(command)
        .env("PATH", search_path)
        .stdin(input);
    if env::var_os("LESS").is_none() {
        // Quit if it fits the screen, pass colours, and leave the text there.
        pager.env("LESS", "FRX");
    }
    pager
        .spawn()
        .with_context(|| format!("cannot start the pager {}", show(command)))
}
