//! A box's work as a git branch: its commits, and one more for the files that it left uncommitted.
//!
//! Git is never run. Its objects are read and written here, so nothing of a run's can steer it.

pub mod commits;
pub mod repository;
pub mod uncommitted;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use self::repository::{HEADS, ProjectRepository, clashes};
use self::uncommitted::{Stays, Uncommitted, found};
use super::base::version::BaseContents;
use super::plan::ChangePlan;
use super::side::Side;
use crate::common::error::{Error, Result};
use crate::common::tree::FileKind;
use crate::git::add::{AddRules, MAX_RULES};
use crate::git::write::{NewObject, TreeEditor};
use crate::git::{Config, Reach, refs, reftable};
use crate::overlay::BoxName;

const UNFINISHED: [(&str, &str); 5] = [
    ("rebase-merge", "rebase"),
    ("rebase-apply", "rebase"),
    ("MERGE_HEAD", "merge"),
    ("CHERRY_PICK_HEAD", "cherry-pick"),
    ("REVERT_HEAD", "revert"),
];

pub struct BranchRequest {
    /// `None` for the branch that the box is on, which the host may already have an earlier state of.
    pub name: Option<String>,
    /// For the commit of the uncommitted files.
    pub message: String,
    /// Within these absolute paths, what the host would run goes on the branch too.
    pub accept: Vec<PathBuf>,
}

/// A ref that the host gets.
pub struct NewRef {
    pub name: PathBuf,
    pub value: String,
    /// The box's name for it.
    pub of: PathBuf,
}

/// Numbers index `ChangePlan::changes`. Paths are absolute.
#[derive(Default)]
pub struct BranchPlan {
    /// The branch, and then the box's other refs. Empty if the box has nothing for a branch.
    pub refs: Vec<NewRef>,
    /// How many of the box's own commits the branch has.
    pub commits: usize,
    /// The paths of the commit that is made for it.
    pub uncommitted: Vec<PathBuf>,
    /// Those of them that only take back what an earlier commit did.
    pub taken_back: Vec<PathBuf>,
    /// Those of them that keep edits of the host's.
    pub with_host_edits: Vec<PathBuf>,
    pub taken: Vec<usize>,
    pub staying: BTreeMap<usize, Stays>,
    /// By id, each with its kind.
    pub(in crate::changes) objects: BTreeMap<String, (&'static str, Side)>,
}

impl ChangePlan {
    /// Whether the box is on a branch of its own while the host has moved, so that its files belong
    /// on that branch and not in the host's work tree.
    pub fn is_on_branch_apart(&self) -> bool {
        let is_apart = |repository: ProjectRepository| {
            let (name, tip) = (repository.box_branch()?, repository.box_tip()?);
            let can_arrive = match repository.host_refs.get(Path::new(&name)) {
                Some(old) => {
                    !repository.is_checked_out(&name) && repository.objects.leads_to(old, &tip)
                }
                None => repository.check_name(&name[HEADS.len()..]).is_ok(),
            };
            let has_commits = !repository.objects.leads_to(&tip, &repository.host_tip()?);
            let state = &self.repositories[repository.index?];
            Some(
                can_arrive
                    && has_commits
                    && state.held
                    && state.unsound.is_empty()
                    && check(&repository).is_ok(),
            )
        };
        self.repositories.iter().any(|repository| repository.held)
            && ProjectRepository::of(self).ok().and_then(is_apart) == Some(true)
    }

    /// A name under which `commit --branch` would work now, if there is one.
    pub fn free_branch_name(&self, box_name: &BoxName) -> Option<String> {
        let repository = ProjectRepository::of(self).ok()?;
        check(&repository)
            .ok()
            .map(|()| repository.free_name(box_name))
    }

