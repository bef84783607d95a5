//! Finding text in the names and the diffs.

use crossterm::event::KeyCode;

use super::page::{Page, WRAPPED};
use crate::common::text::is_unprintable;

const LONGEST: usize = 200;

#[derive(Default)]
pub struct Search {
    pub text: String,
    /// Whether keys go to `text`.
    pub is_typing: bool,
    /// The item and the row of the last match.
    pub found: Option<(usize, usize)>,
}

impl Search {
    /// While it is, `n` and `N` lead to matches.
    pub fn is_active(&self) -> bool {
        !self.is_typing && !self.text.is_empty()
    }

    /// Returns whether the text is complete.
    pub fn type_key(&mut self, code: KeyCode) -> bool {
        match code {
            KeyCode::Enter => self.is_typing = false,
            KeyCode::Esc => *self = Self::default(),
            KeyCode::Backspace => self.is_typing = self.text.pop().is_some(),
            KeyCode::Char(c) if !is_unprintable(c) && self.text.len() < LONGEST => {
                self.text.push(c)
            }
            _ => {}
        }
        self.is_active()
    }

    /// The first row of each line that has the text. Case matters only if that has a capital.
    pub fn rows_in(&self, page: &Page) -> Vec<usize> {
        let ignores_case = !self.text.contains(char::is_uppercase);
        let mut lines: Vec<(usize, String)> = Vec::new();
        for (number, row) in page.rows.iter().enumerate() {
            let text: String = row.iter().map(|(text, _)| &**text).collect();
            match (text.strip_prefix(WRAPPED), lines.last_mut()) {
                (Some(rest), Some((_, line))) => line.push_str(rest),
                _ => lines.push((number, text)),
            }
        }
        let matches = |line: &str| match ignores_case {
            true => line.to_lowercase().contains(&self.text),
            false => line.contains(&self.text),
        };
        let found = lines.into_iter().filter(|(_, line)| matches(line));
        found.map(|(row, _)| row).collect()
    }
}
