//! The command line: parsing, dispatch and exit statuses. Each command has a file.

mod apply;
mod attempts;
mod boxes;
mod choices;
mod debug_log;
mod derived;
mod doctor;
mod editor;
mod flags;
mod helpers;
mod inspect;
mod interrupts;
mod isolation;
mod kept;
mod machine;
mod misses;
mod output;
mod panic;
mod policy;
mod review;
mod runs;
mod standing;
mod steps;
mod sudo;
mod ui;

use std::cell::Cell;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{Parser, ValueEnum};

use crate::changes::work_copy::collect_work_copies;
use crate::cli::ui::{ColorChoice, Ui};
use crate::common::dirs::Dirs;
use crate::common::error::{Context, Error, Kind, Result};
use crate::common::exit;
use crate::common::machine::Surroundings;
use crate::common::text::show;
use crate::overlay::{self, BoxName, StagedBox};
use crate::policy::Carried;

/// Run a command in a sandbox, review what it changed, then commit or revert
#[derive(Parser)]
#[command(name = "safebox", version, max_term_width = 100, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

/// The same for `run` and `shell` alone, whose start would pay for describing all other commands.
#[derive(Parser)]
struct StartArguments {
    #[command(subcommand)]
    command: runs::Start,
    #[command(flatten)]
    global: Global,
}

const EXAMPLES: &str = "\
Examples:
  safebox run -- claude    the project is staged, and the rest is out of reach
  safebox diff             the host is untouched so far
  safebox commit           or: safebox revert --yes";

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
struct Global {
    /// Use this box of the project, and not the one named `default`
    #[arg(long = "box", global = true, value_name = "NAME")]
    box_name: Option<BoxName>,
    /// Act as if started in this directory
    #[arg(short = 'C', global = true, value_name = "DIR")]
    directory: Option<PathBuf>,
    /// When to use colour; `--color` alone means always
    #[arg(long, global = true, value_name = "WHEN", default_value = "auto")]
    color: ColorChoice,
    /// Ask no questions, and print no messages but errors
    #[arg(long, global = true)]
    silent: bool,
}

#[derive(clap::Subcommand)]
#[command(defer = true)]
enum Command {
    #[command(flatten)]
    Start(runs::Start),
    /// Run several attempts at once, each in a box of its own, and compare them
    Try(Box<attempts::Arguments>),
    #[command(flatten)]
    Inspect(inspect::Command),
    #[command(flatten)]
    Editor(editor::Command),
    #[command(flatten)]
    Apply(apply::Command),
    #[command(flatten)]
    Steps(steps::Command),
    #[command(flatten)]
    Boxes(boxes::Command),
    #[command(flatten)]
    Runs(runs::Command),
    #[command(flatten)]
    Policy(policy::Command),
    #[command(flatten)]
    Machine(machine::Command),
}

impl Command {
    fn needs_box(&self) -> bool {
        match self {
            // Inside a run, the file itself is the box's.
            Self::Inspect(inspect::Command::Cat(_)) => false,
            Self::Inspect(_)
            | Self::Editor(_)
            | Self::Apply(_)
            | Self::Steps(_)
            | Self::Boxes(_) => true,
            Self::Start(_) | Self::Try(_) | Self::Runs(_) | Self::Policy(_) | Self::Machine(_) => {
                false
            }
        }
    }
}

/// What every command starts from.
pub struct Invocation {
    pub ui: Ui,
    pub dirs: Dirs,
    /// The working directory, after `-C`, with no symlink in it.
    pub cwd: PathBuf,
    pub box_name: BoxName,
    is_box_named: bool,
    /// Whether the command would give a false answer if it took an unseen box for an empty one.
    needs_box: bool,
    /// Whether `find_box` has said that changes were lost, so that "no changes" would mislead.
    pub has_reported_loss: Cell<bool>,
    /// Whether it has found a box, which the command may since have removed.
    has_found_box: Cell<bool>,
}

impl Invocation {
    /// The box that `--box` names.
    pub fn named_box(&self) -> Option<&BoxName> {
        self.is_box_named.then_some(&self.box_name)
    }

    /// The box that this directory belongs to, locked until it is dropped.
    pub fn find_box(&self) -> Result<Option<StagedBox>> {
        let found = StagedBox::find(&self.dirs, &self.cwd, &self.box_name)?;
        if found.is_some() {
            self.has_found_box.set(true);
        }
        if found.is_none() && self.needs_box && self.is_in_outer_box() {
            return Err(
                Error::new("this command cannot reach the box from inside a run")
                    .hint("leave the run, or use another terminal"),
            );
        } else if found.is_none() && is_in_a_run() {
            self.ui
                .warn("this is inside a run, which cannot see its own box");
            self.ui.hint("leave the run, or use another terminal");
        }
        if !self.ui.silent
            && let Some(loss) =
                overlay::take_loss(&self.dirs, &self.cwd, &self.box_name, found.as_ref())
        {
            self.ui.warn_of(&loss);
            self.has_reported_loss.set(true);
        }
        Ok(found)
    }

