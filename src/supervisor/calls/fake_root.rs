//! Answering the calls by which a program under `sudo` changes or learns who it is and who owns a
//! file. Install scripts make users and then check on them, so a bare "done" is not enough.

use std::ffi::c_long;

use rustix::io::{Errno, Result};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::caller::Caller;
use super::identity::{Change, Identity, Ids};
use super::owners::Owners;
use crate::sys;
use crate::sys::seccomp::Verdict;
use crate::system::Extent;

const IDENTITY_CALLS: [c_long; 15] = [
    libc::SYS_getuid,
    libc::SYS_geteuid,
    libc::SYS_getresuid,
    libc::SYS_getgid,
    libc::SYS_getegid,
    libc::SYS_getresgid,
    libc::SYS_getgroups,
    libc::SYS_setuid,
    libc::SYS_setreuid,
    libc::SYS_setresuid,
    libc::SYS_setgid,
    libc::SYS_setregid,
    libc::SYS_setresgid,
    libc::SYS_setgroups,
    libc::SYS_getsockopt,
];
/// The kernel has ignored this limit since Linux 2.4, and passes it on through `fork` and `exec`.
/// So it can carry the number of a process's identity, with no need to follow either.
const CARRIER: Resource = Resource::Locks;
const MOST_IDENTITIES: usize = 4096;
const MOST_GROUPS: usize = 1024;

pub fn calls() -> Vec<c_long> {
    [&IDENTITY_CALLS[..], &super::owners::calls()].concat()
}

pub struct FakeRoot {
    /// A number beyond these is root's.
    identities: Vec<Identity>,
    owners: Owners,
}

impl FakeRoot {
    pub fn new(layer: Extent) -> Self {
        Self {
            identities: vec![Identity::default()],
            owners: Owners::new(layer),
        }
    }

    /// `None` if it is not one of the pretended calls.
    pub fn answer(&mut self, caller: &Caller<'_>) -> Option<Verdict> {
        let who = self.identity_of(caller.call.thread);
        let result = match IDENTITY_CALLS.contains(&caller.call.number) {
            true => self.on_identity(caller, who),
            false => self.owners.answer(caller, &who)?,
        };
        Some(result.unwrap_or_else(Verdict::Fail))
    }

    fn on_identity(&mut self, caller: &Caller<'_>, mut who: Identity) -> Result<Verdict> {
        let [first, second, third, ..] = caller.call.arguments;
        let [a, b, c] = [first, second, third].map(|argument| argument as u32);
        let value = |id: u32| Ok(Verdict::Return(id.into()));
        let all = |ids: Ids| {
            let places = [
                (first, ids.real),
                (second, ids.effective),
                (third, ids.saved),
            ];
            (places.into_iter())
                .try_for_each(|(place, id)| caller.write(place, &id.to_ne_bytes()))?;
            Ok(Verdict::Done)
        };
        let is_root = who.is_root();
        let (ids, change) = match caller.call.number {
            libc::SYS_getuid => return value(who.user.real),
            libc::SYS_geteuid => return value(who.user.effective),
            libc::SYS_getresuid => return all(who.user),
            libc::SYS_getgid => return value(who.group.real),
            libc::SYS_getegid => return value(who.group.effective),
            libc::SYS_getresgid => return all(who.group),
            libc::SYS_getgroups => return list_groups(caller, &who.groups),
            libc::SYS_getsockopt => return Ok(self.name_peer(caller).unwrap_or(Verdict::Continue)),
            libc::SYS_setgroups if !is_root => return Err(Errno::PERM),
            libc::SYS_setgroups => {
                who.groups = read_groups(caller)?;
                return self.assume(caller, who);
            }
            libc::SYS_setuid => (&mut who.user, Change::One(a)),
            libc::SYS_setreuid => (&mut who.user, Change::RealAndEffective(a, b)),
            libc::SYS_setresuid => (&mut who.user, Change::All(a, b, c)),
            libc::SYS_setgid => (&mut who.group, Change::One(a)),
            libc::SYS_setregid => (&mut who.group, Change::RealAndEffective(a, b)),
            _ => (&mut who.group, Change::All(a, b, c)),
        };
        *ids = ids.after(change, is_root)?;
        self.assume(caller, who)
    }

    fn identity_of(&self, process: Pid) -> Identity {
        let number = sys::process::limit_of(process, libc::RLIMIT_LOCKS).ok();
        let known = number.and_then(|(soft, _)| self.identities.get(usize::try_from(soft).ok()?));
        known.cloned().unwrap_or_default()
    }

    fn assume(&mut self, caller: &Caller<'_>, who: Identity) -> Result<Verdict> {
        let number = match self.identities.iter().position(|known| *known == who) {
            Some(number) => number,
            None if self.identities.len() == MOST_IDENTITIES => return Err(Errno::AGAIN),
            None => {
                self.identities.push(who);
                self.identities.len() - 1
            }
        };
        let thread = caller.call.thread;
        let (_, hard) = sys::process::limit_of(thread, libc::RLIMIT_LOCKS)?;
        let limit = Rlimit {
            current: Some(number as u64),
            maximum: Some(hard),
        };
        if caller.is_waiting() {
            prlimit(Some(thread), CARRIER, limit)?;
        }
        Ok(Verdict::Done)
    }

    /// PostgreSQL lets `sudo -u postgres psql` in by the user at the other end of its socket.
    fn name_peer(&self, caller: &Caller<'_>) -> Option<Verdict> {
        let [socket, level, option, value, length, _] = caller.call.arguments;
        if (level as i32, option as i32) != (libc::SOL_SOCKET, libc::SO_PEERCRED) {
            return None;
        }
        let peer = sys::net::peer_process(caller.descriptor(socket)?)?;
        let who = Some(self.identity_of(peer)).filter(|who| !who.is_root())?;
        let peer = caller.id_inside(peer)?;
        let credentials = [peer, who.user.effective, who.group.effective].map(u32::to_ne_bytes);
        let (credentials, mut room) = (credentials.as_flattened(), [0; 4]);
        caller.read(length, &mut room).ok()?;
        (u32::from_ne_bytes(room) as usize == credentials.len()).then_some(())?;
        caller.write(value, credentials).ok()?;
        Some(Verdict::Done)
    }
}

fn list_groups(caller: &Caller<'_>, groups: &[u32]) -> Result<Verdict> {
    let [room, list, ..] = caller.call.arguments;
    match room as i32 {
        0 => {}
        room if room < groups.len() as i32 => return Err(Errno::INVAL),
        _ => {
            let bytes: Vec<u8> = groups.iter().flat_map(|id| id.to_ne_bytes()).collect();
            caller.write(list, &bytes)?;
        }
    }
    Ok(Verdict::Return(groups.len() as i64))
}

fn read_groups(caller: &Caller<'_>) -> Result<Vec<u32>> {
    let [count, list, ..] = caller.call.arguments;
    let count = Some(count as u32 as usize).filter(|&count| count <= MOST_GROUPS);
    let mut groups = vec![[0; 4]; count.ok_or(Errno::INVAL)?];
    caller.read(list, groups.as_flattened_mut())?;
    Ok(groups.into_iter().map(u32::from_ne_bytes).collect())
}
