//! `safebox run` and `safebox shell`.

use std::ffi::OsString;
use std::fs::File;
use std::sync::Arc;

use super::throwaway::Throwaway;
use super::{acp, starter, summary, supervise};
use crate::cli::flags::Flags;
use crate::cli::{Invocation, Status, doctor, isolation, output};
use crate::common::error::Result;
use crate::common::trace::Trace;
use crate::init::EarlyInit;
use crate::overlay::Leftover;
use crate::policy::{self, OnHangup};
use crate::supervisor::terminal::UserTerminal;
use crate::supervisor::{Client, Run, report_failed_start};
use crate::system::SystemLayer;

const PROMPT_LABEL: &str = "debian_chroot";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    options: Options,
}

const EXAMPLES: &str = "\
Examples:
  safebox run -- claude -p 'fix the tests'
  safebox run -- sh -c 'cargo fmt && git mv src lib'
  safebox run --allow-read ~/notes --allow-host api.example.com -- ./script.sh

The exit status is the command's own, 128+N for signal N, 124 after a timeout, 125 if safebox
failed, 126 if the command is not executable and 127 if it was not found.";

#[derive(clap::Args)]
pub struct Options {
    /// Print no summary at the end
    #[arg(short, long)]
    quiet: bool,
    /// Discard the run's changes when it ends; what was pending before stays
    #[arg(long)]
    rm: bool,
    /// Filter the Agent Client Protocol, so that the agent cannot act through the editor
    #[arg(long, conflicts_with = "detach")]
    acp: bool,
    /// Print the plan, and run nothing
    #[arg(long)]
    probe: bool,
    /// Print the run's id and return; `safebox attach` and `wait` find it again
    #[arg(short, long, conflicts_with = "probe")]
    detach: bool,
    /// Write the run's events to this descriptor, a line of JSON each
    #[arg(long, value_name = "FD")]
    events: Option<i32>,
    /// Time each step of the set-up
    #[arg(long)]
    trace: bool,
    /// First drop all that `sudo` has installed or written for this project
    #[arg(long, conflicts_with = "probe")]
    fresh_system: bool,
    /// A word of what `ps` and `log` show in place of the command
    #[arg(long, hide = true, value_name = "WORD")]
    title: Vec<OsString>,
    #[command(flatten)]
    grants: Flags,
    #[arg(skip)]
    is_shell: bool,
}

impl Arguments {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        self.options.run(self.command, invocation)
    }
}

impl Options {
    pub fn run_shell(mut self, invocation: &Invocation) -> Result<Status> {
        self.is_shell = true;
        let shell = std::env::var_os("SHELL").filter(|shell| !shell.is_empty());
        self.run(vec![shell.unwrap_or_else(|| "/bin/sh".into())], invocation)
    }

    fn run(self, command: Vec<OsString>, invocation: &Invocation) -> Result<Status> {
        let ui = &invocation.ui;
        let mut events = self.events.map(supervise::events_file).transpose()?;
        let trace = Trace::new(self.trace, ui);
        if self.probe {
            let mut run = self.describe(command, invocation, &trace)?;
            isolation::recall(&mut run.policy, &invocation.dirs);
            return output::print(&run.probe()?);
        }
        supervise::in_own_process_if_needed(self.detach, ui, |starter| {
            let ended = self.supervise(command, invocation, &trace, starter, &mut events);
            if let (Err(error), Some(events)) = (&ended, events) {
                report_failed_start(events, error);
            }
            ended
        })
    }

    /// Takes `events` once the run can write to them itself.
    fn supervise(
        &self,
        command: Vec<OsString>,
        invocation: &Invocation,
        trace: &Trace,
        starter: Option<Client>,
        events: &mut Option<File>,
    ) -> Result<(u8, Option<Leftover>)> {
        let (ui, can_linger) = (&invocation.ui, starter.is_some());
        let mut early_init = EarlyInit::start();
        let mut run = self.describe(command, invocation, trace)?;
        isolation::choose(&mut run.policy, Some(early_init.has_started()), invocation)?;
        if starter.is_some() && run.policy.on_hangup == OnHangup::Detach {
            starter::outlive();
        }
        let throwaway = self
            .rm
            .then(|| Throwaway::new(invocation, &mut run.policy))
            .transpose()?;
        let box_name = throwaway.as_ref().map_or(run.box_name, |it| &it.name);
        let is_filtered = !self.detach && (self.acp || acp::is_implied(&run.policy));
        let _filter = is_filtered
            .then(|| acp::Filter::interpose(&run.policy, box_name, invocation))
            .transpose()?;
        let terminal = match self.detach {
            true => Some(supervise::no_terminal_yet(ui)?),
            false => UserTerminal::find(),
        };
        let run = Run {
            box_name,
            copy_of: self.rm.then_some(run.box_name),
            starter: starter.filter(|_| terminal.is_some()),
            terminal,
            events: events.take(),
            ..run
        };
        let mut outcome = run.supervise(early_init)?;
        summary::tell(&mut outcome, ui, self.quiet || self.rm);
        let (status, interrupt) = (outcome.ending.status, outcome.ending.interrupt);
        let closed = outcome.close().inspect_err(|error| ui.warn_of(error));
        // A shell that waits for the starter need not wait for the deletion.
        let leftover = closed.ok().flatten().filter(|_| can_linger);
        drop(throwaway);
        trace.step("finish");
        supervise::pass_on(interrupt, status);
        Ok((status, leftover))
    }

    /// The run, with its policy resolved and nothing yet lent to it.
    fn describe<'a>(
        &'a self,
        command: Vec<OsString>,
        invocation: &'a Invocation,
        trace: &'a Trace<'a>,
    ) -> Result<Run<'a>> {
        let Invocation {
            ui,
            dirs,
            cwd,
            box_name,
            ..
        } = invocation;
        let (project, carried) = invocation.next_run()?;
        let asking_later = supervise::AskingLater(ui);
        let mut policy = policy::load(
            &self.grants.overrides(invocation)?,
            command,
            &carried,
            &project,
            cwd,
            dirs,
            if self.detach { &asking_later } else { ui },
        )?;
        if let Some(attempt) = &carried.attempt {
            attempt.move_ports(&mut policy.network.publish);
        }
        trace.step("policy");
        if self.is_shell && ui.can_ask() && !(self.probe || self.detach || self.quiet) {
            ui.note("this shell is in the sandbox; `exit` leaves it");
            // The default prompts of Debian and Ubuntu show this variable in brackets.
            if !policy.env.iter().any(|(name, _)| name == PROMPT_LABEL) {
                policy.env.push((PROMPT_LABEL.into(), "safebox".into()));
            }
        }
        if self.fresh_system {
            SystemLayer::remove(dirs, &project, box_name)?;
        }
        Ok(Run {
            policy,
            dirs,
            box_name,
            copy_of: None,
            title: &self.title,
            reporter: Arc::new(*ui),
            terminal: None,
            starter: None,
            detaches_at_once: self.detach,
            has_summary: !(self.quiet || self.rm || ui.silent),
            events: None,
            diagnose: doctor::diagnose,
            trace,
        })
    }
}
