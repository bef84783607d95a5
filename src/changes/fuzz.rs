//! Fuzz targets for what a run leaves in a box, and for a journal that was damaged.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{CWD, FileType, Mode, XattrFlags};

use super::apply::selection::Selection;
use super::apply::{commit, undo};
use super::plan::ChangePlan;
use super::{after_run, before_run};
use crate::common::dirs::Dirs;
use crate::common::error::Result;
use crate::common::report::Silent;
use crate::git::refs::{self, PackedRefs};
use crate::git::{Index, config_entries, index_digest, index_entries};
use crate::overlay::{BoxName, StagedBox, StoreKind, remove_tree};

pub fn git_files(bytes: &[u8]) {
    let is_index = index_digest(bytes).is_some();
    assert!(!is_index || Index::parse(bytes, |_| Some(bytes.to_vec())).is_some());
    index_entries(bytes);
    if let Some(staged) = Index::parse(bytes, |_| None).and_then(Index::staged) {
        staged.merged(&staged, &staged).map(|it| it.to_bytes());
    }
    crate::git::reftable::Stack::read(b"table", |_| Some(bytes.to_vec()));
    assert!(config_entries(bytes).count() <= bytes.len());
    refs::parse(bytes);
    let main = Path::new("refs/heads/main");
    let without = refs::packed_without(bytes, |name| name == main);
    assert_eq!(PackedRefs::parse(&without).get(main), None);
}

/// Whatever is in the upper, a commit leaves the host as the run saw it, and an undo as it was.
pub fn upper(mut bytes: &[u8]) {
    let (host, upper) = (grow(&mut bytes, 3, false), grow(&mut bytes, 3, true));
    let world = World::after_commit(&host, &upper);
    let merged = merge(&host, &upper);
    assert_eq!(read(&world.project), merged);
    if merged != host {
        world.undo().unwrap();
        assert_eq!(read(&world.project), host);
    }
}

/// Each pair of bytes damages the record of a commit. An undo must still stay in the project.
pub fn journal(damage: &[u8]) {
    let mut bytes =
        &b"\x01\x03\x01\x02\x00\x00\x02\x01\x09\x04\x03\x01\x00\x03\x05\x00\x00\x00"[..];
    let (host, upper) = (grow(&mut bytes, 2, false), grow(&mut bytes, 2, true));
    let world = World::after_commit(&host, &upper);
    let only_child = |of: PathBuf| of.read_dir().unwrap().next().unwrap().unwrap().path();
    let history = only_child(world.dirs.state.join("history"));
    let records = history
        .read_dir()
        .unwrap()
        .map(|it| it.unwrap().path().join("journal"));
    let path = records.into_iter().find(|path| path.exists()).unwrap();
    let mut journal = fs::read(&path).unwrap();
    let mut at = 0;
    for &[step, value] in damage.as_chunks().0 {
        at = (at + usize::from(step)) % journal.len();
        journal[at] = value;
    }
    fs::write(path, journal).unwrap();
    let _ = world.undo();
}

type Entries = BTreeMap<OsString, Entry>;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Entry {
    File { contents: Vec<u8>, executable: bool },
    Link(PathBuf),
    Directory(Entries),
    Opaque(Entries),
    Whiteout,
}

/// Each byte chooses what one name is.
fn grow(bytes: &mut &[u8], depth: usize, is_upper: bool) -> Entries {
    let names: [&[u8]; 4] = [b"a", b"b", b"a b", b"-\n\xff"];
    let targets = ["a", "..", "../outside", "../../outside/file"];
    let mut entries = Entries::new();
    for name in names {
        let choice = bytes.split_off_first().map_or(0, |&byte| usize::from(byte));
        let entry = match (choice % 8, choice / 8) {
            (1, variant) => Entry::File {
                contents: "line\n".repeat(variant % 4).into(),
                executable: variant & 4 != 0,
            },
            (2, variant) => Entry::Link(targets[variant % targets.len()].into()),
            (3, _) if depth > 0 => Entry::Directory(grow(bytes, depth - 1, is_upper)),
            (4, _) if is_upper => Entry::Whiteout,
            (5, _) if is_upper && depth > 0 => Entry::Opaque(grow(bytes, depth - 1, true)),
            _ => continue,
        };
        entries.insert(OsStr::from_bytes(name).into(), entry);
    }
    entries
}

