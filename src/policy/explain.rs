//! A policy in words: all of it, or the rule that decides one path or host.

use std::fmt::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Value, json};

use super::spelling::{Anchors, abbreviate};
use super::view::{Mode, is_within, kernel_directory};
use super::{Access, FileGrant, Policy, Rule, Setting};
use crate::common::error::{Error, Result};
use crate::common::text::{quote, show};
use crate::wire::access::why_closed;
use crate::wire::rules::{Host, HostRule, Target};

/// What a run may do with one path, host or program.
#[derive(Serialize)]
pub struct Explanation {
    kind: &'static str,
    subject: String,
    verdict: &'static str,
    reasons: Vec<String>,
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}", self.subject, self.verdict)?;
        (self.reasons.iter()).try_for_each(|reason| writeln!(f, "  {reason}"))
    }
}

impl Policy {
    /// All that `describe` and `describe_files` tell.
    pub fn to_json(&self) -> Value {
        let rule = |rule: &Rule| {
            let (key, value) = rule.setting.describe(&self.home);
            json!({"key": key, "value": value, "origin": rule.origin.to_string()})
        };
        let file = |(access, path, origin): (_, PathBuf, _)| json!({"path": path.to_string_lossy(), "access": access, "origin": origin});
        json!({
            "project": self.project.to_string_lossy(),
            "profile": self.agent.as_ref().map(|agent| agent.name()),
            "rules": Vec::from_iter(self.rules.iter().map(rule)),
            "untrusted": Vec::from_iter(self.withheld.iter().map(rule)),
            "variables": Vec::from_iter(self.env.iter().map(|(name, _)| show(name))),
            "files": Vec::from_iter(self.visible_paths().into_iter().map(file)),
        })
    }

    /// Every rule, with where it came from.
    pub fn describe(&self) -> String {
        let mut text = format!("project: {}\n", self.short(&self.project));
        if let Some(agent) = &self.agent {
            let _ = writeln!(text, "profile: {}", agent.name());
        }
        if self.drops_signatures {
            text += "git: commits are not signed, since the run has no key\n";
        }
        for (title, rules) in [
            ("rules, weakest first", &self.rules),
            ("not in force until `safebox trust`", &self.withheld),
        ] {
            let rows = rules.iter().map(|rule| {
                let (key, value) = rule.setting.describe(&self.home);
                [key.to_owned(), value, rule.origin.to_string()]
            });
            write_table(&mut text, title, rows.collect());
        }
        let names: Vec<_> = self.env.iter().map(|(name, _)| show(name)).collect();
        let _ = writeln!(text, "variables: {}", names.join(" "));
        text
    }

    /// What the run sees of the host, with the reason for each path.
    pub fn describe_files(&self) -> String {
        let rows = self.visible_paths().into_iter();
        let rows = rows.map(|(access, path, origin)| [access.into(), self.short(&path), origin]);
        let mut text = String::new();
        write_table(&mut text, "files", rows.collect());
        text
    }

    /// Each with its kind of access, and the reason for it.
    fn visible_paths(&self) -> Vec<(&str, PathBuf, String)> {
        let mut rows = Vec::new();
        for grant in &self.files {
            rows.push((
                grant.access.label(),
                grant.inside.clone(),
                grant.origin.to_string(),
            ));
            for path in grant.hidden.iter().map(|path| grant.inside.join(path)) {
                let reason = (self.why_hidden(&path))
                    .unwrap_or_else(|| "the host may yet put something hidden in it".into());
                rows.push(("hidden", path, reason));
            }
        }
        rows
    }

    /// Takes a path, a host or a program. `notes.txt` could be any, and is a path if there is such a file.
    pub fn explain(&self, subject: &Path) -> Result<Vec<Explanation>> {
        let anchors = Anchors {
            home: &self.home,
            base: &self.cwd,
        };
        let path = anchors.expand(subject).map_err(Error::usage)?;
        let text = subject.to_str().unwrap_or_default();
        let is_url = text.contains("://");
        if let Some(as_program) = self.explain_program(text, &path).filter(|_| !is_url) {
            return Ok(match path.symlink_metadata() {
                Ok(_) => vec![self.explain_path(&path), as_program],
                Err(_) => vec![as_program],
            });
        }
        let may_be_host = !text.contains('/') && (text.contains(['.', ':']) || text == "localhost");
        if is_url || may_be_host && path.symlink_metadata().is_err() {
            let authority = text
                .rsplit("://")
                .next()
                .and_then(|rest| rest.split('/').next());
            match (
                text.parse::<HostRule>(),
                Host::parse(authority.unwrap_or(text)),
            ) {
                (Ok(rule), Ok((host, _))) => {
                    let port = rule.granted_ports().last().copied().unwrap_or_default();
                    return Ok(vec![self.explain_host(&Target { host, port })]);
                }
                (Err(error), _) if is_url => return Err(error),
                _ => {}
            }
        }
        Ok(vec![self.explain_path(&path)])
    }

