//! Keeping the run's copy of a login and the host's in sync.
//!
//! A refresh token works once, so whoever refreshes must hand the new one to the other. The
//! *base* records what both sides last agreed on, which tells who changed. If both did, the host
//! wins. Each table of tokens, such as one provider's, is judged by itself.
//!
//! With no login on the host, one that is made inside is kept as the *common* login, which only
//! runs read.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::private::Private;
use super::swap;
use super::tokens::{self, Table};
use crate::common::dirs::resolve_existing;
use crate::common::error::{Context, Result};
use crate::common::stored;
use crate::common::text::show;
use crate::policy::agent_spec::LoginSpec;
use crate::policy::profiles::plan::{Common, Directory};
use crate::policy::{document, read_small};

const FORMAT: u32 = 1;
const LARGEST_LOGIN: u64 = 1 << 20;

/// Holds digests only.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Base {
    version: u32,
    /// Of the host's whole file, if there was one.
    whole: Option<String>,
    tables: BTreeMap<String, String>,
    common: Option<String>,
    /// Whether every run that has had the copy since it was made anew began as a login.
    may_keep: bool,
}

/// What became of a change that the run made to its copy.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    WrittenBack { file: PathBuf, backup: PathBuf },
    Kept { file: PathBuf },
    Refused { file: PathBuf, why: &'static str },
}

pub struct Login<'a> {
    pub spec: &'a LoginSpec,
    pub directory: &'a Directory,
    pub private: &'a Private,
    pub common: Common,
    /// When the run began, which names its backup.
    pub began: &'a str,
    pub report: &'a mut dyn FnMut(Change),
}

