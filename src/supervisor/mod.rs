//! The host's side of a run: it prepares the box, starts init, and serves the run until it ends.

mod asking;
mod calls;
mod detach;
mod event_loop;
mod features;
mod follow;
mod grants;
mod live_copy;
mod live_siblings;
mod outcome;
mod owners;
mod preflight;
mod requests;
mod room;
mod salvage;
mod session;
mod siblings;
mod start;
mod start_in_copy;
mod step_state;
mod steps;
mod temporary_git;
pub mod terminal;

use std::ffi::OsString;
use std::fs::File;
use std::io::IsTerminal;
use std::sync::Arc;

pub use self::detach::Client;
use self::event_loop::EventLoop;
pub use self::event_loop::Interrupt;
pub use self::outcome::Outcome;
use self::outcome::{is_disposable, keep_or_discard};
use self::session::{Identity, Session};
pub use self::steps::inside;
use self::terminal::UserTerminal;
use crate::common::dirs::{Dirs, StoreKind};
use crate::common::error::{Context, Error, OrLog, Result};
use crate::common::exit;
use crate::common::report::Reporter;
use crate::common::sync::lock;
use crate::common::text::command_line;
use crate::common::trace::Trace;
use crate::init::{EarlyInit, PtySettings};
use crate::isolation::Abi;
use crate::limits::Enforcement;
use crate::overlay::{BoxName, CopyPlace, StagedBox};
use crate::policy::{Isolation, Policy, Questions};
use crate::{agent_state, audit, changes, net, sys};

/// The title of the idle run behind `safebox open` starts with these words.
pub const OPEN_TITLE: [&str; 2] = ["safebox", "open"];

pub struct Run<'a> {
    pub policy: Policy,
    pub dirs: &'a Dirs,
    pub box_name: &'a BoxName,
    /// For `--rm`, the box that `box_name` is a copy of.
    pub copy_of: Option<&'a BoxName>,
    /// What `ps` and `log` show in place of the command, unless it is empty.
    pub title: &'a [OsString],
    pub reporter: Arc<dyn Reporter>,
    /// The user's, if the run is to have a terminal.
    pub terminal: Option<(UserTerminal, PtySettings)>,
    /// With one, the run can detach.
    pub starter: Option<Client>,
    pub detaches_at_once: bool,
    /// Whether the changes will be listed at the end.
    pub has_summary: bool,
    /// Where `--events` go.
    pub events: Option<File>,
    /// Adds a cure to the error of a run that could not start.
    pub diagnose: fn(Error, &Dirs, StoreKind) -> Error,
    pub trace: &'a Trace<'a>,
}

