//! `safebox try`: attempts side by side, each a run in a box of its own.

mod keep;
mod race;
mod results;
mod run_flags;

use std::ffi::OsString;
use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;

pub use self::keep::{discard_others, require_attempt, tell_of_origin};
use self::race::{AttemptRun, Race};
use self::run_flags::RunFlags;
use super::derived::{derive_box, has_saved_work};
use super::interrupts::Interrupts;
use super::{Invocation, Status};
use crate::common::error::{Error, Result};
use crate::common::tree::now;
use crate::overlay::{Attempt, BoxName, Kept, StagedBox};
use crate::policy::{self, Policy};
use crate::{changes, common::exit};

const MOST_ATTEMPTS: usize = 32;
const DEFAULT_COPIES: usize = 3;
const SEPARATOR: &str = ":::";

const EXAMPLES: &str = "\
Examples:
  safebox try -n 3 --check 'cargo test' -- claude -p 'fix the parser'
  safebox try --check 'npm test' -- claude -p \"$task\" ::: codex exec \"$task\"

The attempts start from the box's pending changes, if it has any. The exit status is 0 if one of
them passed its check, or with no check if one succeeded.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The command and its arguments; `:::` separates different commands
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    /// Attempts at each command [default: 3, or 1 each of several]
    #[arg(short = 'n', long = "attempts", value_name = "N", value_parser = clap::value_parser!(u8).range(1..=MOST_ATTEMPTS as i64))]
    copies: Option<u8>,
    /// Afterwards, run this shell command in each box
    #[arg(long, value_name = "CMD")]
    check: Option<OsString>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    run: RunFlags,
}

impl Arguments {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let Invocation { ui, dirs, cwd, .. } = invocation;
        let commands = self.commands()?;
        let (project, carried) = invocation.next_run()?;
        // A mistake in the policy is told once, before any box is made.
        let overrides = self.run.flags.overrides(invocation)?;
        let mut policy = policy::load(
            &overrides,
            commands[0].to_vec(),
            &carried,
            &project,
            cwd,
            dirs,
            ui,
        )?;
        // The attempts have no terminal to ask on.
        super::isolation::choose(&mut policy, None, invocation)?;
        Attempt::sweep(Attempt::all(dirs, Some(&project)), dirs);
        let (attempts, _claims) = claim(invocation, &policy, commands.len())?;
        start_from_pending(invocation, &policy, &attempts)?;

        let interrupts = Interrupts::catch()?;
        let entrants = attempts.into_iter().zip(commands);
        let mut race = Race {
            entrants: entrants
                .map(|(attempt, command)| AttemptRun::new(attempt, command))
                .collect(),
            flags: &self.run.words,
            check: self.check.as_deref(),
            invocation,
        };
        let signal = race.run(&interrupts)?;
        changes::gain_access();
        let has_winner = results::report(&race, self.json)?;
        if let Some(signal) = signal {
            // So that a shell loop around this command stops too.
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
        Ok(if has_winner {
            Status::Done
        } else {
            Status::Exit(exit::ERROR)
        })
    }

    /// One for each attempt.
    fn commands(&self) -> Result<Vec<&[OsString]>> {
        let different: Vec<_> = self.command.split(|word| word == SEPARATOR).collect();
        if different.iter().any(|command| command.is_empty()) {
            return Err(Error::usage(format!(
                "`{SEPARATOR}` needs a command on each side"
            )));
        }
        let default = if different.len() == 1 {
            DEFAULT_COPIES
        } else {
            1
        };
        let copies = self.copies.map_or(default, usize::from);
        if copies * different.len() > MOST_ATTEMPTS {
            return Err(Error::usage(format!(
                "there can be up to {MOST_ATTEMPTS} attempts at once"
            )));
        }
        Ok(different
            .into_iter()
            .flat_map(|command| vec![command; copies])
            .collect())
    }
}

/// Names them `try-1` and so on, or `try2-1` if one of those is taken, and gives each its ports.
fn claim(
    invocation: &Invocation,
    policy: &Policy,
    count: usize,
) -> Result<(Vec<Attempt>, Vec<File>)> {
    let (dirs, project, group) = (&invocation.dirs, &policy.project, now());
    let mut ports = free_ports(policy, count)?;
    let has_changes = invocation.find_box()?.is_some_and(|it| !it.is_untouched());
    let mut round = 0;
    loop {
        round += 1;
        let prefix = if round == 1 {
            "try".to_owned()
        } else {
            format!("try{round}")
        };
        let mut attempts = Vec::new();
        for number in 1..=count {
            let name: BoxName = format!("{prefix}-{number}").parse().map_err(Error::new)?;
            if is_free(invocation, project, &name)? {
                attempts.push(Attempt::new(
                    project,
                    name,
                    number,
                    group,
                    invocation.box_name.clone(),
                ));
            }
        }
        if attempts.len() < count {
            continue;
        }
        let mut claims = Vec::new();
        for (attempt, ports) in attempts.iter_mut().zip(&mut ports) {
            attempt.ports.clone_from(ports);
            attempt.has_inherited_changes = has_changes;
            match attempt.claim(dirs)? {
                Some(claim) => claims.push(claim),
                None => break,
            }
        }
        if claims.len() == count {
            return Ok((attempts, claims));
        }
    }
}

/// A run would also find a box of this name in a directory further up, and what an earlier
/// attempt of this name has saved.
fn is_free(invocation: &Invocation, project: &Path, name: &BoxName) -> Result<bool> {
    let dirs = &invocation.dirs;
    Ok(Attempt::of(dirs, project, name).is_none()
        && !Kept::of(dirs, project).work(name).exists()
        && StagedBox::find(dirs, &invocation.cwd, name)?.is_none()
        && StagedBox::open(dirs, project, name)?.is_none())
}

/// For each attempt and each published port, the next port from there on that is free.
fn free_ports(policy: &Policy, count: usize) -> Result<Vec<Vec<(u16, u16)>>> {
    let mut taken = Vec::new();
    let mut next_from = |wanted: u16| {
        let bind = |port| Some((port, TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()?));
        let none = || Error::new(format!("no port is free from {wanted} on"));
        let (port, listener) = (wanted..=u16::MAX).find_map(bind).ok_or_else(none)?;
        taken.push(listener);
        Ok((wanted, port))
    };
    let published = &policy.network.publish;
    (0..count)
        .map(|_| published.iter().map(|it| next_from(it.host_port)).collect())
        .collect()
}

fn start_from_pending(
    invocation: &Invocation,
    policy: &Policy,
    attempts: &[Attempt],
) -> Result<()> {
    let Invocation { ui, box_name, .. } = invocation;
    let pending = invocation.find_box()?;
    let has_changes = pending.as_ref().is_some_and(|it| !it.is_untouched());
    let is_forked = pending.is_some_and(|it| has_changes || it.has_cache_contents());
    if has_changes {
        ui.note(format!(
            "the attempts start from the pending changes of the box `{box_name}`, which stays as it is"
        ));
    } else if !is_forked
        && box_name.as_str() != BoxName::DEFAULT
        && !has_saved_work(invocation, policy)
    {
        return Err(Error::new(format!(
            "the box `{box_name}` has no pending changes to start from"
        ))
        .hint("`safebox list` shows every box"));
    }
    for attempt in attempts {
        let gone = || {
            Error::new(format!(
                "the box `{box_name}` was committed or reverted meanwhile"
            ))
        };
        let source = is_forked.then(|| invocation.find_box()?.ok_or_else(gone));
        derive_box(invocation, policy, source.transpose()?, &attempt.name)?;
    }
    Ok(())
}