impl Login<'_> {
    /// The caller holds the agent's lock. While no run is live, the copy is made anew afterwards,
    /// so that nothing else that the last run put in it lasts.
    pub fn sync(&mut self, is_start: bool) -> Result<()> {
        let (spec, is_idle) = (self.spec, self.private.is_idle);
        let file: &Path = spec.file.as_ref();
        let base_file = self.directory.private.with_added_extension("login");
        let base: Base = stored::read(&base_file, FORMAT)?.unwrap_or_default();
        let inside = self.private.read(file, LARGEST_LOGIN);
        let host_file = resolve_existing(&self.directory.host.join(file));
        let (host, mut is_behind) = match read_if_there(&host_file)? {
            Some(host) => match self.sync_with_host(&host_file, host, inside.as_deref(), &base)? {
                Some((host, is_behind)) => (Some(host), is_behind),
                None => return Ok(()),
            },
            None => (None, base.whole.is_some()),
        };
        let mut new = self.base_of(host.as_deref());
        let mut agreed = host;
        if !agreed.as_ref().is_some_and(|host| spec.holds_login(host)) {
            let path = self.directory.common.join(file);
            let mut common = read_if_there(&path)?;
            is_behind |= common.as_deref().map(digest) != base.common;
            let made = inside.as_deref().filter(|it| spec.holds_login(it));
            if let Some(made) = made.filter(|_| !is_behind) {
                let made = self.cut_down(made, agreed.as_deref())?;
                if base.may_keep {
                    common = self.keep(path, common, made)?;
                } else if !is_start && Some(made) != common {
                    let why = "a run here began with a key, or with the host's login";
                    (self.report)(Change::Refused { file: path, why });
                }
            }
            new.common = common.as_deref().map(digest);
            if self.common != Common::Withheld {
                new.may_keep = is_idle || base.may_keep;
                agreed = self.join(agreed, common)?;
            }
        }
        let is_due = is_behind || is_start && inside.is_none();
        if is_idle || is_due && agreed != inside {
            let written = match &agreed {
                Some(bytes) => self.private.write(file, bytes, false),
                None => self.private.remove(file),
            };
            written.context("cannot give the run its login")?;
        }
        if new != base {
            stored::write(&base_file, &new)?;
        }
        Ok(())
    }

    /// Returns the host's file, and whether it has news for the run; or `None` to try again later.
    fn sync_with_host(
        &mut self,
        path: &Path,
        host: Vec<u8>,
        inside: Option<&[u8]>,
        base: &Base,
    ) -> Result<Option<(Vec<u8>, bool)>> {
        let spec = self.spec;
        let has_changed = base.whole != Some(digest(&host));
        let Some(old) = spec.parse(&host).filter(|_| !spec.fields.is_empty()) else {
            // The host's agent may be half-way through writing it.
            let is_torn = !spec.fields.is_empty() && !base.tables.is_empty();
            return Ok((!is_torn).then_some((host, has_changed)));
        };
        let inside = inside.and_then(|it| spec.parse(it)).unwrap_or_default();
        let tables = spec.tables(&old);
        let mut new = old.clone();
        let mut is_behind = base.tables.keys().any(|name| !tables.contains_key(name));
        let mut refusal = None;
        for (name, table) in &tables {
            if base.tables.get(name) != Some(&digest_of(table)) {
                is_behind = true;
            } else if let Some(values) = tokens::refreshed(table, &inside) {
                for (keys, value) in values {
                    *document::entry(&mut new, &keys) = value.clone();
                }
            } else {
                refusal = Some("it holds something other than tokens");
            }
        }
        if !spec.holds_login(&host) && spec.holds_login(&self.print(&new)?) {
            // The host has logged out, and a run does not log it in.
            new = old.clone();
        } else if new != old && !spec.is_same_account(&old, &inside) {
            (new, refusal) = (old.clone(), Some("it is another account's"));
        }
        let file = path.to_owned();
        if let Some(why) = refusal {
            let file = file.clone();
            (self.report)(Change::Refused { file, why });
        }
        if new == old {
            return Ok(Some((host, is_behind)));
        }
        let bytes = self.print(&new)?;
        let backup = self.directory.backups.join(self.began);
        swap::back_up(&backup, &host)?;
        let is_swapped = swap::compare_and_swap(path, &host, &bytes)
            .with_context(|| format!("cannot write the refreshed login to {}", show(path)))?;
        if is_swapped {
            (self.report)(Change::WrittenBack { file, backup });
        }
        Ok(is_swapped.then_some((bytes, is_behind)))
    }

    /// Returns the common login as it is afterwards.
    fn keep(
        &mut self,
        file: PathBuf,
        old: Option<Vec<u8>>,
        new: Vec<u8>,
    ) -> Result<Option<Vec<u8>>> {
        if old.as_ref() == Some(&new) || new.len() as u64 > LARGEST_LOGIN {
            return Ok(old);
        }
        let spec = self.spec;
        let parsed = old.as_ref().and_then(|old| spec.parse(old));
        let is_other = (parsed.zip(spec.parse(&new)))
            .is_some_and(|(old, new)| !spec.is_same_account(&old, &new));
        if is_other && (self.common != Common::Replaced || self.private.is_idle) {
            let why = "it is another account's";
            (self.report)(Change::Refused { file, why });
            return Ok(old);
        }
        if let Some(old) = &old {
            swap::back_up(&self.directory.backups.join(self.began), old)?;
        }
        swap::write(&file, &new)?;
        (self.report)(Change::Kept { file });
        Ok(Some(new))
    }

    /// The part of the run's copy that may serve other projects.
    fn cut_down(&self, inside: &[u8], host: Option<&[u8]>) -> Result<Vec<u8>> {
        let spec = self.spec;
        let host = host.and_then(|it| spec.parse(it)).unwrap_or_default();
        match spec.parse(inside).filter(|_| !spec.fields.is_empty()) {
            Some(inside) => self.print(&spec.made_inside(&inside, &host)),
            None => Ok(inside.to_vec()),
        }
    }

    /// The common login, with whatever else the host has in the file.
    fn join(&self, host: Option<Vec<u8>>, common: Option<Vec<u8>>) -> Result<Option<Vec<u8>>> {
        let spec = self.spec;
        let parsed = common.as_ref().and_then(|it| spec.parse(it));
        let Some(login) = parsed.filter(|_| !spec.fields.is_empty()) else {
            return Ok(common.or(host));
        };
        let mut file = host.and_then(|it| spec.parse(&it)).unwrap_or(json!({}));
        spec.fill(&mut file, &login);
        self.print(&file).map(Some)
    }

    fn print(&self, file: &serde_json::Value) -> Result<Vec<u8>> {
        document::print(self.spec.file.as_ref(), file).context("cannot write the login")
    }

    fn base_of(&self, host: Option<&[u8]>) -> Base {
        let file = host.and_then(|it| self.spec.parse(it)).unwrap_or_default();
        let tables = self.spec.tables(&file).into_iter();
        Base {
            version: FORMAT,
            whole: host.map(digest),
            tables: tables.map(|(name, it)| (name, digest_of(&it))).collect(),
            ..Base::default()
        }
    }
}

fn digest(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex().to_string()
}

fn digest_of(table: &Table) -> String {
    digest(&serde_json::to_vec(table).unwrap_or_default())
}

fn read_if_there(path: &Path) -> Result<Option<Vec<u8>>> {
    match read_small(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other
            .map(Some)
            .with_context(|| format!("cannot read {}", show(path))),
    }
}
