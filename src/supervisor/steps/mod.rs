//! The thread that makes a live run's steps. It decides when, and under which label.

pub mod inside;

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::process::{Pid, WaitOptions};

use super::follow;
use super::session::{Session, has_ended};
use super::step_state::commands::Commands;
use super::step_state::{SLOW, State};
use crate::audit::Event;
use crate::changes::steps::{self, Cause, Label, Log, Recorder, RewindRequest, Rewound};
use crate::common::error::{Context, Error, OrLog, Result};
use crate::common::sync::lock;
use crate::common::tree::{Time, now};
use crate::common::wait::wait_for_any;
use crate::control;
use crate::overlay::{RunRecord, StagedBox};

/// Events are read in batches, so that the thread does not wake for each write.
const BATCH: Duration = Duration::from_millis(15);

/// Comes before the view is built.
pub fn listen(session: &Session, staged: &StagedBox, run_id: &str) -> Result<()> {
    let listener = (session.policy.steps).then(|| control::listen(&staged.inner_socket_of(run_id)));
    *lock(&session.stepping.socket) = listener
        .transpose()
        .context("cannot make the run's socket")?;
    Ok(())
}

pub fn start(session: &Arc<Session>, init: Option<Pid>) {
    if let Some((listener, init)) = lock(&session.stepping.socket).take().zip(init) {
        session.in_background(move |session| inside::serve(session, &listener));
        session.in_background(move |session| {
            if let Err(error) = watch(session, init) {
                stop(session, &error);
            }
            Ok(())
        });
    }
}

/// For when the run's processes are gone, and before the box is locked. Returns the last step's label.
pub fn finish(session: &Session) -> Option<Label> {
    session.stepping.is_over.store(true, Relaxed);
    match lock(&session.stepping.state).take() {
        Some(mut state) => {
            *lock(&session.stepping.log) = state.recorder.take().map(|it| it.log);
            Some(state.label(session))
        }
        None => Some(session.stepping.run.get()?.0.clone()),
    }
}

/// For once the box has its final bases.
pub fn record_end(session: &Session, staged: &StagedBox, label: Label) {
    let Some((_, started)) = session
        .stepping
        .run
        .get()
        .filter(|_| !session.stepping.has_stopped.load(Relaxed))
    else {
        return;
    };
    let recorded_at = now();
    let log = lock(&session.stepping.log).take();
    match steps::record_end(staged, label, *started, log) {
        Ok(Some(log)) => {
            audit(session, &log, recorded_at);
            staged.note_risk();
            steps::sync_to_disk(&log.directory);
            steps::gc_abandoned(&session.dirs, &log.directory);
        }
        Ok(None) => {}
        Err(error) => warn_once(session, &error),
    }
}

/// `is_own` is whether the run itself asks.
pub fn rewind(session: &Session, request: &RewindRequest, is_own: bool) -> Result<Rewound> {
    let (rewound, paths) = with_box(session, |state, staged| {
        state.record(session, staged)?;
        let (since, run) = (now(), state.label(session).run.filter(|_| is_own));
        let recorder = opened(&mut state.recorder, staged)?;
        let through = (
            &session.mounts()?[..],
            &(|| follow::refresh(session)) as &dyn Fn() -> _,
        );
        let (rewound, paths) = steps::rewind_live(staged, recorder, through, request, run)?;
        audit(session, &recorder.log, since);
        state.is_unsynced = true;
        if !is_own {
            state.notices.note_rewind(&rewound);
        }
        Ok((rewound, paths))
    })?;
    if !paths.is_empty() {
        follow::sync_rewound(session, paths).or_log("the rewound files wait for a sync");
    }
    Ok(rewound)
}

/// Calls `work` with the state and the box locked, and all that has been heard taken in.
fn with_box<T>(
    session: &Session,
    work: impl FnOnce(&mut State, &StagedBox) -> Result<T>,
) -> Result<T> {
    let mut state = lock(&session.stepping.state);
    if session.stepping.is_over.load(Relaxed) {
        return Err(has_ended());
    } else if session.stepping.has_stopped.load(Relaxed) {
        return Err(Error::new("this run records no steps")
            .hint("it has `--no-steps`, or the disk was full"));
    }
    let (state, staged) = (state.get_or_insert_default(), session.lock_box()?);
    let written_to = session
        .copy
        .get()
        .map_or(staged.roots(), |copy| &copy.roots);
    state.watch.cover(written_to, &mut state.dirty)?;
    state.listen();
    session.collect(&staged);
    let result = work(state, &staged);
    state
        .recorder
        .iter_mut()
        .for_each(|recorder| recorder.rest(&staged));
    result
}

fn opened<'a>(recorder: &'a mut Option<Recorder>, staged: &StagedBox) -> Result<&'a mut Recorder> {
    match recorder {
        Some(recorder) => recorder.reload(staged).map(|()| recorder),
        None => Ok(recorder.insert(Recorder::open(staged)?)),
    }
}

