//! Where the user is in the review, and moving from there.

use std::collections::BTreeSet;

use unicode_width::UnicodeWidthStr;

use super::decision::{Decision, Decisions};
use super::page::{Page, Subject};
use super::search::Search;
use crate::changes::{ChangePlan, Conflict};
use crate::cli::review::describe::Describer;
use crate::cli::review::new_directories::fold;
use crate::cli::review::outline::Scope;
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
        let items = fold(plan, scope.indexes(plan), scope);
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

    pub(super) fn lay_out(&mut self, width: usize) {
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
    pub(super) fn go_to_section(&mut self, section: usize) {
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
    pub(super) fn step_down(&mut self) {
        match self.page.sections.get(self.section..) {
            Some([current, _, ..]) if current.rows.end <= self.page_top + self.height => {
                self.go_to_section(self.section + 1);
            }
            _ => self.page_top += 1,
        }
    }

    pub(super) fn step_up(&mut self) {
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
