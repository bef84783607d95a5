//! `safebox bisect`. It works in a fork, through safebox's own commands.

use std::ffi::OsString;
use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use serde_json::json;

use super::log::describe;
use super::wrong_reply;
use crate::changes::steps::{self, Answer, Query};
use crate::cli::{Invocation, Status, isolation, output};
use crate::common::error::{Context, Error, OrLog, Result};
use crate::common::exit;
use crate::common::text::{escape, show};
use crate::overlay::{self, BoxName, CopyPlace};
use crate::policy::Isolation;

/// Of a run's standard error, where a failure to start comes first.
const MOST_SAID: u64 = 4096;

const EXAMPLES: &str = "\
Examples:
  safebox bisect -- cargo test parser

The command runs in a copy of the box, under the project's policy, and its output is not shown.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Bisect {
    /// Start from this step, at which the command passes [default: before the first]
    #[arg(long, value_name = "STEP")]
    good: Option<u64>,
    /// How the command's runs are isolated
    #[arg(long, value_name = "KIND")]
    isolation: Option<Isolation>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

struct Search<'a> {
    invocation: &'a Invocation,
    fork: BoxName,
    command: &'a [OsString],
    isolation_flag: Option<String>,
    is_interrupted: Arc<AtomicBool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Passes,
    Fails,
    /// A failure too, since a step may have deleted the program.
    CannotRun(&'static str),
}

impl Bisect {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let Answer::Steps(mut steps) = invocation.query(Query::Steps)? else {
            return Err(wrong_reply());
        };
        let good = self.good.unwrap_or(0);
        steps.retain(|step| step.id > good && !step.paths.is_empty());
        if steps.is_empty() {
            return Err(
                Error::new("there is no step to search").hint("`safebox log` lists the steps")
            );
        }
        let search = Search {
            invocation,
            fork: format!("bisect-{}", std::process::id())
                .parse()
                .map_err(Error::new)?,
            command: &self.command,
            isolation_flag: isolation::flag_for_runs(self.isolation, invocation)?,
            is_interrupted: Arc::default(),
        };
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, search.is_interrupted.clone())
                .context("cannot catch signals")?;
        }
        let project = invocation.read_steps()?.0;
        let ids: Vec<_> = std::iter::once(good)
            .chain(steps.iter().map(|step| step.id))
            .collect();
        let found = (search.safebox(&invocation.box_name, &["fork", search.fork.as_str()]))
            .and_then(|()| search.first_failing(&ids));
        search.is_interrupted.store(false, Relaxed);
        let removed = search.safebox(&search.fork, &["revert", "--yes"]);
        steps::forget(&invocation.dirs, &project, &search.fork);
        if removed.is_ok() {
            let copy = CopyPlace::of(&invocation.dirs, &project, &search.fork);
            copy.remove()
                .or_log("the search's work copy stays until `gc`");
        }
        let place = found?;
        removed?;
        let (step, flag) = (&steps[place - 1], invocation.box_name.flag());
        if self.json {
            return output::object(
                json!({"step": step.id, "label": step.label.text, "good": ids[place - 1]}),
            );
        }
        output::print(&format!(
            "step {} is the first that fails: {}\n",
            step.id,
            describe(step)
        ))?;
        let steps_dir = overlay::steps_dir(&invocation.dirs, &project, &invocation.box_name);
        (invocation.ui).hint(format!(
            "see it with `safebox show{flag} {}`; go back with `safebox rewind{flag} {}`",
            steps::spell_in(&steps_dir, step.id),
            steps::spell_in(&steps_dir, ids[place - 1])
        ));
        Ok(Status::Done)
    }
}

impl Search<'_> {
    /// Its place in `ids`, which is not the first.
    fn first_failing(&self, ids: &[u64]) -> Result<usize> {
        let (mut good, mut bad) = (0, ids.len() - 1);
        let last = self.try_at(ids[bad])?;
        if last == Verdict::Passes {
            return Err(Error::new(
                "the command passes at the last step, so there is nothing to find",
            ));
        }
        while bad - good > 1 {
            let middle = good.midpoint(bad);
            *(if self.try_at(ids[middle])? == Verdict::Passes {
                &mut good
            } else {
                &mut bad
            }) = middle;
        }
        if good > 0 {
            return Ok(bad);
        }
        match self.try_at(ids[0])? {
            Verdict::Passes => Ok(bad),
            first @ Verdict::CannotRun(cause) if first == last => {
                let program = self.command.first().map(show).unwrap_or_default();
                let problem = format!("{program}, or a program that it runs, {cause}");
                Err(Error::new(problem).hint("`safebox run -- CMD` shows the command's output"))
            }
            _ => Err(
                Error::new(format!("the command already fails at step {}", ids[0]))
                    .hint("name a later step at which it passes, with `--good STEP`"),
            ),
        }
    }

    fn try_at(&self, id: u64) -> Result<Verdict> {
        self.safebox(&self.fork, &["rewind", &format!("@{id}")])?;
        let mut run = self.command_in(&self.fork)?;
        run.args(["run", "--quiet"])
            .args(&self.isolation_flag)
            .arg("--")
            .args(self.command)
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        let (mut run, mut said) = (run.spawn().context("cannot start safebox")?, Vec::new());
        if let Some(mut errors) = run.stderr.take() {
            let _ = errors.by_ref().take(MOST_SAID).read_to_end(&mut said);
            let _ = io::copy(&mut errors, &mut io::sink());
        }
        let status = run.wait().context("cannot wait for safebox")?;
        self.require_uninterrupted()?;
        if status.code() == Some(exit::FAILED.into()) {
            let problem = format!(
                "the run at step {id} could not start, or the command exited with {}\n{}",
                exit::FAILED,
                lines_of(&said)
            );
            return Err(Error::new(problem.trim_end()));
        }
        let verdict = match status.code().and_then(|code| u8::try_from(code).ok()) {
            Some(0) => Verdict::Passes,
            Some(exit::NOT_FOUND) => Verdict::CannotRun("was not found"),
            Some(exit::NOT_EXECUTABLE) => Verdict::CannotRun("is not executable"),
            _ => Verdict::Fails,
        };
        self.invocation.ui.say(match verdict {
            Verdict::Passes => format!("step {id} passes"),
            Verdict::Fails => format!("step {id} fails"),
            Verdict::CannotRun(cause) => format!("step {id} fails: a command {cause}"),
        });
        Ok(verdict)
    }

    fn safebox(&self, name: &BoxName, arguments: &[&str]) -> Result<()> {
        let output = self
            .command_in(name)?
            .args(arguments)
            .output()
            .context("cannot start safebox")?;
        self.require_uninterrupted()?;
        (output.status.success().then_some(())).ok_or_else(|| {
            Error::new(format!(
                "`safebox {}` failed:\n{}",
                arguments[0],
                lines_of(&output.stderr)
            ))
        })
    }

    fn command_in(&self, name: &BoxName) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe().context("cannot find safebox")?);
        command.args(["--box", name.as_str()]).stdin(Stdio::null());
        Ok(command)
    }

    fn require_uninterrupted(&self) -> Result<()> {
        (!self.is_interrupted.load(Relaxed))
            .then_some(())
            .ok_or_else(|| Error::new("the search was interrupted"))
    }
}

/// Escaped and indented, since a run may have written it.
fn lines_of(said: &[u8]) -> String {
    let lines = said.trim_ascii_end().split(|&byte| byte == b'\n');
    Vec::from_iter(lines.map(|line| format!("  {}", escape(line)))).join("\n")
}
