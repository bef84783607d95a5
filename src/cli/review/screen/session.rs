//! Where the user is in the review, and what each key does.

use std::collections::BTreeSet;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use unicode_width::UnicodeWidthStr;

use super::decision::{Decision, Decisions, Fate};
use super::page::{Page, Subject};
use super::search::Search;
use crate::changes::{ChangePlan, Conflict, Take};
use crate::cli::review::describe::Describer;
use crate::cli::review::new_directories::fold;
use crate::cli::review::outline::{Scope, outline};
use crate::cli::review::patch::Format;
use crate::cli::review::status::FULL_STORE;

/// The first names stand for the rest in choosing the width of the list.
const MEASURED_NAMES: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Focus {
    List,
    Diff,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialog {
    Help,
    Commit,
    Quit,
}

pub enum Ending {
    Quit,
    Suspend,
    Commit {
        discard: bool,
    },
    /// To the steps, or back from them.
    Timeline,
    Rewind(u64),
}

pub struct Session<'a> {
    pub describer: Describer<'a>,
    pub decisions: Decisions<'a>,
    pub warnings: Vec<String>,
    /// The columns that the longest name takes.
    pub name_width: usize,
    pub focus: Focus,
    pub dialog: Option<Dialog>,
    /// The answer to a key that could not do what it says.
    pub notice: Option<&'static str>,
    /// The current item, and the first one that the list shows.
    pub position: usize,
    pub list_top: usize,
    /// The current item's page, its current section, and its first row on the screen.
    pub page: Page,
    pub section: usize,
    pub page_top: usize,
    pub search: Search,
    pub(super) height: usize,
    pub(super) split: BTreeSet<usize>,
    pub(super) format: Format,
}

impl<'a> Session<'a> {
    pub fn new(plan: &'a ChangePlan, scope: &Scope, filled_store: bool) -> Self {
        let items = fold(plan, outline(plan, scope.indexes(plan), scope), scope);
        let describer = Describer::new(plan);
        let full_store = filled_store.then(|| FULL_STORE.to_owned());
        let mut session = Self {
            warnings: describer
                .mass_deletion(&items)
                .into_iter()
                .chain(full_store)
                .collect(),
            name_width: 0,
            describer,
            decisions: Decisions::new(plan, items),
            focus: Focus::List,
            dialog: None,
            notice: None,
            position: 0,
            list_top: 0,
            page: Page::default(),
            section: 0,
            page_top: 0,
            height: 1,
            split: BTreeSet::new(),
            format: Format::of(plan),
            search: Search::default(),
        };
        session.measure_names();
        session
    }

    pub(super) fn measure_names(&mut self) {
        let items = self.decisions.items.iter().take(MEASURED_NAMES);
        let widths = items.map(|item| self.describer.name(item).width());
        self.name_width = widths.max().unwrap_or(0);
    }

    pub fn conflict(&self) -> Option<Conflict> {
        self.decisions.items[self.position].conflict(self.describer.plan)
    }

    pub fn runs_on_host(&self) -> bool {
        self.decisions.items[self.position].runs_on_host(self.describer.plan)
    }

    pub fn decision(&self) -> &Decision {
        &self.decisions.made[self.position]
    }

    pub fn rows_below(&self) -> usize {
        self.page
            .rows
            .len()
            .saturating_sub(self.page_top + self.height)
    }

    /// What is removed from a live box could take later writes with it.
    pub fn may_discard(&self) -> bool {
        let [_, in_part, dropped, _] = self.decisions.tally();
        in_part + dropped > 0 && !self.describer.plan.live
    }

    /// Lays the current item out for the room that the screen has, and keeps it in view.
    pub fn fit(&mut self, width: usize, height: usize) {
        self.height = height.max(1);
        let lowest_top = (self.position + 1).saturating_sub(self.height);
        self.list_top = self.list_top.clamp(lowest_top, self.position);
        if self.page.rows.is_empty() || self.page.width != width {
            self.lay_out(width);
        }
        self.page_top = self
            .page_top
            .min(self.page.rows.len().saturating_sub(self.height));
        self.decisions.made[self.position].is_read |= self.rows_below() == 0;
    }

    fn lay_out(&mut self, width: usize) {
        let edit = self
            .page
            .sections
            .get(self.section)
            .map_or(0, |section| section.edits.start);
        let subject = Subject {
            describer: &self.describer,
            format: &self.format,
            item: &self.decisions.items[self.position],
            decision: self.decision(),
            split: &self.split,
        };
        self.page = Page::of(&subject, width);
        let section = self
            .page
            .sections
            .iter()
            .position(|section| section.edits.contains(&edit));
        self.go_to_section(section.unwrap_or(0));
    }

