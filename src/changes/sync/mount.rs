//! A staged directory as a live run has it: through an overlay, or in a work copy.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::changes::work_copy::WorkCopy;

pub struct Mount {
    /// What it shows of the host.
    pub host: PathBuf,
    pub through: Through,
}

/// The same for all of a run's mounts.
pub enum Through {
    Overlay(OwnedFd),
    Copy(Arc<Mutex<WorkCopy>>),
}

/// Called with a file's absolute path, before any run can read what was written to it.
pub type Watcher<'a> = Box<dyn FnMut(&Path, BorrowedFd) + 'a>;
