//! Running the attempts and their checks, and showing how far each has got.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Child, ChildStdin, Stdio};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use rustix::fs::FileType;
use rustix::process::{Pid, Signal, kill_process};

use crate::cli::Invocation;
use crate::cli::interrupts::{Interrupts, run_in, status_of};
use crate::common::error::{Context, Result};
use crate::common::text::{escape, show};
use crate::overlay::Attempt;

const REDRAW: Duration = Duration::from_millis(250);
/// Between TERM and KILL. The box keeps its changes after either.
const GRACE: Duration = Duration::from_secs(5);
const CHUNK: usize = 64 << 10;
/// How many chunks of input an attempt may fall behind before the others wait for it.
const BACKLOG: usize = 256;

pub struct AttemptRun<'a> {
    pub attempt: Attempt,
    pub command: &'a [OsString],
    /// The command's exit status, and then the check's.
    pub status: Option<u8>,
    pub check: Option<u8>,
    pub was_interrupted: bool,
    /// How long the command took.
    pub took: Duration,
    running: Option<Child>,
}

impl<'a> AttemptRun<'a> {
    pub fn new(attempt: Attempt, command: &'a [OsString]) -> Self {
        Self {
            attempt,
            command,
            status: None,
            check: None,
            was_interrupted: false,
            took: Duration::ZERO,
            running: None,
        }
    }

    pub fn outcome(&self) -> String {
        match self.status {
            None => "interrupted".to_owned(),
            Some(0) => "done".to_owned(),
            Some(124) => "timed out".to_owned(),
            Some(status) => format!("exit {status}"),
        }
    }

    pub fn verdict(&self) -> &'static str {
        match self.check {
            Some(0) => "passed",
            Some(_) => "failed",
            None => "-",
        }
    }

    fn signal(&self, signal: Signal) {
        self.running
            .as_ref()
            .map(|child| kill_process(Pid::from_child(child), signal));
    }
}

pub struct Race<'a> {
    pub entrants: Vec<AttemptRun<'a>>,
    pub flags: &'a [OsString],
    pub check: Option<&'a OsStr>,
    pub invocation: &'a Invocation,
}

impl Race<'_> {
    /// Returns the signal that cut it short, if one did.
    pub fn run(&mut self, interrupts: &Interrupts) -> Result<Option<i32>> {
        let (ui, started) = (&self.invocation.ui, Instant::now());
        let has_input = has_input();
        for index in 0..self.entrants.len() {
            let input = if has_input {
                Stdio::piped()
            } else {
                Stdio::null()
            };
            (self.start(index, self.entrants[index].command, input))
                .inspect_err(|_| self.signal_all(Signal::TERM))?;
        }
        share_input(
            self.entrants
                .iter_mut()
                .filter_map(|it| it.running.as_mut()?.stdin.take())
                .collect(),
        );
        let lines =
            (!ui.silent && io::stderr().is_terminal()).then(|| progress_lines(self.entrants.len()));
        let mut stopping: Option<(i32, Instant)> = None;
        loop {
            for index in 0..self.entrants.len() {
                if self.advance(index, started) && lines.is_none() {
                    ui.say(self.describe(index, started));
                }
            }
            if self
                .entrants
                .iter()
                .all(|entrant| entrant.running.is_none())
            {
                lines
                    .iter()
                    .flatten()
                    .for_each(ProgressBar::finish_and_clear);
                return Ok(stopping.map(|(signal, _)| signal));
            }
            for (index, line) in lines.iter().flatten().enumerate() {
                let log = self.entrants[index].attempt.log(&self.invocation.dirs);
                line.set_message(format!(
                    "{}  {}",
                    self.describe(index, started),
                    last_line(&log)
                ));
            }
            let is_timed = lines.is_some() || stopping.is_some();
            match (interrupts.wait(is_timed.then_some(REDRAW)), stopping) {
                (Some(signal), None) => {
                    stopping = Some((signal, Instant::now()));
                    self.entrants
                        .iter_mut()
                        .for_each(|it| it.was_interrupted = it.running.is_some());
                    self.signal_all(Signal::TERM);
                }
                (again, Some((_, since))) if again.is_some() || since.elapsed() > GRACE => {
                    self.signal_all(Signal::KILL)
                }
                _ => {}
            }
        }
    }

    fn signal_all(&self, signal: Signal) {
        self.entrants
            .iter()
            .for_each(|entrant| entrant.signal(signal));
    }

    fn start(&mut self, index: usize, command: &[OsString], input: Stdio) -> Result<()> {
        let entrant = &mut self.entrants[index];
        let log = entrant.attempt.log(&self.invocation.dirs);
        let spawn = || {
            let log = File::options().append(true).create(true).open(&log)?;
            let mut run = run_in(&entrant.attempt.name);
            run.arg("--no-follow")
                .args(self.flags)
                .arg("--")
                .args(command);
            run.stdin(input)
                .stdout(log.try_clone()?)
                .stderr(log)
                .spawn()
        };
        entrant.running =
            Some(spawn().with_context(|| {
                format!("cannot start the attempt that logs to {}", show(&log))
            })?);
        Ok(())
    }

    /// Takes note of a command that has ended, and starts its check. Says whether all is over for it.
    fn advance(&mut self, index: usize, started: Instant) -> bool {
        let entrant = &mut self.entrants[index];
        let Some(Ok(Some(ended))) = entrant.running.as_mut().map(Child::try_wait) else {
            return false;
        };
        entrant.running = None;
        let status = (!entrant.was_interrupted).then(|| status_of(ended));
        if entrant.status.is_some() {
            entrant.check = status;
            return true;
        }
        (entrant.status, entrant.took) = (status, started.elapsed());
        let Some(check) = self.check.filter(|_| status.is_some()) else {
            return true;
        };
        let command = ["sh".into(), "-c".into(), check.to_owned()];
        let checking = self.start(index, &command, Stdio::null());
        checking
            .inspect_err(|error| self.invocation.ui.warn_of(error))
            .is_err()
    }

    fn describe(&self, index: usize, started: Instant) -> String {
        let entrant = &self.entrants[index];
        let (stage, time) = match (&entrant.running, entrant.status, entrant.check) {
            (Some(_), ..) if entrant.was_interrupted => ("stopping".to_owned(), started.elapsed()),
            (Some(_), None, _) => ("running".to_owned(), started.elapsed()),
            (Some(_), ..) => ("checking".to_owned(), started.elapsed()),
            (None, _, None) => (entrant.outcome(), entrant.took),
            (None, ..) => (
                format!("{}, check {}", entrant.outcome(), entrant.verdict()),
                entrant.took,
            ),
        };
        format!(
            "{}  {}  {stage}{}",
            entrant.attempt.name,
            clock(time),
            ports(&entrant.attempt)
        )
    }
}