/// What the kernel's overlay would show.
fn merge(lower: &Entries, upper: &Entries) -> Entries {
    let mut merged = lower.clone();
    for (name, entry) in upper {
        let entry = match (entry, merged.remove(name)) {
            (Entry::Whiteout, _) => continue,
            (Entry::Directory(own), Some(Entry::Directory(below))) => {
                Entry::Directory(merge(&below, own))
            }
            (Entry::Directory(own) | Entry::Opaque(own), _) => {
                Entry::Directory(merge(&Entries::new(), own))
            }
            (other, _) => other.clone(),
        };
        merged.insert(name.clone(), entry);
    }
    merged
}

fn write(directory: &Path, entries: &Entries) {
    for (name, entry) in entries {
        let path = directory.join(name);
        match entry {
            Entry::File {
                contents,
                executable,
            } => {
                fs::write(&path, contents).unwrap();
                let mode = if *executable { 0o755 } else { 0o644 };
                fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
            }
            Entry::Link(target) => symlink(target, path).unwrap(),
            Entry::Directory(within) | Entry::Opaque(within) => {
                fs::create_dir(&path).unwrap();
                write(&path, within);
            }
            Entry::Whiteout => {
                rustix::fs::mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), 0)
                    .unwrap();
            }
        }
        if let Entry::Opaque(_) = entry {
            let path = directory.join(name);
            rustix::fs::setxattr(path, "user.overlay.opaque", b"y", XattrFlags::empty()).unwrap();
        }
    }
}

fn read(directory: &Path) -> Entries {
    let entry = |found: fs::DirEntry| {
        let (path, metadata) = (found.path(), found.metadata().unwrap());
        let entry = match fs::read_link(&path) {
            Ok(target) => Entry::Link(target),
            Err(_) if metadata.is_dir() => Entry::Directory(read(&path)),
            Err(_) => Entry::File {
                contents: fs::read(path).unwrap(),
                executable: metadata.permissions().mode() & 0o100 != 0,
            },
        };
        (found.file_name(), entry)
    };
    directory
        .read_dir()
        .unwrap()
        .map(|found| entry(found.unwrap()))
        .collect()
}

/// A project with a directory beside it, which is checked for changes when this is dropped.
struct World {
    dirs: Dirs,
    project: PathBuf,
    name: BoxName,
}

impl World {
    fn after_commit(host: &Entries, upper: &Entries) -> Self {
        let base = std::env::var_os("TMPDIR").map_or("/var/tmp".into(), PathBuf::from);
        let home = base.join(format!("safebox-fuzz-{}", std::process::id()));
        let world = Self {
            project: home.join("app"),
            name: BoxName::DEFAULT.parse().unwrap(),
            dirs: Dirs {
                config: home.join("config"),
                state: home.join("state"),
                memory: None,
                copies: home.join("copies"),
                home,
            },
        };
        let Self {
            dirs,
            project,
            name,
        } = &world;
        fs::create_dir_all(project).unwrap();
        fs::create_dir(dirs.home.join("outside")).unwrap();
        fs::write(dirs.home.join("outside/file"), "untouched").unwrap();
        write(project, host);
        // A file's times come from a coarse clock, and must predate the run.
        std::thread::sleep(Duration::from_millis(12));

        let staged =
            StagedBox::open_or_create(dirs, project, name, Some(StoreKind::Disk), &Silent).unwrap();
        let beginning = before_run(&staged, "run", "true".into(), Vec::new()).unwrap();
        beginning.record(&staged).unwrap();
        write(&staged.roots()[0].upper, upper);
        after_run(&staged, "run", 0).unwrap();
        let plan = ChangePlan::of(&staged).unwrap();
        let selection = Selection {
            accept: vec![project.clone()],
            ..Selection::default()
        };
        commit::commit(dirs, &Silent, staged, &plan, &selection).unwrap();
        world
    }

    fn undo(&self) -> Result<()> {
        undo::undo(
            &self.dirs,
            &Silent,
            &self.project,
            &self.name,
            Default::default(),
        )
        .map(drop)
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let outside = read(&self.dirs.home.join("outside"));
        let _ = remove_tree(&self.dirs.home);
        let untouched = Entry::File {
            contents: "untouched".into(),
            executable: false,
        };
        assert_eq!(outside, Entries::from([("file".into(), untouched)]));
    }
}
