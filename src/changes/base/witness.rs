//! Looks at the host beside a run that has just begun, so that what the user edits during the run
//! still has a base. It records only what its ctime shows to be as it was at the start.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use super::testimony::{Contents, Fact, Recorder, Testimony};
use crate::changes::side::Side;
use crate::common::tree::{
    FileKind, Node, SECOND, Time, Tree, entries_in, free_space, is_top, parents,
};
use crate::git::ignored::IgnoreRules;
use crate::git::layout::{in_git_dir, is_bulk};
use crate::git::{IndexEntry, WorkTree, index_entries};
use crate::overlay::{Root, StagedBox};

const FIRST_LOOK_ENTRIES: usize = 300;
/// A short command is over before the second look.
const SECOND_LOOK: Duration = Duration::from_millis(150);
/// What the top directory may hold to be listed before the command starts.
const QUICK_LISTING: usize = 200;

const MAX_ENTRIES: usize = 200_000;
const MAX_BYTES: u64 = 48 << 20;
const MAX_FILE: u64 = 512 << 10;
const MAX_GIT_FILE: u64 = 16 << 20;

/// Made with the box locked, and started once the run has lasted for `DELAY`.
#[derive(Default)]
pub struct Witness {
    walks: Vec<Walk>,
}

/// Dropping it stops the witness.
pub struct Watching {
    _stop: Sender<()>,
}

impl Witness {
    /// A command that does nothing is over by then.
    pub const DELAY: Duration = Duration::from_millis(5);

    pub(in crate::changes) fn prepare(staged: &StagedBox, since: Time) -> Self {
        let roots = staged.roots().iter();
        let walks = roots.filter_map(|root| Walk::prepare(staged, root, since));
        Self {
            walks: walks.collect(),
        }
    }

    pub fn start(self) -> Watching {
        let (stop, stopped) = channel();
        if !self.walks.is_empty() {
            // Without a witness more is held as a conflict, and nothing is lost.
            let _ = std::thread::Builder::new().spawn(move || self.watch(&stopped));
        }
        Watching { _stop: stop }
    }

    fn watch(mut self, stopped: &Receiver<()>) {
        let goes_on = |wait| stopped.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
        for (wait, entries) in [
            (Duration::ZERO, FIRST_LOOK_ENTRIES),
            (SECOND_LOOK, MAX_ENTRIES),
        ] {
            if self.walks.is_empty() || !goes_on(wait) {
                return;
            }
            for walk in &mut self.walks {
                while walk.seen < entries && goes_on(Duration::ZERO) && walk.advance() {}
            }
            self.walks.retain(|walk| !walk.queue.is_empty());
        }
    }
}

/// Lists the directories that a commit is about to change under a live run, if the witness has
/// not yet, so that the commit is not taken for something the user did.
pub fn list_before_changing<'a>(
    staged: &StagedBox,
    root: &Root,
    since: Time,
    directories: impl Iterator<Item = &'a Path>,
) -> Option<()> {
    let (host, testimony) = (Tree::open(&root.host).ok()?, Testimony::load(staged, root));
    let mut recorder = Recorder::open(staged, root).ok()?;
    let is_original = |path: &Path| {
        host.node(path).ok().flatten().is_some_and(|node| {
            node.predates(since) || testimony.inode(path) == Some(Some(node.inode))
        })
    };
    for path in directories.filter(|path| parents(path).all(is_original)) {
        if let Ok(Some(fact)) = listing(&host, path, since, MAX_ENTRIES) {
            recorder.add(path, fact);
        }
    }
    recorder.flush().ok().map(drop)
}

fn listing(
    host: &Tree,
    path: &Path,
    since: Time,
    limit: usize,
) -> io::Result<Option<Fact<'static>>> {
    let Some(directory) = host.directory(path)? else {
        return Ok(None);
    };
    let entries = entries_in(&directory, limit)?;
    let is_unchanged = Node::of(&directory)?.predates(since);
    Ok(entries.filter(|_| is_unchanged).map(Fact::Listing))
}

struct Walk {
    host: Arc<Tree>,
    hidden: Vec<PathBuf>,
    since: Time,
    recorder: Recorder,
    /// Directories that are proven to be the ones from the start, with their inodes.
    queue: VecDeque<(PathBuf, u64)>,
    seen: usize,
    written: u64,
    /// Too slow to load for the first look, unless a file needs it.
    git: Option<(IgnoreRules, CleanFiles)>,
}

impl Walk {
    fn prepare(staged: &StagedBox, root: &Root, since: Time) -> Option<Self> {
        let (host, top) = (Tree::open(&root.host).ok()?, Path::new(""));
        let mut recorder = Recorder::open(staged, root).ok()?;
        if let Some(fact) = listing(&host, top, since, QUICK_LISTING).ok()? {
            recorder.add(top, fact);
            recorder.flush().ok()?;
        }
        Some(Self {
            queue: [(top.to_owned(), host.node(top).ok()??.inode)].into(),
            host,
            hidden: root.hidden.clone(),
            since,
            recorder,
            seen: 0,
            written: 0,
            git: None,
        })
    }