    pub fn press(&mut self, key: KeyEvent) -> Option<Ending> {
        use KeyCode::*;

        self.notice = None;
        // A terminal sends Esc and a key that follows closely just as it sends Alt and that key.
        if key.modifiers.contains(KeyModifiers::ALT) {
            self.press(Esc.into());
        }
        let code = match (key.modifiers.contains(KeyModifiers::CONTROL), key.code) {
            (true, Char('c')) => return Some(Ending::Quit),
            (true, Char('z')) => return Some(Ending::Suspend),
            (true, Char('d' | 'f')) => PageDown,
            (true, Char('u' | 'b')) => PageUp,
            (true, _) => return None,
            (false, code) => code,
        };
        if self.search.is_typing {
            if self.search.type_key(code) {
                self.find(true);
            }
            return None;
        }
        match (self.dialog.take(), code) {
            (Some(Dialog::Quit), Char('q' | 'y')) => return Some(Ending::Quit),
            (Some(Dialog::Quit), Char('c')) => self.dialog = Some(Dialog::Commit),
            (Some(Dialog::Commit), Char('y') | Enter) => {
                return Some(Ending::Commit { discard: false });
            }
            (Some(Dialog::Commit), Char('D')) if self.may_discard() => {
                return Some(Ending::Commit { discard: true });
            }
            (Some(_), _) => {}
            (None, Char('q')) if self.decisions.choices() > 0 => self.dialog = Some(Dialog::Quit),
            (None, Char('q')) => return Some(Ending::Quit),
            (None, Char('/')) => {
                self.search = Search {
                    is_typing: true,
                    ..Search::default()
                }
            }
            // These would otherwise drop a file, for anybody used to less or vi.
            (None, Char(key @ ('n' | 'N'))) if self.search.is_active() => self.find(key == 'n'),
            (None, Esc) if self.search.is_active() => self.search = Search::default(),
            (None, Char('t')) => return Some(Ending::Timeline),
            (None, Char('u')) => self.go_to_unread(),
            (None, Char('o')) => self.unfold(),
            (None, Char('?')) => self.dialog = Some(Dialog::Help),
            (None, Char('c')) => self.dialog = Some(Dialog::Commit),
            (None, code) => {
                self.navigate(code);
                self.decide(code);
            }
        }
        None
    }

    fn navigate(&mut self, code: KeyCode) {
        use KeyCode::*;

        match (code, self.focus) {
            (Tab, Focus::List) | (Enter | Right, _) => self.focus = Focus::Diff,
            (Tab | BackTab | Esc | Left, _) => self.focus = Focus::List,
            (Down | Char('j'), Focus::List) | (Char(']'), _) => self.go_to_item(self.position + 1),
            (Up | Char('k'), Focus::List) | (Char('['), _) => {
                self.go_to_item(self.position.saturating_sub(1))
            }
            (Home | Char('g'), Focus::List) => self.go_to_item(0),
            (End | Char('G'), Focus::List) => self.go_to_item(usize::MAX),
            (Down | Char('j'), Focus::Diff) => self.step_down(),
            (Up | Char('k'), Focus::Diff) => self.step_up(),
            (Home | Char('g'), Focus::Diff) => self.scroll_to(0),
            (End | Char('G'), Focus::Diff) => self.scroll_to(usize::MAX),
            (PageDown, _) => self.scroll_to(self.page_top + self.height),
            (PageUp, _) => self.scroll_to(self.page_top.saturating_sub(self.height)),
            _ => {}
        }
    }

    fn decide(&mut self, code: KeyCode) {
        match code.as_char() {
            Some(' ') => self.mark(!self.is_marked_kept()),
            Some(key @ ('y' | 'n' | 'd')) => {
                self.mark(key == 'y');
                self.advance();
            }
            Some(key @ ('Y' | 'N')) => {
                (self.decisions.made.iter_mut()).for_each(|each| each.set_kept(key == 'Y'))
            }
            Some('s') => self.split_section(),
            Some('a') => self.accept(),
            Some('b') => self.take(Take::Box),
            Some('h') => self.take(Take::Host),
            Some('m') => self.take(Take::Markers),
            _ => {}
        }
    }

    /// The edits that a key acts on, if it does not act on the whole item.
    fn current_edits(&self) -> Option<std::ops::Range<usize>> {
        let section = self
            .page
            .sections
            .get(self.section)
            .filter(|_| self.focus == Focus::Diff)?;
        Some(section.edits.clone())
    }

