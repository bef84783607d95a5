//! What a run gets when it calls `sudo`. It takes the options of the real one that scripts use.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use clap::Parser;
use clap::error::{ContextKind, ErrorKind};

use crate::common::error::{Context, Error, Result};
use crate::system::sudo::{self, Invocation, Shell};

/// There is no real root to keep the editor from, so it works on the files themselves.
const EDIT: &str = r#"exec ${SUDO_EDITOR:-${VISUAL:-${EDITOR:-vi}}} -- "$@""#;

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
    /// Return at once, and leave the command running
    #[arg(short, long)]
    background: bool,
    /// Open the named files in your editor
    #[arg(short, long, conflicts_with_all = ["login", "shell"])]
    edit: bool,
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
    status_of(run())
}

fn status_of(result: Result<u8>) -> u8 {
    result.unwrap_or_else(|mut error| {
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
    let mut arguments = parse()?;
    let assignments = arguments.words.iter().map_while(|word| assignment(word));
    let variables: Vec<_> = assignments.collect();
    let mut command = arguments.words.split_off(variables.len());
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
    if arguments.edit {
        command.splice(..0, ["/bin/sh", "-c", EDIT, "sudo"].map(OsString::from));
    }
    let invocation = Invocation {
        command,
        shell,
        variables,
        user: arguments.user,
        group: arguments.group,
        directory: arguments.chdir,
        keeps_environment: arguments.preserve_env.is_some(),
    };
    if !arguments.background {
        return sudo::run(invocation);
    }
    let child = crate::sys::process::fork(|| {
        // The keyboard's signals are not for it.
        let _ = rustix::process::setpgid(None, None);
        status_of(sudo::run(invocation))
    });
    child.map(|_| 0).context("cannot start a process")
}

fn parse() -> Result<Arguments> {
    Arguments::try_parse().map_err(|error| match error.get(ContextKind::InvalidArg) {
        Some(option) if error.kind() == ErrorKind::UnknownArgument => {
            Error::new(format!("the sandbox's sudo has no option {option}"))
                .hint("`sudo --help` lists those that it has")
        }
        _ => error.exit(),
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
