//! What a run may reach: rules from flags, files and profiles, resolved into one plain value.

pub mod agent_spec;
mod carried;
pub mod credentials;
pub mod document;
mod environment;
mod explain;
mod features;
pub mod file;
mod grant;
mod live;
mod load;
pub mod pattern;
pub mod profiles;
mod remember;
pub mod secret_files;
mod setting;
mod sources;
pub mod spelling;
pub mod starter;
mod toolchain;
mod tools;
pub mod trust;
pub mod units;
pub mod view;
pub mod words;

use std::ffi::OsString;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use carried::{Carried, CarriedAttempt};
pub use environment::{dropped_variables, is_passed_by_name, matches as variable_matches};
pub use features::{DOCKER_SOCKET, Features, OWN_PROGRAMS};
pub use grant::{Access, FileGrant, Origin};
pub use load::load;
pub use remember::{Remembered, remember};
use rustix::fs::{Mode, OFlags};
pub use setting::{Rule, Setting, is_hidden_by};
pub use sources::{Overrides, config_file};
pub use tools::toolchain_files;

use crate::common::dirs::{Dirs, StoreKind};
use crate::wire::rules::Rules;

#[derive(Clone, Debug)]
pub struct Policy {
    pub project: PathBuf,
    pub cwd: PathBuf,
    pub home: PathBuf,
    pub command: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    /// Everything that the run sees of the host, parents first.
    pub files: Vec<FileGrant>,
    pub network: Rules,
    pub exec: ExecRules,
    pub limits: Limits,
    pub as_root: bool,
    pub features: Features,
    pub isolation: Isolation,
    pub questions: Questions,
    pub store: Option<StoreKind>,
    /// `None` leaves the box as it is.
    pub follow: Option<bool>,
    pub clipboard: bool,
    pub on_hangup: OnHangup,
    pub steps: bool,
    pub audit: bool,
    /// What all of the above was resolved from, weakest first.
    pub rules: Vec<Rule>,
    pub agent: Option<profiles::AgentPlan>,
    pub scratch: tools::Scratch,
    /// Whether git would sign commits on the host, and does not in the run.
    pub drops_signatures: bool,
    /// What project files ask for, and are not trusted with.
    withheld: Vec<Rule>,
    dirs: Dirs,
    secrets: view::Secrets,
    hidden: Vec<view::Hidden>,
    /// Where runs, or a cloned repository, could have planted a symlink.
    untrusted: Vec<PathBuf>,
}

impl Policy {
    /// Whether a flag or a file has said what the walls are made of.
    pub fn names_isolation(&self) -> bool {
        (self.rules.iter()).any(|rule| matches!(rule.setting, Setting::Isolation(_)))
    }

    /// Files pass between a work copy and its box by reflink, where both are on one disk.
    pub fn store_for_new_box(&self) -> Option<StoreKind> {
        let is_in_copy = self.isolation == Isolation::Landlock;
        self.store.or(is_in_copy.then_some(StoreKind::Disk))
    }

    pub fn give_up_namespaces(&mut self) {
        self.isolation = Isolation::Landlock;
        self.features.sudo = false;
    }

    /// Secrets and safebox's own directories, which no mount may show at a second path.
    pub fn withheld_paths(&self) -> Vec<PathBuf> {
        let secrets = self.secrets.present().iter().map(PathBuf::as_path);
        secrets.chain(self.dirs.own()).map(Path::to_owned).collect()
    }
}

/// A program is a bare name, or an absolute path.
#[derive(Clone, Debug, Default)]
pub struct ExecRules {
    pub deny: Vec<String>,
    /// Each is a program and its leading arguments.
    pub ask: Vec<Vec<String>>,
    /// The same, for what needs no question after all.
    pub allow: Vec<Vec<String>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    pub memory: Option<u64>,
    pub pids: Option<u64>,
    pub cpus: Option<f64>,
    pub timeout: Option<Duration>,
}

/// How the run is isolated.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::EnumMessage, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum Isolation {
    /// Namespaces and an overlay, with Landlock behind them
    Namespaces,
    /// Landlock and a private copy of the project, where user namespaces are refused
    Landlock,
}

/// What happens to a run whose terminal closes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum OnHangup {
    End,
    Detach,
}

/// What happens on access that was not granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Questions {
    Ask,
    Explain,
    Off,
}

/// Reads a regular file of up to 1 MiB. A named pipe in its place does not block.
pub fn read_small(path: &Path) -> io::Result<Vec<u8>> {
    const MOST_BYTES: u64 = 1 << 20;
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = std::fs::File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > MOST_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize + 1);
    file.take(MOST_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}
