//! Putting a session on the screen.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style as Look};
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::{Block, Borders, Clear, Padding, Paragraph};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::decision::Fate;
use super::session::{Dialog, Focus, Session};
use crate::changes::Take;
use crate::cli::review::canvas::Style;
use crate::cli::review::describe::{label, stands_out};
use crate::cli::review::outline::Item;
use crate::cli::review::stat::letter;
use crate::common::text::count;

/// On a narrower screen the diff takes the whole width while it has the focus.
const ROOMY: u16 = 110;
const GUTTER: usize = 2;
const MAX_TITLE: usize = 50;
const ROW_PREFIX: usize = ">[x] M ".len();
const HELP: &str = "\
j k, arrows     next and previous file, or hunk
Enter, Tab      into the diff (Esc or Tab leads back)
] [             next and previous file, from anywhere
PgDn PgUp       scroll the diff;  g G: start, end
Space           keep or drop this file or hunk
y n             keep, or drop, and move on
Y N             keep, or drop, everything
s               split this hunk
a               accept something that the host would run
b h m           settle a conflict: box, host or markers
/               search names and diffs;  n N: next, previous
u               next file that you have not read (marked •)
o               open a folded directory
t               the timeline: walk through the steps, and rewind
c               commit what is kept
q               quit, and change nothing";

pub fn draw(frame: &mut Frame, session: &mut Session) {
    let width = frame.area().width;
    let has_list = session.focus == Focus::List || width >= ROOMY;
    let heights = [
        Constraint::Length(1 + session.warnings.len() as u16),
        Constraint::Fill(1),
        Constraint::Length(1),
    ];
    let [top, body, bottom] = Layout::vertical(heights).areas(frame.area());
    let wanted = u16::try_from(ROW_PREFIX + session.name_width + " •│".width()).unwrap_or(u16::MAX);
    let list_width = if has_list {
        wanted.min(width / 8 * 3)
    } else {
        0
    };
    let [left, right] =
        Layout::horizontal([Constraint::Length(list_width), Constraint::Fill(1)]).areas(body);
    session.fit(
        usize::from(right.width).saturating_sub(GUTTER),
        body.height.into(),
    );

    frame.render_widget(Text::from(heading(session, has_list)), top);
    let divider = Block::new()
        .borders(Borders::RIGHT)
        .border_style(look(Style::Faint));
    let list = list(session, divider.inner(left));
    frame.render_widget(Paragraph::new(list).block(divider), left);
    frame.render_widget(page(session, right), right);
    draw_keys(frame, session, bottom);
    match session.dialog {
        Some(Dialog::Help) => draw_dialog(frame, " Keys ", HELP.into()),
        Some(Dialog::Commit) => draw_dialog(frame, " Commit ", commit_question(session)),
        Some(Dialog::Quit) => draw_dialog(frame, " Quit ", quit_question(session)),
        None => {}
    }
}

pub fn remove_color(frame: &mut Frame) {
    (frame.buffer_mut().content.iter_mut()).for_each(|cell| cell.fg = Color::Reset);
}

pub fn look(style: Style) -> Look {
    let plain = Look::new();
    match style {
        Style::Plain => plain,
        Style::Bold => plain.bold(),
        Style::Faint => plain.dim(),
        Style::Added => plain.green(),
        Style::Removed => plain.red(),
        Style::AddedWord => plain.green().reversed(),
        Style::RemovedWord => plain.red().reversed(),
        Style::Modified => plain.yellow(),
        Style::Place => plain.cyan(),
        Style::Escape => plain.magenta().reversed(),
        Style::Attention => plain.yellow().bold(),
        Style::Alarm => plain.red().bold(),
    }
}

fn heading(session: &Session, has_list: bool) -> Vec<Line<'static>> {
    let subject = if has_list {
        tally(session)
    } else {
        tail(
            session
                .describer
                .name(&session.decisions.items[session.position]),
            MAX_TITLE,
        )
    };
    let place = format!("{}/{}", session.position + 1, session.decisions.items.len());
    let live = if session.describer.plan.live {
        "  (a run is going on)"
    } else {
        ""
    };
    let unread = match session.decisions.unread() {
        0 => "  all read".to_owned(),
        number => format!("  {number} unread"),
    };
    let title = Line::from(vec![
        Span::styled(" safebox review ", Look::new().bold().reversed()),
        Span::raw(format!(" {place}  {subject}")),
        Span::styled(unread, look(Style::Faint)),
        Span::styled(live, look(Style::Attention)),
    ]);
    let warning = |text: &String| Line::styled(format!(" warning: {text}"), look(Style::Alarm));
    std::iter::once(title)
        .chain(session.warnings.iter().map(warning))
        .collect()
}

