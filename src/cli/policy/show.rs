//! `safebox policy show`, `check` and `explain`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{print, project_of};
use crate::cli::flags::Flags;
use crate::cli::{Invocation, output};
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
        /// Print the result as JSON
        #[arg(long)]
        json: bool,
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
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: Flags,
}

impl Command {
    pub fn run(self, invocation: &Invocation) -> Result<()> {
        match self {
            Self::Show(run) if run.json => {
                output::object(run.load(invocation)?.to_json()).map(drop)
            }
            Self::Show(run) => {
                let policy = run.load(invocation)?;
                print(&(policy.describe() + &policy.describe_files()))
            }
            Self::Explain { subject, run } => {
                let is_json = run.json;
                let found = run.load(invocation)?.explain(&subject)?;
                match is_json {
                    true => output::object(json!({"explanations": found})).map(drop),
                    false => print(&found.iter().map(ToString::to_string).collect::<String>()),
                }
            }
            Self::Check { files, json, flags } => {
                let mut check = Check {
                    invocation,
                    entries: json.then(Vec::new),
                };
                match files.is_empty() {
                    true => check.all(*flags)?,
                    false => files.iter().try_for_each(|path| check.file(path))?,
                }
                check
                    .entries
                    .map_or(Ok(()), |files| output::json("files", files).map(drop))
            }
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

struct Check<'a> {
    invocation: &'a Invocation,
    /// For JSON. Text is printed as each file passes.
    entries: Option<Vec<Value>>,
}

impl Check<'_> {
    fn passed(&mut self, path: &Path, rules: Option<usize>, trust: Option<&str>) -> Result<()> {
        if let Some(entries) = &mut self.entries {
            let trusted = trust.map(|it| it == "trusted");
            entries
                .push(json!({"path": path.to_string_lossy(), "rules": rules, "trusted": trusted}));
            return Ok(());
        }
        let rules = rules.map_or_else(String::new, |rules| format!(": {}", count(rules, "rule")));
        let trust = trust.map_or_else(String::new, |trust| format!(", {trust}"));
        print(&format!("ok  {}{rules}{trust}\n", show(path)))
    }

    fn file(&mut self, path: &Path) -> Result<()> {
        let invocation = self.invocation;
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
            return self.passed(path, None, None);
        }
        let anchors = Anchors {
            home: &invocation.dirs.home,
            base: &project_of(invocation)?,
        };
        let rules = file::parse(&source, role, anchors)?.rules;
        self.passed(path, Some(rules.len()), None)
    }

    fn all(&mut self, flags: Flags) -> Result<()> {
        let invocation = self.invocation;
        let dirs = &invocation.dirs;
        let project = project_of(invocation)?;
        let config = policy::config_file(dirs);
        if config.exists() {
            self.file(&config)?;
        }
        for name in Profile::names(dirs) {
            if let Some(path) = Profile::named(&name, dirs, &project)?
                .sources
                .last()
                .and_then(Source::path)
            {
                self.passed(path, None, None)?;
            }
        }
        for path in policy::toolchain_files(dirs) {
            self.file(&path)?;
        }
        for file in ProjectFile::all_of(&mut View::new(dirs, &project))? {
            let trust = match file.trust(dirs)? {
                Trust::Trusted => "trusted",
                Trust::Changed => "changed since it was trusted",
                Trust::Unknown => "not trusted",
            };
            self.passed(&file.path, Some(file.rules.len()), Some(trust))?;
        }
        RunArguments {
            command: Vec::new(),
            json: false,
            flags,
        }
        .load(invocation)?;
        match self.entries {
            Some(_) => Ok(()),
            None => print("ok  the policy of a run here\n"),
        }
    }
}