    /// The project of a run that starts here, and what earlier runs have left for it.
    pub fn next_run(&self) -> Result<(PathBuf, Carried)> {
        let staged = self.find_box()?;
        let project = staged.as_ref().map_or(&*self.cwd, StagedBox::project);
        let carried = overlay::carried(&self.dirs, project, &self.box_name, staged.as_ref());
        Ok((project.to_owned(), carried))
    }

    /// Passes a command's result on, after naming the boxes that it did not look at.
    pub fn noting_boxes_beneath(&self, result: Result<Status>) -> Result<Status> {
        if !self.ui.silent && !result.as_ref().is_err_and(|it| it.kind != Kind::Failed) {
            misses::note_other_boxes(self);
        }
        result
    }
}

fn is_in_a_run() -> bool {
    std::env::var_os("SAFEBOX").is_some() && Surroundings::find() == Surroundings::Safebox
}

/// How a command ended, when it did not fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Done,
    /// Done but for held changes.
    Held,
    /// A status of the command's choosing; whatever there was to say has been said.
    Exit(u8),
}

/// Runs the command line that this process was started with.
pub fn main() -> ExitCode {
    if let Some(status) = helpers::run() {
        return status.into();
    }
    let Arguments { command, global } = parse();
    let ui = Ui {
        color: global.color,
        silent: global.silent,
    };
    let is_run = matches!(command, Command::Start(_));
    panic::exit_cleanly_with(if is_run { exit::FAILED } else { exit::ERROR });
    ExitCode::from(match dispatch(command, global, ui) {
        Ok(Status::Done) => 0,
        Ok(Status::Held) => exit::HELD,
        Ok(Status::Exit(status)) => status,
        Err(error) => {
            if let Some(source) = std::error::Error::source(&error) {
                log::debug!("the system reported {source}");
            }
            if error.kind != Kind::ClosedPipe {
                ui.error(&error);
            }
            match is_run {
                true => error.status_of_run(),
                false => error.status(),
            }
        }
    })
}

/// An optional value would swallow the word after a bare `--color`, be it a command or a path. So
/// the value is required, and is supplied where the parser finds that it is missing.
fn parse() -> Arguments {
    let mut words: Vec<_> = std::env::args_os().collect();
    if (words.get(1)).is_some_and(|word| word == "run" || word == "shell")
        && let Ok(StartArguments { command, global }) = StartArguments::try_parse_from(&words)
    {
        let command = Command::Start(command);
        return Arguments { command, global };
    }
    let is_choice = |word: &OsString| ColorChoice::from_str(&word.to_string_lossy(), false).is_ok();
    loop {
        let error = match Arguments::try_parse_from(&words) {
            Ok(arguments) => return arguments,
            Err(error) => error,
        };
        let bare = (0..words.len())
            .find(|&at| words[at] == "--color" && !words.get(at + 1).is_some_and(is_choice));
        match bare {
            Some(at) if error.kind() == ErrorKind::InvalidValue => words[at].push("=always"),
            _ => {
                if let Some(error) = misses::forgot_run(&error, &words) {
                    Ui::default().error(&error);
                    std::process::exit(error.status().into());
                }
                error.exit()
            }
        }
    }
}

fn dispatch(command: Command, global: Global, ui: Ui) -> Result<Status> {
    debug_log::start()?;
    if let Some(directory) = &global.directory {
        std::env::set_current_dir(directory)
            .with_context(|| format!("cannot change to {}", show(directory)))?;
    }
    let invocation = Invocation {
        ui,
        dirs: Dirs::from_env()?,
        cwd: std::env::current_dir()
            .context("cannot find the working directory")
            .map_err(|error| error.hint("if it was deleted or replaced, `cd` to it again"))?,
        needs_box: command.needs_box(),
        is_box_named: global.box_name.is_some(),
        box_name: global.box_name.unwrap_or_default(),
        has_reported_loss: Cell::default(),
        has_found_box: Cell::default(),
    };
    invocation.restore_lost_boxes(matches!(command, Command::Inspect(_) | Command::Boxes(_)));
    collect_work_copies(&invocation.dirs, &invocation.cwd, &ui);
    crate::changes::recover(&invocation.dirs, &invocation.cwd, &ui);
    match command {
        Command::Start(command) => command.run(&invocation),
        Command::Runs(command) => command.run(&invocation),
        Command::Try(command) => command.run(&invocation),
        Command::Editor(command) => command.run(&invocation),
        Command::Inspect(command) => command.run(&invocation),
        Command::Apply(command) => command.run(&invocation),
        Command::Steps(command) => command.run(&invocation),
        Command::Boxes(command) => command.run(&invocation),
        Command::Policy(command) => command.run(&invocation),
        Command::Machine(command) => command.run(&invocation),
    }
}
