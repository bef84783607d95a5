//! Working out what each host path is to become, directories included.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::choose::{Choice, Choices, Reason};
use crate::changes::change::{Change, Role};
use crate::changes::limits::MAX_DEPTH;
use crate::changes::plan::{ChangePlan, PlannedRoot};
use crate::changes::side::Side;
use crate::common::error::{Context, Result};
use crate::common::path_map::PathMap;
use crate::common::path_order;
use crate::common::tree::{Node, parents};

pub enum Target {
    Put(Side),
    Directory(u32),
    Chmod(u32),
    Remove,
    Keep,
}

pub struct DesiredState {
    pub target: Target,
    pub role: Role,
    /// The change that this is the `path` or the `from` of.
    pub owner: Option<usize>,
    /// Whether the user settled a conflict over it.
    pub contested: bool,
}

impl DesiredState {
    fn new(target: Target, role: Role, contested: bool) -> Self {
        let owner = None;
        Self {
            target,
            role,
            owner,
            contested,
        }
    }
}

pub type Wishes = PathMap<DesiredState>;

/// One map for each root. What cannot be done without a change that was not chosen is withdrawn.
pub fn arrange(plan: &ChangePlan, choices: &mut Choices) -> Result<Vec<Wishes>> {
    loop {
        let mut all: Vec<_> = plan.roots.iter().map(|_| Wishes::default()).collect();
        for (&index, choice) in &choices.chosen {
            let change = &plan.changes[index];
            wish_for(&mut all[plan.root_of(change)], index, change, choice);
        }
        add_git_wishes(plan, choices, &mut all)?;
        for (root, path) in choices
            .applied_units(plan)
            .flat_map(|(_, unit)| &unit.companions)
        {
            let check = DesiredState::new(Target::Keep, Role::File, false);
            all[*root].get_or_insert(path.clone(), check);
        }
        let mut blocked = Vec::new();
        for (root, wishes) in plan.roots.iter().zip(&mut all) {
            let mut arranger = StepBuilder { plan, root, wishes };
            arranger.remove_emptied_directories()?;
            blocked.extend(arranger.make_room()?);
        }
        if blocked.is_empty() {
            return Ok(all);
        }
        choices.withdraw(plan, &blocked, Reason::NeedsAnother);
    }
}

fn wish_for(wishes: &mut Wishes, index: usize, change: &Change, choice: &Choice) {
    let wish = |target| DesiredState {
        owner: Some(index),
        ..DesiredState::new(target, change.role, change.conflict.is_some())
    };
    let target = match (choice, &change.new) {
        (Choice::KeepHost, _) => Target::Keep,
        (Choice::Part(side) | Choice::Markers(side), _) => Target::Put(side.clone()),
        (Choice::Apply, None) => Target::Remove,
        (Choice::Apply, Some(new)) if change.is_mere_chmod() => Target::Chmod(new.mode),
        (Choice::Apply, Some(new)) if new.is_directory() => Target::Directory(new.mode),
        (Choice::Apply, Some(new)) => Target::Put(new.clone()),
    };
    if let Some(from) = change.from() {
        let target = if matches!(target, Target::Keep) {
            Target::Keep
        } else {
            Target::Remove
        };
        wishes.insert(from.clone(), wish(target));
    }
    if let Some(edited_at) = change.edited_at() {
        wishes.insert(edited_at.clone(), wish(Target::Keep));
    }
    wishes.insert(change.path.clone(), wish(target));
}

/// Refuges, and a check on each file that a decision about refs rested on.
fn add_git_wishes(plan: &ChangePlan, choices: &Choices, all: &mut [Wishes]) -> Result<()> {
    for refuge in &choices.refuges {
        let (root, git_dir) = &plan.git_dirs[refuge.repository];
        let path = git_dir.join(&refuge.name);
        if plan.roots[*root].scan.host_node(&path)?.is_none() {
            let file = Side::file(0o644, format!("{}\n", refuge.value).into_bytes());
            all[*root].insert(
                path,
                DesiredState::new(Target::Put(file), Role::GitObject, false),
            );
        }
    }
    let chosen = choices.chosen.keys().map(|&index| &plan.changes[index]);
    let moving = chosen.filter(|change| change.role == Role::GitState);
    for repository in moving
        .filter_map(|change| change.repository)
        .collect::<BTreeSet<_>>()
    {
        let (root, git_dir) = &plan.git_dirs[repository];
        let consulted = plan.roots[*root].scan.consulted.range(git_dir.clone()..);
        for (path, _) in consulted.take_while(|(path, _)| path.starts_with(git_dir)) {
            let check = DesiredState::new(Target::Keep, Role::GitState, false);
            all[*root].get_or_insert(path.clone(), check);
        }
    }
    Ok(())
}

struct StepBuilder<'a> {
    plan: &'a ChangePlan,
    root: &'a PlannedRoot,
    wishes: &'a mut Wishes,
}

