//! The project's repository, as the host has it and as a run sees it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::changes::change::Change;
use crate::changes::plan::ChangePlan;
use crate::changes::plan::git::soundness::objects_of;
use crate::changes::plan::git::{RefUpdate, value_of};
use crate::changes::plan::scan_upper::UpperScan;
use crate::changes::side::Side;
use crate::common::error::{Error, OrAbsent, Result};
use crate::common::text::{quote, show};
use crate::common::tree::{FileKind, Node, innermost};
use crate::git::refs::{self, PackedRefs};
use crate::git::{GitFiles, MAX_FILE, Objects, StoredGitDir, WorkTree};
use crate::overlay::BoxName;

pub const HEADS: &str = "refs/heads/";
/// Leaves room for `.lock` within a file name.
const MAX_COMPONENT: usize = 250;
const MAX_NAME: usize = 1000;
/// Git's own limit.
const MAX_SYMBOLIC_DEPTH: usize = 5;

pub struct ProjectRepository<'a> {
    pub plan: &'a ChangePlan,
    /// With no symlink in its paths.
    pub work_tree: WorkTree,
    /// The place in `ChangePlan::roots` of the root that holds the common directory.
    pub root: usize,
    /// The common directory, within that root.
    pub path: PathBuf,
    /// Where this work tree's HEAD and index are, within the common directory.
    pub own: PathBuf,
    /// Its place in `ChangePlan::repositories`, if the box changed it.
    pub index: Option<usize>,
    /// The box's and the host's, and then the host's alone.
    pub objects: Objects,
    pub host_objects: Objects,
    pub host_refs: BTreeMap<PathBuf, String>,
    /// The host's `packed-refs` from before `host_refs` were read.
    pub host_packed: Option<Node>,
}

impl<'a> ProjectRepository<'a> {
    /// Only a git directory that runs have staged counts, since any `.git` file can name any other.
    pub fn of(plan: &'a ChangePlan) -> Result<Self> {
        let missing = || Error::new(format!("{} is in no git repository", show(&plan.project)));
        let work_tree = work_tree_of(plan).ok_or_else(missing)?;
        let unstaged = || {
            let name = show(&work_tree.common_dir);
            Error::new(format!(
                "the repository at {name} is not staged in this box"
            ))
        };
        let (root, path) = plan.locate(&work_tree.common_dir).ok_or_else(unstaged)?;
        let own = work_tree.git_dir.strip_prefix(&work_tree.common_dir);
        let (scan, path) = (&plan.roots[root].scan, path.to_owned());
        let (tree, [objects, host_objects]) = (&scan.host, objects_of(scan, &path));
        Ok(Self {
            plan,
            root,
            own: own.map_err(|_| unstaged())?.to_owned(),
            index: (plan.repositories.iter()).position(|it| it.git_dir == work_tree.common_dir),
            objects,
            host_objects,
            host_packed: tree
                .node(&path.join(refs::PACKED))
                .or_absent(&path)
                .flatten(),
            host_refs: StoredGitDir { tree, path: &path }.refs(),
            path,
            work_tree,
        })
    }

