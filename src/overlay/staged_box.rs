//! Finding, making and discarding a box.
//!
//! ```text
//! box.json       the manifest
//! roots/KEY/     for each staged root: upper/, and the overlay's scratch directories
//! caches/KEY/    the same for each cache, which is never committed
//! saved.json     what was saved from scratch space since the last commit
//! granted.json   the paths that the user let runs stage
//! records/       what `changes` knows about the uppers
//! runs/          a locked file and a socket for each live run
//! RUN.socket     where a live run's own processes reach its supervisor
//! mounted        locked until the last run's mounts are gone
//! filled, tight  there once a run has run out of room, or may have
//! ```

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::mem::MaybeUninit;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, RawDir, RenameFlags, XattrFlags};
use serde::{Deserialize, Serialize};

use super::store::{self, Leftover, Store};
use super::{BoxName, Layers, remove_tree};
use crate::common::dirs::{self, Dirs, StoreKind};
use crate::common::error::{Context, Error, OrLog, Result};
use crate::common::report::Reporter;
use crate::common::stored;
use crate::common::text::show;

const FORMAT: u32 = 1;
const MANIFEST: &str = "box.json";
pub(super) const MOUNT_LOCK: &str = "mounted";

#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    #[serde(with = "stored::path")]
    project: PathBuf,
    name: BoxName,
    roots: Vec<Root>,
    /// Whether the host's edits stay out until the user asks for them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    no_follow: bool,
}

/// A host directory whose changes the box holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Root {
    #[serde(with = "stored::path")]
    pub host: PathBuf,
    /// Relative paths that some run could not see, and no later one has been shown.
    #[serde(with = "stored::paths")]
    pub hidden: Vec<PathBuf>,
    #[serde(skip)]
    pub upper: PathBuf,
}

impl Root {
    /// Stands for this root in a file name.
    pub fn key(&self) -> String {
        store::key(&self.host)
    }
}

/// A box, locked against every other command until it is dropped. A live run holds no lock.
pub struct StagedBox {
    store: Store,
    dir: PathBuf,
    manifest: Manifest,
    lock: File,
    pub(super) dead_runs: Vec<PathBuf>,
}

impl StagedBox {
    /// The box of `directory`, or of the nearest project above it that has pending changes.
    pub fn find(dirs: &Dirs, directory: &Path, name: &BoxName) -> Result<Option<Self>> {
        let stores = Store::existing(dirs)?;
        let mut idle = None;
        for project in directory.ancestors() {
            match Self::open_among(&stores, project, name)? {
                Some(found) if found.is_live() || !found.is_untouched() => return Ok(Some(found)),
                Some(found) if project == directory => idle = Some(found),
                _ => {}
            }
        }
        Ok(idle)
    }

    /// The box of exactly this project.
    pub fn open(dirs: &Dirs, project: &Path, name: &BoxName) -> Result<Option<Self>> {
        Self::open_among(&Store::existing(dirs)?, project, name)
    }

    /// Every box of the user's, each locked only while it is held.
    pub fn each(dirs: &Dirs) -> Result<impl Iterator<Item = Result<Self>>> {
        let places = Store::existing(dirs)?.into_iter().flat_map(|store| {
            let boxes = store.entries().filter(|path| !store::is_leftover(path));
            boxes.map(move |path| (store.clone(), path))
        });
        Ok(places.filter_map(|(store, path)| Self::open_at(&store, path).transpose()))
    }

    /// The project and name of each box with changes. It takes no lock, so
    /// that another project's commit holds nobody up.
    pub fn pending(dirs: &Dirs) -> BTreeSet<(PathBuf, BoxName)> {
        let stores = Store::existing(dirs)
            .or_log("no boxes are known")
            .unwrap_or_default();
        let pending = |dir: PathBuf| {
            let manifest: Manifest =
                stored::read(&dir.join(MANIFEST), FORMAT).or_log("a box is not listed")??;
            let is_touched = |root: &Root| !is_empty(&upper_of(&dir, &root.host));
            manifest
                .roots
                .iter()
                .any(is_touched)
                .then_some((manifest.project, manifest.name))
        };
        let entries = stores.iter().flat_map(Store::entries);
        let boxes = entries.filter(|dir| !store::is_leftover(dir));
        boxes.filter_map(pending).collect()
    }