impl StepBuilder<'_> {
    fn remove_emptied_directories(&mut self) -> Result<()> {
        let deleted = self.root.implied.iter().rev();
        for change in deleted.filter(|change| change.new.is_none()) {
            if (self.wishes.within(&change.path)).any(|(path, _)| *path != change.path)
                && self.empties(&change.path)?
            {
                self.wishes.insert(
                    change.path.clone(),
                    DesiredState::new(Target::Remove, change.role, false),
                );
            }
        }
        Ok(())
    }

    fn children(&self, path: &Path) -> Result<Vec<Arc<Path>>> {
        let host = &self.root.scan.host;
        let names = host
            .names(path)
            .with_context(|| host.cannot("read", path))?;
        Ok(names.iter().map(|name| path.join(name).into()).collect())
    }

    fn is_removed(&self, path: &Path) -> bool {
        (self.wishes.get(path)).is_some_and(|wish| matches!(wish.target, Target::Remove))
    }

    fn empties(&self, path: &Path) -> Result<bool> {
        Ok(self
            .children(path)?
            .iter()
            .all(|child| self.is_removed(child)))
    }

    /// Gives each new file a directory and a vacant name. Returns the changes that cannot have both.
    fn make_room(&mut self) -> Result<Vec<usize>> {
        let arriving = self.wishes.iter();
        let arriving = arriving
            .filter(|(_, wish)| matches!(wish.target, Target::Put(_) | Target::Directory(_)));
        let arriving: Vec<_> = arriving
            .map(|(path, wish)| (path.clone(), wish.role, wish.contested, wish.owner))
            .collect();
        let mut blocked = Vec::new();
        for (path, role, contested, owner) in arriving {
            let is_directory = self
                .root
                .scan
                .host_node(&path)?
                .is_some_and(|host| host.is_directory());
            let is_vacant =
                !is_directory || self.empties(&path)? || (contested && self.clear(&path, role)?);
            if !is_vacant || !self.make_parents(&path, role, contested)? {
                self.wishes.remove(&path);
                blocked.extend(owner);
            }
        }
        Ok(blocked)
    }

    fn make_parents(&mut self, path: &Path, role: Role, contested: bool) -> Result<bool> {
        let scan = &self.root.scan;
        for parent in parents(path) {
            if let Some(wish) = self.wishes.get_mut(parent) {
                match wish.target {
                    Target::Directory(_) if wish.role <= role => return Ok(true),
                    Target::Directory(_) => wish.role = role,
                    Target::Chmod(_) => return Ok(true),
                    _ => {
                        return Ok(scan
                            .host_node(parent)?
                            .is_some_and(|host| host.is_directory()));
                    }
                }
                continue;
            }
            let host = scan.host_node(parent)?;
            if host.is_some_and(|host| host.is_directory()) {
                break;
            }
            let is_clean = self
                .change_at(parent)
                .is_some_and(|change| change.conflict.is_none() && change.runs_on_host.is_none());
            if host.is_some() && !is_clean && !(contested && self.may_force(parent)) {
                return Ok(false);
            }
            let own = scan
                .item(parent)
                .and_then(|item| item.boxed)
                .filter(Node::is_directory);
            let target = Target::Directory(own.map_or(0o755, |own| own.mode));
            self.wishes.insert(
                parent,
                DesiredState::new(target, role, host.is_some() && !is_clean),
            );
        }
        Ok(true)
    }

    /// Removes, file by file, what the host has in a directory that the user chose to replace.
    fn clear(&mut self, path: &Path, role: Role) -> Result<bool> {
        for child in self.children(path)? {
            if self.is_removed(&child) {
                continue;
            }
            let node = self.root.scan.host_node(&child)?;
            let is_directory = node.is_some_and(|node| node.is_directory());
            if self.wishes.contains_key(&child)
                || !self.may_force(&child)
                || (is_directory
                    && (child.iter().count() > MAX_DEPTH || !self.clear(&child, role)?))
            {
                return Ok(false);
            }
            self.wishes
                .insert(child, DesiredState::new(Target::Remove, role, false));
        }
        Ok(true)
    }

    fn may_force(&self, path: &Path) -> bool {
        !self.root.scan.is_hidden(path)
            && self
                .change_at(path)
                .is_none_or(|change| change.runs_on_host.is_none())
    }

    fn change_at(&self, path: &Path) -> Option<&Change> {
        let root = &self.root.scan.host.path;
        let changes = &self.plan.changes;
        let rest = &changes[changes
            .iter()
            .position(|change| Arc::ptr_eq(&change.root, root))?..];
        let own = &rest[..rest.partition_point(|change| Arc::ptr_eq(&change.root, root))];
        path_order::position(own, |change| &change.path, path).map(|index| &own[index])
    }
}
