//! What an agent is told through its hooks: a few lines, each once.

use crate::audit::Event;
use crate::changes::steps::{Delta, Log, Rewound, spell_in};
use crate::common::text::{count, quote};
use crate::git::layout::in_git_dir;

const MASS_DELETION: usize = 10;
const MOST_LINES: usize = 6;

#[derive(Default)]
pub struct Notices(Vec<String>);

impl Notices {
    /// For the step that was just made.
    pub fn note_step(&mut self, log: &Log) {
        let mut steps = log.steps.iter().rev().filter(|step| step.label.is_some());
        let Some(step) = steps.next() else { return };
        let is_deleted =
            |delta: &&Delta| delta.deletes_file() && !in_git_dir("".as_ref(), &delta.path);
        if let deleted @ MASS_DELETION.. = step.deltas.iter().filter(is_deleted).count() {
            self.add(format!(
                "That deleted {}. If this was not meant, `safebox rewind {}` brings them back.",
                count(deleted, "file"),
                spell_in(&log.directory, steps.next().map_or(0, |earlier| earlier.id))
            ));
        }
    }

    pub fn note_rewind(&mut self, rewound: &Rewound) {
        let git = if rewound.summary.has_git_state {
            " and git's state"
        } else {
            ""
        };
        self.add(format!(
            "The user rewound the project to step {}, which changed {}{git}. Read files again before \
             you edit them; `safebox log` lists the steps.",
            rewound.to,
            count(rewound.summary.files, "file")
        ));
    }

    pub fn note_refusal(&mut self, event: &Event) {
        let Event::Refusal { access, target, .. } = event else {
            return;
        };
        let flag = match access.as_str() {
            "connect" | "resolve" => " --host",
            "read" => " --read",
            "write" => "",
            "listen" => " --publish",
            _ => return self.add(format!("The sandbox refused to {access} {target}.")),
        };
        self.add(format!(
            "The sandbox refused to {access} {target}. Do not work around it: the user can grant it \
             from another terminal with `safebox allow{flag} {}`.",
            quote(target)
        ));
    }

    fn add(&mut self, line: String) {
        if !self.0.contains(&line) {
            self.0
                .drain(..(self.0.len() + 1).saturating_sub(MOST_LINES));
            self.0.push(line);
        }
    }

    pub fn take(&mut self) -> String {
        self.0
            .drain(..)
            .map(|line| format!("[safebox] {line}\n"))
            .collect()
    }
}
