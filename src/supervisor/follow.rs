//! The thread that keeps a live run's box in sync with the host.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFlags, eventfd};

use super::session::{Session, has_ended};
use crate::changes::sync::{Follower, Request, StatCache, Summary};
use crate::common::error::{Context, OrLog, Result};
use crate::common::helper;
use crate::common::sync::lock;
use crate::common::wait::{Sleep, wait_for_any};
use crate::isolation::{Exposure, in_mount_namespace};
use crate::overlay::StagedBox;
use crate::{changes, overlay};

/// A command as short as `git status` is over by then, and pays for no scan and no watch.
pub const DELAY: Duration = Duration::from_millis(20);
/// Lets other commands have the box between two steps.
const PAUSE: Duration = Duration::from_millis(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Brings the box up to date for a run that is about to see `exposures`.
pub fn begin(
    session: &Session,
    staged: &mut StagedBox,
    run_id: &str,
    exposures: &[Exposure],
) -> Result<changes::Beginning> {
    let Session {
        policy, reporter, ..
    } = session;
    policy.follow.map_or(Ok(()), |on| staged.set_follows(on))?;
    let shown = exposures.iter().filter(|exposure| !exposure.is_cache);
    let is_shown = |path: &Path| {
        let mut verdicts = shown.clone().filter_map(|it| it.shows(path)).peekable();
        verdicts.peek().is_some() && verdicts.all(|shows| shows)
    };
    changes::unhide(staged, is_shown).or_log("what an earlier run hid stays held");
    let shown = shown.map(|exposure| exposure.host.clone()).collect();
    let command =
        session
            .stepping
            .begin((policy, &session.title), &session.redactor, staged, run_id);
    let beginning = changes::before_run(staged, run_id, command, shown)?;
    session.stepping.note_run(staged);
    let flag = staged.name().flag();
    if !staged.follows() && policy.follow.is_none() {
        reporter.note(format!(
            "this box does not follow the host; `safebox sync{flag}` brings your edits in"
        ));
    }
    Ok(beginning)
}

/// Starts to follow the view's staged directories, or those that have been added to it.
pub fn start(session: &Arc<Session>) {
    let mut is_first = false;
    let alarm = session.following.alarm.get_or_init(|| {
        is_first = true;
        eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).or_log("there is no eventfd")
    });
    if is_first {
        session.in_background(|session| follow(session));
    } else {
        wake(alarm.as_ref());
    }
}

/// Does a sync now, with all that the host has done so far. `None` if the run is too near its end.
pub fn sync(session: &Session, request: &Request) -> Result<Option<Summary>> {
    prepare(session)?;
    let summary = step(session, Some(request));
    wake(session.following.alarm.get().and_then(Option::as_ref));
    match summary {
        Err(_) if lock(&session.following.follower).is_none() => Ok(None),
        other => other.map(Some),
    }
}

/// Brings in the host's edits that the box's own changes at `paths` had kept out until a rewind.
pub fn sync_rewound(session: &Session, paths: Vec<PathBuf>) -> Result<()> {
    prepare(session)?;
    if let Some((follower, _)) = &mut *lock(&session.following.follower) {
        follower.look_again(paths);
    }
    sync(session, &Request::default()).map(drop)
}

/// For when the run's processes are gone. What they last read or did in git bears on the bases.
pub fn finish(session: &Session) {
    session.following.is_over.store(true, Relaxed);
    let Some(descriptors) = descriptors(session) else {
        return;
    };
    step(session, Some(&Request::default())).or_log("the last sync of the run failed");
    // Whoever lets go of an overlay last waits for its teardown, and that is to be init.
    lock(&session.following.follower).take();
    // Closing an inotify instance that has had watches waits for a grace period, of 10 ms or so.
    let of_steps = session.stepping.inotify();
    descriptors
        .and_then(|own| helper::close_after_exit(own.into_iter().chain(of_steps).collect()))
        .or_log("the run's end waits for the kernel");
}

