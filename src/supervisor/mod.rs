//! The host's side of a run: it prepares the box, starts init, and serves the run until it ends.

mod calls;
mod event_loop;
mod preflight;
mod room;
mod session;
mod start;
mod terminal;

use std::fs::File;
use std::io::IsTerminal;
use std::sync::{Arc, Mutex};

use self::event_loop::{Ending, EventLoop};
use self::room::Room;
use self::session::{Session, lock};
use self::start::Started;
use crate::dirs::Dirs;
use crate::error::{Context, Result};
use crate::isolation::Abi;
use crate::limits::Enforcement;
use crate::overlay::{BoxName, StagedBox};
use crate::policy::{Policy, Questions};
use crate::sys::signal::{Mask, Signals};
use crate::trace::Trace;
use crate::ui::Ui;
use crate::{agent, audit, changes, doctor, init, net, sys};

pub struct Run<'a> {
    pub policy: Policy,
    pub dirs: &'a Dirs,
    pub box_name: &'a BoxName,
    pub ui: Ui,
    /// No summary at the end.
    pub quiet: bool,
    pub trace: Trace,
}

impl Run<'_> {
    /// The view that the run would have, step by step.
    pub fn probe(&self) -> Result<String> {
        let network = net::Setup::prepare(
            &self.policy.network,
            self.policy.questions == Questions::Ask,
        )?;
        let staged = StagedBox::open(self.dirs, &self.policy.project, self.box_name)?;
        let plan = start::plan(&self.policy, &network, staged.as_ref(), Abi::probe()?);
        Ok(format!("{}{plan}", self.policy.describe()))
    }

    /// Returns the exit status.
    pub fn supervise(self) -> Result<u8> {
        let Self {
            policy,
            dirs,
            box_name,
            ui,
            quiet,
            trace,
        } = self;
        let abi = Abi::probe()?;
        preflight::check(&policy, abi, &ui)?;
        let network = net::Setup::prepare(&policy.network, policy.questions == Questions::Ask)?;
        let run_id = new_run_id()?;
        let limits = Enforcement::prepare(&policy.limits, &policy.files, &run_id)?;
        let session = Arc::new(Session {
            audit: audit::Log::start(dirs, &policy, box_name, &run_id, &ui),
            policy,
            dirs: dirs.clone(),
            ui,
            box_name: box_name.clone(),
            abi,
            view: Mutex::default(),
            network: Mutex::default(),
        });
        trace.step("audit");
        let status = run_in_box(&session, network, &limits, &run_id, quiet, &trace);
        session.audit.record(audit::Event::Exit {
            status: *status.as_ref().unwrap_or(&init::FAILED),
        });
        status
    }
}

fn run_in_box(
    session: &Arc<Session>,
    network: net::Setup,
    limits: &Enforcement,
    run_id: &str,
    quiet: bool,
    trace: &Trace,
) -> Result<u8> {
    let Session {
        policy,
        dirs,
        ui,
        box_name,
        ..
    } = &**session;
    let agent = agent::State::prepare(policy, ui)?;
    let mut staged = StagedBox::open_or_create(dirs, &policy.project, box_name, policy.store, ui)?;
    let started = start::start(session, &mut staged, network, limits, run_id, trace)
        .and_then(|started| Ok((started, Room::of(&staged)?)));
    let (
        Started {
            mut init,
            relay,
            witness,
            signal_mask,
        },
        mut room,
    ) = match started {
        Ok(started) => started,
        Err(error) => {
            lock(&session.network).take().map(net::Network::finish);
            let error = doctor::diagnose(error, dirs, staged.store_kind());
            // The cause of the failure matters more than any failure to tidy up after it.
            let _ = leave_box(session, &staged, run_id, init::FAILED)
                .and_then(|()| discard_if_empty(staged));
            return Err(error);
        }
    };
    drop(staged);

    let watching = witness.start();
    let login = agent.follow(*ui);
    release_pipes();
    let signals = Signals::new(&Mask::of(&start::HANDLED)).context("cannot watch for signals")?;
    let ending = EventLoop::new(session, &mut init, &mut room, signals, relay).run();
    trace.step("command");
    let init = init.has_reported_end.then_some(init);
    drop(watching);
    drop(login);
    let refusals = lock(&session.network).take().map(net::Network::finish);

    let staged = session.lock_box()?;
    room.look(ui);
    if room.ran_out {
        staged.set_filled_store()?;
    }
    let left = leave_box(
        session,
        &staged,
        run_id,
        ending.as_ref().map_or(init::FAILED, |ending| ending.status),
    );
    drop(init);
    signal_mask.restore();
    left.unwrap_or_else(|error| ui.warn_of(&error));
    let ending = ending?;
    limits.tell(ui, quiet);
    tell(&ending, &refusals.unwrap_or_default(), session, quiet);
    discard_if_empty(staged).unwrap_or_else(|error| ui.warn_of(&error));
    trace.step("finish");
    Ok(ending.status)
}

fn leave_box(session: &Session, staged: &StagedBox, run_id: &str, status: u8) -> Result<()> {
    if let Some(view) = lock(&session.view).take() {
        view.claim.release(staged);
    }
    changes::after_run(staged, run_id, status)
}

fn discard_if_empty(staged: StagedBox) -> Result<()> {
    let is_empty =
        staged.is_untouched() && !staged.has_cache_contents() && !changes::has_checkpoints(&staged);
    if is_empty && !staged.is_live() {
        staged.discard()
    } else {
        Ok(())
    }
}

fn tell(ending: &Ending, refusals: &[net::Refusal], session: &Session, quiet: bool) {
    let ui = &session.ui;
    if let Some(failure) = &ending.failure {
        ui.error(failure);
    }
    if let Some(limit) = session.policy.limits.timeout.filter(|_| ending.timed_out) {
        ui.warn(format!(
            "the run was ended by its timeout of {limit:?}; its changes are kept"
        ));
    }
    if !refusals.is_empty() {
        ui.say("the network refused:");
        refusals
            .iter()
            .for_each(|refusal| ui.say(format!("  {refusal}")));
    }
    if !quiet {
        ending.vanishing.tell(ui);
    }
}

/// The other ends of a pipeline must see it close when the command closes it.
fn release_pipes() {
    let [input, output, _] = sys::standard_streams().map(|stream| !stream.is_terminal());
    let null = File::options().read(true).write(true).open("/dev/null");
    let _ = null.and_then(|null| sys::replace_streams([input, output, false], &null));
}

fn new_run_id() -> Result<String> {
    let mut bytes = [0; 4];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::INSECURE)
        .context("cannot get random bytes")?;
    Ok(format!("{:08x}", u32::from_ne_bytes(bytes)))
}
