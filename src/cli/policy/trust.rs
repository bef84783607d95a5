//! `safebox trust`.

use crate::cli::Invocation;
use crate::common::error::{Error, Result};
use crate::common::text::show;
use crate::policy::trust::{self, PROJECT_FILE, ProjectFile};
use crate::policy::view::View;

#[derive(clap::Args)]
pub struct Arguments {
    /// Stop trusting the file
    #[arg(long)]
    revoke: bool,
}

impl Arguments {
    pub fn run(self, invocation: &Invocation) -> Result<()> {
        let Invocation { ui, dirs, .. } = invocation;
        let project = super::project_of(invocation)?;
        if self.revoke {
            let mut revoked = Vec::new();
            for file in project
                .ancestors()
                .map(|directory| directory.join(PROJECT_FILE))
            {
                if trust::revoke(dirs, &file)? {
                    revoked.push(format!("{} is no longer trusted", show(file)));
                }
            }
            ui.say(if revoked.is_empty() {
                "nothing here was trusted".into()
            } else {
                revoked.join("\n")
            });
            return Ok(());
        }
        let files = ProjectFile::all_of(&mut View::new(dirs, &project))?;
        if files.is_empty() {
            return Err(
                Error::new(format!("there is no {PROJECT_FILE} in {}", show(&project)))
                    .hint("`safebox init` writes one"),
            );
        }
        for file in files {
            file.record_trust(dirs)?;
            ui.say(format!(
                "trusted {} (blake3 {})",
                show(&file.path),
                &file.blake3[..16]
            ));
            let settings = file.rules.iter().map(|rule| &rule.setting);
            for setting in settings.filter(|setting| !setting.only_restricts()) {
                let (key, value) = setting.describe(&dirs.home);
                ui.say(format!("  {key} {value}"));
            }
        }
        Ok(())
    }
}
