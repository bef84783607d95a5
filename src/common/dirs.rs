//! Where safebox keeps its own files. No run may reach any of them.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use super::error::{Context, Error, OrAbsent, OrLog, Result, is_absence};
use super::text::{quote, show};

/// Where a box is kept.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    serde::Serialize,
    strum::EnumMessage,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum StoreKind {
    /// Fast, and gone after a reboot
    Memory,
    /// Under the state directory
    Disk,
}

/// Absolute paths, with no symlink in the part that exists. Each is made when first written to.
#[derive(Clone, Debug)]
pub struct Dirs {
    pub home: PathBuf,
    /// The user's policy and profiles.
    pub config: PathBuf,
    /// Audit logs, undo records, agent state and boxes on disk.
    pub state: PathBuf,
    /// Boxes in memory, if the machine has a place for them.
    pub memory: Option<PathBuf>,
    /// Work copies. Tools look for settings in every directory above a project, and stop at one
    /// that they may not read, so this is outside HOME if it can be.
    pub copies: PathBuf,
}

impl Dirs {
    pub fn from_env() -> Result<Self> {
        let home = absolute_variable("HOME")
            .or_else(|| std::env::home_dir().filter(|home| home.is_absolute()))
            .ok_or_else(|| {
                Error::new("cannot tell where your home directory is")
                    .hint("set HOME to an absolute path")
            })?;
        let own = |variable, default| {
            let base = absolute_variable(variable).unwrap_or_else(|| home.join(default));
            resolve_existing(&base.join("safebox"))
        };
        let state = own("XDG_STATE_HOME", ".local/state");
        let copies = own_dir("SAFEBOX_COPY_DIR", [Some("/var/tmp".into()), None])?;
        // The runtime directory comes second: it is small, and the desktop needs it too.
        let in_memory = [
            Some("/dev/shm".into()),
            absolute_variable("XDG_RUNTIME_DIR"),
        ];
        Ok(Self {
            config: own("XDG_CONFIG_HOME", ".config"),
            copies: copies.unwrap_or_else(|| state.join("copies")),
            state,
            memory: own_dir("SAFEBOX_MEMORY_DIR", in_memory)?,
            home: resolve_existing(&home),
        })
    }

    /// For what is worth saying once to a user, and no more.
    pub fn is_first_time(&self, topic: &str) -> bool {
        create_private(&self.state).or_log("a note may be shown again");
        fs::File::create_new(self.state.join(format!("noted-{topic}"))).is_ok()
    }

    /// What projects keep of their runs.
    pub fn kept(&self) -> PathBuf {
        self.state.join("kept")
    }

    /// Holds the bases of each project's files.
    pub fn contents(&self) -> PathBuf {
        self.state.join("contents")
    }

    pub fn steps(&self) -> PathBuf {
        self.state.join("steps")
    }

    pub fn own(&self) -> impl Iterator<Item = &Path> {
        [
            Some(&self.config),
            Some(&self.state),
            self.memory.as_ref(),
            Some(&self.copies),
        ]
        .into_iter()
        .flatten()
        .map(PathBuf::as_path)
    }
}

/// The one that `variable` names, or else the user's in the first of `shared` that can take it.
fn own_dir(variable: &str, shared: [Option<PathBuf>; 2]) -> Result<Option<PathBuf>> {
    if let Some(chosen) = std::env::var_os(variable).filter(|dir| !dir.is_empty()) {
        let chosen =
            std::path::absolute(chosen).with_context(|| format!("cannot resolve {variable}"))?;
        return Ok(Some(resolve_existing(&chosen)));
    }
    let name = format!("safebox-{}", rustix::process::geteuid().as_raw());
    Ok((shared.into_iter().flatten())
        .find(|base| rustix::fs::access(base, Access::WRITE_OK).is_ok())
        .map(|base| resolve_existing(&base).join(name)))
}

fn absolute_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
}

/// Resolves the symlinks in as much of an absolute path as exists.
pub fn resolve_existing(path: &Path) -> PathBuf {
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Ok(resolved), ..) => resolved,
        (Err(_), Some(parent), Some(name)) => resolve_existing(parent).join(name),
        _ => path.to_owned(),
    }
}

/// Makes a directory, and its missing parents, for the user alone.
pub fn create_private(path: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .with_context(|| format!("cannot create {}", show(path)))
}

/// Whether a directory exists, refusing one whose contents another user could have chosen.
pub fn exists_and_is_ours(path: &Path) -> Result<bool> {
    let metadata = match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        other => other.with_context(|| format!("cannot use {}", show(path)))?,
    };
    let refusal = |cause| Error::new(format!("cannot keep boxes in {}: {cause}", show(path)));
    let elsewhere = "have it removed, or choose another place: SAFEBOX_MEMORY_DIR for boxes in \
                     memory, XDG_STATE_HOME for boxes on disk, SAFEBOX_COPY_DIR for work copies";
    if metadata.uid() != rustix::process::geteuid().as_raw() {
        Err(refusal("another user owns it").hint(elsewhere))
    } else if !metadata.is_dir() {
        Err(refusal("it is not a directory").hint(elsewhere))
    } else if metadata.mode() & 0o022 != 0 {
        Err(refusal("other users can write to it").hint(format!("chmod 700 {}", quote(path))))
    } else {
        Ok(true)
    }
}

/// Removes a file of safebox's own that does no harm if it stays.
pub fn remove_if_possible(path: impl AsRef<Path>) {
    if let Err(error) = fs::remove_file(&path)
        && !is_absence(&error)
    {
        log::debug!("cannot remove {}: {error}", show(path.as_ref()));
    }
}

/// The paths in a directory, or none if it does not exist.
pub fn list(directory: &Path) -> Result<Vec<PathBuf>> {
    let listed = match fs::read_dir(directory) {
        Err(error) if is_absence(&error) => Ok(Vec::new()),
        found => found.and_then(|entries| entries.map(|it| Ok(it?.path())).collect()),
    };
    listed.with_context(|| format!("cannot list {}", show(directory)))
}

/// What can be read of a directory. Use `list` wherever a missing entry could cost data.
pub fn entries(directory: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    (fs::read_dir(directory)
        .or_absent(directory)
        .into_iter()
        .flatten())
    .flatten()
}
