//! `safebox allow`.

use std::path::{Path, PathBuf};

use super::live::{LiveRun, none_is_live};
use crate::changes;
use crate::cli::{Invocation, Status};
use crate::common::error::{Error, Result};
use crate::common::text::show;
use crate::control::Request;
use crate::overlay::StagedBox;
use crate::wire::rules::{HostRule, Publish};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = clap::ArgGroup::new("grant").required(true).multiple(true))]
pub struct Arguments {
    /// Read and write here, staged in the box like the project
    #[arg(value_name = "PATH", group = "grant")]
    staged: Vec<PathBuf>,
    /// Read here
    #[arg(long, value_name = "PATH", group = "grant")]
    read: Vec<PathBuf>,
    /// Connect to this host
    #[arg(long, value_name = "HOST[:PORT]", group = "grant")]
    host: Vec<HostRule>,
    /// Serve a port of the run on this machine's loopback
    #[arg(long, value_name = "[HOSTPORT:]PORT", group = "grant")]
    publish: Vec<Publish>,
    /// The run, as `safebox ps` names it [default: those of this box]
    #[arg(long, value_name = "RUN")]
    run: Option<String>,
}

const EXAMPLES: &str = "\
Examples:
  safebox allow ../library
  safebox allow --read ~/notes --host docs.example.com";

impl Arguments {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let runs = match &self.run {
            Some(id) => vec![LiveRun::with_id(invocation, id)?],
            None => LiveRun::nearest(invocation)?,
        };
        let first = runs.first().ok_or_else(none_is_live)?;
        if runs
            .iter()
            .any(|run| (&run.project, &run.box_name) != (&first.project, &first.box_name))
        {
            return Err(Error::new("runs are going on in several boxes")
                .hint("choose one with `--run RUN`; `safebox ps` lists them"));
        }
        let path = |writable, verb| {
            move |path: &PathBuf| {
                let path = invocation.cwd.join(path);
                (
                    format!(
                        "{verb} {}",
                        show(crate::common::dirs::resolve_existing(&path))
                    ),
                    Request::AllowPath { path, writable },
                )
            }
        };
        let grants = (self
            .staged
            .iter()
            .map(path(true, "read and stage changes to")))
        .chain(self.read.iter().map(path(false, "read")))
        .chain(self.host.iter().map(|rule| {
            (
                format!("connect to {rule}"),
                Request::AllowHost(rule.to_string()),
            )
        }))
        .chain(self.publish.iter().map(|port| {
            (
                format!("serve port {port}"),
                Request::Publish(port.to_string()),
            )
        }));
        for (what, request) in grants {
            // A port of the host can be only one run's.
            let takers = if matches!(request, Request::Publish(_)) {
                &runs[runs.len() - 1..]
            } else {
                &runs[..]
            };
            for run in takers {
                let had_already = run.request(&request)?.had_already;
                if had_already && let Request::AllowPath { path, .. } = &request {
                    require_existing(path, run, invocation)?;
                }
                let may = if had_already {
                    "can already"
                } else {
                    "may now"
                };
                invocation.ui.say(format!(
                    "run {} in {} {may} {what}",
                    run.record.id,
                    show(&run.project)
                ));
            }
        }
        Ok(Status::Done)
    }
}

/// Any name within a grant is covered by it, so a mistyped one would pass for done.
fn require_existing(path: &Path, run: &LiveRun, invocation: &Invocation) -> Result<()> {
    let path = changes::locate(&run.project, &invocation.cwd, path);
    let is_in_box = |staged: StagedBox| matches!(changes::read_file(&staged, &path), Ok(Some(_)));
    if path.symlink_metadata().is_ok()
        || StagedBox::open(&invocation.dirs, &run.project, &run.box_name)?.is_some_and(is_in_box)
    {
        return Ok(());
    }
    Err(Error::new(format!(
        "cannot grant {}: it does not exist",
        show(&path)
    )))
}
