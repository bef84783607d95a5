//! An agent's private state over one run: made ready before it, and its login kept in step.

use std::fs::File;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use serde::Serialize;

use super::login::Login;
use super::plan::Plan;
use super::private::Private;
use super::seed::seed;
use crate::dirs;
use crate::error::{Context, Result};
use crate::policy::Policy;
use crate::stored;
use crate::text::show;
use crate::ui::Ui;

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
    plan: Plan,
    /// One for each of the plan's directories.
    privates: Vec<Private>,
    /// Every live run holds this shared.
    _in_use: File,
}

impl State {
    pub fn prepare(policy: &Policy, ui: &Ui) -> Result<Self> {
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
        stored::write(
            &plan.home.join("project.json"),
            &Manifest {
                version: 1,
                project: &policy.project,
            },
        )?;
        let mut privates = Vec::new();
        for directory in &plan.directories {
            let mut private = Private::open(&directory.private, is_idle).with_context(failed)?;
            seed(directory, &private, policy, ui)
                .with_context(failed)
                .map_err(|error| error.hint("remove that directory to start afresh"))?;
            if let Some(spec) = &directory.spec.login {
                Login {
                    spec,
                    directory,
                    private: &private,
                }
                .sync(is_idle)?;
            }
            private.is_idle = false;
            privates.push(private);
        }
        if plan.spec.keyring && !plan.has_login && !plan.has_key() {
            ui.note(format!(
                "{} keeps its login in your keyring, which runs cannot reach: log in once in here, and that lasts for all projects",
                plan.name
            ));
        }
        Ok(Self(Some(Active {
            plan: plan.clone(),
            privates,
            _in_use: in_use,
        })))
    }

    /// Keeps the login in step until the result is dropped. Starts a thread only for an agent.
    pub fn follow(self, ui: Ui) -> Following {
        Following(self.0.map(|active| {
            let (stop, stopped) = mpsc::channel::<()>();
            let thread = std::thread::spawn(move || {
                let mut has_warned = false;
                let mut is_last = false;
                while !is_last {
                    is_last = stopped.recv_timeout(SYNC_INTERVAL) != Err(RecvTimeoutError::Timeout);
                    if let Err(error) = active.sync_logins()
                        && !std::mem::replace(&mut has_warned, true)
                    {
                        ui.warn_of(
                            &error
                                .hint(format!("{} may ask you to log in again", active.plan.name)),
                        );
                    }
                }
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
    fn sync_logins(&self) -> Result<()> {
        let _lock = lock(&self.plan)?;
        for (directory, private) in self.plan.directories.iter().zip(&self.privates) {
            if let Some(spec) = &directory.spec.login {
                Login {
                    spec,
                    directory,
                    private,
                }
                .sync(false)?;
            }
        }
        Ok(())
    }
}

fn lock(plan: &Plan) -> Result<File> {
    let file = File::open(plan.lock_path()).and_then(|file| file.lock().map(|()| file));
    file.with_context(|| format!("cannot lock {}", show(plan.lock_path())))
}
