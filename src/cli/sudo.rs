//! What a run gets when it calls `sudo`. It takes the options of the real one that scripts use.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use clap::Parser;

use crate::common::error::{Error, Result};
use crate::system::sudo::{self, Invocation, Shell};

/// Run a command as a pretended root, within the sandbox
///
/// It can write to a layer over the system's directories, which stays with the project and never
/// reaches the host. It can read and reach no more than the run can.
#[derive(Parser)]
#[command(name = "sudo", version, args_override_self = true)]
struct Arguments {
    /// Pretend to be this user
    #[arg(short, long)]
    user: Option<String>,
    /// Pretend to be in this group
    #[arg(short, long)]
    group: Option<String>,
    /// Run in this directory
    #[arg(short = 'D', long, value_name = "DIRECTORY")]
    chdir: Option<OsString>,
    /// Keep variables such as LD_LIBRARY_PATH and PYTHONPATH too
    #[arg(short = 'E', long, value_name = "NAMES", num_args = 0..=1, require_equals = true)]
    preserve_env: Option<Option<String>>,
    /// Run the user's login shell
    #[arg(short = 'i', long)]
    login: bool,
    /// Run your shell
    #[arg(short, long)]
    shell: bool,
    /// Say what may be run, which is anything
    #[arg(short, long)]
    list: bool,
    #[command(flatten)]
    about_passwords: AboutPasswords,
    /// Variables to set, as NAME=VALUE, and then the command
    #[arg(value_name = "CMD", trailing_var_arg = true)]
    words: Vec<OsString>,
}

/// Accepted, and of no use where nothing asks for a password.
#[derive(clap::Args)]
struct AboutPasswords {
    #[arg(short = 'v', long, hide = true)]
    validate: bool,
    #[arg(
        short = 'k',
        short_alias = 'K',
        long,
        alias = "remove-timestamp",
        hide = true
    )]
    reset_timestamp: bool,
    #[arg(
        short = 'n',
        short_aliases = ['S', 'A', 'B', 'H', 'P', 'N'],
        long,
        aliases = ["stdin", "askpass", "bell", "set-home", "preserve-groups", "no-update"],
        hide = true
    )]
    non_interactive: bool,
    #[arg(short, long, hide = true)]
    prompt: Option<OsString>,
}

/// Returns the command's exit status, or 1 if it did not start.
pub fn main() -> u8 {
    run().unwrap_or_else(|mut error| {
        error.message = format!("sudo: {error}");
        super::ui::Ui {
            color: super::ui::ColorChoice::Auto,
            silent: false,
        }
        .error(&error);
        crate::common::exit::ERROR
    })
}

fn run() -> Result<u8> {
    let mut arguments = Arguments::parse();
    let assignments = arguments.words.iter().map_while(|word| assignment(word));
    let variables: Vec<_> = assignments.collect();
    let command = arguments.words.split_off(variables.len());
    let shell = match (arguments.login, arguments.shell) {
        (true, _) => Some(Shell::Login),
        (false, shell) => shell.then_some(Shell::Own),
    };
    let passwords = arguments.about_passwords;
    if arguments.list {
        return super::output::print("(ALL : ALL) NOPASSWD: ALL\n").map(|_| 0);
    } else if command.is_empty() && shell.is_none() {
        return match passwords.validate || passwords.reset_timestamp {
            true => Ok(0),
            false => Err(Error::new("no command was given").hint("sudo apt-get install NAME")),
        };
    }
    sudo::run(Invocation {
        command,
        shell,
        variables,
        user: arguments.user,
        group: arguments.group,
        directory: arguments.chdir,
        keeps_environment: arguments.preserve_env.is_some(),
    })
}

fn assignment(word: &OsStr) -> Option<(OsString, OsString)> {
    let bytes = word.as_bytes();
    let (name, value) = bytes.split_at(bytes.iter().position(|&byte| byte == b'=')?);
    let is_name = !name.is_empty() && !name.contains(&b'/');
    is_name.then(|| {
        (
            OsStr::from_bytes(name).into(),
            OsStr::from_bytes(&value[1..]).into(),
        )
    })
}