    /// `None` if no rule names it. `text` may go on with arguments.
    fn explain_program(&self, text: &str, path: &Path) -> Option<Explanation> {
        let name = text.split(' ').next().unwrap_or_default();
        let is_it = |program: &String| match program.contains('/') {
            true => Path::new(program) == path || Path::new(program).ends_with(name),
            false => Path::new(name).ends_with(program),
        };
        let (mut is_denied, mut reasons) = (false, Vec::new());
        for rule in self.rules.iter().filter(|_| !name.is_empty()) {
            match &rule.setting {
                Setting::DenyExec(program) if is_it(program) => is_denied = true,
                Setting::AskExec(words) | Setting::AllowExec(words)
                    if words.first().is_some_and(is_it) => {}
                _ => continue,
            }
            reasons.push(self.cite(rule));
        }
        (!reasons.is_empty()).then(|| Explanation {
            kind: "program",
            subject: show(name),
            verdict: match is_denied {
                true => "denied as a program",
                false => "a program with rules on its uses",
            },
            reasons,
        })
    }

    fn explain_path(&self, written: &Path) -> Explanation {
        let found = self.resolver().follow(written);
        let path = found.as_ref().map_or(written, |found| &found.path);
        let mut name = self.short(written);
        if path != written {
            let _ = write!(name, " -> {}", self.short(path));
        }
        let around = |path: &Path| {
            self.files
                .iter()
                .rfind(|grant| is_within(path, &grant.inside))
        };
        // What is generated takes the place of a symlink, not of its target.
        let replacement = around(written).filter(|grant| {
            !grant.mirrors_host() && !matches!(grant.access, Access::Symlink { .. })
        });
        let grant = replacement
            .or(around(path))
            .filter(|grant| !grant.hides(path) || self.why_hidden(path).is_none());
        let by_rule = self.hiding_rule(written).or_else(|| self.hiding_rule(path));
        let (verdict, reason) = match (by_rule, grant) {
            (Some(rule), _) => ("hidden", self.cite(rule)),
            (None, Some(grant)) => (verdict_of(grant), self.cite_grant(grant)),
            (None, None) if kernel_directory(path).is_some_and(|it| it != "/sys") => (
                "not the host's",
                "a run has its own /proc and /dev; `--allow-device` adds a device".into(),
            ),
            (None, None) => match self.why_hidden(path) {
                Some(reason) => ("hidden", reason),
                None => (
                    "absent",
                    format!("no rule grants it; `--allow-read {}` would", quote(path)),
                ),
            },
        };
        let grants_it = |setting: &Setting| matches!(setting, Setting::Path(_, granted) if path.starts_with(granted));
        Explanation {
            kind: "path",
            subject: name,
            verdict,
            reasons: self.with_withheld(reason, grants_it),
        }
    }

    fn explain_host(&self, target: &Target) -> Explanation {
        let is_local = target.rule().is_loopback();
        let denies =
            |rule: &&Rule| matches!(&rule.setting, Setting::DenyHost(it) if it.covers(target));
        let grants = |setting: &Setting| match setting {
            Setting::AllowHost(rule) if rule.is_loopback() => {
                is_local && rule.granted_ports().contains(&target.port)
            }
            Setting::AllowHost(rule) => rule.grants(target),
            Setting::Secret(secret) => secret.host.grants(target),
            Setting::Http(rule) => rule.host.grants(target),
            Setting::AllowLocal(port) => is_local && port.0 == target.port,
            _ => false,
        };
        let last =
            |test: &dyn Fn(&Setting) -> bool| self.rules.iter().rfind(|rule| test(&rule.setting));
        let by_request = last(&|it| matches!(it, Setting::Http(_)) && grants(it));
        let everything = last(&|it| matches!(it, Setting::AllowNet(_)))
            .filter(|_| self.network.allow_net && !is_local);
        let why_closed = why_closed(&self.network, target);
        let (verdict, reason) = if let Some(rule) = self.rules.iter().find(denies) {
            ("denied", self.cite(rule))
        } else if let Some(rule) = by_request {
            ("allowed for some requests", self.cite(rule))
        } else if let Some(why) = why_closed
            && !is_local
            && last(&grants).or(everything).is_some()
        {
            let rule = quote(target.rule().to_string());
            (
                "refused",
                format!("{why} needs a grant of its own: `--allow-host {rule}`"),
            )
        } else if let Some(rule) = last(&grants) {
            ("allowed", self.cite(rule))
        } else if let Some(rule) = everything {
            match target.host {
                Host::Name(_) => ("allowed, if its address is public", self.cite(rule)),
                Host::Address(_) => ("allowed", self.cite(rule)),
            }
        } else if is_local {
            (
                "refused",
                format!("no rule grants it; `--allow-local {}` would", target.port),
            )
        } else {
            (
                "refused",
                format!(
                    "no rule grants it; `--allow-host {}` would",
                    quote(target.rule().to_string())
                ),
            )
        };
        Explanation {
            kind: "host",
            subject: target.to_string(),
            verdict,
            reasons: self.with_withheld(reason, grants),
        }
    }