    /// Whether both the box and the host have moved in the project's own repository.
    pub fn have_both_moved(&self) -> bool {
        self.repositories.iter().any(|repository| repository.held)
            && (ProjectRepository::of(self).ok().and_then(|it| it.index))
                .map(|index| &self.repositories[index])
                .is_some_and(|own| own.held && own.unsound.is_empty())
    }
}

impl BranchPlan {
    pub(in crate::changes) fn of(
        repository: &ProjectRepository,
        request: &BranchRequest,
        base_contents: &BaseContents,
    ) -> Result<Self> {
        check(repository)?;
        let name = match &request.name {
            Some(name) => repository.check_name(name)?,
            None => {
                (repository.box_branch()).ok_or_else(|| Error::new("the box is on no branch"))?
            }
        };
        let (objects, host_tip) = (&repository.objects, repository.host_tip());
        let is_new = |tip: &String| {
            !host_tip
                .as_ref()
                .is_some_and(|host| objects.leads_to(tip, host))
        };
        let mut plan = Self::default();
        let mut own = repository.box_tip();
        // A commit that the run does not have would stand in the way of its next one.
        let made = match request.name.is_none() && repository.plan.live {
            true => None,
            false => plan.commit_files(repository, request, own.as_deref(), base_contents)?,
        };
        let mut of = repository.box_branch().unwrap_or("HEAD".to_owned()).into();
        if made.is_none() && !own.as_ref().is_some_and(is_new) {
            // The run went back to where it started, and left its work on another branch.
            let mut moved = repository
                .updates()
                .iter()
                .filter(|update| update.name.starts_with(HEADS));
            match moved.find(|update| {
                update
                    .new
                    .as_ref()
                    .is_some_and(|new| refs::is_id(new) && is_new(new))
            }) {
                Some(update) => (own, of) = (update.new.clone(), update.name.clone()),
                None => return Ok(plan),
            }
        }
        plan.commits = objects
            .log(own.as_slice(), host_tip.as_slice())
            .entries
            .len();
        let value = made.or(own.clone()).unwrap_or_default();
        plan.refs.push(NewRef {
            name: name.into(),
            value,
            of,
        });
        plan.keep_other_refs(repository, own.as_deref());
        let others = plan.refs[1..].iter().map(|other| &other.value);
        require_objects(repository, own.iter().chain(others))?;
        Ok(plan)
    }

    /// Returns the id of the new commit, if any file differs from `tip`.
    fn commit_files(
        &mut self,
        repository: &ProjectRepository,
        request: &BranchRequest,
        tip: Option<&str>,
        base_contents: &BaseContents,
    ) -> Result<Option<String>> {
        let ProjectRepository {
            plan,
            objects,
            work_tree,
            ..
        } = repository;
        let fork =
            (tip.zip(repository.host_tip())).and_then(|(own, host)| objects.merge_base(own, &host));
        let (config, format) = (Config::of(work_tree), work_tree.object_format());
        let read = |name: &Path| {
            let path = work_tree.top.join(name);
            let Some((root, path)) = plan.locate(&path) else {
                return crate::git::read_host_file(&path, MAX_RULES);
            };
            let side = plan.roots[root].scan.view(&path.into());
            side.filter(|side| side.kind == FileKind::File)?
                .snapshot(MAX_RULES)
        };
        let mut files = Uncommitted {
            repository,
            base_contents,
            config: &config,
            format,
            rules: AddRules::new(work_tree, &config, &read),
            tip: found(TreeEditor::of(objects, tip))?,
            fork: found(TreeEditor::of(objects, fork.as_deref()))?,
            edits: BTreeMap::new(),
            blobs: BTreeMap::new(),
            with_host_edits: Vec::new(),
        };
        let mut pending = BTreeSet::new();
        for (index, change) in plan
            .changes
            .iter()
            .enumerate()
            .filter(|(_, change)| !repository.owns(change))
        {
            let is_accepted = request.accept.iter().any(|path| change.is_within(path));
            match files.add(change, is_accepted)? {
                Some(stays) => drop(self.staying.insert(index, stays)),
                None => self.taken.push(index),
            }
            pending.extend(change.paths().map(|path| change.root.join(path)));
        }
        if let (Some(fork), Some(tip)) = (&fork, tip) {
            for change in found(objects.tree_diff(Some(fork), tip))? {
                let path = work_tree.top.join(&change.path);
                if !pending.contains(&path) && files.take_back(&change.path)? {
                    self.taken_back.push(path);
                }
            }
        }
        if files.edits.is_empty() {
            return Ok(None);
        }
        self.with_host_edits = files
            .with_host_edits
            .iter()
            .map(|name| work_tree.top.join(name))
            .collect();
        for (name, entry) in files.edits {
            found(files.tip.set(&name, entry))?;
            self.uncommitted.push(work_tree.top.join(name));
        }
        let mut made = found(files.tip.finish(format))?;
        let tree = &found(made.last())?.id;
        let commit = NewObject::commit(format, &config, (tree, tip), &request.message);
        let id = commit.id.clone();
        made.push(commit);
        let blobs = files
            .blobs
            .into_iter()
            .map(|(id, side)| (id, ("blob", side)));
        let made = made
            .into_iter()
            .map(|it| (it.id, (it.kind, Side::file(0o444, it.bytes))));
        self.objects = blobs.chain(made).collect();
        Ok(Some(id))
    }

