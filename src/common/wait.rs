//! Waiting for descriptors. Any wait may end early, with no event.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec};

use super::tree::{Time, now};

/// The events of each interest, once there are any or the deadline has come.
pub fn wait_for_any<const N: usize>(
    interests: [Option<(BorrowedFd<'_>, PollFlags)>; N],
    deadline: Option<Instant>,
) -> [PollFlags; N] {
    let present = interests.into_iter().flatten();
    let mut polled: Vec<_> = present
        .map(|(fd, flags)| PollFd::from_borrowed_fd(fd, flags))
        .collect();
    let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    let _ = rustix::event::poll(
        &mut polled,
        left.and_then(|left| Timespec::try_from(left).ok()).as_ref(),
    );
    let mut events = polled.iter().map(PollFd::revents);
    interests.map(|interest| {
        interest
            .and_then(|_| events.next())
            .unwrap_or(PollFlags::empty())
    })
}

pub fn ready_by(file: impl AsFd, wanted: PollFlags, deadline: Option<Instant>) -> PollFlags {
    wait_for_any([Some((file.as_fd(), wanted))], deadline)[0]
}

/// Tells when a wait was over, which on a busy machine is well before the thread runs again.
pub struct Sleep(Option<[u64; 3]>);

impl Sleep {
    pub fn begin() -> Self {
        Self(Self::schedule())
    }

    /// `None` if the thread did not sleep just once, as when it was stopped meanwhile.
    pub fn ended_at(self) -> Option<Time> {
        let time = now();
        let ([ran, queued, slices], after) = (self.0?, Self::schedule()?);
        let awake = (after[0] + after[1]).checked_sub(ran + queued)?;
        (after[2] == slices + 1).then(|| time - awake as Time)
    }

    /// The nanoseconds that this thread has run and waited for a processor, and its turns on one.
    fn schedule() -> Option<[u64; 3]> {
        let text = std::fs::read_to_string("/proc/thread-self/schedstat").ok()?;
        let fields = text.split_whitespace().map(|field| field.parse().ok());
        fields.collect::<Option<Vec<_>>>()?.try_into().ok()
    }
}
