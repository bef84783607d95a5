//! `--ssh-agent`: the agent's socket, and the part of `~/.ssh` that is not secret.

use std::ffi::OsString;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::named::bring;
use crate::common::error::{Error, Result};
use crate::common::text::show;
use crate::policy::spelling::{path_in_text, path_variable};
use crate::policy::view::{Mode, View, entries};
use crate::policy::{Origin, Rule, Setting};
use crate::wire::rules::HostRule;

const PART: &str = "ssh settings";
const PORT: u16 = 22;
const MOST_FILES: usize = 64;
const AGENT_TIMEOUT: Duration = Duration::from_secs(2);

/// Each would fail inside, or may hold a secret. Without `IdentitiesOnly`, a key works although
/// only its private half is on disk.
const LEFT_OUT: [&str; 7] = [
    "controlmaster",
    "controlpath",
    "controlpersist",
    "identityagent",
    "identitiesonly",
    "pkcs11provider",
    "setenv",
];

pub struct SshAgent {
    socket: PathBuf,
}

impl SshAgent {
    /// `None` unless the rules ask for it.
    pub fn grant(view: &mut View, rules: &[Rule]) -> Result<Option<Self>> {
        let last = rules.iter().rev().find_map(|rule| match rule.setting {
            Setting::SshAgent(is_on) => Some((is_on, &rule.origin)),
            _ => None,
        });
        let Some((true, origin)) = last else {
            return Ok(None);
        };
        let missing = |why: String| {
            Error::new(format!(
                "cannot give the run an ssh agent ({origin}): {why}"
            ))
            .hint("start one and give it your key: eval \"$(ssh-agent)\" && ssh-add")
        };
        let named = path_variable("SSH_AUTH_SOCK")
            .ok_or_else(|| missing("SSH_AUTH_SOCK is not set".into()))?;
        let socket = (view.grant(Mode::Socket, &named, origin)?)
            .ok_or_else(|| missing(format!("{} does not exist", show(&named))))?;
        let directory = view.dirs.home.join(".ssh");
        for (path, _) in entries(&directory) {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name.ends_with(".pub") || matches!(&*name, "known_hosts" | "known_hosts2") {
                copy_public(view, &path);
            }
        }
        copy_settings(view, directory.join("config"));
        bring(view, &std::env::var("GIT_SSH_COMMAND").unwrap_or_default());
        Ok(Some(Self { socket }))
    }

    pub fn variables(&self) -> impl Iterator<Item = (&'static str, OsString)> {
        let command = std::env::var_os("GIT_SSH_COMMAND").map(|it| ("GIT_SSH_COMMAND", it));
        [("SSH_AUTH_SOCK", self.socket.clone().into())]
            .into_iter()
            .chain(command)
    }

    /// Port 22 of each host that the user granted with no port.
    pub fn hosts(rules: &[Rule]) -> Vec<Rule> {
        let with_ssh = |rule: &Rule| match (&rule.setting, &rule.origin) {
            (_, Origin::Profile(_)) => None,
            (Setting::AllowHost(host @ HostRule { port: None, .. }), origin) => Some(Rule {
                setting: Setting::AllowHost(HostRule {
                    port: Some(PORT),
                    ..host.clone()
                }),
                origin: origin.clone(),
            }),
            _ => None,
        };
        rules.iter().filter_map(with_ssh).collect()
    }

    /// Whether the agent holds the key that git's `user.signingKey` names. If that is a file, the
    /// run gets its public half.
    pub fn can_sign_with(&self, view: &mut View, key: &str) -> bool {
        let line = match path_in_text(&view.dirs.home, key) {
            Some(path) if key.ends_with(".pub") => copy_public(view, &path),
            Some(path) => copy_public(view, &path.with_added_extension("pub")),
            None => Some(key.trim_start_matches("key::").to_owned()),
        };
        let blob = line.and_then(|it| BASE64_STANDARD.decode(it.split(' ').nth(1)?.trim()).ok());
        let held = self.identities().unwrap_or_default();
        blob.is_some_and(|blob| !blob.is_empty() && memchr::memmem::find(&held, &blob).is_some())
    }

    /// The body of the agent's answer, in which each public key stands as it does in its file.
    fn identities(&self) -> std::io::Result<Vec<u8>> {
        const REQUEST_IDENTITIES: [u8; 5] = [0, 0, 0, 1, 11];
        let mut agent = UnixStream::connect(&self.socket)?;
        agent.set_read_timeout(Some(AGENT_TIMEOUT))?;
        agent.write_all(&REQUEST_IDENTITIES)?;
        let (mut length, mut body) = ([0; 4], Vec::new());
        agent.read_exact(&mut length)?;
        (agent.take(u32::from_be_bytes(length).into())).read_to_end(&mut body)?;
        Ok(body)
    }
}

fn copy_public(view: &mut View, path: &Path) -> Option<String> {
    let text = view.read_settings(path).filter(|_| view.is_trusted(path))?;
    let is_public = !text.contains("PRIVATE KEY") && !view.is_hidden(path);
    is_public.then(|| {
        view.generate(path, text.clone(), PART);
        text
    })
}

/// The file and those that it includes, each at its own path and without comments.
fn copy_settings(view: &mut View, first: PathBuf) {
    let mut pending = vec![first];
    for _ in 0..MOST_FILES {
        let Some(path) = pending.pop() else { return };
        let text = view.read_settings(&path);
        let Some(text) = text.filter(|it| !it.contains("PRIVATE KEY") && !view.is_hidden(&path))
        else {
            continue;
        };
        let is_trusted = view.is_trusted(&path);
        let mut copy = String::new();
        for line in text.lines().map(str::trim) {
            let (key, value) = line.split_once([' ', '\t', '=']).unwrap_or((line, ""));
            let key = key.to_lowercase();
            if line.starts_with('#') || LEFT_OUT.contains(&&*key) {
                continue;
            }
            copy.extend([line, "\n"]);
            let words = shlex::split(value.trim_start_matches([' ', '\t', '=']));
            for word in words.iter().flatten().filter(|_| is_trusted) {
                let home = &view.dirs.home;
                let named = path_in_text(home, &word.replace("%d", "~"));
                let named = named.unwrap_or_else(|| home.join(".ssh").join(word));
                match &*key {
                    "include" => pending.extend(matching(&named)),
                    "userknownhostsfile" | "certificatefile" => drop(copy_public(view, &named)),
                    "identityfile" => drop(copy_public(view, &named.with_added_extension("pub"))),
                    _ => {}
                }
            }
        }
        view.generate(&path, copy, PART);
    }
}

/// The files that a path stands for, whose last name may be a glob.
fn matching(pattern: &Path) -> Vec<PathBuf> {
    let name = pattern.file_name().unwrap_or_default().to_string_lossy();
    let Ok(glob) = globset::Glob::new(&name).map(|glob| glob.compile_matcher()) else {
        return Vec::new();
    };
    let paths = entries(pattern.parent().unwrap_or(pattern)).into_iter();
    let is_match = |path: &PathBuf| path.file_name().is_some_and(|name| glob.is_match(name));
    paths.map(|(path, _)| path).filter(is_match).collect()
}
