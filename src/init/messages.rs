//! All that passes between the supervisor and init.
//!
//! The supervisor orders `Prepare`. Init reports `Entered` and perhaps `Gate` or `Mirror`, in any order, and
//! then `Ready`. The supervisor orders `Start`. An unexpected message ends the run.

use std::ffi::{OsString, c_long};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::pty::PtySettings;
use crate::common::channel::{As, Channel, Fd, RawPath, Same};
use crate::common::error::Error;
use crate::isolation::{MountPlan, Rights, Staging};
use crate::limits::Confinement;
use crate::net;
use crate::policy::Features;
use crate::system::mirror::Unserved;

pub type ToInit = Channel<Order, Report>;
pub type ToSupervisor = Channel<Report, Order>;

/// All that init knows. Nothing belongs here that the run must not learn.
#[derive(Serialize, Deserialize)]
pub struct Spec {
    pub command: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    /// The standard streams, until init takes them for its own.
    #[serde(with = "As::<Option<[Fd; 3]>>")]
    pub streams: Option<[OwnedFd; 3]>,
    pub pty: Option<PtySettings>,
    /// The user and group as the run has them, and as the supervisor has.
    pub inner_ids: (u32, u32),
    pub outer_ids: (u32, u32),
    pub view: ViewSpec,
    /// Held until the kernel has torn the mounts down.
    #[serde(with = "As::<Fd>")]
    pub mount_lock: File,
    pub paused_calls: Vec<c_long>,
    pub features: Features,
    pub limits: Confinement,
    pub timeout: Option<Duration>,
    /// Whether to report each `Step`.
    pub traces: bool,
}

#[derive(Serialize, Deserialize)]
pub struct ViewSpec {
    pub plan: MountPlan,
    pub staging: Staging,
    /// A directory that init may cover.
    #[serde(with = "As::<RawPath>")]
    pub scratch_mount_point: PathBuf,
    #[serde(with = "As::<RawPath>")]
    pub cwd: PathBuf,
    #[serde(with = "As::<RawPath>")]
    pub project: PathBuf,
    #[serde(with = "As::<RawPath>")]
    pub home: PathBuf,
}

/// The same for a run with no namespaces, which works in a copy.
#[derive(Serialize, Deserialize)]
pub struct CopySpec {
    pub command: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    #[serde(with = "As::<Option<[Fd; 3]>>")]
    pub streams: Option<[OwnedFd; 3]>,
    pub pty: Option<PtySettings>,
    #[serde(with = "As::<RawPath>")]
    pub cwd: PathBuf,
    #[serde(with = "As::<Vec<(RawPath, Same)>>")]
    pub rules: Vec<(PathBuf, Rights)>,
    pub abi: u32,
    /// Whether a device was granted, whose ioctls must then get through.
    pub has_devices: bool,
    /// Besides the broker's own.
    pub paused_calls: Vec<c_long>,
    pub limits: Confinement,
    pub timeout: Option<Duration>,
    /// Init removes it at the end.
    #[serde(with = "As::<RawPath>")]
    pub run_dir: PathBuf,
    /// Held for as long as the run has a process.
    #[serde(with = "As::<Fd>")]
    pub copy_lock: File,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    Prepare(Box<Spec>),
    Start,
    Signal {
        number: i32,
        whole_group: bool,
    },
    /// Give the command the pty's foreground.
    Foreground,
    /// TERM for every process, and KILL for those that stay.
    End,
    /// In place of `Prepare`.
    PrepareCopy(Box<CopySpec>),
}

/// From init, or from the command's process before it executes anything.
#[derive(Serialize, Deserialize, strum::IntoStaticStr)]
pub enum Report {
    /// For `--trace`: this part of the set-up is done.
    Step(String),
    Entered(Namespaces),
    /// The gate's FUSE device.
    Gate(#[serde(with = "As::<Fd>")] File),
    Mirror(Unserved),
    /// The walls are up.
    Ready(Ready),
    Failed(Error),
    /// The seccomp listener.
    Listening(#[serde(with = "As::<Fd>")] OwnedFd),
    /// Something that the run goes on without.
    Missing(Error),
    /// The command stopped on this signal.
    Stopped(i32),
    TimedOut,
    /// The command has ended, and other processes are being killed.
    Ending,
    /// No process is left but init.
    Ended {
        status: u8,
        wrote_to_scratch: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Namespaces {
    #[serde(with = "As::<Fd>")]
    pub user: OwnedFd,
    #[serde(with = "As::<Fd>")]
    pub net: OwnedFd,
    #[serde(with = "As::<Fd>")]
    pub mount: OwnedFd,
    pub sockets: net::Sockets,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Ready {
    /// The mount of each overlay step, in the plan's order.
    #[serde(with = "As::<Vec<Fd>>")]
    pub overlays: Vec<OwnedFd>,
    #[serde(with = "As::<Option<Fd>>")]
    pub pty_master: Option<OwnedFd>,
    /// The sockets at which the run calls `sudo` and the container engine.
    #[serde(with = "As::<Option<Fd>>")]
    pub sudo: Option<OwnedFd>,
    #[serde(with = "As::<Option<Fd>>")]
    pub engine: Option<OwnedFd>,
}

impl Report {
    pub fn out_of_turn(&self) -> Error {
        Error::new(format!(
            "the run's init process sent an unexpected message: {}",
            <&str>::from(self)
        ))
    }
}
