//! `safebox profile list` and `show`.

use super::print;
use crate::cli::Invocation;
use crate::cli::output::table;
use crate::common::error::Result;
use crate::common::text::{is_unprintable, show};
use crate::policy::profiles::Profile;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the profiles, the commands that choose them, and which have been run
    List,
    /// Print a profile, after those that it extends
    Show {
        /// The profile, as `safebox profile list` names it
        name: String,
    },
}

impl Command {
    pub fn run(self, invocation: &Invocation) -> Result<()> {
        let Invocation { dirs, cwd, .. } = invocation;
        match self {
            Self::List => {
                let mut rows = Vec::new();
                for name in Profile::names(dirs) {
                    let profile = Profile::named(&name, dirs, cwd)?;
                    let commands = show(profile.spec.commands.join(", "));
                    rows.push([show(&name), commands, basis(&profile)]);
                }
                table(["PROFILE", "COMMANDS", "BASIS"], rows, || ()).map(drop)
            }
            Self::Show { name } => {
                let sources = Profile::named(&name, dirs, cwd)?.sources;
                let texts = sources.iter().map(|source| {
                    let place = source.path().map_or_else(|| "built in".into(), show);
                    let text = source
                        .text()
                        .replace(|c| is_unprintable(c) && !"\n\t".contains(c), "?");
                    format!("# ({place})\n{text}")
                });
                print(&texts.collect::<Vec<_>>().join("\n"))
            }
        }
    }
}

fn basis(profile: &Profile) -> String {
    let is_users = profile
        .sources
        .last()
        .is_some_and(|source| source.path().is_some());
    let built_in = match &profile.spec.tested {
        _ if !Profile::is_built_in(&profile.name) => return "your own".into(),
        Some(version) => format!("run with version {}", show(version)),
        None if profile.spec.commands.is_empty() => "a base for other profiles".into(),
        None => "from documentation, not run".into(),
    };
    built_in + if is_users { "; extended by you" } else { "" }
}
