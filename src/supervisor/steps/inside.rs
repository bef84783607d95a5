//! The socket through which a run works on its own steps. All that comes in is untrusted: it can
//! read and add to this box's steps, and nothing else.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{opened, with_box};
use crate::changes::RefUpdate;
use crate::changes::steps::{self, Answer, Query, RewindRequest, Rewound};
use crate::common::error::{Context, Error, OrLog, Result};
use crate::common::sync::lock;
use crate::common::text::escape;
use crate::overlay::BoxName;
use crate::policy::{Access, FileGrant, OWN_PROGRAMS, Origin};
use crate::supervisor::session::Session;
use crate::supervisor::step_state::clean;

pub const SOCKET: &str = "/.safebox/socket";
/// Names the socket in a run that cannot have it there.
pub const SOCKET_VARIABLE: &str = "SAFEBOX_SOCKET";
const LONGEST_REQUEST: u64 = 256 << 10;
const TIMEOUT: Duration = Duration::from_secs(5);
/// A run may make this many requests at once, and then one in each interval.
const BURST: u32 = 100;
const INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Query(Query),
    Checkpoint(Option<BoxName>),
    Rewind(RewindRequest),
    Hook(Hook),
    Refs,
}

/// What an agent's hook reports. The texts are only labels.
#[derive(Debug, Serialize, Deserialize)]
pub enum Hook {
    Prompt(String),
    BeforeCall(String),
    AfterCall(String),
    TurnEnded,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Answer(Answer),
    Checkpoints(Vec<BoxName>),
    Rewound(Rewound),
    /// For the agent's model.
    Notices(String),
    /// By git directory.
    Refs(Vec<(OsString, Vec<RefUpdate>)>),
}

/// Puts the socket in the run's view.
pub fn grant(socket: &Path) -> FileGrant {
    let host = socket.to_owned();
    FileGrant::new(
        Path::new(SOCKET),
        Access::Socket { host },
        Origin::BuiltIn("steps"),
    )
}

/// Whether this process is in a run that has the socket.
pub fn is_reachable() -> bool {
    std::env::var_os("SAFEBOX").is_some() && socket().exists()
}

fn socket() -> PathBuf {
    std::env::var_os(SOCKET_VARIABLE).map_or(SOCKET.into(), PathBuf::from)
}

/// From inside a run.
pub fn request(request: &Request) -> Result<Reply> {
    let exchange = || {
        let mut connection = UnixStream::connect(socket())?;
        connection.write_all(&postcard::to_stdvec(request).map_err(io::Error::other)?)?;
        connection.shutdown(Shutdown::Write)?;
        let mut bytes = Vec::new();
        connection.read_to_end(&mut bytes)?;
        postcard::from_bytes::<Result<Reply>>(&bytes).map_err(io::Error::other)
    };
    exchange()
        .context("the run's supervisor did not answer")
        .map_err(|error| {
            error.hint(format!(
                "use {OWN_PROGRAMS}/safebox, which has the same version"
            ))
        })?
}

/// Takes one request at a time, so a run that stalls or floods this holds up only itself.
pub fn serve(session: &Session, listener: &UnixListener) -> Result<()> {
    listener
        .set_nonblocking(false)
        .context("cannot serve the run's own requests")?;
    // When the requests so far would have been made, at the allowed pace.
    let mut paid_until = Instant::now();
    for connection in listener
        .incoming()
        .map_while(|it| it.or_log("the run's socket has closed"))
    {
        let now = Instant::now();
        let reply = if paid_until > now + BURST * INTERVAL {
            receive(&connection).and(Err(
                Error::new("this run has made too many requests").hint("wait a second")
            ))
        } else {
            paid_until = paid_until.max(now) + INTERVAL;
            receive(&connection).and_then(|request| handle(session, request))
        };
        let send = || {
            connection.set_write_timeout(Some(TIMEOUT))?;
            (&connection).write_all(&postcard::to_stdvec(&reply).map_err(io::Error::other)?)
        };
        send().or_log("the run did not take its reply");
        if paid_until > now + BURST * INTERVAL {
            std::thread::sleep(INTERVAL / 10);
        }
    }
    Ok(())
}

fn receive(connection: &UnixStream) -> Result<Request> {
    let read = || {
        let mut bytes = Vec::new();
        connection.set_read_timeout(Some(TIMEOUT))?;
        connection.take(LONGEST_REQUEST).read_to_end(&mut bytes)?;
        postcard::from_bytes(&bytes).map_err(io::Error::other)
    };
    read().context("the request is malformed, or too long")
}

fn handle(session: &Session, request: Request) -> Result<Reply> {
    match request {
        Request::Rewind(mut request) => {
            request
                .paths
                .iter_mut()
                .for_each(|path| *path = on_host(session, path.as_ref()).into());
            super::rewind(session, &request, true).map(Reply::Rewound)
        }
        Request::Hook(hook) => on_hook(session, hook).map(Reply::Notices),
        Request::Query(query) => with_box(session, |state, staged| {
            state.record(session, staged)?;
            let recorder = opened(&mut state.recorder, staged)?;
            recorder
                .answer(&query, &session.mounts()?)
                .map(Reply::Answer)
        }),
        Request::Refs => with_box(session, |state, staged| {
            let recorder = opened(&mut state.recorder, staged)?;
            recorder.refs(staged, &session.mounts()?).map(Reply::Refs)
        }),
        Request::Checkpoint(name) => with_box(session, |state, staged| {
            if let Some(name) = name {
                state.record(session, staged)?;
                let run = state.label(session).run;
                steps::checkpoint(
                    staged,
                    opened(&mut state.recorder, staged)?,
                    &mut state.dirty,
                    &name,
                    run,
                )?;
            }
            Ok(Reply::Checkpoints(
                steps::names(&staged.steps_dir())?.into_keys().collect(),
            ))
        }),
    }
}

/// A run in a work copy knows its files by their paths there.
fn on_host(session: &Session, path: &Path) -> PathBuf {
    let mut roots = session.copy.get().into_iter().flat_map(|copy| &copy.roots);
    let found = roots.find_map(|root| Some(root.host.join(path.strip_prefix(&root.upper).ok()?)));
    found.unwrap_or_else(|| path.to_owned())
}

fn on_hook(session: &Session, hook: Hook) -> Result<String> {
    let label = |text: &str| Some(clean(&session.redactor, &escape(text.as_bytes())));
    with_box(session, |state, staged| {
        if let Hook::AfterCall(call) = &hook {
            state.call = label(call);
        }
        state.record(session, staged)?;
        state.call = None;
        match &hook {
            Hook::Prompt(prompt) => state.prompt = label(prompt),
            Hook::BeforeCall(call) => state.call = label(call),
            Hook::AfterCall(_) | Hook::TurnEnded => {}
        }
        if matches!(hook, Hook::BeforeCall(_) | Hook::TurnEnded) {
            return Ok(String::new());
        }
        std::mem::take(&mut *lock(&session.stepping.refusals))
            .iter()
            .for_each(|refusal| state.notices.note_refusal(refusal));
        Ok(state.notices.take())
    })
}
