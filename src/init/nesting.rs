//! Whether the run may make user namespaces, and what stands in for Landlock if it may.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread::JoinHandle;

use rustix::event::PollFlags;
use rustix::fs::{FileType, Mode, OFlags};
use rustix::thread::UnshareFlags;

use crate::common::error::{Context, OrLog, Result};
use crate::common::wait::wait_for_any;
use crate::isolation::DEVICES;
use crate::isolation::seccomp::Nesting;
use crate::limits::Confinement;
use crate::{sys, system};

const PIPE_FILE_SYSTEM: u32 = 0x5049_5045;

/// For a run with `--nested`. The host's mounts must still show.
pub fn allow(limits: &Confinement) -> Result<Nesting> {
    sys::process::enter_new(UnshareFlags::NEWCGROUP).context("cannot make a cgroup namespace")?;
    let are_harmless = system::cgroups::namespaces_are_harmless(limits.has_cgroup());
    Ok(
        match are_harmless.or_log("the run gets no cgroup namespaces") {
            Some(true) => Nesting::Allowed,
            _ => Nesting::WithoutCgroups,
        },
    )
}

/// Lets the run's user namespace have no other within it. `proc` is `/proc`.
pub fn forbid(proc: &File) -> Nesting {
    let flags = OFlags::WRONLY | OFlags::CLOEXEC;
    let limit = rustix::fs::openat(proc, "sys/user/max_user_namespaces", flags, Mode::empty());
    match limit
        .and_then(|limit| rustix::io::write(limit, b"0"))
        .or_log("refused user namespaces go unreported")
    {
        Some(_) => Nesting::Reported,
        None => Nesting::Refused,
    }
}

/// Pipes in place of redirected files. Without Landlock, a run could open such a file again through
/// `/proc`, to write what it was given to read.
#[derive(Default)]
pub struct Relays {
    input: Option<(File, File)>,
    outputs: Vec<(File, File)>,
}

/// Dropping it delivers what the run has written.
pub struct Running {
    stop: Option<io::PipeWriter>,
    outputs: Vec<JoinHandle<io::Result<()>>>,
}

impl Relays {
    /// Replaces each standard stream that is a file of the host's, but those in `skipped`.
    pub fn interpose(skipped: [bool; 3]) -> io::Result<Self> {
        let (mut relays, streams) = (Self::default(), sys::standard_streams());
        let mut wanted = [0, 1, 2].map(|number| !skipped[number] && is_hosts_file(streams[number]));
        if wanted[0] {
            let (reader, writer) = io::pipe()?;
            relays.input = Some((
                streams[0].try_clone_to_owned()?.into(),
                OwnedFd::from(writer).into(),
            ));
            sys::replace_streams([true, false, false], &reader)?;
        }
        while let Some(number) = (1..3).find(|&number| wanted[number]) {
            // One pipe for both keeps their order.
            let same = [0, 1, 2].map(|other| {
                other > 0 && wanted[other] && is_same(streams[number], streams[other])
            });
            let (reader, writer) = io::pipe()?;
            relays.outputs.push((
                OwnedFd::from(reader).into(),
                streams[number].try_clone_to_owned()?.into(),
            ));
            sys::replace_streams(same, &writer)?;
            wanted = [0, 1, 2].map(|other| wanted[other] && !same[other] && other != number);
        }
        Ok(relays)
    }

    /// Call it once the command has been forked.
    pub fn start(self) -> io::Result<Running> {
        let mut running = Running {
            stop: None,
            outputs: Vec::new(),
        };
        if let Some((mut file, mut pipe)) = self.input {
            std::thread::Builder::new().spawn(move || io::copy(&mut file, &mut pipe))?;
        }
        if !self.outputs.is_empty() {
            let (stopped, stop) = io::pipe()?;
            running.stop = Some(stop);
            for (pipe, file) in self.outputs {
                let stopped = stopped.try_clone()?;
                running.outputs.push(
                    std::thread::Builder::new().spawn(move || deliver(&pipe, file, &stopped))?,
                );
            }
        }
        Ok(running)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop = None;
        self.outputs
            .drain(..)
            .for_each(|output| drop(output.join()));
    }
}

/// A server under `sudo` may hold the pipe open past the run's end, so that is no sign to wait for.
fn deliver(mut pipe: &File, mut file: File, stopped: &io::PipeReader) -> io::Result<()> {
    use std::io::Read;
    let mut buffer = vec![0; 64 << 10];
    let interests = [pipe.as_fd(), stopped.as_fd()].map(|fd| Some((fd, PollFlags::IN)));
    while let [output, stop] = wait_for_any(interests, None)
        && stop.is_empty()
    {
        match (!output.is_empty())
            .then(|| pipe.read(&mut buffer))
            .transpose()?
        {
            Some(0) => return Ok(()),
            length => file.write_all(&buffer[..length.unwrap_or(0)])?,
        }
    }
    io::copy(&mut pipe.take(rustix::io::ioctl_fionread(pipe)?), &mut file).map(drop)
}

fn is_hosts_file(stream: BorrowedFd<'_>) -> bool {
    let Ok(stat) = rustix::fs::fstat(stream) else {
        return false;
    };
    let is_own = |name: &&str| {
        rustix::fs::stat(format!("/dev/{name}")).is_ok_and(|own| own.st_rdev == stat.st_rdev)
    };
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::Socket => false,
        FileType::Fifo => {
            !rustix::fs::fstatfs(stream).is_ok_and(|it| it.f_type as u32 == PIPE_FILE_SYSTEM)
        }
        FileType::CharacterDevice => !DEVICES.iter().any(is_own),
        _ => true,
    }
}

fn is_same(one: BorrowedFd<'_>, other: BorrowedFd<'_>) -> bool {
    let identity = |file| rustix::fs::fstat(file).map(|stat| (stat.st_dev, stat.st_ino));
    identity(one) == identity(other)
}