    fn is_marked_kept(&self) -> bool {
        match self.current_edits() {
            Some(edits) => self.decision().keeps_edit(edits.start),
            None => self.decisions.fate(self.position) != Fate::Dropped,
        }
    }

    fn mark(&mut self, is_kept: bool) {
        let edits = self.current_edits();
        let decision = &mut self.decisions.made[self.position];
        match edits.zip(self.page.diff.as_ref()) {
            Some((edits, diff)) => decision.set_edits_kept(diff, edits, is_kept),
            None => decision.set_kept(is_kept),
        }
        if is_kept && self.decisions.fate(self.position) == Fate::Held {
            self.notice =
                Some("Still held: a accepts what the host would run; b, h or m settles a conflict");
        }
    }

    fn advance(&mut self) {
        if self.current_edits().is_some() && self.section + 1 < self.page.sections.len() {
            self.go_to_section(self.section + 1);
        } else if self.notice.is_none() {
            self.go_to_item(self.position + 1);
        }
    }

    fn split_section(&mut self) {
        match self.current_edits() {
            Some(edits) if edits.len() > 1 => {
                self.split.insert(edits.start);
                self.lay_out(self.page.width);
            }
            Some(_) => self.notice = Some("This hunk has no unchanged lines to split at"),
            None => {
                self.notice = Some("Only a hunk of an edited file splits; Enter leads to the hunks")
            }
        }
    }

    fn accept(&mut self) {
        if !self.runs_on_host() {
            return self.notice = Some("The host would not run this, so it needs no accepting");
        }
        self.keep_if_dropped().is_accepted ^= true;
    }

    fn take(&mut self, take: Take) {
        self.notice = match (self.conflict(), take) {
            (None, _) => Some("This is no conflict"),
            (Some(Conflict::Unwritable(_)), Take::Box | Take::Markers) => {
                Some("You cannot write this on the host")
            }
            (Some(Conflict::Hidden), Take::Box | Take::Markers) => {
                Some("A hidden file is never replaced")
            }
            (Some(Conflict::Repository | Conflict::CutShort), Take::Markers) => {
                Some("This has no lines to mark; take b or h")
            }
            _ => None,
        };
        if self.notice.is_none() {
            let decision = self.keep_if_dropped();
            decision.take = (decision.take != Some(take)).then_some(take);
        }
    }

    fn keep_if_dropped(&mut self) -> &mut Decision {
        if self.decisions.fate(self.position) == Fate::Dropped {
            self.decisions.made[self.position].set_kept(true);
        }
        &mut self.decisions.made[self.position]
    }

    pub(super) fn go_to_item(&mut self, position: usize) {
        let position = position.min(self.decisions.items.len() - 1);
        if position != self.position {
            self.position = position;
            self.clear_page();
        }
    }

    pub(super) fn clear_page(&mut self) {
        let width = self.page.width;
        (self.page, self.section, self.page_top) = Default::default();
        self.page.width = width;
        self.split.clear();
    }

    /// Scrolls as little as shows the whole section, or else its start.
    fn go_to_section(&mut self, section: usize) {
        self.section = section;
        if let Some(rows) = self.page.sections.get(section).map(|section| &section.rows) {
            let start = if section == 0 { 0 } else { rows.start };
            self.page_top = self
                .page_top
                .max(rows.end.saturating_sub(self.height))
                .min(start);
        }
    }

    /// Moves on to the next hunk only once all of this one has been on the screen.
    fn step_down(&mut self) {
        match self.page.sections.get(self.section..) {
            Some([current, _, ..]) if current.rows.end <= self.page_top + self.height => {
                self.go_to_section(self.section + 1);
            }
            _ => self.page_top += 1,
        }
    }

    fn step_up(&mut self) {
        match self.page.sections.get(self.section) {
            Some(current) if self.section > 0 && current.rows.start >= self.page_top => {
                self.go_to_section(self.section - 1);
            }
            _ => self.page_top = self.page_top.saturating_sub(1),
        }
    }

    /// The current hunk follows, so that no key acts on one that is out of sight.
    pub(super) fn scroll_to(&mut self, top: usize) {
        self.page_top = top.min(self.page.rows.len().saturating_sub(self.height));
        let sections = &self.page.sections;
        let first = sections.partition_point(|section| section.rows.end <= self.page_top);
        let end =
            sections.partition_point(|section| section.rows.start < self.page_top + self.height);
        self.section = self.section.max(first).min(end.saturating_sub(1));
    }
}
