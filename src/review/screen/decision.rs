//! What the user has decided about each item, and what that asks of `commit`.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use crate::changes::{Plan, Selection, Take};
use crate::review::lines::LineDiff;
use crate::review::outline::Item;

pub struct Verdict {
    pub selection: Selection,
    /// Changes to remove from the box afterwards, or whose dropped hunks to remove.
    pub discard: Vec<usize>,
    /// How many held changes were neither settled nor dropped.
    pub held: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Kept,
    InPart,
    Dropped,
    Held,
}

#[derive(Clone, Default)]
pub struct Decision {
    is_dropped: bool,
    /// The diff that was shown, and those of its edits that are dropped: some, but not all.
    pub part: Option<(Rc<LineDiff>, BTreeSet<usize>)>,
    pub is_accepted: bool,
    pub take: Option<Take>,
}

impl Decision {
    pub fn set_kept(&mut self, is_kept: bool) {
        self.is_dropped = !is_kept;
        self.part = None;
    }

    pub fn keeps_edit(&self, edit: usize) -> bool {
        !self.is_dropped
            && self
                .part
                .as_ref()
                .is_none_or(|(_, dropped)| !dropped.contains(&edit))
    }

    pub fn set_edits_kept(&mut self, diff: &Rc<LineDiff>, edits: Range<usize>, is_kept: bool) {
        let stays = |&edit: &usize| {
            if edits.contains(&edit) {
                is_kept
            } else {
                self.keeps_edit(edit)
            }
        };
        let dropped: BTreeSet<_> = (0..diff.edit_count()).filter(|edit| !stays(edit)).collect();
        self.is_dropped = dropped.len() == diff.edit_count();
        self.part = (!self.is_dropped && !dropped.is_empty()).then(|| (diff.clone(), dropped));
    }
}

pub struct Decisions<'a> {
    plan: &'a Plan,
    pub items: Vec<Item>,
    /// One for each item.
    pub made: Vec<Decision>,
}

impl<'a> Decisions<'a> {
    /// Everything starts as `commit` would have it: kept, unless it is held.
    pub fn new(plan: &'a Plan, items: Vec<Item>) -> Self {
        let made = vec![Decision::default(); items.len()];
        Self { plan, items, made }
    }

    pub fn fate(&self, position: usize) -> Fate {
        let decision = &self.made[position];
        let is_held = self.items[position]
            .change(self.plan)
            .is_some_and(|change| {
                let needs_accepting =
                    change.runs_on_host.is_some() && decision.take != Some(Take::Host);
                (change.conflict.is_some() && decision.take.is_none())
                    || (needs_accepting && !decision.is_accepted)
            });
        match decision.part {
            _ if decision.is_dropped => Fate::Dropped,
            _ if is_held => Fate::Held,
            Some(_) => Fate::InPart,
            None => Fate::Kept,
        }
    }

    /// How many items have each fate, in the order in which `Fate` names them.
    pub fn tally(&self) -> [usize; 4] {
        let mut tally = [0; 4];
        (0..self.items.len()).for_each(|position| tally[self.fate(position) as usize] += 1);
        tally
    }

    pub fn into_verdict(self, discard: bool) -> Verdict {
        let mut verdict = Verdict {
            selection: Selection::default(),
            discard: Vec::new(),
            held: 0,
        };
        let mut kept = BTreeSet::new();
        for (position, (item, decision)) in self.items.iter().zip(&self.made).enumerate() {
            let (fate, index) = (self.fate(position), item.members()[0]);
            verdict.held += usize::from(fate == Fate::Held);
            if discard && matches!(fate, Fate::Dropped | Fate::InPart) {
                verdict.discard.extend(item.members());
            }
            if matches!(fate, Fate::Kept | Fate::InPart) {
                let selection = &mut verdict.selection;
                kept.extend(item.members());
                selection
                    .take_each
                    .extend(decision.take.map(|take| (index, take)));
                selection.accept.extend(
                    decision
                        .is_accepted
                        .then(|| self.plan.changes[index].absolute()),
                );
                if let Some((diff, _)) = &decision.part {
                    selection
                        .partial
                        .insert(index, diff.apply(|edit| decision.keeps_edit(edit)));
                }
            }
        }
        verdict.selection.only = Some(kept);
        verdict
    }
}
