//! What the supervisor's threads share while a run is live.

use std::os::fd::OwnedFd;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::audit;
use crate::dirs::Dirs;
use crate::error::{Context, Error, Result};
use crate::isolation::Abi;
use crate::net;
use crate::overlay::{BoxName, Claim, StagedBox};
use crate::policy::Policy;
use crate::text::show;
use crate::ui::Ui;

pub struct Session {
    pub policy: Policy,
    pub dirs: Dirs,
    pub ui: Ui,
    pub box_name: BoxName,
    pub abi: Abi,
    pub audit: audit::Log,
    /// This and `network` are there from when init reports them until the run ends.
    pub view: Mutex<Option<LiveView>>,
    pub network: Mutex<Option<net::Network>>,
}

/// The claim's record names these descriptors, for runs that join.
pub struct LiveView {
    pub claim: Claim,
    pub namespace: OwnedFd,
    pub overlays: Vec<OwnedFd>,
}

impl Session {
    pub fn lock_box(&self) -> Result<StagedBox> {
        StagedBox::open(&self.dirs, &self.policy.project, &self.box_name)?.ok_or_else(|| {
            Error::new(format!(
                "the box of {} was removed during the run",
                show(&self.policy.project)
            ))
            .hint("a logout can clear memory; `--store disk` keeps a box under the state directory")
        })
    }

    pub fn mount_namespace(&self) -> Result<OwnedFd> {
        let view = lock(&self.view);
        let view = view.as_ref().ok_or_else(has_ended)?;
        view.namespace
            .try_clone()
            .context("cannot copy a descriptor")
    }
}

impl net::Supervisor for Session {
    fn record(&self, event: net::Event) {
        self.audit.record(event.into());
    }

    fn ask(&self, _question: net::Question, _reply: Box<dyn FnOnce(net::Answer) + Send>) {}

    fn warn(&self, warning: Error) {
        self.ui.warn_of(&warning);
    }
}

pub fn has_ended() -> Error {
    Error::new("the run has ended")
}

pub fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
