//! Calling the supervisor from the command line: what it is given, and how this process then exits.

use std::fmt::Display;
use std::fs::File;
use std::io::{IsTerminal, stdin};
use std::os::fd::RawFd;

use rustix::fs::{FileType, OFlags};
use rustix::process::{Signal, kill_current_process_group};

use super::attach::tell_of_detaching;
use super::starter::{self, StarterExit};
use crate::cli::ui::Ui;
use crate::cli::{Status, output};
use crate::common::error::{Context, Error, Result, cause};
use crate::common::exit;
use crate::common::report::{Level, Reporter};
use crate::init::PtySettings;
use crate::overlay::Leftover;
use crate::supervisor::terminal::UserTerminal;
use crate::supervisor::{Client, Interrupt};
use crate::sys;

/// Calls `supervise`, in a child if the run is to be able to detach.
pub fn in_own_process_if_needed(
    at_once: bool,
    ui: &Ui,
    supervise: impl FnOnce(Option<Client>) -> Result<(u8, Option<Leftover>)>,
) -> Result<Status> {
    if !at_once && !sys::standard_streams().iter().all(IsTerminal::is_terminal) {
        return supervise(None).map(|(status, _)| Status::Exit(status));
    }
    let parting = starter::start(|starter| {
        supervise(Some(starter)).unwrap_or_else(|error| {
            ui.error(&error);
            (error.status_of_run(), None)
        })
    });
    match parting? {
        StarterExit::Exited(status) => Ok(Status::Exit(status)),
        StarterExit::Detached(released) => {
            if at_once {
                output::print(&format!("{}\n", released.run))?;
            }
            tell_of_detaching(&released, ui);
            Ok(Status::Done)
        }
    }
}

/// For a run that starts detached: a pty with nobody at its other end.
pub fn no_terminal_yet(ui: &Ui) -> Result<(UserTerminal, PtySettings)> {
    let null = File::open("/dev/null").context("cannot open /dev/null")?;
    let pty = PtySettings {
        replaces: [!takes_input(ui), true, true],
        starts_in_foreground: true,
    };
    Ok((UserTerminal::of(null.into()), pty))
}

/// Only a whole file is surely meant for the run. A pipe may be what ssh gives every command, and
/// a file that is partly read, the list of a loop.
fn takes_input(ui: &Ui) -> bool {
    match rustix::fs::fstat(stdin()).map(|it| FileType::from_raw_mode(it.st_mode)) {
        Ok(FileType::RegularFile) if rustix::fs::tell(stdin()) == Ok(0) => return true,
        Ok(FileType::RegularFile | FileType::Fifo | FileType::Socket) => {
            ui.warn("the detached run does not get this input; it reads its own terminal");
            ui.hint("give it a whole file with `< FILE`, or silence this with `< /dev/null`");
        }
        _ => {}
    }
    false
}

/// A run that starts detached can ask whoever attaches, even if its id goes into a pipe.
pub struct AskingLater<'a>(pub &'a Ui);

impl Reporter for AskingLater<'_> {
    fn report(&self, level: Level, message: &dyn Display) {
        self.0.report(level, message);
    }

    fn is_silent(&self) -> bool {
        self.0.is_silent()
    }

    fn can_ask(&self) -> bool {
        self.0.can_ask()
    }

    fn can_take_screen(&self) -> bool {
        self.0.can_ask()
    }
}

/// The descriptor of `--events`. Take it before safebox has any of its own open.
pub fn events_file(number: RawFd) -> Result<File> {
    let refusal = |why: &str| {
        Error::usage(format!("cannot use --events {number}: {why}"))
            .hint(format!("open it for writing, as in `safebox run --events {number} -- CMD {number}>events.jsonl`"))
    };
    let file = sys::copy_inherited(number).map_err(|error| refusal(&cause(&error)))?;
    match rustix::fs::fcntl_getfl(&file).is_ok_and(|flags| flags & OFlags::RWMODE != OFlags::RDONLY)
    {
        true => Ok(file.into()),
        false => Err(refusal("it is open only for reading")),
    }
}

/// A shell ends a loop only if it got the interrupt itself, and its child then died of it.
pub fn pass_on(interrupt: Option<Interrupt>, status: u8) {
    if let Some(interrupt) = interrupt.filter(|_| status == exit::by_signal(libc::SIGINT)) {
        if interrupt == Interrupt::Typed {
            let _ = kill_current_process_group(Signal::INT);
        }
        sys::signal::die_of(Signal::INT);
    }
}
