//! An agent's private state over one run: made ready before it, and its login kept in sync.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use serde::Serialize;

use super::login::{Change, Login};
use super::private::Private;
use super::seed::seed;
use crate::audit::{Event, Log};
use crate::common::error::{Context, Result};
use crate::common::report::Reporter;
use crate::common::text::show;
use crate::common::{dirs, stored};
use crate::policy::Policy;
use crate::policy::profiles::plan::{AgentPlan, Common};

const SYNC_INTERVAL: Duration = Duration::from_millis(500);

/// Says whose state a directory holds.
#[derive(Serialize)]
struct Manifest<'a> {
    version: u32,
    #[serde(with = "stored::path")]
    project: &'a Path,
}

pub struct State(Option<Active>);

struct Active {
    plan: AgentPlan,
    /// One for each of the plan's directories.
    privates: Vec<Private>,
    began: String,
    log: Arc<Log>,
    /// Each once. They are told after the run, since the agent has the screen.
    changes: Vec<Change>,
    /// Every live run holds this shared.
    _in_use: File,
}

impl State {
    /// `project` is where the run will have that.
    pub fn prepare(
        policy: &Policy,
        project: &Path,
        log: &Arc<Log>,
        reporter: &dyn Reporter,
    ) -> Result<Self> {
        let Some(plan) = policy
            .agent
            .as_ref()
            .filter(|plan| !plan.directories.is_empty())
        else {
            return Ok(Self(None));
        };
        dirs::create_private(&plan.home)?;
        let _lock = lock(plan)?;
        let failed = || {
            format!(
                "cannot prepare {}'s state in {}",
                plan.name,
                show(&plan.home)
            )
        };
        let in_use = File::open(&plan.home).with_context(failed)?;
        let is_idle = in_use.try_lock().is_ok();
        in_use.lock_shared().with_context(failed)?;
        let manifest = plan.home.join("project.json");
        if !manifest.metadata().is_ok_and(|it| it.len() > 0) {
            let (version, project) = (1, &*policy.project);
            stored::write(&manifest, &Manifest { version, project })?;
        }
        let mut active = Active {
            plan: plan.clone(),
            privates: Vec::new(),
            began: (jiff::Timestamp::now().strftime("%Y-%m-%dT%H-%M-%S%.3fZ")).to_string(),
            log: Arc::clone(log),
            changes: Vec::new(),
            _in_use: in_use,
        };
        for directory in &plan.directories {
            let private = Private::open(&directory.private, is_idle).with_context(failed)?;
            let gave_key = seed(plan, directory, &private, (policy, project), reporter)
                .with_context(failed)
                .map_err(|error| error.hint("remove that directory to start with fresh state"))?;
            if gave_key && plan.common == Common::Used {
                active.plan.common = Common::Withheld;
            }
            if let Some(login) = directory
                .spec
                .login
                .as_ref()
                .filter(|_| plan.hides_login && is_idle)
            {
                private.remove(login.file.as_ref()).with_context(failed)?;
            }
            active.privates.push(private);
        }
        active.sync_logins(true)?;
        for private in &mut active.privates {
            private.is_idle = false;
        }
        if plan.spec.keyring && plan.needs_login && !plan.hides_login {
            reporter.note(format!(
                "{} keeps its login in your keyring, which runs cannot reach: log in once inside the sandbox, and that login serves all projects",
                plan.name
            ));
        }
        Ok(Self(Some(active)))
    }

    /// Keeps the login in step until the result is dropped. Starts a thread only for an agent.
    pub fn follow(self, reporter: Arc<dyn Reporter>) -> Following {
        Following(self.0.map(|mut active| {
            let (stop, stopped) = mpsc::channel::<()>();
            let thread = std::thread::spawn(move || {
                let mut has_warned = false;
                let mut is_last = false;
                while !is_last {
                    is_last = stopped.recv_timeout(SYNC_INTERVAL) != Err(RecvTimeoutError::Timeout);
                    if let Err(error) =
                        lock(&active.plan).and_then(|_lock| active.sync_logins(false))
                        && !std::mem::replace(&mut has_warned, true)
                    {
                        reporter.warn_of(
                            &error
                                .hint(format!("{} may ask you to log in again", active.plan.name)),
                        );
                    }
                }
                active.tell(&*reporter);
            });
            (stop, thread)
        }))
    }
}

pub struct Following(Option<(Sender<()>, JoinHandle<()>)>);

impl Drop for Following {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Active {
    /// The caller holds the agent's lock.
    fn sync_logins(&mut self, is_start: bool) -> Result<()> {
        let mut report = |change: Change| {
            let is_new = !self.changes.contains(&change);
            let (file, outcome) = match &change {
                Change::WrittenBack { file, .. } => (file, "written back".to_owned()),
                Change::Kept { file } => (file, "kept for all projects".to_owned()),
                Change::Refused { file, why } if is_new => (file, format!("refused: {why}")),
                Change::Refused { .. } => return,
            };
            let file = show(file);
            self.log.record(Event::Login { file, outcome });
            self.changes.extend(is_new.then_some(change));
        };
        for (directory, private) in self.plan.directories.iter().zip(&self.privates) {
            if let Some(spec) = (directory.spec.login.as_ref()).filter(|_| !self.plan.hides_login) {
                Login {
                    spec,
                    directory,
                    private,
                    common: self.plan.common,
                    began: &self.began,
                    report: &mut report,
                }
                .sync(is_start)?;
            }
        }
        Ok(())
    }

    fn tell(&self, reporter: &dyn Reporter) {
        let name = &self.plan.name;
        for change in &self.changes {
            match change {
                Change::WrittenBack { file, backup } => reporter.note(format!(
                    "{name}'s new tokens were written to {}; the old file is {}",
                    show(file),
                    show(backup)
                )),
                Change::Kept { file } => reporter.note(format!(
                    "{name}'s login from this run now serves all projects; to log out, remove {}",
                    show(file)
                )),
                Change::Refused { file, why } => reporter.warn(format!(
                    "{name}'s login from this run was not written to {}: {why}",
                    show(file)
                )),
            }
        }
    }
}

fn lock(plan: &AgentPlan) -> Result<File> {
    let file = File::open(plan.lock_path()).and_then(|file| file.lock().map(|()| file));
    file.with_context(|| format!("cannot lock {}", show(plan.lock_path())))
}