    /// Opens the project's box, or makes it: in `wanted`, else in memory if that can hold one.
    pub fn open_or_create(
        dirs: &Dirs,
        project: &Path,
        name: &BoxName,
        wanted: Option<StoreKind>,
        reporter: &dyn Reporter,
    ) -> Result<Self> {
        // One lock for both stores, so that two first runs cannot make a box in each.
        let first = Store::of_kind(dirs, StoreKind::Memory).unwrap_or_else(|| Store::disk(dirs));
        loop {
            if let Some(existing) = Self::open(dirs, project, name)? {
                return Ok(existing);
            }
            first.create()?;
            let _creating = store::lock_directory(&first.path)
                .with_context(|| format!("cannot lock {}", show(&first.path)))?;
            let is_there = |store: &Store| store.place_of(project, name).exists();
            if is_there(&first) || is_there(&Store::disk(dirs)) {
                continue;
            }
            if wanted != Some(StoreKind::Disk) {
                let in_memory = match first.kind {
                    StoreKind::Memory => Self::create(&first, project, name),
                    StoreKind::Disk => Err(Error::new("this machine has no writable /dev/shm")),
                };
                match in_memory {
                    Ok(created) => return Ok(created),
                    Err(error) if wanted.is_some() => return Err(error.hint("use `--store disk`")),
                    Err(error) => note_fallback_once(dirs, &error, reporter),
                }
            }
            return Self::create(&Store::disk(dirs), project, name).map_err(|error| {
                error.hint("set XDG_STATE_HOME to a directory on a local disk with free space")
            });
        }
    }

    fn open_among(stores: &[Store], project: &Path, name: &BoxName) -> Result<Option<Self>> {
        for (index, store) in stores.iter().enumerate() {
            let mut later = stores[index + 1..].iter();
            match Self::open_at(store, store.place_of(project, name))? {
                // A `save` was cut short after the copy was complete.
                Some(found) if later.any(|disk| found.has_copy_in(disk)) => found.discard()?,
                Some(found) => return Ok(Some(found)),
                None => {}
            }
        }
        Ok(None)
    }

    pub(super) fn open_at(store: &Store, dir: PathBuf) -> Result<Option<Self>> {
        let lock = store::lock_directory(&dir);
        let Some(lock) = lock.with_context(|| format!("cannot lock {}", show(&dir)))? else {
            return Ok(None);
        };
        let mut manifest: Manifest =
            stored::read(&dir.join(MANIFEST), FORMAT)?.ok_or_else(|| {
                Error::new(format!("{} has lost its {MANIFEST}", show(&dir)))
                    .hint("move that directory away; the changed files are under its roots/")
            })?;
        for root in &mut manifest.roots {
            root.upper = upper_of(&dir, &root.host);
        }
        let mut opened = Self {
            store: store.clone(),
            dir,
            manifest,
            lock,
            dead_runs: Vec::new(),
        };
        opened.dead_runs = opened.await_dead_runs();
        Ok(Some(opened))
    }

    /// Builds the box under another name, so that it appears whole or not at all.
    fn create(store: &Store, project: &Path, name: &BoxName) -> Result<Self> {
        let (draft, lock) = store.draft()?;
        let created = Self::build(store, &draft, lock, project, name);
        if created.is_err() {
            remove_tree(&draft).or_log("half of a new box stays until `gc`");
        }
        created
    }

    fn build(
        store: &Store,
        draft: &Path,
        lock: File,
        project: &Path,
        name: &BoxName,
    ) -> Result<Self> {
        let failure = || format!("cannot make a box in {}", show(&store.path));
        // Without these the overlay still mounts, and then fails to remove directories.
        rustix::fs::fsetxattr(&lock, "user.safebox", b"", XattrFlags::empty())
            .with_context(|| format!("{} cannot hold extended attributes", show(&store.path)))?;
        fs::create_dir(draft.join("records")).with_context(failure)?;
        let mut created = Self {
            store: store.clone(),
            dir: draft.to_owned(),
            manifest: Manifest {
                version: FORMAT,
                project: project.to_owned(),
                name: name.clone(),
                roots: Vec::new(),
                no_follow: false,
            },
            lock,
            dead_runs: Vec::new(),
        };
        created.stage(project, &[])?;
        created.dir = store.place_of(project, name);
        rustix::fs::renameat_with(CWD, draft, CWD, &created.dir, RenameFlags::empty())
            .with_context(failure)?;
        created.manifest.roots[0].upper = upper_of(&created.dir, project);
        Ok(created)
    }

    /// The root that holds the changes beneath `path`, added if there is none, with `hidden`
    /// (relative to `path`) recorded in it.
    pub fn stage(&mut self, path: &Path, hidden: &[PathBuf]) -> Result<Root> {
        let roots = &mut self.manifest.roots;
        let enclosing = (0..roots.len())
            .filter(|&index| path.starts_with(&roots[index].host))
            .max_by_key(|&index| roots[index].host.as_os_str().len());
        if enclosing.is_none() {
            let upper = upper_of(&self.dir, path);
            create_upper(&upper, path)?;
            roots.push(Root {
                host: path.to_owned(),
                hidden: Vec::new(),
                upper,
            });
        }
        let index = enclosing.unwrap_or(roots.len() - 1);
        let root = &mut roots[index];
        let known = root.hidden.len();
        let prefix = path.strip_prefix(&root.host).unwrap_or(path);
        root.hidden
            .extend(hidden.iter().map(|name| prefix.join(name)));
        root.hidden.sort();
        root.hidden.dedup();
        let root = root.clone();
        if enclosing.is_none() || root.hidden.len() > known {
            self.write_manifest()?;
        }
        Ok(root)
    }

