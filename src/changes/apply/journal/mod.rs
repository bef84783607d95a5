//! Changing the host so that, whenever it is cut short, the next command can finish the job.
//!
//! ```text
//! STATE/journal/BOX/    a transaction under way; it becomes STATE/history/BOX/ID when done
//!     header            the box and its roots, written first
//!     slots/            what is about to go onto the host, and then what came off it
//!     guards, git       what the steps depend on, and what they mean to git
//!     journal           the steps; the host changes only once this exists and all is synced
//!     outcome           which steps took effect, once that is synced too
//! ```

mod apply;
pub mod git_state;
mod guards;
mod header;
mod mounts;
mod recover;
pub mod step;
mod update_box;

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::fs::Mode;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use self::apply::Executor;
use self::guards::Guards;
pub use self::header::{Header, HostRoot};
pub use self::recover::{recover, recover_box};
use self::step::{Step, reserve, slot_name};
pub use self::update_box::{return_undone, settle};
use super::history::History;
use crate::changes::apply::groups;
use crate::changes::copy::copy_entry;
use crate::changes::format::{self, Draft};
use crate::changes::parallel;
use crate::common::dirs::{Dirs, create_private};
use crate::common::error::{Context, Error, OrLog, Result};
use crate::common::report::Reporter;
use crate::common::text::{quote, show};
use crate::common::tree::{Node, Tree, now};
use crate::overlay::{StagedBox, StoreKind, remove_tree};

const WORTH_AN_EARLY_SYNC: usize = 2000;

#[derive(Serialize, Deserialize)]
pub struct Journal {
    pub steps: Vec<Step>,
    /// Whether to retract everything if the host has changed under any step.
    pub is_all_or_nothing: bool,
    #[serde(skip)]
    pub guards: Guards,
}

impl Journal {
    pub fn new(steps: Vec<Step>) -> Self {
        Self {
            steps,
            is_all_or_nothing: false,
            guards: Guards::default(),
        }
    }

    /// From a transaction's directory.
    pub fn load(directory: &Path) -> Result<Option<Self>> {
        let Some(mut journal) = format::read::<Self>(&directory.join("journal"))? else {
            return Ok(None);
        };
        journal.guards = format::read(&directory.join("guards"))?.unwrap_or_default();
        journal
            .guards
            .units
            .retain(|&number, _| number < journal.steps.len());
        Ok(Some(journal))
    }
}

pub enum Ending {
    /// For each step, whether it is in effect.
    Applied(Vec<bool>),
    RolledBack(Error),
}

pub struct Transaction {
    pub history: History,
    pub header: Header,
    directory: PathBuf,
    shared_slots: OwnedFd,
    roots: Vec<(Result<Arc<Tree>>, Option<OwnedFd>)>,
    /// The slots of each of the header's mounts, while they are in use.
    mount_slots: Vec<OwnedFd>,
    /// Whether the host may have changed. Until then, dropping this removes every trace of it.
    is_sealed: AtomicBool,
}

impl Transaction {
    /// Each root comes with whether any step will touch it.
    pub fn begin(
        dirs: &Dirs,
        staged: &StagedBox,
        history: History,
        roots: &[(&Path, bool)],
        undoes: Option<String>,
    ) -> Result<Self> {
        let directory = history.pending(dirs);
        if directory.exists() {
            return Err(
                Error::new("an earlier commit or undo of this box is not finished")
                    .hint("run `safebox status`, which finishes it or says what blocks it"),
            );
        }
        for (path, _) in roots.iter().filter(|(_, is_used)| *is_used) {
            Tree::open(path).map_err(|error| {
                error.hint(format!(
                    "put it back, or drop its changes: safebox revert{} {}",
                    staged.name().flag(),
                    quote(path)
                ))
            })?;
        }
        create_private(&directory.join("slots"))?;
        let start = || {
            let shared = open(&directory.join("slots"))?;
            let roots = roots.iter().map(|&(path, is_used)| HostRoot {
                path: path.to_owned(),
                has_own_slots: is_used && !takes_renames_from(&shared, path),
            });
            let header = Header {
                id: history.next_id(now()),
                project: staged.project().to_owned(),
                name: staged.name().clone(),
                was_on_disk: staged.store_kind() == StoreKind::Disk,
                undoes,
                roots: roots.collect(),
                mounts: Vec::new(),
            };
            format::write(&directory.join("header"), &header)?;
            header
                .own_slots()
                .try_for_each(|path| create_private(&path))?;
            Self::open(history, directory.clone(), header, true)
        };
        start().inspect_err(|_| drop(clear(&directory)))
    }

