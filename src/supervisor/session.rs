//! What the supervisor's threads share while a run is live.

use std::ops::{Deref, DerefMut};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{Mode, OFlags};

use super::live_copy::LiveCopy;
use crate::changes::sync::{Follower, Mount, Through};
use crate::common::dirs::Dirs;
use crate::common::error::{Context, Error, OrLog, Result};
use crate::common::report::Reporter;
use crate::common::sync::lock;
use crate::common::text::show;
use crate::detached::Results;
use crate::isolation::{Abi, Exposure, Granted, in_mount_namespace};
use crate::overlay::{BoxName, Claim, StagedBox};
use crate::policy::{FileGrant, Policy};
use crate::questions::{self, FileAccess, Outcome, PendingQuestions, Subject, Waiter};
use crate::{audit, gate, net};

const READERS_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Session {
    pub policy: Policy,
    pub dirs: Dirs,
    pub reporter: Arc<dyn Reporter>,
    pub box_name: BoxName,
    pub run_id: String,
    pub title: String,
    pub copy_of: Option<BoxName>,
    pub results: Mutex<Results>,
    pub runs_dir: PathBuf,
    pub abi: Abi,
    pub audit: Arc<audit::Log>,
    /// This and `network` are there from when init reports them until the run ends.
    pub view: Mutex<Option<LiveView>>,
    /// There once a run with no namespaces has its work copy.
    pub copy: OnceLock<LiveCopy>,
    pub following: Following,
    pub stepping: super::step_state::Stepping,
    pub redactor: audit::Redactor,
    pub network: Mutex<Option<net::Network>>,
    pub questions: Mutex<PendingQuestions>,
    pub last_question: Mutex<u64>,
    /// The policy's grants of files, and those made since. Held while one is being made.
    pub files: Mutex<Vec<FileGrant>>,
    /// The mounts of the latter, in the order in which they were stacked.
    pub live_mounts: Mutex<Vec<Granted>>,
    pub published: Mutex<Vec<u16>>,
    /// The `--ask-exec` rules that were answered with yes.
    pub allowed_programs: Mutex<Vec<Vec<String>>>,
    pub owners: super::owners::Owners,
    pub siblings: super::live_siblings::Siblings,
    pub is_told_to_end: AtomicBool,
    /// Read by each thread that has the box locked.
    box_users: RwLock<()>,
    /// Read by each thread that has a request and has yet to reply.
    pub replying: RwLock<()>,
    /// Whether the gate was planned, and could not be mounted or served.
    pub gate_has_failed: AtomicBool,
    /// Readable when there is something for the main thread.
    pub alarm: OwnedFd,
}

/// What other commands know a run by.
pub struct Identity {
    pub id: String,
    /// Its command line, or what stands for that.
    pub title: String,
    pub copy_of: Option<BoxName>,
}

/// The box, locked by a thread of a live run.
pub struct LockedBox<'a> {
    staged: StagedBox,
    _no_stop: RwLockReadGuard<'a, ()>,
}

impl Deref for LockedBox<'_> {
    type Target = StagedBox;

    fn deref(&self) -> &StagedBox {
        &self.staged
    }
}

impl DerefMut for LockedBox<'_> {
    fn deref_mut(&mut self) -> &mut StagedBox {
        &mut self.staged
    }
}

/// The claim's record names these descriptors, for runs that join.
pub struct LiveView {
    pub claim: Claim,
    pub namespace: Option<Arc<OwnedFd>>,
    pub overlays: Vec<LiveOverlay>,
}

pub struct LiveOverlay {
    pub exposure: Exposure,
    /// What the run sees of it, which is less where one file was granted.
    pub shown: PathBuf,
    pub mount: OwnedFd,
    /// Where `mount` is attached.
    pub namespace: Arc<OwnedFd>,
}

