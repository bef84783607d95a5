//! Waiting for descriptors. Any wait may end early, with no event.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec};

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
