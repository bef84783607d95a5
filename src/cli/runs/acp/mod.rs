//! `run --acp`: a process between the editor's streams and the run's, which the run cannot reach.

mod paths;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};

use rustix::process::{Pid, WaitOptions};
use rustix::thread::UnshareFlags;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::paths::Moved;
use crate::cli::Invocation;
use crate::cli::ui::Ui;
use crate::common::channel::{As, Channel, Fd};
use crate::common::error::{Context, Result};
use crate::common::helper;
use crate::common::sync::lock;
use crate::common::text::show;
use crate::overlay::{BoxName, Relocation};
use crate::policy::Policy;
use crate::sys;
use crate::wire::acp::{self, MAX_MESSAGE, Refused, Rewrite, Verdict};

const MOST_WARNINGS: usize = 20;

/// The filter writes to the editor on its own standard output.
#[derive(Serialize, Deserialize)]
struct Streams {
    #[serde(with = "As::<Fd>")]
    from_editor: OwnedFd,
    #[serde(with = "As::<Fd>")]
    to_agent: OwnedFd,
    #[serde(with = "As::<Fd>")]
    from_agent: OwnedFd,
    moved: Option<Moved>,
    is_silent: bool,
}

/// Dropping it waits until the agent's last message is delivered.
pub struct Filter(Pid);

/// Whether the command shows that an editor is at the other end.
pub fn is_implied(policy: &Policy) -> bool {
    let words: Vec<_> = policy
        .command
        .iter()
        .map(|word| word.to_string_lossy())
        .collect();
    let Some((program, arguments)) = words.split_first() else {
        return false;
    };
    let name = |word: &str| {
        word.rsplit('/')
            .next()
            .unwrap_or(word)
            .split('@')
            .next()
            .map(str::to_owned)
    };
    let is_adapter = |word: &str| name(word).is_some_and(|name| name.ends_with("-acp"));
    let is_fetcher = matches!(name(program).as_deref(), Some("npx" | "bunx" | "pnpx"));
    let package = arguments.iter().find(|word| !word.starts_with('-'));
    let is_asked = arguments.first().is_some_and(|word| word == "acp")
        || arguments
            .iter()
            .any(|word| word == "--acp" || word == "--experimental-acp");
    is_adapter(program)
        || (is_fetcher && package.is_some_and(|package| is_adapter(package)))
        || (policy.agent.is_some() && is_asked)
}

impl Filter {
    /// Takes over standard input and output. A terminal is no editor: that is how agents log in.
    pub fn interpose(
        policy: &Policy,
        name: &BoxName,
        invocation: &Invocation,
    ) -> Result<Option<Self>> {
        if io::stdout().is_terminal() {
            return Ok(None);
        }
        let start = || -> io::Result<Self> {
            let [input, output, errors] = sys::standard_streams();
            let (channel, theirs) = Channel::<Streams, ()>::new()?;
            let streams = [theirs.as_fd(), output, errors];
            let filter = Self(sys::process::reexec(
                helper::ACP,
                &[],
                streams,
                UnshareFlags::empty(),
            )?);
            let ((agents_input, to_agent), (from_agent, agents_output)) =
                (io::pipe()?, io::pipe()?);
            channel.send(&Streams {
                from_editor: input.try_clone_to_owned()?,
                to_agent: to_agent.into(),
                from_agent: from_agent.into(),
                moved: Moved::of(policy, &invocation.dirs, name),
                is_silent: invocation.ui.silent,
            })?;
            sys::replace_streams([true, false, false], &agents_input)?;
            sys::replace_streams([false, true, false], &agents_output).map(|()| filter)
        };
        start()
            .map(Some)
            .context("cannot start the filter for the Agent Client Protocol")
    }
}

impl Drop for Filter {
    fn drop(&mut self) {
        let null = File::options().read(true).write(true).open("/dev/null");
        if null
            .and_then(|null| sys::replace_streams([true, true, false], &null))
            .is_ok()
        {
            let _ = rustix::process::waitpid(Some(self.0), WaitOptions::empty());
        }
    }
}

/// The filter's own process. It ends when the run's output does.
pub fn serve() -> io::Result<()> {
    let channel = Channel::<(), Streams>::from(io::stdin().as_fd().try_clone_to_owned()?);
    let streams = channel.receive()?.ok_or(io::ErrorKind::UnexpectedEof)?;
    let ui = Ui {
        silent: streams.is_silent,
        ..Ui::default()
    };
    let to_agent = Arc::new(Mutex::new(Some(File::from(streams.to_agent))));
    let requests = to_agent.clone();
    let [inward, outward] = [Relocation::inward, Relocation::outward]
        .map(|direction| streams.moved.as_ref().map(|it| it.rewriter(direction)));
    std::thread::spawn(move || {
        let paths = inward.as_ref().map(|it| it as Rewrite);
        let _ = each_line(streams.from_editor, |line| match line {
            Some(line) => send(
                &requests,
                &acp::from_editor(line, paths).map_or(line.to_vec(), |it| encode(&it)),
            ),
            None => Verdict::oversized()
                .reply
                .map_or(Ok(()), |reply| to_editor(&reply)),
        });
        lock(&requests).take();
    });
    let (mut warned, paths) = (BTreeSet::new(), outward.as_ref().map(|it| it as Rewrite));
    each_line(streams.from_agent, |line| {
        let verdict = line.map_or_else(Verdict::oversized, |line| acp::from_agent(line, paths));
        for what in verdict.refused {
            if warned.len() < MOST_WARNINGS && warned.insert(what.clone()) {
                ui.warn(match what {
                    Refused::Method(name) => format!(
                        "not passed to the editor, which would act on the host: {}",
                        show(name)
                    ),
                    Refused::Malformed(what) => format!("not passed to the editor: {what}"),
                });
            }
        }
        // An agent that has stopped listening may still have things to say.
        verdict
            .reply
            .inspect(|reply| drop(send(&to_agent, &encode(reply))));
        verdict
            .forward
            .map_or(Ok(()), |message| to_editor(&message))
    })
}

/// `take` gets `None` for a line that is too long, none of which is kept.
fn each_line(
    source: OwnedFd,
    mut take: impl FnMut(Option<&[u8]>) -> io::Result<()>,
) -> io::Result<()> {
    let (mut source, mut line) = (BufReader::new(File::from(source)), Vec::new());
    while source
        .by_ref()
        .take(MAX_MESSAGE as u64 + 1)
        .read_until(b'\n', &mut line)?
        > 0
    {
        if line.len() > MAX_MESSAGE && !line.ends_with(b"\n") {
            take(None)?;
            source.skip_until(b'\n')?;
        } else {
            take(Some(&line))?;
        }
        line.clear();
    }
    Ok(())
}

fn encode(message: &Value) -> Vec<u8> {
    format!("{message}\n").into_bytes()
}

fn send(to_agent: &Mutex<Option<File>>, line: &[u8]) -> io::Result<()> {
    lock(to_agent)
        .as_mut()
        .map_or(Ok(()), |pipe| pipe.write_all(line))
}

fn to_editor(message: &Value) -> io::Result<()> {
    io::stdout().lock().write_all(&encode(message))
}
