//! Gives the host a box's work as a branch, in one transaction that touches no file of a work tree.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::set_aside::{Placed, git_files, note_in_steps, release, set_aside};
use super::stage::{is_damaged_object, stage};
use crate::changes::apply::history::{self, History, Summary};
use crate::changes::apply::journal::step::{Action, Dropped, Step, reserve};
use crate::changes::apply::journal::{Journal, Transaction, settle};
use crate::changes::base::runs::Runs;
use crate::changes::base::version::{BaseContents, Version};
use crate::changes::branch::repository::ProjectRepository;
use crate::changes::branch::uncommitted::{Stays, changed_meanwhile};
use crate::changes::branch::{BranchPlan, BranchRequest, NewRef};
use crate::changes::change::{Role, count};
use crate::changes::copy::{create_file, create_node};
use crate::changes::format;
use crate::changes::plan::ChangePlan;
use crate::changes::plan::shown::Shown;
use crate::changes::side::Side;
use crate::changes::steps::{discard_if_spent, has_checkpoints};
use crate::common::dirs::Dirs;
use crate::common::error::{Context, Error, Result};
use crate::common::report::Reporter;
use crate::common::text::{command_line, quote, show};
use crate::common::tree::{FileKind, Node, now, parents};
use crate::git::layout::{Class, WORK_TREES};
use crate::git::refs;
use crate::overlay::StagedBox;

/// What `commit_branch` would do.
pub fn preview_branch(
    staged: &StagedBox,
    plan: &ChangePlan,
    request: &BranchRequest,
) -> Result<BranchPlan> {
    prepare(staged, plan, request).map(|(_, branch)| branch)
}

/// An idle box loses what the branch has gained. A live one keeps it, so that its run can go on.
pub fn commit_branch(
    dirs: &Dirs,
    reporter: &dyn Reporter,
    staged: StagedBox,
    plan: &ChangePlan,
    request: &BranchRequest,
) -> Result<BranchPlan> {
    let (repository, branch) = prepare(&staged, plan, request)?;
    if branch.refs.is_empty() {
        return Ok(branch);
    }
    crate::changes::keep_installs(&staged, reporter)?;
    let is_idle = plan.is_current(&staged);
    let (files, git_state) = match is_idle {
        true => (taken_files(plan, &branch), git_state(&repository)),
        false => Default::default(),
    };
    let used: BTreeSet<_> = files
        .iter()
        .map(|(root, _)| *root)
        .chain([repository.root])
        .collect();
    let roots = plan.roots.iter().enumerate();
    let roots: Vec<_> = roots
        .map(|(index, root)| (&*root.scan.host.path, used.contains(&index)))
        .collect();
    let transaction =
        Transaction::begin(dirs, &staged, History::lock(dirs, &staged)?, &roots, None)?
            .reach([(repository.root, &*repository.path)].into_iter())?;
    let mut arrivals = Arrivals {
        repository: &repository,
        slots: transaction.slots(repository.root, &repository.path),
        steps: BTreeMap::new(),
        slots_used: 0,
    };
    let untouched = |error: Error| error.hint("the host is as it was, and nothing is lost");
    arrivals.add_objects(&branch).map_err(untouched)?;
    arrivals.add_refs(&branch.refs).map_err(untouched)?;
    let Arrivals {
        mut steps,
        slots_used,
        ..
    } = arrivals;
    let (base_contents, mut set_aside_steps) = (BaseContents::of(&staged), Vec::new());
    for (slot, &placed) in (slots_used..).zip(files.iter().chain(&git_state)) {
        let step = set_aside(&staged, plan, placed, &transaction, slot, &base_contents)
            .map_err(untouched)?;
        // The branch may arrive under the very name that it has in the box.
        match steps
            .get_mut(&step.path)
            .filter(|arrival| arrival.root == step.root && arrival.is_swap())
        {
            Some(arrival) => {
                (arrival.base, arrival.contested, arrival.dropped) =
                    (step.base, step.contested, step.dropped)
            }
            None => set_aside_steps.push(step),
        }
    }
    let mut steps: Vec<_> = steps.into_values().collect();
    // Git finds a pack by its index, and objects by refs.
    steps.sort_by_key(|step| {
        (
            step.role,
            step.path.extension().is_some_and(|end| end == "idx"),
        )
    });
    steps.append(&mut set_aside_steps);
    let journal = Journal {
        guards: Default::default(),
        steps,
        is_all_or_nothing: true,
    };
    let summary = Summary {
        time: now(),
        changes: count(branch.taken.iter().map(|&index| &plan.changes[index])) + 1,
        bytes: files
            .iter()
            .filter_map(|(_, item)| Some(item.boxed?.size))
            .sum(),
        runs: Runs::load(&staged)?.list,
        undone: None,
    };
    format::write(&transaction.directory().join("summary"), &summary)?;
    let applied = transaction.carry_out(&journal, reporter)?;

    if is_idle {
        note_in_steps(&staged, plan, &journal, &applied);
    }
    let updated = if !is_idle {
        Ok(())
    } else if branch.staying.is_empty() && !has_checkpoints(&staged) {
        staged.discard()
    } else {
        settle(&staged, &transaction, &journal, &applied)
            .and_then(|()| release(&staged, plan, &[files, git_state].concat()))
            .and_then(|()| discard_if_spent(staged))
    };
    // The branch stands, and the box can only have too much.
    history::conclude(
        dirs,
        [updated, transaction.close(&journal, &applied)],
        reporter,
    );
    Ok(branch)
}

