//! The messages between the supervisor and init, with the descriptors that go along.

use std::io::{self, IoSlice, IoSliceMut};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Vanishing;
use crate::common::error::Error;

/// The kernel's limit for one message.
const MOST_DESCRIPTORS: usize = 253;

/// From init, or from the command's process before it executes anything.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// With the user, network and mount namespaces, then the network's sockets.
    Entered,
    /// With the gate's FUSE device.
    Gate,
    /// The walls are up. With the mount of each overlay, then the pty if there is one.
    Ready,
    Failed(Error),
    /// With the seccomp listener.
    Listening,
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
        vanishing: Vanishing,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Start,
    Signal {
        number: i32,
        whole_group: bool,
    },
    /// Give the command the pty's foreground.
    Foreground,
    /// TERM for every process, and KILL for those that stay.
    End,
}

pub struct Channel<Sent, Received> {
    socket: OwnedFd,
    messages: PhantomData<fn(Sent) -> Received>,
}

pub type ToInit = Channel<Order, Report>;
pub type ToSupervisor = Channel<Report, Order>;

pub fn pair() -> io::Result<(ToInit, ToSupervisor)> {
    let (one, other) = rustix::net::socketpair(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        SocketFlags::CLOEXEC,
        None,
    )?;
    Ok((Channel::over(one), Channel::over(other)))
}

impl<Sent: Serialize, Received: DeserializeOwned> Channel<Sent, Received> {
    fn over(socket: OwnedFd) -> Self {
        Self {
            socket,
            messages: PhantomData,
        }
    }

    pub fn send(&self, message: &Sent) -> io::Result<()> {
        self.send_with(message, &[])
    }

    /// Drops the message if the other side has stopped reading.
    pub fn offer(&self, message: &Sent) {
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        let _ =
            serde_json::to_vec(message).map(|bytes| rustix::net::send(&self.socket, &bytes, flags));
    }

    pub fn send_with(&self, message: &Sent, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let bytes = serde_json::to_vec(message)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
            return Err(Errno::TOOMANYREFS.into());
        }
        retry_on_intr(|| {
            rustix::net::sendmsg(
                &self.socket,
                &[IoSlice::new(&bytes)],
                &mut control,
                SendFlags::NOSIGNAL,
            )
        })?;
        Ok(())
    }

    /// Waits for a message. `None` once the other side has gone.
    pub fn receive(&self) -> Option<(Received, Vec<OwnedFd>)> {
        let peek = || {
            rustix::net::recv(
                &self.socket,
                &mut [0u8; 0],
                RecvFlags::PEEK | RecvFlags::TRUNC,
            )
        };
        // A peer that left with messages unread causes one error, ahead of its last words.
        let (_, length) = retry_on_intr(peek).or_else(|_| peek()).ok()?;
        let mut bytes = vec![0; length];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        rustix::net::recvmsg(
            &self.socket,
            &mut [IoSliceMut::new(&mut bytes)],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )
        .ok()?;
        let mut descriptors = Vec::new();
        for attached in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = attached {
                descriptors.extend(rights);
            }
        }
        Some((serde_json::from_slice(&bytes).ok()?, descriptors))
    }
}

impl<Sent, Received> AsFd for Channel<Sent, Received> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