impl Run<'_> {
    /// The rules, and the view that the run would have, step by step.
    pub fn probe(&self) -> Result<String> {
        let staged = StagedBox::open(self.dirs, &self.policy.project, self.box_name)?;
        if self.policy.isolation == Isolation::Landlock {
            let layout =
                start_in_copy::probe(&self.policy, &self.network()?, self.dirs, self.box_name)?;
            return Ok(format!("{}{layout}", self.policy.describe()));
        }
        let plan = start::plan(
            &self.policy,
            &self.network()?,
            staged.as_ref(),
            "(the run's own socket)".as_ref(),
            Abi::probe()?,
            self.dirs,
            &*self.reporter,
        )?;
        Ok(format!("{}{plan}", self.policy.describe()))
    }

    pub fn supervise(mut self, early_init: EarlyInit) -> Result<Outcome> {
        let run_id = new_run_id()?;
        let log = Arc::new(audit::Log::start(
            self.dirs,
            &self.policy,
            self.box_name,
            &run_id,
            self.events.take(),
            &self.reporter,
        ));
        self.trace.step("audit");
        let outcome = self.run(early_init, &run_id, log.clone());
        log.record(audit::Event::Exit {
            status: outcome
                .as_ref()
                .map_or_else(Error::status_of_run, |it| it.ending.status),
        });
        outcome.inspect_err(|_| log.finish_stream())
    }

    fn network(&self) -> Result<net::Setup> {
        net::Setup::prepare(
            &self.policy.network,
            self.policy.questions == Questions::Ask,
        )
    }

    fn run(self, early_init: EarlyInit, run_id: &str, log: Arc<audit::Log>) -> Result<Outcome> {
        let abi = Abi::probe()?;
        let network = self.network()?;
        let Self {
            policy,
            dirs,
            box_name,
            copy_of,
            title,
            reporter,
            terminal,
            diagnose,
            starter,
            detaches_at_once,
            has_summary,
            events: _,
            trace,
        } = self;
        preflight::check(abi, &*reporter)?;
        let is_in_copy = policy.isolation == Isolation::Landlock;
        if is_in_copy {
            start_in_copy::check(&policy, abi)?;
        }
        features::check(&policy, &*reporter)?;
        let limits = Enforcement::prepare(&policy.limits, &policy.files, policy.isolation, run_id)?;
        let project = match is_in_copy {
            true => CopyPlace::of(dirs, &policy.project, box_name).inside(&policy.project),
            false => policy.project.clone(),
        };
        let agent = agent_state::State::prepare(&policy, &project, &log, &*reporter)?;
        let store = policy.store_for_new_box();
        let mut staged =
            StagedBox::open_or_create(dirs, &policy.project, box_name, store, &*reporter)?;
        changes::recover_box(dirs, &mut staged, &*reporter)
            .unwrap_or_else(|error| reporter.warn_of(&error));
        preflight::warn_of_other_store(&policy, &staged, &*reporter);
        let identity = Identity {
            id: run_id.into(),
            title: command_line(if title.is_empty() {
                &policy.command
            } else {
                title
            }),
            copy_of: copy_of.cloned(),
        };
        let session = Arc::new(Session::new(
            policy,
            dirs,
            reporter.clone(),
            &staged,
            identity,
            abi,
            log,
        )?);

        let isolation = session.policy.isolation;
        let started = require_same_isolation(&staged, isolation).and_then(|()| {
            if isolation == Isolation::Landlock {
                drop(early_init);
                return start_in_copy::start(
                    &session,
                    &mut staged,
                    network,
                    &limits,
                    terminal,
                    trace,
                );
            }
            start::start(
                &session,
                &mut staged,
                early_init,
                network,
                &limits,
                terminal,
                trace,
            )
        });
        let mut started = match started {
            Ok(started) => started,
            Err(error) => {
                end_network(&session);
                let error = room::blame(&error, &staged).unwrap_or_else(|| match is_in_copy {
                    true => error,
                    false => diagnose(error, dirs, staged.store_kind()),
                });
                // The failure matters more than any failure to tidy up after it.
                leave_box(&session, &staged, run_id, error.status_of_run())
                    .and_then(|_| keep_or_discard(staged))
                    .or_log("cannot tidy the box after a failed start");
                return Err(error);
            }
        };
        drop(staged);
        session.keep_results_if_needed();

        let following = agent.follow(reporter.clone());
        session.audit.start_stream();
        release_pipes();
        let ending = EventLoop::new(&session, &mut started, starter).run(detaches_at_once);
        trace.step("command");
        drop(following);
        if let Some(copy) = session.copy.get() {
            copy.expect_changes_anywhere();
        }
        follow::finish(&session);
        let label = steps::finish(&session);
        let refusals = end_network(&session);
        session.await_replies();

        let staged = session.lock_box_for_good()?;
        started.room.look(&*reporter);
        if started.room.ran_out {
            staged
                .set_filled_store()
                .unwrap_or_else(|error| reporter.warn_of(&error));
        } else if started.room.may_have_run_out {
            staged
                .set_store_was_tight()
                .unwrap_or_else(|error| reporter.warn_of(&error));
        }
        let status = ending.as_ref().map_or(exit::FAILED, |ending| ending.status);
        session.keep_status(status);
        let wrote_to_scratch = ending.as_ref().map_or(true, |it| it.wrote_to_scratch);
        let salvage = |looks_in_home| salvage::salvage(&session, &staged, looks_in_home);
        let saved = match session.copy.get() {
            Some(copy) => copy.leave(&staged, salvage, &*reporter),
            None => salvage(wrote_to_scratch),
        };
        (session.siblings.leave_box(&staged)).unwrap_or_else(|error| reporter.warn_of(&error));
        session
            .owners
            .tell((1..exit::TIMED_OUT).contains(&status), dirs, &*reporter);
        let mut reading = leave_box(&session, &staged, run_id, status)
            .inspect_err(|error| reporter.warn_of(error))
            .unwrap_or_default();
        if let Some(label) = label {
            let record = || steps::record_end(&session, &staged, label);
            match has_summary {
                true => reading.plan_during(&staged, record),
                false => record(),
            }
        }
        started.signal_mask.restore();
        drop(started);

        Ok(Outcome {
            ending: ending.inspect_err(|_| limits.tell(&*reporter, true))?,
            questions: std::mem::take(&mut lock(&session.questions)),
            network_refusals: refusals,
            limits,
            saved,
            reading,
            staged,
            session: session.clone(),
        })
    }
}

/// Ends the `--events` of a run that failed before it had a policy to record.
pub fn report_failed_start(events: File, error: &Error) {
    let id = new_run_id().unwrap_or_default();
    audit::end_stream(events, &id, error.status_of_run());
}

fn end_network(session: &Session) -> Vec<net::Refusal> {
    let network = lock(&session.network).take();
    network.map(net::Network::finish).unwrap_or_default()
}

fn leave_box(
    session: &Session,
    staged: &StagedBox,
    run_id: &str,
    status: u8,
) -> Result<changes::Reading> {
    drop(lock(&session.view).take());
    staged.release_claim(run_id);
    match is_disposable(staged) {
        true => Ok(changes::Reading::default()),
        false => changes::after_run(staged, run_id, status),
    }
}

/// The other ends of a pipeline must see it close when the command closes it.
fn release_pipes() {
    let [input, output, _] = sys::standard_streams().map(|stream| !stream.is_terminal());
    let null = File::options().read(true).write(true).open("/dev/null");
    null.and_then(|null| sys::replace_streams([input, output, false], &null))
        .or_log("the run's pipes stay open until safebox ends");
}

fn new_run_id() -> Result<String> {
    let mut bytes = [0; 4];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::INSECURE)
        .context("cannot get random bytes")?;
    Ok(format!("{:08x}", u32::from_ne_bytes(bytes)))
}

fn require_same_isolation(staged: &StagedBox, isolation: Isolation) -> Result<()> {
    let is_in_copy = isolation == Isolation::Landlock;
    let mut others = staged.live_runs()?;
    others.retain(|run| run.is_in_copy != is_in_copy);
    if others.is_empty() {
        return Ok(());
    }
    let (ours, theirs) = match is_in_copy {
        true => ("landlock", "namespaces"),
        false => ("namespaces", "landlock"),
    };
    let (open, flag) = (command_line(&OPEN_TITLE), staged.name().flag());
    let (what, cure) = match others.iter().all(|run| run.command.starts_with(&open)) {
        true => (
            "is open",
            format!("close it, and open it again with `{open}{flag} --isolation {ours}`"),
        ),
        false => (
            "has a live run",
            format!("let it finish, or pass `--isolation {theirs}` too"),
        ),
    };
    let error = Error::live(format!("the box {what} with `--isolation {theirs}`"));
    Err(error.hint(format!("{cure}; or use another box with `--box NAME`")))
}
