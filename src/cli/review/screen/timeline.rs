//! The box's steps above what each changed, to walk through and to rewind to.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::{Block, Borders, Paragraph};

use super::draw::look;
use super::page::Page;
use super::session::{Ending, Session};
use crate::changes::ChangePlan;
use crate::cli::review::canvas::Style;
use crate::cli::review::outline::Scope;
use crate::common::error::{OrLog, Result};

/// `safebox show` has the rest.
const MOST_ROWS: usize = 5000;
const KEYS: &str = " j k step  PgDn PgUp scroll  r rewind to it  Esc back";

pub trait History {
    /// Each step's number, and a line about it. Newest first.
    fn steps(&self) -> Result<Vec<(u64, String)>>;
    fn changes(&self, step: u64) -> Result<ChangePlan>;
}

pub struct Timeline<'a> {
    history: &'a dyn History,
    steps: Vec<(u64, String)>,
    position: usize,
    /// The current step's changes, and the width that they were laid out for.
    rows: Option<(Vec<Line<'static>>, u16)>,
    top: usize,
    height: usize,
    is_asking: bool,
}

impl<'a> Timeline<'a> {
    /// `None` if there is no step.
    pub fn of(history: &'a dyn History) -> Option<Self> {
        Some(Self {
            steps: history
                .steps()
                .or_log("the timeline has no steps")
                .filter(|steps| !steps.is_empty())?,
            history,
            position: 0,
            rows: None,
            top: 0,
            height: 1,
            is_asking: false,
        })
    }

    /// `Ending::Timeline` leads back to the review.
    pub fn press(&mut self, key: KeyEvent) -> Option<Ending> {
        use KeyCode::*;

        let was_asking = std::mem::take(&mut self.is_asking);
        match key.code {
            Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => {
                return Some(Ending::Quit);
            }
            Char('y') if was_asking => return Some(Ending::Rewind(self.steps[self.position].0)),
            _ if was_asking => {}
            Esc | Char('q' | 't') => return Some(Ending::Timeline),
            Char('r') => self.is_asking = true,
            Down | Char('j') => self.go_to(self.position + 1),
            Up | Char('k') => self.go_to(self.position.saturating_sub(1)),
            Home | Char('g') => self.go_to(0),
            End | Char('G') => self.go_to(usize::MAX),
            PageDown | Char(' ') => self.top += self.height,
            PageUp => self.top = self.top.saturating_sub(self.height),
            _ => {}
        }
        None
    }

    fn go_to(&mut self, position: usize) {
        (self.position, self.rows, self.top) = (position.min(self.steps.len() - 1), None, 0);
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        let listed = self
            .steps
            .len()
            .min(usize::from(frame.area().height) / 3)
            .max(1);
        let heights = [1, listed as u16 + 1].map(Constraint::Length);
        let heights = heights
            .into_iter()
            .chain([Constraint::Fill(1), Constraint::Length(1)]);
        let [title, list, body, keys] = Layout::vertical(heights).areas(frame.area());
        frame.render_widget(
            Span::styled(" safebox steps ", look(Style::Bold).reversed()),
            title,
        );

        let steps = self
            .steps
            .iter()
            .enumerate()
            .skip((self.position + 1).saturating_sub(listed));
        let lines =
            steps
                .take(listed)
                .map(|(position, (id, line))| match position == self.position {
                    true => {
                        Line::styled(format!(">{id:>4}  {line}"), look(Style::Plain).reversed())
                    }
                    false => Line::raw(format!(" {id:>4}  {line}")),
                });
        let divider = Block::new()
            .borders(Borders::BOTTOM)
            .border_style(look(Style::Faint));
        frame.render_widget(Paragraph::new(Text::from_iter(lines)).block(divider), list);

        let id = self.steps[self.position].0;
        self.rows.take_if(|(_, width)| *width != body.width);
        let (rows, _) = self
            .rows
            .get_or_insert_with(|| match self.history.changes(id) {
                Ok(plan) => (lay_out(&plan, body.width.into()), body.width),
                Err(error) => (vec![Line::raw(error.message)], body.width),
            });
        self.height = body.height.into();
        self.top = self.top.min(rows.len().saturating_sub(self.height));
        frame.render_widget(
            Text::from_iter(rows.iter().skip(self.top).take(self.height).cloned()),
            body,
        );

        let question = format!(
            " Rewind the box to just after step {id}, and leave the review?  y yes  Esc no"
        );
        let line = match self.is_asking {
            true => Line::styled(question, look(Style::Attention)),
            false => Line::styled(KEYS, look(Style::Faint)),
        };
        frame.render_widget(line, keys);
    }
}

fn lay_out(plan: &ChangePlan, width: usize) -> Vec<Line<'static>> {
    if plan.changes.is_empty() {
        return vec![Line::styled(
            "no file's contents changed",
            look(Style::Faint),
        )];
    }
    let (mut session, mut rows) = (Session::new(plan, &Scope::default(), false), Vec::new());
    for position in 0..session.decisions.items.len() {
        if rows.len() > MOST_ROWS {
            rows.push(Line::styled(
                "`safebox show` has the rest",
                look(Style::Faint),
            ));
            break;
        }
        (session.position, session.page) = (position, Page::default());
        session.fit(width, 1);
        rows.extend(session.page.rows.iter().take(MOST_ROWS).map(|row| {
            Line::from_iter(
                row.iter()
                    .map(|(text, style)| Span::styled(text.to_string(), look(*style))),
            )
        }));
        rows.push(Line::default());
    }
    rows
}
