//! Turning each path's wanted state into journal steps, ordered so that the host stays consistent.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::arrange::{DesiredState, Target, Wishes};
use super::choose::{Choice, Choices};
use super::stage::{dropped_slot, first_free_slot, stage};
use crate::changes::apply::journal::Transaction;
use crate::changes::apply::journal::step::{Action, Dropped, Step, reserve};
use crate::changes::base::base_index::{Base, PackedBase};
use crate::changes::base::version::{BaseContents, Version};
use crate::changes::change::{Conflict, Role};
use crate::changes::copy::create_node;
use crate::changes::plan::ChangePlan;
use crate::changes::plan::git::value_of;
use crate::changes::plan::scan_upper::{Item, UpperScan};
use crate::common::error::{Context, Result};
use crate::common::tree::{FileKind, Node, split};
use crate::git::{refs, reftable};

pub struct Builder<'a> {
    pub plan: &'a ChangePlan,
    pub choices: &'a Choices,
    pub transaction: &'a Transaction,
    pub base_contents: &'a BaseContents,
    /// What is in each change's slot.
    pub versions: Vec<Option<Box<Version>>>,
    /// Whether a run may go on to edit what is committed, and so need it as a base to merge with.
    pub saves_bases: bool,
}

impl Builder<'_> {
    /// The steps, and the change that each serves.
    pub fn build(mut self, all: &[Wishes]) -> Result<(Vec<Step>, Vec<Option<usize>>)> {
        let mut ordered = Vec::new();
        for (root, wishes) in all.iter().enumerate() {
            let is_removal = |(_, wish): &(_, &DesiredState)| matches!(wish.target, Target::Remove);
            let removals = wishes.iter().rev().filter(is_removal);
            let others = wishes.iter().filter(|entry| !is_removal(entry));
            ordered.extend(
                removals
                    .chain(others)
                    .map(|(path, wish)| (root, path, wish)),
            );
        }
        ordered.sort_by_key(|(_, path, wish)| (wish.role, rank(path, wish)));
        let mut steps = Vec::with_capacity(ordered.len());
        for &(root, path, wish) in &ordered {
            steps.push(self.step(root, path, wish, first_free_slot(self.plan) + steps.len())?);
        }
        Ok((steps, ordered.iter().map(|(.., wish)| wish.owner).collect()))
    }

    fn step(
        &mut self,
        root: usize,
        path: &Arc<Path>,
        wish: &DesiredState,
        spare_slot: usize,
    ) -> Result<Step> {
        let scan = &self.plan.roots[root].scan;
        let old = scan.host_node(path)?;
        // The index of the change whose new side belongs here.
        let index = wish
            .owner
            .filter(|&index| self.plan.changes[index].path == *path);
        let staged = index.and_then(|index| self.versions[index].take());
        let slot = index.filter(|_| staged.is_some()).unwrap_or(spare_slot);
        let slots = self.transaction.slots(root, path);
        let new = || -> io::Result<_> {
            Ok(match &wish.target {
                Target::Put(_) if staged.is_some() => staged,
                Target::Put(side) => stage(side, slots, slot, None)?.map(Box::new),
                Target::Directory(mode) => {
                    let name = reserve(slots, slot)?;
                    create_node(slots, &name, FileKind::Directory, *mode)?;
                    Node::at(slots, name)?.map(|node| Box::new(Version::new(node, None)))
                }
                Target::Remove => reserve(slots, slot).map(|_| None)?,
                Target::Chmod(_) | Target::Keep => None,
            })
        };
        let new = new().with_context(|| scan.host.cannot("commit", path))?;
        let base = self.base_after(scan, path, wish, index, new.as_deref());
        let action = match (&wish.target, old) {
            (Target::Keep, _) | (Target::Remove | Target::Chmod(_), None) => Action::Keep(old),
            (&Target::Chmod(mode), Some(old)) => Action::Chmod { old, mode },
            _ => Action::Swap { old, new },
        };
        let choice = wish.owner.and_then(|owner| self.choices.chosen.get(&owner));
        let dropped = matches!(choice, Some(Choice::KeepHost | Choice::Markers(_))).then(|| {
            let kept = index.filter(|&index| self.plan.changes[index].new.is_some());
            kept.map_or(Dropped::Deletion, |index| {
                Dropped::Slot(dropped_slot(self.plan, index))
            })
        });
        let was_in_the_way = wish.role == Role::File
            && scan.item(path).is_none()
            && matches!(wish.target, Target::Remove);
        let dropped = dropped.or(was_in_the_way.then_some(Dropped::Nothing));
        Ok(Step {
            root,
            path: path.clone(),
            role: wish.role,
            action,
            slot,
            base,
            contested: (wish.contested).then(|| self.contested_base(scan, path, wish).into()),
            dropped,
        })
    }

    /// A conflict that does not follow from the path's own base is brought back by having none.
    fn contested_base(&self, scan: &UpperScan, path: &Path, wish: &DesiredState) -> PackedBase {
        let conflict = wish
            .owner
            .and_then(|owner| self.plan.changes[owner].conflict);
        let base = match conflict {
            None
            | Some(
                Conflict::Type
                | Conflict::Hidden
                | Conflict::Repository
                | Conflict::Reftable
                | Conflict::CutShort,
            ) => None,
            Some(_) => scan.item(path).map(Item::base),
        };
        PackedBase::of(base.unwrap_or(&Base::Unknown), self.base_contents)
    }

    /// The box's own version, so that it is no change any more; or the part that was committed.
    fn base_after(
        &self,
        scan: &UpperScan,
        path: &Path,
        wish: &DesiredState,
        index: Option<usize>,
        new: Option<&Version>,
    ) -> Option<Base> {
        let item = scan.item(path)?;
        let change = index.map(|index| &self.plan.changes[index]);
        let choice = index.and_then(|index| self.choices.chosen.get(&index));
        let absolute = || scan.host.path.join(path);
        if wish.owner.is_none()
            && matches!(wish.target, Target::Keep)
            && !path.ends_with(refs::PACKED)
        {
            return None;
        }
        let Some(own) = item.boxed else {
            let packed = change.and_then(|change| value_of(change.new.as_ref()?));
            return Some(packed.map_or(Base::Absent, Base::packed));
        };
        let is_plain = change.is_some_and(|change| {
            let needs_contents =
                change.role == Role::GitState || (self.saves_bases && change.ignored.is_none());
            !change.merged && (change.role == Role::GitObject || !needs_contents)
        });
        let version = match (choice, new) {
            (Some(Choice::Part(_)), _) if change?.merged => return None,
            (Some(Choice::Part(part)), Some(new)) => {
                Version::capture(new.node, part, &absolute(), self.base_contents)
            }
            (Some(Choice::Apply), Some(new)) if is_plain => Version::new(own, new.digest),
            _ if own.is_directory() => Version::new(own, None),
            _ => Version::capture(own, &scan.box_side(item)?, &absolute(), self.base_contents),
        };
        Some(version.into())
    }
}

/// Git finds a pack by its index, and objects by refs. A packed ref that is deleted must not show
/// again when its loose file goes.
fn rank(path: &Path, wish: &DesiredState) -> u8 {
    match wish.role {
        Role::GitObject if path.iter().any(|name| name == "refs") => 2,
        Role::GitObject => path
            .extension()
            .is_some_and(|extension| extension == "idx")
            .into(),
        // A reftable's list never names a table that is not there.
        Role::GitState if split(path).0.ends_with("reftable") => match wish.target {
            Target::Remove if !path.ends_with(reftable::LIST) => 3,
            Target::Put(_) if path.ends_with(reftable::LIST) => 2,
            _ => 1,
        },
        Role::GitState => (!path.ends_with(refs::PACKED) || wish.owner.is_none()).into(),
        Role::File => 0,
    }
}