    /// A branch or tag that only the box has keeps its name. Other commits that the branch lacks
    /// get a ref under `refs/safebox`.
    fn keep_other_refs(&mut self, repository: &ProjectRepository, tip: Option<&str>) {
        for update in repository.updates() {
            let Some(value) = update.new.clone().filter(|value| refs::is_id(value)) else {
                continue;
            };
            let is_free = |name: &Path| {
                repository.in_the_way(name).is_none()
                    && !name
                        .to_str()
                        .is_some_and(|name| repository.is_checked_out(name))
                    && !self.refs.iter().any(|taken| clashes(&taken.name, name))
            };
            let is_named = update.name.starts_with(HEADS) || update.name.starts_with("refs/tags");
            let name = match tip {
                _ if update.name == self.refs[0].of => None,
                _ if is_named && is_free(&update.name) => Some(update.name.clone()),
                Some(tip) if repository.objects.leads_to(&value, tip) => None,
                _ => update.refuge(&value).filter(|name| is_free(name)),
            };
            let of = update.name.clone();
            self.refs
                .extend(name.map(|name| NewRef { name, value, of }));
        }
    }
}

/// Whether the repository is in a state from which a branch can be made.
fn check(repository: &ProjectRepository) -> Result<()> {
    let has = |name: &str| repository.in_box(&repository.own.join(name)).is_some();
    if repository.in_box(reftable::LIST.as_ref()).is_some() {
        return Err(Error::new(
            "the repository keeps its refs in a reftable, which safebox cannot add to",
        ));
    }
    let is_remade =
        (repository.scan().item(&repository.path)).is_some_and(|item| item.record.sealed);
    if !has("HEAD") || is_remade {
        return Err(Error::new("the run deleted or recreated the repository"));
    }
    let is_boxs = |name: &str| {
        let path = repository.path.join(&repository.own).join(name);
        repository
            .scan()
            .item(&path)
            .is_some_and(|item| item.boxed.is_some())
    };
    match UNFINISHED.iter().find(|(name, _)| is_boxs(name)) {
        Some((_, what)) => Err(Error::new(format!("a {what} is unfinished in the box"))),
        None => Ok(()),
    }
}

/// No ref is written unless all that it reaches will be on the host.
fn require_objects<'a>(
    repository: &ProjectRepository,
    tips: impl Iterator<Item = &'a String>,
) -> Result<()> {
    let known = (
        &repository.host_objects,
        repository.host_refs.values().cloned(),
    );
    let host = repository.scan().host_git_dir(&repository.path);
    let mut reach = Reach::new(&repository.objects, known, &host);
    for tip in tips {
        (reach.value(tip))
            .map_err(|gap| Error::new(format!("the box's commits are incomplete: {gap}")))?;
    }
    Ok(())
}
