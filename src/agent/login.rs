//! Keeping the run's copy of a login and the host's in step.
//!
//! A refresh token works once, so whoever refreshes must hand the new one to the other. The
//! *base* records what both sides last agreed on, which tells who changed. If both did, the host
//! wins. Each table of tokens, such as one provider's, is judged by itself.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::document::{self, Keys};
use super::plan::Directory;
use super::private::Private;
use super::spec::LoginSpec;
use crate::dirs::{self, resolve_existing};
use crate::error::{Context, Result};
use crate::policy::read_small;
use crate::stored;
use crate::text::show;

const FORMAT: u32 = 1;
const LONGEST_TOKEN: usize = 16 << 10;
const LARGEST_LOGIN: usize = 1 << 20;

/// Holds digests only.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Base {
    version: u32,
    /// Of the whole file, or `None` when there was no login.
    whole: Option<String>,
    tables: BTreeMap<String, String>,
}

pub struct Login<'a> {
    pub spec: &'a LoginSpec,
    pub directory: &'a Directory,
    pub private: &'a Private,
}

impl Login<'_> {
    /// The caller holds the agent's lock. With `is_start`, the run's copy is made anew afterwards,
    /// so that nothing else that the last run put in it lasts.
    pub fn sync(&self, is_start: bool) -> Result<()> {
        let file: &Path = self.spec.file.as_ref();
        let base_file = self.directory.private.with_added_extension("login");
        let base: Base = stored::read(&base_file, FORMAT)?.unwrap_or_default();
        let inside = self.private.read(file);
        let host_file = resolve_existing(&self.directory.host.join(file));
        let (agreed, is_behind) = match read_if_there(&host_file)? {
            Some(host) => match self.sync_with_host(&host_file, host, inside.as_deref(), &base)? {
                Some((host, is_behind)) => (Some(host), is_behind),
                None => return Ok(()),
            },
            None => self.sync_with_common(inside.as_deref(), &base)?,
        };
        if (is_behind || is_start) && agreed != inside {
            let written = match &agreed {
                Some(bytes) => self.private.write(file, bytes, false),
                None => self.private.remove(file),
            };
            written.context("cannot give the run its login")?;
        }
        let new = self.base_of(agreed.as_deref());
        if new != base {
            stored::write(&base_file, &new)?;
        }
        Ok(())
    }

    /// Returns the host's file, and whether it has news for the run; or `None` to try again later.
    fn sync_with_host(
        &self,
        path: &Path,
        host: Vec<u8>,
        inside: Option<&[u8]>,
        base: &Base,
    ) -> Result<Option<(Vec<u8>, bool)>> {
        let Some(old) = document::parse(path, &host).filter(|_| !self.spec.fields.is_empty())
        else {
            // The host's agent may be half-way through writing it.
            let is_torn = !self.spec.fields.is_empty() && base.whole.is_some();
            let is_behind = base.whole != Some(digest(&host));
            return Ok((!is_torn).then_some((host, is_behind)));
        };
        let inside = inside
            .and_then(|bytes| document::parse(path, bytes))
            .unwrap_or_default();
        let mut new = old.clone();
        let mut is_behind = false;
        for (name, tokens) in self.tables(&old) {
            if base.tables.get(&name) != Some(&digest_of(&tokens)) {
                is_behind = true;
                continue;
            }
            let offered = |(keys, old): &(Keys, &Value)| {
                document::get(&inside, keys).filter(|new| may_replace(old, new))
            };
            // All of a table or none of it: half a login is worse than a stale one.
            if let Some(values) = tokens.iter().map(offered).collect::<Option<Vec<_>>>() {
                for ((keys, _), value) in tokens.iter().zip(values) {
                    *document::entry(&mut new, keys) = value.clone();
                }
            }
        }
        if new == old {
            return Ok(Some((host, is_behind)));
        }
        let bytes = document::print(path, &new);
        let is_swapped = compare_and_swap(path, &host, &bytes)
            .with_context(|| format!("cannot write the refreshed login to {}", show(path)))?;
        Ok(is_swapped.then_some((bytes, is_behind)))
    }

    /// With no login on the host, one made inside is kept whole, where only runs will read it.
    fn sync_with_common(
        &self,
        inside: Option<&[u8]>,
        base: &Base,
    ) -> Result<(Option<Vec<u8>>, bool)> {
        let path = self.directory.common.join(&self.spec.file);
        let common = read_if_there(&path)?;
        if common.as_deref().map(digest) != base.whole {
            return Ok((common, true));
        }
        let is_json = path
            .extension()
            .is_some_and(|extension| extension == "json");
        let is_whole = |bytes: &&[u8]| {
            (1..=LARGEST_LOGIN).contains(&bytes.len())
                && (!is_json || document::parse(&path, bytes).is_some())
        };
        match inside
            .filter(is_whole)
            .filter(|bytes| Some(*bytes) != common.as_deref())
        {
            Some(bytes) => {
                dirs::create_private(path.parent().unwrap_or(&path))?;
                (write_beside(&path, bytes).and_then(|draft| fs::rename(draft, &path)))
                    .with_context(|| format!("cannot write {}", show(&path)))?;
                Ok((Some(bytes.to_vec()), false))
            }
            None => Ok((common, false)),
        }
    }

    /// The named fields that a file has, by the table that they are in.
    fn tables<'d>(&self, file: &'d Value) -> BTreeMap<String, Vec<(Keys, &'d Value)>> {
        let mut tables = BTreeMap::<_, Vec<_>>::new();
        for (keys, value) in self
            .spec
            .fields
            .iter()
            .flat_map(|field| field.select(file, "".as_ref()))
        {
            tables
                .entry(keys[..keys.len() - 1].join("/"))
                .or_default()
                .push((keys, value));
        }
        tables
    }

    fn base_of(&self, bytes: Option<&[u8]>) -> Base {
        let file = bytes
            .and_then(|bytes| document::parse(self.spec.file.as_ref(), bytes))
            .unwrap_or_default();
        let tables = self
            .tables(&file)
            .into_iter()
            .map(|(name, tokens)| (name, digest_of(&tokens)));
        Base {
            version: FORMAT,
            whole: bytes.map(digest),
            tables: tables.collect(),
        }
    }
}