impl LiveView {
    pub fn add(
        &mut self,
        exposures: Vec<Exposure>,
        mounts: Vec<OwnedFd>,
        namespace: &Arc<OwnedFd>,
        only: Option<&Path>,
    ) {
        for (exposure, mount) in exposures.into_iter().zip(mounts) {
            self.claim
                .record
                .mounts
                .push(exposure.mounted_at(mount.as_raw_fd(), namespace.as_raw_fd()));
            let file = only.filter(|file| file.starts_with(&exposure.host));
            self.overlays.push(LiveOverlay {
                shown: file.unwrap_or(&exposure.host).to_owned(),
                exposure,
                mount,
                namespace: namespace.clone(),
            });
        }
    }
}

impl Session {
    pub fn new(
        policy: Policy,
        dirs: &Dirs,
        reporter: Arc<dyn Reporter>,
        staged: &StagedBox,
        identity: Identity,
        abi: Abi,
        audit: Arc<audit::Log>,
    ) -> Result<Self> {
        Ok(Self {
            owners: super::owners::Owners::find(&policy, dirs, &*reporter),
            published: Mutex::new(
                policy
                    .network
                    .publish
                    .iter()
                    .map(|publish| publish.port)
                    .collect(),
            ),
            allowed_programs: Mutex::default(),
            files: Mutex::new(policy.files.clone()),
            redactor: audit::Redactor::of(&policy),
            stepping: Default::default(),
            policy,
            dirs: dirs.clone(),
            reporter,
            box_name: staged.name().clone(),
            run_id: identity.id,
            title: identity.title,
            copy_of: identity.copy_of,
            results: Mutex::default(),
            runs_dir: staged.runs_dir(),
            abi,
            audit,
            view: Mutex::default(),
            copy: OnceLock::new(),
            following: Default::default(),
            network: Mutex::default(),
            questions: Mutex::default(),
            last_question: Mutex::default(),
            live_mounts: Mutex::default(),
            siblings: super::live_siblings::Siblings::new(),
            box_users: RwLock::default(),
            replying: RwLock::default(),
            is_told_to_end: AtomicBool::default(),
            gate_has_failed: AtomicBool::default(),
            alarm: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
                .context("cannot make an eventfd")?,
        })
    }

    pub fn lock_box(&self) -> Result<LockedBox<'_>> {
        let _no_stop = self
            .box_users
            .read()
            .unwrap_or_else(PoisonError::into_inner);
        let staged = self.lock_box_for_good()?;
        Ok(LockedBox { staged, _no_stop })
    }

    /// Calls `stop` once no thread has the box locked, since a stopped process keeps its locks and
    /// every other command would wait for it.
    pub fn stop_without_box(&self, stop: impl FnOnce()) {
        let _alone = outlast_readers(&self.box_users);
        stop();
    }

    /// An answer can end the run, and whoever gave it must still hear that it was taken.
    pub fn await_replies(&self) {
        drop(outlast_readers(&self.replying));
    }

    /// For once the command has ended, when the supervisor no longer stops with it.
    pub fn lock_box_for_good(&self) -> Result<StagedBox> {
        let staged = StagedBox::open(&self.dirs, &self.policy.project, &self.box_name)?
            .ok_or_else(|| {
                Error::new(format!(
                "the box of {} was removed during the run",
                show(&self.policy.project)
            ))
            .hint("a logout can clear memory; `--store disk` keeps a box under the state directory")
            })?;
        self.collect(&staged);
        Ok(staged)
    }

    /// Takes into the box what the run has been heard to do in its copy, if it has one.
    pub fn collect(&self, staged: &StagedBox) {
        if let Some(copy) = self.copy.get() {
            copy.collect_news(staged)
                .or_log("the run's end will try again");
        }
    }

    /// The staged directories of the run, in the order in which it got them.
    pub fn mounts(&self) -> Result<Vec<Mount>> {
        let view = lock(&self.view);
        let overlays = view.as_ref().ok_or_else(has_ended)?.overlays.iter();
        let mounts = overlays.filter(|it| !it.exposure.is_cache).map(|overlay| {
            let fd = (overlay.mount.try_clone()).context("cannot reach the run's files")?;
            Ok(Mount {
                host: overlay.shown.clone(),
                through: Through::Overlay(fd),
            })
        });
        let copied = self.copy.get().into_iter().flat_map(LiveCopy::mounts);
        mounts.chain(copied.map(Ok)).collect()
    }

    pub fn mount_namespace(&self) -> Result<Arc<OwnedFd>> {
        lock(&self.view)
            .as_ref()
            .and_then(|view| view.namespace.clone())
            .ok_or_else(has_ended)
    }

    /// For the audit log, and for the agent if it is a refusal.
    pub fn record(&self, event: audit::Event) {
        self.stepping.note_refusal(&event);
        self.audit.record(event);
    }

    pub fn wake(&self) {
        let _ = rustix::io::write(&self.alarm, &1u64.to_ne_bytes());
    }

    /// Runs `work` on a thread of its own. Work that cannot start is dropped.
    pub fn in_background(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> Result<()> + Send + 'static,
    ) {
        let session = self.clone();
        let thread = std::thread::Builder::new()
            .spawn(move || work(&session).unwrap_or_else(|error| session.reporter.warn_of(&error)));
        if let Err(error) = thread.context("cannot start a thread") {
            self.reporter.warn_of(&error);
        }
    }

    /// The name of the process that `find` picks in the run's own `/proc`.
    fn name_inside(&self, find: impl FnOnce(&OwnedFd) -> Option<u32>) -> String {
        let open = || {
            Ok(rustix::fs::open(
                "/proc",
                OFlags::PATH | OFlags::CLOEXEC,
                Mode::empty(),
            )?)
        };
        let proc = match self.mount_namespace() {
            Ok(namespace) => in_mount_namespace(namespace, open).ok(),
            Err(_) => self.copy.get().and_then(|_| open().ok()),
        };
        proc.and_then(|proc| Some(questions::name_of(&proc, find(&proc)?)))
            .unwrap_or_else(|| questions::UNKNOWN_PROCESS.into())
    }
}