fn watch(session: &Session, init: Pid) -> Result<()> {
    let mut commands = Commands::beneath(init);
    let (inotify, steps_dir) = with_box(session, |state, staged| {
        commands.note_other_runs(&session.run_id, &runs_of(staged));
        // Before the first sync, so that it is seen as one.
        opened(&mut state.recorder, staged)?;
        state.span = Some((Instant::now(), Instant::now()));
        Ok((
            state.watch.fd().and_then(|fd| {
                fd.try_clone_to_owned()
                    .or_log("steps come only when the run ends")
            }),
            staged.steps_dir(),
        ))
    })?;
    let mut disk = Disk {
        steps_dir,
        helper: None,
        next: Instant::now(),
    };
    loop {
        let (due, ending) = {
            let mut guard = lock(&session.stepping.state);
            let state = state_of(&mut guard)?;
            if state.listen() {
                state.guess_command(session, &mut commands);
            }
            let next_sync = disk.sync(&mut state.is_unsynced);
            let ending = state
                .command
                .as_ref()
                .and_then(|it| it.ended.try_clone().ok());
            ([state.due(), next_sync].into_iter().flatten().min(), ending)
        };
        let interests =
            [&inotify, &ending].map(|fd| fd.as_ref().map(|fd| (fd.as_fd(), PollFlags::IN)));
        let [has_heard, has_ended] = wait_for_any(interests, due).map(|it| !it.is_empty());
        let is_due =
            |state: &State| has_ended || state.due().is_some_and(|due| due <= Instant::now());
        let mut guard = lock(&session.stepping.state);
        let state = state_of(&mut guard)?;
        state.listen();
        if is_due(state) {
            drop(guard);
            with_box(session, |state, staged| {
                state.record_when_due(session, staged, &mut commands)
            })?;
        } else if has_heard {
            state.guess_command(session, &mut commands);
            drop(guard);
            std::thread::sleep(BATCH);
        }
    }
}

fn runs_of(staged: &StagedBox) -> Vec<RunRecord> {
    let runs = staged
        .live_runs()
        .or_log("the run counts as the only one of its box");
    runs.unwrap_or_default()
}

fn state_of<'a>(guard: &'a mut MutexGuard<Option<State>>) -> Result<&'a mut State> {
    guard.as_mut().ok_or_else(has_ended)
}

impl State {
    fn label(&self, session: &Session) -> Label {
        let mut label = session
            .stepping
            .run
            .get()
            .map_or(Label::new(Cause::Work, ""), |(run, _)| run.clone());
        let command = self.command.as_ref().map(|command| &command.line);
        label.text = self
            .call
            .as_ref()
            .or(command)
            .cloned()
            .unwrap_or(label.text);
        Label {
            prompt: self.prompt.clone(),
            ..label
        }
    }

    fn guess_command(&mut self, session: &Session, commands: &mut Commands) {
        if self.command.is_none() && self.call.is_none() {
            self.command = commands.writer(&session.redactor);
        }
    }

    /// Every run of a box hears every write, so one takes a step for its own only on some evidence.
    fn record_when_due(
        &mut self,
        session: &Session,
        staged: &StagedBox,
        commands: &mut Commands,
    ) -> Result<()> {
        self.guess_command(session, commands);
        let runs = runs_of(staged);
        let is_own = runs.len() < 2
            || commands.is_only_writer(&session.run_id, &runs)
            || self.call.is_some()
            || self.command.is_some();
        if is_own {
            return self.record(session, staged);
        } else if self.leave_to_other_run() {
            return Ok(());
        }
        let label = Label::new(Cause::Work, format!("one of {} runs", runs.len()));
        self.record_as(label, session, staged)
    }

    fn record(&mut self, session: &Session, staged: &StagedBox) -> Result<()> {
        self.record_as(self.label(session), session, staged)
    }

    fn record_as(&mut self, label: Label, session: &Session, staged: &StagedBox) -> Result<()> {
        let since = now();
        self.dirty.is_all |= self.watch.is_incomplete;
        let recorder = opened(&mut self.recorder, staged)?;
        let before = recorder.log.steps.len();
        let made = recorder
            .record(staged, &mut self.dirty, Some(label))
            .inspect_err(|error| stop(session, error))?;
        if recorder.log.steps.len() > before {
            if !std::mem::replace(&mut self.is_unsynced, true) {
                staged.note_risk_once();
            }
            audit(session, &recorder.log, since);
        }
        if made.is_some() {
            self.notices.note_step(&recorder.log);
        }
        let has_more = !self.dirty.is_empty() || self.watch.is_incomplete;
        self.span = has_more.then(|| (Instant::now(), Instant::now()));
        (self.command, self.left_until) = (None, None);
        Ok(())
    }
}

/// Has the steps written to disk, by one helper at a time.
struct Disk {
    steps_dir: PathBuf,
    helper: Option<Pid>,
    next: Instant,
}

impl Disk {
    /// Returns when to ask again.
    fn sync(&mut self, is_unsynced: &mut bool) -> Option<Instant> {
        (self.helper).take_if(|pid| {
            !matches!(
                rustix::process::waitpid(Some(*pid), WaitOptions::NOHANG),
                Ok(None)
            )
        });
        if self.next <= Instant::now() {
            if self.helper.is_none() && std::mem::take(is_unsynced) {
                self.helper = steps::sync_to_disk(&self.steps_dir);
            }
            if self.helper.is_some() {
                self.next = Instant::now() + SLOW;
            }
        }
        (*is_unsynced || self.helper.is_some()).then_some(self.next)
    }
}

fn audit(session: &Session, log: &Log, since: Time) {
    let recent = log.steps.iter().rev().take_while(|step| step.time >= since);
    for step in recent.collect::<Vec<_>>().into_iter().rev() {
        if let Some(label) = &step.label {
            session.audit.record(Event::Step {
                id: step.id,
                label: label.text.clone(),
                paths: step.deltas.iter().filter(|it| it.is_notable()).count(),
            });
        }
    }
}

fn stop(session: &Session, cause: &Error) {
    if !session.stepping.is_over.load(Relaxed) {
        warn_once(session, cause);
    }
}

fn warn_once(session: &Session, cause: &Error) {
    if !session.stepping.has_stopped.swap(true, Relaxed) {
        session.reporter.warn(format!(
            "steps have stopped for this run, whose changes are still in the box: {cause}"
        ));
        session
            .reporter
            .hint("`safebox gc` frees the space of old steps");
    }
}