fn descriptors(session: &Session) -> Option<io::Result<[OwnedFd; 2]>> {
    let follower = lock(&session.following.follower);
    follower.as_ref().map(|(it, _)| it.descriptors())
}

fn wake(alarm: Option<&OwnedFd>) {
    if let Some(alarm) = alarm {
        rustix::io::write(alarm, &1u64.to_ne_bytes()).or_log("the follower sleeps on");
    }
}

/// Makes the follower, unless there is one or the run is over.
fn prepare(session: &Session) -> Result<()> {
    let following = &session.following;
    if lock(&following.follower).is_some() {
        return Ok(());
    }
    // The end of a short run must not wait for this.
    let cache = StatCache::of(&session.dirs, &session.policy.project);
    let mut follower = lock(&following.follower);
    if follower.is_none() && !following.is_over.load(Relaxed) {
        let made = Follower::new(cache).context("the host's edits will not show in this run");
        let hint = "raise fs.inotify.max_user_instances, and start the run again";
        *follower = Some((made.map_err(|error| error.hint(hint))?, 0));
    }
    Ok(())
}

fn follow(session: &Session) -> Result<()> {
    let following = &session.following;
    prepare(session)?;
    let descriptors = descriptors(session).transpose();
    let Some([host, reads]) = descriptors.context("cannot follow the host")? else {
        return Ok(());
    };
    let alarm = following.alarm.get().and_then(Option::as_ref);
    let (mut is_due, mut has_warned) = (true, false);
    while !following.is_over.load(Relaxed) {
        if is_due {
            let stepped = step(session, None);
            if let Err(error) = &stepped
                && !following.is_over.load(Relaxed)
                && !std::mem::replace(&mut has_warned, true)
            {
                session.reporter.warn(format!(
                    "the host's edits may not show in this run: {error}"
                ));
            }
            if stepped.as_ref().is_ok_and(|summary| summary.files > 0) {
                changes::collect_contents_if_due(&session.dirs, &session.policy.project);
            }
            std::thread::sleep(stepped.map_or(PAUSE_AFTER_FAILURE, |_| PAUSE));
        }
        let next = || {
            lock(&following.follower)
                .as_mut()
                .and_then(|(it, _)| it.listen())
        };
        let interests = [Some(&host), Some(&reads), alarm];
        let interests = interests.map(|fd| fd.map(|fd| (fd.as_fd(), PollFlags::IN)));
        let (deadline, sleep) = (next(), Sleep::begin());
        let [_, has_read, is_woken] = wait_for_any(interests, deadline).map(|it| !it.is_empty());
        if let (Some(time), Some((follower, _))) =
            (sleep.ended_at(), &mut *lock(&following.follower))
        {
            follower.slept_until(time);
        }
        if let Some(alarm) = alarm.filter(|_| is_woken) {
            rustix::io::read(alarm, &mut [0; 8]).or_log("the follower's alarm rings on");
        }
        is_due = has_read || is_woken || next().is_some_and(|due| due <= Instant::now());
    }
    Ok(())
}

fn step(session: &Session, request: Option<&Request>) -> Result<Summary> {
    let following = &session.following;
    let mut follower = lock(&following.follower);
    let (follower, known) = follower.as_mut().ok_or_else(has_ended)?;
    let staged = session.lock_box()?;
    for mount in session.mounts()?.into_iter().skip(*known) {
        follower.add(mount);
        *known += 1;
    }
    let must_stop = || following.is_over.load(Relaxed);
    let report = follower.step(&staged, request, &|| refresh(session), &must_stop)?;
    Ok(report.into())
}

/// An overlay caches the names that it has looked up, and must be told to forget them.
pub fn refresh(session: &Session) -> io::Result<()> {
    let view = lock(&session.view);
    let overlays = view.iter().flat_map(|view| &view.overlays);
    (overlays.filter(|overlay| !overlay.exposure.is_cache))
        .try_for_each(|it| in_mount_namespace(&it.namespace, || overlay::refresh(&it.mount)))
}