fn prepare<'a>(
    staged: &StagedBox,
    plan: &'a ChangePlan,
    request: &BranchRequest,
) -> Result<(ProjectRepository<'a>, BranchPlan)> {
    let flag = staged.name().flag();
    let repository = ProjectRepository::of(plan).map_err(|error| {
        error.hint(format!(
            "`safebox commit{flag}` applies the files themselves"
        ))
    })?;
    if !plan.git_is_steady {
        return Err(Error::live("git is running in the box").hint("try again when it is done"));
    }
    let shown = Shown::load(staged, plan)?;
    if let Some(newer) = plan
        .changes
        .iter()
        .find(|change| shown.is_outdated(plan, change))
    {
        let problem = format!(
            "the run has changed {} since the last diff",
            show(&*newer.path)
        );
        return Err(Error::live(problem).hint(format!(
            "see it with `safebox diff{flag}`, then commit again"
        )));
    }
    let branch =
        BranchPlan::of(&repository, request, &BaseContents::of(staged)).map_err(|error| {
            let is_refused = request
                .name
                .as_ref()
                .is_some_and(|name| repository.check_name(name).is_err());
            match plan.free_branch_name(staged.name()) {
                Some(free) if is_refused => error.hint(format!(
                    "name a new one: `safebox commit{flag} --branch {}`",
                    quote(free)
                )),
                Some(_) => error,
                None => error.hint(format!(
                    "`safebox commit{flag} --no-git` applies the files alone"
                )),
            }
        })?;
    let filtered = branch
        .staying
        .iter()
        .filter(|(_, stays)| **stays == Stays::Filtered);
    let filtered: Vec<_> = filtered
        .map(|(&index, _)| plan.changes[index].absolute())
        .collect();
    if let Some(first) = filtered.first() {
        let name = show(first.strip_prefix(&plan.project).unwrap_or(first));
        let script = quote(r#"git add -- "$@" && git commit -m "Add filtered files" -- "$@""#);
        return Err(Error::new(format!(
            "only git can commit {name}, which goes through a filter"
        ))
        .hint(format!(
            "commit it in the box first: `safebox run{flag} -- sh -c {script} sh {}`",
            command_line(&filtered)
        )));
    }
    Ok((repository, branch))
}

/// The paths of the changes that the branch has, and the directories that come and go with only them.
fn taken_files<'a>(plan: &'a ChangePlan, branch: &BranchPlan) -> Vec<Placed<'a>> {
    let staying = branch.staying.keys().map(|&index| &plan.changes[index]);
    let staying: Vec<_> = staying
        .flat_map(|change| change.paths().map(|path| change.root.join(path)))
        .collect();
    let needed: BTreeSet<_> = staying.iter().flat_map(|path| path.ancestors()).collect();
    let implied = plan.roots.iter().flat_map(|root| &root.implied);
    let implied = implied.filter(|change| change.repository.is_none());
    let changes = branch
        .taken
        .iter()
        .map(|&index| &plan.changes[index])
        .chain(implied)
        .filter(|change| !needed.contains(&*change.absolute()));
    let items = changes.flat_map(|change| {
        let own = change
            .paths()
            .filter_map(|path| plan.scan_of(change).item(path));
        own.map(|item| (plan.root_of(change), item))
    });
    items.collect()
}

/// The refs, and this work tree's HEAD, index and the like.
fn git_state<'a>(repository: &'a ProjectRepository) -> Vec<Placed<'a>> {
    let is_state = |name: &Path, class| {
        let is_anothers = name.starts_with(WORK_TREES)
            && !(repository.own.starts_with(WORK_TREES) && name.starts_with(&repository.own));
        !is_anothers && !matches!(class, Class::Object | Class::Local | Class::Active(_))
    };
    let items = git_files(repository.scan(), &repository.path, is_state);
    items.map(|item| (repository.root, item)).collect()
}