/// The session, as the network sees it.
pub struct NetworkLink(pub Arc<Session>);

impl net::Supervisor for NetworkLink {
    fn record(&self, event: net::Event) {
        self.0.record(event.into());
    }

    fn ask(&self, question: net::Question, reply: Box<dyn FnOnce(net::Answer) + Send>) {
        let waiter = move |outcome| {
            reply(match outcome {
                Outcome::Refused => net::Answer::No,
                Outcome::Once => net::Answer::Once,
                Outcome::Granted => net::Answer::Run,
            })
        };
        self.0.in_background(move |session| {
            let process =
                || session.name_inside(|proc| questions::owner_of_socket(proc, question.client));
            session.ask(Subject::Host(question.target), process, Box::new(waiter));
            Ok(())
        });
    }

    fn warn(&self, warning: Error) {
        self.0.reporter.warn_of(&warning);
    }
}

impl gate::Authorizer for Session {
    fn may_offer(&self, path: &Path) -> bool {
        self.policy.may_offer(path)
    }

    fn granted(&self, path: &Path) -> Option<Granted> {
        let mounts = lock(&self.live_mounts);
        mounts
            .iter()
            .rfind(|granted| path.starts_with(&granted.inside))
            .cloned()
    }

    fn ask(&self, pid: u32, path: PathBuf, access: FileAccess, waiter: Waiter) {
        self.ask(
            Subject::File { path, access },
            || self.name_inside(|_| Some(pid)),
            waiter,
        );
    }
}

pub fn has_ended() -> Error {
    Error::new("the run has ended")
}

#[derive(Default)]
pub struct Following {
    /// With how many of the run's mounts it has been given. It is locked before the box.
    pub follower: Mutex<Option<(Follower, usize)>>,
    /// Wakes the thread, once there is one.
    pub alarm: OnceLock<Option<OwnedFd>>,
    pub is_over: AtomicBool,
}

/// It gives up waiting, in case a reader needs this thread.
fn outlast_readers(lock: &RwLock<()>) -> Option<RwLockWriteGuard<'_, ()>> {
    let deadline = Instant::now() + READERS_TIMEOUT;
    loop {
        let alone = lock.try_write().ok();
        if alone.is_some() || Instant::now() >= deadline {
            return alone;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}