    pub fn scan(&self) -> &'a UpperScan {
        &self.plan.roots[self.root].scan
    }

    pub fn updates(&self) -> &'a [RefUpdate] {
        (self.index).map_or(&[], |index| &self.plan.repositories[index].refs)
    }

    /// Whether this is the repository's inert data.
    pub fn owns(&self, change: &Change) -> bool {
        change.repository.is_some() && change.repository == self.index
    }

    /// A file of the common directory, as a run sees it.
    pub fn in_box(&self, name: &Path) -> Option<Side> {
        let path = self.path.join(name).into();
        // The host may have left the branch that the box committed on.
        let is_it = |change: &&Change| self.owns(change) && change.path == path;
        match name
            .ends_with("HEAD")
            .then(|| self.plan.changes.iter().find(is_it))
        {
            Some(Some(head)) => head.new.clone(),
            _ => self.scan().view(&path),
        }
    }

    /// The full name of the branch that the box is on.
    pub fn box_branch(&self) -> Option<String> {
        let head = value_of(&self.in_box(&self.own.join("HEAD"))?)?;
        let name = head.strip_prefix("ref: ")?;
        name.starts_with(HEADS).then(|| name.to_owned())
    }

    /// `None` before the first commit.
    pub fn box_tip(&self) -> Option<String> {
        let packed = PackedRefs::parse(&self.read(refs::PACKED.as_ref()).unwrap_or_default());
        self.resolve_head(|name| {
            let outdated =
                (self.index).and_then(|it| self.plan.repositories[it].outdated_branches.get(name));
            let loose = || self.in_box(name).as_ref().and_then(value_of);
            (outdated.cloned().or_else(loose)).or_else(|| packed.get(name))
        })
    }

    pub fn host_tip(&self) -> Option<String> {
        self.resolve_head(|name| self.host_refs.get(name).cloned())
    }

    fn resolve_head(&self, value: impl Fn(&Path) -> Option<String>) -> Option<String> {
        let next = |found: &String| value(found.strip_prefix("ref: ")?.as_ref());
        let values = std::iter::successors(value(&self.own.join("HEAD")), next);
        values.take(MAX_SYMBOLIC_DEPTH).find(|it| refs::is_id(it))
    }

    /// Whether one of the host's work trees is on this branch.
    pub fn is_checked_out(&self, name: &str) -> bool {
        (self.host_refs.iter()).any(|(head, value)| {
            head.ends_with("HEAD") && value.strip_prefix("ref: ") == Some(name)
        })
    }

    /// The host's ref that has this full name, or that one of the two would be a directory of.
    pub fn in_the_way(&self, name: &Path) -> Option<&Path> {
        let mut taken = self.host_refs.keys().map(PathBuf::as_path);
        taken.find(|taken| clashes(taken, name))
    }

    /// The full name of a new branch.
    pub fn check_name(&self, short: &str) -> Result<String> {
        let name = format!("{HEADS}{short}");
        let is_valid = refs::is_name(name.as_ref())
            && !short.starts_with('-')
            && !matches!(short, "HEAD" | "@")
            && !short.starts_with(HEADS)
            && name.len() <= MAX_NAME
            && short.split('/').all(|part| part.len() <= MAX_COMPONENT);
        if !is_valid {
            return Err(Error::usage(format!(
                "{} is not a valid branch name",
                quote(short)
            )));
        }
        match self.in_the_way(name.as_ref()) {
            Some(taken) => Err(Error::new(format!(
                "the host already has a branch named {}",
                show(taken.strip_prefix(HEADS).unwrap_or(taken))
            ))),
            None if self.is_checked_out(&name) => Err(Error::new(format!(
                "the host has {} checked out",
                show(short)
            ))),
            None => Ok(name),
        }
    }

    /// A name that `check_name` accepts: that of the box's branch or of the box, if it can be.
    pub fn free_name(&self, box_name: &BoxName) -> String {
        let wish = (box_name.as_str() != BoxName::DEFAULT).then(|| box_name.to_string());
        let own = self.box_branch().map(|name| name[HEADS.len()..].to_owned());
        let names = own
            .into_iter()
            .chain(wish.into_iter().chain(["safebox".to_owned()]));
        (names.chain((2..).map(|number| format!("safebox-{number}"))))
            .find(|name| self.check_name(name).is_ok())
            .unwrap_or_default()
    }
}

impl GitFiles for ProjectRepository<'_> {
    fn read(&self, name: &Path) -> Option<Vec<u8>> {
        let side = self.in_box(name).filter(|side| side.kind == FileKind::File);
        side?.snapshot(MAX_FILE)
    }
}

pub fn clashes(a: &Path, b: &Path) -> bool {
    a.starts_with(b) || b.starts_with(a)
}

pub fn work_tree_of(plan: &ChangePlan) -> Option<WorkTree> {
    let found = WorkTree::enclosing(&plan.project)?;
    Some(WorkTree {
        git_dir: found.git_dir.canonicalize().or_absent(&found.git_dir)?,
        common_dir: found
            .common_dir
            .canonicalize()
            .or_absent(&found.common_dir)?,
        top: found.top,
    })
}

impl ChangePlan {
    /// The place in `roots` of the deepest root that holds an absolute path, and the path there.
    pub(in crate::changes) fn locate<'a>(&self, path: &'a Path) -> Option<(usize, &'a Path)> {
        let roots = self.roots.iter().map(|root| &root.scan.host.path);
        innermost((0..).zip(roots), path)
    }
}
