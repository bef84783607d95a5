//! What the user has decided about each item, and what that asks of `commit`.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use crate::changes::{ChangePlan, Selection, Take};
use crate::cli::review::lines::LineDiff;
use crate::cli::review::outline::Item;

pub struct Verdict {
    pub selection: Selection,
    /// Changes to remove from the box afterwards, or whose dropped hunks to remove.
    pub discard: Vec<usize>,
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
    /// Whether the end of its page has been on the screen.
    pub is_read: bool,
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
    plan: &'a ChangePlan,
    pub items: Vec<Item>,
    /// One for each item.
    pub made: Vec<Decision>,
}

impl<'a> Decisions<'a> {
    /// Everything starts as `commit` would have it: kept, unless it is held.
    pub fn new(plan: &'a ChangePlan, items: Vec<Item>) -> Self {
        let made = vec![Decision::default(); items.len()];
        Self { plan, items, made }
    }

    pub fn fate(&self, position: usize) -> Fate {
        let decision = &self.made[position];
        let item = &self.items[position];
        let needs_accepting = item.runs_on_host(self.plan) && decision.take != Some(Take::Host);
        let is_held = (item.conflict(self.plan).is_some() && decision.take.is_none())
            || (needs_accepting && !decision.is_accepted);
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

    /// How many items are no longer as they started.
    pub fn choices(&self) -> usize {
        let is_chosen = |it: &&Decision| {
            it.is_dropped || it.part.is_some() || it.is_accepted || it.take.is_some()
        };
        self.made.iter().filter(is_chosen).count()
    }

    pub fn unread(&self) -> usize {
        self.made.iter().filter(|it| !it.is_read).count()
    }

    /// Dropping a change from the working tree does not take it out of a git commit.
    pub fn keeps_git_commits(&self) -> bool {
        self.items
            .iter()
            .enumerate()
            .any(|(position, item)| match item {
                Item::Git { repository, .. } if self.fate(position) == Fate::Kept => {
                    let refs = &self.plan.repositories[*repository].refs;
                    refs.iter().any(|update| update.commits.count > 0)
                }
                _ => false,
            })
    }

    pub fn into_verdict(self, discards: bool) -> Verdict {
        let mut selection = Selection::default();
        let (mut offered, mut held, mut discard) = (BTreeSet::new(), Vec::new(), Vec::new());
        for (position, (item, decision)) in self.items.iter().zip(&self.made).enumerate() {
            let (fate, members) = (self.fate(position), item.members());
            if discards && matches!(fate, Fate::Dropped | Fate::InPart) {
                discard.extend(members);
            }
            match fate {
                Fate::Dropped => continue,
                Fate::Held => {
                    held.extend(members);
                    continue;
                }
                Fate::Kept | Fate::InPart => offered.extend(members),
            }
            if let Some(take) = decision.take {
                selection
                    .take_each
                    .extend(members.iter().map(|&index| (index, take)));
            }
            if decision.is_accepted {
                selection
                    .accept
                    .push(self.plan.changes[members[0]].absolute());
            }
            if let Some((diff, _)) = &decision.part {
                selection
                    .partial
                    .insert(members[0], diff.apply(|edit| decision.keeps_edit(edit)));
            }
        }
        // `commit` holds these and says why, unless accepting a directory would let them through.
        offered.extend(
            held.into_iter()
                .filter(|&index: &usize| !selection.accepts(&self.plan.changes[index])),
        );
        selection.only = Some(offered);
        Verdict { selection, discard }
    }
}
