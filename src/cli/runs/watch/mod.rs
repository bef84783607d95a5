//! `safebox watch`: the project's boxes on one screen.

mod draw;
mod overview;
mod screen;

use std::io::{IsTerminal, stdin, stdout};

use crate::changes;
use crate::cli::{Invocation, Status, output};
use crate::common::error::Result;

#[derive(clap::Args)]
#[command(after_help = "\
Keys: up and down choose a box; a attaches to its run; r reviews it; y, o, A and n answer its
question with run, once, always and no; q quits. Without a terminal, it prints the list once.")]
pub struct Arguments {
    /// Print the list once, as JSON
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        changes::gain_access();
        if !self.json && stdin().is_terminal() && stdout().is_terminal() {
            return screen::watch(invocation).map(|()| Status::Done);
        }
        let boxes = overview::Overview::take(&invocation.dirs, &invocation.cwd)?.boxes;
        if self.json {
            return output::json("boxes", boxes.iter().map(overview::BoxView::json).collect());
        }
        output::table(
            overview::HEADINGS,
            boxes.iter().map(overview::BoxView::cells).collect(),
            || invocation.ui.say("no boxes"),
        )
    }
}
