//! `status --json`, and the parts that all JSON shares.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use base64::Engine;
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::canvas::{Canvas, Reader};
use super::outline::Scope;
use super::output::to_stdout;
use crate::changes::{Change, ChangePlan};
use crate::common::error::{Error, Result};
use crate::common::text::is_unprintable;
use crate::overlay::BoxName;

const VERSION: u32 = 1;

/// Without a plan, the report of a project that has no box.
pub fn print_json(
    project: &Path,
    name: &BoxName,
    plan: Option<&ChangePlan>,
    scope: &Scope,
    filled_store: bool,
    following: bool,
    packages: &[String],
) -> Result<()> {
    let changes = plan.iter().flat_map(|plan| &plan.changes);
    let only_in_commits = plan.map(ChangePlan::only_in_commits).unwrap_or_default();
    let report = Report {
        project,
        name,
        live: plan.is_some_and(|plan| plan.live),
        following,
        filled_store,
        packages,
        only_in_commits: (only_in_commits.paths.iter().filter(|path| scope.has(path)))
            .map(|path| Named(path.strip_prefix(project).unwrap_or(path)))
            .collect(),
        changes: (changes.filter(|change| scope.covers(change)))
            .map(|change| Entry { project, change })
            .collect(),
    };
    print_value(&report)
}

pub fn change_json(project: &Path, change: &Change) -> serde_json::Value {
    serde_json::json!(Entry { project, change })
}

/// One line of JSON, with nothing in it that a terminal would act on.
pub fn print_value(value: &impl Serialize) -> Result<()> {
    to_stdout(Reader::Program, |stream| {
        let mut serializer = serde_json::Serializer::with_formatter(&mut stream.out, TerminalSafe);
        value
            .serialize(&mut serializer)
            .map_err(|error| Error::output(error.into()))?;
        stream.end_line()
    })
}

struct Report<'a> {
    project: &'a Path,
    name: &'a BoxName,
    live: bool,
    following: bool,
    filled_store: bool,
    packages: &'a [String],
    changes: Vec<Entry<'a>>,
    only_in_commits: Vec<Named<'a>>,
}

impl Serialize for Report<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut map = to.serialize_map(None)?;
        map.serialize_entry("version", &VERSION)?;
        path_entry(&mut map, "project", self.project)?;
        map.serialize_entry("box", self.name)?;
        map.serialize_entry("live", &self.live)?;
        map.serialize_entry("following", &self.following)?;
        if self.filled_store {
            map.serialize_entry("filled_store", &true)?;
        }
        if !self.packages.is_empty() {
            map.serialize_entry("packages", self.packages)?;
        }
        map.serialize_entry("changes", &self.changes)?;
        if !self.only_in_commits.is_empty() {
            map.serialize_entry("only_in_commits", &self.only_in_commits)?;
        }
        map.end()
    }
}

struct Named<'a>(&'a Path);

impl Serialize for Named<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut map = to.serialize_map(None)?;
        path_entry(&mut map, "path", self.0)?;
        map.end()
    }
}

struct Entry<'a> {
    project: &'a Path,
    change: &'a Change,
}

impl Serialize for Entry<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let change = self.change;
        // A staged root may enclose the project, or lie within it.
        let names: Vec<_> = change.paths().map(|path| change.root.join(path)).collect();
        let is_inside = names.iter().all(|name| name.starts_with(self.project));
        let root = if is_inside {
            self.project
        } else {
            &change.root
        };
        let mut map = to.serialize_map(None)?;
        for (key, name) in ["path", "from"].into_iter().zip(&names) {
            let path = name
                .strip_prefix(root)
                .ok()
                .filter(|path| !path.as_os_str().is_empty());
            path_entry(&mut map, key, path.unwrap_or(Path::new(".")))?;
        }
        map.serialize_entry("kind", &change.kind)?;
        map.serialize_entry("held", &change.held())?;
        if !is_inside {
            path_entry(&mut map, "root", root)?;
        }
        map.end()
    }
}

/// A path that is not UTF-8 has its exact bytes beside it.
fn path_entry<M: SerializeMap>(map: &mut M, key: &str, path: &Path) -> Result<(), M::Error> {
    map.serialize_entry(key, &path.to_string_lossy())?;
    if path.to_str().is_none() {
        let bytes = base64::engine::general_purpose::STANDARD.encode(path.as_os_str().as_bytes());
        map.serialize_entry(&format!("{key}_bytes"), &bytes)?;
    }
    Ok(())
}

/// JSON requires escapes only below U+0020, and terminals act on more than that.
struct TerminalSafe;

impl serde_json::ser::Formatter for TerminalSafe {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        let mut done = 0;
        for (at, found) in text.match_indices(is_unprintable) {
            out.write_all(&text.as_bytes()[done..at])?;
            found
                .encode_utf16()
                .try_for_each(|unit| write!(out, "\\u{unit:04x}"))?;
            done = at + found.len();
        }
        out.write_all(&text.as_bytes()[done..])
    }
}
