//! What a live run's threads share about its steps.

pub mod commands;
mod notices;

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use self::commands::Command;
use self::notices::Notices;
use crate::audit::{Event, Redactor};
use crate::changes::steps::{self, Cause, Dirty, Label, Log, Recorder, Watch};
use crate::common::sync::lock;
use crate::common::tree::{Time, now};
use crate::overlay::StagedBox;
use crate::policy::Policy;

/// Writing that stops for this long has paused.
const PAUSE: Duration = Duration::from_millis(120);
/// How long writing that never pauses goes unrecorded: outside an agent's tool call, and in one.
const LONGEST_STRETCH: Duration = Duration::from_secs(3);
const LONGEST_CALL: Duration = Duration::from_secs(60);
/// The pace of looks where inotify does not tell all, and of syncs to disk.
pub const SLOW: Duration = Duration::from_secs(1);
const MOST_REFUSALS: usize = 50;

#[derive(Default)]
pub struct Stepping {
    /// The run's own label, and when it began.
    pub run: OnceLock<(Label, Time)>,
    /// It is locked before the box.
    pub state: Mutex<Option<State>>,
    /// What was read of the log while the run was live, for its last step.
    pub log: Mutex<Option<Log>>,
    /// The run's own socket, until a thread serves it.
    pub socket: Mutex<Option<UnixListener>>,
    /// Those that the agent has not been told of.
    pub refusals: Mutex<Vec<Event>>,
    pub has_stopped: AtomicBool,
    pub is_over: AtomicBool,
}

impl Stepping {
    pub fn note_refusal(&self, event: &Event) {
        let mut refusals = lock(&self.refusals);
        if matches!(event, Event::Refusal { .. }) && refusals.len() < MOST_REFUSALS {
            refusals.push(event.clone());
        }
    }

    /// Comes before the box is synced for the run. Returns the command as it may be stored.
    pub fn begin(
        &self,
        (policy, title): (&Policy, &str),
        redactor: &Redactor,
        staged: &StagedBox,
        run_id: &str,
    ) -> String {
        steps::catch_up(staged);
        let command = clean(redactor, title);
        let label = Label {
            run: Some(run_id.to_owned()),
            ..Label::new(Cause::Work, &command)
        };
        self.has_stopped.store(!policy.steps, Relaxed);
        self.run.get_or_init(|| (label, now()));
        command
    }

    /// Comes after that sync, which needs to know whether the run before had steps.
    pub fn note_run(&self, staged: &StagedBox) {
        let run = self.run.get().filter(|_| !self.has_stopped.load(Relaxed));
        steps::note_run(staged, run.map(|(label, _)| label));
    }

    /// A copy of the inotify instance that watches the run's writes, once there is one.
    pub fn inotify(&self) -> Option<OwnedFd> {
        let state = lock(&self.state);
        state.as_ref()?.watch.fd()?.try_clone_to_owned().ok()
    }
}

#[derive(Default)]
pub struct State {
    /// Opened by the first step.
    pub recorder: Option<Recorder>,
    pub watch: Watch,
    pub dirty: Dirty,
    /// When the first and the last of the dirty paths were heard of.
    pub span: Option<(Instant, Instant)>,
    /// Until when the dirty paths are left for another run of the box to record.
    pub left_until: Option<Instant>,
    /// The command that seems to be writing.
    pub command: Option<Command>,
    /// The agent's tool call that is under way, and what it was asked.
    pub call: Option<String>,
    pub prompt: Option<String>,
    pub notices: Notices,
    pub is_unsynced: bool,
}

impl State {
    pub fn listen(&mut self) -> bool {
        let (has_heard, now) = (self.watch.listen(&mut self.dirty), Instant::now());
        if has_heard {
            self.span = Some((self.span.map_or(now, |(first, _)| first), now));
            self.left_until = None;
        }
        has_heard
    }

    /// Gives the run that made the changes time to record them. False once it has had that.
    pub fn leave_to_other_run(&mut self) -> bool {
        let until =
            |(first, last): (Instant, Instant)| (last + SLOW).min(first + 2 * LONGEST_STRETCH);
        self.left_until = self.span.map(until).filter(|until| Instant::now() < *until);
        self.left_until.is_some()
    }

    pub fn due(&self) -> Option<Instant> {
        let (first, last) = self.span?;
        Some(match self.call {
            Some(_) => first + LONGEST_CALL,
            None if let Some(until) = self.left_until => until,
            None if self.watch.is_incomplete => first + SLOW,
            None => (last + PAUSE).min(first + LONGEST_STRETCH),
        })
    }
}

/// Untrusted text as a label.
pub fn clean(redactor: &Redactor, text: &str) -> String {
    const LONGEST: usize = 300;
    let mut text = redactor.clean_command(text);
    if text.len() > LONGEST {
        text.truncate(text.floor_char_boundary(LONGEST));
        text.push_str("...");
    }
    text
}
