//! Typed messages between two of safebox's processes or threads. Descriptors travel as fields.

use std::cell::RefCell;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Seek, Write};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
pub use serde_with::{As, Bytes, Same};
use serde_with::{DeserializeAs, SerializeAs};

/// The kernel's limit for one message.
const MOST_DESCRIPTORS: usize = 253;
/// A longer message goes in a memfd, since a packet must fit the socket's buffer.
const LONGEST_PACKET: usize = 32 << 10;
const IN_PACKET: u8 = 0;
const IN_MEMFD: u8 = 1;

/// For `#[serde(with = "As::<Fd>")]`: a field that is a descriptor.
pub struct Fd;
/// For `#[serde(with = "As::<RawPath>")]`: serde's own form of a path must be UTF-8.
pub type RawPath = serde_with::FromInto<OsString>;

thread_local! {
    /// The descriptors of the message that is being encoded or decoded, whose fields hold indices.
    static ATTACHED: RefCell<Vec<Option<OwnedFd>>> = const { RefCell::new(Vec::new()) };
}

impl<T: AsFd> SerializeAs<T> for Fd {
    fn serialize_as<S: Serializer>(file: &T, to: S) -> Result<S::Ok, S::Error> {
        ATTACHED.with_borrow_mut(|attached| {
            attached.push(file.as_fd().try_clone_to_owned().ok());
            (attached.len() - 1).serialize(to)
        })
    }
}

impl<'de, T: From<OwnedFd>> DeserializeAs<'de, T> for Fd {
    fn deserialize_as<D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
        let index = usize::deserialize(from)?;
        let fd = ATTACHED.with_borrow_mut(|attached| attached.get_mut(index)?.take());
        (fd.map(T::from)).ok_or_else(|| serde::de::Error::custom("a descriptor is missing"))
    }
}

pub struct Channel<Sent, Received> {
    socket: OwnedFd,
    messages: PhantomData<fn(Sent) -> Received>,
}

impl<Sent: Serialize, Received: DeserializeOwned> Channel<Sent, Received> {
    /// A channel, and the socket from which the other side makes its end.
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        let (unix, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
        let (ours, theirs) = rustix::net::socketpair(unix, kind, SocketFlags::CLOEXEC, None)?;
        Ok((ours.into(), theirs))
    }

    pub fn send(&self, message: &Sent) -> io::Result<()> {
        self.send_with(message, SendFlags::NOSIGNAL)
    }

    /// Drops the message if the other side has stopped reading.
    pub fn offer(&self, message: &Sent) {
        let _ = self.send_with(message, SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
    }

    /// The other side receives `None` after what was sent so far, and can still answer.
    pub fn stop_sending(&self) {
        let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Write);
    }

    fn send_with(&self, message: &Sent, flags: SendFlags) -> io::Result<()> {
        let encoded = postcard::to_io(message, vec![IN_PACKET]);
        let attached: Option<Vec<OwnedFd>> = ATTACHED.take().into_iter().collect();
        let mut bytes = encoded.map_err(io::Error::other)?;
        let mut attached = attached.ok_or(Errno::MFILE)?;
        if bytes.len() > LONGEST_PACKET {
            let flags = rustix::fs::MemfdFlags::CLOEXEC;
            let mut file = File::from(rustix::fs::memfd_create("message", flags)?);
            file.write_all(&bytes).and_then(|()| file.rewind())?;
            attached.push(file.into());
            bytes = vec![IN_MEMFD];
        }
        let attached: Vec<_> = attached.iter().map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !attached.is_empty() && !control.push(SendAncillaryMessage::ScmRights(&attached)) {
            return Err(Errno::TOOMANYREFS.into());
        }
        let packet = [IoSlice::new(&bytes)];
        retry_on_intr(|| rustix::net::sendmsg(&self.socket, &packet, &mut control, flags))?;
        Ok(())
    }

    /// Waits for a message. `None` once the other side has gone.
    pub fn receive(&self) -> io::Result<Option<Received>> {
        let flags = RecvFlags::PEEK | RecvFlags::TRUNC;
        let (_, length) = persist(|| rustix::net::recv(&self.socket, &mut [0u8; 0], flags))?;
        let mut bytes = vec![0; length];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let packet = &mut [IoSliceMut::new(&mut bytes)];
        let received = persist(|| {
            rustix::net::recvmsg(&self.socket, packet, &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        let mut attached = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                attached.extend(rights.map(Some));
            }
        }
        if received.flags.contains(rustix::net::ReturnFlags::CTRUNC) {
            return Err(Errno::MFILE.into());
        }
        if bytes == [IN_MEMFD] {
            bytes.clear();
            File::from(attached.pop().flatten().ok_or(Errno::BADMSG)?).read_to_end(&mut bytes)?;
        }
        ATTACHED.set(attached);
        let message = bytes.get(1..).map(postcard::from_bytes).transpose();
        ATTACHED.take();
        message.map_err(io::Error::other)
    }
}

/// A peer that left with messages unread causes one error, ahead of its last words.
fn persist<T>(mut receive: impl FnMut() -> rustix::io::Result<T>) -> rustix::io::Result<T> {
    retry_on_intr(&mut receive).or_else(|_| receive())
}

impl<Sent, Received> From<OwnedFd> for Channel<Sent, Received> {
    fn from(socket: OwnedFd) -> Self {
        let messages = PhantomData;
        Self { socket, messages }
    }
}

impl<Sent, Received> AsFd for Channel<Sent, Received> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