    fn open(
        history: History,
        directory: PathBuf,
        header: Header,
        uses_own_slots: bool,
    ) -> Result<Self> {
        let roots = header.roots.iter().map(|root| {
            let slots =
                (root.has_own_slots && uses_own_slots).then(|| open(&header.slots_in(root)));
            Ok((Tree::open(&root.path), slots.transpose()?))
        });
        Ok(Self {
            roots: roots.collect::<Result<_>>()?,
            mount_slots: (header.slots_on_mounts().filter(|_| uses_own_slots))
                .map(|path| open(&path))
                .collect::<Result<_>>()?,
            shared_slots: open(&directory.join("slots"))?,
            is_sealed: directory.join("journal").exists().into(),
            history,
            header,
            directory,
        })
    }

    pub fn id(&self) -> &str {
        &self.header.id
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn host(&self, root: usize) -> Result<&Arc<Tree>> {
        let found = self
            .roots
            .get(root)
            .ok_or_else(|| Error::new("the journal is damaged"))?;
        found.0.as_ref().map_err(Error::clone)
    }

    /// Gives slots to the mounts that hold `directories`, in which steps are to work.
    pub fn reach<'a>(
        mut self,
        directories: impl Iterator<Item = (usize, &'a Path)>,
    ) -> Result<Self> {
        let roots: Vec<_> = self.header.roots.iter().map(|root| &*root.path).collect();
        self.header.mounts = mounts::holding(&roots, directories);
        if !self.header.mounts.is_empty() {
            mounts::record(&self.directory, &self.header.mounts)?;
            let make = |path: PathBuf| create_private(&path).and_then(|()| open(&path));
            self.mount_slots = self
                .header
                .slots_on_mounts()
                .map(make)
                .collect::<Result<_>>()?;
        }
        Ok(self)
    }

    /// The slots from which a rename reaches `path`.
    pub fn slots(&self, root: usize, path: &Path) -> BorrowedFd<'_> {
        self.own_slots(root, path)
            .unwrap_or(&self.shared_slots)
            .as_fd()
    }

    fn own_slots(&self, root: usize, path: &Path) -> Option<&OwnedFd> {
        let mut mounts = self.header.mounts.iter().zip(&self.mount_slots);
        let on_mount = mounts.find_map(|(mount, slots)| mount.holds(root, path).then_some(slots));
        on_mount.or_else(|| self.roots.get(root)?.1.as_ref())
    }

    /// An undo brings back what it can as it was.
    fn keep_groups(&self, steps: &[Step]) {
        for step in steps.iter().take_while(|_| groups::are_kept()) {
            let replaces = step.old().is_some();
            if step.is_swap()
                && step.result().is_some()
                && (replaces || self.header.undoes.is_none())
                && let Ok(host) = self.host(step.root)
            {
                let (slots, name) = (self.slots(step.root, &step.path), slot_name(step.slot));
                let kept = groups::keep((slots, &name), host, &step.path, replaces);
                OrLog::or_log(kept, "a committed file has another group than it had");
            }
        }
    }

    /// Makes the journal durable, and carries it out. After an error, the host is as it was.
    pub fn carry_out(&self, journal: &Journal, reporter: &dyn Reporter) -> Result<Vec<bool>> {
        self.keep_groups(&journal.steps);
        format::write(&self.directory.join("guards"), &journal.guards)?;
        format::write(
            &self.directory.join("git"),
            &self.git_values(&journal.steps)?,
        )?;
        let draft = Draft::write(&self.directory.join("journal"), journal)?;
        self.sync()?;
        draft.publish()?;
        self.is_sealed.store(true, Relaxed);
        match self.apply(journal, false, reporter)? {
            Ending::Applied(applied) => Ok(applied),
            Ending::RolledBack(error) => {
                self.is_sealed.store(false, Relaxed);
                Err(error.hint("the host is as it was, and nothing is lost"))
            }
        }
    }

    /// An error leaves the transaction for the next command.
    fn apply(&self, journal: &Journal, resumed: bool, reporter: &dyn Reporter) -> Result<Ending> {
        let steps = &journal.steps;
        let attempt = || {
            File::open(&self.directory)
                .and_then(|directory| directory.sync_all())
                .with_context(|| format!("cannot sync {}", show(&self.directory)))?;
            let progress = reporter.progress("applying", Some(steps.len() as u64));
            let applied = Executor::new(self).advance(journal, resumed, &*progress)?;
            let mut skipped = steps
                .iter()
                .zip(&applied)
                .filter(|(step, taken)| !**taken && !step.is_incidental());
            // After a kill the user may have edited what is already done, so there is no way back.
            let must_be_whole = journal.is_all_or_nothing && !resumed;
            if let Some((step, _)) = skipped.next().filter(|_| must_be_whole) {
                let path = self.host(step.root)?.path.join(&step.path);
                return Err(Error::new(format!(
                    "{} has changed on the host, or git has it locked",
                    show(path)
                )));
            }
            let kept = self
                .gather_slots(steps)
                .context("cannot keep the replaced files for undo");
            kept.map_err(|error| error.hint("make room (`safebox gc` drops every undo record), or set XDG_STATE_HOME to a place on the project's disk"))?;
            let draft = Draft::write(&self.directory.join("outcome"), &applied)?;
            self.sync()?;
            draft.publish().map(|()| applied)
        };
        let error = match attempt() {
            Ok(applied) => return Ok(Ending::Applied(applied)),
            Err(error) => error,
        };
        match Executor::new(self).roll_back(steps) {
            Ok(true) => {
                self.sync().or_log("a rollback is not synced to disk");
                Ok(Ending::RolledBack(error))
            }
            _ => Err(error.hint(
                "nothing is lost: once that is fixed, the next safebox command finishes the job",
            )),
        }
    }

