//! `safebox policy show`, `check` and `explain`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::{print, project_of};
use crate::cli::Invocation;
use crate::cli::flags::Flags;
use crate::common::error::{Error, Result};
use crate::common::text::{count, show};
use crate::policy::file::{self, Role, Source};
use crate::policy::profiles::Profile;
use crate::policy::spelling::Anchors;
use crate::policy::trust::{PROJECT_FILE, ProjectFile, Trust};
use crate::policy::view::View;
use crate::policy::{self, Policy};

pub const EXAMPLES: &str = "\
Examples:
  safebox policy show -- claude
  safebox policy explain ~/.ssh/config
  safebox policy explain --allow-net db.example.com:5432
  safebox policy check .safebox.toml";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print every rule and path of a run here, with where each comes from
    Show(Box<RunArguments>),
    /// Check policy files: those named, or all that a run here could read
    Check {
        /// A .safebox.toml, a config.toml, a profile, or a file for `--policy`
        #[arg(value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        flags: Box<Flags>,
    },
    /// Name the rule that decides on a path, a host or a program
    Explain {
        /// A path, HOST[:PORT] or a program; write ./NAME for a missing file that reads as a host
        #[arg(value_name = "SUBJECT")]
        subject: PathBuf,
        #[command(flatten)]
        run: Box<RunArguments>,
    },
}

#[derive(clap::Args)]
pub struct RunArguments {
    /// The command that would run, which chooses the profile
    #[arg(value_name = "CMD", last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    flags: Flags,
}

impl Command {
    pub fn run(self, invocation: &Invocation) -> Result<()> {
        match self {
            Self::Show(run) => {
                let policy = run.load(invocation)?;
                print(&(policy.describe() + &policy.describe_files()))
            }
            Self::Explain { subject, run } => print(&run.load(invocation)?.explain(&subject)?),
            Self::Check { files, flags } if files.is_empty() => check_all(*flags, invocation),
            Self::Check { files, .. } => files
                .iter()
                .try_for_each(|path| check_file(path, invocation)),
        }
    }
}

impl RunArguments {
    fn load(self, invocation: &Invocation) -> Result<Policy> {
        let Invocation { ui, dirs, cwd, .. } = invocation;
        let (project, carried) = invocation.next_run()?;
        policy::load(
            &self.flags.overrides(invocation)?,
            self.command,
            &carried,
            &project,
            cwd,
            dirs,
            ui,
        )
    }
}

fn check_file(path: &Path, invocation: &Invocation) -> Result<()> {
    let source = Source::read(path)?
        .ok_or_else(|| Error::new(format!("cannot read {}: it does not exist", show(path))))?;
    let absolute = invocation.cwd.join(path);
    let role = match absolute.parent() {
        _ if path.ends_with(PROJECT_FILE) => Role::Rules,
        Some(directory) if directory.ends_with("profiles") => Role::Profile,
        _ if path.ends_with("config.toml") => Role::Config,
        _ => Role::Rules,
    };
    if path.parent().is_some_and(|it| it.ends_with("toolchains")) {
        file::parse_toolchain(&source)?;
        return print(&format!("ok  {}\n", show(path)));
    }
    let anchors = Anchors {
        home: &invocation.dirs.home,
        base: &project_of(invocation)?,
    };
    let rules = file::parse(&source, role, anchors)?.rules;
    print(&format!(
        "ok  {}: {}\n",
        show(path),
        count(rules.len(), "rule")
    ))
}

fn check_all(flags: Flags, invocation: &Invocation) -> Result<()> {
    let dirs = &invocation.dirs;
    let project = project_of(invocation)?;
    let config = policy::config_file(dirs);
    if config.exists() {
        check_file(&config, invocation)?;
    }
    for name in Profile::names(dirs) {
        if let Some(path) = Profile::named(&name, dirs, &project)?
            .sources
            .last()
            .and_then(Source::path)
        {
            print(&format!("ok  {}\n", show(path)))?;
        }
    }
    for path in policy::toolchain_files(dirs) {
        check_file(&path, invocation)?;
    }
    for file in ProjectFile::all_of(&mut View::new(dirs, &project))? {
        let trust = match file.trust(dirs)? {
            Trust::Trusted => "trusted",
            Trust::Changed => "changed since it was trusted",
            Trust::Unknown => "not trusted",
        };
        print(&format!(
            "ok  {}: {}, {trust}\n",
            show(&file.path),
            count(file.rules.len(), "rule")
        ))?;
    }
    RunArguments {
        command: Vec::new(),
        flags,
    }
    .load(invocation)?;
    print("ok  the policy of a run here\n")
}
