//! The owners that `chown` gave to files under `sudo`, and that `stat` reports there. On disk every
//! file stays the user's. One that was never given away appears to belong to whoever looks at it.

use std::collections::HashMap;
use std::ffi::c_long;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, OFlags, Stat, StatxFlags, XattrFlags};
use rustix::io::{Errno, Result};

use super::caller::Caller;
use super::identity::{Identity, changed};
use crate::sys;
use crate::sys::seccomp::Verdict;
use crate::system::Extent;

/// On a file of the system layer, as `UID:GID`. Other files are remembered until the run ends, so
/// that nothing of this reaches the host.
const ATTRIBUTE: &str = "user.safebox.owner";
const MOST_REMEMBERED: usize = 1 << 18;

type Owner = (u32, u32);

/// Which arguments name a call's file. Those that follow are the same for each of its kind.
#[derive(Clone, Copy)]
enum Naming {
    Descriptor,
    #[cfg(target_arch = "x86_64")]
    Path(AtFlags),
    /// A directory and a path, with flags at this position.
    At(usize),
}

#[derive(Clone, Copy)]
enum Kind {
    Chown,
    Stat,
    Statx,
}

const CALLS: &[(c_long, Kind, Naming)] = &[
    (libc::SYS_fchown, Kind::Chown, Naming::Descriptor),
    (libc::SYS_fchownat, Kind::Chown, Naming::At(4)),
    (libc::SYS_fstat, Kind::Stat, Naming::Descriptor),
    (libc::SYS_newfstatat, Kind::Stat, Naming::At(3)),
    (libc::SYS_statx, Kind::Statx, Naming::At(2)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chown, Kind::Chown, FOLLOWED),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lchown, Kind::Chown, NOT_FOLLOWED),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_stat, Kind::Stat, FOLLOWED),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lstat, Kind::Stat, NOT_FOLLOWED),
];
#[cfg(target_arch = "x86_64")]
const FOLLOWED: Naming = Naming::Path(AtFlags::empty());
#[cfg(target_arch = "x86_64")]
const NOT_FOLLOWED: Naming = Naming::Path(AtFlags::SYMLINK_NOFOLLOW);

pub fn calls() -> Vec<c_long> {
    CALLS.iter().map(|&(number, ..)| number).collect()
}

pub struct Owners {
    layer: Extent,
    /// By device and inode.
    remembered: HashMap<(u64, u64), Owner>,
}

impl Owners {
    pub fn new(layer: Extent) -> Self {
        let remembered = HashMap::new();
        Self { layer, remembered }
    }

    /// `None` if the call is not about an owner.
    pub fn answer(&mut self, caller: &Caller<'_>, who: &Identity) -> Option<Result<Verdict>> {
        let &(_, kind, naming) = CALLS.iter().find(|it| it.0 == caller.call.number)?;
        // The kernel has the right error for a file that is missing or is not the user's.
        let Some((file, stat, rest)) = find(caller, naming) else {
            return Some(Ok(Verdict::Continue));
        };
        let recorded = self.recorded(caller, &file, &stat);
        let (uid, gid) = recorded.unwrap_or((who.user.effective, who.group.effective));
        Some(match kind {
            Kind::Chown => {
                let owner = (changed(uid, rest[0] as u32), changed(gid, rest[1] as u32));
                match recorded.unwrap_or_default() == owner {
                    true => Ok(Verdict::Done),
                    false => self.record(caller, &file, &stat, owner),
                }
            }
            Kind::Stat | Kind::Statx if (uid, gid) == (0, 0) => Ok(Verdict::Continue),
            Kind::Stat => {
                let mut stat = stat;
                (stat.st_uid, stat.st_gid) = (uid, gid);
                (caller.write(rest[0], sys::bytes_of(&stat))).map(|()| Verdict::Done)
            }
            Kind::Statx => {
                let wanted = StatxFlags::from_bits_truncate(rest[1] as u32);
                rustix::fs::statx(&file, "", AtFlags::EMPTY_PATH, wanted).and_then(|mut stat| {
                    (stat.stx_uid, stat.stx_gid) = (uid, gid);
                    (caller.write(rest[2], sys::bytes_of(&stat))).map(|()| Verdict::Done)
                })
            }
        })
    }

    fn recorded(&self, caller: &Caller<'_>, file: &OwnedFd, stat: &Stat) -> Option<Owner> {
        if let Some(&owner) = self.remembered.get(&(stat.st_dev, stat.st_ino)) {
            return Some(owner);
        }
        let mut value = [0; 24];
        let link = self.link_in_layer(caller, file)?;
        let length = rustix::fs::getxattr(link, ATTRIBUTE, &mut value).ok()?;
        let (uid, gid) = str::from_utf8(&value[..length]).ok()?.split_once(':')?;
        uid.parse().ok().zip(gid.parse().ok())
    }

    fn record(
        &mut self,
        caller: &Caller<'_>,
        file: &OwnedFd,
        stat: &Stat,
        owner: Owner,
    ) -> Result<Verdict> {
        let (id, value) = (
            (stat.st_dev, stat.st_ino),
            format!("{}:{}", owner.0, owner.1),
        );
        let store =
            |link| rustix::fs::setxattr(link, ATTRIBUTE, value.as_bytes(), XattrFlags::empty());
        // A symlink takes no attribute, nor does a file that its owner may not write.
        if let Some(Ok(())) = self.link_in_layer(caller, file).map(store) {
            self.remembered.remove(&id);
        } else if self.remembered.len() < MOST_REMEMBERED {
            self.remembered.insert(id, owner);
        } else {
            return Err(Errno::NOSPC);
        }
        Ok(Verdict::Done)
    }

    fn link_in_layer(&self, caller: &Caller<'_>, file: &OwnedFd) -> Option<String> {
        (self.layer.contains(&caller.path_of(file)?)).then(|| Caller::own_link(file))
    }
}

/// The call's file if it is the user's, and the arguments after those that name it.
fn find<'a>(caller: &'a Caller<'_>, naming: Naming) -> Option<(OwnedFd, Stat, &'a [u64])> {
    let arguments = &caller.call.arguments;
    let (base, path, flags, rest) = match naming {
        Naming::Descriptor => (arguments[0], None, AtFlags::EMPTY_PATH, 1),
        #[cfg(target_arch = "x86_64")]
        Naming::Path(flags) => (libc::AT_FDCWD as u64, Some(arguments[0]), flags, 1),
        Naming::At(position) => {
            let flags = AtFlags::from_bits_retain(arguments[position] as u32);
            let path = Some(arguments[1]).filter(|&address| address != 0);
            (arguments[0], path, flags, 2)
        }
    };
    let path = path.map_or(Some("".into()), |address| caller.string_at(address))?;
    if path.is_empty() && !flags.contains(AtFlags::EMPTY_PATH) {
        return None;
    }
    let how = match flags.contains(AtFlags::SYMLINK_NOFOLLOW) {
        true => OFlags::NOFOLLOW,
        false => OFlags::empty(),
    };
    let file = caller.open_with(base, Path::new(&path), how)?;
    let stat = rustix::fs::fstat(&file).ok()?;
    (stat.st_uid == rustix::process::geteuid().as_raw()).then_some((file, stat, &arguments[rest..]))
}
