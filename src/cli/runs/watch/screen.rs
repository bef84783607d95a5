//! The screen's main loop: refreshing it, and acting on keys.

use std::io;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::{Duration, Instant};

use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::DefaultTerminal;

use super::draw::{self, State};
use super::overview::Overview;
use crate::cli::Invocation;
use crate::cli::ui::write_lines;
use crate::common::error::{Context, Result};
use crate::control::Request;
use crate::questions::Answer;

const KEY_CHECK: Duration = Duration::from_millis(100);
const REFRESH: Duration = Duration::from_millis(500);
/// A key counts as an answer only to a question that has been on the screen this long.
const READING_TIME: Duration = Duration::from_millis(500);

enum Leaving {
    Quit,
    /// For another command of safebox, which needs the terminal.
    For(Vec<String>),
    /// The same for one that only prints, so that its output must stay until it has been read.
    ToRead(Vec<String>),
}

pub fn watch(invocation: &Invocation) -> Result<()> {
    let (dirs, cwd) = (invocation.dirs.clone(), invocation.cwd.clone());
    let mut state = State::new(
        Overview::take(&dirs, &cwd)?,
        invocation.ui.uses_color(&io::stdout()),
    );
    let (sender, overviews) = sync_channel(0);
    let refresh = move || {
        let mut took = Duration::ZERO;
        loop {
            // A look locks each box, so large ones are left alone most of the time.
            std::thread::sleep(REFRESH.max(took * 4));
            let start = Instant::now();
            let overview = Overview::take(&dirs, &cwd);
            took = start.elapsed();
            if sender.send(overview).is_err() {
                return;
            }
        }
    };
    std::thread::Builder::new()
        .spawn(refresh)
        .context("cannot start a thread")?;
    let is_signalled = Arc::new(AtomicBool::new(false));
    for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP] {
        signal_hook::flag::register(signal, is_signalled.clone())
            .context("cannot watch for signals")?;
    }
    loop {
        let leaving = ratatui::try_init()
            .and_then(|mut it| interact(&mut it, &mut state, &overviews, &is_signalled));
        let _ = ratatui::try_restore();
        let (arguments, must_pause) = match leaving.context("cannot use the terminal")? {
            Leaving::Quit => return Ok(()),
            Leaving::For(arguments) => (arguments, false),
            Leaving::ToRead(arguments) => (arguments, true),
        };
        let mut safebox = Command::new("/proc/self/exe");
        let ended = safebox
            .arg("-C")
            .arg(&state.overview.project)
            .args(&arguments)
            .status();
        state.message = match ended.context("cannot start safebox")?.code() {
            _ if must_pause => {
                await_key(&is_signalled).context("cannot use the terminal")?;
                String::new()
            }
            Some(0) => String::new(),
            status => format!(
                "`{}` ended with status {}; q shows what it said",
                arguments[2],
                status.unwrap_or(-1)
            ),
        };
    }
}

fn await_key(is_signalled: &AtomicBool) -> io::Result<()> {
    crossterm::terminal::enable_raw_mode()?;
    write_lines("\npress a key to go back");
    let pressed = (|| {
        while !is_signalled.load(SeqCst) {
            if event::poll(KEY_CHECK)? && event::read()?.is_key() {
                break;
            }
        }
        Ok(())
    })();
    crossterm::terminal::disable_raw_mode().and(pressed)
}

fn interact(
    terminal: &mut DefaultTerminal,
    state: &mut State,
    overviews: &Receiver<Result<Overview>>,
    is_signalled: &AtomicBool,
) -> io::Result<Leaving> {
    let (mut shown, mut is_stale) = (None, true);
    while !is_signalled.load(SeqCst) {
        if is_stale {
            terminal.draw(|frame| draw::draw(frame, state))?;
            let question = state.chosen().and_then(|it| it.question());
            let question =
                question.map(|(run, question)| (run.live.record.id.clone(), question.id));
            shown = shown
                .filter(|(before, _)| *before == question)
                .or(Some((question, Instant::now())));
        }
        is_stale = event::poll(KEY_CHECK)?;
        if is_stale {
            let has_been_read = shown
                .as_ref()
                .is_some_and(|(_, since)| since.elapsed() > READING_TIME);
            if let Event::Key(key) = event::read()?
                && let Some(leaving) = press(state, key, has_been_read)
            {
                return Ok(leaving);
            }
        } else if let Ok(overview) = overviews.try_recv() {
            match overview {
                Ok(overview) => state.update(overview),
                Err(error) => state.message = error.message,
            }
            is_stale = true;
        }
    }
    Ok(Leaving::Quit)
}

fn press(state: &mut State, key: event::KeyEvent, has_been_read: bool) -> Option<Leaving> {
    state.message.clear();
    let command = |state: &State, words: &[&str]| {
        let start = ["--box", state.chosen()?.name.as_str()];
        Some(start.iter().chain(words).map(|&it| it.into()).collect())
    };
    match key.code {
        KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Some(Leaving::Quit),
        _ if key
            .modifiers
            .intersects(KeyModifiers::CONTROL | KeyModifiers::ALT) => {}
        KeyCode::Char('q') | KeyCode::Esc => return Some(Leaving::Quit),
        KeyCode::Char('k') | KeyCode::Up => state.table.select_previous(),
        KeyCode::Char('j') | KeyCode::Down => state.table.select_next(),
        KeyCode::Char('r') if state.chosen()?.changes.as_ref().is_ok_and(Vec::is_empty) => {
            state.message = "this box has no changes to review".into();
        }
        KeyCode::Char('r') => return command(state, &["review"]).map(Leaving::For),
        KeyCode::Char('a') | KeyCode::Enter => {
            let chosen = state.chosen()?;
            match (chosen.runs.iter().rfind(|it| it.is_detached), &chosen.ended) {
                (Some(run), _) => {
                    return command(state, &["attach", &run.live.record.id]).map(Leaving::For);
                }
                (_, Some(run)) => return command(state, &["attach", &run.id]).map(Leaving::ToRead),
                _ => state.message = "this box has no detached run".into(),
            }
        }
        KeyCode::Char(key) if has_been_read => {
            let (.., answer) = draw::ANSWERS.into_iter().find(|it| it.0 == key)?;
            state.message = reply(state, answer)?;
        }
        _ => {}
    }
    None
}

fn reply(state: &State, answer: Answer) -> Option<String> {
    let (run, question) = state.chosen()?.question()?;
    let (id, decision) = (question.id, answer.into());
    Some(match run.live.request(&Request::Answer { id, decision }) {
        Ok(_) => format!(
            "answered {}: {} {}",
            answer.word(),
            question.access,
            question.target
        ),
        Err(error) => error.message,
    })
}
