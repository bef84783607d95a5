//! Writing the log. All runs append to one file, a whole line at a time.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::{Arc, Mutex};

use super::event::{Event, Record, Summary};
use super::stream::Stream;
use super::{FORMAT, GENERATIONS, file_of};
use crate::common::dirs::{self, Dirs};
use crate::common::error::{Context, Result};
use crate::common::report::Reporter;
use crate::common::secret::SecretBytes;
use crate::common::sync::lock;
use crate::common::text::show;
use crate::overlay::BoxName;
use crate::policy::credentials::{credentials_in, is_credential_name, without_passwords};
use crate::policy::{Policy, Setting};

const FULL_FILE: u64 = 8 << 20;
/// So that a run cannot push other runs' records out of the log.
const SHARE_OF_A_RUN: usize = 512 << 10;
const LONGEST_TEXT: usize = 2048;
const LONGEST_LIST: usize = 256;
/// A shorter value would be found in innocent words.
pub(super) const SHORTEST_SECRET: usize = 6;

pub struct Log(Option<Mutex<Writer>>);

struct Writer {
    /// The log, unless the policy turns it off.
    file: Option<File>,
    stream: Option<Stream>,
    /// The lines that end the stream, which are never dropped.
    last_lines: Vec<u8>,
    run: String,
    secrets: Vec<SecretBytes>,
    /// Bytes used of each share.
    used: [usize; 6],
    dropped: u64,
    /// Taken by the first failure.
    reporter: Option<Arc<dyn Reporter>>,
}

impl Log {
    /// Records the start of a run. A log that cannot be written is a warning, and stops nothing.
    pub fn start(
        dirs: &Dirs,
        policy: &Policy,
        box_name: &BoxName,
        run: &str,
        events: Option<File>,
        reporter: &Arc<dyn Reporter>,
    ) -> Self {
        let file = policy
            .audit
            .then(|| open(dirs))
            .transpose()
            .unwrap_or_else(|error| {
                reporter
                    .warn_of(&error.hint(
                        "this run is not audited; pass `--no-audit` to silence this warning",
                    ));
                None
            });
        Self((file.is_some() || events.is_some()).then(|| {
            let mut writer = Writer {
                file,
                stream: events.map(Stream::new),
                last_lines: Vec::new(),
                run: run.to_owned(),
                secrets: secret_values(policy),
                used: [0; 6],
                dropped: 0,
                reporter: Some(Arc::clone(reporter)),
            };
            let start = writer.line(start_of(policy, box_name));
            writer.write(&start);
            writer
                .stream
                .iter_mut()
                .for_each(|stream| stream.push(start.clone()));
            Mutex::new(writer)
        }))
    }

    pub fn record(&self, event: Event) {
        let Some(Ok(mut writer)) = self.0.as_ref().map(Mutex::lock) else {
            return;
        };
        // A flood of one kind must not crowd out another.
        let share = match event {
            Event::Refusal { .. } => 0,
            Event::Connection { .. } => 1,
            Event::SecretUsed { .. } => 2,
            Event::Login { .. } => 3,
            Event::Step { .. } => 4,
            _ => 5,
        };
        let is_last = matches!(event, Event::Exit { .. });
        let line = writer.line(event);
        if is_last {
            let in_stream = writer.stream.as_ref().map_or(0, |stream| stream.dropped);
            let [in_log, in_stream] = [writer.dropped, in_stream].map(|count| match count {
                0 => line.clone(),
                _ => [writer.line(Event::Dropped { count }), line.clone()].concat(),
            });
            writer.write(&in_log);
            writer.last_lines = in_stream;
            return;
        } else if writer.used[share] < SHARE_OF_A_RUN {
            writer.used[share] += line.len();
            writer.write(&line);
        } else {
            writer.dropped += 1;
        }
        if let Some(stream) = &mut writer.stream {
            stream.push(line);
        }
    }

    /// Lets `--events` flow. It takes a thread.
    pub fn start_stream(&self) {
        self.0
            .as_ref()
            .map(|writer| lock(writer).stream.as_mut().map(Stream::start));
    }

    /// After the exit has been recorded. It waits for the reader, so the box must not be locked.
    pub fn finish_stream(&self) {
        let take = |writer| {
            let writer: &mut Writer = &mut lock(writer);
            writer
                .stream
                .take()
                .zip(Some(std::mem::take(&mut writer.last_lines)))
        };
        if let Some((stream, last_lines)) = self.0.as_ref().and_then(take) {
            stream.finish(last_lines);
        }
    }
}