fn ports(attempt: &Attempt) -> String {
    attempt
        .ports
        .iter()
        .map(|(_, port)| format!("  localhost:{port}"))
        .collect()
}

/// `2:05`
pub fn clock(time: Duration) -> String {
    format!("{}:{:02}", time.as_secs() / 60, time.as_secs() % 60)
}

fn progress_lines(count: usize) -> Vec<ProgressBar> {
    let all = MultiProgress::with_draw_target(ProgressDrawTarget::stderr());
    let style = ProgressStyle::with_template("{wide_msg}")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    (0..count)
        .map(|_| all.add(ProgressBar::no_length().with_style(style.clone())))
        .collect()
}

/// Escaped. A hint says less than the error before it.
pub fn last_line(log: &Path) -> String {
    let mut tail = [0; 400];
    let read = File::open(log).and_then(|log| {
        let start = log.metadata()?.len().saturating_sub(tail.len() as u64);
        log.read_at(&mut tail, start)
    });
    let mut lines = tail[..read.unwrap_or(0)]
        .trim_ascii()
        .rsplit(|byte| b"\r\n".contains(byte));
    escape(
        lines
            .find(|line| !line.starts_with(b"hint: "))
            .unwrap_or_default(),
    )
}

/// A prompt may come from a file or a pipe. The keyboard cannot be shared.
fn has_input() -> bool {
    let kind = rustix::fs::fstat(io::stdin()).map(|stat| FileType::from_raw_mode(stat.st_mode));
    matches!(
        kind,
        Ok(FileType::RegularFile | FileType::Fifo | FileType::Socket)
    )
}

/// Gives each attempt all of standard input.
fn share_input(inputs: Vec<ChildStdin>) {
    let feed = |mut input: ChildStdin| {
        let (sender, chunks) = mpsc::sync_channel::<Arc<[u8]>>(BACKLOG);
        std::thread::spawn(move || chunks.iter().try_for_each(|chunk| input.write_all(&chunk)));
        sender
    };
    let mut readers: Vec<_> = inputs.into_iter().map(feed).collect();
    if readers.is_empty() {
        return;
    }
    std::thread::spawn(move || {
        let mut buffer = vec![0; CHUNK];
        while !readers.is_empty()
            && let Ok(length @ 1..) = io::stdin().read(&mut buffer)
        {
            let chunk = Arc::<[u8]>::from(&buffer[..length]);
            readers.retain(|reader| reader.send(chunk.clone()).is_ok());
        }
    });
}
