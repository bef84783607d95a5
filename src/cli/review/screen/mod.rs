//! `review`: the list of changes beside the diff, to keep or drop by file and hunk.

mod decision;
mod draw;
mod finding;
mod keys;
mod page;
mod search;
mod session;
mod timeline;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crossterm::event::{self, Event};
pub use decision::Verdict;
use ratatui::DefaultTerminal;
use session::{Ending, Session};
use signal_hook::flag;
pub use timeline::History;
use timeline::Timeline;

use super::outline::Scope;
use crate::changes::ChangePlan;
use crate::cli::ui::Ui;
use crate::common::error::{Context, Error, Result};

/// Waiting for a key is not interrupted by signals, so it looks up this often.
const SIGNAL_CHECK: Duration = Duration::from_millis(250);

pub fn require_terminal(ui: &Ui) -> Result<()> {
    if ui.silent || !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        let error = Error::usage("`review` needs a terminal, and does not go with `--silent`");
        return Err(error.hint("use `safebox diff`, then `safebox commit PATH...`"));
    }
    Ok(())
}

pub enum Choice {
    Commit(Verdict),
    Rewind(u64),
}

/// What the user decided, or `None` if they left without deciding. `scope` covers some change.
pub fn choose(
    plan: &ChangePlan,
    scope: &Scope,
    filled_store: bool,
    history: &dyn History,
    ui: &Ui,
) -> Result<Option<Choice>> {
    let mut session = Session::new(plan, scope, filled_store);
    Ok(match show(Some(&mut session), history, ui)? {
        Ending::Commit { discard } => Some(Choice::Commit(session.decisions.into_verdict(discard))),
        Ending::Rewind(step) => Some(Choice::Rewind(step)),
        Ending::Quit | Ending::Suspend | Ending::Timeline => None,
    })
}

/// The timeline alone, for a box with no changes. Returns the step to rewind to.
pub fn choose_step(history: &dyn History, ui: &Ui) -> Result<Option<u64>> {
    Ok(match show(None, history, ui)? {
        Ending::Rewind(step) => Some(step),
        _ => None,
    })
}

fn show(mut session: Option<&mut Session>, history: &dyn History, ui: &Ui) -> Result<Ending> {
    let is_over = Arc::new(AtomicBool::new(false));
    let is_signalled = Arc::new(AtomicBool::new(false));
    for signal in [libc::SIGTERM, libc::SIGINT] {
        flag::register_conditional_default(signal, is_over.clone())
            .and_then(|_| flag::register(signal, is_signalled.clone()))
            .context("cannot watch for signals")?;
    }
    let color = ui.uses_color(&io::stdout());
    let ending = loop {
        let ending = ratatui::try_init().and_then(|mut terminal| {
            interact(
                &mut terminal,
                session.as_deref_mut(),
                history,
                color,
                &is_signalled,
            )
        });
        let _ = ratatui::try_restore();
        match ending {
            Ok(Ending::Suspend) => drop(rustix::process::kill_current_process_group(
                rustix::process::Signal::TSTP,
            )),
            other => break other,
        }
    };
    is_over.store(true, Ordering::SeqCst);
    match ending.context("cannot use the terminal")? {
        _ if is_signalled.load(Ordering::SeqCst) => {
            Err(Error::new("stopped by a signal; nothing was committed"))
        }
        ending => Ok(ending),
    }
}

fn interact(
    terminal: &mut DefaultTerminal,
    mut session: Option<&mut Session>,
    history: &dyn History,
    color: bool,
    is_signalled: &AtomicBool,
) -> io::Result<Ending> {
    let mut timeline = session.is_none().then(|| Timeline::of(history)).flatten();
    while timeline.is_some() || session.is_some() {
        terminal.draw(|frame| {
            match (&mut timeline, &mut session) {
                (Some(timeline), _) => timeline.draw(frame),
                (None, Some(session)) => draw::draw(frame, session),
                (None, None) => {}
            }
            if !color {
                draw::remove_color(frame);
            }
        })?;
        while !event::poll(SIGNAL_CHECK)? {
            if is_signalled.load(Ordering::SeqCst) {
                return Ok(Ending::Quit);
            }
        }
        let Event::Key(key) = event::read()? else {
            continue;
        };
        let ending = match &mut timeline {
            Some(timeline) => timeline.press(key),
            None => session.as_mut().and_then(|session| session.press(key)),
        };
        match ending {
            Some(Ending::Timeline) if timeline.is_some() => timeline = None,
            Some(Ending::Timeline) => {
                timeline = Timeline::of(history);
                if let Some(session) = &mut session {
                    session.notice = timeline.is_none().then_some("this box has no steps");
                }
            }
            Some(ending) => return Ok(ending),
            None => {}
        }
    }
    Ok(Ending::Quit)
}