/// A token gives way only to a token, and a time to a time.
fn may_replace(old: &Value, new: &Value) -> bool {
    let is_token_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~+/=:".contains(&byte);
    match (old, new) {
        _ if old == new => true,
        (Value::String(_) | Value::Null, Value::String(text)) => {
            (1..=LONGEST_TOKEN).contains(&text.len()) && text.bytes().all(is_token_byte)
        }
        (Value::Number(_) | Value::Null, Value::Number(_)) => true,
        _ => false,
    }
}

fn digest(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex().to_string()
}

fn digest_of(tokens: &[(Keys, &Value)]) -> String {
    digest(&serde_json::to_vec(tokens).unwrap_or_default())
}

fn read_if_there(path: &Path) -> Result<Option<Vec<u8>>> {
    match read_small(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other
            .map(Some)
            .with_context(|| format!("cannot read {}", show(path))),
    }
}

fn write_beside(path: &Path, bytes: &[u8]) -> io::Result<PathBuf> {
    let draft = path.with_added_extension("safebox-new");
    let _ = fs::remove_file(&draft);
    let mut file = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    Ok(draft)
}

/// The host's agent takes no lock of ours, so the file that was swapped out is checked afterwards,
/// and put back if it was not the expected one.
fn compare_and_swap(path: &Path, expected: &[u8], new: &[u8]) -> io::Result<bool> {
    let draft = write_beside(path, new)?;
    let exchange = || renameat_with(CWD, &draft, CWD, path, RenameFlags::EXCHANGE);
    let holds_expected = |path| read_small(path).is_ok_and(|bytes| bytes == expected);
    let outcome = match holds_expected(path).then(exchange) {
        None => Ok(false),
        Some(Ok(())) if holds_expected(&draft) => Ok(true),
        Some(Ok(())) => exchange().map(|()| false),
        // NFS cannot exchange.
        Some(Err(Errno::INVAL)) => return fs::rename(&draft, path).map(|()| true),
        Some(Err(error)) => Err(error),
    };
    fs::remove_file(&draft)?;
    Ok(outcome?)
}
