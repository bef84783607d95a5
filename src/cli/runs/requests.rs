//! `safebox requests` and `safebox answer`.

use serde_json::json;

use super::live::LiveRun;
use crate::cli::{Invocation, Status, output};
use crate::common::error::{Error, Result};
use crate::common::text::show;
use crate::control::Request;
use crate::questions::{Answer, Decision, Listing};

#[derive(clap::Args)]
pub struct List {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  safebox answer 1 run\n  safebox answer 2 always --directory")]
pub struct Reply {
    /// The question, as `safebox requests` numbers it
    id: u64,
    /// For how long to allow it
    answer: Answer,
    /// For a file: grant its whole directory
    #[arg(id = "whole_directory", long = "directory", alias = "dir")]
    directory: bool,
    /// For a read: grant staged writes too
    #[arg(long)]
    write: bool,
}

impl List {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let runs = LiveRun::nearest(invocation)?;
        let open = open_questions(&runs, invocation);
        if self.json {
            let entry = |(run, question): &(&LiveRun, Listing)| {
                let mut entry = json!(question);
                entry["run"] = json!(run.record.id);
                entry["project"] = json!(run.project.to_string_lossy());
                entry
            };
            return output::json("requests", open.iter().map(entry).collect());
        }
        let row = |(_, question): (_, Listing)| {
            let answers: Vec<_> = question
                .answers
                .iter()
                .map(|answer| answer.word())
                .collect();
            [
                question.id.to_string(),
                question.process,
                answers.join("/"),
                question.access,
                question.target,
            ]
        };
        let headings = ["ID", "PROCESS", "ANSWERS", "ACCESS", "TARGET"];
        output::table(headings, open.into_iter().map(row).collect(), || {
            invocation.ui.say("no open questions")
        })
    }
}

impl Reply {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let Self {
            id,
            answer,
            directory,
            write,
        } = self;
        if matches!(answer, Answer::Once | Answer::No) && (directory || write) {
            let cause = format!("`{}` cannot grant a directory or writes", answer.word());
            return Err(Error::usage(cause).hint("answer `run` or `always`"));
        }
        let runs = LiveRun::nearest(invocation)?;
        let mut open = open_questions(&runs, invocation);
        open.retain(|(_, question)| question.id == id);
        let (run, question) = match &open[..] {
            [only] => only,
            [] => {
                return Err(Error::new(format!("there is no open question {id}"))
                    .hint("`safebox requests` lists them"));
            }
            _ => {
                return Err(Error::new(format!("several boxes have a question {id}"))
                    .hint("choose one with `-C DIR` and `--box NAME`"));
            }
        };
        run.request(&Request::Answer {
            id,
            decision: Decision {
                answer,
                directory,
                writable: write,
            },
        })?;
        let Listing { access, target, .. } = question;
        invocation.ui.say(format!(
            "answered {} in {}: {access} {target}",
            answer.word(),
            show(&run.project)
        ));
        Ok(Status::Done)
    }
}

fn open_questions<'a>(runs: &'a [LiveRun], invocation: &Invocation) -> Vec<(&'a LiveRun, Listing)> {
    let mut open = Vec::new();
    for run in runs {
        match run.request(&Request::Questions) {
            Ok(response) => open.extend(
                response
                    .questions
                    .into_iter()
                    .map(|question| (run, question)),
            ),
            Err(error) => invocation.ui.warn_of(&error),
        }
    }
    open
}
