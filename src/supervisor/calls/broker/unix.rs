//! Binding and connecting a run's unix sockets. Its abstract names all get one prefix, which keeps
//! them apart from the host's as a network namespace would.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use rustix::io::{Errno, Result};
use rustix::net::SocketAddrUnix;

use super::scope::{Scope, descriptor, is_within, resolve};
use crate::common::dir::Dir;
use crate::isolation::{Rights, Rules};
use crate::supervisor::calls::caller::Caller;
use crate::supervisor::calls::messages::Notice;
use crate::sys::link_to;

const WORKING_DIRECTORY: u64 = libc::AT_FDCWD as u64;

/// `name` is what follows the family in the caller's address.
pub fn bind(scope: &Scope, caller: &Caller<'_>, socket: &OwnedFd, name: &[u8]) -> Result<()> {
    let Some(path) = path_of(name) else {
        let unique = rustix::fs::fstat(socket)?.st_ino.to_string();
        return rustix::net::bind(
            socket,
            &abstract_address(scope, name.get(1..).unwrap_or(unique.as_bytes()))?,
        );
    };
    let directory = descriptor(caller, WORKING_DIRECTORY)?;
    // A server learns its own address as it was spelt, and may hand that on.
    let absolute = caller.path_of(&directory).map(|it| it.join(path));
    let address = match absolute.and_then(|it| SocketAddrUnix::new(it).ok()) {
        Some(address) => address,
        None => SocketAddrUnix::new(Path::new(&link_to(&directory)).join(path))?,
    };
    // The path is followed only now, so Landlock must judge it, on a thread that it can bind.
    let bind = || {
        let mut rules = Rules::deny_all().map_err(|_| Errno::ACCESS)?;
        for place in scope
            .writable
            .iter()
            .filter_map(|it| Dir::HOST.open(it, OFlags::PATH).ok())
        {
            rules
                .allow(place, Rights::Write)
                .map_err(|_| Errno::ACCESS)?;
        }
        rules.enforce().map_err(|_| Errno::ACCESS)?;
        rustix::net::bind(socket, &address)
    };
    std::thread::scope(|threads| {
        let thread = std::thread::Builder::new().spawn_scoped(threads, bind);
        thread
            .map_err(|_| Errno::NOBUFS)?
            .join()
            .unwrap_or(Err(Errno::IO))
    })
}

/// The address to connect to, which may lead through the handle that comes with it.
pub fn server(
    scope: &Scope,
    caller: &Caller<'_>,
    name: &[u8],
    notice: &mut Option<Notice>,
) -> Result<(SocketAddrUnix, Option<OwnedFd>)> {
    let Some(path) = path_of(name) else {
        return Ok((
            abstract_address(scope, name.get(1..).ok_or(Errno::INVAL)?)?,
            None,
        ));
    };
    let file = resolve(caller, WORKING_DIRECTORY, path, true)?;
    if !is_within(caller, &file, &scope.sockets) {
        *notice = scope
            .explains
            .then(|| Notice::AbsentSocket(PathBuf::from(path).into()));
        return Err(Errno::ACCESS);
    }
    Ok((SocketAddrUnix::new(link_to(&file))?, Some(file)))
}

fn path_of(name: &[u8]) -> Option<&Path> {
    let path = name.split(|&byte| byte == 0).next()?;
    (!path.is_empty()).then(|| OsStr::from_bytes(path).as_ref())
}

fn abstract_address(scope: &Scope, name: &[u8]) -> Result<SocketAddrUnix> {
    let name = name.strip_prefix(&*scope.abstract_prefix).unwrap_or(name);
    let prefixed =
        |name: &[u8]| SocketAddrUnix::new_abstract_name(&[&scope.abstract_prefix, name].concat());
    prefixed(name).or_else(|_| prefixed(blake3::hash(name).to_hex().as_bytes()))
}
