//! The siblings that a run has at present.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::common::error::Result;
use crate::common::sync::lock;
use crate::isolation::Additions;
use crate::overlay::StagedBox;
use crate::system::SystemLayer;
use crate::system::sibling::Sibling;

/// With its mount namespace.
type Started = (Sibling, Arc<OwnedFd>);

pub struct Siblings {
    /// `None` once the run has ended. Held while one starts.
    pub live: Mutex<Option<Vec<Started>>>,
    /// Held while `sudo`'s paused calls are answered.
    pub answering: Mutex<()>,
    pub has_used_layer: AtomicBool,
}

impl Siblings {
    pub fn new() -> Self {
        Self {
            live: Mutex::new(Some(Vec::new())),
            answering: Mutex::default(),
            has_used_layer: AtomicBool::default(),
        }
    }

    /// Gives them what the run, whose mount namespace is `namespace`, has just been granted.
    pub fn grant(&self, additions: &Additions, namespace: &OwnedFd) -> Result<()> {
        let theirs: Vec<_> = lock(&self.live)
            .iter()
            .flatten()
            .map(|(_, it)| it.clone())
            .collect();
        (theirs.iter()).try_for_each(|theirs| additions.copy_from(namespace)?.attach(theirs))
    }

    /// Returns once none of their processes is left, and no call of theirs is being carried out.
    pub fn end(&self) {
        drop(lock(&self.live).take());
        drop(lock(&self.answering));
    }

    /// Call it after `end`.
    pub fn leave_box(&self, staged: &StagedBox) -> Result<()> {
        match self.has_used_layer.load(Ordering::Relaxed) {
            true => SystemLayer::settle(staged),
            false => Ok(()),
        }
    }
}
