//! Giving a committed file the group that an edit in place would have left it with.
//!
//! safebox commits from a user namespace that maps one group, and no other can be named from there.
//! So a helper stays outside, which can do no more than the user can.

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, Gid, Mode, OFlags, Stat, Uid, chownat, fstat};
use rustix::process::{getegid, geteuid, getgroups};
use rustix::thread::UnshareFlags;
use serde::{Deserialize, Serialize};

use crate::changes::copy::Place;
use crate::common::channel::{As, Channel, Fd};
use crate::common::dir::Dir;
use crate::common::error::OrLog;
use crate::common::helper;
use crate::common::tree::{Tree, split};

#[derive(Serialize, Deserialize)]
struct Request {
    #[serde(with = "As::<Fd>")]
    file: OwnedFd,
    /// The file that it replaces, or the directory that would pass its group on.
    #[serde(with = "As::<Fd>")]
    model: OwnedFd,
    replaces: bool,
}

thread_local! {
    static HELPER: RefCell<Option<Channel<Request, ()>>> = const { RefCell::new(None) };
}

/// Comes before `gain_access`, on the thread that will commit.
pub fn prepare_to_keep_groups() {
    if getgroups().is_ok_and(|groups| groups.iter().any(|&group| group != getegid())) {
        let started = helper::start_with_channel(helper::CHGRP, UnshareFlags::empty());
        HELPER.set(
            started
                .or_log("committed files get your own group")
                .map(|(_, channel)| channel),
        );
    }
}

/// The helper's process.
pub fn serve_groups() -> io::Result<()> {
    let requests: Channel<(), Request> = helper::channel()?;
    while let Some(request) = requests.receive()? {
        request.carry_out();
        requests.send(&())?;
    }
    Ok(())
}

/// Whether there is any group or owner that this process could keep.
pub(super) fn are_kept() -> bool {
    geteuid().is_root() || HELPER.with_borrow(Option::is_some)
}

/// `slot` holds what is about to go to `path`, and `replaces` is whether the host has something there.
pub(super) fn keep(slot: Place, host: &Tree, path: &Path, replaces: bool) -> io::Result<()> {
    let handle = |(directory, name): Place| {
        Dir::beneath(&directory).open(name, OFlags::PATH | OFlags::NOFOLLOW)
    };
    let mut above = split(path).0.ancestors();
    let Some(directory) = above
        .find_map(|parent| host.directory(parent).transpose())
        .transpose()?
    else {
        return Ok(());
    };
    let model = match replaces {
        true => handle((directory.as_fd(), split(path).1))?,
        false if Mode::from_raw_mode(fstat(&directory)?.st_mode).contains(Mode::SGID) => directory,
        false => return Ok(()),
    };
    let owner = |stat: Stat| (stat.st_uid, stat.st_gid);
    let request = Request {
        file: handle(slot)?,
        model,
        replaces,
    };
    let (own, models) = (owner(fstat(&request.file)?), owner(fstat(&request.model)?));
    // Every group but one looks alike from here.
    if own == models && own.1 == getegid().as_raw() {
        return Ok(());
    }
    HELPER.with_borrow(|helper| match helper {
        Some(helper) => helper
            .send(&request)
            .and_then(|()| helper.receive())
            .map(drop),
        None => {
            request.carry_out();
            Ok(())
        }
    })
}

impl Request {
    /// What the user may not do stays undone, as under any editor that saves by renaming.
    fn carry_out(&self) {
        let attempt = || {
            let model = fstat(&self.model)?;
            let owner = (self.replaces && geteuid().is_root()).then(|| Uid::from_raw(model.st_uid));
            // This clears a file's set-id bits, so none comes to mean more than it did.
            chownat(
                &self.file,
                "",
                owner,
                Some(Gid::from_raw(model.st_gid)),
                AtFlags::EMPTY_PATH,
            )
        };
        attempt().or_log("a committed file has another group than it had");
    }
}