fn tally(session: &Session) -> String {
    let numbers =
        session
            .decisions
            .tally()
            .into_iter()
            .zip(["kept", "kept in part", "dropped", "held"]);
    let parts = numbers
        .filter(|(number, _)| *number > 0)
        .map(|(number, fate)| format!("{number} {fate}"));
    parts.collect::<Vec<_>>().join(", ")
}

fn checkbox(session: &Session, position: usize) -> Span<'static> {
    let (mark, style) = match (
        session.decisions.fate(position),
        session.decisions.made[position].take,
    ) {
        (Fate::Held, _) => ("[!]", Style::Alarm),
        (Fate::Dropped, _) => ("[ ]", Style::Faint),
        (Fate::InPart, _) => ("[~]", Style::Modified),
        (Fate::Kept, Some(Take::Box)) => ("[b]", Style::Added),
        (Fate::Kept, Some(Take::Host)) => ("[h]", Style::Added),
        (Fate::Kept, Some(Take::Markers)) => ("[m]", Style::Added),
        (Fate::Kept, None) => ("[x]", Style::Added),
    };
    Span::styled(mark, look(style))
}

fn list(session: &Session, area: Rect) -> Text<'static> {
    let plan = session.describer.plan;
    let items = session.decisions.items.iter().enumerate();
    let row = |(position, item): (usize, &Item)| {
        let change = item.change(plan);
        let kind = match item {
            Item::Change(index) => letter(plan.changes[*index].kind),
            Item::Added { .. } => "A",
            Item::Ignored { .. } => "i",
            Item::Git { .. } => "g",
        };
        let style = match session.decisions.fate(position) {
            Fate::Dropped => Style::Faint,
            _ if change.is_some_and(stands_out) => Style::Attention,
            _ => Style::Plain,
        };
        let is_current = position == session.position;
        let is_focused = is_current && session.focus == Focus::List;
        let room = usize::from(area.width).saturating_sub(ROW_PREFIX + " •".width());
        let is_read = session.decisions.made[position].is_read;
        Line::from(vec![
            Span::raw(if is_current { ">" } else { " " }),
            checkbox(session, position),
            Span::styled(format!(" {kind} "), look(label(plan, item).1)),
            Span::styled(
                tail(session.describer.name(item), room),
                if is_focused {
                    look(style).reversed()
                } else {
                    look(style)
                },
            ),
            Span::styled(if is_read { "" } else { " •" }, look(Style::Place)),
        ])
    };
    items
        .skip(session.list_top)
        .take(area.height.into())
        .map(row)
        .collect()
}

/// As much of the end of a name as fits. The page beside the list has all of it.
fn tail(name: String, room: usize) -> String {
    if name.width() <= room {
        return name;
    }
    let mut used = 1;
    let fitting = name.char_indices().rev().take_while(|(_, c)| {
        used += c.width().unwrap_or(0);
        used <= room
    });
    format!(
        "…{}",
        fitting.last().map_or("", |(start, _)| &name[start..])
    )
}

