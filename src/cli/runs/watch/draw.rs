//! The list of boxes, with the chosen one in detail beneath or beside it.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Padding, Paragraph, Row, Table, TableState, Wrap};

use super::overview::{BoxView, HEADINGS, Overview};
use crate::common::clock;
use crate::common::text::{age, count, show};
use crate::questions::Answer;

pub const ANSWERS: [(char, &str, Answer); 4] = [
    ('y', "yes, for this run", Answer::Run),
    ('o', "once", Answer::Once),
    ('A', "always", Answer::Always),
    ('n', "no", Answer::No),
];
/// From this many columns, the detail stands beside the list.
const WIDE: u16 = 140;
const NAME_WIDTH: usize = 24;

pub struct State {
    pub overview: Overview,
    pub table: TableState,
    /// Takes the place of the list of keys, until the next key.
    pub message: String,
    has_color: bool,
}

impl State {
    pub fn new(overview: Overview, has_color: bool) -> Self {
        let asking = overview.boxes.iter().position(|it| it.question().is_some());
        let table = TableState::new().with_selected(asking.or(Some(0)));
        Self {
            overview,
            table,
            message: String::new(),
            has_color,
        }
    }

    pub fn chosen(&self) -> Option<&BoxView> {
        let boxes = &self.overview.boxes;
        boxes.get(self.table.selected()?).or(boxes.last())
    }

    /// The same box stays chosen, wherever it now stands.
    pub fn update(&mut self, overview: Overview) {
        let name = self.chosen().map(|it| &it.name);
        let position = overview.boxes.iter().position(|it| Some(&it.name) == name);
        self.table
            .select(position.or(self.table.selected()).or(Some(0)));
        self.overview = overview;
    }

    fn tint(&self, color: Color) -> Style {
        if self.has_color {
            Style::new().fg(color)
        } else {
            Style::new()
        }
    }
}

pub fn draw(frame: &mut Frame, state: &mut State) {
    let line = Constraint::Length(1);
    let [title, body, keys] =
        Layout::vertical([line, Constraint::Fill(1), line]).areas(frame.area());
    let boxes = &state.overview.boxes;
    let among = |wanted| boxes.iter().filter(|it| it.state() == wanted).count();
    let totals = format!(
        " {}, {} running, {} asking ",
        count(boxes.len(), "box"),
        among("running"),
        among("asking")
    );
    frame.render_widget(
        Line::from(format!(" {}", show(&state.overview.project)))
            .bold()
            .reversed(),
        title,
    );
    frame.render_widget(Line::from(totals).right_aligned(), title);
    let help = match &*state.message {
        "" => " ↑↓ choose   a attach   r review   q quit".dim(),
        message => format!(" {message}").bold(),
    };
    frame.render_widget(help, keys);
    let Some(chosen) = state.chosen() else {
        let text = "\n No boxes yet. Start a run with `safebox run --detach --box NAME -- CMD`.";
        return frame.render_widget(Paragraph::new(text), body);
    };

    let (layout, border) = match body.width {
        WIDE.. => (Layout::horizontal([Constraint::Fill(1); 2]), Borders::LEFT),
        _ => {
            let rows = (boxes.len() as u16).saturating_add(1).min(body.height / 2);
            (
                Layout::vertical([Constraint::Length(rows), Constraint::Fill(1)]),
                Borders::TOP,
            )
        }
    };
    let [list, detail] = layout.areas(body);
    let block = Block::new()
        .borders(border)
        .border_style(Style::new().dim())
        .padding(Padding::horizontal(1));
    let inner = block.inner(detail);
    frame.render_widget(block, detail);
    let (question, rest) = (question(chosen, state), describe(chosen, state));
    // A question is wrapped, since no part of what it would grant may be cut off.
    let rows = |line: &Line| {
        (line.width() as u16).div_ceil(inner.width.max(1))
            + u16::from(line.width() >= inner.width.into())
    };
    let needed = question.iter().map(|line| rows(line).max(1)).sum();
    let [top, bottom] =
        Layout::vertical([Constraint::Length(needed), Constraint::Fill(1)]).areas(inner);
    frame.render_widget(Paragraph::new(question).wrap(Wrap { trim: false }), top);
    frame.render_widget(Paragraph::new(fit(rest, bottom.height.into())), bottom);

    let row = |view: &BoxView| {
        let [name, word, changes, latest] = view.cells();
        let style = match view.state() {
            "asking" => state.tint(Color::Yellow).bold(),
            "running" => state.tint(Color::Green),
            "failed" => state.tint(Color::Red),
            _ => Style::new(),
        };
        Row::new([
            shorten(name).into(),
            Span::styled(word, style),
            changes.into(),
            latest.into(),
        ])
    };
    let longest = boxes
        .iter()
        .map(|it| it.name.as_str().len())
        .max()
        .unwrap_or(0)
        .clamp(3, NAME_WIDTH);
    let widths = [
        Constraint::Length(longest as u16),
        Constraint::Length(9),
        Constraint::Length(13),
        Constraint::Fill(1),
    ];
    let table = Table::new(boxes.iter().map(row), widths)
        .header(Row::new(HEADINGS).dim())
        .column_spacing(2)
        .highlight_symbol("> ")
        .row_highlight_style(Style::new().bold());
    frame.render_stateful_widget(table, list, &mut state.table);
}