impl Writer {
    fn line(&self, mut event: Event) -> Vec<u8> {
        for text in event.texts() {
            redact(text, &self.secrets);
        }
        line_of(&self.run, event)
    }

    fn write(&mut self, line: &[u8]) {
        if let Some(file) = &mut self.file
            && let Err(error) = file.write_all(line).context("cannot write the audit log")
            && let Some(reporter) = self.reporter.take()
        {
            reporter.warn(error);
        }
    }
}

/// For a run that has no `Log`.
pub fn end_stream(mut events: File, run: &str, status: u8) {
    let _ = events.write_all(&line_of(run, Event::Exit { status }));
}

fn line_of(run: &str, event: Event) -> Vec<u8> {
    let record = Record {
        version: FORMAT,
        time: format!("{:.3}", jiff::Timestamp::now()),
        run: run.to_owned(),
        pid: std::process::id(),
        event,
    };
    let mut line = serde_json::to_vec(&record).unwrap_or_default();
    line.push(b'\n');
    line
}

pub(super) fn redact(text: &mut String, secrets: &[SecretBytes]) {
    for secret in secrets.iter().flat_map(|it| str::from_utf8(it.expose())) {
        if text.contains(secret) {
            *text = text.replace(secret, "[redacted]");
        }
    }
    if let std::borrow::Cow::Owned(clean) = without_passwords(text) {
        *text = clean;
    }
    if text.len() > LONGEST_TEXT {
        text.truncate(text.floor_char_boundary(LONGEST_TEXT));
        text.push_str("...");
    }
}

/// The values, as events would spell them, of secret variables and of credentials in the command.
pub(super) fn secret_values(policy: &Policy) -> Vec<SecretBytes> {
    let is_secret = |name: &str| {
        is_credential_name(name)
            || policy.rules.iter().any(|rule| match &rule.setting {
                Setting::Secret(secret) => secret.variable == name,
                Setting::DenyVariable(denied) => denied == name,
                _ => false,
            })
    };
    let mut values: Vec<_> = (std::env::vars_os().chain(policy.env.iter().cloned()))
        .filter(|(name, value)| {
            value.len() >= SHORTEST_SECRET && name.to_str().is_some_and(is_secret)
        })
        .map(|(_, value)| SecretBytes::new(show(value)))
        .collect();
    let command: Vec<_> = policy.command.iter().map(show).collect();
    let typed = credentials_in(&command)
        .filter(|value| value.len() >= SHORTEST_SECRET && !value.starts_with('$'));
    values.extend(typed.take(LONGEST_LIST).map(SecretBytes::new));
    values.sort_unstable_by_key(|value| std::cmp::Reverse(value.expose().len()));
    values
}

fn start_of(policy: &Policy, box_name: &BoxName) -> Event {
    let rules = policy.rules.iter().map(|rule| {
        let (key, value) = rule.setting.describe(&policy.home);
        format!("{key} {value}")
    });
    let files = (policy.files.iter())
        .map(|grant| format!("{} {}", grant.access.label(), show(&grant.inside)));
    Event::Start {
        project: show(&policy.project),
        box_name: box_name.to_string(),
        command: bounded(policy.command.iter().map(show)),
        policy: Summary {
            rules: bounded(rules),
            files: bounded(files),
            variables: bounded(policy.env.iter().map(|(name, _)| show(name))),
        },
    }
}

fn bounded(items: impl ExactSizeIterator<Item = String>) -> Vec<String> {
    let more = items.len().saturating_sub(LONGEST_LIST);
    let rest = (more > 0).then(|| format!("... and {more} more"));
    items.take(LONGEST_LIST).chain(rest).collect()
}

fn open(dirs: &Dirs) -> Result<File> {
    let path = file_of(dirs, 0);
    let append = || {
        OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(&path)
    };
    let mut file = append();
    if let (Err(_), Some(directory)) = (&file, path.parent()) {
        dirs::create_private(directory)?;
        file = append();
    }
    file.and_then(|file| match file.metadata()?.len() {
        0..FULL_FILE => Ok(file),
        _ => rotate(dirs, file).and_then(|()| append()),
    })
    .with_context(|| format!("cannot write {}", show(&path)))
}

fn rotate(dirs: &Dirs, full: File) -> io::Result<()> {
    full.lock()?;
    let inode = full.metadata()?.ino();
    // Another run may have done it while this one waited for the lock.
    if fs::metadata(file_of(dirs, 0)).is_ok_and(|current| current.ino() == inode) {
        for generation in (1..GENERATIONS).rev() {
            match fs::rename(file_of(dirs, generation - 1), file_of(dirs, generation)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
    }
    Ok(())
}
