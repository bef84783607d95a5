//! A question on the user's screen, and the line that answers it.

use std::time::{Duration, Instant};

use unicode_width::UnicodeWidthChar;

use crate::common::text::{count, show};
use crate::questions::{Answer, Decision, Question, Subject};

const BOLD: anstyle::Style = anstyle::Style::new().bold();
const INVERTED: anstyle::Style = anstyle::Style::new().invert();
/// Keys count only after a pause this long, so that none meant for the run answers.
const QUIET: Duration = Duration::from_millis(500);
const LONGEST_LINE: usize = 16;
const MARGIN: usize = 2;

#[derive(Clone, Copy)]
pub enum Choice {
    Decide(Decision),
    NoToAll,
}

pub struct Prompt {
    pub question: Question,
    line: String,
    /// `None` once there has been a pause.
    deaf_until: Option<Instant>,
    /// What the last drawing was made from.
    drawn: Option<((usize, usize), usize, String)>,
}

impl Prompt {
    pub fn new(question: Question) -> Self {
        Self {
            question,
            line: String::new(),
            deaf_until: Some(Instant::now() + QUIET),
            drawn: None,
        }
    }

    pub fn press(&mut self, keys: &[u8]) -> Option<Choice> {
        // Mouse reports, pastes, and the terminal's replies to what the run asked it.
        if keys.len() > 1 && keys.contains(&0x1b) {
            return None;
        }
        self.deaf_until = self
            .deaf_until
            .filter(|until| Instant::now() < *until)
            .map(|_| Instant::now() + QUIET);
        for &key in keys.iter().filter(|_| self.deaf_until.is_none()) {
            match key {
                0x03 | 0x1b => return Some(Choice::Decide(Answer::No.into())),
                0x08 | 0x7f => self.line.truncate(self.line.len().saturating_sub(1)),
                b'\r' | b'\n' => {
                    let line = std::mem::take(&mut self.line);
                    let options = self.options().into_iter();
                    return options
                        .into_iter()
                        .find(|(words, ..)| words.contains(&line.trim()))
                        .map(|(.., choice)| choice);
                }
                b' '..=b'~' if self.line.len() < LONGEST_LINE => self.line.push(key.into()),
                _ => {}
            }
        }
        None
    }

    /// Nothing, if the screen is up to date.
    pub fn redraw(&mut self, size: (usize, usize), others_waiting: usize) -> String {
        let state = Some((size, others_waiting, self.line.clone()));
        if std::mem::replace(&mut self.drawn, state) == self.drawn {
            return String::new();
        }
        self.draw(size, others_waiting)
    }

    /// The whole screen, drawn by position so that nothing scrolls.
    fn draw(&self, (rows, columns): (usize, usize), others_waiting: usize) -> String {
        let Question {
            process, subject, ..
        } = &self.question;
        let width = columns.saturating_sub(2 * MARGIN).max(8);
        let options = self.options();
        let room = (rows.saturating_sub(options.len() + 8) / 2).max(1);
        let waiting = if others_waiting > 0 {
            format!(" ({} waiting)", count(others_waiting, "other"))
        } else {
            String::new()
        };

        let mut lines = vec![
            format!("{INVERTED} safebox asks{waiting} {INVERTED:#}"),
            String::new(),
        ];
        lines.extend(
            wrap(&format!("{process} {}", subject.wish()), width, room)
                .iter()
                .map(|line| format!("{BOLD}{line}{BOLD:#}")),
        );
        lines.extend(wrap(&format!("Allow {}?", subject.grant()), width, room));
        lines.push(String::new());
        for (words, meaning, _) in options {
            lines.push(format!(
                "{BOLD}{}{BOLD:#}  {}",
                words[0],
                wrap(&meaning, width - 3, 1).concat()
            ));
        }
        lines.push(String::new());
        lines.push(format!(
            "Type a letter and Enter (no after {} s): {}",
            self.question.time_left().as_secs(),
            self.line
        ));

        let top = rows.saturating_sub(lines.len()) / 3;
        let placed = lines
            .iter()
            .zip(top + 1..)
            .map(|(line, row)| format!("\x1b[{row};{}H{line}", MARGIN + 1));
        format!("\x1b[2J{}\x1b[?25h", placed.collect::<String>())
    }

    fn options(&self) -> Vec<(&'static [&'static str], String, Choice)> {
        let subject = &self.question.subject;
        let for_the_run = |directory, writable| {
            Choice::Decide(Decision {
                answer: Answer::Run,
                directory,
                writable,
            })
        };
        let mut options = Vec::new();
        for &answer in subject.answers() {
            let (words, meaning): (&[&str], _) = match answer {
                Answer::Once => (&["o", "once"], "once"),
                Answer::Run => (&["y", "yes", "r", "run"], "yes, for this run"),
                Answer::Always => (&["a", "always"], "always, in this project"),
                Answer::No => (&["n", "no"], "no"),
            };
            options.push((words, meaning.into(), Choice::Decide(answer.into())));
        }
        if let Subject::File { path, access } = subject {
            let directory = show(
                path.parent()
                    .filter(|_| access.is_of_a_file())
                    .unwrap_or(path),
            );
            if access.is_of_a_file() {
                options.push((
                    &["d"],
                    format!("for this run, its whole directory: {directory}"),
                    for_the_run(true, false),
                ));
            }
            if !access.writes() {
                options.push((
                    &["w"],
                    format!("for this run, staged writes too in {directory}"),
                    for_the_run(true, true),
                ));
            }
        }
        options.push((
            &["x"],
            "no to all, now and for the rest of the run".into(),
            Choice::NoToAll,
        ));
        options
    }
}

/// At most `most` lines. What does not fit is cut from the middle, since both ends of a path matter.
fn wrap(text: &str, width: usize, most: usize) -> Vec<String> {
    let cells = |c: &char| c.width().unwrap_or(1).max(1);
    let mut chars: Vec<char> = text.chars().collect();
    // A wide character can leave the last cell of each line empty.
    let room = (width - 1) * most;
    if chars.iter().map(cells).sum::<usize>() > room {
        let fitting = |from: &mut dyn Iterator<Item = &char>| {
            from.scan(0, |used, c| {
                *used += cells(c);
                Some(*used)
            })
            .take_while(|used| *used <= (room - 1) / 2)
            .count()
        };
        let (head, tail) = (fitting(&mut chars.iter()), fitting(&mut chars.iter().rev()));
        chars.splice(head..chars.len() - tail, ['…']);
    }
    let (mut lines, mut line, mut used) = (Vec::new(), String::new(), 0);
    for c in chars {
        if used + cells(&c) > width {
            lines.push(std::mem::take(&mut line));
            used = 0;
        }
        used += cells(&c);
        line.push(c);
    }
    lines.push(line);
    lines
}