    pub fn forget_hidden(&mut self, host: &Path, paths: &[PathBuf]) -> Result<()> {
        for root in self.manifest.roots.iter_mut().filter(|it| it.host == host) {
            root.hidden.retain(|path| !paths.contains(path));
        }
        self.write_manifest()
    }

    /// The layers of a root.
    pub fn layers_of(&self, root: &Root) -> Layers {
        self.layers(&root.host, root.upper.clone())
    }

    pub(super) fn layers(&self, host: &Path, upper: PathBuf) -> Layers {
        Layers {
            host: host.to_owned(),
            kept: None,
            upper,
            volatile: self.store.kind == StoreKind::Disk,
            has_other_owners: false,
        }
    }

    pub fn project(&self) -> &Path {
        &self.manifest.project
    }

    pub fn name(&self) -> &BoxName {
        &self.manifest.name
    }

    /// The project first. One may lie within another; the deeper one holds the changes there.
    pub fn roots(&self) -> &[Root] {
        &self.manifest.roots
    }

    /// Whether an absolute path is in one of the roots.
    pub fn stages(&self, path: &Path) -> bool {
        self.roots().iter().any(|root| path.starts_with(&root.host))
    }

    pub fn store_kind(&self) -> StoreKind {
        self.store.kind
    }

    pub fn follows(&self) -> bool {
        !self.manifest.no_follow
    }

    pub fn set_follows(&mut self, follows: bool) -> Result<()> {
        match std::mem::replace(&mut self.manifest.no_follow, !follows) == follows {
            true => self.write_manifest(),
            false => Ok(()),
        }
    }

    /// Where the project's boxes keep the contents of their bases.
    pub fn contents_dir(&self) -> PathBuf {
        self.store.contents.join(store::key(self.project()))
    }

    pub fn steps_dir(&self) -> PathBuf {
        self.store
            .steps
            .join(store::entry_name(self.project(), self.name()))
    }

    pub fn records_dir(&self) -> PathBuf {
        self.dir.join("records")
    }

    pub(super) fn risk_note(&self) -> PathBuf {
        self.store
            .risk_notes
            .join(store::entry_name(self.project(), self.name()))
    }

    pub(super) fn store(&self) -> &Store {
        &self.store
    }

    pub(super) fn dir(&self) -> &Path {
        &self.dir
    }

    /// Whether every upper is empty.
    pub fn is_untouched(&self) -> bool {
        self.roots().iter().all(|root| self.is_untouched_at(root))
    }

    pub fn is_untouched_at(&self, root: &Root) -> bool {
        is_empty(&root.upper)
    }

    /// Takes a directory inside the box away with one rename, and deletes it in the background.
    pub fn throw_away(&self, path: &Path) -> Result<()> {
        self.store.throw_away(path)
    }

    /// Drops the whole box, in the same way.
    pub fn discard(self) -> Result<()> {
        dirs::remove_if_possible(self.risk_note());
        self.throw_away(&self.dir)
    }

    /// For a box so small that deleting it takes less than starting a process to.
    pub fn discard_empty(self) -> Result<Leftover> {
        dirs::remove_if_possible(self.risk_note());
        self.store.set_aside(&self.dir).map(Leftover)
    }

    fn write_manifest(&self) -> Result<()> {
        stored::write(&self.dir.join(MANIFEST), &self.manifest)
    }
}

impl Drop for StagedBox {
    fn drop(&mut self) {
        // Closing would not be enough while a forked child still has the descriptor.
        let _ = self.lock.unlock();
    }
}

/// Reads a few entries. The C library would read a thousand, which shows in `revert`.
pub(super) fn is_empty(directory: &Path) -> bool {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let Ok(directory) = rustix::fs::open(directory, flags, Mode::empty()) else {
        return false;
    };
    let mut buffer = [MaybeUninit::uninit(); 512];
    let mut entries = RawDir::new(directory, &mut buffer);
    while let Some(entry) = entries.next() {
        if !entry.is_ok_and(|entry| [c".", c".."].contains(&entry.file_name())) {
            return false;
        }
    }
    true
}

fn upper_of(box_dir: &Path, host: &Path) -> PathBuf {
    box_dir.join(format!("roots/{}/upper", store::key(host)))
}

/// The top of an overlay takes its mode from the upper.
pub(super) fn create_upper(upper: &Path, host: &Path) -> Result<()> {
    let failure = || format!("cannot stage {}", show(host));
    let mode = fs::metadata(host)
        .with_context(failure)?
        .permissions()
        .mode();
    dirs::create_private(upper)?;
    fs::set_permissions(upper, fs::Permissions::from_mode(mode)).with_context(failure)
}

fn note_fallback_once(dirs: &Dirs, cause: &Error, reporter: &dyn Reporter) {
    if !reporter.is_silent() && dirs.is_first_time("disk-store") {
        reporter.note(format!("keeping boxes on disk: {cause}"));
    }
}
