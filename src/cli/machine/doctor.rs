//! `safebox doctor`.

use std::fmt::Write;

use serde_json::json;

use super::print;
use crate::cli::doctor::{self, Check};
use crate::cli::{Invocation, Status, isolation};
use crate::common::error::Result;
use crate::common::machine::{Surroundings, kernel_release};
use crate::policy::Isolation;
use anstyle::{AnsiColor, Style};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    /// Print the AppArmor profile that Ubuntu 24.04 and later need, and try nothing
    #[arg(long, conflicts_with = "json")]
    apparmor_profile: bool,
}

const EXAMPLES: &str = "\
Examples:
  safebox doctor
  safebox doctor --json | jq '.checks[] | select(.status != \"ok\")'

The exit status is 0 if runs can start here with no flag, and 1 if they cannot.";

impl Arguments {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        if self.apparmor_profile {
            return print(doctor::APPARMOR_PROFILE);
        }
        let checks = doctor::examine(&invocation.dirs, &invocation.cwd);
        let isolations = doctor::isolations(&checks);
        let (can_run, verdict) = match isolations[..] {
            [] => (false, "safebox cannot run here yet."),
            [Isolation::Landlock] if isolation::has_consent(&invocation.dirs) => (
                true,
                "safebox runs here without namespaces, as you have agreed.",
            ),
            [Isolation::Landlock] => (
                false,
                "safebox cannot run here yet with namespaces; it can with `--isolation landlock`.",
            ),
            _ => (true, "safebox can run here."),
        };
        print(if self.json {
            let report = json!({
                "version": 1,
                "ok": can_run,
                "isolation": Vec::from_iter(isolations.iter().map(<&str>::from)),
                "kernel": kernel_release(),
                "surroundings": Surroundings::find(),
                "checks": checks,
            });
            format!("{report:#}\n")
        } else {
            let table = table(&checks, invocation.ui.uses_color(&std::io::stdout()));
            format!("{table}\n{verdict}\n")
        })?;
        Ok(Status::Exit(u8::from(!can_run)))
    }
}

fn table(checks: &[Check], color: bool) -> String {
    let mut text = format!(
        "safebox {} on Linux {}\n\n",
        env!("CARGO_PKG_VERSION"),
        kernel_release()
    );
    for (index, check) in checks.iter().enumerate() {
        let (word, style) = match check.status {
            doctor::Status::Ok => ("ok", AnsiColor::Green.on_default()),
            doctor::Status::Limited => ("limited", AnsiColor::Yellow.on_default()),
            doctor::Status::Failed => ("FAILED", AnsiColor::Red.on_default().bold()),
            doctor::Status::Skipped => ("skipped", Style::new().dimmed()),
        };
        let style = if color { style } else { Style::new() };
        let _ = writeln!(
            text,
            "{style}{word:8}{style:#} {:17} {}",
            check.name, check.detail
        );
        let mut add = |label: &str, lines: &str| {
            let _ = writeln!(text, "  {label}: {}", lines.replace('\n', "\n      "));
        };
        check.lost.iter().for_each(|lost| add("lost", lost));
        match checks[..index].iter().find(|it| it.cure == check.cure) {
            Some(earlier) if !check.cure.is_empty() => {
                add("cure", &format!("as for {}", earlier.name))
            }
            _ => check.cure.iter().for_each(|cure| add("cure", cure)),
        }
    }
    text
}
