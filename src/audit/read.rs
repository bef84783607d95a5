//! Reading the log back, a run at a time.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::{fs, io};

use super::event::{Event, Record};
use super::{FORMAT, GENERATIONS, file_of};
use crate::common::dirs::Dirs;
use crate::common::error::{Context, Result};
use crate::common::report::Reporter;
use crate::common::text::{count, is_unprintable, show};

/// One run's records, in order.
pub struct RecordedRun(pub Vec<Record>);

/// Oldest first.
pub fn read(dirs: &Dirs, reporter: &dyn Reporter) -> Result<Vec<RecordedRun>> {
    let mut runs: Vec<RecordedRun> = Vec::new();
    let mut places = HashMap::new();
    for path in (0..GENERATIONS)
        .rev()
        .map(|generation| file_of(dirs, generation))
    {
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            other => other.with_context(|| format!("cannot read {}", show(&path)))?,
        };
        let mut unreadable = 0;
        for line in bytes
            .split(|&byte| byte == b'\n')
            .filter(|line| !line.is_empty())
        {
            let Some(record) = serde_json::from_slice(line)
                .ok()
                .filter(|it: &Record| it.version <= FORMAT)
            else {
                unreadable += 1;
                continue;
            };
            let place = *places
                .entry((record.run.clone(), record.pid))
                .or_insert(runs.len());
            match runs.get_mut(place) {
                Some(RecordedRun(records)) => records.push(record),
                None => runs.push(RecordedRun(vec![record])),
            }
        }
        if unreadable > 0 {
            reporter.warn(format!(
                "skipped {} of {}: damaged, or from a newer safebox",
                count(unreadable, "line"),
                show(&path)
            ));
        }
    }
    Ok(runs)
}

impl RecordedRun {
    pub fn id(&self) -> &str {
        self.0.first().map_or("", |record| &record.run)
    }

    /// Escaped, as in the log. `None` once the run's first record has been rotated away.
    pub fn project(&self) -> Option<&str> {
        match &self.0.first()?.event {
            Event::Start { project, .. } => Some(project),
            _ => None,
        }
    }
}

impl Display for RecordedRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let zone = jiff::tz::TimeZone::system();
        for (
            index,
            Record {
                time, run, event, ..
            },
        ) in self.0.iter().enumerate()
        {
            let time = zone.to_datetime(time.parse().unwrap_or_default());
            if index == 0 {
                writeln!(f, "run {} on {}", show(run), time.strftime("%F"))?;
            }
            for (label, text) in lines_of(event) {
                writeln!(
                    f,
                    "  {}  {label:<9} {}",
                    time.strftime("%T"),
                    text.replace(is_unprintable, "?")
                )?;
            }
        }
        Ok(())
    }
}

fn lines_of(event: &Event) -> Vec<(&'static str, String)> {
    vec![match event {
        Event::Start {
            project,
            box_name,
            command,
            policy,
        } => {
            let start = [
                ("project", format!("{project} (box {box_name})")),
                ("command", crate::common::text::command_line(command)),
            ];
            return start
                .into_iter()
                .chain(policy.rules.iter().map(|rule| ("rule", rule.clone())))
                .collect();
        }
        Event::Enforced { walls, network } => {
            let network = network.iter().map(|backend| format!("{backend} network"));
            let all: Vec<_> = walls.iter().cloned().chain(network).collect();
            ("enforced", all.join(", "))
        }
        Event::Connection { target } => ("connected", target.clone()),
        Event::SecretUsed { variable, target } => {
            ("secret", format!("{variable} sent to {target}"))
        }
        Event::Refusal {
            access,
            target,
            reason,
        } => ("refused", format!("{access} {target}: {reason}")),
        Event::Question {
            id,
            process,
            access,
            target,
        } => ("asked", format!("#{id}: may {process} {access} {target}?")),
        Event::Answer { id, answer, by } => ("answered", format!("#{id}: {answer} ({by})")),
        Event::Grant { access, target } => ("granted", format!("{access} {target}")),
        Event::Login { file, outcome } => ("login", format!("{file}: {outcome}")),
        Event::Step { id, label, .. } => ("step", format!("{id}: {label}")),
        Event::Dropped { count } => (
            "dropped",
            format!("{count} more, over the limit of log entries for one run"),
        ),
        Event::Exit { status } => ("exit", status.to_string()),
    }]
}