    /// Records one directory, and says whether to go on.
    fn advance(&mut self) -> bool {
        let Some((path, inode)) = self.queue.pop_front() else {
            return false;
        };
        // The run needs the store more.
        let room = MAX_BYTES.min(free_space(&self.recorder.file) / 8);
        let _ = self.directory(&path, inode, room);
        match self.recorder.flush() {
            Ok(bytes) if self.written + bytes < room => self.written += bytes,
            _ => self.queue.clear(),
        }
        true
    }

    fn directory(&mut self, path: &Path, inode: u64, room: u64) -> Option<()> {
        let directory = self.host.directory(path).ok()??;
        let entries = entries_in(&directory, MAX_ENTRIES).ok()??;
        let node = Node::of(&directory)
            .ok()
            .filter(|node| node.inode == inode)?;
        let is_unchanged = node.predates(self.since);
        self.seen += entries.len();
        if self.seen > FIRST_LOOK_ENTRIES {
            self.load_git();
        }
        let may_skip = !is_top(path) && !in_git_dir(&self.host.path, path);
        let git = self.git.as_mut().filter(|_| may_skip);
        if git.is_some_and(|(rules, _)| rules.covering(path, true).is_some()) {
            self.recorder.add(path, Fact::Ignored);
            return None;
        }
        if is_unchanged {
            self.recorder.add(path, Fact::Listing(entries.clone()));
        }
        for (name, listed) in &entries {
            let child = path.join(name);
            let node = Node::at(&directory, name).ok().flatten();
            let Some(node) = node.filter(|_| self.hidden.binary_search(&child).is_err()) else {
                continue;
            };
            let is_old = node.predates(self.since);
            if is_old {
                self.record(&child, node, room);
            }
            if node.is_directory() && (is_old || (is_unchanged && node.inode == *listed)) {
                match in_git_dir(&self.host.path, &child) {
                    true if is_bulk(&child) => self.recorder.add(&child, Fact::Ignored),
                    true => self.queue.push_front((child, node.inode)),
                    false => self.queue.push_back((child, node.inode)),
                }
            }
        }
        Some(())
    }

    fn load_git(&mut self) {
        let load = || (IgnoreRules::of(&self.host), CleanFiles::of(&self.host.path));
        self.git.get_or_insert_with(load);
    }

    fn record(&mut self, path: &Path, node: Node, room: u64) {
        // Only git can supply a file that is too large to keep.
        if node.size > MAX_FILE {
            self.load_git();
        }
        if let Some(id) = self.git.as_ref().and_then(|(_, clean)| clean.id_of(&node)) {
            return self
                .recorder
                .add(path, Fact::Node(node, Contents::Blob(id)));
        }
        let limit = if in_git_dir(&self.host.path, path) {
            MAX_GIT_FILE
        } else {
            MAX_FILE
        };
        // Contents get half of the room, so that listings never lack it.
        let is_wanted = matches!(node.kind, FileKind::File | FileKind::Symlink)
            && self.written + node.size < room / 2;
        let side = is_wanted.then(|| Side::stored(&self.host, &path.into(), node).ok());
        let bytes = side.flatten().and_then(|side| side.snapshot(limit));
        let contents = bytes.as_deref().map_or(Contents::Unread, Contents::Bytes);
        self.recorder.add(path, Fact::Node(node, contents));
        if bytes.is_some() {
            self.written += self.recorder.flush().unwrap_or(room);
        }
    }
}

/// The entries of git's index, by inode.
struct CleanFiles(HashMap<u32, IndexEntry>);

impl CleanFiles {
    fn of(root: &Path) -> Self {
        let read = || {
            let git_dir = Tree::open(&WorkTree::enclosing(root)?.git_dir).ok()?;
            let written = git_dir.node(Path::new("index")).ok()??.mtime;
            let entries = index_entries(&git_dir.small_file(Path::new("index"), MAX_GIT_FILE)?)?;
            // A file changed in the tick in which the index was written may only look clean.
            let is_settled = |entry: &IndexEntry| nanoseconds(entry.mtime) < written;
            let entries = entries.into_iter().filter(is_settled);
            Some(entries.map(|entry| (entry.inode, entry)).collect())
        };
        Self(read().unwrap_or_default())
    }

    /// The blob that has this file's contents, by git's own test of cached `stat` data.
    fn id_of(&self, node: &Node) -> Option<&str> {
        let entry = self.0.get(&(node.inode as u32))?;
        let cached = (
            nanoseconds(entry.mtime),
            nanoseconds(entry.ctime),
            entry.size.into(),
        );
        (node.kind == FileKind::File && cached == (node.mtime, node.ctime, node.size))
            .then_some(&entry.oid)
    }
}

fn nanoseconds((seconds, rest): (u32, u32)) -> Time {
    Time::from(seconds) * SECOND + Time::from(rest)
}