    /// Does `work` while the disk takes the slots that are `filled`, which leaves less to wait for
    /// before the host can change.
    pub fn writing_back<T>(&self, filled: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if filled < WORTH_AN_EARLY_SYNC {
            return work();
        }
        let (done, synced) = parallel::join(work, || self.sync());
        // The kernel reports a failed write only once.
        synced.transpose().and(done)
    }

    /// One `syncfs` for each file system, however many files there are.
    fn sync(&self) -> Result<()> {
        let own = self.roots.iter().filter_map(|(_, slots)| slots.as_ref());
        let mut devices = Vec::new();
        for slots in own.chain(&self.mount_slots).chain([&self.shared_slots]) {
            let device = rustix::fs::fstat(slots).context("cannot sync")?.st_dev;
            if !devices.contains(&device) {
                devices.push(device);
                rustix::fs::syncfs(slots).context("cannot sync the disk")?;
            }
        }
        Ok(())
    }

    /// Copies what is in the roots' own slots to the shared ones, which outlast them.
    fn gather_slots(&self, steps: &[Step]) -> io::Result<()> {
        let shared = self.shared_slots.as_fd();
        for step in steps {
            let Some(own) = self.own_slots(step.root, &step.path) else {
                continue;
            };
            for slot in std::iter::once(step.slot).chain(step.dropped_slot()) {
                if let Some(node) = Node::at(own, slot_name(slot))? {
                    let name = reserve(shared, slot)?;
                    remove_tree(&self.directory.join("slots").join(&name))?;
                    copy_entry((own.as_fd(), &name), (shared, &name), &node)?;
                }
            }
        }
        Ok(())
    }

    /// Ends a transaction that was applied. Only a commit that can be undone leaves a record.
    pub fn close(self, journal: &Journal, applied: &[bool]) -> Result<()> {
        self.header.remove_own_slots()?;
        let mut steps = journal.steps.iter().zip(applied);
        let is_kept = self.header.undoes.is_none()
            && steps.any(|(step, taken)| *taken && step.can_be_undone());
        self.history
            .file(&self.directory, is_kept.then_some(self.id()))
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if !self.is_sealed.load(Relaxed) {
            clear(&self.directory).or_log("an unused journal stays");
        }
    }
}

/// Removes a transaction that has left the host unchanged.
fn clear(directory: &Path) -> Result<()> {
    format::remove(&directory.join("journal"))?;
    if let Ok(Some(header)) = format::read::<Header>(&directory.join("header")) {
        header.with_mounts(directory)?.remove_own_slots()?;
    }
    remove_tree(directory).with_context(|| format!("cannot remove {}", show(directory)))
}

fn open(path: &Path) -> Result<OwnedFd> {
    let file = fs::File::open(path).with_context(|| format!("cannot open {}", show(path)))?;
    Ok(file.into())
}

/// Whether a file made in `slots` can be renamed into `root`, and be as if made there.
fn takes_renames_from(slots: &OwnedFd, root: &Path) -> bool {
    let (Ok(ours), Ok(theirs)) = (rustix::fs::fstat(slots), rustix::fs::stat(root)) else {
        return false;
    };
    // The kernel compares the mounts before it looks for the name.
    let probe = rustix::fs::renameat(slots, "absent", rustix::fs::CWD, root.join("absent"));
    let passes_on_rights = theirs.st_mode & Mode::SGID.bits() != 0
        || rustix::fs::getxattr(root, "system.posix_acl_default", &mut [0; 0][..]).is_ok();
    let mut labels = [[0; 256]; 2];
    let _ = rustix::fs::fgetxattr(slots, "security.selinux", &mut labels[0][..]);
    let _ = rustix::fs::getxattr(root, "security.selinux", &mut labels[1][..]);
    probe == Err(Errno::NOENT)
        && ours.st_dev == theirs.st_dev
        && !passes_on_rights
        && labels[0] == labels[1]
}
