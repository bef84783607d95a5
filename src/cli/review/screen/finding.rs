//! Jumping in a long review: to a search match, to an unread item, or into a folded directory.

use super::page::{Page, Subject};
use super::session::Session;
use crate::cli::review::outline::Item;

impl Session<'_> {
    /// Starts at the last match, or else at the current item, and goes round once.
    pub(super) fn find(&mut self, is_forward: bool) {
        let total = self.decisions.items.len();
        let last = self.search.found.filter(|(item, _)| *item == self.position);
        for step in 0..=total {
            let offset = if is_forward { step } else { total - step };
            let position = (self.position + offset) % total;
            let unsplit = Default::default();
            let subject = Subject {
                describer: &self.describer,
                format: &self.format,
                item: &self.decisions.items[position],
                decision: &self.decisions.made[position],
                split: if position == self.position {
                    &self.split
                } else {
                    &unsplit
                },
            };
            let page = Page::of(&subject, self.page.width);
            let is_further = |row: &usize| match last.filter(|_| step == 0) {
                Some((_, last)) => *row != last && (*row > last) == is_forward,
                None => true,
            };
            let mut rows = self.search.rows_in(&page).into_iter().filter(is_further);
            if let Some(row) = if is_forward {
                rows.next()
            } else {
                rows.next_back()
            } {
                self.go_to_item(position);
                self.page = page;
                self.scroll_to(row.saturating_sub(self.height / 3));
                self.search.found = Some((position, row));
                return;
            }
        }
        let has_folds = (self.decisions.items.iter()).any(|it| matches!(it, Item::Added { .. }));
        self.notice = Some(match has_folds {
            true => "Not found. In a folded directory only names are searched; o opens it",
            false => "Not found in any name or diff",
        });
    }

    pub(super) fn go_to_unread(&mut self) {
        let total = self.decisions.items.len();
        let mut round = (1..=total).map(|step| (self.position + step) % total);
        match round.find(|&position| !self.decisions.made[position].is_read) {
            Some(position) => self.go_to_item(position),
            None => self.notice = Some("You have seen every change"),
        }
    }

    pub(super) fn is_at_fold(&self) -> bool {
        let item = &self.decisions.items[self.position];
        matches!(item, Item::Ignored { .. } | Item::Added { .. })
    }

    /// Each file of the fold takes over what was decided for all of them.
    pub(super) fn unfold(&mut self) {
        if !self.is_at_fold() {
            return self.notice = Some("This is not a folded directory");
        }
        let (at, decisions) = (self.position, &mut self.decisions);
        let members = decisions.items[at].members().to_vec();
        let mut decision = decisions.made[at].clone();
        decision.is_read = false;
        (decisions.made).splice(at..=at, std::iter::repeat_n(decision, members.len()));
        (decisions.items).splice(at..=at, members.into_iter().map(Item::Change));
        self.search.found = None;
        self.measure_names();
        self.clear_page();
    }
}