    /// `reason`, and any untrusted rule that would change the verdict.
    fn with_withheld(&self, reason: String, test: impl Fn(&Setting) -> bool) -> Vec<String> {
        let rule = self.withheld.iter().find(|rule| test(&rule.setting));
        let withheld =
            rule.map(|rule| format!("not in force until `safebox trust`: {}", self.cite(rule)));
        [reason].into_iter().chain(withheld).collect()
    }

    fn hiding_rule(&self, path: &Path) -> Option<&Rule> {
        let found = self
            .hidden
            .iter()
            .find(|hidden| is_within(path, &hidden.path));
        // A bare name is not looked for in the system or in toolchains.
        let is_unsearched = path.symlink_metadata().is_ok() && found.is_none();
        self.rules
            .iter()
            .find(|rule| match &rule.setting {
                Setting::Hide(pattern) if pattern.covers(path) => {
                    pattern.start.is_some() || !is_unsearched
                }
                _ => false,
            })
            .or_else(|| {
                self.rules.iter().find(|rule| {
                    matches!(rule.setting, Setting::Hide(_))
                        && found.is_some_and(|it| it.origin == rule.origin)
                })
            })
    }

    fn why_hidden(&self, path: &Path) -> Option<String> {
        if let Some(rule) = self.hiding_rule(path) {
            Some(self.cite(rule))
        } else if let Some(secret) = self.secrets.named_by(path) {
            Some(format!(
                "built in: {} holds secrets, and only a grant of that exact path shows it",
                self.short(secret)
            ))
        } else {
            let is_own = self.dirs.own().any(|own| is_within(path, own));
            is_own.then(|| "built in: no grant shows safebox's own files".into())
        }
    }

    fn cite(&self, rule: &Rule) -> String {
        let (key, value) = rule.setting.describe(&self.home);
        format!("{key} {value} ({})", rule.origin)
    }

    fn cite_grant(&self, grant: &FileGrant) -> String {
        let is_its_rule = |rule: &&Rule| {
            let leads_there = |path: &Path| {
                self.resolver().follow(path).is_ok_and(|found| {
                    is_within(&grant.inside, &found.path)
                        || found.path.parent() == Some(&grant.inside)
                })
            };
            rule.origin == grant.origin
                && matches!(&rule.setting, Setting::Path(mode, path) if *mode != Mode::Device && leads_there(path))
        };
        match self.rules.iter().rfind(is_its_rule) {
            Some(rule) => self.cite(rule),
            None => format!(
                "{} {} ({})",
                grant.access.label(),
                self.short(&grant.inside),
                grant.origin
            ),
        }
    }

    fn short(&self, path: &Path) -> String {
        abbreviate(path, &self.home)
    }
}

fn verdict_of(grant: &FileGrant) -> &'static str {
    match grant.access {
        Access::Read { .. } | Access::Symlink { .. } => "read-only",
        Access::Write { .. } if grant.mirrors_host() => "writable, straight to the host",
        Access::Write { .. } => "replaced by a writable directory that lasts across runs",
        Access::Staged => "writable, staged in the box",
        Access::Cache { .. } => "writable, kept with the box and never committed",
        Access::Socket { .. } => "a socket that the run may connect to",
        Access::Device { .. } => "a device that the run may use",
        Access::File { .. } => "replaced by a generated copy",
        Access::Directory => "replaced by scratch space",
    }
}

fn write_table(text: &mut String, title: &str, rows: Vec<[String; 3]>) {
    const WIDEST: usize = 48;
    if !rows.is_empty() {
        let _ = writeln!(text, "{title}:");
    }
    let width = |column: usize| {
        let widths = rows.iter().map(|row| row[column].chars().count());
        widths.filter(|&width| width <= WIDEST).max().unwrap_or(0)
    };
    let (first, second) = (width(0), width(1));
    for [key, value, origin] in &rows {
        let _ = writeln!(text, "  {key:first$}  {value:second$}  {origin}");
    }
}
