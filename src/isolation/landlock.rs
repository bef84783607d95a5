//! Landlock, the second wall behind the mounts: whatever has no rule is denied.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetStatus, Scope,
};

use crate::common::dir::Dir;
use crate::common::error::{Error, Result};
use crate::sys;

/// The newest that this code knows. An older kernel enforces the part that it has.
const NEWEST: ABI = ABI::V10;

/// The running kernel's Landlock version.
#[derive(Clone, Copy, Debug)]
pub struct Abi(pub u32);

impl Abi {
    /// For a view that some process has with no Landlock behind it.
    pub const NONE: Self = Self(0);

    pub fn probe() -> Result<Self> {
        sys::landlock_abi().map(Self).map_err(|error| {
            if error.raw_os_error() == Some(libc::EOPNOTSUPP) {
                Error::new("cannot start the sandbox: Landlock is switched off in this kernel")
                    .hint("add `landlock` to the `lsm=` list on the kernel's command line, and reboot")
            } else {
                Error::new("cannot start the sandbox: this kernel has no Landlock").hint(
                    "use Linux 5.15 or later, built with CONFIG_SECURITY_LANDLOCK; in a container, \
                     let its seccomp profile allow the landlock_* calls",
                )
            }
        })
    }

    /// The first version forbids every rename and link from one directory to another.
    pub fn allows_moves(self) -> bool {
        self.0 >= 2
    }

    pub fn guards_truncation(self) -> bool {
        self.0 >= 3
    }

    /// Whether it has a say in the ioctls of a device.
    pub fn guards_devices(self) -> bool {
        self.0 >= 5
    }

    pub fn guards_signals(self) -> bool {
        self.0 >= 6
    }

    /// Whether a run is kept from the host's unix sockets that show in its view.
    pub fn guards_sockets(self) -> bool {
        self.0 >= 9
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, strum::IntoStaticStr,
)]
#[strum(serialize_all = "lowercase")]
pub enum Rights {
    /// Read the names in directories.
    List,
    Read,
    /// Write one file, and not read it.
    Output,
    /// Read and write the files that are there, and make none.
    Edit,
    /// Everything but devices and the host's sockets.
    Write,
    /// The same, but nothing moves from one directory to another.
    #[strum(serialize = "write")]
    WriteInPlace,
    /// More than `Write`, by a right that is of no use where there is no device. Landlock lets no
    /// file gain a right, so none comes here from where the run can merely write.
    Own,
    Device,
    Socket,
}

impl Rights {
    fn flags(self) -> BitFlags<AccessFs> {
        let read = AccessFs::from_read(NEWEST);
        let edit = read | AccessFs::WriteFile | AccessFs::Truncate;
        match self {
            Self::List => AccessFs::ReadDir.into(),
            Self::Read => read,
            Self::Output => edit & !read,
            Self::Edit => edit,
            // The run's own sockets need no rule. Its whiteouts are the kernel's to make.
            Self::Write => {
                let special = AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::IoctlDev;
                AccessFs::from_all(NEWEST) & !(special | AccessFs::ResolveUnix)
            }
            Self::WriteInPlace => Self::Write.flags() & !AccessFs::Refer,
            Self::Own => Self::Write.flags() | AccessFs::IoctlDev,
            Self::Device => edit | AccessFs::IoctlDev,
            Self::Socket => AccessFs::ResolveUnix.into(),
        }
    }
}

pub struct Rules(RulesetCreated);

impl Rules {
    /// TCP and UDP are left to the network namespace, since a run may use any port on its own
    /// loopback.
    pub fn deny_all() -> Result<Self> {
        Self::deny_files_and(Scope::from_all(NEWEST))
    }

    /// For a run in the host's network, whose broker does all its binding and connecting.
    pub fn deny_all_and_network() -> Result<Self> {
        let rules = Ruleset::default().handle_access(AccessNet::from_all(NEWEST));
        Self::deny_files_besides(rules.map_err(failure)?, Scope::from_all(NEWEST))
    }

    fn deny_files_and(scopes: BitFlags<Scope>) -> Result<Self> {
        Self::deny_files_besides(Ruleset::default(), scopes)
    }

    fn deny_files_besides(rules: Ruleset, scopes: BitFlags<Scope>) -> Result<Self> {
        rules
            .handle_access(AccessFs::from_all(NEWEST))
            .and_then(|rules| rules.scope(scopes))
            .and_then(Ruleset::create)
            .map(Self)
            .map_err(failure)
    }

    /// Allows `rights` on a file, or on all beneath a directory.
    pub fn allow(&mut self, place: impl AsFd, rights: Rights) -> Result<()> {
        (&mut self.0)
            .add_rule(PathBeneath::new(place, rights.flags()))
            .map(drop)
            .map_err(failure)
    }

    /// Lets `/dev/stdout` and its kin open a redirected file again, for what it was opened for.
    pub fn admit_stream(&mut self, stream: BorrowedFd<'_>) -> std::io::Result<()> {
        let rights = match rustix::fs::fcntl_getfl(stream)? & rustix::fs::OFlags::RWMODE {
            rustix::fs::OFlags::RDONLY => Rights::Read,
            rustix::fs::OFlags::WRONLY => Rights::Output,
            _ => Rights::Edit,
        };
        // A pipe or a socket takes no rule, and needs none.
        let _ = self.allow(stream, rights);
        Ok(())
    }

    /// Binds this thread and its future children, and sets NO_NEW_PRIVS.
    pub fn enforce(self) -> Result<()> {
        let status = self.0.restrict_self().map_err(failure)?;
        if status.ruleset == RulesetStatus::NotEnforced || !status.no_new_privs {
            return Err(failure("the kernel did not enforce it"));
        }
        Ok(())
    }
}

/// Keeps this thread, and its future children, to the view that it is in and to the sockets in
/// `sockets`. What it may write there is left to the mounts.
pub fn confine_to_view(sockets: Option<&Path>) -> Result<()> {
    // The abstract sockets of its network are the run's, `sudo`'s among them.
    let mut rules = Rules::deny_files_and(Scope::Signal.into())?;
    let places = [
        (Path::new("/"), Rights::Write),
        (Path::new("/dev"), Rights::Device),
    ];
    for (place, rights) in places
        .into_iter()
        .chain(sockets.map(|it| (it, Rights::Socket)))
    {
        let place = Dir::HOST
            .open(place, rustix::fs::OFlags::PATH)
            .map_err(failure)?;
        rules.allow(place, rights)?;
    }
    rules.enforce()
}

fn failure(cause: impl std::fmt::Display) -> Error {
    Error::new(format!("cannot apply Landlock: {cause}"))
}
