//! `safebox init`.

use std::fs::File;
use std::io::{self, Write};

use crate::cli::Invocation;
use crate::common::error::{Context, Error, Result};
use crate::common::text::{count, show};
use crate::policy::starter;
use crate::policy::trust::PROJECT_FILE;
use crate::policy::view::View;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print the file instead of writing it
    #[arg(long)]
    print: bool,
}

impl Arguments {
    pub fn run(self, invocation: &Invocation) -> Result<()> {
        let Invocation { ui, dirs, .. } = invocation;
        let project = super::project_of(invocation)?;
        View::new(dirs, &project).stage_project()?;
        let starter = starter::propose(dirs, &project);
        if self.print {
            return super::print(&starter.text);
        }
        let path = project.join(PROJECT_FILE);
        match File::create_new(&path).and_then(|mut file| file.write_all(starter.text.as_bytes())) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                return Err(Error::new(format!("{} exists already", show(&path)))
                    .hint("`safebox init --print` shows what a new one would hold"));
            }
            other => other.with_context(|| format!("cannot write {}", show(&path)))?,
        }
        if starter.hosts == 0 {
            ui.say(format!("wrote {}", show(&path)));
        } else {
            ui.say(format!(
                "wrote {}, proposing {}",
                show(&path),
                count(starter.hosts, "host")
            ));
            ui.hint("read it, then run `safebox trust`");
        }
        Ok(())
    }
}