fn page<'a>(session: &'a Session, area: Rect) -> Text<'a> {
    let sections = &session.page.sections;
    let rows = session.page.rows.iter().enumerate();
    let lines = rows
        .skip(session.page_top)
        .take(area.height.into())
        .map(|(number, row)| {
            let place = sections.partition_point(|section| section.rows.end <= number);
            let section = sections
                .get(place)
                .filter(|section| section.rows.contains(&number));
            let is_kept =
                section.is_none_or(|section| session.decision().keeps_edit(section.edits.start));
            let is_current =
                section.is_some() && place == session.section && session.focus == Focus::Diff;
            let mut spans = vec![
                Span::styled(if is_current { "▌" } else { " " }, look(Style::Place)),
                match section.filter(|section| section.rows.start == number) {
                    Some(_) if is_kept => Span::styled("✓", look(Style::Added)),
                    Some(_) => Span::styled("✗", look(Style::Alarm)),
                    None => Span::raw(" "),
                },
            ];
            let is_match = session.search.found == Some((session.position, number));
            let shade = |style| match look(if is_kept { style } else { Style::Faint }) {
                plain if is_match => plain.reversed(),
                plain => plain,
            };
            spans.extend(
                row.iter()
                    .map(|(text, style)| Span::styled(text, shade(*style))),
            );
            Line::from(spans)
        });
    lines.collect()
}

fn draw_keys(frame: &mut Frame, session: &Session, area: Rect) {
    let keys = match session.focus {
        _ if session.conflict().is_some() && session.decision().take.is_none() => {
            "b box  h host  m markers  Space drop"
        }
        _ if session.runs_on_host() && !session.decision().is_accepted => "a accept  Space drop",
        Focus::List if session.is_at_fold() => "Space keep/drop  o open  / find",
        Focus::List => "Space keep/drop  Enter hunks  / find",
        Focus::Diff => "Space keep/drop  s split  Esc files",
    };
    let search = &session.search;
    let line = match session.notice {
        _ if search.is_typing => Line::raw(format!(" /{}▏", search.text)),
        None if search.is_active() => Line::styled(
            format!(" /{}  n next  N previous  Esc end the search", search.text),
            look(Style::Faint),
        ),
        Some(notice) => Line::styled(format!(" {notice}"), look(Style::Attention)),
        None => Line::styled(
            format!(" {keys}  c commit  q quit  ? help"),
            look(Style::Faint),
        ),
    };
    frame.render_widget(line, area);
    if let (None, below @ 1..) = (session.notice, session.rows_below()) {
        let more = Span::styled(format!("↓ {below} more"), look(Style::Attention));
        frame.render_widget(Line::from(more).right_aligned(), area);
    }
}

fn commit_question(session: &Session) -> Text<'static> {
    let [_, in_part, dropped, held] = session.decisions.tally();
    let mut text = Text::from(vec![Line::styled(tally(session), look(Style::Bold))]);
    text.extend(
        (session.warnings.iter()).map(|warning| Line::styled(warning.clone(), look(Style::Alarm))),
    );
    text.push_line("");
    text.push_line(match in_part + dropped {
        0 => "y    commit",
        _ => "y    commit, and leave what is dropped in the box",
    });
    if session.may_discard() {
        text.push_line("D    commit, and discard what is dropped, for good");
    }
    text.push_line("Esc  go back");
    let mut notes = Vec::new();
    if in_part + dropped > 0 && session.decisions.keeps_git_commits() {
        notes.push("The git commits are kept whole, dropped changes and all.".to_owned());
    }
    if let unread @ 1.. = session.decisions.unread() {
        notes.push(format!("You have not read {unread} of these to the end."));
    }
    if held > 0 {
        notes.push(format!("The box keeps {}.", count(held, "held change")));
    }
    if !notes.is_empty() {
        text.push_line("");
    }
    text.extend(notes);
    text
}

fn quit_question(session: &Session) -> Text<'static> {
    let choices = count(session.decisions.choices(), "choice");
    let question = format!("Quit, and forget {choices}? The box stays as it is.");
    let mut text = Text::from(Line::styled(question, look(Style::Bold)));
    text.extend(["", "q    quit", "c    commit instead", "Esc  go back"]);
    text
}

fn draw_dialog(frame: &mut Frame, title: &str, text: Text) {
    let (width, height) = (text.width() as u16 + 6, text.height() as u16 + 4);
    let area = frame
        .area()
        .centered(Constraint::Length(width), Constraint::Length(height));
    let block = Block::bordered()
        .title(title)
        .padding(Padding::symmetric(2, 1));
    frame.render_widget(Clear, area);
    frame.render_widget(Paragraph::new(text).block(block), area);
}