/// What is added to the host's repository, by its path in the root.
struct Arrivals<'a> {
    repository: &'a ProjectRepository<'a>,
    slots: BorrowedFd<'a>,
    steps: BTreeMap<Arc<Path>, Step>,
    slots_used: usize,
}

impl Arrivals<'_> {
    fn add_objects(&mut self, branch: &BranchPlan) -> Result<()> {
        let repository = self.repository;
        let changes = repository.plan.changes.iter();
        for change in
            changes.filter(|change| repository.owns(change) && change.role == Role::GitObject)
        {
            let Some(object) = &change.new else { continue };
            self.add(&change.path, Role::GitObject, |slots, slot| {
                let version = stage(object, slots, slot, None)?;
                match version.is_some() && is_damaged_object(change, slots, slot)? {
                    true => Err(io::Error::other("it is damaged in the box")),
                    false => Ok(version),
                }
            })?;
        }
        let format = repository.work_tree.object_format();
        for (id, (kind, contents)) in &branch.objects {
            let path: PathBuf = repository
                .path
                .join("objects")
                .join(&id[..2])
                .join(&id[2..]);
            if self.steps.contains_key(&*path) || repository.scan().host_node(&path)?.is_some() {
                continue;
            }
            self.add(&path, Role::GitObject, |slots, slot| {
                let file = create_file(slots, &reserve(slots, slot)?, 0o444)?;
                let written = format.write_loose(kind, contents.size, contents.open()?, &file)?;
                Ok((written == *id).then_some(Version::new(Node::of(&file)?, None)))
            })?;
        }
        Ok(())
    }

    fn add_refs(&mut self, new_refs: &[NewRef]) -> Result<()> {
        let ProjectRepository {
            path: git_dir,
            host_refs,
            ..
        } = self.repository;
        let host = &self.repository.scan().host;
        for new in new_refs {
            let (path, file) = (
                git_dir.join(&new.name),
                Side::file(0o644, format!("{}\n", new.value).into_bytes()),
            );
            let step = self.add(&path, Role::GitState, |slots, slot| {
                stage(&file, slots, slot, None)
            })?;
            // After an undo, the box has what it had: not this ref.
            step.dropped = Some(if step.old().is_none() {
                Dropped::Deletion
            } else {
                Dropped::Nothing
            });
            let loose = host
                .small_file(&path, 4096)
                .and_then(|text| refs::parse(&text));
            if loose.is_some() && loose.as_ref() != host_refs.get(&new.name) {
                return Err(Error::new(format!(
                    "the host moved {} just now",
                    show(&new.name)
                )));
            }
        }
        // A ref that the host has made and packed meanwhile must not be shadowed.
        let path: Arc<Path> = git_dir.join(refs::PACKED).into();
        let check = self.step(
            &path,
            Role::GitState,
            Action::Keep(self.repository.host_packed),
        );
        self.steps.insert(path, check);
        Ok(())
    }

    /// `fill` gives `None` if the source is no longer what it was.
    fn add(
        &mut self,
        path: &Path,
        role: Role,
        fill: impl FnOnce(BorrowedFd, usize) -> io::Result<Option<Version>>,
    ) -> Result<&mut Step> {
        let host = &self.repository.scan().host;
        let failure = || host.cannot("commit", path);
        for parent in parents(path) {
            if self.steps.contains_key(parent) || host.node(parent).with_context(failure)?.is_some()
            {
                break;
            }
            self.add(parent, Role::GitObject, make_directory)?;
        }
        let old = match role {
            Role::GitObject => None,
            _ => host.node(path).with_context(failure)?,
        };
        let new = fill(self.slots, self.slots_used).with_context(failure)?;
        let new = Some(Box::new(
            new.ok_or_else(|| changed_meanwhile(Path::new("a file")))?,
        ));
        let path = path.into();
        let step = self.step(&path, role, Action::Swap { old, new });
        Ok(self.steps.entry(path).or_insert(step))
    }

    fn step(&mut self, path: &Arc<Path>, role: Role, action: Action) -> Step {
        self.slots_used += 1;
        Step {
            root: self.repository.root,
            path: path.clone(),
            role,
            action,
            slot: self.slots_used - 1,
            base: None,
            contested: None,
            dropped: None,
        }
    }
}

fn make_directory(slots: BorrowedFd, slot: usize) -> io::Result<Option<Version>> {
    let name = reserve(slots, slot)?;
    create_node(slots, &name, FileKind::Directory, 0o755)?;
    Ok(Node::at(slots, name)?.map(|node| Version::new(node, None)))
}