/// Names that start alike mostly differ at the end.
fn shorten(mut name: String) -> String {
    if name.len() > NAME_WIDTH && name.is_ascii() {
        name.replace_range(NAME_WIDTH / 2 - 1..name.len() - NAME_WIDTH / 2, "…");
    }
    name
}

fn question(view: &BoxView, state: &State) -> Vec<Line<'static>> {
    let Some((_, question)) = view.question() else {
        return Vec::new();
    };
    let offered = ANSWERS.iter().filter(|it| question.answers.contains(&it.2));
    let asks = format!(
        "{} asks to {} {}",
        question.process, question.access, question.target
    );
    vec![
        Line::styled(asks, state.tint(Color::Yellow).bold()),
        format!("Allow {}?", question.grants).into(),
        offered
            .flat_map(|(key, meaning, _)| [key.to_string().bold(), format!(" {meaning}   ").into()])
            .collect(),
        Line::default(),
    ]
}

fn describe(view: &BoxView, state: &State) -> Vec<Line<'static>> {
    let labelled = |label: &str, style, text: String| {
        Line::from_iter([Span::styled(format!("{label:10}"), style), text.into()])
    };
    let (faint, mut lines) = (Style::new().dim(), Vec::new());
    if view.name.as_str().len() > NAME_WIDTH {
        lines.push(labelled("box", faint, view.name.to_string()));
    }
    for run in &view.runs {
        let (record, place) = (
            &run.live.record,
            if run.is_detached { ", detached" } else { "" },
        );
        let age = age(clock::since(record.started));
        lines.push(labelled(
            "run",
            faint,
            format!("{} ({age}{place}): {:.200}", record.id, record.command),
        ));
    }
    let ended = view.ended.iter();
    lines.extend(
        ended
            .filter(|it| view.runs.is_empty() || it.status != Some(0))
            .map(|run| {
                let ending =
                    (run.status).map_or("was killed".into(), |it| format!("exited with {it}"));
                labelled("ended run", faint, format!("{} {ending}", run.id))
            }),
    );
    lines.extend(
        view.last_step
            .clone()
            .map(|step| labelled("last step", faint, step)),
    );
    match &view.changes {
        Ok(changes) => lines.extend(changes.iter().map(|line| {
            let color = match line.label {
                "added" => Color::Green,
                "deleted" => Color::Red,
                _ => Color::Yellow,
            };
            let held = if line.is_held { "  (held)" } else { "" };
            labelled(
                line.label,
                state.tint(color),
                format!("{}{held}", line.name),
            )
        })),
        Err(error) => lines.push(error.message.clone().into()),
    }
    lines
}

fn fit(mut lines: Vec<Line<'static>>, rows: usize) -> Vec<Line<'static>> {
    if lines.len() > rows {
        let hidden = lines.drain(rows.saturating_sub(1)..).count();
        lines.push(format!("and {hidden} more: r reviews them").dim().into());
    }
    lines
}
