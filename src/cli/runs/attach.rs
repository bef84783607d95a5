//! `safebox attach`.

use std::io::{IsTerminal, Write, stdin, stdout};
use std::num::NonZeroU16;
use std::os::fd::AsFd;

use rustix::event::PollFlags;
use rustix::process::{Signal, getpgrp};
use rustix::termios::{OptionalActions, tcgetattr, tcgetpgrp, tcsetattr};

use super::wait::{chosen, status_of, wait_for};
use crate::cli::ui::Ui;
use crate::cli::{Invocation, Status};
use crate::common::error::{Context, Error, Result};
use crate::common::exit;
use crate::common::wait::wait_for_any;
use crate::detached::{KeptRun, Released, Told, Visit};
use crate::supervisor::terminal::render;
use crate::sys::signal::{Mask, Signals};

#[derive(clap::Args)]
#[command(after_help = "\
Ctrl-] and then d detaches again. If the run ends meanwhile, the exit status is the run's.
For a run that has ended, or with output redirected, this waits and then prints the kept output.")]
pub struct Arguments {
    /// A run as `safebox ps` names it [default: this box's latest detached run]
    #[arg(value_name = "RUN")]
    id: Option<String>,
}

impl Arguments {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let mut runs = chosen(invocation, self.id.as_slice())?;
        runs.sort_by_cached_key(|run| (run.is_live(), run.is_detached()));
        let Some(run) = runs.pop() else {
            return Ok(Status::Done);
        };
        if run.is_live() && !run.is_detached() {
            let error = Error::live(format!("run {} has not detached", run.record.id));
            return Err(error
                .hint("press Ctrl-] and then d in its terminal, or start runs with `--detach`"));
        }
        if run.is_live() && stdin().is_terminal() && stdout().is_terminal() {
            match visit(&run)? {
                Visited::Left(released, status) => {
                    tell_of_detaching(&released, &invocation.ui);
                    return Ok(Status::Exit(status));
                }
                Visited::SawTheEnd => return Ok(report(wait_for(run, None)?, &invocation.ui)),
                Visited::CameTooLate => {}
            }
        }
        let run = wait_for(run, None)?;
        print_output(&run).map_err(Error::output)?;
        Ok(report(wait_for(run, Some(&invocation.ui))?, &invocation.ui))
    }
}

fn report(ended: KeptRun, ui: &Ui) -> Status {
    let status = status_of(&ended, ui);
    if ended.is_unreported() {
        KeptRun::set_reported(&[ended]);
    }
    Status::Exit(status)
}

enum Visited {
    /// With this process's exit status.
    Left(Released, u8),
    SawTheEnd,
    CameTooLate,
}

/// Lends this terminal to the run, until it is given back.
fn visit(run: &KeptRun) -> Result<Visited> {
    if tcgetpgrp(stdin()).is_ok_and(|group| group != getpgrp()) {
        return Err(Error::usage("cannot attach from the background").hint("leave out the `&`"));
    }
    let watched = Mask::of(&[
        Signal::WINCH,
        Signal::HUP,
        Signal::INT,
        Signal::QUIT,
        Signal::TERM,
        Signal::TSTP,
    ]);
    let inherited = watched.block();
    let signals = Signals::new(&watched).context("cannot watch for signals")?;
    let modes = tcgetattr(stdin()).context("cannot use the terminal")?;
    let terminal = stdout()
        .as_fd()
        .try_clone_to_owned()
        .context("cannot use the terminal")?;
    let (mut visited, mut status) = (Visited::CameTooLate, 0);
    if let Ok(supervisor) = run.connect()
        && supervisor.send(&Visit::Attach(terminal)).is_ok()
    {
        loop {
            let interests =
                [supervisor.as_fd(), signals.as_fd()].map(|fd| Some((fd, PollFlags::IN)));
            if !wait_for_any(interests, None)[0].is_empty() {
                match supervisor.receive() {
                    Ok(Some(Told::Attached)) => visited = Visited::SawTheEnd,
                    Ok(Some(Told::Released(released))) => {
                        break visited = Visited::Left(released, status);
                    }
                    _ => break,
                }
            }
            match signals.take().map(|it| it.signal) {
                Some(Signal::WINCH) => supervisor.offer(&Visit::Resized),
                Some(signal) => {
                    status = exit::by_signal(signal.as_raw());
                    supervisor.stop_sending();
                }
                None => {}
            }
        }
    }
    // A supervisor that was killed has left it raw.
    let _ = tcsetattr(stdin(), OptionalActions::Now, &modes);
    inherited.restore();
    Ok(visited)
}

pub fn tell_of_detaching(Released { run, is_taken_over }: &Released, ui: &Ui) {
    match is_taken_over {
        true => ui.note(format!("run {run} is now attached to another terminal")),
        false => ui.note(format!(
            "the run is detached; to come back: `safebox attach {run}`"
        )),
    }
}

fn print_output(run: &KeptRun) -> std::io::Result<()> {
    let (output, (rows, columns)) = (run.output(), run.record.size);
    match NonZeroU16::new(rows).zip(NonZeroU16::new(columns)) {
        Some(size) if stdout().is_terminal() => {
            write!(stdout(), "{}\x1b[m", render(&output, size))?
        }
        _ => {
            // The pty put a return before each newline.
            for line in output.split_inclusive(|&byte| byte == b'\n') {
                match line.strip_suffix(b"\r\n") {
                    Some(text) => stdout().write_all(&[text, b"\n"].concat())?,
                    None => stdout().write_all(line)?,
                }
            }
        }
    }
    stdout().flush()
}
